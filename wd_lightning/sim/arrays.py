"""The simulator's array convention.

The physics broadcasts. Users, or a state's components, lie along the first axis; all axes after it are
the caller's: none for one environment, (batch,) for many, (time, x, y, level) for the optimum's maps.
"""

from typing import Any

Array = Any
"""A NumPy array, or a scalar where the caller has no axes."""


def leading(values: Array, like: Array) -> Array:
    """Shape a vector to run along the first axis of `like`."""
    return values if like.ndim == 1 else values.reshape(-1, *[1] * (like.ndim - 1))
