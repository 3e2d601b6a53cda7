"""A mission that has been planned: what it says of itself, and its files."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from wd_lightning.errors import UserError
from wd_lightning.field.missions.connected import LinkForecast
from wd_lightning.field.missions.fence import Fence
from wd_lightning.field.missions.link_map import at_height, covered_within_m
from wd_lightning.field.missions.route import Route
from wd_lightning.field.safety.field import Field
from wd_lightning.field.survey.site import Site
from wd_lightning.field.survey.soundings import PLACE
from wd_lightning.files import expand
from wd_lightning.formats.missions import WRITERS, Itinerary, Waypoint, parameters_for
from wd_lightning.formats.projection import Degrees
from wd_lightning.outputs import write_outputs

LEAST_HEADROOM_M = 5.0


@dataclass
class Mission:
    """One UAV's route at one altitude, with its geofence and the map that it was planned on."""

    field: Field
    fence: Fence
    route: Route
    altitude_m: float
    """Above the start."""
    speed_mps: float
    firmware: str
    rewards: np.ndarray
    """(x, y): what the model expects of each cell at that altitude."""
    users_m: np.ndarray
    """(users, 2)"""
    inputs: Sequence[Path]
    """The files that it was planned from, which saving it never replaces."""
    link: LinkForecast | None = None
    """With the objective `connected`."""

    @property
    def merit(self) -> float:
        """By which its altitude is chosen: its mean reward, or minus the cost of its time and its outage."""
        if self.link is None:
            return self.route.mean_reward
        return -self.route.duration_s * (1 - self.link.price * self.route.mean_reward)

    @property
    def site(self) -> Site:
        return self.field.site

    @property
    def height_m(self) -> float:
        """Its altitude above the home of the logs."""
        return self.altitude_m + self.field.terrain_at(self.route.points[0])

    def itinerary(self) -> Itinerary:
        """What its file holds, in degrees."""

        def corners(polygon: shapely.Polygon) -> list[Degrees]:
            clockwise = shapely.orient_polygons(polygon, exterior_cw=True)
            return [self.field.degrees(corner) for corner in shapely.get_coordinates(clockwise)[:-1]]

        stops = zip(self.route.points, self.route.holds_s, strict=True)
        waypoints = [Waypoint(*self.field.degrees(point), int(hold_s)) for point, hold_s in stops]
        area, zones = corners(self.fence.inclusion), [corners(zone) for zone in self.fence.exclusions]
        ceiling_m = math.ceil(self.altitude_m + max(self.field.clearance_m, LEAST_HEADROOM_M))
        return Itinerary(waypoints, self.altitude_m, self.speed_mps, area, zones, ceiling_m, self.firmware)

    def uncovered(self) -> list[np.ndarray]:
        """For each leg, points a metre or so apart, which are NaN where the logs cover the ground."""
        if self.site.flown is None:
            return []
        flown = KDTree(pd.concat([self.site.sample, self.site.flown])[PLACE].to_numpy(float))
        height_m, legs = self.height_m, []
        for start, end in pairwise(self.route.points):
            points = np.linspace(start, end, 2 + min(10_000, int(np.hypot(*(end - start)))))
            apart_m, _ = flown.query(at_height(points, height_m))
            legs.append(np.where(apart_m[:, None] > covered_within_m(self.field.cell_m), points, np.nan))
        return legs

    def summary(self) -> dict[str, Any]:
        """What `plan --json` prints."""
        itinerary = self.itinerary()
        lengths_m = np.hypot(*np.diff(self.route.points, axis=0).T)
        uncovered = [
            {"leg": leg, "metres": round(length_m * len(far) / len(points)), "from": self.field.degrees(far[0])}
            for leg, (points, length_m) in enumerate(zip(self.uncovered(), lengths_m, strict=False), 1)
            if len(far := points[~np.isnan(points[:, 0])])
        ]
        return {
            "origin_deg": self.site.origin_deg,
            "altitude_m": self.altitude_m,
            "speed_mps": self.speed_mps,
            "length_m": float(lengths_m.sum()),
            "duration_s": float(self.route.duration_s),
            "energy_j": float(self.route.energy_j),
            "waypoints": [waypoint._asdict() for waypoint in itinerary.waypoints],
            "uncovered": None if self.site.flown is None else uncovered,
            "clearance_m": self.field.clearance_m,
            "estimated_masts": len(self.site.estimated),
            "buildings": self._buildings(),
            "terrain_known": bool(self.field.ground and self.field.ground.knows_terrain),
            "fence": {"zones": len(self.fence.exclusions), "corners": self.fence.corners},
            "parameters": parameters_for(itinerary),
            "link": self.link and self.link.summary(self.field.degrees),
        }

    def _buildings(self) -> dict[str, int] | None:
        """How many there are, how many the route may not fly over, and how many of those are of unknown height."""
        if not (roofs := self.field.roofs):
            return None
        in_the_way, unknown = roofs.in_the_way(self.height_m), np.isinf(roofs.tops_m)
        return {"count": len(roofs), "in_the_way": int(in_the_way.sum()), "height_unknown": int(unknown.sum())}

    def picture(self) -> bytes:
        """The route over the map that it was planned on, as a PNG."""
        from wd_lightning.field.missions.picture import mission_figure
        from wd_lightning.reports.style import encode

        title = f"{self.altitude_m:g} m above the start, {self.speed_mps:.2g} m/s, {self.route.duration_s:.0f} s"
        shown = self.rewards, self.users_m, self.uncovered(), title, self.link
        return encode(mission_figure(self.field, self.fence, self.route, self.height_m, *shown))

    def save(self, path: str | Path) -> list[Path]:
        """Write it in the format of the suffix, with a picture beside it. Returns the two paths."""
        return _save([self], expand(path))


class Missions(list[Mission]):
    """A fleet's: one for each UAV."""

    def summary(self) -> dict[str, Any]:
        """What `plan --json` prints."""
        return {"missions": [mission.summary() for mission in self]}

    def save(self, path: str | Path) -> list[Path]:
        """Numbered from 1, as mission_1.plan."""
        return _save(self, expand(path))


def _save(missions: Sequence[Mission], path: Path) -> list[Path]:
    write, files = writer_for(path), {}
    for number, mission in enumerate(missions, 1):
        stem = f"{path.stem}_{number}" if len(missions) > 1 else path.stem
        files[stem + path.suffix] = write(mission.itinerary()).encode()
        files[f"{stem}.png"] = mission.picture()
    write_outputs(path.parent, files, f"plan {path.name}", missions[0].inputs)
    return [path.parent / name for name in files]


def writer_for(path: str | Path) -> Callable[[Itinerary], str]:
    """Return the function that writes a mission in the format of a file's suffix."""
    if not (writer := WRITERS.get(Path(path).suffix.lower())):
        raise UserError(f"out: {path} should end in {', '.join(WRITERS)}")
    return writer
