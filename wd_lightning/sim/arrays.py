"""The simulator's array convention.

The physics broadcasts. Users, or a state's components, lie along the first axis; all axes after it are
the caller's: none for one environment, (batch,) for many, (time, x, y, level) for the optimum's maps.
"""

from typing import Any

import numpy as np

Array = Any
"""A NumPy array, or a scalar where the caller has no axes."""

LOG10_E = float(np.log10(np.e))


def leading(values: Array, like: Array) -> Array:
    """Shape a vector to run along the first axis of `like`."""
    return values if like.ndim == 1 else values.reshape(-1, *[1] * (like.ndim - 1))


# Searches over a large crowd are in float32, where NumPy's exp and log are vectorised on most CPUs and its power,
# log1p and log10 are not.


def power(base: Array, exponent: Array) -> Array:
    if np.result_type(base) != np.float32:
        return base**exponent
    return np.exp(exponent * np.log(base + 1e-20))


def log1p_in_place(values: Array) -> Array:
    if values.dtype != np.float32:
        return np.log1p(values, out=values)
    rounded = values + 1
    values -= rounded - 1  # what the sum has lost, which is all of a very small value
    values /= rounded
    values += np.log(rounded, out=rounded)
    return values


def log10(values: Array) -> Array:
    return np.log(values) * LOG10_E if np.result_type(values) == np.float32 else np.log10(values)
