"""The settings of a new run. Which agent it gets follows from its environment, unless the user says."""

import warnings
from collections.abc import Sequence
from contextlib import closing, suppress

from wd_lightning.agent.steering import obstacle_to_steering
from wd_lightning.agent.task import Task
from wd_lightning.config.loading import load_settings
from wd_lightning.config.run import Env, Settings
from wd_lightning.config.sources import Source, lookup, stack, validate
from wd_lightning.environments import Factory, own_env_factory
from wd_lightning.errors import UserError

CONTROLS = "continuous"
"""The preset that takes the place of `general` where actions have a Box."""


def new_settings(sources: Sequence[Source], env: Factory | None = None) -> Settings:
    given = stack(sources)
    task, kind = _own_task(given.get("env") or {}, env), None
    if lookup(given, "model.kind") is None and not lookup(given, "model.plugin"):
        kind = _kind_of_weights(lookup(given, "init_from")) or _kind_for(task)
    settings = load_settings(sources, kind)
    if (task.controls if task else settings.scenario.flight.actions == "continuous") and not settings.model.flies_moves:
        return load_settings([CONTROLS if source == "general" else source for source in sources], kind, CONTROLS)
    if not settings.logs.files:
        return settings
    no_altitudes = (settings.logs.alt_column or "").lower() == "none"
    if no_altitudes and lookup(stack(sources, with_presets=False), "scenario.flight.altitude_m") is None:
        raise UserError("logs.alt_column is none, so give the flights' height above home as scenario.flight.altitude_m")
    from wd_lightning.field.survey.area import settings_from
    from wd_lightning.field.survey.survey import read_survey

    return load_settings(sources, kind, settings_from(read_survey(settings), settings, given))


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
