"""Planning a mission on a checkpoint's map, before the flight."""

import math
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.settings import settings_for_field
from wd_lightning.config.names import in_full
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Source, lookup, stack
from wd_lightning.errors import UserError
from wd_lightning.evaluation.conditions import warn_of_unsensed_changes
from wd_lightning.field.missions.connected import LinkKeeper
from wd_lightning.field.missions.fence import fence_around
from wd_lightning.field.missions.link_map import LinkMap
from wd_lightning.field.missions.mission import Mission, Missions
from wd_lightning.field.missions.reward_maps import ExpectedRewards
from wd_lightning.field.missions.route import Limits, Router
from wd_lightning.field.missions.text import verdict_on_link
from wd_lightning.field.safety.energy import climb_j, descent_j, reserve_j
from wd_lightning.field.safety.field import Field
from wd_lightning.field.safety.obstacles import Obstacles
from wd_lightning.field.safety.zone_settings import with_runs_zones
from wd_lightning.field.survey.masts import LOWEST_MAST_M
from wd_lightning.formats.missions import FEWEST_FENCE_CORNERS, PX4_FASTEST_MPS
from wd_lightning.inputs import input_files
from wd_lightning.objectives import BUILT_IN
from wd_lightning.sim.formation import around
from wd_lightning.sim.geofence import ZONE_SETTINGS, closed_cells

STACKED_M = 10.0
"""A fleet's missions are not in step with each other, so each is this much higher than the one before."""
USUAL_CEILING_M = 120
LONGEST_HOLD_S = 65_535
"""ArduPilot keeps a waypoint's delay in 16 bits."""
ADJUSTABLE = ("scenario.", "mission.", "logs.hole_db")
OF_THE_LINK = ("scenario.reward.objective", "scenario.reward.outage_weight")
"""A mission that keeps the link reads these itself, whatever the run has learned to earn."""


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
    """Plan the mission with the most expected reward, within the time and the battery.

    With `scenario.reward.objective` connected, it is the way from the start to the end that best keeps the link to the
    stations of the run's logs. The link counts as lost under `logs.hole_db`.

    Args:
        ckpt_path: a checkpoint, a run folder or a pretrained policy's name.
        configs, overrides: `scenario` and `mission` settings, and `logs.hole_db`.
        start: (lat, lon) of the take-off. A fleet takes off around it.
        end: (lat, lon) of the landing; by default the scenario's landing site, or else the start.
        altitude_m: above the start; by default that of the best level.
        time_s: at that altitude; by default an episode's, and with connected as long as it takes.
        speed_mps: by default a cell in each step.
    """
    for name, value in {"altitude_m": altitude_m, "time_s": time_s, "speed_mps": speed_mps}.items():
        if value is not None and not 0 < value <= LONGEST_HOLD_S:
            raise UserError(f"{name}: should be above 0 and at most {LONGEST_HOLD_S:,} (given: {value})")
    saved, sources = Checkpoint(ckpt_path), [*configs, in_full(overrides)]
    settings = settings_for_field(saved, configs, overrides, ADJUSTABLE)
    links, settings = _links_to_keep(saved, settings), with_runs_zones(saved, settings, sources)
    warn_of_unsensed_changes(saved.settings, settings, (*ZONE_SETTINGS, *(OF_THE_LINK if links else ())))
    # A run's own config.yaml repeats the altitude that came from its logs, which is not the user's word.
    scenario, named = settings.scenario, lookup(stack(sources[-1:]), "scenario.flight.altitude_m") is not None
    levels_given = named or scenario.flight.altitude_m != saved.settings.scenario.flight.altitude_m
    field = Field(settings, saved.site_of(settings), altitude_given=bool(altitude_m) or levels_given)
    if scenario.users.file and not (saved.settings.logs.files and scenario.users == saved.settings.scenario.users):
        field.add_masts_of(scenario.users)

    first = last = field.point("start", start, field.cell_m / 4)
    if end is not None:
        last = field.point("end", end, field.cell_m / 4)
    elif scenario.flight.landing:
        last = np.multiply(scenario.flight.landing, field.cell_m)
    if links and np.hypot(*(last - first)) < 1:
        raise UserError("end: a mission that keeps the link flies from its start to another place; give --end LAT,LON")
    inputs = input_files([*sources, settings.tree()], [saved.path])
    planner = Planner(saved, settings, field, np.array([first, last]), inputs, links)
    speed_mps = speed_mps or scenario.cell_m / scenario.step_s
    time_s = time_s or (LONGEST_HOLD_S if links else min(scenario.steps * scenario.step_s, LONGEST_HOLD_S))

    # A height that the user gives is above the start, and the run's own are above the home of its logs.
    take_off_m = field.terrain_at(first)
    if altitude_m:
        heights_m = [altitude_m + take_off_m]
    else:
        heights_m = [level_m + (take_off_m if levels_given else 0) for level_m in scenario.flight.altitudes_m]
    options, refusals = [], []
    for height_m in heights_m:
        try:
            options.append(planner.missions(height_m, speed_mps, time_s))
        except UserError as refusal:
            refusals.append(refusal)
    if not options:
        raise refusals[-1]
    missions = max(options, key=lambda missions: sum(mission.merit for mission in missions))
    if links:
        _warn_of_outage(missions[0])
    else:
        saved.warn_if_untrained()
    _warn_of_limits(missions)
    return missions if len(missions) > 1 else missions[0]


def _links_to_keep(saved: Checkpoint, settings: Settings) -> LinkMap | None:
    """Their map, if that is the objective. An objective that no mission can follow is refused."""
    reward = settings.scenario.reward
    if settings.scenario.connected:
        return LinkMap(saved, settings)
    if saved.settings.scenario.connected and not saved.settings.logs.files:
        raise UserError(f"scenario.reward.objective: {saved.path} has learned connected, and no {reward.objective}")
    if BUILT_IN[reward.objective].user_values or (saved.task.structure and saved.task.structure.user_values):
        raise UserError(
            "scenario.reward: this objective depends on values that each user keeps, such as its data left or its age, "
            "and a mission is fixed before the flight. To fly by them, give them to load_policy at each step"
        )
    if settings.logs.hole_db != saved.settings.logs.hole_db:
        raise UserError("logs.hole_db: applies to a mission only with --scenario.reward.objective connected")
    return None


class Planner:
    """The missions from one start to one end, at any height."""

    def __init__(
        self,
        saved: Checkpoint,
        settings: Settings,
        field: Field,
        ends: np.ndarray,
        inputs: list[Path],
        links: LinkMap | None,
    ) -> None:
        """
        Args:
            saved, settings, field: the run, and where it is to fly.
            ends: (2, 2), the start and the end, in metres.
            inputs: files that no mission may replace.
            links: those to keep, in place of earning the run's reward.
        """
        self.settings, self.field, self.inputs = settings, field, inputs
        self.lowest_level_m = saved.settings.scenario.flight.altitude_m
        self._require_clear_to_ground(start=ends[0], end=ends[1])
        open_cells = ~closed_cells(field.geofence.closed, field.scenario, field.clearance_m)
        self.pads = np.stack([self._pads(point, open_cells) for point in ends], axis=1)
        """(UAVs, 2, 2): each one's start and end."""
        self.fence = fence_around(field, ends[0])
        self.objective: LinkKeeper | ExpectedRewards
        if links:
            self.objective = LinkKeeper(links, settings, self.fence.inclusion)
        else:
            self.objective = ExpectedRewards(saved, settings, field, self.pads[:, 0], open_cells)

    def _require_clear_to_ground(self, **points: np.ndarray) -> None:
        """The climb and the descent pass the masts and the buildings that the route flies over."""
        field = self.field
        everywhere = [*field.zones(), *field.roofs.obstacles(-math.inf), *field.unflown(math.inf)]
        for name, point in points.items():
            masts = field.masts(field.terrain_at(point) + LOWEST_MAST_M + field.clearance_m)
            _require_clear(Obstacles([*everywhere, *masts]), **{name: point})

    def _pads(self, point: np.ndarray, open_cells: np.ndarray) -> np.ndarray:
        """(UAVs, 2): the point itself, and places around it for the rest of a fleet."""
        count, cell_m = self.settings.scenario.fleet.count, self.field.cell_m
        if count == 1:
            return point[None]
        built = shapely.union_all(self.field.roofs.footprints)
        open_cells = open_cells & ~closed_cells(built, self.field.scenario, self.field.margin_m)
        if not len(cells := np.argwhere(open_cells)):
            raise UserError("scenario.fleet.count: zones and buildings leave a fleet no whole cell to take off from")
        nearest = cells[np.hypot(*(cells * cell_m - point).T).argmin()]
        return np.array(
            [point if (cell == nearest).all() else cell * cell_m for cell in around(open_cells, nearest, count)]
        )

    def missions(self, height_m: float, speed_mps: float, time_s: float) -> Missions:
        """One for each UAV, the first at this height above the home of the logs."""
        field, missions = self.field, Missions()
        field.require_flown_so_low(height_m, self.lowest_level_m)
        usable_j = field.scenario.flight.full_j - reserve_j(self.settings)
        for number, (rewards, ends) in enumerate(zip(self.objective.at(height_m), self.pads, strict=True)):
            take_off_m = field.terrain_at(ends[0])
            altitude_m = round(height_m + STACKED_M * number - take_off_m, 1)  # as the mission's file has it
            own_m = take_off_m + altitude_m
            at_height = [*field.masts(own_m), *field.roofs.obstacles(own_m), *field.unflown(own_m)]
            obstacles = Obstacles([*field.zones(), *at_height, *self.fence.obstacles(field)])
            _require_clear(obstacles, start=ends[0], end=ends[1])
            climb_m, descent_m = (own_m - field.terrain_at(point) for point in ends)
            limits = Limits(speed_mps, time_s, usable_j, climb_j(climb_m) + descent_j(descent_m))
            router = Router(rewards, field.cell_m, obstacles, self.fence.inclusion, ends)
            if isinstance(self.objective, LinkKeeper):
                route, link = self.objective.route(router, own_m, limits)
            else:
                route, link = router.best(limits), None
            firmware, shown = self.settings.mission.firmware, (rewards, self.objective.users_m[0])
            missions.append(
                Mission(field, self.fence, route, altitude_m, speed_mps, firmware, *shown, self.inputs, link)
            )
        return missions


def _require_clear(obstacles: Obstacles, **points: np.ndarray) -> None:
    for name, point in points.items():
        if refusal := obstacles.refusal(point):
            raise UserError(f"{name}: {refusal}")


def _warn_of_outage(mission: Mission) -> None:
    assert mission.link
    if mission.link.verdict == "lost":
        warnings.warn(verdict_on_link(mission.link.summary(mission.field.degrees)), stacklevel=1)
    if not mission.link.links.knows_silence:
        warnings.warn(
            "the run is too old to have recorded where its logs had no signal, so the outage there is too low; "
            "learn the site again with `fit --logs`",
            stacklevel=1,
        )


def _warn_of_limits(missions: Missions) -> None:
    """Of what the rules or the autopilot may not allow."""
    last = missions[-1]
    if last.altitude_m > USUAL_CEILING_M:
        warnings.warn(
            f"the mission is {last.altitude_m:g} m above home; most rules allow {USUAL_CEILING_M}", stacklevel=1
        )
    if last.speed_mps > PX4_FASTEST_MPS:
        warnings.warn(
            f"speed_mps: {last.speed_mps:.3g} m/s is over the {PX4_FASTEST_MPS:g} that PX4 allows by default. "
            "An aircraft that flies slower takes more time and energy than is planned",
            stacklevel=1,
        )
    if last.fence.corners > FEWEST_FENCE_CORNERS:
        warnings.warn(
            f"the geofence has {last.fence.corners:,} corners, and some autopilots store {FEWEST_FENCE_CORNERS}. "
            "Check that it uploads, or give a smaller scenario.flight.area_file",
            stacklevel=1,
        )
