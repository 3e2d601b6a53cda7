"""What the agent is shown, and what the environment declares about it."""

from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from wd_lightning.config.scenario import Scenario
from wd_lightning.map_picture import is_picture
from wd_lightning.missing import NO_SIGNAL_DB
from wd_lightning.sim.airspace import Airspace
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.town import fixed_town, users_height_m
from wd_lightning.structure import Structure, Symmetry


class VehicleState(NamedTuple):
    """What a UAV knows of itself. Each part is (UAVs, ...), or a number."""

    level: Array
    steps_flown: Array
    battery_j: Array
    pad_dx: Array
    """From the UAV to its nearest landing pad, in cells."""
    pad_dy: Array


class Status(NamedTuple):
    """One status value of the observation."""

    low: float
    high: float
    read: Callable[[VehicleState], Array]


def statuses(scenario: Scenario) -> list[Status]:
    """Those that the scenario has, in order: the level, the shares of time and battery left, and the pad's offset."""
    flight, last, shown = scenario.flight, scenario.grid_size - 1, []
    if flight.levels > 1:
        shown.append(Status(0, flight.levels - 1, lambda vehicle: vehicle.level))
    if flight.timed:
        shown.append(Status(0, 1, lambda vehicle: 1 - vehicle.steps_flown / scenario.steps))
    if flight.battery_j:
        shown.append(Status(0, 1, lambda vehicle: np.maximum(vehicle.battery_j, 0) / flight.full_j))
    if flight.landing:
        east, north = ((at - last, at) for at in flight.landing)
        if scenario.fleet.count > 1 or is_picture(scenario.buildings.file):  # the bounds hold for any pad
            east = north = (-last, last)
        shown += [Status(*east, lambda vehicle: vehicle.pad_dx), Status(*north, lambda vehicle: vehicle.pad_dy)]
    return shown


def square_symmetries(moves: Array) -> tuple[Symmetry, ...]:
    """The square's eight, for actions with these changes of x, y and level, (actions, 3)."""
    listed, symmetries = moves.tolist(), []
    for swap, a, b in product((False, True), (1, -1), (1, -1)):
        matrix = ((0, a), (b, 0)) if swap else ((a, 0), (0, b))
        actions = tuple(listed.index([*np.dot(matrix, move[:2]), move[2]]) for move in listed)
        symmetries.append(Symmetry(matrix, actions))
    return tuple(symmetries)


def is_symmetric(scenario: Scenario) -> bool:
    """Whether nothing is tied to a place on the map.

    A storm's first heading is not counted as such: it is hidden, and it changes at every wall. Nor is an objective,
    which sees no place. One town for all episodes is, whether or not the agent has its map.
    """
    given = scenario.users.file or scenario.users.positions_m or scenario.weather.centres or scenario.weather.file
    landmarks = scenario.flight.fenced or scenario.flight.landing or fixed_town(scenario) or scenario.channel.file
    laid_out = scenario.connected or scenario.users.placement == "hexagonal" or scenario.buildings.file
    return not (given or landmarks or laid_out or scenario.own_physics or scenario.layout_seed is not None)


def _declared_objective(scenario: Scenario) -> str | None:
    """An agent's own curves cannot stand for a plug-in, for the tasks, or for a fleet's worst rate."""
    if scenario.fleet.count > 1 and scenario.reward.objective == "worst_rate":
        return "worst_rate"
    if scenario.reward.scheduled or scenario.connected:
        return scenario.reward.objective
    return scenario.reward.plugin


def structure_of(air: Airspace, user_values: int, buildings: Array) -> Structure:
    """What the environment declares, under an objective that keeps so many values for each user.

    `buildings` is the map that the agent is given, as `Structure.buildings` holds it, or None.
    """
    scenario, moves = air.scenario, air.moves
    last, shown = scenario.grid_size - 1, statuses(scenario)
    in_town = scenario.buildings.present or scenario.channel.file
    return Structure(
        low=(0, 0, *(status.low for status in shown)),
        high=(last, last, *(status.high for status in shown)),
        signal_inputs=int(scenario.flight.levels > 1),
        mask_size=len(moves) if air.constrained else 0,
        symmetries=square_symmetries(moves) if is_symmetric(scenario) else (),
        vehicles=scenario.fleet.count,
        user_values=user_values,
        objective=_declared_objective(scenario),
        buildings=buildings,
        altitude=(scenario.flight.altitude_m - users_height_m(scenario)) / scenario.cell_m if in_town else None,
        goal=air.goal,
    )


def observation_space(structure: Structure, users: int, least_user_cell: float = 0.0) -> spaces.Box:
    """(UAVs, values). The signals are gains in dB, and an objective's values have no bounds."""
    columns, grid_size = structure.columns(users), structure.high[0] + 1
    low, high = np.zeros((2, structure.vehicles, columns.allowed.stop), np.float32)
    high[:, columns.position], high[:, columns.users], high[:, columns.allowed] = structure.high[:2], grid_size, 1
    low[:, columns.users], low[:, columns.signals] = least_user_cell, NO_SIGNAL_DB
    low[:, columns.user_values], high[:, columns.user_values] = -np.inf, np.inf
    low[:, columns.status], high[:, columns.status] = structure.low[2:], structure.high[2:]
    return spaces.Box(low, high)
