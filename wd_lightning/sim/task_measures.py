"""What each task is judged by, beside its reward. Both `info` and the scores read these after each step."""

from collections.abc import Callable

import numpy as np

from wd_lightning.sim.arrays import Array
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World


def collected(flight: Flight) -> Array:
    """The share of all the users' data that has been taken so far."""
    return 1 - flight.user_values[0].sum(axis=0) / flight.drawn.user_values[0].sum(axis=0)


def collected_landed(flight: Flight) -> Array:
    """That share once the episode has ended with every UAV on its pad, and otherwise 0."""
    if flight.live.all():
        return np.zeros(flight.live.shape)[()]
    return collected(flight) * (flight.landed.all(axis=0) & ~flight.live)


def mean_age(flight: Flight) -> Array:
    """In steps, over the users who are there."""
    return flight.world.mean(flight.user_values[0], flight.users.present)


def peak_age(flight: Flight) -> Array:
    """In steps, of the oldest update of a user who is there."""
    return np.max(flight.user_values[0] * flight.users.present, axis=0)


def task_measures(world: World) -> dict[str, Callable[[Flight], Array]]:
    """Those of the world's objective, by name. Each gives (...), a number for each episode."""
    objective = world.scenario.reward.objective
    if objective == "collect":
        return {"collected": collected} | ({"collected_landed": collected_landed} if world.formation.pads else {})
    if objective == "freshness":
        return {"mean_age": mean_age, "peak_age": peak_age}
    if objective == "connected":
        return {"outage": lambda flight: flight.outage, "arrived": lambda flight: flight.arrived}
    return {}
