"""The places that the pilot flies between: the simulator's cells and levels, less those that the field closes."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import shapely

from wd_lightning.config.buildings import BuildingSettings
from wd_lightning.errors import UserError
from wd_lightning.field.safety.field import Field
from wd_lightning.field.safety.obstacles import Obstacles
from wd_lightning.sim.airspace import HOVER, Airspace
from wd_lightning.sim.geofence import closed_cells

INSET = 0.02
"""Waypoints on the area's edge are moved this share of a cell inwards, so that no rounding puts them outside."""
TRIED_CELLS = 400
ARRIVED_M = 1.0
"""A place to land has so much room to spare, since no aircraft stops exactly on its waypoint."""
SAG_M = 1.0
"""Roofs close a level's cells as if it were this much lower, so that an aircraft which is a little low can go on."""


class Places:
    """A point is (x, y) in metres, and a place is a flat index of (x, y, level). Above an open place, all are open."""

    def __init__(self, field: Field) -> None:
        scenario, heights_m = field.scenario, field.scenario.flight.altitudes_m
        self.cell_m, self.roofs = field.cell_m, field.roofs
        if self.roofs and scenario.flight.landing:
            self.require_open_ground("scenario.flight.landing", np.multiply(scenario.flight.landing, self.cell_m))
        closed = np.stack([_closed_at(field, height_m) for height_m in heights_m], -1)
        # The simulator would close the cells by the roofs' usual heights, and the field has done so by their highest.
        self.air = Airspace(scenario.model_copy(update={"buildings": BuildingSettings()}), closed=closed)
        self.open_cells = np.argwhere(self.air.open[..., -1])
        zones = field.zones()
        self.obstacles = [Obstacles(zones + field.masts(height_m)) for height_m in heights_m]
        self.buildings = [Obstacles(self.roofs.obstacles(height_m - SAG_M)) for height_m in heights_m]
        """These two are what legs keep clear of, on each level."""
        self.zones = Obstacles(zone._replace(margin_m=0.0) for zone in zones)

    def centre(self, place: int) -> np.ndarray:
        """(2,): the x and y in metres of the waypoint for a place."""
        return np.array([self.air.x[place], self.air.y[place]]).clip(min=INSET) * self.cell_m

    def own(self, point: np.ndarray, level: int) -> int | None:
        """The place of a point, if it is open."""
        x, y = np.floor(point / self.cell_m + 0.5).astype(int).tolist()
        if min(x, y) >= 0 and max(x, y) < self.air.shape[0] and self.air.open[x, y, level]:
            return int(np.ravel_multi_index((x, y, level), self.air.shape))
        return None

    def is_clear(self, point: np.ndarray, level: int, place: int) -> bool:
        """Whether the leg from a point to a place keeps the clearance, or at least as much of it as the point has."""
        level, end = min(level, self.air.level[place]), self.centre(place)
        return all(part[level].comes_no_nearer(point, end) for part in (self.obstacles, self.buildings))

    def nearest(self, point: np.ndarray, level: int) -> int:
        """The nearest open place with a clear leg to it, on this level or above."""
        order = np.hypot(*(self.open_cells * self.cell_m - point).T).argsort()
        x, y = self.open_cells[order[:TRIED_CELLS]].T
        levels = np.maximum(self.air.open[x, y].argmax(1), level)
        places = np.ravel_multi_index((x, y, levels), self.air.shape).tolist()
        for obstacles in self._ways_out(point, level):
            for place in places:
                if all(part.comes_no_nearer(point, self.centre(place)) for part in obstacles):
                    return place
        raise UserError("fix: no-fly zones or buildings cut it off from every open cell nearby")

    def _ways_out(self, point: np.ndarray, level: int) -> Iterator[tuple[Obstacles, Obstacles]]:
        """What a leg from a point keeps clear of, the strictest first: out of a gap, none may keep the clearance."""
        buildings = self.buildings[level]
        yield self.obstacles[level], buildings
        yield self.zones, buildings
        if not buildings.clear_around(point[None])[0]:
            yield self.zones, Obstacles(building._replace(margin_m=0.0) for building in buildings.each)

    def require_open_ground(self, name: str, point: np.ndarray, height_m: float = -math.inf) -> None:
        """Refuse a point where a climb from this height, or a descent to it, would not keep clear of the buildings."""
        if not self.roofs.clear(shapely.Point(point), height_m):
            refusal = Obstacles(self.roofs.obstacles(height_m)).refusal(point)
            raise UserError(f"{name}: {refusal}; take off and land on open ground")

    @cached_property
    def ways_down(self) -> tuple[np.ndarray, np.ndarray]:
        """(places,) each: the steps and the joules to the nearest place where a descent passes no building."""
        air = self.air
        centres_m = np.argwhere(np.ones_like(air.free)).clip(min=INSET) * self.cell_m
        over_ground = Obstacles(self.roofs.obstacles(-math.inf)).clear_around(centres_m, ARRIVED_M)
        return air.ways_to(np.flatnonzero(over_ground.repeat(air.shape[2]) & air.open.ravel()))

    def require_way_down(self, point: np.ndarray) -> None:
        """Refuse to begin a flight at a point from which no such place can be reached."""
        if not np.isfinite(self.ways_down[0][self.nearest(point, 0)]):
            raise UserError(
                "scenario.flight.clearance_m: no cell that the pilot can reach has so much open ground around its "
                "middle, so it would have nowhere to land. Lower it, or move the cells with scenario.origin_deg"
            )

    def action_to_open_ground(self, place: int) -> int:
        """The first move of the quickest way to such a place. Once there, it is to hover."""
        steps = self.ways_down[0]
        return int(steps[self.air.destination[:, place]].argmin()) if steps[place] else HOVER


def _closed_at(field: Field, height_m: float) -> np.ndarray:
    """(x, y): the cells that masts, buildings and the ground close at a height."""
    masts = shapely.multipoints([mast.shape for mast in field.masts(height_m)] or np.empty((0, 2)))
    buildings = shapely.union_all(field.roofs.footprints[field.roofs.in_the_way(height_m - SAG_M)])
    closed = closed_cells(masts, field.scenario, field.clearance_m)
    closed |= closed_cells(buildings, field.scenario, field.clearance_m)
    if unflown := field.unflown(height_m):
        centres_m = np.argwhere(np.ones_like(closed)) * field.cell_m
        closed |= ~Obstacles(unflown).clear_around(centres_m).reshape(closed.shape)
    return closed
