"""The settings of a new run. Which agent it gets follows from its environment, unless the user says."""

import warnings
from collections.abc import Sequence
from contextlib import closing, suppress

from wd_lightning.agent.steering import obstacle_to_steering
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import VEHICLE_MODELS
from wd_lightning.config.loading import load_settings, model_kind
from wd_lightning.config.run import Env, Settings
from wd_lightning.config.sources import Source, Tree, lookup, stack, validate
from wd_lightning.environments import Factory, own_env_factory
from wd_lightning.errors import UserError

CONTROLS = "continuous"
"""The preset that takes the place of `general` where actions have a Box."""


def new_settings(sources: Sequence[Source], env: Factory | None = None) -> Settings:
    """The sources over the defaults of the agent that suits the environment, which `env` makes if it is given."""
    given = stack(sources)
    task, kind = _own_task(given.get("env") or {}, env), None
    if lookup(given, "model.kind") is None and not lookup(given, "model.plugin"):
        kind = _kind_of_weights(lookup(given, "init_from")) or _kind_for(task)
    has_controls = task.controls if task else str(lookup(given, "scenario.flight.actions")).lower() == "continuous"
    if has_controls and model_kind(given, kind) not in VEHICLE_MODELS:
        return load_settings([CONTROLS if source == "general" else source for source in sources], kind, CONTROLS)
    settings = load_settings(sources, kind)
    if not settings.logs.files:
        return settings
    return load_settings(sources, kind, _settings_of_logs(settings, sources))


def _settings_of_logs(settings: Settings, sources: Sequence[Source]) -> Tree:
    """The area, the altitudes and the steps that the logs show."""
    no_altitudes = (settings.logs.alt_column or "").lower() == "none"
    if no_altitudes and lookup(stack(sources, with_presets=False), "scenario.flight.altitude_m") is None:
        raise UserError("logs.alt_column is none, so give the flights' height above home as scenario.flight.altitude_m")
    from wd_lightning.field.survey.area import settings_from
    from wd_lightning.field.survey.survey import read_survey

    return settings_from(read_survey(settings), settings, stack(sources))


def _kind_of_weights(init_from: object) -> str | None:
    """The paper's agents are not taken from the weights, as they come with presets that must be named."""
    if not isinstance(init_from, str):
        return None
    from wd_lightning.checkpoint import Checkpoint

    kind = Checkpoint(init_from).settings.model.kind
    return kind if kind in ("structured", "ensemble") else None


def _own_task(section: dict, env: Factory | None) -> Task | None:
    """That of the user's environment, if the run has one."""
    with suppress(UserError):  # a wrong setting or space is reported, in its turn, when the run meets it
        if not (named := validate(Env, section)).uav:
            with closing(own_env_factory(named, env)()) as probe:
                return Task.of(probe)
    return None


def _kind_for(task: Task | None) -> str | None:
    if not (task and task.structure):
        return None
    if task.controls and task.vehicles == 1 and (obstacle := obstacle_to_steering(task)):
        warnings.warn(f"the general agent is used, which ignores the structure, since {obstacle}", stacklevel=1)
        return None
    return "belief"
