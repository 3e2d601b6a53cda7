"""The declared map of the buildings, at a size that can be worked with."""

import numpy as np

PIXELS = 1024
"""Along a side, at most."""


def sampled(buildings: np.ndarray) -> np.ndarray:
    """`Structure.buildings`, [x, y], with no more than PIXELS along a side."""
    x, y = (((np.arange(min(size, PIXELS)) + 0.5) * max(1, size / PIXELS)).astype(int) for size in buildings.shape)
    return buildings[np.ix_(x, y)]
