"""Telling the user of a world model that predicts the reward no better than the reward's own mean does."""

import warnings

import torch
from torch import Tensor

from wd_lightning.agent.models.belief.goal.goal import Goal
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.trust import Errors

LEAST_TRAINED_STEPS, ENOUGH_TRAINED_STEPS = 200, 750
"""A model that has learned from fewer than the first is not judged. Up to the second, a sound one may not fit yet."""
LEAST_STEPS, MOST_STEPS = 80, 2000
"""A model is judged on at least so many steps, and in training on at most so many, from the newer half of the run."""
LEAST_R2, LEAST_EARLY_R2 = 0.05, -2.0
NEGLIGIBLE = 0.01
"""The general agent is not judged on rewards whose variance is under this share of that of all, with the ends' too."""
SHORTFALL, STANDARD_ERRORS = 0.15, 4.0
"""A route disappoints if its mean error is over this share of the map's spread, and so many standard errors."""
ONE_MAP = "On the way to a goal, the agent keeps one map of the reward over place, which is the same for all flights"


class HeldOutRewards:
    """The errors of a run's forecasts of the rewards that it had not yet trained on."""

    def __init__(self) -> None:
        self.steps = torch.zeros(0, 2, device="cpu")
        """The newest errors, each beside its real reward."""

    def add(self, errors: Errors) -> None:
        """Keep those of new transitions, but not of an episode's end, which may hold a bonus or a penalty."""
        new = torch.stack([errors.reward, errors.real], 1)[~errors.terminated].cpu()
        self.steps = torch.cat([self.steps, new])[-2 * MOST_STEPS :].clone()

    def judge(self, policy: Policy, trained_steps: int) -> None:
        """At the end of a run. Its older half, in which the model was still learning, does not count."""
        newer = self.steps[len(self.steps) // 2 :]
        if trained_steps < LEAST_TRAINED_STEPS:
            return
        if goal := _routed_goal(policy):  # a survey seeks out what the map does not know, so its errors prove nothing
            if trained_steps >= ENOUGH_TRAINED_STEPS:
                _warn_if_flights_differ(goal)
        elif len(newer) >= LEAST_STEPS * policy.task.vehicles:  # a fleet's model gives a forecast for each vehicle
            warn_of_misfit(policy, newer[:, 0], newer[:, 1], "the last steps of training", trained_steps)


def warn_of_misfit(policy: Policy, error: Tensor, real: Tensor, where: str, trained_steps: float) -> None:
    """Warn if the errors of a policy's forecasts, (steps,), are about as large as the spread of the `real` rewards."""
    early = trained_steps < ENOUGH_TRAINED_STEPS
    if (goal := _routed_goal(policy)) and (early or _warn_if_flights_differ(goal) or not _disappoints(goal, error)):
        return
    variance = float(real.double().var(correction=0))
    constant = variance <= 1e-10 * float(real.double().square().mean())
    ends_matter = (
        variance < NEGLIGIBLE * float(policy.q_learner.outcome_scale.variance[0]) and not policy.task.structure
    )
    if constant or ends_matter or not policy.settings.uses_model:
        return
    # R² = 1 − mean squared error / variance
    if (r2 := 1 - float(error.double().square().mean()) / variance) < (LEAST_EARLY_R2 if early else LEAST_R2):
        warnings.warn(
            f"the world model does not fit: in {where} it predicts the reward "
            f"{'worse' if r2 < 0 else 'hardly better'} than the reward's mean does (R² = {r2:.2f}), so the agent may "
            f"do no better than a simple rule. {_advice(policy)}",
            stacklevel=1,
        )


def _routed_goal(policy: Policy) -> Goal | None:
    return policy.model.goal if policy.routed and isinstance(policy.model, BeliefModel) else None


def _disappoints(goal: Goal, error: Tensor) -> bool:
    """Whether routes earn less than the map promised. A good one keeps to places that are alike, so its R² is low."""
    spread, standard_error = float(goal.map.table[..., 0].std(correction=0)), float(error.std()) / len(error) ** 0.5
    return float(error.mean()) > max(SHORTFALL * spread, STANDARD_ERRORS * standard_error)


def _warn_if_flights_differ(goal: Goal) -> bool:
    """Returns whether they do."""
    if differ := goal.flights_differ():
        warnings.warn(
            f"the world model does not fit: in training, the same places paid differently from flight to flight. "
            f"{ONE_MAP}, so its route is the best on average, and does not follow what changes. To have it fly by the "
            "signals, declare no goal and no objective",
            stacklevel=1,
        )
    return differ


def _advice(policy: Policy) -> str:
    structure, kind = policy.task.structure, policy.settings.model.kind
    if policy.routed:
        return f"{ONE_MAP}. If the world has changed since training, train there. Otherwise train for longer"
    if not structure:
        return (
            "Check that the observation shows what the reward depends on. For a vehicle and its users, declare a "
            "structure (docs/own-environments.md). Otherwise train for longer, or try --config no_model"
        )
    if kind != "belief":
        return f"Try the default agent in place of model.kind {kind}"
    if structure.objective:
        return (
            f"Check that the declared objective, {structure.objective}, gives the environment's whole reward, in the "
            "world of training. If the place or the status counts too, declare no objective, and the reward is learned"
        )
    return (
        "The agent learns a reward of the signals, the place and the status. If it depends on a state of each user, "
        "such as its data left, declare user_values and an objective in the structure; if episodes end at a place, "
        "declare a goal; and show anything else as a status value (docs/own-environments.md). If the world has "
        "changed since training, train there. Otherwise train for longer, or try --config general"
    )
