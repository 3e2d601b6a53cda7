"""Weather from a recorded rain sequence."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator
from scipy.ndimage import map_coordinates, uniform_filter1d

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.formats.rain.read import open_rain
from wd_lightning.formats.rain.units import mm_per_hour
from wd_lightning.sim.arrays import Array

MAX_VALUES = 100_000_000
HEAVIEST_MM_H = 990
"""No radar reports such rain, so more than this is a code for a missing pixel, as 999 is."""
WET_MM_H, LEAST_WET_SHARE = 0.1, 0.25
"""A frame is wet if the area's mean reaches this, and a window is dry if under this share of its frames is."""


class Radar:
    """W = rain rate / rain_mm_h, interpolated linearly in time and space.

    Each episode starts at a random moment of the chosen frames. The state is the fractional frame.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.settings = settings = scenario.weather
        self.cell_m, side_m, (west, south) = scenario.cell_m, scenario.side_m, settings.corner_m
        self.name, self.grid = settings.file, open_rain(settings, side_m)
        if settings.units and self.grid.units and "frame" not in settings.units and settings.units != self.grid.units:
            overridden = f"scenario.weather.units: {settings.units} is used, but {self.name} says {self.grid.units}"
            warnings.warn(overridden, stacklevel=1)
        times, y_m, x_m = (axis.values for axis in self.grid[:3])
        first, last = settings.frames or (0, len(times) - 1)
        if not first < last < len(times):
            raise UserError(f"scenario.weather.frames: need two or more of 0 to {len(times) - 1} in {self.name}")
        self.seconds, self.elapsed_s = times[first : last + 1], scenario.step_s * np.arange(scenario.steps + 1)
        self.frame_s = self._check_times(first)
        self.rows, self.columns = self._span(y_m, south, side_m, "y"), self._span(x_m, west, side_m, "x")
        self.y_m, self.x_m = y_m[self.rows] - south, x_m[self.columns] - west
        if (size := len(self.seconds) * len(self.y_m) * len(self.x_m)) > MAX_VALUES:
            raise UserError(f"scenario.weather.frames: {size:,} rain values; the limit is {MAX_VALUES:,}")
        rain = self._read(slice(first, last + 1))
        if settings.missing_mm_h is None and np.isnan(rain).any():
            frame, row, column = np.argwhere(np.isnan(rain))[0]
            raise UserError(
                f"{self.name}: frame {first + frame} has a missing pixel at x = {self.x_m[column]:g} m, y = "
                f"{self.y_m[row]:g} m. Choose other scenario.weather.frames, or set scenario.weather.missing_mm_h"
            )
        self._warn_of_little_weather(rain)
        self.field = np.nan_to_num(rain, False, settings.missing_mm_h or 0) / np.float32(settings.rain_mm_h)

    def _read(self, frames: slice) -> Array:
        """The area's rain in mm/h, and NaN where it is missing."""
        grid, index = self.grid, self.grid.seconds.order[frames]
        values = grid.read(index, grid.y_m.order[self.rows], grid.x_m.order[self.columns])
        summed_s = None if grid.summed_s is None else grid.summed_s[index]
        try:
            rain = mm_per_hour(values, self.settings.units or grid.units, self.frame_s, summed_s)
        except UserError as error:
            raise UserError(f"{self.name}: {error}") from None
        return np.where((rain >= 0) & (rain < HEAVIEST_MM_H), rain, np.nan).astype(np.float32)

    def _warn_of_little_weather(self, rain: Array) -> None:
        if len(self.x_m) < 8:
            warnings.warn(
                f"{self.name}: the area is under 8 pixels across, so its rain is nearly even; "
                "the storm_front preset has a fitting size",
                stacklevel=1,
            )
        if (wet := (np.nan_to_num(rain).mean((1, 2)) >= WET_MM_H).mean()) < LEAST_WET_SHARE:
            frames = len(self.grid.seconds.values)
            whole = self._read(slice(MAX_VALUES // rain[0].size)) if len(rain) < frames else rain
            means = np.nan_to_num(whole).mean((1, 2))
            length = min(len(means), int(np.ceil(2 * self.elapsed_s[-1] / self.frame_s)) + 1)
            first = int(np.clip(uniform_filter1d(means, length).argmax() - length // 2, 0, len(means) - length))
            wettest = f"[{first}, {first + length - 1}], with {means[first : first + length].mean():.2g} mm/h"
            advice = f"the wettest are {wettest}" if means.max() >= WET_MM_H else "no frame of the file is wet there"
            advice += ". It may rain elsewhere: scenario.weather.corner_m moves the area"
            warnings.warn(f"scenario.weather.frames: the area is dry in {1 - wet:.0%} of them; {advice}", stacklevel=1)

    def _check_times(self, first: int) -> float:
        """Returns the usual seconds between frames. `first` is the number, in the file, of the first chosen one."""
        intervals = np.diff(self.seconds)
        usual = float(np.median(intervals))
        regular = (intervals > 0) & (intervals <= 3 * usual)
        if not regular.all():
            i = regular.argmin()
            raise UserError(
                f"{self.name}: frames {first + i} and {first + i + 1} are {intervals[i]:g} s apart, against "
                f"the usual {usual:g}; choose scenario.weather.frames on one side"
            )
        if intervals.sum() < self.elapsed_s[-1]:
            raise UserError(
                f"scenario.weather.frames: they span {intervals.sum():g} s, and an episode takes {self.elapsed_s[-1]:g}"
            )
        return usual

    def _span(self, centres_m: Array, start_m: float, side_m: float, axis: str) -> slice:
        """The pixels that the area needs. A pixel reaches half its size beyond its centre."""
        reach = (centres_m[-1] - centres_m[0]) / max(1, len(centres_m) - 1) / 2
        if start_m < -reach or start_m + side_m - self.cell_m > centres_m[-1] + reach:
            raise UserError(
                f"scenario.weather.corner_m: the area runs from {start_m:g} to {start_m + side_m:g} m in {axis}, "
                f"but {self.name} covers {-reach:g} to {centres_m[-1] + reach:g}"
            )
        low = max(0, int(np.searchsorted(centres_m, start_m, "right")) - 1)
        return slice(low, int(np.searchsorted(centres_m, start_m + side_m)) + 1)

    def draw(self, generators: Sequence[Generator]) -> Array:
        """(steps + 1, 1, episodes): the fractional frame at each step."""
        starts = [g.uniform(self.seconds[0], self.seconds[-1] - self.elapsed_s[-1]) for g in generators]
        return _index(self.elapsed_s[:, None, None] + starts, self.seconds)

    def intensity(self, state: Array, x: Array, y: Array) -> Array:
        """W at (x, y), in cells. The fractional frame, `state[0]`, broadcasts with both."""
        where = np.array(
            np.broadcast_arrays(state[0], _index(y * self.cell_m, self.y_m), _index(x * self.cell_m, self.x_m))
        )
        return map_coordinates(self.field, where.reshape(3, -1), float, order=1, mode="nearest").reshape(
            where.shape[1:]
        )


def _index(value: Array, axis: Array) -> Array:
    """Where values lie along an increasing axis, as fractional indices."""
    return np.interp(value, axis, np.arange(len(axis)))
