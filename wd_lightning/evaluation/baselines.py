"""Flights to compare an agent with. All keep to the zones, the battery and the way home."""

from collections.abc import Sequence

import numpy as np

from wd_lightning.evaluation.flights import Controller
from wd_lightning.evaluation.particle_filter import ParticleFilter
from wd_lightning.sim.airspace import HOVER
from wd_lightning.sim.fleet import Fleet
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.optimum import Hindsight
from wd_lightning.sim.world import World

MPC_HORIZON = 16
MPC_REPLAN = 4


def best_allowed(flight: Flight | Fleet, scores: np.ndarray) -> np.ndarray:
    """`scores`: (actions, episodes), for each UAV of a fleet. Of equal ones the first wins, which is to hover."""
    return (scores if flight.allowed is None else np.where(flight.allowed, scores, -np.inf)).argmax(axis=-2)


def towards(flight: Flight, x: np.ndarray, y: np.ndarray, level: np.ndarray | None = None) -> np.ndarray:
    air = flight.airspace
    there = air.destination[:, flight.place]
    climb = 0 if level is None else 2 * air.shape[0] * np.abs(air.level[there] - level)
    return best_allowed(flight, -((air.x[there] - x) ** 2) - (air.y[there] - y) ** 2 - climb)


def random_pilot(world: World, seeds: Sequence[int]) -> Controller:
    """Each episode has its own random numbers, so its flight does not depend on the batch."""
    count = world.scenario.fleet.count
    shape = (world.scenario.steps, *[count] * (count > 1), len(world.airspace.moves))
    scores = iter(np.stack([np.random.default_rng([seed, 1]).random(shape) for seed in seeds], axis=-1))
    return lambda flight: best_allowed(flight, next(scores))


def hover(flight: Flight | Fleet) -> np.ndarray:
    return best_allowed(
        flight, (np.arange(len(flight.airspace.moves)) == HOVER)[:, None] + 0.0 * flight.x[..., None, :]
    )


def centroid(flight: Flight) -> np.ndarray:
    return towards(flight, *(flight.world.mean(axis, axis) for axis in flight.users[:2]))


def circle(flight: Flight) -> np.ndarray:
    """Around the middle of the area, at a quarter of its side, a cell a step."""
    middle, radius = (flight.scenario.grid_size - 1) / 2, flight.scenario.grid_size / 4
    angle = np.arctan2(flight.y - middle, flight.x - middle) + 1.2 / radius
    return towards(flight, middle + radius * np.cos(angle), middle + radius * np.sin(angle))


def storm_blind_greedy(flight: Flight) -> np.ndarray:
    return best_allowed(flight, flight.preview(see_weather=False))


def storm_aware_greedy(flight: Flight) -> np.ndarray:
    return best_allowed(flight, flight.preview())


def predictive_control(hindsight: Hindsight, horizon: int = MPC_HORIZON) -> list[int]:
    """Plan a few steps ahead with the true physics and future, fly the first of them, and plan again."""
    air, steps = hindsight.air, hindsight.scenario.steps
    place, battery_j, actions = hindsight.start, hindsight.scenario.flight.full_j, []
    replan = MPC_REPLAN if horizon < steps else steps
    for step in range(steps):
        if step % replan == 0:
            values = hindsight.induct(step, min(step + horizon, steps), hindsight.price)
        scores = hindsight.action_values(place, step, values[step % replan + 1], hindsight.price)
        actions.append(int(np.where(air.allowed(place, step, battery_j), scores, -np.inf).argmax()))
        battery_j -= air.energy_j[air.made[actions[-1], place]]
        place = air.destination[actions[-1], place]
    return actions


SIMPLE = {pilot.__name__: pilot for pilot in (hover, centroid, circle, storm_blind_greedy, storm_aware_greedy)}


def available(world: World) -> list[str]:
    """The baselines that mean something in this world. Without constraints, MPC adds nothing to greed."""
    extra = ["particle_filter"] * ParticleFilter.applies(world) + ["mpc"] * world.airspace.constrained
    return ["random", *SIMPLE, *extra, "optimum"]


def causal_pilot(name: str, world: World, seeds: Sequence[int]) -> Controller:
    """A baseline that needs no hindsight."""
    if name == "particle_filter":
        belief = ParticleFilter(world, seeds)
        return lambda flight: best_allowed(flight, belief.action_values(flight))
    return random_pilot(world, seeds) if name == "random" else centroid if name == "k_means" else SIMPLE[name]
