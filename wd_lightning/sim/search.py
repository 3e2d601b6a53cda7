"""The links of very many places at once, as the optimum and the planning baselines need them."""

from collections.abc import Callable

import numpy as np

from wd_lightning.sim.arrays import Array
from wd_lightning.sim.world import Layouts, Radio, World

CHUNK_VALUES = 500_000
"""Links computed at a time: enough to amortise NumPy's calls, few enough to stay in cache."""
LARGE_CROWD = 100
"""More users than this are searched over in float32, which moves a return by about one part in a million."""


class Search:
    """It leaves out the users who have no subcarrier, since they earn the same anywhere."""

    def __init__(self, world: World) -> None:
        self.world, scenario, count = world, world.scenario, world.crowd.count
        own_physics = scenario.channel.plugin or scenario.weather.plugin
        everyone = world.crowd.come_and_go or scenario.fleet.count > 1 or own_physics
        self.served = count if everyone else min(count, scenario.channel.subcarriers)
        # A speckled sky's state holds a key, which float32 would round.
        self.dtype = np.float32 if count > LARGE_CROWD and not (own_physics or scenario.weather.speckle) else np.float64

    def users(self, users: Array) -> Array:
        """From (3, users, ...)."""
        return users[:, : self.served].astype(self.dtype)

    def utility(self, rates_mbps: Array) -> Array:
        """Of the whole crowd, from the rates of those who are served."""
        world, utility = self.world, self.world.utility(rates_mbps)
        if self.served == world.crowd.count:
            return utility
        share = 0 if world.scenario.reward.objective == "worst_rate" else self.served / world.crowd.count
        return share * utility + (1 - share) * world.utility(np.zeros(1))

    def maps(
        self, layouts: Layouts, measure: Callable[[Radio], Array], box: tuple[range, range], dtype: type = float
    ) -> Array:
        """(..., steps, places): a measure of the links on arriving at each place of a box, through one episode."""
        world, steps, levels = self.world, self.world.scenario.steps, self.world.airspace.shape[2]
        east, north = (np.array(cells, int if self.dtype == np.float64 else np.int16) for cells in box)
        altitude_m = world.airspace.altitude_m[:levels].reshape(1, -1, 1, 1).astype(self.dtype)
        # The geometry of users who stand still serves all of a chunk's steps, so a chunk is long and narrow.
        row = self.served * levels
        rows = min(len(north), max(1, CHUNK_VALUES // (min(steps, 25) * row)))
        columns = min(len(east), max(1, CHUNK_VALUES // (min(steps, 25) * row * rows)))
        span = max(1, CHUNK_VALUES // (row * rows * columns))
        maps: Array = None
        for first in range(0, steps, span):
            users, weather = (
                np.moveaxis(series if len(series) == 1 else series[first + 1 : first + span + 1], 0, -1)
                for series in (layouts.users, layouts.weather)
            )
            users, weather = self.users(users)[..., None, None, None], weather[..., None, None, None].astype(self.dtype)
            for west in range(0, len(east), columns):
                for south in range(0, len(north), rows):
                    across, up = slice(west, west + columns), slice(south, south + rows)
                    radio = world.radio(
                        users, weather, east[None, None, across, None], north[None, None, None, up], altitude_m
                    )
                    values = np.moveaxis(measure(radio), -3, -1)
                    if maps is None:
                        maps = np.empty((*values.shape[:-4], steps, len(east), len(north), levels), dtype)
                    maps[..., first : first + span, across, up, :] = values
        return maps.reshape(*maps.shape[:-3], -1)
