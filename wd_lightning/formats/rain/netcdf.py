"""Rain in a NetCDF file: which variable holds it, and its axes in metres and seconds."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from wd_lightning.config.scenario import WeatherSettings
from wd_lightning.errors import UserError, import_extra
from wd_lightning.formats.circle import unwrap
from wd_lightning.formats.projection import METRES_PER_DEGREE, LocalMap, scale_of
from wd_lightning.formats.rain.grid import Axis, given_spacing, reading
from wd_lightning.formats.rain.units import period_s

LENGTHS_M = {"m": 1, "meter": 1, "metre": 1, "km": 1000, "kilometer": 1000, "kilometre": 1000}
AXES = {
    "T": r"t|(valid_)?time|.* since .*",
    "Y": r"y|northing|projection_y_coordinate|(r|grid_|x|nav_)?lat(itude)?|degrees?_?n(orth)?",
    "X": r"x|easting|projection_x_coordinate|(r|grid_|x|nav_)?lon(g|gitude)?|degrees?_?e(ast)?",
}
"""By a coordinate's name, axis, standard name or units."""
IN_DEGREES = r".*l(at|on).*|degree.*"
TRUE_TO_SCALE = 0.05
"""A projection's metres are taken as the ground's, unless they differ by more than this share."""


def _labels(name: str, variable: Any) -> list[str]:
    return [
        str(label).lower()
        for label in (name, *(getattr(variable, key, "") for key in ("axis", "standard_name", "units")))
    ]


def _is(pattern: str, name: str, variable: Any) -> bool:
    """Return whether a variable's name, axis, standard name or units match the pattern."""
    return any(re.fullmatch(pattern, label) for label in _labels(name, variable))


class NetCDFFile:
    """One file. netCDF4 applies the conventions for packed, filled and invalid values, and for calendars."""

    def __init__(self, path: Path, settings: WeatherSettings, middle_north_m: float) -> None:
        self.path, self.library = path, import_extra("netCDF4", "radar")
        with reading(path), self.library.Dataset(path) as data:
            variables = data.variables
            self.name, self.dimensions = self._rain(variables, settings.variable)
            self.units = str(getattr(variables[self.name], "units", ""))
            self.seconds, self.bounds_s = self._times(variables)
            self.y_m, self.x_m = self._plane(variables, settings.pixel_m, middle_north_m)

    def _rain(self, variables: Any, chosen: str | None) -> tuple[str, dict[str, str]]:
        """Return the variable, and which of its dimensions is T, Y and X. A single frame may have no T."""
        gridded = {}
        for name, variable in variables.items():
            axes = {a: d for d in variable.dimensions for a, known in AXES.items() if _is(known, d, variables.get(d))}
            if not {"Y", "X"} <= axes.keys() and (maps := self._maps(variables, variable.dimensions[-2:])):
                lat = np.array(maps[0][:], float)
                order = "YX" if np.ptp(lat[:, 0]) >= np.ptp(lat[0]) else "XY"
                axes |= dict(zip(order, maps[0].dimensions, strict=True))
            sizes = [
                size for d, size in zip(variable.dimensions, variable.shape, strict=True) if d not in axes.values()
            ]
            if {"Y", "X"} <= axes.keys() and set(sizes) <= {1} and not _is("|".join(AXES.values()), name, variable):
                gridded[name] = axes
        likely = [name for name, axes in gridded.items() if "T" in axes] or list(gridded)
        if (name := chosen or (likely[0] if len(likely) == 1 else "")) not in gridded:
            raise UserError(
                f"{self.path}: set scenario.weather.variable to one on time, y and x axes; "
                f"there are: {', '.join(likely) or 'none, among ' + ', '.join(variables)}"
            )
        return name, gridded[name]

    @staticmethod
    def _maps(variables: Any, dimensions: tuple[str, ...]) -> list[Any]:
        """Return the latitude and longitude of each pixel, if the file has them."""
        flat = {name: v for name, v in variables.items() if v.ndim == 2 and set(v.dimensions) == set(dimensions)}
        maps = [
            [v for name, v in flat.items() if _is(AXES[axis], name, v) and _is(IN_DEGREES, name, v)] for axis in "YX"
        ]
        return [found[0] for found in maps] if all(maps) else []

    def _times(self, variables: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return each frame's time, (frames,), and its time bounds, (frames, 2), in seconds or else NaN."""
        rain = variables[self.name]
        count = rain.shape[rain.dimensions.index(self.dimensions["T"])] if "T" in self.dimensions else 1
        named = [self.dimensions.get("T", ""), "valid_time", "time", *getattr(rain, "coordinates", "").split()]
        times = [
            variables[n]
            for n in named
            if n in variables and variables[n].size == count and _is(AXES["T"], n, variables[n])
        ]
        units = str(getattr(times[0], "units", "")) if times else ""
        unknown, unit_s = np.full((count, 2), np.nan), period_s(units.lower().partition(" ")[0])
        if not (unit_s or " since " in units):
            return unknown[:, 0], unknown

        def seconds(variable: Any) -> np.ndarray:
            values = np.ravel(variable[...]).astype(float)
            if " since " not in units:
                return values * unit_s
            calendar = getattr(times[0], "calendar", "standard")
            dates = self.library.num2date(values, units, calendar)
            return np.array(self.library.date2num(dates, "seconds since 1970-01-01", calendar), float)

        if (bounds := variables.get(getattr(times[0], "bounds", None))) is None:
            return seconds(times[0]), unknown
        return seconds(times[0]), seconds(bounds).reshape(-1, 2)

    def _plane(self, variables: Any, pixel_m: float | None, middle_north_m: float) -> tuple[Axis, Axis]:
        """Return the y and x axes in metres, from projected coordinates, from degrees or from `pixel_m`."""
        rain, names = variables[self.name], (self.dimensions["Y"], self.dimensions["X"])
        y, x = (
            np.array(variables[d][:], float)
            if d in variables
            else np.arange(float(rain.shape[rain.dimensions.index(d)]))
            for d in names
        )
        scales: list[Any] = [_metres_in_one(variables.get(name)) for name in names]
        self.corner = y[0], x[0]
        if None not in scales and (mapping := variables.get(_grid_mapping(rain, names))) is not None:
            stretch = scale_of(vars(mapping), x.min() * scales[1], y.min() * scales[0] + middle_north_m)
            scales = [scale / stretch for scale in scales] if abs(stretch - 1) > TRUE_TO_SCALE else scales
        elif None in scales and all(name in variables and _is(IN_DEGREES, name, variables[name]) for name in names):
            east_m = METRES_PER_DEGREE * np.cos(np.radians(min(y.max(), y.min() + middle_north_m / METRES_PER_DEGREE)))
            x, scales = unwrap(x, 360), [METRES_PER_DEGREE, east_m]
        elif None in scales and (maps := self._maps(variables, names)):
            lat, lon = (np.array(m[:], float) if m.dimensions == names else np.array(m[:], float).T for m in maps)
            y, x, scales = (
                _along(lon[:, len(x) // 2], lat[:, len(x) // 2], 1),
                _along(lon[len(y) // 2], lat[len(y) // 2], 0),
                [1, 1],
            )
            if y is None or x is None:
                raise UserError(f"{self.path}: its rows do not run from west to east; regrid it so that they do")
        y_m, x_m = Axis.of(y), Axis.of(x)
        if pixel_m or None in scales:
            spacing = given_spacing(pixel_m, "pixel_m", self.path)
            return y_m._replace(values=np.arange(len(y)) * spacing), x_m._replace(values=np.arange(len(x)) * spacing)
        return y_m._replace(values=y_m.values * scales[0]), x_m._replace(values=x_m.values * scales[1])

    def read(self, frames: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Read the rain at these indices as (frames, rows, columns), with NaN where it is missing."""
        wanted = {self.dimensions.get(axis): index for axis, index in zip("TYX", (frames, rows, columns), strict=True)}
        with reading(self.path), self.library.Dataset(self.path) as data:
            rain = data.variables[self.name]
            window = tuple(slice(wanted[d].min(), wanted[d].max() + 1) if d in wanted else 0 for d in rain.dimensions)
            box = rain[window]
            if "nodata" in rain.ncattrs():
                rain.set_auto_maskandscale(False)
                box = np.ma.masked_where(_is_nodata(rain[window], rain), box)
            kept = [d for d in rain.dimensions if d in wanted]
        box = np.ma.filled(box.astype(np.float32), np.nan).transpose([kept.index(d) for d in wanted if d])
        return box.reshape(-1, *box.shape[-2:])[np.ix_(*(index - index.min() for index in wanted.values()))]


def _grid_mapping(rain: Any, coordinates: tuple[str, str]) -> str | None:
    """Return the name of the variable that describes the projection of these two coordinates.

    CF's attribute is that name alone, or mappings with their coordinates, as in "crs: x y wgs84: lat lon".
    """
    text = str(getattr(rain, "grid_mapping", ""))
    if ":" not in text:
        return text.strip()
    _, *parts = re.split(r"([^\s:]+)\s*:", text)
    for name, listed in zip(parts[::2], parts[1::2], strict=True):
        if set(coordinates) <= set(listed.split()):
            return name
    return None


def _is_nodata(stored: np.ndarray, rain: Any) -> np.ndarray:
    """Which values are the `nodata` code. Like CF's own codes, it is a number as stored, before any unpacking."""
    codes = np.asarray(rain.nodata, float)
    if stored.dtype.kind == "f":
        return np.isin(stored, codes.astype(stored.dtype))
    if str(getattr(rain, "_Unsigned", "")).lower() == "true":  # The same bits may be written as 255 or as −1.
        span = 2.0 ** (8 * stored.dtype.itemsize)
        return np.isin(stored, codes) | np.isin(stored % span, codes)
    return np.isin(stored, codes)


def _metres_in_one(coordinate: Any) -> float | None:
    units = str(getattr(coordinate, "units", "")).lower()
    if not units and str(getattr(coordinate, "standard_name", "")).startswith("projection_"):
        units = "m"  # the canonical unit of these CF names
    return LENGTHS_M.get(units.removesuffix("s"))


def _along(lon: np.ndarray, lat: np.ndarray, axis: int) -> Any:
    """Metres along a line of pixels, growing to the east (0) or north (1). None if it runs more along the other."""
    metres = LocalMap.around(lat, lon).metres(lat, lon)
    whole, lengths = metres[:, -1] - metres[:, 0], np.hypot(*np.diff(metres))
    return np.sign(whole[axis]) * np.r_[0, lengths.cumsum()] if abs(whole[axis]) >= abs(whole[1 - axis]) else None
