"""Opening one file of rain, or many, as one sequence with its axes in metres and seconds."""

from pathlib import Path

import numpy as np

from wd_lightning.config.scenario import WeatherSettings
from wd_lightning.errors import UserError
from wd_lightning.files import matching
from wd_lightning.formats.rain.grid import Axis, RainGrid, given_spacing, reading
from wd_lightning.formats.rain.netcdf import NetCDFFile


def open_rain(settings: WeatherSettings, side_m: float) -> RainGrid:
    """Open the NetCDF or .npy files that `settings.file` names as one sequence.

    Degrees east become metres at the latitude of the middle of the area, whose side is `side_m`.
    """
    paths = matching(settings.file or "", "scenario.weather.file")
    if all(path.suffix.lower() == ".npy" for path in paths):
        return _open_npy(paths, settings)
    parts = [NetCDFFile(path, settings, settings.corner_m[1] + side_m / 2) for path in paths]
    for part in parts:
        same_grid = all(map(np.array_equal, (*part.y_m, *part.x_m), (*parts[0].y_m, *parts[0].x_m)))
        if not same_grid or part.corner != parts[0].corner or part.units != parts[0].units:
            raise UserError(f"{part.path}: its grid or units differ from those of {paths[0]}")
    seconds = np.concatenate([part.seconds for part in parts])
    if settings.frame_s or np.isnan(seconds).any():
        in_order = np.arange(len(seconds)) if np.isnan(seconds).any() else seconds.argsort().argsort()
        seconds = in_order * given_spacing(settings.frame_s, "frame_s", paths[0])
    begins, ends = np.concatenate([part.bounds_s for part in parts]).T
    if len(np.unique(begins[ends > begins])) < len(np.unique(ends[ends > begins])):
        raise UserError(f"{paths[0]}: the rain is a running total; save each frame's difference from the one before")
    summed_s = ends - begins
    first = np.cumsum([0, *(len(part.seconds) for part in parts)])

    def read(frames: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        rain = np.empty((len(frames), len(rows), len(columns)), np.float32)
        owner = first.searchsorted(frames, "right") - 1  # the file that holds each frame
        for i in np.unique(owner):
            rain[owner == i] = parts[i].read(frames[owner == i] - first[i], rows, columns)
        return rain

    known = summed_s if (summed_s > 0).all() else None
    return RainGrid(Axis.of(seconds), parts[0].y_m, parts[0].x_m, parts[0].units or None, known, read)


def _open_npy(paths: list[Path], settings: WeatherSettings) -> RainGrid:
    frames: list[np.ndarray] = []
    for path in paths:
        with reading(path):
            rain = np.load(path, mmap_mode="r" if len(paths) == 1 else None)
        rain = rain[None] if rain.ndim == 2 and len(paths) > 1 else rain
        if rain.ndim != 3 or rain.dtype.kind not in "fiu" or (frames and rain.shape[1:] != frames[0].shape):
            raise UserError(f"{path}: expected numbers by (time, y, x), not {rain.dtype} of shape {rain.shape}")
        frames.extend(rain)
    y_m, x_m = (
        Axis.of(np.arange(count) * given_spacing(settings.pixel_m, "pixel_m", path)) for count in rain.shape[1:]
    )
    seconds = Axis.of(np.arange(len(frames)) * given_spacing(settings.frame_s, "frame_s", path))
    return RainGrid(
        seconds, y_m, x_m, None, None, lambda t, y, x: np.array([frames[i][np.ix_(y, x)] for i in t], np.float32)
    )
