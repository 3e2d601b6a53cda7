"""Flying a batch of UAV episodes with any pilot."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.sim.fleet import take_off
from wd_lightning.sim.world import Layouts, World

Controller = Callable[[Any], np.ndarray]
"""Gives a Flight an action for each episode of the batch, or a Fleet one for each UAV and episode."""


class Record(NamedTuple):
    """Each is (steps, episodes), and of no meaning where `flying` is false.

    A fleet's action, place and battery have a last axis for the UAVs.
    """

    flying: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    place: np.ndarray
    """After the step, as are all that follow."""
    rate_mbps: np.ndarray
    coverage: np.ndarray
    fairness: np.ndarray
    """Jain's index of the users' rates."""
    weather: np.ndarray
    battery_j: np.ndarray
    landed: np.ndarray
    energy_kj: np.ndarray
    held: np.ndarray
    """The share of a fleet's moves that would have collided."""
    user_mbps: np.ndarray
    """(1, episodes, users): each one's mean rate while there, or NaN for one who never came."""

    @property
    def returns(self) -> np.ndarray:
        return self.reward.sum(axis=0)

    def episode_means(self, name: str) -> np.ndarray:
        return np.average(getattr(self, name), axis=0, weights=self.flying)

    def episode(self, index: int) -> "Record":
        """One episode's steps."""
        return Record._make(column[: self.flying[:, index].sum(), index] for column in self)


def join(parts: Sequence[Any]) -> Any:
    """Batches' tuples of (steps, episodes, ...) arrays as one, the shorter padded with zeros."""
    return parts[0] and parts[0]._make(
        np.hstack([padded(array, max(map(len, arrays))) for array in arrays]) for arrays in zip(*parts, strict=True)
    )


def padded(array: np.ndarray, steps: int) -> np.ndarray:
    return np.pad(array, [(0, steps - len(array))] + [(0, 0)] * (array.ndim - 1))


def batches(world: World, seeds: Sequence[int]) -> list[Sequence[int]]:
    """Seeds in batches whose memory is bounded, whatever the numbers of users and steps."""
    size = max(
        1, min(256, 2_000_000 // (world.crowd.count * world.scenario.fleet.count * max(100, world.scenario.steps)))
    )
    return [seeds[first : first + size] for first in range(0, len(seeds), size)]


def draw(world: World, seeds: Sequence[int]) -> Layouts:
    """The episodes that `reset(seed=...)` gives."""
    return world.draw([np.random.default_rng(seed) for seed in seeds])


def fly(world: World, layouts: Layouts, pilot: Controller) -> Record:
    flight, flying = take_off(world, layouts), np.ones(layouts.start.shape, bool)
    rows, (served, present) = [], np.zeros((2, world.crowd.count, len(flying)))
    for _ in range(world.scenario.steps):
        action = pilot(flight)
        reward, terminated, _ = flight.advance(action, None if flying.all() else flying)
        rates = flight.radio.rates_mbps
        mean, square = world.mean(rates, rates), world.mean(rates**2, rates)
        fairness = np.divide(mean**2, square, out=np.ones_like(mean), where=square > 0)
        info = flight.info()
        measures = mean, info["coverage"], fairness, info["weather"], flight.battery_j.T, flight.landed
        held = info["held"].mean(-1) if "held" in info else np.zeros(flying.shape, bool)
        rows.append((flying, action.T, reward, flight.place.T, *measures, flying * flight.energy_j / 1000, held))
        there = flying & ~np.isnan(rates)
        served, present = served + np.where(there, rates, 0), present + there
        flying = flying & ~terminated
    user_mbps = (served / np.where(present, present, np.nan)).T[None]
    return Record._make([*map(np.array, zip(*rows, strict=True)), user_mbps])


def follow(actions: np.ndarray) -> Controller:
    """Plays back a record's actions."""
    remaining = iter(actions)
    return lambda _: next(remaining).T
