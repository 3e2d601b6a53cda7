"""The settings of a new run. Which agent it gets follows from its environment, unless the user says."""

from collections.abc import Sequence
from contextlib import closing, suppress

from wd_lightning.agent.task import Task
from wd_lightning.config.run import Env, Settings, load_settings
from wd_lightning.config.sources import Source, lookup, stack, validate
from wd_lightning.environments import Factory, own_env_factory


def new_settings(sources: Sequence[Source], env: Factory | None = None) -> Settings:
    given = stack(sources)
    kind = None
    if lookup(given, "model.kind") is None:
        kind = _kind_of_weights(lookup(given, "init_from")) or _kind_for_environment(given.get("env") or {}, env)
    return load_settings(sources, kind)


def _kind_of_weights(init_from: object) -> str | None:
    """Only a vehicle's two models are taken from the weights. The others come with presets that must be named."""
    if not isinstance(init_from, str):
        return None
    from wd_lightning.checkpoint import Checkpoint

    return "structured" if Checkpoint(init_from).settings.model.kind == "structured" else None


def _kind_for_environment(section: dict, env: Factory | None) -> str | None:
    # Whatever is wrong with the settings or the environment is reported when the run meets it.
    with suppress(Exception):
        if not (named := validate(Env, section)).uav:
            with closing(own_env_factory(named, env)()) as probe:
                return "belief" if Task.of(probe).structure else None
    return None
