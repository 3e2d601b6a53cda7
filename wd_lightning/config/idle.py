"""Warnings of settings that the user gave, and that the other settings leave with no effect.

Most rules span groups, as a channel's decides whether the weather's `rain_mm_h` counts. So they stand in one table, and
not with the groups. What is a mistake whatever the other groups say is refused by `Section.refuse_unused`.
"""

import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from wd_lightning.config.fields import flatten, leaves
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import presets, read
from wd_lightning.map_picture import is_picture

Rule = tuple[bool, str, str]
"""Whether it applies; the settings that then have no effect, as `names_in` reads them; and the warning's last words."""


def _model_rules(s: Settings) -> Iterator[Rule]:
    model, kind, with_kind = s.model, s.model.kind, f"with model.kind {s.model.kind}"
    yield kind not in ("published", "plugin"), "model: latent", with_kind
    yield kind not in ("ensemble", "plugin"), "model: members", with_kind
    yield kind != "belief", "model: waves terms weather links", with_kind
    yield "links" not in model.terms, "model: links", "with no links among model.terms"
    if not any(":" in name for name in model.terms):  # a plug-in may read any setting
        yield "weather" not in model.terms, "model: weather", "with no weather among model.terms"
    yield not model.flies_moves, "model: memory batch_users symmetry", with_kind
    yield kind == "belief" and model.memory > 0, "model: memory", f"{with_kind}, unless it is 0"
    unused = not (model.flies_moves or s.uses_model or s.uses_trust)
    yield unused, "model: hidden learning_rate clip_norm batch_size every updates", "on an unused model"


def _planner_rules(s: Settings) -> Iterator[Rule]:
    kind, with_kind = s.planner.kind, f"with planner.kind {s.planner.kind}"
    yield kind == "none", "planner: horizon least_trust", with_kind
    yield kind != "value_iteration", "planner: gamma q_weight flights", with_kind
    yield kind != "shooting", "planner: sequences", with_kind
    with_both = f"with model.kind {s.model.kind} and planner.kind {kind}"
    yield kind == "none" or s.model.kind != "structured", "planner: optimism", with_both


def _learning_rules(s: Settings) -> Iterator[Rule]:
    dream, belief = s.imagination, s.model.kind == "belief"
    yield not dream.share, "imagination: starts horizon random_actions all_actions", "with imagination.share 0"
    yield not s.uses_model, "imagination: gated", "with imagination.share 0"
    yield dream.all_actions and dream.horizon == 1, "imagination: random_actions", "on one step of all actions"
    yield not (dream.share and dream.all_actions), "q: difference_weight", "unless all actions are imagined"
    yield not belief and (not dream.share or dream.horizon == 1), "q: trace", "on single steps"
    yield not belief and dream.share == 1 and not dream.gated, "q: batch_size", "with imagination.share 1"
    yield s.scenario.flight.continuous and not s.model.flies_moves, "q: duelling double", "with continuous actions"


def _experience_rules(s: Settings) -> Iterator[Rule]:
    yield s.exploration.start <= s.exploration.floor, "exploration: decay unit", "when ε starts at its floor"
    yield s.model.flies_moves, "exploration: noise", f"with model.kind {s.model.kind}, which chooses among moves"
    yield s.uav and not s.scenario.flight.continuous, "exploration: noise", "with discrete actions"
    yield not s.validation.episodes, "validation: every_episodes every_steps", "with validation.episodes 0"
    yield s.uav, "validation: max_steps", "on the UAV, whose episodes have scenario.steps"
    logged = bool(s.logs.files)
    yield logged, "exploration: start decay unit hold_steps", "on logs, which have been flown"
    yield logged, "scenario.flight: actions", "on logs, which are learned from as moves between cells"
    yield logged, "replay: cutoff_episodes", "on logs"


def _user_and_uav_rules(s: Scenario) -> Iterator[Rule]:
    given, placement = bool(s.users.file or s.users.positions_m or s.channel.file), s.users.placement
    yield given, "scenario.users: placement", "on users that are given"
    yield given or placement != "clustered", "scenario.users: clusters cluster_spread_m", "unless users are clustered"
    yield given or placement != "hexagonal", "scenario.users: spacing_m", "unless users are hexagonal"
    walking = "scenario.users: speed_mps speed_deviation_mps heading_deviation_rad correlation"
    yield s.users.mobility == "still", walking, "with users.mobility still"
    yield s.flight.levels == 1, "scenario.flight: level_m", "with one level"
    yield not s.flight.timed, "scenario.reward: stranding_penalty", "with no battery or landing site"
    yield s.fleet.count == 1, "scenario.fleet: leakage_db", "with one UAV"
    yield s.fleet.count > 1, "scenario.channel: subcarriers", "in a fleet, where each UAV splits the band evenly"


def _building_rules(s: Scenario) -> Iterator[Rule]:
    file, present = s.buildings.file, s.buildings.present
    of_file = "scenario.buildings: height_column height_unit floor_m"
    of_drawn = "scenario.buildings: seed built_share highest_m"
    yield not file, f"{of_file} usual_height_m", "with no file"
    yield is_picture(file), of_file, "with a picture"
    yield bool(file), f"{of_drawn} surroundings", "with a file, which takes a drawn town's place"
    yield not present, of_drawn, "with no buildings"
    yield not (present or s.channel.file), "scenario.buildings: known", "with no buildings"


def _objective_rules(s: Scenario) -> Iterator[Rule]:
    objective, with_objective = s.reward.objective, f"with reward.objective {s.reward.objective}"
    if not s.reward.plugin:  # a plug-in may read any setting of the reward
        yield objective != "collect", "scenario.reward: data_mbit", with_objective
        yield objective != "freshness", "scenario.reward: update_mbit", with_objective
        yield not s.connected, "scenario.reward: outage_weight outage_sir_db", with_objective
    yield not s.connected, "scenario: masts flight.goal_m", "unless reward.objective is connected"
    yield s.reward.scheduled, "scenario.channel: subcarriers", f"{with_objective}, where a link has the whole band"
    yield s.reward.scheduled, "scenario.fleet: leakage_db", f"{with_objective}, where UAVs do not interfere"
    budget = "bandwidth_hz subcarriers power_dbm noise_dbm antenna_gain_db noise_figure_db"
    of_channel = f"scenario.channel: model reference_loss_db exponent surroundings {budget}"
    yield s.connected, of_channel, f"{with_objective}, which has the masts' losses and no noise"


def _physics_rules(s: Scenario) -> Iterator[Rule]:
    weather, recorded = s.weather, bool(s.weather.file)
    of_storm = "scenario.weather: intensity sigma_cells drift_cells wind_spread_deg jitter_cells gust_cells"
    yield recorded, f"{of_storm} storms centres speckle blur_cells", "under a rain file"
    if s.own_physics:  # a plug-in may read any setting
        return
    paper, clear = s.channel.model == "paper" and not s.connected, not (recorded or weather.storms or weather.speckle)
    yield not (recorded or weather.storms), of_storm, "with no storm"
    yield paper and not recorded, "scenario.weather: rain_mm_h", "on the paper's channel, which reads W alone"
    yield recorded and not paper, "scenario.weather: rain_mm_h", "on rain from a file, which is in mm/h already"
    yield clear, "scenario.weather: rain_mm_h blur_cells", "under a clear sky"
    yield clear, "scenario.channel: weather_loss_db tilt_deg", "under a clear sky"
    yield s.buildings.present, "scenario.channel: surroundings", "where buildings decide which links are clear"
    yield paper, "scenario.channel: frequency_hz", "on the paper's channel"
    moving = s.users.file or s.users.mobility != "still"
    counted = s.flight.battery_j or s.reward.energy_price_per_kj or s.reward.scheduled or s.reward.plugin
    timed = moving or recorded or counted
    yield not timed, "scenario: step_s", "unless users move, rain is recorded, or energy or data counts"


def rules(settings: Settings) -> Iterator[Rule]:
    """The whole table. Where several rules apply to a setting, the first gives the warning."""
    for of_agent in (_model_rules, _planner_rules, _learning_rules, _experience_rules):
        yield from of_agent(settings)
    if not settings.logs.files:
        for of_scenario in (_user_and_uav_rules, _building_rules, _objective_rules, _physics_rules):
            yield from of_scenario(settings.scenario)


@cache
def names_in(listed: str) -> list[str]:
    """The dotted names that "group: name name ..." stands for. One that is a group itself gives all of its own."""
    group, _, names = listed.partition(":")
    beginnings = tuple(f"{group}.{name}." for name in names.split())
    return [name for name in _defaults() if f"{name}.".startswith(beginnings)]


@cache
def _defaults() -> dict[str, Any]:
    return {name: field.default for name, field in leaves(Settings)}


@cache
def _preset_values() -> list[dict[str, Any]]:
    return [flatten(read(name)) for name in presets()]


def _chosen(settings: Settings, given: Mapping[str, Any]) -> set[str]:
    """The settings that the user has changed. A saved config.yaml names all, so there presets' values do not count."""
    said, actual, defaults = flatten(given), flatten(settings.model_dump()), _defaults()
    changed = {name for name in said.keys() & defaults.keys() & actual.keys() if actual[name] != defaults[name]}
    if len(said) <= len(defaults) / 2:
        return changed
    return {name for name in changed if all(values.get(name) != said[name] for values in _preset_values())}


def warn_of_idle(settings: Settings, given: Mapping[str, Any]) -> None:
    """Warn once of each setting that has no effect, among those that the user has `given` apart from presets."""
    chosen = _chosen(settings, given)
    for applies, listed, circumstance in rules(settings):
        for name in names_in(listed):
            if applies and name in chosen:
                chosen.remove(name)
                warnings.warn(f"{name} has no effect {circumstance}", stacklevel=1)
