"""Gymnasium's spaces as primitives, for a checkpoint."""

from math import prod
from typing import Any

import numpy as np
from gymnasium import spaces

from wd_lightning.config.scenario import MAX_FLEET
from wd_lightning.errors import UserError

MAX_OBSERVATION = 4096


def describe_space(space: spaces.Space, bounds: bool = False) -> list[Any]:
    """A space's kind and sizes, as nested lists, and if asked its `bounds`. One with no fixed size is refused."""
    match space:
        case spaces.Box() if bounds:
            return ["Box", list(space.shape), space.low.tolist(), space.high.tolist(), space.dtype.name]
        case spaces.Box():
            return ["Box", list(space.shape)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", list(space.shape)]
        case spaces.Tuple():
            return ["Tuple", [describe_space(part, bounds) for part in space.spaces]]
        case spaces.Dict():
            return ["Dict", [[key, describe_space(part, bounds)] for key, part in space.spaces.items()]]
    raise UserError(
        f"{type(space).__name__} observations have no fixed size; use Box, Discrete, MultiDiscrete, "
        "MultiBinary, Dict or Tuple"
    )


def rebuild_space(description: list[Any]) -> spaces.Space:
    """The inverse of `describe_space`."""
    match description:
        case ["Box", shape, low, high, "float16" | "float32" | "float64" as kind]:
            return spaces.Box(np.array(low, kind), np.array(high, kind), tuple(shape), np.dtype(kind).type)
        case ["Box", shape] if prod(shape) <= MAX_OBSERVATION * MAX_FLEET:
            return spaces.Box(-np.inf, np.inf, tuple(shape))
        case ["Discrete", n, start]:
            return spaces.Discrete(n, start=start)
        case ["MultiDiscrete", nvec, start]:
            return spaces.MultiDiscrete(nvec, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Tuple", parts]:
            return spaces.Tuple(map(rebuild_space, parts))
        case ["Dict", parts]:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in parts])
    raise ValueError(f"not a space: {description}")
