"""The ground and the roofs of a scene, found by vertical rays, and the outdoor spots where users may stand."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from wd_lightning.config.run import Settings
from wd_lightning.errors import UserError
from wd_lightning.tracing.scenes import Place
from wd_lightning.tracing.sionna_rt import libraries

PIXEL_M, MAX_PIXELS = 2.0, 2048
"""Roofs are sampled about this finely, up to so many pixels along a side."""
KERB_M = 0.5
"""Anything lower than this over the ground is part of it."""
FLAT_M = 5.0
"""Ground whose height varies by more gets a warning."""


class Ground(NamedTuple):
    """What vertical rays have shown of a scene's area."""

    level_m: float
    """The scene's z that altitudes and roofs are measured from: the median of the open ground."""
    heights_m: np.ndarray
    """(x, y): the roofs, in pixels that span the area. It is 0 for open ground."""
    users_m: np.ndarray
    """(spots, 3): each antenna's x and y from the area's corner, and its height over `level_m`."""


def survey_ground(place: Place, settings: Settings) -> Ground:
    """Measure the area's roofs, and draw the spots among the pixels that have open sky and no wall beside them."""
    scenario, trace = settings.scenario, settings.trace
    side_m = scenario.grid_size * scenario.cell_m
    pixels = scenario.grid_size * int(np.clip(round(scenario.cell_m / PIXEL_M), 1, MAX_PIXELS // scenario.grid_size))
    xy = (np.indices((pixels, pixels)).reshape(2, -1).T + 0.5) * side_m / pixels
    top, bottom = (_first_surface(place, xy, direction).reshape(pixels, pixels) for direction in (-1, 1))
    built = top - bottom > KERB_M
    open_ground = np.isfinite(top) & ~built
    outdoors = np.flatnonzero(open_ground & ~ndimage.binary_dilation(built))
    if len(outdoors) < trace.spots:
        raise UserError(
            f"trace.spots is {trace.spots:,}, but the area has open ground for {len(outdoors):,}, "
            f"{side_m / pixels:g} m apart. Ask for fewer, or change scenario.grid_size, cell_m or trace.centre_m"
        )
    level_m = float(np.median(top[open_ground]))
    _check_relief(top[open_ground] - level_m, settings)
    spots = np.random.default_rng(settings.seed).permutation(outdoors)[: trace.spots]
    users_m = np.c_[xy[spots], top.flat[spots] - level_m + trace.user_height_m]
    return Ground(level_m, np.where(built, top - level_m, 0).clip(0), users_m)


def _first_surface(place: Place, xy: np.ndarray, direction: int) -> np.ndarray:
    """(points,): the z at which a ray that comes from above (−1) or below (1) meets the scene; NaN if it does not."""
    mi, scene = libraries().mi, place.scene.mi_scene
    start = scene.bbox().min.z - 1 if direction > 0 else scene.bbox().max.z + 1
    x, y = (xy + place.corner_m).T.astype(np.float32, order="C")
    length = scene.ray_intersect_preliminary(mi.Ray3f(mi.Point3f(x, y, start), mi.Vector3f(0, 0, direction))).t.numpy()
    return np.where(np.isfinite(length), start + direction * length, np.nan)


def _check_relief(ground_m: np.ndarray, settings: Settings) -> None:
    """Refuse an altitude that is not above every user, and warn of hills, which the simulator does not know."""
    altitude_m, highest_m = settings.scenario.flight.altitude_m, ground_m.max() + settings.trace.user_height_m
    if altitude_m <= highest_m:
        raise UserError(
            f"scenario.flight.altitude_m is {altitude_m:g}, but users would stand up to {highest_m:.1f} m over the "
            "area's median ground; fly higher"
        )
    if np.ptp(ground_m) > FLAT_M:
        warnings.warn(
            f"the ground lies from {ground_m.min():.0f} to {ground_m.max():+.0f} m about its median, which altitudes "
            "and roofs are measured from. The gains follow the hills, but the simulator takes the ground as flat",
            stacklevel=1,
        )
