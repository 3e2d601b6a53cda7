"""One UAV's best flight of an episode in hindsight, by backward induction over (step, place)."""

import numpy as np

from wd_lightning.sim.airspace import Airspace
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.best_crossing import BestCrossing
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.reward_maps import Box, RewardMaps
from wd_lightning.sim.world import World

PRICES = (0.25, 0.5, 0.75, 1.0)
"""Energy prices tried for the battery's bound, as shares of the unconstrained return per joule."""


def has_optimum(world: World) -> bool:
    """Whether (step, place) is the whole state: there is one UAV, and the objective keeps no values."""
    return world.formation.count == 1 and not world.objective.user_values


def hindsight_of(world: World, drawn: Realisation) -> "Hindsight | BestCrossing":
    """The best flight of one episode, in a world that `has_optimum`."""
    return BestCrossing(world, drawn) if world.scenario.connected else Hindsight.of(world, drawn)


def reachable_box(air: Airspace, start: int) -> Box:
    """The cells within an episode's steps of a place."""
    steps, side = air.scenario.steps, air.shape[0]
    east, north = (range(max(0, at - steps), min(side, at + steps + 1)) for at in (air.x[start], air.y[start]))
    return east, north


def places_in(air: Airspace, box: Box) -> Array:
    """(places,): those of a box, on all levels, in the order of its maps."""
    east, north = box
    return np.arange(air.x.size).reshape(air.shape)[east.start : east.stop, north.start : north.stop].ravel()


class Hindsight:
    """The best flight that keeps to the mask. If the battery can run out, `best_return` is an upper bound.

    The bound lets the UAV overdraw the battery at a price per joule, and refunds what it leaves: a Lagrangian
    relaxation. That can only help it, at any price, so the least return over several prices is still a bound.
    """

    def __init__(self, air: Airspace, start: int, rewards: Array) -> None:
        """`rewards`, (steps, places), is what arriving at each place of the start's `reachable_box` earns."""
        self.air, self.start, self.rewards, self.steps = air, start, rewards, air.scenario.steps
        self.places = places_in(air, reachable_box(air, start))
        self.column = np.zeros(air.x.size, np.intp)
        """Of each place, in the box's tables. A move out of the box would come after the last step."""
        self.column[self.places] = np.arange(len(self.places))
        self.price = 0.0
        self.values = self._induct(0, self.steps, self.price)
        self.best_return = float(self.values[0, self.column[start]])
        if air.battery_binds:
            self._price_energy()

    @staticmethod
    def of(world: World, drawn: Realisation) -> "Hindsight":
        """For one episode of a world that `has_optimum`, and no goal."""
        start = int(drawn.start[0])
        return Hindsight(world.airspace, start, RewardMaps(world).rewards(drawn, reachable_box(world.airspace, start)))

    def _price_energy(self) -> None:
        least_flight_j = self.air.energy_j.min() * self.steps
        for price in np.multiply(PRICES, abs(self.best_return) / least_flight_j):
            values = self._induct(0, self.steps, price)
            # bound = max over flights of (return − price · energy) + price · battery
            bound = float(values[0, self.column[self.start]] + price * self.air.scenario.flight.full_j)
            if bound >= self.best_return:
                break  # the bound is convex in the price
            self.best_return, self.price, self.values = bound, price, values

    def _induct(self, first: int, last: int, price: float) -> Array:
        """V, (last − first + 1, places): the most that can be earned from each step until `last`."""
        air, places = self.air, self.places
        move_cost = air.cost + price * air.energy_j
        cost = move_cost[air.made.take(places, 1)] if move_cost.any() else None
        destination = self.column[air.destination.take(places, 1)]
        values = np.empty((last - first + 1, len(places)))
        values[-1] = np.where(air.steps_home[places] > self.steps - last, -np.inf, 0)
        for i in reversed(range(last - first)):
            # Vₜ(p) = max over a of rₜ(p′) − cost(p, a) + Vₜ₊₁(p′), where a leads from p to p′
            action_values = (self.rewards[first + i] + values[i + 1]).take(destination, mode="clip")
            if cost is not None:
                action_values -= cost
            values[i] = action_values.max(axis=0)
            if first + i >= max(1, air.sure_steps) and last == self.steps:
                values[i] = np.maximum(values[i], values[-1])  # an empty battery ends the flight early
        return values

    def actions(self, horizon: int | None = None, replan_every: int = 1) -> list[int]:
        """A flight that is greedy in the values, within the mask. It earns `best_return` unless that is a bound.

        With a `horizon` shorter than the episode, the values look only so many steps ahead, and are worked out anew
        after every `replan_every` steps.
        """
        air, move_cost = self.air, self.air.cost + self.price * self.air.energy_j
        place, battery_j, actions = self.start, air.scenario.flight.full_j, []
        values, first = self.values, 0
        for step in range(self.steps):
            if horizon and horizon < self.steps and step % replan_every == 0:
                values, first = self._induct(step, min(step + horizon, self.steps), self.price), step
            there, made = self.column[air.destination[:, place]], air.made[:, place]
            action_values = self.rewards[step, there] + values[step - first + 1, there] - move_cost[made]
            if air.constrained:
                action_values = np.where(air.allowed(place, step, battery_j), action_values, -np.inf)
            actions.append(action := int(action_values.argmax()))
            place, battery_j = air.destination[action, place], battery_j - air.energy_j[made[action]]
        return actions
