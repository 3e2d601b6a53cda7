"""Polygons on Earth, from the files that pilots have, in metres on a local map.

Only outlines are read. A zone's floor, ceiling and times are not: they are given above the ground or the sea, and in
local hours, none of which a mission knows.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from pyproj import Geod
from pyproj.exceptions import ProjError
from shapely.affinity import translate
from shapely.errors import ShapelyError

from wd_lightning.errors import UserError
from wd_lightning.formats.projection import METRES_PER_DEGREE, LocalMap
from wd_lightning.formats.shapes import (
    LON_LAT,
    check_file,
    check_on_earth,
    gdal_reading,
    in_degrees,
    in_metres,
    mended,
    outlined_parts,
    polygons_in,
    stated_projection,
)
from wd_lightning.formats.table import read_text

JSON_SUFFIXES = (".geojson", ".json")
GDAL_SUFFIXES = (".kml", ".kmz", ".shp", ".zip", ".gpkg")
MAX_BYTES = 100_000_000
MAX_VERTICES = 100_000
"""Of one file's polygons near the area."""
NEARBY_M = 3000.0
"""Polygons are kept up to this far beyond the area."""
LONGEST_EDGE_DEG = 0.02
"""An edge that is straight in degrees bends on the map. Pieces this short bend by less than 10 cm."""
CIRCLE_CORNERS = 128


def read_polygons(path: Path, ground: LocalMap, side_m: float) -> list[shapely.Polygon]:
    """Return the polygons of a file that lie near the area, in metres east and north of the map's origin.

    Args:
        path: GeoJSON, ED-318, ED-269, KML, KMZ, a shapefile (also zipped) or a GeoPackage.
        ground: the map, whose origin is the area's south-west corner.
        side_m: the side of the square area.
    """
    check_file(path, JSON_SUFFIXES + GDAL_SUFFIXES, MAX_BYTES)
    shapes = _from_json(path) if path.suffix.lower() in JSON_SUFFIXES else _from_gdal(path)
    outlines = _outlines(path, shapes)

    is_near = _is_near_area(outlines, ground, side_m)
    nearby, swapped = outlines[is_near], shapely.transform(outlines[~is_near], np.fliplr)
    if _is_near_area(swapped, ground, side_m).any():
        raise UserError(f"{path}: has a polygon with the latitude first, where the format has the longitude; swap them")
    if (count := shapely.get_num_coordinates(nearby).sum()) > MAX_VERTICES:
        raise UserError(f"{path}: has {count:,} vertices near the area; the limit is {MAX_VERTICES:,}")

    pieces = polygons_in(shapely.intersection(polygons_in(mended(nearby)), shapely.union_all(_windows(ground, side_m))))
    pieces = shapely.segmentize(pieces, LONGEST_EDGE_DEG)
    return list(polygons_in(mended(in_metres(pieces, ground))))


def _from_json(path: Path) -> np.ndarray:
    """Return every geometry in the file, however deep it lies. GDAL would read the circles of ED-318 as bare points."""
    shapes = []

    def collect(part: dict[str, Any]) -> dict[str, Any]:
        if part.get("type") == "Circle" and "center" in part:  # ED-269
            shapes.append(_circle(part["center"], part["radius"]))
        elif part.get("type") == "Point" and part.get("extent"):  # ED-318
            shapes.append(_circle(part["coordinates"], part["extent"]["radius"]))
        elif "type" in part and "coordinates" in part:
            shapes.append(shapely.geometry.shape(part))
        elif part.get("type") == "Feature" and not _has_shape(part.get("geometry")):
            shapes.append(None)
        elif part.get("type") == "Feature" and shapes and isinstance(shapes[-1], shapely.Point):
            properties = {name.lower(): value for name, value in (part.get("properties") or {}).items()}
            if "radius_m" in properties:
                shapes[-1] = _circle(shapes[-1].coords[0], properties["radius_m"])
            elif any("radius" in name and value for name, value in properties.items()):
                raise UserError(f"{path}: shape {len(shapes)} has a radius in no stated unit; call it radius_m")
        return part

    text = read_text(path, MAX_BYTES)
    try:
        document = json.loads(text, object_hook=collect)
        named = "crs" in document and document["crs"]  # before 2016, GeoJSON could name its projection
        return in_degrees(np.array(shapes, object), named["properties"]["name"] if named else LON_LAT)
    except UserError:
        raise
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from error
    except (ShapelyError, ProjError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UserError(f"{path}: shape {len(shapes) + 1} or the projection is malformed ({error!r:.200})") from error


def _has_shape(geometry: Any) -> bool:
    return bool(geometry) and (
        isinstance(geometry, list) or bool({"coordinates", "geometries", "center"} & {*geometry})
    )


def _circle(lon_lat: list[float], radius_m: float) -> shapely.Polygon:
    """Return the polygon whose edges touch the circle from outside."""
    if not 0 < float(radius_m) < 1e6:
        raise ValueError(f"a radius of {radius_m} m")
    bearings = np.linspace(0, 360, CIRCLE_CORNERS, endpoint=False)
    corner_m = float(radius_m) / np.cos(np.pi / CIRCLE_CORNERS)
    lon, lat, corners_m = (np.full(CIRCLE_CORNERS, value, float) for value in (*lon_lat[:2], corner_m))
    lon, lat, _ = Geod(ellps="WGS84").fwd(lon, lat, bearings, corners_m)
    return shapely.Polygon(np.column_stack([lon, lat]))


def _from_gdal(path: Path) -> np.ndarray:
    """Return the shapes of all layers, since each folder of a KML file is one."""
    if path.suffix.lower() == ".kml" and b"<NetworkLink" in path.read_bytes():
        raise UserError(f"{path}: links to other files, which are not read; give those files, and remove the links")
    shapes = [np.empty(0, object)]
    with gdal_reading(path) as pyogrio:
        for number, (_, geometry_type) in enumerate(pyogrio.list_layers(path)):
            if geometry_type is None:  # a table, such as the styles that QGIS keeps
                continue
            about, _, wkb, _ = pyogrio.raw.read(path, layer=number, columns=[], force_2d=True)
            shapes.append(in_degrees(shapely.from_wkb(wkb, on_invalid="fix"), stated_projection(path, about)))
    return np.concatenate(shapes)


def _outlines(path: Path, shapes: np.ndarray) -> np.ndarray:
    """Return the shapes as single polygons, in degrees.

    A shape that encloses nothing may stand for a zone of any size.
    """
    if (missing := np.flatnonzero(shapely.get_num_coordinates(shapes) == 0)).size:
        raise UserError(f"{path}: shape {missing[0] + 1} has no coordinates; draw it or remove it")
    check_on_earth(path, shapes)

    parts, _ = outlined_parts(shapes)
    encloses = (shapely.get_dimensions(parts) == 2) & (shapely.area(shapely.convex_hull(parts)) > 0)
    polygons, marks = parts[encloses], parts[~encloses]
    if not len(polygons) and not len(marks):
        raise UserError(f"{path}: has no polygon")
    labels, _ = shapely.STRtree(polygons).query(marks, "within")  # a pin inside a polygon only names it
    if len(stray := np.delete(marks, labels)):
        lon, lat = shapely.get_coordinates(stray[0])[0]
        mark = f"the {stray[0].geom_type} at {lat:.6f},{lon:.6f}"
        raise UserError(f"{path}: {mark} encloses no ground; draw it as a polygon, or remove it")
    return np.array([_joined_at_antimeridian(polygon) for polygon in polygons])


def _joined_at_antimeridian(polygon: shapely.Polygon) -> shapely.Polygon:
    """Make a polygon that runs from 179° to −179° two degrees wide, and not 358."""
    west, _, east, _ = polygon.bounds
    if 180 < east - west < 360 and (abs(shapely.get_coordinates(polygon)[:, 0]) > 90).all():
        return shapely.transform(polygon, lambda lon, lat: (lon % 360, lat), interleaved=False)
    return polygon


def _windows(ground: LocalMap, side_m: float) -> list[shapely.Polygon]:
    """Return the box of longitudes and latitudes around the area, and the same a turn to the west and to the east."""
    lat, lon = ground.degrees(side_m / 2, side_m / 2)
    high = (side_m + NEARBY_M) / METRES_PER_DEGREE
    wide = min(high / np.cos(np.radians(lat)), 180)
    box = shapely.box(lon - wide, max(lat - high, -90), lon + wide, min(lat + high, 90))
    return [translate(box, turn) for turn in (0, -360, 360)]


def _is_near_area(polygons: np.ndarray, ground: LocalMap, side_m: float) -> np.ndarray:
    """Return whether each polygon's bounding box, in degrees, meets the surroundings of the area."""
    _, near = shapely.STRtree(polygons).query(_windows(ground, side_m))
    return np.isin(np.arange(len(polygons)), near)
