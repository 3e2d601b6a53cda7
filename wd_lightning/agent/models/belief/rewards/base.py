"""What the belief asks of a model of the reward, and what the models share."""

from abc import ABC, abstractmethod
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.links import Gains
from wd_lightning.agent.models.belief.rewards.serving import Teammates, placed

DRAWS = 6
"""A reward that is no sum over the users is averaged over so many draws of their gains."""
KNOTS = 16
SLACK = 0.15
"""Noisy gains flatten a curve's ends, which fits them a little better and misleads a plan: so prefer a smooth one."""
BETWEEN_WEIGHT = 0.1
"""The weight of differences between episodes, against those within one."""


class RewardSteps(NamedTuple):
    """n pairs of real steps that follow each other, in the order flown."""

    gain_db: Tensor
    """(n, 2, vehicles, users): after each step, denoised."""
    present: Tensor
    """(n, 2, vehicles, users): 1 or 0."""
    move: Tensor
    """(n, 2, vehicles, 3): along x, y and the levels, each from −1 to 1."""
    reward: Tensor
    """(n, 2)"""
    usable: Tensor
    """(n, 2): true where each vehicle measured a gain, and no end of the episode added to the reward."""
    episode: Tensor
    """(n,)"""
    values: Tensor | None = None
    """(n, 2, users, user_values): before and after the second step."""
    own: Tensor | None = None
    """(n, 2, vehicles, 2 + status): each vehicle's x, y and status after each step."""


class RewardModel(nn.Module, ABC):
    """A step's reward is `forward`, of the gains, plus the `cost` of each vehicle's move."""

    needs_all_users = False
    """Whether a sample of the users would change the reward, as where they share a band."""
    additive = False
    """Whether it is a sum over the users, as a mean rate is and the worst rate is not."""
    sharp = False
    """Whether it may have an edge or a ridge, which a plan must see node by node."""
    exploring = False
    """True while the agent flies to learn. A model that knows its doubt may then promise more where it is unsure."""
    move_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("move_weights", torch.zeros(3))

    def teammates(self, gain_db: Tensor) -> Teammates | None:
        """What the other vehicles mean to each one, from the gains, (n, vehicles, users). None for a lone vehicle."""
        return None

    def team(self, gain_db: Tensor, own: Tensor) -> Teammates | None:
        """The `teammates`, with where they are. `own`, (n, vehicles, 2 + status), is each one's x, y and status."""
        teammates = self.teammates(gain_db)
        return teammates and placed(teammates, own)

    @abstractmethod
    def forward(self, gain_db: Tensor, seen: Observation, teammates: Teammates | None) -> Tensor:
        """(n, vehicles, ...): the team's reward before the moves' costs, if that one vehicle had these gains.

        Args:
            gain_db: (n, vehicles, users, ...), with any further axes for places.
            seen: says who is present, and what values they have. Its `own`, (n, vehicles, ..., 2 + status), is the
                vehicle's x, y and status at each of the places.
            teammates: of the other vehicles, which stay as they are.
        """

    def expected(self, gains: Gains, seen: Observation, teammates: Teammates | None) -> tuple[Tensor, Tensor | None]:
        """The mean of `forward` over uncertain gains, and its deviation if they have one.

        A rate is convex where a link may be blocked, so the rate of the mean gain is not the mean rate.
        """
        mean_db, deviation_db = gains
        if deviation_db is None:
            return self(mean_db, seen, teammates), None
        if self.additive:
            # Gauss–Hermite's rule with two points is right for each user, and so for their mean. But their doubts are
            # independent, and the mean of them has 1 / √users of the deviation that they would have together.
            high, low = self(mean_db + deviation_db, seen, teammates), self(mean_db - deviation_db, seen, teammates)
            users = over_places(seen.present, mean_db).sum(2).clamp(min=1)
            return (high + low) / 2, (high - low).abs() / (2 * users.sqrt())
        draws = over_places(mean_db.new_tensor(_draws(mean_db.shape[2]))[:, None], mean_db)
        rewards = torch.stack([self(torch.addcmul(mean_db, deviation_db, draw), seen, teammates) for draw in draws])
        return rewards.mean(0), rewards.std(0, correction=0)

    def next_values(self, gain_db: Tensor, seen: Observation, teammates: Teammates | None) -> Tensor | None:
        """(n, vehicles, users, user_values): the users' values after a step with the gains, (n, vehicles, users)."""
        return seen.values

    def cost(self, move: Tensor) -> Tensor:
        """(...): what a move adds to the reward. `move` is (..., 3): along x, y and the levels, each from −1 to 1."""
        return (efforts(move) * self.move_weights).sum(-1)

    @abstractmethod
    def fit(self, steps: RewardSteps) -> None:
        """Fit it to real steps, if any are usable."""

    def refresh(self) -> None:
        """Follows any change of its tensors."""


class CurveReward(RewardModel):
    """One that is made of piecewise-linear curves, whose KNOTS span the inputs that were met."""

    first_knot: Tensor
    knots_per_unit: Tensor
    crowd_weight: Tensor
    """β, of the log of a number of users."""

    def __init__(self) -> None:
        super().__init__()
        for name in ("first_knot", "knots_per_unit", "crowd_weight"):
            self.register_buffer(name, torch.zeros(()))

    def _in_knots(self, inputs: Tensor) -> Tensor:
        return (inputs - self.first_knot) * self.knots_per_unit

    def _spread_knots(self, inputs: Tensor) -> None:
        low, high = inputs.aminmax()
        self.first_knot.copy_(low)
        self.knots_per_unit.copy_((KNOTS - 1) / (high - low).clamp(min=1e-3))

    @staticmethod
    def _read(curve: Tensor, position: Tensor) -> Tensor:
        return curves.read(curve, *curves.locate(position, KNOTS))


@cache
def _draws(users: int) -> list[list[float]]:
    """(DRAWS, users): normal values that are always the same. Each user's have a mean of 0 and a variance of 1."""
    half = np.random.default_rng(0).standard_normal((users, DRAWS // 2)).T
    draws = np.vstack([half, -half])
    return (draws / draws.std(0)).tolist()


def efforts(move: Tensor) -> Tensor:
    """(..., 3): what a cost is linear in: moving at all, the squared length along the ground, and climbing."""
    ground = move[..., :2].square().sum(-1)
    return torch.stack([ground.clamp(max=1), ground, move[..., 2].clamp(min=0)], -1)


def within_episodes(rows: Tensor, episode: Tensor) -> Tensor:
    """Rows, (n, columns), less most of the mean of their own episode, (n,)."""
    # They are summed on the CPU, since a GPU would add in no fixed order.
    _, group, sizes = episode.cpu().unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(len(sizes), rows.shape[1], device="cpu").index_add(0, group, rows.cpu())
    return rows - (sums / sizes[:, None])[group].to(rows).lerp(rows.mean(0), BETWEEN_WEIGHT)


def over_places(values: Tensor, like: Tensor) -> Tensor:
    """(n, vehicles, users), with an axis of length 1 for each further one of `like`."""
    return values[(..., *(None,) * (like.ndim - 3))]
