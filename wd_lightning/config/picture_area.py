"""The settings that follow from a picture as a map: its grid, and where flights start and land."""

from typing import Any

import numpy as np

from wd_lightning.config.sources import Tree, lookup, merge
from wd_lightning.errors import UserError
from wd_lightning.map_picture import SETTING, is_picture, read_picture


def settings_of_picture(base: Tree, own: Tree) -> dict[str, Any]:
    """Return the settings that a picture which the user names lays over a preset's or a checkpoint's, `base`.

    What the user says, `own`, stays on top.
    """
    if not is_picture(file := lookup(own, SETTING)):
        return {}
    picture = read_picture(file)
    if (grid := lookup(own, "scenario.grid_size")) not in (None, len(picture.marked)):
        raise UserError(f"scenario.grid_size: is {grid}, but {file} is {len(picture.marked)} pixels across")
    found: dict[str, Any] = {"scenario.grid_size": len(picture.marked)}
    if picture.marked.any() and str(lookup(merge([base, own]), "scenario.reward.objective")).lower() != "connected":
        # One blue cell stands for all of them.
        found |= {"scenario.flight.start": "random", "scenario.flight.landing": np.argwhere(picture.marked)[0].tolist()}
    return found
