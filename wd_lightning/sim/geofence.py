"""A scenario's no-fly zones and allowed area, as the one geometry of the simulator, the planner and the pilot.

All shapes are in metres east and north of the area's south-west corner.
"""

import warnings
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from scipy import ndimage

from wd_lightning.config.scenario import MAX_CLEARANCE_M, Scenario
from wd_lightning.config.sources import AREA_FILE, ZONE_FILE
from wd_lightning.errors import UserError
from wd_lightning.files import matching, version_of
from wd_lightning.formats.projection import Degrees, LocalMap
from wd_lightning.formats.shapes import polygons_in
from wd_lightning.map_picture import SETTING as PICTURE
from wd_lightning.map_picture import MapPicture
from wd_lightning.shapefiles import is_sidecar, with_sidecars
from wd_lightning.sim.town.painted import painted_zones, picture_of

RECTANGLES = "scenario.flight.no_fly_m"
ZONE_SETTINGS = (RECTANGLES, ZONE_FILE, AREA_FILE, "scenario.flight.clearance_m")
SMALLEST_ZONE_M = 1.0
"""On Earth, a rectangle that is smaller than this both ways was meant in degrees."""


class Zone(NamedTuple):
    """Airspace that is closed at all altitudes."""

    source: str
    """The setting or the file that gives it."""
    polygon: shapely.Polygon


@dataclass(frozen=True, eq=False)
class Geofence:
    """Where a scenario's UAVs may not fly, apart from its buildings."""

    zones: tuple[Zone, ...]
    area: shapely.Geometry | None
    """What the flight must stay within, if a file gives it."""
    surroundings: shapely.Polygon
    """A square that reaches further beyond the scenario's than any clearance does."""

    @cached_property
    def outside(self) -> shapely.Geometry:
        """All of the surroundings that is not in the allowed area. With no such area, it is empty."""
        return shapely.Polygon() if self.area is None else self.surroundings - self.area

    @cached_property
    def closed(self) -> shapely.Geometry:
        """The zones, and what is outside the allowed area."""
        return shapely.union_all([*(zone.polygon for zone in self.zones), self.outside])

    def outlines(self) -> list[np.ndarray]:
        """The rings of what is closed, each (corners, 2), for drawing. Those of holes run the other way round."""
        rings = shapely.get_rings(shapely.orient_polygons(polygons_in(self.closed)))
        return [shapely.get_coordinates(ring) for ring in rings]


def geofence_of(scenario: Scenario) -> Geofence:
    """A run makes several environments, and they share one reading for as long as the files are unchanged."""
    flight = scenario.flight
    zone_files = tuple(matching(flight.no_fly_file or (), ZONE_FILE))
    area_files = tuple(matching(flight.area_file or (), AREA_FILE))
    origin_deg = scenario.origin_deg
    if zone_files or area_files:
        from wd_lightning.formats.users import origin_of

        origin_deg = origin_of(scenario)
    versions = tuple(map(version_of, with_sidecars(zone_files + area_files)))
    sources = flight.no_fly_m, zone_files, area_files, picture_of(scenario)
    return _geofence(*sources, origin_deg, scenario.grid_size, scenario.cell_m, versions)


@lru_cache(maxsize=2)
def _geofence(
    rectangles: tuple[tuple[float, float, float, float], ...],
    zone_files: tuple[Path, ...],
    area_files: tuple[Path, ...],
    picture: MapPicture | None,
    origin_deg: Degrees | None,
    grid_size: int,
    cell_m: float,
    _versions: object,
) -> Geofence:
    side_m, beyond_m = grid_size * cell_m, 2 * MAX_CLEARANCE_M + cell_m
    square = shapely.box(-cell_m / 2, -cell_m / 2, side_m - cell_m / 2, side_m - cell_m / 2)
    surroundings = shapely.box(-beyond_m, -beyond_m, side_m + beyond_m, side_m + beyond_m)
    zones = [Zone(PICTURE, polygon) for polygon in painted_zones(picture, cell_m)] if picture else []
    for number, bounds in enumerate(rectangles):
        source = f"{RECTANGLES}[{number}]"
        _check_rectangle(source, bounds, square, on_earth=origin_deg is not None)
        zones.append(Zone(source, shapely.box(*np.clip(bounds, -beyond_m, side_m + beyond_m))))

    def polygons(path: Path, setting: str) -> list[shapely.Polygon]:
        if origin_deg is None:
            raise UserError(
                f"{setting}: the area has no place on Earth; give scenario.origin_deg, its south-west corner"
            )
        from wd_lightning.formats.zones import read_polygons

        return read_polygons(path, LocalMap(origin_deg), side_m)

    for path in filterfalse(is_sidecar, zone_files):
        found = polygons(path, ZONE_FILE)
        if not shapely.intersects(found, square).any():
            warnings.warn(f"{path}: none of its zones lies in the area", stacklevel=1)
        zones += [Zone(str(path), polygon) for polygon in found]

    area = None
    for path in filterfalse(is_sidecar, area_files):
        parts = np.array(polygons(path, AREA_FILE), object)
        if shapely.STRtree(parts).query(parts, "contains_properly").size:
            problem = "has one polygon inside another, as a flight area lies in its buffer"
            raise UserError(f"{AREA_FILE}: {path} {problem}; keep only the one to stay within")
        allowed = shapely.union_all(parts)
        area = allowed if area is None else shapely.multipolygons(polygons_in(area & allowed))
        if area is None or not area.intersects(square):
            where = "{:.6f},{:.6f}".format(*origin_deg or ())
            raise UserError(f"{AREA_FILE}: {path} leaves nothing of the area, whose south-west corner is {where}")
    return Geofence(tuple(zones), area, surroundings)


def _check_rectangle(source: str, bounds: tuple[float, ...], square: shapely.Polygon, on_earth: bool) -> None:
    west, south, east, north = bounds
    low_m, _, high_m, _ = square.bounds
    if on_earth and max(abs(east - west), abs(north - south)) < SMALLEST_ZONE_M:
        raise UserError(
            f"{source}: {list(bounds)} looks like degrees, but is in metres from the area's corner. "
            f"Give zones in degrees as a file, with {ZONE_FILE}"
        )
    if west >= east or south >= north or min(east, north) <= low_m or max(west, south) >= high_m:
        raise UserError(
            f"{source}: not a [west, south, east, north] rectangle in the area, "
            f"which is in metres from 0 to {high_m - low_m:g}"
        )


def closed_cells(closed: shapely.Geometry, scenario: Scenario, clearance_m: float) -> np.ndarray:
    """(x, y): the cells to keep out of, so that no move between open ones comes within the clearance of a shape.

    A cell is closed if the shape overlaps the square around it. Moves run between the squares' centres, and so keep
    half a cell from the shape. A clearance of more than that closes the squares that lie within the rest of it too.
    """
    grid, cell_m = scenario.grid_size, scenario.cell_m
    if closed.is_empty:
        return np.zeros((grid, grid), bool)
    beyond_square_m, centres_m = max(0.0, clearance_m - cell_m / 2), np.arange(grid) * cell_m
    shapely.prepare(closed)
    found = shapely.intersects_xy(closed, centres_m[:, None], centres_m)

    # Only the squares near an edge need to be tested whole.
    on_edges = shapely.get_coordinates(shapely.segmentize(closed, max(cell_m, 1.0)))
    near_edge = np.zeros_like(found)
    near_edge[tuple((on_edges / cell_m).round().clip(0, grid - 1).astype(int).T)] = True
    reach = int(np.ceil((beyond_square_m + max(cell_m, 1.0)) / cell_m))
    near_edge = ndimage.maximum_filter(near_edge, 2 * reach + 1) & ~found
    x, y = np.argwhere(near_edge).T * cell_m
    half_m = cell_m / 2 * (1 - 1e-9)  # a shape that only touches a square leaves it open
    found[near_edge] = shapely.dwithin(
        closed, shapely.box(x - half_m, y - half_m, x + half_m, y + half_m), beyond_square_m
    )
    return found
