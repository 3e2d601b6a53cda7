"""Settings that were given and can have no effect, so that each can be named."""

import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, Protocol, cast

from wd_lightning.config.agent import Exploration, Imagination, ModelSettings, Planner
from wd_lightning.config.fields import Section, flatten, leaves
from wd_lightning.config.logs import Logs
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import presets, read
from wd_lightning.map_picture import is_picture

Rule = tuple[bool, str, str, str]
"""Whether it applies, the settings' group, their names, and the circumstance."""
STORM = "storms intensity sigma_cells centres drift_cells wind_spread_deg jitter_cells gust_cells speckle blur_cells"


class RunSettings(Protocol):
    """What the rules read of a run's settings, whose module imports this one."""

    scenario: Scenario
    logs: Logs
    model: ModelSettings
    imagination: Imagination
    planner: Planner
    exploration: Exploration
    validation: Any

    @property
    def uav(self) -> bool: ...
    @property
    def uses_model(self) -> bool: ...
    @property
    def uses_trust(self) -> bool: ...
    def model_dump(self) -> dict[str, Any]: ...


def _agent_rules(s: RunSettings) -> Iterator[Rule]:
    kind, planner, dream = s.model.kind, s.planner.kind, s.imagination
    with_kind, with_planner = f"with model.kind {kind}", f"with planner.kind {planner}"
    vehicle, trained = kind in ("belief", "structured"), s.uses_model or s.uses_trust
    yield kind not in ("published", "plugin"), "model", "latent", with_kind
    yield kind not in ("ensemble", "plugin"), "model", "members", with_kind
    yield kind != "belief", "model", "waves terms", with_kind
    weather = " ".join(type(s.model.weather).model_fields)
    yield kind != "belief", "model.weather", weather, with_kind
    links = " ".join(type(s.model.links).model_fields)
    yield kind != "belief", "model.links", links, with_kind
    yield "links" not in s.model.terms, "model.links", links, "with no links among model.terms"
    if not any(":" in name for name in s.model.terms):  # a plug-in may read any setting
        yield "weather" not in s.model.terms, "model.weather", weather, "with no weather among model.terms"
    yield not vehicle, "model", "memory batch_users symmetry", with_kind
    yield kind == "belief" and s.model.memory > 0, "model", "memory", f"{with_kind}, unless it is 0"
    yield (
        not (vehicle or trained),
        "model",
        "hidden learning_rate clip_norm batch_size every updates",
        "on an unused model",
    )
    yield planner == "none", "planner", "horizon least_trust", with_planner
    yield planner != "value_iteration", "planner", "gamma q_weight", with_planner
    yield planner != "shooting", "planner", "sequences", with_planner
    yield planner == "none" or kind != "structured", "planner", "optimism", f"{with_kind} and planner.kind {planner}"
    yield not dream.share, "imagination", "starts horizon random_actions all_actions", "with imagination.share 0"
    yield not (dream.share or s.uses_model), "imagination", "gated", "with imagination.share 0"
    yield dream.all_actions and dream.horizon == 1, "imagination", "random_actions", "on one step of all actions"
    yield not (dream.share and dream.all_actions), "q", "difference_weight", "unless all actions are imagined"
    yield kind != "belief" and (not dream.share or dream.horizon == 1), "q", "trace", "on single steps"
    yield kind != "belief" and dream.share == 1 and not dream.gated, "q", "batch_size", "with imagination.share 1"
    yield s.exploration.start <= s.exploration.floor, "exploration", "decay unit", "when ε starts at its floor"
    yield vehicle, "exploration", "noise", f"{with_kind}, which chooses among moves"
    yield s.uav and not s.scenario.flight.continuous, "exploration", "noise", "with discrete actions"
    yield not s.validation.episodes, "validation", "every_episodes every_steps", "with validation.episodes 0"
    logged = bool(s.logs.files)
    yield logged, "exploration", "start decay unit hold_steps", "on logs, which have been flown"
    yield logged, "scenario.flight", "actions", "on logs, which are learned from as moves between cells"
    yield logged, "replay", "cutoff_episodes", "on logs"
    yield s.uav, "validation", "max_steps", "on the UAV, whose episodes have scenario.steps"


def _scenario_rules(s: Scenario) -> Iterator[Rule]:
    users, weather, channel, flight = s.users, s.weather, s.channel, s.flight
    given = bool(users.file or users.positions_m or channel.file)
    paper = channel.model == "paper" and not (channel.plugin or s.connected)
    yield given, "users", "placement", "on users that are given"
    yield given or users.placement != "clustered", "users", "clusters cluster_spread_m", "unless users are clustered"
    yield given or users.placement != "hexagonal", "users", "spacing_m", "unless users are hexagonal"
    walking = "speed_mps speed_deviation_mps heading_deviation_rad correlation"
    yield users.mobility == "still", "users", walking, "with users.mobility still"
    yield flight.levels == 1, "flight", "level_m", "with one level"
    yield not (flight.battery_j or flight.landing), "reward", "stranding_penalty", "with no battery or landing site"
    yield bool(weather.file), "weather", STORM, "under a rain file"
    buildings, drawn = s.buildings, "seed built_share highest_m"
    yield not buildings.file, "buildings", "height_column height_unit floor_m usual_height_m", "with no file"
    yield is_picture(buildings.file), "buildings", "height_column height_unit floor_m", "with a picture"
    yield bool(buildings.file), "buildings", f"surroundings {drawn}", "with a file, which takes a drawn town's place"
    yield not buildings.present, "buildings", drawn, "with no buildings"
    yield not (buildings.present or channel.file), "buildings", "known", "with no buildings"
    yield s.fleet.count == 1, "fleet", "leakage_db", "with one UAV"
    yield s.fleet.count > 1, "channel", "subcarriers", "in a fleet, where each UAV splits the band evenly"
    yield from _objective_rules(s)
    if s.own_physics:  # a plugin may read any setting
        return
    storm = "intensity sigma_cells drift_cells wind_spread_deg jitter_cells gust_cells"
    yield not (weather.file or weather.storms), "weather", storm, "with no storm"
    yield paper and not weather.file, "weather", "rain_mm_h", "on the paper's channel, which reads W alone"
    yield not paper and bool(weather.file), "weather", "rain_mm_h", "on rain from a file, which is in mm/h already"
    clear = not (weather.file or weather.storms or weather.speckle)
    yield clear, "weather", "rain_mm_h blur_cells", "under a clear sky"
    yield clear, "channel", "weather_loss_db tilt_deg", "under a clear sky"
    yield buildings.present, "channel", "surroundings", "where buildings decide which links are clear"
    yield paper, "channel", "frequency_hz", "on the paper's channel"
    timed = users.file or users.mobility != "still" or weather.file or flight.battery_j or s.reward.energy_price_per_kj
    timed = timed or s.reward.plugin or s.reward.objective in ("collect", "freshness")
    yield not timed, "", "step_s", "unless users move, rain is recorded, or energy or data counts"


def _objective_rules(s: Scenario) -> Iterator[Rule]:
    objective = s.reward.objective
    with_objective = f"with reward.objective {objective}"
    if not s.reward.plugin:  # a plugin may read any setting of the reward
        yield objective != "collect", "reward", "data_mbit", with_objective
        yield objective != "freshness", "reward", "update_mbit", with_objective
        yield not s.connected, "reward", "outage_weight outage_sir_db", with_objective
    yield not s.connected, "masts", " ".join(type(s.masts).model_fields), "unless reward.objective is connected"
    yield not s.connected, "flight", "goal_m", "unless reward.objective is connected"
    whole_band = objective in ("collect", "freshness")
    yield whole_band, "channel", "subcarriers", f"{with_objective}, where a link has the whole band"
    yield whole_band, "fleet", "leakage_db", f"{with_objective}, where UAVs do not interfere"
    budget = "model bandwidth_hz subcarriers power_dbm noise_dbm antenna_gain_db noise_figure_db"
    losses = "reference_loss_db exponent surroundings"
    yield s.connected, "channel", f"{budget} {losses}", f"{with_objective}, which has the masts' losses and no noise"


@cache
def _preset_values() -> list[dict[str, Any]]:
    return [flatten(read(name)) for name in presets()]


def warn_of_idle(settings: RunSettings, given: Mapping[str, Any]) -> None:
    """`given` is what the user said, apart from presets. A saved config.yaml says everything, presets' values too."""
    fields, said = dict(leaves(cast(type[Section], type(settings)))), flatten(given)
    saved, actual = len(said) > len(fields) / 2, flatten(settings.model_dump())
    scenario = [
        (applies, f"scenario.{group}".rstrip("."), names, circumstance)
        for applies, group, names, circumstance in _scenario_rules(settings.scenario)
        if not settings.logs.files
    ]
    named = set()
    for applies, group, names, circumstance in (*_agent_rules(settings), *scenario):
        if not applies:
            continue
        for name in (f"{group}.{name}" for name in names.split()):
            inherited = saved and any(values.get(name) == said.get(name) for values in _preset_values())
            if name in said and actual[name] != fields[name].default and not inherited and name not in named:
                named.add(name)
                warnings.warn(f"{name} has no effect {circumstance}", stacklevel=1)
