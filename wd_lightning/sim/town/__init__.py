"""Buildings: where they come from, which links they block, and where they leave room to walk and to fly.

All shapes are in metres east and north of the area's south-west corner, where cell (x, y) is at (x, y) · `cell_m`.
"""

from wd_lightning.sim.town.sight import ANTENNA_M
from wd_lightning.sim.town.source import Towns, fixed_town, users_height_m
from wd_lightning.sim.town.town import Town, by_town

__all__ = ["ANTENNA_M", "Town", "Towns", "by_town", "fixed_town", "users_height_m"]
