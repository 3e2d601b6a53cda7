"""A run's area on Earth, with all that a real flight there must keep clear of."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import shapely

from wd_lightning.agent.task import Task
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import REAL_CLEARANCE_M, Users
from wd_lightning.config.sources import AREA_FILE
from wd_lightning.errors import UserError
from wd_lightning.field.safety.flown_ground import LIFT_LIMIT, SAME_HEIGHT_M, FlownGround
from wd_lightning.field.safety.obstacles import Obstacle
from wd_lightning.field.safety.roofs import Roofs, tops_of
from wd_lightning.field.survey.masts import LOWEST_MAST_M
from wd_lightning.field.survey.site import Site
from wd_lightning.formats.buildings import NEARBY_M, Buildings, read_buildings
from wd_lightning.formats.fixes import read_fixes
from wd_lightning.formats.projection import Degrees
from wd_lightning.sim.geofence import geofence_of
from wd_lightning.sim.town import Towns, fixed_town

ROUNDING_M = 0.02
"""An autopilot keeps degrees to seven decimals, which moves a waypoint or a fence by up to a centimetre."""
ON_CELLS_M = 0.005


class Field:
    """Points are (x, y), in metres east and north of the site's origin. Heights are above the home of its logs."""

    def __init__(self, settings: Settings, site: Site, altitude_given: bool, on_cells: bool = False) -> None:
        """
        Args:
            settings: with the zones, the buildings, the clearance and `mission`.
            site: where the run flies.
            altitude_given: whether the user has said how high to fly. Logs whose heights are in doubt need that.
            on_cells: whether the flight is from one cell's centre to the next, as the pilot's is. A centre may lie at
                exactly the clearance from a zone, and most of a cell from a flight through that cell.
        """
        given = settings.scenario
        self.clearance_m = REAL_CLEARANCE_M if given.flight.clearance_m is None else given.flight.clearance_m
        self.margin_m = max(0.0, self.clearance_m - ON_CELLS_M) if on_cells else self.clearance_m + ROUNDING_M
        self.clearance = f"scenario.flight.clearance_m, {self.clearance_m:g} m,"
        flight = given.flight.model_copy(update={"start": "random", "clearance_m": self.clearance_m})
        self.scenario = given.model_copy(update={"flight": flight, "origin_deg": site.origin_deg})
        self.site, self.map, self.geofence = site, site.map, geofence_of(self.scenario)
        self.cell_m, self.side_m = given.cell_m, given.grid_size * given.cell_m

        if site.height_doubt and not altitude_given:
            raise UserError(
                f"scenario.flight.altitude_m: the height to fly at is in doubt, since {site.height_doubt}. "
                "Learn the site again with that settled, or give a height above home that clears the terrain"
            )
        self.given_masts: list[tuple[float, float, float]] = []
        self.ground, near_m = None, settings.mission.near_logs_m
        if near_m is not None and on_cells:
            near_m = max(near_m, 0.75 * self.cell_m)
        if site.flown is not None:
            places = site.flown.assign(z=-np.inf, terrain_z=np.nan) if site.height_doubt else site.flown
            self.ground = FlownGround(places, near_m)
        self.roofs = self._read_roofs()

    def _read_roofs(self) -> Roofs:
        """Those of the file of buildings, or else those of a table of gains, or else none."""
        settings, origin_deg = self.scenario.buildings, self.site.origin_deg
        if settings.file:
            nearby_m = max(NEARBY_M, self.margin_m + 2 * self.cell_m)
            buildings = read_buildings(settings, origin_deg, self.side_m, nearby_m)
        elif self.scenario.channel.file and (town := fixed_town(self.scenario)):
            never = np.zeros(len(town.heights_m), bool)  # a table does not say where its heights came from
            buildings = Buildings(town.footprints, town.heights_m, never, never, origin_deg)
        else:
            return Roofs(np.empty(0, object), np.empty(0), self.clearance_m, self.margin_m)
        terrain_at = self.ground.terrain_at if self.ground else lambda points: np.zeros(len(points))
        tops_m = tops_of(buildings, bool(settings.usual_height_m), terrain_at)
        return Roofs(buildings.footprints, tops_m, self.clearance_m, self.margin_m)

    def task_here(self, trained: Task) -> Task:
        """A run's task in this area, with the map of the buildings that `scenario.buildings.known` gives the agent."""
        scenario, task = self.scenario, trained.in_area((0, 0), (self.scenario.grid_size - 1,) * 2)
        assert task.structure
        altitude = scenario.flight.altitude_m / self.cell_m if self.roofs else task.structure.altitude
        return task.in_place_of(replace(task.structure, buildings=Towns(scenario).known_map(), altitude=altitude))

    def point(self, name: str, fix: Any, beyond_m: float = 0.0) -> np.ndarray:
        """The point of a (lat, lon, ...), which may lie `beyond_m` outside the area. Errors call it by `name`."""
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
        """The latitude and longitude of an (x, y) in metres."""
        lat, lon = self.map.degrees(*point).round(8).tolist()
        return lat, lon

    def terrain_at(self, point: np.ndarray) -> float:
        """The ground's height there. Unless the logs give it, the ground is taken to be level with home."""
        return float(self.ground.terrain_at(point)) if self.ground else 0.0

    def require_flown_so_low(self, height_m: float, lowest_level_m: float) -> None:
        """Refuse a height under the lowest at which the logs cruised."""
        limited = self.ground and self.ground.near_m is not None and not self.site.height_doubt
        if limited and height_m < lowest_level_m - SAME_HEIGHT_M:
            raise UserError(
                f"altitude_m: the logs flew at {lowest_level_m:g} m and higher, "
                f"so nothing shows that {height_m:g} m clears the terrain. {LIFT_LIMIT}"
            )

    def zones(self) -> list[Obstacle]:
        """The no-fly zones, and all that is outside the allowed area."""
        near = f"is in or within {self.clearance} of"
        found = [
            Obstacle(polygon, self.margin_m, f"{near} a no-fly zone of {source}")
            for source, polygon in self.geofence.zones
        ]
        return [*found, Obstacle(self.geofence.outside, self.margin_m, f"{near} the ground outside {AREA_FILE}")]

    def masts(self, height_m: float) -> list[Obstacle]:
        """The transmitters that a flight at this height does not pass over by the clearance, or may not."""
        found = []
        for x, y, top_m in (*self.site.masts, *self.given_masts):
            if math.isnan(top_m) or top_m + self.clearance_m > height_m:
                mast = "the transmitter at {:.6f},{:.6f}".format(*self.degrees(np.array([x, y])))
                top = "whose height the logs do not give" if math.isnan(top_m) else f"whose top is {top_m:.0f} m up"
                found.append(
                    Obstacle(shapely.Point(x, y), self.margin_m, f"is within {self.clearance} of {mast}, {top}")
                )
        return found

    def add_masts_of(self, users: Users) -> None:
        """Keep clear also of those in a file of users who stand still, and whose height is a mast's."""
        fixes = read_fixes(users)
        if "height" in fixes.rows and "time" not in fixes.rows:
            tall = fixes.rows[fixes.rows["height"] > LOWEST_MAST_M]
            east, north = tall["east"].to_numpy(), tall["north"].to_numpy()
            points = (
                self.map.metres(north, east).T if fixes.degrees else np.column_stack([east, north]) - users.corner_m
            )
            heights_m = zip(points, tall["height"], strict=True)
            self.given_masts = [(*point, self.terrain_at(point) + height_m) for point, height_m in heights_m]

    def unflown(self, height_m: float) -> list[Obstacle]:
        """The terrain, and the ground that the logs do not show to be clear at this height."""
        return self.ground.obstacles(height_m, self.clearance_m, self.geofence.surroundings) if self.ground else []
