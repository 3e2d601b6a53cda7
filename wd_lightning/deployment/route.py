"""The route over a map of rewards that earns the most within a time and a battery, as a few straight legs."""

from typing import NamedTuple

import numpy as np

from wd_lightning.deployment.field import Field
from wd_lightning.errors import UserError
from wd_lightning.sim.propulsion import energy_j, power_w

CLIMB_MPS, DESCENT_MPS = 3.0, 1.5
STRAIGHT = 1.0
"""Cells that lie within this many of a leg are merged into it."""
MARGIN = 0.45
"""A merged leg keeps this share of a cell from the zones."""


class Route(NamedTuple):
    points: np.ndarray
    """(waypoints, 2), in metres."""
    holds_s: np.ndarray
    duration_s: float
    """At altitude."""
    energy_j: float
    """With the climb and the descent."""


class Router:
    """The rewards do not change with time, so one backward induction serves every number of steps."""

    def __init__(self, field: Field, rewards: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
        self.field, self.rewards, self.ends, air = field, rewards, (start, end), field.air
        self.first, last = (field.place(field.nearest_cell(*each)) for each in (("start", start), ("end", end)))
        lengths = np.hypot(*air.moves[:, :2].T)[:, None] * 1e-6 * (np.ptp(rewards) + 1e-9)  # only to break ties
        value, self.moves, self.fewest = np.where(np.arange(len(rewards)) == last, 0.0, -np.inf), [], None
        for steps in range(field.scenario.steps + 1):
            if self.fewest is None and value[self.first] > -np.inf:
                self.fewest = steps
            options = (rewards + value)[air.destination] - lengths
            self.moves.append(options.argmax(0).astype(np.int8))
            value = options.max(0)

    def best(self, altitude_m: float, speed_mps: float, time_s: float, battery_j: float) -> Route:
        """Time that is left over is spent at the route's best place."""
        if self.fewest is None:
            raise UserError(f"end: cannot be reached from the start in {time_s:g} s, or no-fly zones cut it off")
        vertical_j = sum(
            energy_j(0, *each) for each in ((altitude_m, altitude_m / CLIMB_MPS), (0, altitude_m / DESCENT_MPS))
        )
        low, high, found = self.fewest, len(self.moves) - 1, None
        steps = low
        while low <= high:  # the most steps whose legs fit: a diagonal takes longer than a step
            points, best = self._legs(steps)
            flying_s = np.hypot(*np.diff(points, axis=0).T).sum() / speed_mps
            flying_j = vertical_j + flying_s * power_w(speed_mps)
            if (hold_s := np.floor(min(time_s - flying_s, (battery_j - flying_j) / power_w(0)))) >= 0:
                holds_s = hold_s * (np.arange(len(points)) == best)
                found, low = Route(points, holds_s, flying_s + hold_s, flying_j + hold_s * power_w(0)), steps + 1
            elif found is None:
                needs = (
                    f"the shortest way takes {flying_s:,.0f} s, and {flying_j:,.0f} J with the climb and the descent"
                )
                limit = f"time_s is {time_s:g}" if flying_s > time_s else f"scenario.flight.battery_j is {battery_j:g}"
                raise UserError(f"{needs}, but {limit}")
            else:
                high = steps - 1
            steps = (low + high + 1) // 2
        assert found
        return found

    def _legs(self, steps: int) -> tuple[np.ndarray, int]:
        """The waypoints, and which of them is the best place."""
        places = [self.first]
        for left in reversed(range(steps)):
            places.append(self.field.air.destination[self.moves[left][places[-1]], places[-1]])
        cells = np.array(places)[np.diff(places, prepend=-1) != 0]
        points, best = (
            np.vstack([self.ends[0], self.field.centre(cells), self.ends[1]]),
            self.rewards[cells].argmax() + 1,
        )
        there, back = self._merged(points[: best + 1]), self._merged(points[best:])
        return np.vstack([there, back[1:]]), len(there) - 1

    def _merged(self, points: np.ndarray) -> np.ndarray:
        """Douglas and Peucker's simplification, which here also splits a leg that comes near a zone."""
        kept, waiting = [0], [len(points) - 1]
        while waiting:
            first, last = kept[-1], waiting[-1]
            leg, between = points[last] - points[first], points[first + 1 : last] - points[first]
            along = (between @ leg / max(leg @ leg, 1e-12)).clip(0, 1)
            off = np.hypot(*(between - along[:, None] * leg).T) / self.field.cell_m
            clear = self.field.clear(points[first], points[last], MARGIN * self.field.cell_m)
            if not len(between) or (off.max() <= STRAIGHT and clear):
                kept.append(waiting.pop())
            else:
                waiting.append(first + 1 + int(off.argmax()) if off.max() > 1e-6 else (first + last) // 2)
        return points[kept]
