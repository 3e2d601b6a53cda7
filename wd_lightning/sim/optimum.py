"""The best flight of an episode in hindsight, by backward induction over (step, place)."""

import numpy as np

from wd_lightning.sim.arrays import Array
from wd_lightning.sim.search import Search
from wd_lightning.sim.world import Layouts, World

PRICES = (0.25, 0.5, 0.75, 1.0)
"""Energy prices tried for the battery's bound, as shares of the unconstrained return per joule."""


class Hindsight:
    """The best flight that keeps to the mask. If the battery can run out, `best_return` is an upper bound.

    The bound lets the UAV overdraw the battery at a price per joule, and refunds what it leaves.
    That can only help it, at any price, so the least return over several prices is still a bound.
    Its tables cover the box of cells that an episode can reach.
    """

    def __init__(self, world: World, layouts: Layouts, utility: Array = None) -> None:
        """`utility` is what arriving at each place earns, (steps, places), if it is not the lone UAV's."""
        self.air, self.scenario, self.start = world.airspace, world.scenario, int(layouts.start)
        air, steps = self.air, self.scenario.steps
        east, north = (
            range(max(0, at - steps), min(air.shape[0], at + steps + 1))
            for at in (air.x[self.start], air.y[self.start])
        )
        self.places = np.arange(air.x.size).reshape(air.shape)[east.start : east.stop, north.start : north.stop].ravel()
        self.number = np.zeros(air.x.size, np.intp)
        """Of each place, in the box. A move out of it would come after the last step."""
        self.number[self.places] = np.arange(len(self.places))
        if utility is None:
            self.utility = Search(world).utilities(layouts, (east, north))
        else:
            self.utility = utility.take(self.places, 1)
        self.price = 0.0
        self.values = self.induct(0, steps, self.price)
        self.best_return = float(self.values[0, self.number[self.start]])
        battery_j = self.scenario.flight.full_j
        if self.air.battery_binds:
            full_flight_j = self.air.energy_j.min() * self.scenario.steps
            for price in np.multiply(PRICES, abs(self.best_return) / full_flight_j):
                bound = float(
                    self.induct(0, self.scenario.steps, price)[0, self.number[self.start]] + price * battery_j
                )
                if bound >= self.best_return:
                    break  # the bound is convex in the price
                self.best_return, self.price = bound, price

    def induct(self, first: int, last: int, price: float) -> Array:
        """(last − first + 1, places): the most that can be earned from each step until `last`."""
        air, places = self.air, self.places
        cost = (air.cost + price * air.energy_j)[air.made.take(places, 1)] if price or air.cost.any() else None
        values, destination = np.empty((last - first + 1, len(places))), self.number[air.destination.take(places, 1)]
        values[-1] = np.where(air.steps_home[places] > self.scenario.steps - last, -np.inf, 0)
        for i in reversed(range(last - first)):
            options = (self.utility[first + i] + values[i + 1]).take(destination, mode="clip")
            values[i] = (options if cost is None else options - cost).max(axis=0)
            if first + i >= max(1, air.sure_steps) and last == self.scenario.steps:
                values[i] = np.maximum(values[i], values[-1])  # an empty battery ends the flight early
        return values

    def action_values(self, place: int, step: int, later: Array, price: float = 0.0) -> Array:
        """Each action's worth, given the values one step later."""
        there, made = self.number[self.air.destination[:, place]], self.air.made[:, place]
        return self.utility[step, there] + later[there] - (self.air.cost + price * self.air.energy_j)[made]

    def actions(self) -> list[int]:
        place, actions = self.start, []
        for step in range(self.scenario.steps):
            values = self.action_values(place, step, self.values[step + 1])
            actions.append(int(np.where(self.air.blocked[:, place], -np.inf, values).argmax()))
            place = self.air.destination[actions[-1], place]
        return actions
