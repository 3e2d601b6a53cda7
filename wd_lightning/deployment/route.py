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


class Limits(NamedTuple):
    altitude_m: float
    speed_mps: float
    time_s: float
    battery_j: float

    def route(self, points: np.ndarray, best: int) -> Route:
        """Whatever time is left is held at the best waypoint. The hold is negative if the legs do not fit."""
        flying_s = np.hypot(*np.diff(points, axis=0).T).sum() / self.speed_mps
        up_j = energy_j(0, self.altitude_m, self.altitude_m / CLIMB_MPS)
        flying_j = up_j + flying_s * power_w(self.speed_mps) + energy_j(0, 0, self.altitude_m / DESCENT_MPS)
        hold_s = np.floor(min(self.time_s - flying_s, (self.battery_j - flying_j) / power_w(0)) + 1e-6)
        held_s = max(hold_s, 0)
        holds_s = np.where(np.arange(len(points)) == best, hold_s, 0)
        return Route(points, holds_s, flying_s + held_s, flying_j + held_s * power_w(0))


class Router:
    """The rewards do not change with time, so one backward induction serves every number of steps."""

    def __init__(self, field: Field, rewards: np.ndarray, start: np.ndarray, end: np.ndarray) -> None:
        self.field, self.rewards, self.ends, air = field, rewards, (start, end), field.air
        self.first, last = (field.place(field.nearest_cell(*each)) for each in (("start", start), ("end", end)))
        lengths = np.hypot(*air.moves[:, :2].T)[:, None] * 1e-6 * (np.ptp(rewards) or 1)  # only to break ties
        value, self.moves, self.fewest = np.where(np.arange(len(rewards)) == last, 0.0, -np.inf), [], None
        for steps in range(field.scenario.steps + 1):
            if self.fewest is None and value[self.first] > -np.inf:
                self.fewest = steps
            options = (rewards + value)[air.destination] - lengths
            self.moves.append(options.argmax(0).astype(np.int8))
            value = options.max(0)

    def best(self, limits: Limits) -> Route:
        """That of the most steps whose legs fit, since a diagonal takes longer than a step; or else the shortest."""
        if self.fewest is None:
            straight_s = np.hypot(*np.subtract(*self.ends)) / limits.speed_mps
            cause = (
                "no-fly zones cut it off, or" if straight_s < limits.time_s else f"it is {straight_s:,.0f} s away, so"
            )
            raise UserError(f"end: {cause} it cannot be reached within time_s, {limits.time_s:g}")
        low, high, found = self.fewest, len(self.moves) - 1, None
        while low <= high:
            cells = self._cells(steps := (low + high + 1) // 2)
            points, best = self._points(cells), self.rewards[cells].argmax() + 1
            there, back = self._merged(points[: best + 1], STRAIGHT), self._merged(points[best:], STRAIGHT)
            route = limits.route(np.vstack([there, back[1:]]), len(there) - 1)
            low, high, found = (steps + 1, high, route) if route.holds_s.min() >= 0 else (low, steps - 1, found)
        return found or self._shortest(limits)

    def _shortest(self, limits: Limits) -> Route:
        direct = Router(self.field, np.zeros_like(self.rewards), *self.ends)
        points = self._merged(self._points(direct._cells(len(direct.moves) - 1)), np.inf)
        places = [self.field.place(self.field.nearest_cell("start", point)) for point in points]
        if (route := limits.route(points, int(self.rewards[places].argmax()))).holds_s.min() >= 0:
            return route
        needs = f"{route.duration_s:,.0f} s, and {route.energy_j:,.0f} J with the climb and the descent"
        late = route.duration_s > limits.time_s
        limit = f"time_s is {limits.time_s:g}" if late else f"scenario.flight.battery_j is {limits.battery_j:g}"
        raise UserError(f"the shortest way takes {needs}, but {limit}")

    def _cells(self, steps: int) -> np.ndarray:
        places = [self.first]
        for left in reversed(range(steps)):
            places.append(self.field.air.destination[self.moves[left][places[-1]], places[-1]])
        return np.array(places)[np.diff(places, prepend=-1) != 0]

    def _points(self, cells: np.ndarray) -> np.ndarray:
        return np.vstack([self.ends[0], self.field.centre(cells), self.ends[1]])

    def _merged(self, points: np.ndarray, within_cells: float) -> np.ndarray:
        """Douglas and Peucker's simplification, which here also splits a leg that comes near a zone."""
        kept, waiting = [0], [len(points) - 1]
        while waiting:
            first, last = kept[-1], waiting[-1]
            leg, between = points[last] - points[first], points[first + 1 : last] - points[first]
            along = (between @ leg / max(leg @ leg, 1e-12)).clip(0, 1)
            off = np.hypot(*(between - along[:, None] * leg).T) / self.field.cell_m
            clear = self.field.clear(points[first], points[last], MARGIN * self.field.cell_m)
            if not len(between) or (off.max() <= within_cells and clear):
                kept.append(waiting.pop())
            else:
                waiting.append(first + 1 + int(off.argmax()) if off.max() > 1e-6 else (first + last) // 2)
        return points[kept]
