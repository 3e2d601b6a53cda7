"""A policy that flies from GPS: a time, a fix, users and gains in, and the next waypoint out."""

import math
import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import compress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import torch

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.settings import settings_for_field
from wd_lightning.config.names import in_full
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import lookup, stack
from wd_lightning.devices import threads
from wd_lightning.errors import UserError
from wd_lightning.evaluation.conditions import warn_of_unsensed_changes
from wd_lightning.field.pilot.places import SAG_M, Places
from wd_lightning.field.safety.energy import climb_j, descent_j, reserve_j
from wd_lightning.field.safety.field import Field
from wd_lightning.field.safety.flown_ground import SAME_HEIGHT_M
from wd_lightning.field.safety.zone_settings import with_runs_zones
from wd_lightning.field.survey.episodes import on_lattice
from wd_lightning.formats.logs import LOUDEST_DB
from wd_lightning.sim.airspace import HOVER
from wd_lightning.sim.geofence import ZONE_SETTINGS
from wd_lightning.sim.observation import VehicleState, statuses

Fix = tuple[float, float, float]
"""Latitude, longitude and metres above home."""
STRAY = 0.1
"""A fix may lie outside the area by this share of its side, or by two cells."""
HEADROOM_M = 100.0
"""Nor may it lie further than this above the highest level."""
EARLY = 0.25
"""A call that comes within this share of a step before the next is due counts as that one."""
LATEST_STEPS = 5
"""A message may be this late. An earlier time is of a clock that was set back."""
ADJUSTABLE = (
    "scenario.origin_deg",
    "scenario.grid_size",
    "scenario.steps",
    "scenario.flight.",
    "scenario.buildings.",
    "mission.",
    "planner.",
)


class Pilot:
    """It decides once in each `scenario.step_s`. Calls in between add their gains, and get the same waypoint."""

    def __init__(self, saved: Checkpoint, settings: Settings, altitude_given: bool = False) -> None:
        self.site, scenario, trained = saved.site_of(settings), settings.scenario, saved.settings.scenario
        policy = saved.policy(settings)
        if not (saved.task.structure and policy.model.any_users):
            raise UserError(f"{saved.path}: a pilot needs the default agent, not model.kind {settings.model.kind}")
        if saved.task.vehicles > 1:
            raise UserError(f"{saved.path}: load_pilot flies one UAV. For a fleet, use `plan`, or load_policy in cells")
        shown = {"battery_j": None, "landing": None} if saved.settings.logs.files else {}
        self.status = statuses(scenario.model_copy(update={"flight": scenario.flight.model_copy(update=shown)}))
        if scenario.flight.levels != trained.flight.levels or len(self.status) != saved.task.structure.status_size:
            raise UserError("scenario.flight: the levels, and having a battery or a landing site, must be as trained")
        warn_of_unsensed_changes(saved.settings, settings, ZONE_SETTINGS)
        self.scenario, self.reserve_j = scenario, reserve_j(settings)
        self.field = Field(settings, self.site, altitude_given, on_cells=True)
        self.field.require_flown_so_low(scenario.flight.altitude_m, trained.flight.altitude_m)
        self.places = Places(self.field)
        self.air = self.places.air
        self.policy = policy.in_area_of(self.field.task_here(saved.task))
        self.told_level: int | None = None
        self._tell_policy(0)
        saved.warn_if_untrained()
        self.reset()

    def reset(self) -> None:
        """Begin a new flight."""
        self.memory = self.policy.blank_memory(1)
        self.seated: list[str] = []
        """The users in that memory, in their order."""
        self.began_s: float | None = None
        self.waypoint: Fix | None = None
        self.goal = 0
        """The place of that waypoint."""
        self.steps = self.decided_step = -1
        self.battery_j, self.spending_j = self.scenario.flight.full_j, 0.0
        """What is left of the battery, and what the step under way takes."""
        self.altitude_m = self.scenario.flight.altitude_m
        """That of the last fix."""
        self.over_open_ground = True
        """Whether a descent from the last fix would keep clear of the buildings."""
        self.users: dict[str, Any] = dict.fromkeys(self.site.stations)
        self.heard: dict[str, list[float]] = defaultdict(list)

    def step(
        self,
        time_s: float,
        fix: Sequence[float] | None,
        users: Mapping[str, Sequence[float] | None] | None = None,
        gains_db: Mapping[str, float | None] | None = None,
        battery_j: float | None = None,
    ) -> Fix:
        """The next waypoint. With no `fix` it is the last one again, while the clock and the battery run on.

        Args:
            time_s: on any clock.
            fix: latitude, longitude and metres above home.
            users: the (lat, lon) of all who are there, by name. With None they are as they were.
            gains_db: what has been measured since the last call, by the user's name.
            battery_j: what is left. It replaces the pilot's own estimate, which starts from a full battery. Both are
                less any climb that is still to come, or that came before the first fix.
        """
        if not (isinstance(time_s, Real) and math.isfinite(time_s)):
            raise UserError(f"time_s: should be a number of seconds (given: {time_s!r})")
        for name, given in {"users": users, "gains_db": gains_db}.items():
            if not isinstance(given, Mapping | None):
                raise UserError(f"{name}: should be a mapping from each user's name (given: {given!r:.60})")
        self._take_in(users, gains_db or {})
        if fix is not None and any(value is None or math.isnan(value) for value in fix[:2]):
            fix = None
        elif fix is not None and tuple(fix[:2]) == (0, 0) and np.abs(self.site.origin_deg).max() > 1:
            fix = None  # receivers write 0, 0 while they have none
        lowest_m = self.scenario.flight.altitude_m
        if self.began_s is None:
            if fix is None:
                raise UserError("fix: the first step of a flight needs one")
            point = self._point(fix)  # a first fix that is refused does not begin the flight
            if self._altitude_m(fix) < lowest_m - SAME_HEIGHT_M:
                self.places.require_open_ground("fix", point, self._altitude_m(fix))
            if self.field.roofs and self.scenario.flight.battery_j and self.scenario.flight.landing is None:
                self.places.require_way_down(point)
            self.battery_j -= climb_j(max(self._altitude_m(fix), lowest_m))
        self._advance_clock(time_s)
        if fix is not None:
            self.altitude_m = self._altitude_m(fix)
        is_climbing = self.altitude_m < lowest_m - SAME_HEIGHT_M
        if battery_j is not None and math.isfinite(battery_j):
            self.battery_j = battery_j - (climb_j(lowest_m - self.altitude_m) if is_climbing else 0.0)
        if fix is not None:
            self._steer(self._point(fix), is_climbing)
        if self.waypoint is None:
            raise UserError("fix: the first step of a flight needs one")
        return self.waypoint

    def _steer(self, point: np.ndarray, is_climbing: bool) -> None:
        """Choose the waypoint for an aircraft at this point, and at the altitude of the last fix."""
        roofs = self.field.roofs
        self.over_open_ground = roofs.clear(shapely.Point(point), -math.inf)
        if is_climbing:  # nothing is known to be clear below the lowest level
            self.goal = self.places.nearest(point, 0)
            self.waypoint = *self.field.degrees(point), self.scenario.flight.altitude_m
            return
        self.goal = self._next_goal(point)
        end, end_m = self.places.centre(self.goal), float(self.air.altitude_m[self.goal])
        # Between two levels, the leg may pass a roof that only the upper one clears. It then climbs first.
        if self.altitude_m < end_m - SAG_M and not roofs.clear(shapely.LineString([point, end]), self.altitude_m):
            end = point
        self.waypoint = *self.field.degrees(end), end_m

    @property
    def must_land(self) -> bool:
        """Whether to descend now. No waypoint is on the ground.

        It is true once another step would leave too little for the descent and the reserve. With a landing site, it is
        also true once the time is spent. Over or beside a building it waits until the waypoints have led to open
        ground, or until the reserve too is spent.
        """
        is_empty = self._spare_j(self.altitude_m) + self.reserve_j < 0
        return self._landing_is_due() and bool(self.over_open_ground or is_empty)

    def _landing_is_due(self) -> bool:
        out_of_time = self.scenario.flight.landing is not None and self.steps >= self.scenario.steps
        highest_m = max(self.altitude_m, self.waypoint[2] if self.waypoint else 0)
        return out_of_time or bool(self._spare_j(highest_m) < self.air.energy_j.max())

    def _spare_j(self, altitude_m: Any) -> Any:
        """What may still be spent in flight, before a descent from these altitudes."""
        return self.battery_j - self.reserve_j - descent_j(altitude_m)

    def _advance_clock(self, time_s: float) -> None:
        """Count the steps that have passed, and pay for them. A clock that was set back goes on from there."""
        step_s, hover_j = self.scenario.step_s, float(self.air.energy_j[HOVER])
        if self.began_s is None or time_s < self.began_s + (self.steps - LATEST_STEPS) * step_s:
            self.began_s = time_s - (self.steps + 1) * step_s
        if (passed := math.floor((time_s - self.began_s) / step_s + EARLY) - self.steps) > 0:
            # The last move took one step, and the aircraft has hovered at its waypoint since.
            self.battery_j -= self.spending_j + (passed - 1) * hover_j
            self.steps, self.spending_j = self.steps + passed, hover_j

    def _point(self, fix: Sequence[float]) -> np.ndarray:
        return self.field.point("fix", fix, max(STRAY * self.field.side_m, 2 * self.field.cell_m))

    def _altitude_m(self, fix: Sequence[float]) -> float:
        """A fix that has none is taken to be at the last waypoint's."""
        if len(fix) > 2 and fix[2] is not None and math.isfinite(fix[2]):
            if fix[2] > self.scenario.flight.altitudes_m[-1] + HEADROOM_M:
                raise UserError(
                    f"fix: {fix[2]:g} m is far above the highest level. Give metres above home, not the sea"
                )
            return float(fix[2])
        return self.waypoint[2] if self.waypoint else self.scenario.flight.altitude_m

    def _next_goal(self, point: np.ndarray) -> int:
        """The place to fly to: that of the policy's move or, if the leg to it is not clear, the nearest open one."""
        level = float(on_lattice(np.array([0, 0, self.altitude_m]), self.scenario)[2:].sum())
        goal, passed = self.goal, self.steps - self.decided_step
        if passed:
            self.decided_step = self.steps
            goal = self._move(point, level, passed)
        return goal if self.places.is_clear(point, round(level), goal) else self.places.nearest(point, round(level))

    def _tell_policy(self, level: int) -> None:
        """Give it the moves that are closed on a level, so that it plans the way round."""
        if level != self.told_level and (radio_map := self.policy.radio_map) and not self.air.open.all():
            closed = self.air.blocked.T.reshape(*self.air.shape, -1)[:, :, level]
            radio_map.tell_closed_moves(torch.from_numpy(closed))
        self.told_level = level

    def _take_in(self, users: Mapping[str, Any] | None, gains_db: Mapping[str, float | None]) -> None:
        if users is not None:  # a position that is missing is the last one known
            self.users = {str(name): self.users.get(str(name)) if at is None else at for name, at in users.items()}
        for name, gain_db in gains_db.items():
            if not isinstance(gain_db, Real | None):
                raise UserError(f"gains_db[{name!r}]: should be a number (given: {gain_db!r:.60})")
            user = str(name) if str(name) in self.users else self.site.station_named(str(name))
            if user not in self.users and users is None and self.users:
                known = ", ".join(self.users)
                warnings.warn(
                    f"gains_db[{name!r}]: is of no known user, and is left out; there are {known}", stacklevel=1
                )
            elif user is not None and gain_db is not None and abs(gain_db) < LOUDEST_DB:
                self.heard[user].append(float(gain_db))

    def _links(self) -> np.ndarray:
        """(users, 3): x and y in cells, and the mean gain since the last decision. The memory is put in their order."""
        try:
            fixes = np.array([(np.nan,) * 2 if at is None else at[:2] for at in self.users.values()], float)
            points = self.field.map.metres(*fixes.reshape(len(self.users), 2).T).T
        except (TypeError, ValueError):
            raise UserError("users: each should be a latitude and a longitude") from None
        links = []
        for name, point in zip(self.users, points, strict=True):
            if (station := self.site.station_of(name, point) if self.site.stations else None) is not None:
                point = self.site.stations[station][:2]
            elif np.abs(point).max() > 10 * self.field.side_m:
                raise UserError(f"users[{name!r}]: {self.users[name]} is far outside the area")
            gains = self.heard.get(name)
            links.append((*point, sum(gains) / len(gains) if gains else np.nan))
        self.heard.clear()
        found = np.reshape(links, (-1, 3)) / [self.field.cell_m, self.field.cell_m, 1]
        is_placed = ~np.isnan(found[:, 0] + found[:, 1])
        if (placed := list(compress(self.users, is_placed))) and placed != self.seated:
            numbers = {name: number for number, name in enumerate(self.seated)}
            self.memory = self.policy.reseat(self.memory, [numbers.get(name, -1) for name in placed])
            self.seated = placed
        return found[is_placed]

    def _move(self, point: np.ndarray, level: float, passed: int) -> int:
        """The place that the policy's move leads to. From a closed place, it is first the nearest open one."""
        if passed > 1:
            self.memory = self.policy.wait(self.memory, passed - 1)
        air, own = self.air, self.places.own(point, round(level))
        place = self.places.nearest(point, round(level)) if own is None else own
        self._tell_policy(int(air.level[place]))
        spare_j = self._spare_j(air.altitude_m[air.destination[:, place]])
        allowed, links = air.allowed(place, min(self.steps, self.scenario.steps - 1), spare_j), self._links()
        if not allowed.any():  # late, or out of energy: the quickest way home is all that is left
            allowed = np.arange(len(allowed)) == air.steps_home_after(place).argmin()
        action = int(allowed.argmax())
        if len(links):
            action = self._decide(point, level, place, allowed, links)
        if own is None:
            action = HOVER
        elif self.field.roofs and self._needs_open_ground(int(air.destination[action, place])):
            action = self.places.action_to_open_ground(place)
        self.spending_j = float(air.energy_j[air.made[action, place]])
        return int(air.destination[action, place])

    def _needs_open_ground(self, goal: int) -> bool:
        """Whether to make for a place to land, and not for the goal. The mask keeps a landing site in reach."""
        if self._landing_is_due():
            return True
        if self.scenario.flight.landing is not None or not self.scenario.flight.battery_j:
            return False
        # This step, the way from the goal, and the step that `must_land` keeps in hand.
        needed_j = self.places.ways_down[1][goal] + 2 * self.air.energy_j.max()
        return bool(self._spare_j(self.air.altitude_m[goal]) < needed_j)

    @torch.inference_mode()
    def _decide(self, point: np.ndarray, level: float, place: int, allowed: np.ndarray, links: np.ndarray) -> int:
        air, structure = self.air, self.policy.task.structure
        assert structure
        (pad_x, pad_y), flown = self.scenario.flight.landing or (0, 0), min(self.steps, self.scenario.steps)
        battery_j = self._spare_j(self.scenario.flight.altitude_m)
        vehicle = VehicleState(air.level[place], flown, battery_j, pad_x - air.x[place], pad_y - air.y[place])
        columns = structure.columns(len(links))
        observation = np.empty(columns.allowed.stop, np.float32)
        observation[columns.position] = (point / self.field.cell_m).clip(0, air.shape[0] - 1)
        observation[columns.users], observation[columns.signals] = links[:, :2].ravel(), links[:, 2]
        observation[columns.status] = [status.read(vehicle) for status in self.status]
        observation[columns.status][: structure.signal_inputs] = level
        observation[columns.allowed] = allowed[: structure.mask_size]
        with threads(1):
            state = self.policy.observe(observation[None], self.memory)
            self.memory = self.policy.model.remember(state)
            return int(self.policy.decide(state, self.policy.plans, torch.from_numpy(allowed)[None]))


def load_pilot(path: str | Path, **overrides: Any) -> Pilot:
    """The pilot of a checkpoint, a run folder or a pretrained policy.

    `overrides` may set the origin, the area's size, the steps, scenario.flight.*, scenario.buildings.*, mission.*
    and planner.*.
    """
    saved, given = Checkpoint(path), in_full(overrides)
    settings = with_runs_zones(saved, settings_for_field(saved, [], overrides, ADJUSTABLE), [given])
    if saved.task.structure and saved.task.structure.user_values:
        raise UserError(f"{saved.path}: a pilot cannot measure the users' values that this agent's objective keeps")
    if saved.settings.scenario.connected:
        raise UserError(
            f"{saved.path}: a pilot does not fly to a goal, as the objective connected asks. "
            "For a way that keeps the link, use `plan` with a run of `fit --logs`"
        )
    return Pilot(saved, settings, altitude_given=lookup(stack([given]), "scenario.flight.altitude_m") is not None)
