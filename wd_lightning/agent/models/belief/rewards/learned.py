"""The reward where no objective is declared: curves of the gains, or networks that also see the place and the status.

The curves need little data and stand noise well, so they serve unless the networks predict held-out steps far better.
"""

import warnings
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.rewards import serving
from wd_lightning.agent.models.belief.rewards.base import RewardModel, RewardSteps, within_episodes
from wd_lightning.agent.models.belief.rewards.lone import LoneReward
from wd_lightning.agent.models.belief.rewards.network import MEMBERS, RewardNetwork, Situation
from wd_lightning.agent.models.belief.rewards.serving import NEPERS_PER_DB, Teammates
from wd_lightning.agent.models.belief.rewards.team import TeamReward
from wd_lightning.agent.records import each

GOOD_ENOUGH = 0.01
"""Curves that leave less than this share of the reward's variance are kept without a contest."""
BETTER, STILL_BETTER = 0.8, 1.0
"""The networks take over if their held-out squared error is under this share of the curves' own; and stay likewise."""
LEAST_STEPS = 300
GROWTH_IF_CHOSEN, GROWTH_OTHERWISE = 1.1, 1.4
"""The networks learn anew when the number of rounds has grown by this factor."""
OPTIMISM = 1.0
"""While training, the agent acts on the members' mean plus so many of their deviations."""
CONTRADICTION, CONTRADICTED_SHARE = 3.0, 0.01
"""A symmetry is false if it multiplies the error by the first, and adds the second times the reward's variance."""


class Samples(NamedTuple):
    """n real steps, as `RewardNetwork.fit` takes them, and the number of each one's episode."""

    situation: Situation
    reward: Tensor
    episode: Tensor
    fold: Tensor

    def error(self, predicted: Tensor) -> float:
        """The mean squared error of (n,) predictions, less most of each episode's offset, which misleads no plan."""
        return float(within_episodes((predicted - self.reward)[:, None], self.episode).square().mean())

    def mapped(self, matrices: Tensor) -> "Samples":
        """With the vehicles' scaled places under a matrix, (2, 2), or one for each step, (n, 1, 2, 2)."""
        own = self.situation.own
        own = torch.cat([own[..., :2] @ matrices.mT, own[..., 2:]], -1)
        return self._replace(situation=self.situation._replace(own=own))


class LearnedReward(RewardModel):
    """Its `curves` or its `network`, whichever the last contest chose. It also tests the declared symmetries."""

    chosen: Tensor
    """True for the network."""
    rounds: Tensor
    """(2,): how many fits there have been, and how many there were at the last contest."""
    contradicted: Tensor
    """(symmetries,): true for each declared one that has been dropped."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.network = layout, RewardNetwork(len(layout.low))
        self.curves = TeamReward() if layout.structure.vehicles > 1 else LoneReward()
        self.needs_all_users = self.curves.needs_all_users
        self.register_buffer("chosen", torch.tensor(False))
        self.register_buffer("rounds", torch.zeros(2, dtype=torch.int64))
        self.register_buffer("contradicted", torch.zeros(len(layout.declared_matrices), dtype=torch.bool))
        self.register_load_state_dict_pre_hook(LearnedReward._complete)

    def _complete(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """Earlier checkpoints have the curves alone, and a policy that is taken elsewhere may meet other symmetries."""
        if f"{prefix}first_knot" in weights:
            curves = {name: weights.pop(prefix + name) for name in self.curves.state_dict() if prefix + name in weights}
            weights |= {name: own for name, own in self.state_dict(prefix=prefix).items() if ".curves." not in name}
            weights |= {f"{prefix}curves.{name}": values for name, values in curves.items()}
            weights[f"{prefix}move_weights"] = curves["move_weights"]
        if len(weights.get(f"{prefix}contradicted", self.contradicted)) != len(self.contradicted):
            weights[f"{prefix}contradicted"] = self.contradicted

    def refresh(self) -> None:
        self.curves.refresh()
        self.uses_network = self.sharp = bool(self.chosen)
        self.additive = self.curves.additive
        self.layout.drop_symmetries(self.contradicted)

    def teammates(self, gain_db: Tensor) -> Teammates | None:
        return self.curves.teammates(gain_db)

    def forward(self, gain_db: Tensor, seen: Observation, teammates: Teammates | None) -> Tensor:
        if not self.uses_network:
            return self.curves(gain_db, seen, teammates)
        rewards = self.network(self._situation(gain_db, seen.present, seen.own, teammates, serving.TIE_DB))
        reward = rewards.mean(0) + OPTIMISM * rewards.std(0) if self.exploring else rewards.mean(0)
        return reward.reshape(-1, gain_db.shape[1], *gain_db.shape[3:])

    def _situation(
        self, gain_db: Tensor, present: Tensor, own: Tensor, teammates: Teammates | None, tie_db: float
    ) -> Situation:
        """With a row for each vehicle of each flight. The arguments are shaped as for `forward`."""
        gain_db, present = gain_db[..., None].flatten(3), present.float()[..., None]
        own = self.layout.scaled(own)[:, :, None, None].flatten(3, -2)
        if teammates is None:
            return each(lambda part: part.flatten(0, 1), Situation(gain_db, present, own))
        assert isinstance(self.curves, TeamReward) and teammates.own is not None
        power = serving.relative_power(gain_db, self.curves.knee_db)
        log_sinr, log_load = serving.service(power, present, teammates, tie_db)
        taken, others = serving.share_taken(power, teammates, tie_db)[:, :, None], teammates.own[:, :, :, None]
        itself = others[..., :1].isnan()
        served = torch.where(itself, taken, teammates.server.mT[..., None] * (1 - taken))
        own = torch.where(itself, own, self.layout.scaled(others))
        situation = Situation(log_sinr / NEPERS_PER_DB, present, own, log_load, served)
        return each(lambda part: part.flatten(0, 1), situation)

    def fit(self, steps: RewardSteps) -> None:
        """The curves in every round. The slower networks only as the data grow, and only if `own` is given."""
        self.curves.fit(steps)
        self.curves.refresh()
        self.rounds[0] += 1
        growth = GROWTH_IF_CHOSEN if self.chosen else GROWTH_OTHERWISE
        due = self.rounds[0] >= growth * self.rounds[1] and steps.own is not None
        if due and (usable := steps.usable.all(1)).sum() >= LEAST_STEPS:
            self._hold_contest(each(lambda part: part[usable], steps))
        if not self.chosen:
            self.move_weights.copy_(self.curves.move_weights)
        self.refresh()

    def _hold_contest(self, steps: RewardSteps) -> None:
        """Between the curves and newly trained networks, on steps that are all usable."""
        assert steps.own is not None
        gain_db, present, own = steps.gain_db[:, 1], steps.present[:, 1], steps.own[:, 1]
        teammates = self.team(gain_db, own)
        teammates = teammates and serving.first_vehicle(teammates)
        reward = steps.reward[:, 1] - self.curves.cost(steps.move[:, 1]).sum(1)
        situation = self._situation(gain_db[:, :1], present[:, :1], own[:, :1], teammates, serving.EXACT_TIE_DB)
        samples = each(Tensor.cpu, Samples(situation, reward, steps.episode, _folds(steps.episode)))

        users = present[:, :1, :, None].where(present[:, :1, :, None] > 0, torch.nan)
        by_curves = self.curves(gain_db[:, :1], Observation(own, users, gain_db, own), teammates)[:, 0]
        curves_error, variance = samples.error(by_curves.cpu()), samples.error(samples.reward.mean())
        if curves_error <= GOOD_ENOUGH * variance or variance <= 1e-10 * float(samples.reward.square().mean()):
            self.chosen.fill_(False)
            return
        self.rounds[1] = self.rounds[0]
        network, error = self._trained(samples)
        self.chosen.fill_(error < (STILL_BETTER if self.chosen else BETTER) * curves_error)
        if self.chosen:
            self.network.load_state_dict(network.state_dict())
            self.move_weights.copy_(self.curves.move_weights)
            self._test_symmetries(network, samples, max(CONTRADICTION * error, error + CONTRADICTED_SHARE * variance))

    def _trained(self, samples: Samples) -> tuple[RewardNetwork, float]:
        """A new network, on the CPU, where its many small steps are quickest and repeatable; and its held-out error."""
        network = deepcopy(self.network).cpu()
        with torch.device("cpu"):
            network.fit(samples.situation, samples.reward, samples.fold)
            return network, samples.error(network.held_out(samples.situation, samples.fold))

    def _test_symmetries(self, network: RewardNetwork, samples: Samples, most_error: float) -> None:
        """Drop those under which the `network` misses the real rewards by more than `most_error`.

        A mirror image may lie where the vehicle has never been, and a miss there proves nothing. So they are dropped
        only if a network that is made to respect them all cannot explain the rewards either.
        """
        half_range = self.layout.half_range[:2].cpu()
        matrices = self.layout.declared_matrices.cpu() * half_range / half_range[:, None]  # for scaled places
        kept = ~self.contradicted.cpu()
        errors = [
            samples.error(network.held_out(samples.mapped(matrix).situation, samples.fold)) for matrix in matrices
        ]
        if not (suspect := kept & (torch.tensor(errors, device="cpu") > most_error)).any():
            return
        in_turn = torch.arange(len(samples.reward), device="cpu") % int(kept.sum())
        if self._trained(samples.mapped(matrices[kept][in_turn, None]))[1] > most_error:
            self.contradicted |= suspect.to(self.contradicted.device)
            warnings.warn(
                f"the reward depends on the place in a way that contradicts {int(suspect.sum())} of the structure's "
                "symmetries, so they are dropped. A wrapper inherits the symmetries of the environment inside it; to "
                "declare none, set its structure to dataclasses.replace(structure, symmetries=())",
                stacklevel=1,
            )


def _folds(episode: Tensor) -> Tensor:
    """(n,): the member that is kept from each step. Within an episode, a place would give away that day's weather."""
    episodes, number = episode.unique(return_inverse=True)
    if len(episodes) >= MEMBERS:
        return number % MEMBERS
    return torch.arange(len(episode), device=episode.device) * MEMBERS // len(episode)
