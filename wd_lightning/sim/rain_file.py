"""Opening a gridded rain sequence: its axes, their units, and the rain's."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.config.scenario import Weather
from wd_lightning.errors import UserError, import_extra
from wd_lightning.sim.arrays import Array

AMOUNTS_MM = {"mm": 1, "millimeters": 1, "millimetres": 1, "kgm-2": 1, "kg/m2": 1, "cm": 10, "m": 1000, "in": 25.4}
PER_HOUR = {"h": 1, "hr": 1, "hour": 1, "min": 60, "minute": 60, "s": 3600, "second": 3600, "d": 1 / 24, "day": 1 / 24}
LENGTHS_M = {"m": 1, "meter": 1, "metre": 1, "km": 1000, "kilometer": 1000, "kilometre": 1000}
AXES = {
    "T": {"t", "time", "valid_time"},
    "Y": {"y", "lat", "latitude", "northing", "projection_y_coordinate"},
    "X": {"x", "lon", "longitude", "easting", "projection_x_coordinate"},
}


class RainGrid(NamedTuple):
    """Axes that ascend from 0, and a way to read part of the grid without loading the rest."""

    seconds: Array
    y_m: Array
    x_m: Array
    units: str | None
    read: Callable[[slice, slice, slice], Array]


def mm_per_hour(units: str | None, frame_s: float, path: Path) -> float:
    """What one of the file's units is."""
    text = re.sub(r"[\s^*.]", "", (units or "").lower().replace("per", "/"))
    for amount, millimetres in AMOUNTS_MM.items():
        for period, count in (PER_HOUR | {"frame": 3600 / frame_s}).items():
            if text in (f"{amount}/{period}", f"{amount}{period}-1"):
                return millimetres * count
    raise UserError(
        f"{path}: {f'{units!r} is not a known unit of rain rate' if units else 'the rain has no units'}; "
        "set scenario.weather.units, such as mm/h or mm/frame"
    )


def open_rain(settings: Weather) -> RainGrid:
    path = Path(settings.file or "")
    try:
        return _open_npy(path, settings) if path.suffix.lower() == ".npy" else _open_netcdf(path, settings)
    except UserError:
        raise
    except (OSError, ValueError, EOFError) as error:
        raise UserError(f"scenario.weather.file: cannot read {path} as NetCDF or .npy: {error}") from error


def _regular(count: int, spacing: float | None, name: str, path: Path) -> Array:
    if spacing is None:
        raise UserError(f"{path}: the file does not give its spacing; set scenario.weather.{name}")
    return np.arange(count) * spacing


def _open_npy(path: Path, settings: Weather) -> RainGrid:
    rain = np.load(path, mmap_mode="r")
    if rain.ndim != 3 or rain.dtype.kind not in "fiu":
        raise UserError(f"{path}: expected numbers by (time, y, x), not {rain.dtype} of shape {rain.shape}")
    y_m, x_m = (_regular(count, settings.pixel_m, "pixel_m", path) for count in rain.shape[1:])
    return RainGrid(_regular(len(rain), settings.frame_s, "frame_s", path), y_m, x_m, None, lambda *part: rain[part])


def _axes(variable: Any) -> dict[str, str]:
    """Which of a variable's dimensions is T, Y and X."""
    found: dict[str, str] = {}
    for dimension in variable.dims:
        attributes = variable[dimension].attrs
        names = {str(name).lower() for name in (dimension, attributes.get("axis"), attributes.get("standard_name"))}
        found |= {axis: dimension for axis, known in AXES.items() if names & known}
    return found


def _open_netcdf(path: Path, settings: Weather) -> RainGrid:
    import_extra("netCDF4", "radar")
    xarray = import_extra("xarray", "radar")
    with xarray.open_dataset(path, engine="netcdf4", decode_timedelta=True) as data:
        gridded = [str(name) for name, variable in data.data_vars.items() if len(_axes(variable)) == 3]
        name = settings.variable or (gridded[0] if len(gridded) == 1 else None)
        if name not in gridded:
            raise UserError(
                f"{path}: set scenario.weather.variable to one on time, y and x axes; "
                f"there are: {', '.join(gridded) or 'none'}"
            )
        rain = data[name]
    dimensions = [_axes(rain)[axis] for axis in AXES]
    rain = rain.squeeze([d for d in rain.dims if d not in dimensions]).transpose(*dimensions)
    rain = rain.sortby([d for d in dimensions if d in rain.coords])
    time, y, x = (rain[d] for d in dimensions)
    if time.dtype.kind in "MmO" and settings.frame_s is None:
        seconds = (time.values - time.values[0]).astype("timedelta64[ms]").astype(float) / 1000
    else:
        seconds = _regular(len(time), settings.frame_s, "frame_s", path)
    y_m, x_m = (_metres(axis, float(y.mean()) if axis is x else 0.0, settings.pixel_m, path) for axis in (y, x))

    def read(*part: slice) -> Array:
        with rain:
            return rain[part].values

    return RainGrid(seconds, y_m, x_m, rain.attrs.get("units"), read)


def _metres(axis: Any, latitude_deg: float, pixel_m: float | None, path: Path) -> Array:
    units = str(axis.attrs.get("units", "")).lower()
    if not units and str(axis.attrs.get("standard_name")).startswith("projection_"):
        units = "m"  # the canonical unit of these CF names
    scale: float | None = LENGTHS_M.get(units.removesuffix("s"))
    if str(axis.name).lower().startswith(("lat", "lon")) or re.fullmatch(r"degrees?_?(north|east|n|e)", units):
        scale = 111_195 * np.cos(np.radians(latitude_deg))
    if scale is None or pixel_m:
        return _regular(len(axis), pixel_m, "pixel_m", path)
    return (axis.values.astype(float) - float(axis[0])) * scale
