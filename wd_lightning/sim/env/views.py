"""A flight as Gymnasium shows it: a lone UAV without an axis for UAVs, and a fleet without NaN."""

from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import spaces

from wd_lightning.errors import UserError
from wd_lightning.missing import AWAY, with_markers
from wd_lightning.sim.allocation import servers
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.observation import observation_space
from wd_lightning.sim.task_measures import task_measures
from wd_lightning.sim.world import World


def marked_space(world: World) -> spaces.Box:
    """(UAVs, values), with room for the marker of a user who is away if users come and go."""
    space = observation_space(world.structure, world.crowd.count, world.crowd.least_cell)
    low = space.low.copy()
    if world.crowd.come_and_go:
        low[:, world.columns.users] = AWAY
    return spaces.Box(low, space.high)


def action_space(world: World, *vehicles: int) -> spaces.Space:
    """Of one UAV, or with a first axis for so many."""
    if world.scenario.flight.continuous:
        return spaces.Box(-1, 1, (*vehicles, world.steering.axes))
    moves = len(world.airspace.moves)
    return spaces.MultiDiscrete(np.full(vehicles, moves)) if vehicles else spaces.Discrete(moves)


def velocities_in(space: spaces.Space, action: Any) -> Array:
    """An action as floats in the shape of a Box. Any other is refused."""
    with suppress(TypeError, ValueError):
        if (velocities := np.array(action, float)).shape == space.shape:
            return velocities
    raise UserError(
        f"action: scenario.flight.actions is continuous, so it should be velocities of shape {space.shape} "
        f"(given: {action!r})"
    )


def spaces_of(world: World) -> tuple[spaces.Box, spaces.Space]:
    """Of the observations and of the actions."""
    if (count := world.formation.count) > 1:
        return marked_space(world), action_space(world, count)
    space = observation_space(world.structure, world.crowd.count, world.crowd.least_cell)
    return spaces.Box(space.low[0], space.high[0]), action_space(world)


def observation_of(flight: Flight) -> Array:
    """(..., values) for a lone UAV, and (..., UAVs, values) for a fleet."""
    if flight.world.formation.count > 1:
        return with_markers(flight.observation(), flight.world.structure)
    return flight.observation()[..., 0, :]


def _service(flight: Flight) -> dict[str, Any]:
    crowd, covered_users = flight.world.crowd, np.add.reduce(flight.covered)
    users = np.maximum(flight.users.present.sum(axis=0), 1) if crowd.come_and_go else crowd.count
    return {"rates_mbps": flight.rates_mbps.T, "covered_users": covered_users, "coverage": covered_users / users}


def info_of(flight: Flight) -> dict[str, Any]:
    """A step's `info`, with the episodes of a batch along the first axis."""
    world, fleet = flight.world, flight.world.formation.count > 1
    info = _service(flight) if world.serves_all else {}
    info |= {name: read(flight) for name, read in task_measures(world).items()}
    if fleet:
        info["weather"] = flight.mean_weather
        info |= {"server": servers(flight.gains).T, "held": flight.held.T.copy(), "aloft": flight.aloft.T.copy()}
    elif world.scenario.connected:
        info["server"] = flight.gains[:, 0].argmax(axis=0)
    else:
        info["weather"] = flight.losses.weather[0]
    vehicles = slice(None) if fleet else 0
    if flight.allowed is not None:
        info["action_mask"] = flight.allowed[:, vehicles].T
    if world.scenario.flight.battery_j:
        info["battery_j"] = flight.battery_j[vehicles].T.copy()
    if world.formation.pads:
        info["landed"] = flight.landed[vehicles].T
    return info
