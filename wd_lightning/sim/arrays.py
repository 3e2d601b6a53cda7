"""The simulator's array convention.

The physics broadcasts. Users, or a state's components, lie along the first axis, and the UAVs along the next, even if
there is only one. All further axes, written `...`, are the caller's: none for one episode, (episodes,) for a batch, and
(steps, level, x, y) for the optimum's maps. Only actions, observations and infos have their episodes first.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Array = Any
"""A NumPy array, or a scalar where the caller has no axes."""

LOG10_E = float(np.log10(np.e))
NEPERS_PER_DB = float(np.log(10) / 10)
"""10^(x / 10) = exp(NEPERS_PER_DB · x)"""


def leading(values: Array, like: Array) -> Array:
    """The vector `values`, shaped to run along the first axis of `like`."""
    return values if like.ndim == 1 else values.reshape((-1,) + (1,) * (like.ndim - 1))


def interpolated(at_points: Callable[..., Array], *coordinates: Array) -> Array:
    """Linear along each axis, between the values that `at_points` gives for whole coordinates."""
    if not coordinates:
        return at_points()
    first, *others = coordinates
    below, above = np.floor(first).astype(int), np.ceil(first).astype(int)
    value = interpolated(partial(at_points, below), *others)
    if (below == above).all():
        return value
    return value + (first - below) * (interpolated(partial(at_points, above), *others) - value)


# Maps over a large crowd are in float32, where NumPy's exp and log are vectorised on most CPUs and its power,
# log1p and log10 are not.


def _in_float32(values: Array) -> bool:
    return getattr(values, "dtype", None) == np.float32


def power(base: Array, exponent: Array) -> Array:
    """base ** exponent, for a base from 0."""
    return np.exp(exponent * np.log(base + 1e-20)) if _in_float32(base) else base**exponent


def log1p_in_place(values: Array) -> Array:
    """ln(1 + values), written over `values`."""
    if not _in_float32(values):
        return np.log1p(values, out=values)
    rounded = values + 1
    values -= rounded - 1  # what the sum has lost, which is all of a very small value
    values /= rounded
    values += np.log(rounded, out=rounded)
    return values


def log10(values: Array) -> Array:
    """log₁₀(values), in their precision."""
    return np.log(values) * LOG10_E if _in_float32(values) else np.log10(values)
