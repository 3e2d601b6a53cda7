"""A mission that has been planned: what it says of itself, and its files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from wd_lightning.deployment.field import Field
from wd_lightning.deployment.route import Route
from wd_lightning.errors import UserError
from wd_lightning.files import expand, write_files
from wd_lightning.formats.missions import WRITERS, Itinerary, Waypoint
from wd_lightning.survey.site import Site

COVERED_M = 30.0
"""Airspace within this of a logged flight, or within two cells, counts as covered by the logs."""


@dataclass
class Mission:
    field: Field
    site: Site
    route: Route
    altitude_m: float
    speed_mps: float
    rewards: np.ndarray
    """(x, y): what the model expects of each cell at that altitude."""
    users_m: np.ndarray

    def itinerary(self) -> Itinerary:
        def corners(west: float, south: float, east: float, north: float) -> list[tuple[float, float]]:
            return [
                self.field.degrees(np.array(at)) for at in ((west, south), (west, north), (east, north), (east, south))
            ]

        stops = zip(self.route.points, self.route.holds_s, strict=True)
        waypoints = [Waypoint(*self.field.degrees(point), int(hold_s)) for point, hold_s in stops]
        # A fence on the area's very edge would be breached by any overshoot.
        area = corners(*[-self.field.cell_m / 2] * 2, *[self.field.side_m + self.field.cell_m / 2] * 2)
        zones = [corners(*zone) for zone in self.field.scenario.flight.no_fly_m]
        return Itinerary(waypoints, self.altitude_m, self.speed_mps, area, zones)

    def uncovered(self) -> list[np.ndarray]:
        """For each leg, points a metre or so apart, which are NaN where the logs cover the ground."""
        if self.site.sample is None:
            return []
        flown, legs = KDTree(self.site.sample[["x", "y", "z"]]), []
        for start, end in zip(self.route.points, self.route.points[1:], strict=False):
            points = np.linspace(start, end, 2 + min(10_000, int(np.hypot(*(end - start)))))
            far = flown.query(np.pad(points, ((0, 0), (0, 1)), constant_values=self.altitude_m))[0] > max(
                COVERED_M, 2 * self.field.cell_m
            )
            legs.append(np.where(far[:, None], points, np.nan))
        return legs

    def summary(self) -> dict[str, Any]:
        """What `plan --json` prints."""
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
            "waypoints": [waypoint._asdict() for waypoint in self.itinerary().waypoints],
            "uncovered": None if self.site.sample is None else uncovered,
        }

    def save(self, path: str | Path) -> list[Path]:
        """In the format of the suffix, and a picture beside it."""
        from wd_lightning.deployment.picture import mission_figure
        from wd_lightning.reports.style import encode

        path, text = expand(path), writer_for(path)(self.itinerary())
        picture = path.with_suffix(".png")
        write_files(path.parent, {path.name: text.encode(), picture.name: encode(mission_figure(self))})
        return [path, picture]


class Missions(list[Mission]):
    """A fleet's: one for each UAV."""

    def summary(self) -> dict[str, Any]:
        return {"missions": [mission.summary() for mission in self]}

    def save(self, path: str | Path) -> list[Path]:
        """Numbered from 1, as mission_1.plan."""
        named = (expand(path).with_stem(f"{Path(path).stem}_{number + 1}") for number in range(len(self)))
        return [file for mission, own in zip(self, named, strict=True) for file in mission.save(own)]


def writer_for(path: str | Path) -> Any:
    if not (writer := WRITERS.get(Path(path).suffix.lower())):
        raise UserError(f"out: {path} should end in {', '.join(WRITERS)}")
    return writer
