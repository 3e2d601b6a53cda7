"""What is measured of a simulated flight besides its reward. A new measure is a row in each of the two tables."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from wd_lightning.evaluation.rollout import UNFINISHED, Controller, Record, rollout
from wd_lightning.sim.best_crossing import unfinished_cost
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.task_measures import task_measures
from wd_lightning.sim.world import World


class StepMeasure(NamedTuple):
    """How a measure is read off a flight after each step, and in which worlds."""

    read: Callable[[Flight], np.ndarray]
    """(episodes,), or (episodes, UAVs), and for a position (episodes, UAVs, 3)."""
    applies: Callable[[World], object] = lambda world: True


def _mean_over_users(flight: Flight, values: np.ndarray) -> np.ndarray:
    return flight.world.mean(values, flight.users.present)


def _jain_index(flight: Flight) -> np.ndarray:
    # J = (mean R)² / mean R², and 1 where nobody has a rate
    mean, square = _mean_over_users(flight, flight.rates_mbps), _mean_over_users(flight, flight.rates_mbps**2)
    return np.divide(mean**2, square, out=np.ones_like(mean), where=square > 0)


def _has_rates(world: World) -> bool:
    return world.serves_all


STEP_MEASURES = {
    "place": StepMeasure(lambda flight: flight.place.T),
    "position": StepMeasure(lambda flight: flight.position.T, lambda world: world.scenario.flight.continuous),
    "rate_mbps": StepMeasure(lambda flight: _mean_over_users(flight, flight.rates_mbps), _has_rates),
    "coverage": StepMeasure(lambda flight: _mean_over_users(flight, flight.covered), _has_rates),
    "fairness": StepMeasure(_jain_index, _has_rates),
    "weather": StepMeasure(lambda flight: flight.mean_weather),
    "battery_j": StepMeasure(lambda flight: flight.battery_j.T, lambda world: world.scenario.flight.battery_j),
    "energy_kj": StepMeasure(lambda flight: flight.energy_j.sum(axis=0) / 1000),
    "held": StepMeasure(lambda flight: flight.held.mean(axis=0), lambda world: world.formation.count > 1),
    "landed": StepMeasure(lambda flight: flight.landed.all(axis=0), lambda world: world.formation.pads),
    "flight_s": StepMeasure(
        lambda flight: flight.step * flight.scenario.step_s, lambda world: world.scenario.connected
    ),
    UNFINISHED: StepMeasure(
        lambda flight: unfinished_cost(flight.world)[flight.place[0]], lambda world: world.scenario.connected
    ),
}


def positions_in(world: World, record: Record) -> np.ndarray:
    """(3, steps, ..., UAVs): x and y in cells, and the level, after each step of a batch or of one episode."""
    if "position" in record.measures:
        return np.moveaxis(record.measures["position"], -1, 0)
    return world.airspace.position_of(record.measures["place"])


def _mean(values: np.ndarray, live: np.ndarray) -> np.ndarray:
    return np.average(values, axis=0, weights=live)


def _last(values: np.ndarray, live: np.ndarray) -> np.ndarray:
    return values[-1]


EPISODE_MEASURES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "rate_mbps": _mean,
    "coverage": _mean,
    "fairness": _mean,
    "held": _mean,
    "energy_kj": lambda values, live: (values * live).sum(axis=0),
    "landed": _last,
    "collected": _last,
    "collected_landed": _last,
    "mean_age": _mean,
    "peak_age": lambda values, live: (values * live).max(axis=0),
    "outage": _mean,
    "arrived": _last,
    "flight_s": _last,
}
"""From the step measure of the same name and `live`, (steps, episodes) each, to (episodes,)."""


def episode_measures(record: Record) -> dict[str, np.ndarray]:
    """(episodes,) for each of those that the record has."""
    taken = record.measures
    return {name: reduce(taken[name], record.live) for name, reduce in EPISODE_MEASURES.items() if name in taken}


def fly(
    world: World, drawn: Realisation, controller: Controller, on_step: Callable[[int], None] | None = None
) -> Record:
    """The `rollout` of a batch of simulated episodes, with all the measures that apply."""
    readers = {name: measure.read for name, measure in STEP_MEASURES.items() if measure.applies(world)}
    readers |= task_measures(world)
    total_mbps, steps_present = np.zeros((2, *drawn.shadowing.shape))

    def measure(flight: Flight, live: np.ndarray) -> dict[str, np.ndarray]:
        counted = live & flight.users.present
        total_mbps[...] += np.where(counted, flight.rates_mbps, 0)
        steps_present[...] += counted
        return {name: read(flight) for name, read in readers.items()}

    record = rollout(Flight(world, drawn), controller, world.scenario.steps, measure, on_step)
    if not _has_rates(world):
        return record
    return record._replace(user_mbps=(total_mbps / np.where(steps_present, steps_present, np.nan)).T)
