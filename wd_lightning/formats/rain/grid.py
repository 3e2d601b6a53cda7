"""A sequence of rain maps once it has been opened, whatever its format was."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wd_lightning.errors import UserError


class Axis(NamedTuple):
    """One axis of a grid: its `values`, ascending from 0, and in `order` each one's index in the file."""

    values: np.ndarray
    order: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Axis":
        """Sort coordinates that are in the file's order, and shift them to begin at 0."""
        order = values.argsort(kind="stable")
        return cls(values[order] - values[order[0]], order)


class RainGrid(NamedTuple):
    """A sequence of rain maps, whose values are read on demand, in the file's `units`."""

    seconds: Axis
    y_m: Axis
    x_m: Axis
    units: str | None
    summed_s: np.ndarray | None
    """The seconds that each frame is a sum over, in the file's order, or None if it has no time bounds."""
    read: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    """Takes the file's indices of some frames, rows and columns, and returns their rain, NaN where missing."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report what goes wrong in reading a file as the user's to mend."""
    try:
        yield
    except UserError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError) as error:
        advice = "A pattern such as frames/*.nc leaves out a folder's other files"
        raise UserError(f"scenario.weather.file: cannot read {path} as NetCDF or .npy: {error}. {advice}") from error


def given_spacing(given: float | None, name: str, path: Path) -> float:
    """Return the setting scenario.weather.`name`, for a file that lacks it, or ask for it."""
    if given is None:
        raise UserError(f"{path}: the file does not give its spacing; set scenario.weather.{name}")
    return given
