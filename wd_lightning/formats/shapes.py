"""What the readers of zones and of buildings share: opening a GIS file, and bringing its shapes onto a local map."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import shapely
from pyproj import Transformer
from pyproj.exceptions import ProjError
from shapely.errors import ShapelyError

from wd_lightning.errors import UserError, import_extra
from wd_lightning.formats.projection import LocalMap

LON_LAT = "OGC:CRS84"


def check_file(path: Path, suffixes: tuple[str, ...], most_bytes: int) -> None:
    """Refuse a file of another kind, or one that is too large."""
    if path.suffix.lower() not in suffixes:
        raise UserError(f"{path}: should end in one of {', '.join(suffixes)}")
    if path.stat().st_size > most_bytes:
        raise UserError(f"{path}: larger than the limit of {most_bytes:,} bytes; cut it down to your region")


@contextmanager
def gdal_reading(path: Path) -> Iterator[ModuleType]:
    """Give the module pyogrio, and report what goes wrong in reading `path` with it."""
    pyogrio = import_extra("pyogrio", "gis")
    try:
        yield pyogrio
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError, ShapelyError, ProjError) as error:
        raise UserError(f"{path}: cannot be read: {str(error).partition('; It might help')[0]}") from error


def stated_projection(path: Path, about: dict[str, Any]) -> str:
    """Return the projection of a layer, given what pyogrio says `about` it."""
    if not about["crs"]:
        raise UserError(f"{path}: does not say its projection. A shapefile needs its .prj file beside it")
    return about["crs"]


def in_degrees(shapes: np.ndarray, projection: str) -> np.ndarray:
    """Convert shapes from a projection to longitudes and latitudes."""
    to_degrees = Transformer.from_crs(projection, LON_LAT, always_xy=True)
    return shapely.transform(shapes, to_degrees.transform, interleaved=False)


def check_on_earth(path: Path, shapes: np.ndarray) -> None:
    """Refuse shapes whose coordinates cannot be longitudes and latitudes."""
    lon, lat = shapely.get_coordinates(shapes).T
    if (wrong := np.flatnonzero(~((abs(lon) <= 360) & (abs(lat) <= 90)))).size:
        where = f"longitude {lon[wrong[0]]:g}, latitude {lat[wrong[0]]:g}"
        raise UserError(f"{path}: {where} is not on Earth. Save it in degrees of WGS 84, with the longitude first")


def in_metres(shapes: np.ndarray, ground: LocalMap) -> np.ndarray:
    """Convert shapes from longitudes and latitudes to metres east and north of the map's origin."""
    return shapely.transform(shapes, lambda lon_lat: ground.metres(lon_lat[:, 1], lon_lat[:, 0]).T)


def single_parts(shapes: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the single points, lines and polygons in some shapes, and the number of the shape that each is from."""
    parts, owners = shapely.get_parts(shapes, return_index=True)
    while (shapely.get_type_id(parts) > shapely.GeometryType.POLYGON).any():
        parts, within = shapely.get_parts(parts, return_index=True)
        owners = owners[within]
    return parts, owners


def outlined_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Do as `single_parts` does, with a path that was drawn back to its start as the polygon that it encloses."""
    parts, owners = single_parts(shapes)
    loops = shapely.is_closed(parts) & (shapely.get_num_coordinates(parts) > 3)
    parts[loops] = [shapely.Polygon(loop.coords) for loop in parts[loops]]
    return parts, owners


def polygons_in(shapes: Any) -> np.ndarray:
    """Return the single polygons in a shape or an array of them, without the points and lines that cutting leaves."""
    parts, _ = single_parts(shapes)
    return parts[shapely.area(parts) > 0]


def mended(polygons: np.ndarray) -> np.ndarray:
    """Make each polygon a valid shape. An outline that crosses itself keeps all that it goes round."""
    return shapely.make_valid(polygons, method="structure")
