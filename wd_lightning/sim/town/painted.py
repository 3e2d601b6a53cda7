"""The buildings, the zones and the landing cells of a picture that is a scenario's map."""

import math
from functools import lru_cache

import numpy as np

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.map_picture import MapPicture, is_picture, read_picture
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.town.raster import patches_of
from wd_lightning.sim.town.town import Town


def picture_of(scenario: Scenario) -> MapPicture | None:
    """The one that `buildings.file` names, if it names one."""
    if not is_picture(file := scenario.buildings.file or ""):
        return None
    picture = read_picture(file)
    if (cells := len(picture.marked)) != scenario.grid_size:
        raise UserError(f"scenario.grid_size: is {scenario.grid_size}, but {file} is {cells} pixels across")
    return picture


def painted_town(picture: MapPicture, scenario: Scenario) -> Town | None:
    """A green building is as high as can be flown over, and one that is red too is twice as high as any flight."""
    flight = scenario.flight
    highest_m = math.ceil(flight.altitude_m - (flight.clearance_m or 0.0)) - 1
    low_m = max(1, scenario.buildings.usual_height_m or highest_m)
    return _town(picture, low_m, max(low_m, 2 * flight.altitudes_m[-1]), scenario.cell_m)


@lru_cache(maxsize=2)
def _town(picture: MapPicture, low_m: float, tall_m: float, cell_m: float) -> Town | None:
    if not picture.opaque.any():
        return None
    # Users may stand up to half a cell beyond the last pixels, so those are repeated.
    heights_m = np.pad(picture.opaque * np.where(picture.closed, tall_m, low_m), (0, 1), "edge")
    return Town(*patches_of(heights_m, cell_m, -cell_m / 2), len(picture.opaque) * cell_m)


def painted_zones(picture: MapPicture, cell_m: float) -> Array:
    """Polygons in metres: what is red and no building."""
    return patches_of(1.0 * (picture.closed & ~picture.opaque), cell_m, -cell_m / 2)[0]
