"""The search for a good tactic: imagine variations of the best so far, and keep the best of those."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wd_lightning.agent import runtime
from wd_lightning.agent.models.belief.tours.flights import Tactic
from wd_lightning.agent.records import each

DRAWN_ROUNDS = 23
"""So many rounds of variations are drawn once and then used in turn, so that the policy is a function of its inputs."""
FRESH_SHARE = 0.3
"""This share of the variations owe nothing to the best so far."""
PATIENT = -1000.0
LEAVINGS = (PATIENT,) * 5 + (-12, -6, -3, -1, 0, 0.5, 1, 2)
USUAL_BEND = 1 / 4
BENDS = (-1 / 16, 1 / 16, USUAL_BEND, 1 / 2, 3 / 4)
TIE = 1e-4
"""Returns that differ by less than this share count as equal, so that rounding does not pick among them."""


class Variations(NamedTuple):
    """Changes to a tactic, each (DRAWN_ROUNDS, flights, ...). The first flight of each round has none."""

    kept: Tensor
    """(..., users, 1): 1 where the bias is kept, and 0 where it begins afresh."""
    bias: Tensor
    """(..., users, vehicles): added to it, in sides of the area."""
    pull: Tensor
    """(..., 2, vehicles): times a user's x and y, it is added too. So each vehicle sweeps the area from one side."""
    leave_early: Tensor
    """(..., users): the new one, or NaN where it is kept. So is `bend`."""
    bend: Tensor


@lru_cache(maxsize=8)
def _drawn(flights: int, users: int, vehicles: int) -> list[np.ndarray]:
    random, shape = np.random.default_rng(0), (DRAWN_ROUNDS, flights)
    varied = (np.arange(flights) > 0)[:, None]
    fresh = (random.random((*shape, 1)) < FRESH_SHARE) & varied

    def some_users(count: float) -> np.ndarray:
        return (random.random((*shape, users)) < count / users * random.exponential(size=(*shape, 1))) & varied

    def sizes(least: float, most: float) -> np.ndarray:
        return np.exp(random.uniform(np.log(least), np.log(most), (*shape, 1, 1)))

    bias = random.normal(size=(*shape, users, vehicles)) * sizes(0.1, 1.5)
    bias *= np.where(fresh, 0.5, some_users(2.5))[..., None]
    pull = random.normal(size=(*shape, 2, vehicles)) * sizes(0.2, 2) * fresh[..., None]
    leave_early = np.where(some_users(1.5), random.choice(LEAVINGS, (*shape, users)), np.where(fresh, PATIENT, np.nan))
    bend = np.where(some_users(2), random.choice(BENDS, (*shape, users)), np.where(fresh, USUAL_BEND, np.nan))
    kept = np.broadcast_to(~fresh, (*shape, users))[..., None]
    return [part.astype(np.float32) for part in (kept, bias, pull, leave_early, bend)]


class _Search(NamedTuple):
    best: Tactic
    done: Tensor
    """The rounds so far."""


def search(
    best: Tactic,
    returns: Callable[[Tactic], Tensor],
    places: Tensor,
    time: Tensor,
    rounds: Tensor,
    flights: int,
    side: int,
) -> Tactic:
    """The best tactic of each of n episodes, (n, ...), after more rounds.

    Args:
        best: the best so far.
        returns: gives (n, flights) from tactics for them.
        places: (n, users, 2), the users' cells, from the middle of the area.
        time: (n, 1), which picks the variations.
        rounds: (n, 1), how many each episode gets.
        flights: how many are imagined in a round.
        side: of the area, in cells.
    """
    drawn = Variations(*map(places.new_tensor, _drawn(flights, *best.bias.shape[1:])))

    def improve(now: _Search) -> tuple[_Search, Tensor]:
        change = each(lambda part: part[((5 * time[:, 0] + now.done) % DRAWN_ROUNDS).long()], drawn)
        old = each(lambda part: part[:, None], now.best)
        tried = Tactic(
            bias=old.bias * change.kept + (side * change.bias + places[:, None] @ change.pull).round(),
            served=old.served.expand_as(change.bend),
            leave_early=torch.where(change.leave_early.isnan(), old.leave_early, change.leave_early),
            bend=torch.where(change.bend.isnan(), old.bend, change.bend),
        )
        earned = returns(tried)
        most = earned.amax(1, keepdim=True)
        winner = earned.minimum(most - TIE * most.abs()).argmax(1) * (now.done < rounds[:, 0])
        rows = torch.arange(winner.shape[0], device=winner.device)
        return _Search(each(lambda part: part[rows, winner], tried), now.done + 1), now.done + 1 < rounds.max()

    return runtime.repeat(improve, _Search(best, time.new_zeros(()))).best
