"""The objective `connected`: the way that best keeps the link, its expected outage, and the stretches at risk."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import shapely

from wd_lightning.config.run import Settings
from wd_lightning.field.missions.link_map import AT_RISK, LOST, LinkMap, Outage, at_height
from wd_lightning.field.missions.route import Limits, Route, Router, points_along
from wd_lightning.formats.projection import Degrees

STEP_M, MOST_STEPS = 2.0, 1000
"""A way is judged in steps of this length, or in so many if it is long."""
JOINED_M = 20.0
"""Stretches at risk that are nearer than this are named as one."""


class Way(NamedTuple):
    """Straight legs, in steps of equal length."""

    points: np.ndarray
    """(steps + 1, 2), in metres: where the steps begin and end."""
    step_m: float
    step_s: float
    outage: Outage
    """In the middle of each step."""

    def summary(self) -> dict[str, float]:
        """Its length, its expected outage as a share and in seconds, and how much of it the logs do not cover."""
        chance = self.outage.chance
        return {
            "length_m": self.step_m * len(chance),
            "outage_share": float(chance.mean()),
            "outage_s": float(chance.sum() * self.step_s),
            "unmeasured_m": float(self.outage.unmeasured.sum() * self.step_m),
        }

    def stretches_at_risk(self) -> list[slice]:
        """Of its steps."""
        steps = np.flatnonzero(self.outage.at_risk)
        runs = np.split(steps, 1 + np.flatnonzero((np.diff(steps) - 1) * self.step_m > JOINED_M))
        return [slice(int(run[0]), int(run[-1]) + 1) for run in runs if len(run)]


@dataclass
class LinkForecast:
    """What is expected of the link on one mission, at its altitude."""

    links: LinkMap
    price: float
    """A second of outage costs as much as so many seconds of flight."""
    flown: Way
    straight: Way
    straight_is_clear: bool
    can_be_kept: bool
    """Whether any way, however long, keeps to places where the link is more likely up than lost."""

    @property
    def verdict(self) -> str:
        """One of "kept", "at risk" and "lost", by the worst place on the route."""
        if self.flown.outage.chance.max() >= LOST:
            return "lost"
        return "at risk" if self.flown.stretches_at_risk() else "kept"

    def summary(self, degrees: Callable[[np.ndarray], Degrees]) -> dict[str, Any]:
        """The `link` of a mission's summary. `degrees` gives a point's latitude and longitude."""
        return {
            "verdict": self.verdict,
            "can_be_kept": self.can_be_kept or self.verdict != "lost",
            "signal": self.links.signal,
            "threshold_db": self.links.threshold_db,
            "threshold_given": self.links.threshold_given,
            "measured_db": self.links.measured_db,
            "price": self.price,
            **self.flown.summary(),
            "straight": {**self.straight.summary(), "clear": self.straight_is_clear},
            "at_risk": [self._stretch(steps, degrees) for steps in self.flown.stretches_at_risk()],
        }

    def _stretch(self, steps: slice, degrees: Callable[[np.ndarray], Degrees]) -> dict[str, Any]:
        way = self.flown
        chance, silent, unmeasured = (values[steps] for values in way.outage)
        is_silent = silent > chance / 2
        causes = {
            "weak signal": (chance >= AT_RISK) & ~is_silent & ~unmeasured,
            "the logs lost the link": (chance >= AT_RISK) & is_silent,
            "nothing was measured": unmeasured,
        }
        return {
            "from": degrees(way.points[steps.start]),
            "to": degrees(way.points[steps.stop]),
            "after_s": steps.start * way.step_s,
            "metres": len(chance) * way.step_m,
            "outage_s": float(chance.sum() * way.step_s),
            "worst_chance": float(chance.max()),
            "causes": [cause for cause, where in causes.items() if where.any()],
        }


class LinkKeeper:
    """Plans for the least ∫ (1 + price × outage) dt from the start to the end, with no waiting."""

    def __init__(self, links: LinkMap, settings: Settings, within: shapely.Polygon) -> None:
        """`within` holds every route."""
        self.links, self.price = links, settings.scenario.reward.outage_weight
        self.users_m = links.stations[None, :, :2]
        """(1, stations, 2)"""
        cell_m, size = settings.scenario.cell_m, settings.scenario.grid_size
        self.cells_m = np.moveaxis(np.indices((size, size)), 0, -1) * cell_m
        self.needed = shapely.dwithin(within, shapely.points(self.cells_m), 1.5 * cell_m)
        """(x, y): the cells between which a route may pass."""

    def at(self, height_m: float) -> np.ndarray:
        """(1, x, y): each cell's reward at this height above the home of the logs, which is −P(outage)."""
        outage, risks = self.links.outage(at_height(self.cells_m[self.needed], height_m)), np.zeros(self.needed.shape)
        # Where nothing was measured, a good forecast is not trusted to choose the way.
        risks[self.needed] = np.maximum(outage.chance, AT_RISK * outage.unmeasured)
        risks[~self.needed] = 1
        return -risks[None]

    def route(self, router: Router, height_m: float, limits: Limits) -> tuple[Route, LinkForecast]:
        """The best of a `router` that searches the rewards at this height, and what is expected of the link on it."""
        route = router.without_waiting(limits, self.price)
        ends = route.points[[0, -1]]
        flown, straight = (self._way(points, height_m, limits.speed_mps) for points in (route.points, ends))
        is_clear = bool(router.obstacles.clear(ends[:1], ends[1:])[0])
        return route, LinkForecast(self.links, self.price, flown, straight, is_clear, router.joins(-LOST))

    def _way(self, corners: np.ndarray, height_m: float, speed_mps: float) -> Way:
        length_m = shapely.LineString(corners).length
        steps = int(np.clip(length_m / STEP_M, 1, MOST_STEPS))
        points = points_along(corners, np.linspace(0, 1, 2 * steps + 1))
        outage = self.links.outage(at_height(points[1::2], height_m))
        return Way(points[::2], length_m / steps, length_m / steps / speed_mps, outage)
