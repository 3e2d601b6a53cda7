"""Weather from a recorded rain sequence."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.ndimage import map_coordinates

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.rain_file import mm_per_hour, open_rain

MAX_VALUES = 200_000_000


class Radar:
    """W = rain rate / rain_mm_h, interpolated linearly in time and space.

    Each episode starts at a random moment of the chosen frames. The state is the fractional frame.
    """

    def __init__(self, scenario: Scenario) -> None:
        settings, self.cell_m = scenario.weather, scenario.cell_m
        self.path, grid = Path(settings.file or ""), open_rain(settings)
        first, last = settings.frames or (0, len(grid.seconds) - 1)
        if not first < last < len(grid.seconds):
            raise UserError(f"scenario.weather.frames: need two or more of 0 to {len(grid.seconds) - 1} in {self.path}")
        self.seconds = grid.seconds[first : last + 1]
        self.elapsed_s = scenario.step_s * np.arange(scenario.steps + 1)
        frame_s = self._check_times(first)
        side_m, (west, south) = scenario.grid_size * scenario.cell_m, settings.corner_m
        rows, columns = self._span(grid.y_m, south, side_m, "y"), self._span(grid.x_m, west, side_m, "x")
        self.y_m, self.x_m = grid.y_m[rows] - south, grid.x_m[columns] - west
        if (size := len(self.seconds) * len(self.y_m) * len(self.x_m)) > MAX_VALUES:
            raise UserError(f"scenario.weather.frames: {size:,} rain values; the limit is {MAX_VALUES:,}")
        scale = mm_per_hour(settings.units or grid.units, frame_s, self.path)
        rain = np.array(grid.read(slice(first, last + 1), rows, columns), np.float32) * scale
        missing = ~((rain >= 0) & (rain < 1e4))
        if missing.any() and settings.missing_mm_h is None:
            frame, row, column = np.argwhere(missing)[0]
            raise UserError(
                f"{self.path}: frame {first + frame} has no valid rain at x = {self.x_m[column]:g} m, y = "
                f"{self.y_m[row]:g} m. Choose other scenario.weather.frames, or set scenario.weather.missing_mm_h"
            )
        self.field = np.where(missing, settings.missing_mm_h or 0, rain) / np.float32(settings.rain_mm_h)
        if len(self.x_m) < 8:
            warnings.warn(
                f"{self.path}: the area is under 8 pixels across, so its rain is nearly even; "
                "the storm_front preset has a fitting size",
                stacklevel=1,
            )

    def _check_times(self, first: int) -> float:
        intervals = np.diff(self.seconds)
        usual = float(np.median(intervals))
        for i in np.flatnonzero(~((intervals > 0) & (intervals <= 3 * usual))):
            raise UserError(
                f"{self.path}: frames {first + i} and {first + i + 1} are {intervals[i]:g} s apart, against "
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
                f"but {self.path} covers {-reach:g} to {centres_m[-1] + reach:g}"
            )
        low = max(0, int(np.searchsorted(centres_m, start_m, "right")) - 1)
        return slice(low, int(np.searchsorted(centres_m, start_m + side_m)) + 1)

    def draw(self, generators: Sequence[Generator]) -> Array:
        starts = [g.uniform(self.seconds[0], self.seconds[-1] - self.elapsed_s[-1]) for g in generators]
        return _index(self.elapsed_s[:, None, None] + starts, self.seconds)

    def intensity(self, state: Array, x: Array, y: Array) -> Array:
        where = np.array(
            np.broadcast_arrays(state[0], _index(y * self.cell_m, self.y_m), _index(x * self.cell_m, self.x_m))
        )
        return map_coordinates(self.field, where.reshape(3, -1), float, order=1, mode="nearest").reshape(
            where.shape[1:]
        )


def _index(value: Array, axis: Array) -> Array:
    return np.interp(value, axis, np.arange(len(axis)))
