"""One town: its buildings, and what can be asked of them."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import shapely
from scipy.spatial import KDTree

from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.town.sight import ANTENNA_M, Walls

PAVEMENT_M, PAVEMENT_SPACING_M = 0.5, 2.0
"""A user who is moved outdoors stands so far from a wall, at one of points that lie at most so far apart along it."""
FIRST_REACH_M = 10.0


class Town:
    """Buildings with flat roofs on flat ground. Every x and y is in metres from the area's south-west corner."""

    def __init__(self, footprints: Array, heights_m: Array, side_m: float, guessed: Array = False) -> None:
        """
        Args:
            footprints: (buildings,), shapely polygons. Where two overlap, the higher roof counts.
            heights_m: (buildings,), of their roofs.
            side_m: of the area. Buildings may reach beyond it.
            guessed: (buildings,), whether a height was missing from the file, and so was guessed.
        """
        self.footprints, self.heights_m = np.asarray(footprints, object), np.asarray(heights_m, float)
        self.guessed, self.side_m = np.broadcast_to(guessed, self.heights_m.shape), side_m
        self.tree = shapely.STRtree(self.footprints)
        in_area = np.sort(self.tree.query(shapely.box(0, 0, side_m, side_m)))
        self.walls = Walls(self.footprints[in_area], self.heights_m[in_area])

    def blocked(
        self, user_x: Array, user_y: Array, x: Array, y: Array, altitude_m: Array, *, antenna_m: float = ANTENNA_M
    ) -> Array:
        """Whether a building stands between an outdoor user and a UAV at (x, y, altitude), both in the area.

        The arguments broadcast, and the result has their shape. A user whose place is NaN is not blocked.
        The user's antenna is `antenna_m` above the ground, and below the UAV.
        """
        return self.walls.clear_altitude_m(user_x, user_y, x, y, antenna_m) > altitude_m

    def outdoors(self, x: Array, y: Array) -> Array:
        """Whether points are neither in a footprint nor on its edge. x and y have one shape, as has the result."""
        outdoors = np.ones(np.shape(x), bool)
        outdoors.flat[self._within(x, y)[0]] = False
        return outdoors

    def nearest_outdoors(self, x: Array, y: Array) -> Array:
        """(2, points): for indoor points, (points,) each, the nearest places in the area just outside a wall."""
        points, reach_m = np.column_stack([x, y]), FIRST_REACH_M
        nearest, unplaced = np.empty_like(points), np.arange(len(points))
        while unplaced.size:  # only the buildings within reach are looked at, and the reach grows
            if reach_m > 8 * max(self.side_m, FIRST_REACH_M):
                raise UserError("scenario.buildings: they cover the whole area, and leave no open ground for the users")
            around = shapely.box(*(points[unplaced] - reach_m).T, *(points[unplaced] + reach_m).T)
            pavement = self._pavement(np.unique(self.tree.query(around)[1]))
            distance_m, found = KDTree(pavement).query(points[unplaced])
            placed = distance_m < reach_m - PAVEMENT_M
            nearest[unplaced[placed]] = pavement[found[placed]]
            unplaced, reach_m = unplaced[~placed], 3 * reach_m
        return nearest.T

    def roofs_m(self, side_m: float, pixels: int, corner_m: float = 0.0, guessed_as_nan: bool = False) -> Array:
        """(pixels, pixels), indexed [x, y]: the roof's height at the middle of each pixel, and 0 on open ground.

        The pixels fill the square of this side whose south-west corner is at (corner_m, corner_m).
        """
        middles = corner_m + (np.arange(pixels) + 0.5) * side_m / pixels
        pixel, building = self._within(*np.meshgrid(middles, middles, indexing="ij"))
        roofs = np.zeros(pixels**2)
        np.maximum.at(roofs, pixel, self.heights_m[building])
        if guessed_as_nan:
            roofs[pixel[self.guessed[building] & (self.heights_m[building] == roofs[pixel])]] = np.nan
        return roofs.reshape(pixels, pixels)

    def in_the_way(self, altitude_m: float, clearance_m: float) -> shapely.Geometry:
        """The footprints, as one shape, of the roofs that a UAV at this altitude does not clear by the clearance."""
        return shapely.union_all(self.footprints[self.heights_m + clearance_m >= altitude_m])

    def _within(self, x: Array, y: Array) -> tuple[Array, Array]:
        """The flat numbers of the points that lie in footprints, and the numbers of those footprints."""
        x, y = np.ravel(x), np.ravel(y)
        point, building = self.tree.query(shapely.points(x, y))
        inside = shapely.intersects_xy(self.footprints[building], x[point], y[point])
        return point[inside], building[inside]

    def _pavement(self, buildings: Array) -> Array:
        """(points, 2): outdoor points of the area, all round the buildings with these numbers."""
        around = shapely.buffer(self.footprints[buildings], PAVEMENT_M, join_style="bevel")
        points = shapely.get_coordinates(shapely.segmentize(around, PAVEMENT_SPACING_M))
        points = points[((points >= 0) & (points <= self.side_m)).all(axis=1)]
        return points[self.outdoors(*points.T)]


def by_town(towns: Array) -> Iterator[tuple[Town, Any]]:
    """Each town of one episode, (), or of a batch, (episodes,), with the index of its episodes along a last axis."""
    if towns.ndim == 0 or towns[0] is towns[-1]:  # a batch has one town for all episodes, or one for each
        yield towns.flat[0], ...
        return
    for episode, town in enumerate(towns):
        yield town, (..., episode)
