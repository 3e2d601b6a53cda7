"""Telling the user of a world model that predicts the reward no better than the reward's own mean does."""

import warnings

import torch
from torch import Tensor

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.trust import Errors

LEAST_STEPS, MOST_STEPS = 400, 2000
"""A model is judged on at least so many steps, and in training on at most so many, from the newer half of the run."""
LEAST_R2 = 0.05


class HeldOutRewards:
    """The errors of a run's forecasts of the rewards that it had not yet trained on."""

    def __init__(self) -> None:
        self.steps = torch.zeros(0, 2, device="cpu")
        """The newest errors, each beside its real reward."""

    def add(self, errors: Errors) -> None:
        """Keep those of new transitions, but not of an episode's end, which may hold a bonus or a penalty."""
        new = torch.stack([errors.reward, errors.real], 1)[~errors.terminated].cpu()
        self.steps = torch.cat([self.steps, new])[-2 * MOST_STEPS :].clone()

    def judge(self, policy: Policy) -> None:
        """At the end of a run. Its older half, in which the model was still learning, does not count."""
        newer = self.steps[len(self.steps) // 2 :]
        if len(newer) >= LEAST_STEPS * policy.task.vehicles:  # a fleet's model gives a forecast for each vehicle
            warn_of_misfit(policy, newer[:, 0], newer[:, 1], "the last steps of training")


def warn_of_misfit(policy: Policy, error: Tensor, real: Tensor, where: str) -> None:
    """Warn if the errors of a policy's forecasts, (steps,), are about as large as the spread of the `real` rewards."""
    variance = float(real.double().var(correction=0))
    constant = variance <= 1e-10 * float(real.double().square().mean())
    # A good route to a goal keeps to places that are alike, so what varies along it is mostly noise.
    if constant or policy.routed or not policy.settings.uses_model:
        return
    # R² = 1 − mean squared error / variance
    if (r2 := 1 - float(error.double().square().mean()) / variance) < LEAST_R2:
        warnings.warn(
            f"the world model does not fit: in {where} it predicts the reward "
            f"{'worse' if r2 < 0 else 'hardly better'} than the reward's mean does (R² = {r2:.2f}), so the agent may "
            f"do no better than a simple rule. {_advice(policy)}",
            stacklevel=1,
        )


def _advice(policy: Policy) -> str:
    structure, kind = policy.task.structure, policy.settings.model.kind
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
