"""Where a site's logs show that it is safe to fly: near their flights, and no lower than they flew.

The logs know no trees, wires or hills, but a place that was flown is clear at that height and above it. Heights are in
metres above the home of the logs.
"""

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from wd_lightning.config.mission import NEAR_LOGS_M
from wd_lightning.field.safety.obstacles import Obstacle

SAME_HEIGHT_M = 5.0
"""A flight that was no more than this above a height counts as one at that height."""
ON_TRACK_M = 15.0
"""Beside flights that were all higher, the ground may rise. A route there keeps this close to a low flight."""
LIFT_LIMIT = "If you know that it is clear, set mission.near_logs_m to null"


class FlownGround:
    """The places that the logs flew over, with their lowest heights and any terrain."""

    def __init__(self, places: pd.DataFrame, near_m: float | None) -> None:
        """`places` is a site's `flown`. `near_m` is how far a route may stray from them, or None for any distance."""
        self.near_m, self.xy = near_m, places[["x", "y"]].to_numpy()
        self.z, self.terrain_z = places["z"].to_numpy(), places["terrain_z"].to_numpy(float)
        self.nearby = None if near_m is None else _within(self.xy, near_m)
        """All the ground within `near_m` of a flight."""

    @property
    def knows_terrain(self) -> bool:
        """Whether any log gave the height of the ground."""
        return not np.isnan(self.terrain_z).all()

    def terrain_at(self, points: np.ndarray) -> np.ndarray:
        """(...): the ground's height by (..., 2) points, at the nearest place where the logs give it; or else 0."""
        known = ~np.isnan(self.terrain_z)
        if not known.any():
            return np.zeros(points.shape[:-1])
        return self.terrain_z[known][KDTree(self.xy[known]).query(points)[1]]

    def obstacles(self, height_m: float, clearance_m: float, surroundings: shapely.Polygon) -> list[Obstacle]:
        """What a route at this height keeps out of, within the surroundings."""
        hills = _within(self.xy[self.terrain_z + clearance_m > height_m], NEAR_LOGS_M)
        terrain = f"is by terrain that comes within scenario.flight.clearance_m of {height_m:g} m; raise altitude_m"
        found = [Obstacle(hills, 0.0, terrain)]
        if self.near_m is None:
            return found
        far = f"is over {self.near_m:g} m from every logged flight. If you know that it is clear, raise "
        found.append(Obstacle(surroundings - self.nearby, 0.0, far + "mission.near_logs_m, or set it to null"))
        if not (low := self.z <= height_m + SAME_HEIGHT_M).all():
            rising = _within(self.xy[~low], self.near_m) - _within(self.xy[low], ON_TRACK_M)
            higher = f"is where the logs flew only higher than {height_m:g} m, so the terrain may be higher too"
            found.append(Obstacle(rising, 0.0, f"{higher}; raise altitude_m. {LIFT_LIMIT}"))
        return found


def _within(points: np.ndarray, radius_m: float) -> shapely.Geometry:
    return shapely.union_all(shapely.buffer(shapely.points(points), radius_m, quad_segs=4))
