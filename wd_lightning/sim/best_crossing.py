"""The cheapest way to the goal, exactly, by backward induction over (steps left, place)."""

from functools import lru_cache

import numpy as np

from wd_lightning.sim.arrays import Array
from wd_lightning.sim.realisation import Realisation, UserState
from wd_lightning.sim.world import World

SECTOR_LINKS_AT_ONCE = 4000


def outage_map(world: World, users: UserState, places: Array) -> Array:
    """(places,): the chance of an outage at each of these, among one episode's masts, (sites,)."""
    air, users, outages = world.airspace, users.with_axes(1), []
    size = 1 + SECTOR_LINKS_AT_ONCE // (world.crowd.count * world.scenario.masts.sectors)
    for part in np.split(places, range(size, len(places), size)):
        where = air.x[part], air.y[part], air.altitude_m[part]
        outages.append(world.outage(users, world.losses(users, None, *where), *where))
    return np.concatenate(outages)


@lru_cache(maxsize=2)
def unfinished_cost(world: World) -> Array:
    """(places,): what a score is charged for a flight that ends there: the quickest way on, with the link always out.

    Without it, to wait in good coverage until the time is up would often beat the best way to the goal.
    """
    air = world.airspace
    return (air.cost.max() - world.crossing_reward(1.0)) * air.steps_to_goal


class BestCrossing:
    """One episode's best flight. `best_return` includes any `unfinished_cost`."""

    def __init__(self, world: World, drawn: Realisation) -> None:
        self.air, self.start = world.airspace, int(drawn.start[0])
        values, self.policies = _solve_once(world) if _has_usual_map(world, drawn) else _solve(world, drawn)
        self.best_return = float(values[self.start])

    def actions(self) -> list[int]:
        """One for each of the scenario's steps. Those after the arrival are not flown."""
        place, actions = self.start, []
        for steps_left in range(self.air.scenario.steps, 0, -1):
            actions.append(int(self.policies[min(steps_left, len(self.policies)) - 1][place]))
            place = self.air.destination[actions[-1], place]
        return actions


def _has_usual_map(world: World, drawn: Realisation) -> bool:
    """Whether the episode's outages are those that all of the scenario's have."""
    same_sites = np.array_equal(drawn.positions, world.crowd.given)
    return same_sites and not (world.towns.renewed or world.scenario.channel.shadowing)


@lru_cache(maxsize=2)
def _solve_once(world: World) -> tuple[Array, list[Array]]:
    return _solve(world, world.draw([np.random.default_rng(0)]).select(0))


def _solve(world: World, drawn: Realisation) -> tuple[Array, list[Array]]:
    """The best return from each place, (places,), and each place's best action with 1, 2, ... steps left.

    The list stops where more steps would change nothing.
    """
    air = world.airspace
    rewards = world.crossing_reward(outage_map(world, drawn.users_at(0), np.arange(air.x.size)))
    move_rewards = np.where(air.blocked, -np.inf, rewards[air.destination] - air.cost[air.made])
    values, at_goal, policies = -unfinished_cost(world), air.steps_to_goal == 0, []
    for _ in range(air.scenario.steps):
        # Vₖ₊₁(p) = max over a of r(p′) − cost(a) + Vₖ(p′), where a leads from p to p′; and V = 0 at the goal
        action_values = move_rewards + values.take(air.destination)
        policies.append(action_values.argmax(axis=0).astype(np.int8))
        before, values = values, np.where(at_goal, 0, action_values.max(axis=0))
        if np.array_equal(before, values):
            break
    return values, policies
