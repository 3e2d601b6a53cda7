"""A town from a picture of its roofs, such as a table of gains may have."""

import numpy as np
import shapely

from wd_lightning.sim.arrays import Array
from wd_lightning.sim.town.town import Town


def town_from_pixels(heights_m: Array, side_m: float, corner_m: float) -> Town:
    """Make a building of each patch of pixels that have one height, once heights are rounded up to whole metres.

    Args:
        heights_m: (x, y), a square of pixels that are 0 on open ground.
        side_m: of that square, and of the area.
        corner_m: the x and the y at which the square begins.
    """
    return Town(*patches_of(heights_m, side_m / len(heights_m), corner_m), side_m)


def patches_of(heights_m: Array, pixel_m: float, corner_m: float) -> tuple[Array, Array]:
    """The polygons of such patches in metres, and their heights: (patches,) each."""
    # A strip is a run of pixels of one height along y. It begins and ends where the height changes.
    padded = np.pad(np.ceil(heights_m), ((0, 0), (1, 1)))
    x, y = np.nonzero(np.diff(padded))
    strip_m = padded[x, y + 1]
    first = np.flatnonzero(strip_m > 0)
    strips, strip_m = shapely.box(x[first], y[first], x[first] + 1, y[first + 1]), strip_m[first]

    roofs_m = np.unique(strip_m)
    merged = np.array([shapely.union_all(strips[strip_m == roof_m]) for roof_m in roofs_m], object)
    patches, roof = shapely.get_parts(shapely.simplify(merged, 0), return_index=True)
    return shapely.transform(patches, lambda pixels: corner_m + pixels * pixel_m), roofs_m[roof]
