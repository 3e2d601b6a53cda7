"""The buildings of an area, from a file of footprints and heights, in metres on the area's map."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from wd_lightning.config.buildings import BuildingSettings
from wd_lightning.errors import UserError, first_of
from wd_lightning.files import matching, version_of
from wd_lightning.formats import shapes
from wd_lightning.formats.building_heights import SECTION, stated_heights
from wd_lightning.formats.building_layers import read_layer
from wd_lightning.formats.projection import Degrees, LocalMap
from wd_lightning.map_picture import is_picture
from wd_lightning.shapefiles import is_sidecar, with_sidecars

NEARBY_M = 200.0
"""Buildings are kept up to this far beyond the area, unless the caller needs more."""
FALLBACK_HEIGHT_M = 15.0
"""Of every building, where none has a height or floors. It is the scale of ITU-R P.1410's urban heights."""
TOWN_BUILDINGS, COVERED_SHARE = 20, 0.8
"""A file with so many buildings near the area is expected to span this share of it."""


@dataclass(frozen=True, eq=False)
class Buildings:
    """Footprints with flat roofs, on flat ground. Each array is (buildings,). Where two overlap, the higher counts."""

    footprints: np.ndarray
    """Valid shapely polygons, in metres east and north of the area's south-west corner."""
    heights_m: np.ndarray
    guessed: np.ndarray
    """Whether the file gives neither its height nor its floors."""
    from_floors: np.ndarray
    """Whether its height is its floors times `floor_m`."""
    origin_deg: Degrees
    """The latitude and longitude of the area's south-west corner."""


def read_buildings(
    settings: BuildingSettings, origin_deg: Degrees | None, side_m: float, nearby_m: float = NEARBY_M
) -> Buildings:
    """Read the buildings in and near a square area. Callers share one reading for as long as the file is unchanged.

    Args:
        settings: They name the file, and say how to take its heights.
        origin_deg: The latitude and longitude of the area's south-west corner. None centres it on the buildings.
        side_m: The side of the area.
        nearby_m: How far beyond the area a building is still kept.
    """
    if is_picture(settings.file):
        raise UserError(f"{SECTION}.file: {settings.file} is a picture, whose buildings stand nowhere on Earth")
    paths = [path for path in matching(settings.file or (), f"{SECTION}.file") if not is_sidecar(path)]
    if len(paths) != 1:
        raise UserError(f"{SECTION}.file: should be one file of buildings, and {settings.file} is not")
    version = tuple(map(version_of, with_sidecars(paths)))
    about_file = settings.model_copy(update={"known": "nothing"})
    return _read(paths[0], about_file, origin_deg and (*origin_deg,), side_m, nearby_m, version)


@lru_cache(maxsize=4)
def _read(
    path: Path, settings: BuildingSettings, origin_deg: Degrees | None, side_m: float, nearby_m: float, _version: object
) -> Buildings:
    surroundings = shapely.box(-nearby_m, -nearby_m, side_m + nearby_m, side_m + nearby_m)
    if origin_deg is None:
        layer = read_layer(path, settings, None)
        ground = LocalMap.around(*_corners(path, layer.outlines), side_m)
    else:
        ground = LocalMap(origin_deg)
        layer = read_layer(path, settings, _window(surroundings, ground))

    outlines = shapes.in_metres(layer.outlines, ground)
    near = np.flatnonzero(shapely.intersects(shapely.envelope(outlines), surroundings))
    footprints, owners = _footprints(path, outlines[near], ground)
    if not shapely.intersects(footprints, shapely.box(0, 0, side_m, side_m)).any():
        everywhere = layer if origin_deg is None else read_layer(path, settings, None)
        raise _elsewhere(path, everywhere.outlines, ground, side_m)

    _warn_of_uncovered(path, footprints, side_m)
    kept, owners = np.unique(owners, return_inverse=True)
    stated = stated_heights(path, layer.rows.iloc[near[kept]], settings, layer.in_feet)
    heights_m, guessed, from_floors = _completed(path, stated, settings)
    return Buildings(footprints, heights_m[owners], guessed[owners], from_floors[owners], ground.origin_deg)


def _warn_of_uncovered(path: Path, footprints: np.ndarray, side_m: float) -> None:
    """A file may end inside the area, and the town go on. Of a few buildings, nothing more is expected."""
    covered = shapely.box(*shapely.total_bounds(footprints)).intersection(shapely.box(0, 0, side_m, side_m))
    if len(footprints) >= TOWN_BUILDINGS and (share := covered.area / side_m**2) < COVERED_SHARE:
        warnings.warn(
            f"{path}: its buildings span only {share:.0%} of the area. The rest is taken to be open ground, and a "
            "flight there keeps clear of nothing; see scenario.origin_deg",
            stacklevel=1,
        )


def _window(surroundings: shapely.Polygon, ground: LocalMap) -> tuple[float, float, float, float] | None:
    """Return the west, south, east and north of a square on the map in degrees, or None across the antimeridian."""
    lat, lon = ground.degrees(*shapely.get_coordinates(surroundings.segmentize(surroundings.length / 64)).T)
    return (lon.min(), lat.min(), lon.max(), lat.max()) if np.ptp(lon) < 180 else None


def _corners(path: Path, outlines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitudes and longitudes of the south-west and north-east corners of the outlines."""
    if not len(outlines):
        hint = ". Its nodes must come before its ways" if path.suffix.lower() == ".osm" else ""
        raise UserError(f"{path}: has no outline of a building{hint}")
    lon, lat = shapely.bounds(outlines).reshape(-1, 2).T
    return lat, lon


def _footprints(path: Path, outlines: np.ndarray, ground: LocalMap) -> tuple[np.ndarray, np.ndarray]:
    """Return the valid polygons that the outlines enclose, and the number of the outline that each is from."""
    parts, owners = shapes.outlined_parts(outlines)
    broken = ~shapely.is_valid(parts)
    parts[broken] = shapes.mended(parts[broken])
    polygons, within = shapes.single_parts(parts)
    encloses = shapely.area(polygons) > 0
    polygons, owners = polygons[encloses], owners[within][encloses]

    if len(lost := np.delete(outlines, owners)):
        lat, lon = ground.degrees(*shapely.get_coordinates(lost[0])[0])
        warnings.warn(
            f"{path}: outlines that enclose no ground are left out: {len(lost):,}, the first at {lat:.6f},{lon:.6f}",
            stacklevel=1,
        )
    return polygons, owners


def _elsewhere(path: Path, outlines: np.ndarray, ground: LocalMap, side_m: float) -> UserError:
    """Return the refusal of a file with no building in the area. It gives an origin that would have some."""
    lat, lon = _corners(path, outlines)
    middle = np.argmin(np.hypot(lat - np.median(lat), lon - np.median(lon)))
    better = LocalMap.around(lat[[middle]], lon[[middle]], side_m)
    advice = "for an area among them, set scenario.origin_deg to [{:.6f},{:.6f}]".format(*better.origin_deg)
    if (abs(ground.metres(lon, lat) - side_m / 2) < side_m).all(axis=0).any():
        advice = "the file, or scenario.origin_deg, has its latitude and longitude swapped"
    area = "the area of {:g} m whose south-west corner is {:.6f},{:.6f}".format(side_m, *ground.origin_deg)
    extent = f"from {lat.min():.6f},{lon.min():.6f} to {lat.max():.6f},{lon.max():.6f}"
    return UserError(f"{path}: has no building in {area}. Its buildings lie {extent}; {advice}")


def _completed(
    path: Path, stated: pd.DataFrame, settings: BuildingSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return every building's height, whether it was guessed, and whether it is from floors. Say how many were."""
    heights_m = stated.height_m.fillna(stated.floors * settings.floor_m).to_numpy(float)
    guessed = np.isnan(heights_m)
    from_floors = stated.height_m.isna().to_numpy() & ~guessed
    usual_m = settings.usual_height_m or (FALLBACK_HEIGHT_M if guessed.all() else np.median(heights_m[~guessed]))

    notes = []
    if from_floors.any():
        notes.append(f"{from_floors.sum():,} give only floors, taken as {settings.floor_m:g} m each")
    if guessed.any():
        notes.append(f"{guessed.sum():,} give no height, guessed as {usual_m:.3g} m ({SECTION}.usual_height_m)")
    if (unread := first_of(stated.unread.dropna())) is not None:
        notes.append(f"heights such as {str(unread)[:40]!r} could not be read ({stated.unread.count():,})")
    if notes:
        warnings.warn(f"{path}: of {len(stated):,} buildings in or near the area, {'; '.join(notes)}", stacklevel=1)
    return np.where(guessed, usual_m, heights_m), guessed, from_floors
