"""Planning a mission on a checkpoint's map, before the flight."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wd_lightning.agent.models.belief.forecast import prospect
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import Source, validate
from wd_lightning.deployment.field import Field
from wd_lightning.deployment.mission import Mission, Missions
from wd_lightning.deployment.route import Limits, Router
from wd_lightning.devices import computing
from wd_lightning.environments import Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.evaluation.conditions import warn_of_unsensed_changes
from wd_lightning.sim.formation import around
from wd_lightning.sim.users import Crowd
from wd_lightning.survey.episodes import on_lattice
from wd_lightning.survey.site import Site

STACKED_M = 10.0
"""A fleet's missions are not in step with each other, so each is this much higher than the one before."""
USUAL_CEILING_M = 120
MOMENTS = 5
"""The map of users who move is the mean of so many moments'."""
LONGEST_HOLD_S = 65_535
"""ArduPilot keeps a waypoint's delay in 16 bits."""


def plan(
    ckpt_path: str | Path,
    *configs: Source,
    start: Sequence[float],
    end: Sequence[float] | None = None,
    altitude_m: float | None = None,
    time_s: float | None = None,
    speed_mps: float | None = None,
    **overrides: Any,
) -> Mission | Missions:
    """From `start` to `end`, both (lat, lon), with the most expected reward within the time and the battery.

    By default it ends at the landing site or else at the start, flies at the best level, takes an episode's time and
    moves a cell in each step. A fleet takes off around the start and lands around the end.
    """
    for name, value in {"altitude_m": altitude_m, "time_s": time_s, "speed_mps": speed_mps}.items():
        if value is not None and not 0 < value <= LONGEST_HOLD_S:
            raise UserError(f"{name}: should be above 0 and at most {LONGEST_HOLD_S:,} (given: {value})")
    saved = Checkpoint(ckpt_path)
    settings = saved.settings_for_field(configs, overrides, ("scenario.",))
    warn_of_unsensed_changes(saved.settings, settings, ("scenario.flight.no_fly_m",))
    site, scenario = saved.site_of(settings), settings.scenario
    speed_mps = speed_mps or scenario.cell_m / scenario.step_s
    time_s = time_s or min(scenario.steps * scenario.step_s, LONGEST_HOLD_S)
    # More steps than it takes to cross the area a few times would only be spent at the best place.
    steps = min(math.ceil(time_s * speed_mps / scenario.cell_m) + 2, 8 * scenario.grid_size)
    timed = validate(Scenario, scenario.model_dump() | {"steps": steps})
    field = Field(timed, site.origin_deg, levels=1, battery_j=None, landing=None)
    first = _clear_point(field, "start", start)
    last = field.centre(field.place(home)) if (home := scenario.flight.landing) else first
    last = last if end is None else _clear_point(field, "end", end)
    users_m = _users(site, settings, saved)
    altitude_m, maps = _reward_maps(saved, settings, field, users_m, altitude_m, first)
    saved.warn_if_untrained()
    missions = Missions()
    for number, (rewards, *ends) in enumerate(
        zip(maps, *(_pads(field, at, len(maps)) for at in (first, last)), strict=True)
    ):
        limits = Limits(altitude_m + STACKED_M * number, speed_mps, time_s, scenario.flight.full_j)
        route, shown = Router(field, rewards, *ends).best(limits), rewards.reshape(field.air.shape[:2])
        missions.append(Mission(field, site, route, limits.altitude_m, speed_mps, shown, users_m[0]))
    if (highest_m := missions[-1].altitude_m) > USUAL_CEILING_M:
        warnings.warn(f"the mission is {highest_m:g} m above home; most rules allow {USUAL_CEILING_M}", stacklevel=1)
    return missions if len(missions) > 1 else missions[0]


def _pads(field: Field, point: np.ndarray, count: int) -> list[np.ndarray]:
    """The point itself, and places around it for the rest of a fleet."""
    cell = field.nearest_cell("start or end", point)
    cells = map(tuple, around(field.air, cell, count).tolist())
    return [point if other == cell else field.centre(field.place(other)) for other in cells]


def _clear_point(field: Field, name: str, fix: Sequence[float]) -> np.ndarray:
    point = field.point(name, fix, field.cell_m / 4)
    for zone in np.flatnonzero(field.in_zone(point)):
        raise UserError(f"{name}: lies in the no-fly zone scenario.flight.no_fly_m[{zone}]")
    return point


def _users(site: Site, settings: Settings, saved: Checkpoint) -> np.ndarray:
    """(moments, users, 2), in metres: the scenario's, or those of the logs unless others are given."""
    scenario = settings.scenario
    if site.sample is not None and scenario.users == saved.settings.scenario.users:
        return np.array([[*site.stations.values(), *site.crowd.values()]])[..., :2]
    crowd = Crowd(scenario)
    seed = stream_seed(0, Stream.EVALUATION) if scenario.layout_seed is None else scenario.layout_seed
    if crowd.given is None and scenario.layout_seed is None:
        warnings.warn(
            "the scenario's users are random, so the mission is for those of eval's first episode", stacklevel=1
        )
    drawn = crowd.draw([np.random.default_rng(seed)])[:, :2, :, 0].swapaxes(1, 2) * scenario.cell_m
    users_m = drawn[np.unique(np.linspace(0, len(drawn) - 1, MOMENTS).astype(int))]
    for point in users_m.reshape(-1, 2) if site.stations else ():
        if (station := site.station_of(None, point)) is not None:
            point[:] = site.stations[station][:2]
    return users_m


@torch.no_grad()
def _reward_maps(
    saved: Checkpoint,
    settings: Settings,
    field: Field,
    users_m: np.ndarray,
    altitude_m: float | None,
    start: np.ndarray,
) -> tuple[float, np.ndarray]:
    """The altitude, given or best, and each UAV's reward at each place there, (UAVs, places)."""
    scenario, trained = settings.scenario, saved.settings.scenario
    if settings.model.kind != "belief":
        raise UserError(f"{saved.path}: model.kind {settings.model.kind} has no map to plan a mission on")
    if (scenario.fleet.count > 1) != (trained.fleet.count > 1):
        raise UserError("scenario.fleet.count: a fleet's checkpoint plans for two or more UAVs, and any other for one")
    task = saved.task.in_area((0, 0), (scenario.grid_size - 1,) * 2).with_vehicles(scenario.fleet.count)
    model, starts = saved.policy().in_area_of(task).model, np.array(_pads(field, start, scenario.fleet.count))
    assert isinstance(model, BeliefModel)
    learned_m = np.array(trained.flight.altitudes_m)
    if altitude_m and abs((nearest_m := np.clip(altitude_m, learned_m[0], learned_m[-1])) - altitude_m) > 5:
        instead = f"so the map is that of {nearest_m:g} m"
        warnings.warn(f"altitude_m: the run has not learned of {altitude_m:g} m, {instead}", stacklevel=1)
    allowed_m = np.array(scenario.flight.altitudes_m)
    maps, cells = {}, np.column_stack([field.air.x, field.air.y])
    for height_m in [altitude_m] if altitude_m else allowed_m.tolist():
        level = on_lattice(np.array([0, 0, height_m]), trained)[2:]
        status = np.pad(level, (0, len(model.layout.low) - 2 - len(level)))
        own = torch.tensor(np.hstack([cells, np.tile(status, (len(cells), 1))]), dtype=torch.float32)
        with computing(1):
            crowds, first = (torch.tensor(part / scenario.cell_m).float() for part in (users_m, starts))
            moments = [prospect(model, own, users, first, torch.tensor(field.air.free.ravel())) for users in crowds]
        maps[round(height_m, 1)] = torch.stack(moments).mean(0).double().numpy()
    best_m = max(maps, key=lambda height_m: maps[height_m][:, field.air.free.ravel()].max())
    return best_m, maps[best_m]
