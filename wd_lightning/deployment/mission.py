"""Planning a mission on a checkpoint's map, before the flight."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial import KDTree

from wd_lightning.agent.models.belief.forecast import prospect
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import Source, validate
from wd_lightning.deployment.field import Field
from wd_lightning.deployment.route import Limits, Route, Router
from wd_lightning.devices import threads
from wd_lightning.environments import Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.evaluation.evaluate import warn_of_unsensed_changes
from wd_lightning.files import expand, write_files
from wd_lightning.formats.missions import WRITERS, Itinerary, Waypoint
from wd_lightning.sim.users import Crowd
from wd_lightning.survey.episodes import on_lattice
from wd_lightning.survey.site import Site

COVERED_M = 30.0
"""Airspace within this of a logged flight, or within two cells, counts as covered by the logs."""
USUAL_CEILING_M = 120
MOMENTS = 5
"""The map of users who move is the mean of so many moments'."""
LONGEST_HOLD_S = 65_535
"""ArduPilot keeps a waypoint's delay in 16 bits."""


@dataclass
class Mission:
    field: Field
    site: Site
    route: Route
    altitude_m: float
    speed_mps: float
    rewards: np.ndarray
    """(x, y): what the model expects of each cell at that altitude."""
    users_m: np.ndarray

    def itinerary(self) -> Itinerary:
        def corners(west: float, south: float, east: float, north: float) -> list[tuple[float, float]]:
            return [
                self.field.degrees(np.array(at)) for at in ((west, south), (west, north), (east, north), (east, south))
            ]

        stops = zip(self.route.points, self.route.holds_s, strict=True)
        waypoints = [Waypoint(*self.field.degrees(point), int(hold_s)) for point, hold_s in stops]
        # A fence on the area's very edge would be breached by any overshoot.
        area = corners(*[-self.field.cell_m / 2] * 2, *[self.field.side_m + self.field.cell_m / 2] * 2)
        zones = [corners(*zone) for zone in self.field.scenario.flight.no_fly_m]
        return Itinerary(waypoints, self.altitude_m, self.speed_mps, area, zones)

    def uncovered(self) -> list[np.ndarray]:
        """For each leg, points a metre or so apart, which are NaN where the logs cover the ground."""
        if self.site.sample is None:
            return []
        flown, legs = KDTree(self.site.sample[["x", "y", "z"]]), []
        for start, end in zip(self.route.points, self.route.points[1:], strict=False):
            points = np.linspace(start, end, 2 + min(10_000, int(np.hypot(*(end - start)))))
            far = flown.query(np.pad(points, ((0, 0), (0, 1)), constant_values=self.altitude_m))[0] > max(
                COVERED_M, 2 * self.field.cell_m
            )
            legs.append(np.where(far[:, None], points, np.nan))
        return legs

    def summary(self) -> dict[str, Any]:
        """What `plan --json` prints."""
        lengths_m = np.hypot(*np.diff(self.route.points, axis=0).T)
        uncovered = [
            {"leg": leg, "metres": round(length_m * len(far) / len(points)), "from": self.field.degrees(far[0])}
            for leg, (points, length_m) in enumerate(zip(self.uncovered(), lengths_m, strict=False), 1)
            if len(far := points[~np.isnan(points[:, 0])])
        ]
        return {
            "origin_deg": self.site.origin_deg,
            "altitude_m": self.altitude_m,
            "speed_mps": self.speed_mps,
            "length_m": float(lengths_m.sum()),
            "duration_s": float(self.route.duration_s),
            "energy_j": float(self.route.energy_j),
            "waypoints": [waypoint._asdict() for waypoint in self.itinerary().waypoints],
            "uncovered": None if self.site.sample is None else uncovered,
        }

    def save(self, path: str | Path) -> list[Path]:
        """In the format of the suffix, and a picture beside it."""
        from wd_lightning.deployment.picture import mission_figure
        from wd_lightning.reports.style import encode

        path, text = expand(path), writer_for(path)(self.itinerary())
        picture = path.with_suffix(".png")
        write_files(path.parent, {path.name: text.encode(), picture.name: encode(mission_figure(self))})
        return [path, picture]


def writer_for(path: str | Path) -> Any:
    if not (writer := WRITERS.get(Path(path).suffix.lower())):
        raise UserError(f"out: {path} should end in {', '.join(WRITERS)}")
    return writer


def plan(
    ckpt_path: str | Path,
    *configs: Source,
    start: Sequence[float],
    end: Sequence[float] | None = None,
    altitude_m: float | None = None,
    time_s: float | None = None,
    speed_mps: float | None = None,
    **overrides: Any,
) -> Mission:
    """From `start` to `end`, both (lat, lon), with the most expected reward within the time and the battery.

    By default it ends at the landing site or else at the start, flies at the best level, takes an episode's time and
    moves a cell in each step.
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
    altitude_m, rewards = _reward_map(saved, settings, field, users_m, altitude_m)
    saved.warn_if_untrained()
    if altitude_m > USUAL_CEILING_M:
        warnings.warn(f"the mission is {altitude_m:g} m above home; most rules allow {USUAL_CEILING_M}", stacklevel=1)
    limits = Limits(altitude_m, speed_mps, time_s, scenario.flight.battery_j or np.inf)
    route = Router(field, rewards, first, last).best(limits)
    return Mission(field, site, route, altitude_m, speed_mps, rewards.reshape(field.air.shape[:2]), users_m[0])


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
def _reward_map(
    saved: Checkpoint, settings: Settings, field: Field, users_m: np.ndarray, altitude_m: float | None
) -> tuple[float, np.ndarray]:
    """The altitude, given or best, and the reward of each place there."""
    scenario, trained = settings.scenario, saved.settings.scenario
    if settings.model.kind != "belief":
        raise UserError(f"{saved.path}: model.kind {settings.model.kind} has no map to plan a mission on")
    model = saved.policy().in_area_of(saved.task.in_area((0, 0), (scenario.grid_size - 1,) * 2)).model
    assert isinstance(model, BeliefModel)
    learned_m = trained.flight.altitude_m + trained.flight.level_m * np.arange(trained.flight.levels)
    if altitude_m and abs((nearest_m := np.clip(altitude_m, learned_m[0], learned_m[-1])) - altitude_m) > 5:
        instead = f"so the map is that of {nearest_m:g} m"
        warnings.warn(f"altitude_m: the run has not learned of {altitude_m:g} m, {instead}", stacklevel=1)
    allowed_m = scenario.flight.altitude_m + scenario.flight.level_m * np.arange(scenario.flight.levels)
    maps, cells = {}, np.column_stack([field.air.x, field.air.y])
    for height_m in [altitude_m] if altitude_m else allowed_m.tolist():
        level = on_lattice(np.array([0, 0, height_m]), trained)[2:]
        status = np.pad(level, (0, len(model.layout.low) - 2 - len(level)))
        own = torch.tensor(np.hstack([cells, np.tile(status, (len(cells), 1))]), dtype=torch.float32)
        with threads(1):
            moments = [prospect(model, own, torch.tensor(users / scenario.cell_m).float()) for users in users_m]
        maps[round(height_m, 1)] = torch.stack(moments).mean(0).double().numpy()
    best_m = max(maps, key=lambda height_m: maps[height_m][field.air.free.ravel()].max())
    return best_m, maps[best_m]
