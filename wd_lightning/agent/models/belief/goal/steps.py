"""The real steps of a task with a goal, and what they show of its moves, its obstacles, its rewards and its ends."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.linalg import lstsq
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import Grid
from wd_lightning.agent.models.belief.rewards.base import efforts
from wd_lightning.agent.models.belief.rewards.serving import NEPERS_PER_DB
from wd_lightning.agent.records import each

COLUMNS = 17
"""Of a packed step, before its mask."""
KNOTS, WIDEST_DB = 10, 40.0
LEAST_MOVING = 0.2
"""An action that moved the vehicle in a smaller share of its steps is a hover."""
MOST_ENDURANCE = 1.5
"""A battery may last so many times as long in one flight as in another. An end that comes sooner is no time limit."""
LEAST_SIGNIFICANCE = 4.0
"""A part of the reward that is due to the move is kept if its weight is so many standard errors."""


class RewardForm(NamedTuple):
    """reward = scale(action) × place's reward + extra(action) + a multiple of the progress toward the goal.

    The last is the same over any route, so a plan leaves it out.
    """

    scales: Tensor
    """(actions,): 1, or else the move's length in strides."""
    extras: Tensor
    """(actions,)"""
    progress: float


class Steps(NamedTuple):
    """n steps of single vehicles, in the order flown and on the CPU. Each is (n,) or as noted."""

    before: Tensor
    """(n, 3): the vehicle's x, y and level."""
    after: Tensor
    """(n, 3)"""
    distances: Tensor
    """(n, 2): from the goal, before the step and after it."""
    signals: Tensor
    """(n, 3): after the step, as `summary` gives them."""
    action: Tensor
    reward: Tensor
    terminated: Tensor
    spent: Tensor
    """Whether a steadily draining status value, such as a battery's, was within one such step of running out."""
    number: Tensor
    """Of the step in its episode, from 1."""
    episode: Tensor
    allowed: Tensor
    """(n, actions): before the step."""

    def packed(self) -> Tensor:
        """(n, COLUMNS + actions)"""
        return torch.cat([part.float().view(len(part), -1) for part in self], 1)

    @classmethod
    def unpacked(cls, rows: Tensor) -> "Steps":
        action, reward, terminated, spent, number, episode = rows[:, 11:COLUMNS].T
        outcome = action.long(), reward, terminated > 0, spent > 0, number, episode.long(), rows[:, COLUMNS:] > 0
        return cls(rows[:, :3], rows[:, 3:6], rows[:, 6:8], rows[:, 8:11], *outcome)

    def where(self, chosen: Tensor | slice) -> "Steps":
        return each(lambda part: part[chosen], self)

    # Moves and obstacles.

    def effects(self) -> Tensor:
        """(actions, 3): each action's move. A median, since steps into a wall or an obstacle would shorten a mean."""
        change, effects = self.after - self.before, torch.zeros(self.allowed.shape[1], 3)
        for action in self.action.unique():
            taken = change[self.action == action]
            if (moved := taken.any(1)).float().mean() > LEAST_MOVING:
                effects[action] = taken[moved].median(0).values
        return effects

    def closed(self, grid: Grid, lattice: Lattice, crashed: Tensor) -> Tensor:
        """(nodes,): true where moves were refused, were stopped or `crashed`, (n,), and none has got in."""
        effects, taken = lattice.effects, F.one_hot(self.action, len(lattice.effects)).bool()
        failed = taken & (crashed | (self.after == self.before).all(1))[:, None]
        # Late in a flight a mask may keep the way home, so only early refusals are put down to the place.
        refused = ~self.allowed & (self.number <= self.number.max() / 2)[:, None]
        there = self.before[:, None] + effects
        tried = effects.any(1) & lattice.contains(there)
        closed = torch.zeros(grid.shape, dtype=torch.bool).flatten()
        closed[grid.nearest(there[tried & (failed | refused)])] = True
        closed[grid.nearest(torch.cat([self.before, self.after[~crashed]]))] = False
        return closed

    # Ends.

    def arrived(self, stride: float) -> Tensor:
        """(n,): true for the ends that lay about as near to the goal as any flight has come without ending."""
        passed = self.distances[:, 1].where(~self.terminated, self.distances[:, 0]).min()
        return self.terminated & (self.distances[:, 1] <= 1.5 * passed + stride / 2)

    def radius(self) -> float:
        """The distance from the goal within which flights are known to end."""
        ends, passed = self.distances[self.terminated, 1], self.distances[:, 0].min()
        return float(F.pad(ends[ends < passed], (0, 1)).max())

    def time_limit(self, arrived: Tensor) -> float:
        """The steps that an episode may last, or 0 if none has run out of time."""
        outlasted = MOST_ENDURANCE * self.number < self.number.max()
        if (ran_out := self.terminated & self.spent & ~arrived & ~outlasted).any():
            return float(self.number[ran_out].min())
        longest = (self.number == self.number.max()) & ~arrived
        if len(self.episode[longest & self.terminated].unique()) > 1:  # one such end may have been a crash
            return float(self.number.max())
        # Environments step in turn. So an episode is over if it has had no turn between another's last two steps.
        rows = torch.arange(len(self.number))
        last = (rows * (self.number > 1)).argmax()
        turn_before = (rows * ((self.episode == self.episode[last]) & (self.number < self.number[last]))).max()
        return float(self.number.max()) if (longest & ~self.terminated & (rows < turn_before)).any() else 0.0

    # Rewards.

    def place_rewards(self, form: RewardForm) -> Tensor:
        """(n,): the part of each reward that is due to the place."""
        progress = form.progress * (self.distances[:, 0] - self.distances[:, 1])
        return (self.reward - form.extras[self.action] - progress) / form.scales[self.action]

    def lasting_share(self, errors: Tensor, nodes: Tensor) -> float:
        """The share of the rewards' variance that differs between flights at one node, and lasts to the next step.

        `errors`, (n,), are a map's, and `nodes`, (n,), are where the steps led. It is 0 unless it is significant.
        """
        _, group, counts = nodes.unique(return_inverse=True, return_counts=True)
        order = self.episode.argsort(stable=True)
        own = (errors - (errors.new_zeros(len(counts)).index_add(0, group, errors) / counts)[group])[order]
        follows = (self.episode[order].diff() == 0) & (self.number[order].diff() == 1) & (nodes[order].diff() != 0)
        # Noise is new in each step, so the products of successive steps' own errors have a mean of 0.
        products = (own[1:] * own[:-1])[follows]
        if products.sum() <= LEAST_SIGNIFICANCE * products.norm():
            return 0.0
        return float(products.mean() / self.reward.var().clamp(min=1e-12))

    def reward_form(self, grid: Grid, lattice: Lattice) -> RewardForm:
        """By least squares on the differences between steps to one node, in which the place's reward cancels."""
        lengths = lattice.coordinates(lattice.effects)[:, :2].norm(dim=1)
        lengths = (lengths / lengths.where(lengths > 0, torch.inf).min()).clamp(min=1)
        moves, progress = efforts(lattice.steps.float()), self.distances[:, :1] - self.distances[:, 1:]
        rows = torch.cat([moves[self.action], progress, self.reward[:, None]], 1).double()
        nodes, group = grid.nearest(self.after).unique(return_inverse=True)
        forms = []
        for scales in (torch.ones_like(lengths), lengths):
            scale = scales[self.action, None].double()
            sums = rows.new_zeros(len(nodes), rows.shape[1]).index_add(0, group, scale * rows)
            left = rows - scale * (sums / group.bincount(scale[:, 0] ** 2)[:, None])[group]
            weights, error = _significant_weights(left[:, :-1].numpy(), left[:, -1].numpy(), len(rows) - len(nodes))
            forms.append((error, RewardForm(scales, moves @ torch.tensor(weights[:-1]).float(), float(weights[-1]))))
        (plain_error, plain), (scaled_error, scaled) = forms
        return scaled if scaled_error < plain_error / 2 else plain


def summary(signals_db: Tensor) -> Tensor:
    """(..., 3), in dB: the best of the signals, (..., users), and its lead on the next and on all the others.

    A missing signal is NaN, and so is the best where nothing was heard.
    """
    ranked = F.pad(signals_db.nan_to_num(-1e4), (0, 1), value=-1e4).sort(descending=True).values
    others = torch.stack([ranked[..., 1], (NEPERS_PER_DB * ranked[..., 1:]).logsumexp(-1) / NEPERS_PER_DB], -1)
    best = ranked[..., :1]
    return torch.cat([best.where(best > -1e4, torch.nan), (best - others).clamp(max=WIDEST_DB)], -1)


def from_signals(signals: Tensor, rewards: Tensor) -> Tensor:
    """(n,): the rewards, (n,), as a sum of smooth curves of the signals' `summary`, (n, 3), explains them."""
    low, high = signals.nanquantile(torch.tensor([0.01, 0.99]), 0).nan_to_num()
    positions = ((signals - low) / (high - low).clamp(min=1e-3)).nan_to_num().clamp(0, 1) * (KNOTS - 1)
    design, identity = curves.basis(positions, KNOTS).flatten(1), torch.eye(KNOTS, dtype=torch.float64)
    penalty = torch.block_diag(*[curves.bending(KNOTS) + 0.01 * identity] * 3)
    weights, _ = curves.least_squares(design, rewards - rewards.mean(), [size * penalty for size in curves.SMOOTHINGS])
    return rewards.mean() + design @ weights


def _significant_weights(inputs: np.ndarray, targets: np.ndarray, repeats: int) -> tuple[np.ndarray, float]:
    """A regression on the inputs, (n, k), that each explain more than chance would; and its squared error."""
    weights, error = np.zeros(inputs.shape[1]), float(targets @ targets)
    kept: list[int] = []
    while len(kept) < min(len(weights), repeats):
        fits = {new: lstsq(inputs[:, [*kept, new]], targets, 1e-6)[0] for new in range(len(weights)) if new not in kept}
        errors = {new: float(np.square(inputs[:, [*kept, new]] @ fit - targets).sum()) for new, fit in fits.items()}
        best = min(errors, key=errors.__getitem__)
        # t² = the fall in the squared error / the variance that is left
        if (error - errors[best]) * (repeats - len(kept) - 1) <= LEAST_SIGNIFICANCE**2 * errors[best] + 1e-6:
            break
        kept.append(best)
        weights[kept], error = fits[best], errors[best]
    return weights, error
