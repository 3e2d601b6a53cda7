"""What a real flight keeps away from. Shapes and points are in metres on the site's map."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import shapely


class Obstacle(NamedTuple):
    """A zone, a building, a mast or a piece of ground, seen from above."""

    shape: shapely.Geometry
    margin_m: float
    """The least distance to keep from it."""
    refusal: str
    """What is said of a place that is nearer, as in "start: is in the no-fly zone ...". It names the setting."""


class Obstacles:
    """Tests points and straight legs against many at once."""

    def __init__(self, obstacles: Iterable[Obstacle]) -> None:
        self.each = [obstacle for obstacle in obstacles if not obstacle.shape.is_empty]
        # Shapes that are alike are joined and indexed, so that a test costs little however many vertices they have.
        alike: dict[tuple[float, int], list[shapely.Geometry]] = {}
        for shape, margin_m, _ in self.each:
            alike.setdefault((margin_m, shapely.get_dimensions(shape)), []).append(shape)
        self.joined = [(shapely.union_all(shapes), margin_m) for (margin_m, _), shapes in alike.items()]
        shapely.prepare([shape for shape, _ in self.joined])

    def clear(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """(n,): whether each straight leg keeps every margin. `starts` and `ends` are (n, 2)."""
        return self._apart(shapely.linestrings(np.stack([starts, ends], axis=1)), 0.0)

    def clear_around(self, points: np.ndarray, radius_m: float = 0.0) -> np.ndarray:
        """(n,): whether all that is within a radius of each of (n, 2) points keeps every margin."""
        return self._apart(shapely.points(points), radius_m)

    def _apart(self, shapes: np.ndarray, further_m: float) -> np.ndarray:
        apart = np.ones(len(shapes), bool)
        for obstacle, margin_m in self.joined:
            apart[apart] = ~shapely.dwithin(obstacle, shapes[apart], margin_m + further_m)
        return apart

    def refusal(self, point: np.ndarray) -> str | None:
        """Why a flight cannot be at this (x, y), or None if it can."""
        if self.clear_around(point[None])[0]:
            return None
        place = shapely.Point(point)
        return next((refusal for shape, margin_m, refusal in self.each if shape.dwithin(place, margin_m)), None)

    def comes_no_nearer(self, start: np.ndarray, end: np.ndarray) -> bool:
        """Whether one leg keeps every margin or, where its start is inside one, comes no nearer than that.

        A leg that starts inside a shape may leave it, and may not enter it again.
        """
        here, leg = shapely.Point(start), shapely.LineString([start, end])
        for shape, margin_m in self.joined:
            if not shapely.dwithin(shape, leg, margin_m):
                continue
            if shapely.intersects(shape, here):
                inside = shapely.line_merge(shape & leg) if leg.length else leg
                if shapely.get_num_geometries(inside) > 1:
                    return False
            elif shape.distance(leg) < min(margin_m, shape.distance(here)) - 1e-6 or shape.intersects(leg):
                return False
        return True
