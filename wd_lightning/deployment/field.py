"""A scenario's airspace on the ground: fixes as places, and straight legs that clear the zones."""

from typing import Any

import numpy as np

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.formats.projection import Degrees, LocalMap
from wd_lightning.sim.airspace import Airspace

INSET = 0.02
"""Waypoints on the area's edge are moved this share of a cell inwards, so that no rounding puts them outside."""
TRIED_CELLS = 400


class Field:
    """Points are (x, y) in metres."""

    def __init__(self, scenario: Scenario, origin_deg: Degrees, **flight: Any) -> None:
        """`flight` changes those settings. A real flight starts anywhere."""
        changed = scenario.flight.model_copy(update={"start": "random", **flight})
        self.scenario = scenario.model_copy(update={"flight": changed})
        self.map, self.air, self.cell_m = LocalMap(origin_deg), Airspace(self.scenario), scenario.cell_m
        self.side_m, self.zones = scenario.grid_size * scenario.cell_m, np.reshape(changed.no_fly_m, (-1, 2, 2))
        self.open_cells = np.argwhere(self.air.free)

    def point(self, name: str, fix: Any, beyond_m: float = 0.0) -> np.ndarray:
        """Of a (lat, lon, ...), which may lie so far outside the area."""
        try:
            lat, lon = (float(value) for value in fix[:2])
        except (TypeError, ValueError, KeyError):
            raise UserError(f"{name}: should be a latitude and a longitude (given: {fix!r:.60})") from None
        point = self.map.metres(lat, lon) if abs(lat) <= 90 else np.full(2, np.inf)
        outside_m = np.hypot(*(point - point.clip(0, self.side_m)))
        if not outside_m <= beyond_m + 0.01:
            corners = " to ".join("{:.6f},{:.6f}".format(*self.degrees(np.full(2, at))) for at in (0, self.side_m))
            far = f"{outside_m:,.0f} m outside" if np.isfinite(outside_m) else "not on Earth, or in"
            raise UserError(f"{name}: {lat:g},{lon:g} is {far} the area, which runs from {corners}")
        return point

    def degrees(self, point: np.ndarray) -> Degrees:
        lat, lon = self.map.degrees(*point).round(8).tolist()
        return lat, lon

    def centre(self, place: Any) -> np.ndarray:
        return np.stack([self.air.x[place], self.air.y[place]], -1).clip(min=INSET) * self.cell_m

    def clear(self, start: np.ndarray, end: np.ndarray, margin_m: float = 0.0, zones: Any = None) -> bool:
        """Whether a straight leg keeps this far from every zone, along x and y."""
        zones = self.zones if zones is None else zones
        bounds = zones + np.array([[-margin_m], [margin_m]]) - start
        crossings = np.sort(bounds / np.where(end == start, 1e-12, end - start), axis=1)
        return not (crossings[:, 0].max(1, initial=0) <= crossings[:, 1].min(1, initial=1)).any()

    def in_zone(self, point: np.ndarray) -> np.ndarray:
        return np.asarray(((self.zones[:, 0] <= point) & (point <= self.zones[:, 1])).all(1))

    def own_cell(self, point: np.ndarray) -> tuple[int, int] | None:
        """That of a point, if it is open. Every move from there is then clear from the point too."""
        x, y = np.floor(point / self.cell_m + 0.5).astype(int).tolist()
        return (x, y) if min(x, y) >= 0 and max(x, y) < self.air.shape[0] and self.air.free[x, y] else None

    def nearest_cell(self, name: str, point: np.ndarray) -> tuple[int, int]:
        """An open one with a clear leg to it. From within a zone, the leg is clear of the others."""
        if cell := self.own_cell(point):
            return cell
        others = self.zones[~self.in_zone(point)]
        for x, y in self.open_cells[np.hypot(*(self.open_cells * self.cell_m - point).T).argsort()[:TRIED_CELLS]]:
            if self.clear(point, self.centre(self.place((x, y))), zones=others):
                return int(x), int(y)
        raise UserError(f"{name}: no-fly zones cut it off from every open cell nearby")

    def place(self, cell: tuple[int, int], level: int = 0) -> int:
        return int(np.ravel_multi_index((*cell, level), self.air.shape))
