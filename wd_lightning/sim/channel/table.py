"""A channel whose path loss is looked up in a table of gains, and the table's spots and roofs in the simulator's frame.

A table measures from the corner of cell [0, 0], and the simulator from its middle, half a cell further on.
"""

from collections.abc import Callable

import numpy as np
from scipy.spatial import KDTree

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.formats.gain_table import levels_in, read_gain_table
from wd_lightning.sim.arrays import Array, interpolated
from wd_lightning.sim.channel.base import Links
from wd_lightning.sim.channel.paper import PaperChannel
from wd_lightning.sim.channel.radio import Radio


def spots_of(scenario: Scenario) -> Array:
    """(2, spots): the x and y in cells of the table's spots that users may stand on."""
    users_m = read_gain_table(scenario).users_m
    first, last = scenario.channel.spots or (0, len(users_m) - 1)
    if not first <= last < len(users_m):
        raise UserError(
            f"scenario.channel.spots: [{first}, {last}] should be a first and a last of the table's spots, "
            f"0 to {len(users_m) - 1}"
        )
    return users_m[first : last + 1].T / scenario.cell_m - 0.5


class TableChannel:
    """The table gives the path loss, and `channel.model` still gives the weather's loss and the link budget."""

    def __init__(self, scenario: Scenario) -> None:
        model = PaperChannel(scenario) if scenario.channel.model == "paper" else Radio(scenario)
        self.weather_loss_db, self.budget_db = model.weather_loss_db, model.budget_db
        table, self.flight = read_gain_table(scenario), scenario.flight
        self.gain_db, self.levels = table.gain_db, levels_in(table, scenario)
        self.spots = KDTree(table.users_m / scenario.cell_m - 0.5)

    def path_loss_db(self, links: Links) -> Array:
        """(users, ...). A baseline may ask of a user or a UAV that is off the table, and gets the nearest entry."""
        x, y = (_nearest(cells, self.gain_db.shape[1]) for cells in (links.x, links.y))
        return self._entries_db(links)(x, y, _nearest(self._level(links), len(self.levels)))

    def path_loss_between_db(self, links: Links) -> Array:
        """(users, ...): for UAVs between the table's entries, linear in dB along x, y and the altitude."""
        level = self._level(links).round(9)  # so that the altitude of a level gives a whole number
        return interpolated(self._entries_db(links), links.x, links.y, level)

    def _level(self, links: Links) -> Array:
        return (links.altitude_m - self.flight.altitude_m) / self.flight.level_m

    def _entries_db(self, links: Links) -> Callable[[Array, Array, Array], Array]:
        """The users' losses, as a function of the UAVs' whole x, y and level."""
        _, spot = self.spots.query(np.stack([links.user_x, links.user_y], axis=-1))
        return lambda x, y, level: -self.gain_db[spot, x, y, self.levels[level]].astype(links.ground_m2.dtype)


def _nearest(values: Array, count: int) -> Array:
    """The nearest of the whole numbers below `count`."""
    return np.rint(values).astype(int).clip(0, count - 1)
