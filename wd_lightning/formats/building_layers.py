"""The features of a GIS file that are buildings, in degrees, with the columns that tell of their heights."""

import re
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import shapely
from pyproj import CRS, Transformer

from wd_lightning.config.buildings import BuildingSettings
from wd_lightning.errors import UserError
from wd_lightning.formats import shapes
from wd_lightning.formats.building_heights import SECTION, is_needed
from wd_lightning.formats.columns import NONE
from wd_lightning.formats.table import plain

JSON_SUFFIXES, OSM_SUFFIXES = (".geojson", ".json"), (".osm", ".pbf")
SUFFIXES = (*JSON_SUFFIXES, *OSM_SUFFIXES, ".shp", ".zip", ".gpkg")
MAX_BYTES = 200_000_000
MAX_PBF_BYTES = 30_000_000
"""An .osm.pbf is packed about ten times as tightly."""
MAX_FEATURES = 500_000
"""Of those that are read: the ones around the area, or all of them if it has no place yet or the file is GeoJSON."""

BUILDING_TAGS = ("building", "building:part")
GROUND_TAGS = (
    *("landuse", "leisure", "natural", "amenity", "highway", "railway", "waterway", "aeroway", "boundary"),
    *("place", "tourism", "barrier", "man_made", "public_transport", "area:highway", "historic", "shop"),
)
"""In an export of OpenStreetMap, a feature that has one of these and no building tag is not a building."""
TALL_WORKS = ("tower", "communications_tower", "water_tower", "chimney", "silo", "storage_tank", "gasometer")
"""Values of `man_made` that stand as high as buildings do."""
UNDERGROUND_TAGS = ("location", "is_underground")
OSM_COLUMNS = (*BUILDING_TAGS, "man_made", "location", "height", "building:height", "est_height", "building:levels")
MISSPELT_FEATURE = rb'"type"\s*:\s*"(?!Feature")\s*(?i:feature)[\s.]*"'
"""GDAL would skip such a feature without a word."""

Bounds = tuple[float, float, float, float]
"""West, south, east and north."""


class Layer(NamedTuple):
    """The buildings of a file: their outlines, and a row of its columns for each."""

    outlines: np.ndarray
    """(buildings,): shapes in degrees, as they were drawn, so perhaps broken."""
    rows: pd.DataFrame
    in_feet: bool
    """Whether the file's projection is."""


def read_layer(path: Path, settings: BuildingSettings, window_deg: Bounds | None) -> Layer:
    """Return the buildings of a file, or at least those that meet a window of longitudes and latitudes."""
    suffix = path.suffix.lower()
    if suffix in (*JSON_SUFFIXES, ".jsonl", ".gml", ".xml"):
        _refuse_city_model(path)
    shapes.check_file(path, SUFFIXES, MAX_PBF_BYTES if suffix == ".pbf" else MAX_BYTES)
    with shapes.gdal_reading(path) as pyogrio, TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # GDAL's, one for each broken shape, which is named later
        options = _osm_options(settings, Path(scratch)) if suffix in OSM_SUFFIXES else _layer_options(path, pyogrio)
        about = pyogrio.read_info(path, **options)
        projection = shapes.stated_projection(path, about)
        about, _, wkb, values = pyogrio.raw.read(
            path,
            **options,
            columns=_columns(path, list(about["fields"]), settings),
            # GeoJSON has no index, and a window would hide its malformed shapes.
            bbox=None if suffix in JSON_SUFFIXES else _window_in(projection, window_deg),
            max_features=MAX_FEATURES + 1,
            force_2d=True,
        )
        if len(wkb) > MAX_FEATURES:
            raise UserError(f"{path}: has more features than the limit of {MAX_FEATURES:,}; cut it down to your region")
        outlines = shapes.in_degrees(shapely.from_wkb(wkb, on_invalid="fix"), projection)

    rows = pd.DataFrame(dict(zip(about["fields"], values, strict=True)), index=range(len(wkb)))
    kept = _is_building(rows, outlines, all_tagged=suffix in OSM_SUFFIXES)
    if (shapeless := kept & (shapely.get_num_coordinates(outlines) == 0)).any():
        problem = f"features whose shape is missing or malformed are left out: {shapeless.sum():,}"
        warnings.warn(f"{path}: {problem}, the first being number {shapeless.argmax() + 1}", stacklevel=1)
        kept &= ~shapeless
    shapes.check_on_earth(path, outlines[kept])
    in_feet = any("foot" in axis.unit_name for axis in CRS(projection).axis_info)
    return Layer(outlines[kept], rows[kept].reset_index(drop=True), in_feet)


def _refuse_city_model(path: Path) -> None:
    with path.open("rb") as file:
        found = re.search(rb'"(CityJSON|CityObjects)"|<(\w+:)?CityModel', file.read(100_000))
    if found:
        raise UserError(
            f"{path}: is a {'CityJSON' if found[1] else 'CityGML'} model, whose solids are not read. "
            "Export its footprints, with a column of heights above the ground, as GeoJSON or GeoPackage"
        )


def _osm_options(settings: BuildingSettings, scratch: Path) -> dict[str, Any]:
    """Return pyogrio's arguments for OpenStreetMap's formats. GDAL must be told which tags are to be columns."""
    tags = dict.fromkeys([*OSM_COLUMNS, settings.height_column or "height"])
    config = scratch / "osmconf.ini"
    config.write_text(
        f"closed_ways_are_polygons={','.join(BUILDING_TAGS)},man_made\nattribute_name_laundering=no\n"
        f"[multipolygons]\nosm_id=yes\nother_tags=no\nattributes={','.join(tags)}\n",
        "utf-8",
    )
    # GDAL's own index needs the nodes in order, and those that Overpass or an editor wrote are not.
    return {"layer": "multipolygons", "CONFIG_FILE": str(config), "USE_CUSTOM_INDEXING": "NO"}


def _layer_options(path: Path, pyogrio: ModuleType) -> dict[str, Any]:
    """Return pyogrio's arguments for the layer of buildings: the only one of polygons, or the one that is named so."""
    if path.suffix.lower() in JSON_SUFFIXES:  # it has one layer, and to list that would take a pass over the file
        if found := re.search(MISSPELT_FEATURE, path.read_bytes()):
            raise UserError(f'{path}: has {found[0].decode()}, which should be "type": "Feature"')
        return {"layer": 0}
    layers = [name for name, kind in pyogrio.list_layers(path) if re.search("Polygon|Unknown|Surface", kind or "")]
    if not layers:
        raise UserError(f"{path}: has no layer of polygons")
    named = [name for name in layers if "building" in name.lower()] or layers
    if len(named) > 1:
        raise UserError(f"{path}: any of the layers {', '.join(named)} could hold the buildings; export that one alone")
    return {"layer": named[0]}


def _columns(path: Path, names: list[str], settings: BuildingSettings) -> list[str]:
    """Return the columns that are worth reading. An export of OpenStreetMap has hundreds."""
    if plain(settings.height_column or NONE) not in (NONE, *map(plain, names)):
        raise UserError(
            f"{path}: {SECTION}.height_column is {settings.height_column}, but the columns are {', '.join(names):.500}"
        )
    tags = (*BUILDING_TAGS, *GROUND_TAGS, *UNDERGROUND_TAGS)
    return [name for name in names if name.lower() in tags or is_needed(name, settings)]


def _window_in(projection: str, window_deg: Bounds | None) -> Bounds | None:
    """Return the window in a file's projection, or None if it is not one box there, as across the antimeridian."""
    if window_deg is None or max(map(abs, window_deg)) > 180:
        return None
    bounds = Transformer.from_crs(shapes.LON_LAT, projection, always_xy=True).transform_bounds(*window_deg)
    return bounds if np.isfinite(bounds).all() and bounds[0] < bounds[2] else None


def _is_building(rows: pd.DataFrame, outlines: np.ndarray, all_tagged: bool) -> np.ndarray:
    """(features,): whether each is a building. An outline is one unless its tags say that it is something else.

    With `all_tagged` the file is OpenStreetMap's own, where every building says that it is one.
    """
    columns = {name.lower(): name for name in rows}

    def tagged(tags: tuple[str, ...], values: str) -> np.ndarray:
        found = np.zeros(len(rows), bool)
        for tag in columns.keys() & tags:
            written = rows[columns[tag]].dropna().astype(str)
            found[written.index] |= written.str.fullmatch(values, case=False).to_numpy(bool)
        return found

    stands = tagged(BUILDING_TAGS, "(?!no$).+") | tagged(("man_made",), "|".join(TALL_WORKS))
    is_other = all_tagged | tagged(BUILDING_TAGS, "no")
    if "building" in columns:
        is_other |= tagged(GROUND_TAGS, ".+")
    is_buried = tagged(UNDERGROUND_TAGS, r"underground|true|1(\.0)?")
    is_mark = (shapely.get_dimensions(outlines) == 0) | ((shapely.get_dimensions(outlines) == 1) & ~stands)
    return (stands | ~is_other) & ~is_buried & ~is_mark
