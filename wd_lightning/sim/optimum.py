"""The best flight of an episode in hindsight, by backward induction over (step, place)."""

from collections.abc import Callable

import numpy as np

from wd_lightning.sim.arrays import Array
from wd_lightning.sim.world import Layouts, Radio, World

CHUNK_VALUES = 500_000
"""Links computed at a time: enough to amortise NumPy's calls, few enough to stay in cache."""
PRICES = (0.25, 0.5, 0.75, 1.0)
"""Energy prices tried for the battery's bound, as shares of the unconstrained return per joule."""


def over_maps(world: World, layouts: Layouts, measure: Callable[[Radio], Array], dtype: type = float) -> Array:
    """(..., steps, places): a measure of the links on arriving at each place, at each step of one episode."""
    grid, _, levels = world.airspace.shape
    steps, count = world.scenario.steps, world.crowd.count
    cells, altitude_m = np.arange(grid), world.airspace.altitude_m[:levels].reshape(1, -1, 1, 1)
    columns = min(grid, max(1, CHUNK_VALUES // (8 * count * grid * levels)))
    span = max(1, CHUNK_VALUES // (count * columns * grid * levels))
    maps: Array = None
    for first in range(0, steps, span):
        users, weather = (
            np.moveaxis(series if len(series) == 1 else series[first + 1 : first + span + 1], 0, -1)
            for series in (layouts.users, layouts.weather)
        )
        users, weather = users[..., None, None, None], weather[..., None, None, None]
        for west in range(0, grid, columns):
            x, y = cells[west : west + columns].reshape(1, 1, -1, 1), cells.reshape(1, 1, 1, -1)
            values = np.moveaxis(measure(world.radio(users, weather, x, y, altitude_m)), -3, -1)
            maps = np.empty((*values.shape[:-4], steps, grid, grid, levels), dtype) if maps is None else maps
            maps[..., first : first + span, west : west + columns, :, :] = values
    return maps.reshape(*maps.shape[:-3], -1)


def utility_maps(world: World, layouts: Layouts) -> Array:
    return over_maps(world, layouts, lambda radio: world.utility(radio.rates_mbps))


class Hindsight:
    """The best flight that keeps to the mask. If the battery can run out, `best_return` is an upper bound.

    The bound lets the UAV overdraw the battery at a price per joule, and refunds what it leaves.
    That can only help it, at any price, so the least return over several prices is still a bound.
    """

    def __init__(self, world: World, layouts: Layouts, utility: Array = None) -> None:
        """`utility` is what arriving at each place earns, (steps, places), if it is not the lone UAV's."""
        self.air, self.scenario, self.start = world.airspace, world.scenario, int(layouts.start)
        self.utility = utility_maps(world, layouts) if utility is None else utility
        self.price = 0.0
        self.values = self.induct(0, self.scenario.steps, self.price)
        self.best_return = float(self.values[0, self.start])
        battery_j = self.scenario.flight.battery_j or np.inf
        if self.air.battery_binds:
            full_flight_j = self.air.energy_j.min() * self.scenario.steps
            for price in np.multiply(PRICES, abs(self.best_return) / full_flight_j):
                bound = float(self.induct(0, self.scenario.steps, price)[0, self.start] + price * battery_j)
                if bound >= self.best_return:
                    break  # the bound is convex in the price
                self.best_return, self.price = bound, price

    def induct(self, first: int, last: int, price: float) -> Array:
        """(last − first + 1, places): the most that can be earned from each step until `last`."""
        air = self.air
        cost = (air.cost + price * air.energy_j)[air.made] if price or air.cost.any() else None
        values = np.empty((last - first + 1, air.x.size))
        values[-1] = np.where(air.steps_home > self.scenario.steps - last, -np.inf, 0)
        for i in reversed(range(last - first)):
            options = (self.utility[first + i] + values[i + 1]).take(air.destination, mode="clip")
            values[i] = (options if cost is None else options - cost).max(axis=0)
            if first + i >= max(1, air.sure_steps) and last == self.scenario.steps:
                values[i] = np.maximum(values[i], values[-1])  # an empty battery ends the flight early
        return values

    def action_values(self, place: int, step: int, later: Array, price: float = 0.0) -> Array:
        """Each action's worth, given the values one step later."""
        there, made = self.air.destination[:, place], self.air.made[:, place]
        return self.utility[step, there] + later[there] - (self.air.cost + price * self.air.energy_j)[made]

    def actions(self) -> list[int]:
        place, actions = self.start, []
        for step in range(self.scenario.steps):
            values = self.action_values(place, step, self.values[step + 1])
            actions.append(int(np.where(self.air.blocked[:, place], -np.inf, values).argmax()))
            place = self.air.destination[actions[-1], place]
        return actions
