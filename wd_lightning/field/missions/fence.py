"""The geofence that goes to the autopilot with a mission: one outline to stay in, and others to stay out of.

An autopilot's polygons have no holes, and it stores few corners. The route keeps its clearance from the fence as it is
drawn here, as well as from the zones themselves.
"""

from typing import NamedTuple

import numpy as np
import shapely

from wd_lightning.errors import UserError
from wd_lightning.field.safety.field import Field
from wd_lightning.field.safety.obstacles import Obstacle
from wd_lightning.formats.shapes import polygons_in

FEW_CORNERS = 32
"""An outline with more is simplified."""
ZONE_TOLERANCES_M = (0.25, 0.5, 1.0, 2.0)
"""The least of these that leaves few corners is taken. A zone's outline then moves outwards by up to twice as much."""
SMOOTH_CORNERS = 1000
"""A zone that still has more is jagged, and goes into the fence as it is."""


class Fence(NamedTuple):
    """Polygons without holes, in metres on the site's map."""

    inclusion: shapely.Polygon
    exclusions: list[shapely.Polygon]

    def obstacles(self, field: Field) -> list[Obstacle]:
        """All that is outside the inclusion or inside an exclusion, with the field's clearance."""
        refusal = f"is within {field.clearance} of the mission's geofence"
        shapes = [field.geofence.surroundings - self.inclusion, *self.exclusions]
        return [Obstacle(shape, field.margin_m, refusal) for shape in shapes]

    @property
    def corners(self) -> int:
        """How many the autopilot must store."""
        return sum(len(polygon.exterior.coords) - 1 for polygon in (self.inclusion, *self.exclusions))


def fence_around(field: Field, start: np.ndarray) -> Fence:
    """The fence of a mission that takes off at this (x, y)."""
    home, beyond_m = shapely.Point(start), field.cell_m / 4 + 2 * field.clearance_m + 1
    allowed = shapely.box(-beyond_m, -beyond_m, field.side_m + beyond_m, field.side_m + beyond_m)
    if field.ground and field.ground.near_m is not None:
        allowed &= _around_flights(field.ground.nearby, field.ground.near_m, field.margin_m)
    if field.geofence.area is not None:
        allowed &= _with_few_corners(field.geofence.area, outwards=False)

    exclusions, around = [], allowed.envelope
    for zone in (zone.polygon for zone in field.geofence.zones if zone.polygon.intersects(around)):
        if shapely.get_num_coordinates(zone) > FEW_CORNERS + 1:
            zone = _with_few_corners(zone & around, outwards=True)
        for part in polygons_in(zone):
            if _filled(part).contains(home):  # the flight is in a hole of this zone
                allowed -= part
            else:
                exclusions.append(_filled(part))

    own = next((part for part in polygons_in(allowed) if part.contains(home)), None)
    if own is None:
        raise UserError(f"start: is within {field.clearance} of the mission's geofence")
    exclusions = [zone for zone in exclusions if zone.intersects(own)]
    return Fence(_filled(own), exclusions + [shapely.Polygon(hole) for hole in own.interiors])


def _filled(polygon: shapely.Polygon) -> shapely.Polygon:
    return shapely.Polygon(polygon.exterior)


def _around_flights(nearby: shapely.Geometry, near_m: float, margin_m: float) -> shapely.Geometry:
    """A plain outline of the ground that was flown, a clearance further out. Gaps between flights are left inside."""
    outline = shapely.union_all([_filled(part) for part in polygons_in(nearby.buffer(margin_m))])
    simpler, _ = _simplified(outline, tuple(near_m * share for share in (0.05, 0.1, 0.2, 0.4)))
    return shapely.make_valid(simpler, method="structure", keep_collapsed=False)


def _with_few_corners(shape: shapely.Geometry, outwards: bool) -> shapely.Geometry:
    """A simpler shape that holds all of this one or, if it is not moved `outwards`, that lies within it."""
    if shapely.get_num_coordinates(shape) <= FEW_CORNERS + 1:
        return shape
    simpler, tolerance_m = _simplified(shape, ZONE_TOLERANCES_M)
    if shapely.get_num_coordinates(simpler) > SMOOTH_CORNERS:
        return shape
    moved = simpler.buffer(tolerance_m if outwards else -tolerance_m, join_style="mitre", mitre_limit=2)
    # Simplifying may cut a spike by more than its tolerance.
    return moved | shape if outwards else moved & shape


def _simplified(shape: shapely.Geometry, tolerances_m: tuple[float, ...]) -> tuple[shapely.Geometry, float]:
    """At the first tolerance that leaves few corners, or else at the last; and that tolerance."""
    for tolerance_m in tolerances_m:
        simpler = shape.simplify(tolerance_m)
        if shapely.get_num_coordinates(simpler) <= FEW_CORNERS + 1:
            break
    return simpler, tolerance_m
