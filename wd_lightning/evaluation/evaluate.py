"""Scoring a checkpoint."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.fields import flatten, leaves
from wd_lightning.config.run import FIXED_ID, MAX_SCORED_STEPS, Settings
from wd_lightning.config.sources import Source, lookup, merge, stack, suggest
from wd_lightning.devices import device_of, threads
from wd_lightning.environments import Factory, FlatEnv, Stream, env_factory, episode_seeds, factory_source
from wd_lightning.errors import UserError
from wd_lightning.evaluation.trials import Results, trials

ADJUSTABLE = ("scenario.", "env.id", "env.kwargs", "planner.", "trainer.", "validation.max_steps")


def evaluation_settings(saved: Checkpoint, configs: Sequence[Source], overrides: dict[str, Any]) -> Settings:
    """A config's scenario replaces the checkpoint's; an override adjusts it."""
    for name, value in flatten(merge([overrides])).items():
        if name == "trainer.precision" and value != "32-true":
            warnings.warn("trainer.precision applies to training's losses; decisions are in float32", stacklevel=1)
        if not name.startswith(ADJUSTABLE):
            raise UserError(f"{name}: evaluation takes only {', '.join(n.rstrip('.') for n in ADJUSTABLE)} settings")
    for name in stack(configs).keys() - Settings.model_fields.keys():
        raise UserError(f"{name}: no such setting{suggest(name, [known for known, _ in leaves(Settings)])}")
    fixed = ["fixed"] * (lookup(stack([*configs, overrides]), "env.id") == FIXED_ID)
    configured = {key: part for key, part in stack([*fixed, *configs]).items() if key in ("scenario", "env", "planner")}
    base: dict[str, Any] = (
        saved.settings.tree() | {"trainer": {}} | ({"scenario": {}} if "scenario" in configured else {})
    )
    given = stack([configured, overrides])
    settings = saved.settings_with(given, base)
    if "scenario" not in configured:
        saved.require_same_files(settings, [name for name in saved.files if lookup(given, name) is None])
    zones = [each.scenario.flight.no_fly_m for each in (saved.settings, settings)]
    if settings.model.kind == "belief" and zones[0] != zones[1]:
        warnings.warn(
            "scenario.flight.no_fly_m: the policy obeys these zones, but plans round those that it trained with",
            stacklevel=1,
        )
    return settings


def task_for(policy: Policy, make_env: Factory) -> Task:
    """The environment's task, if the policy can act in it."""
    with closing(FlatEnv(make_env())) as probe:
        policy.task.require_like(probe.task, policy.model.any_users)
        return probe.task


def evaluate(
    ckpt_path: str | Path,
    *configs: Source,
    episodes: int | None = None,
    seed: int | None = None,
    validation: bool = False,
    baselines: Sequence[str] | None = None,
    env: Factory | None = None,
    **overrides: Any,
) -> Results:
    """Score the greedy policy on unseen episodes or, with `validation`, on the run's validation episodes."""
    saved = Checkpoint(ckpt_path)
    settings = evaluation_settings(saved, configs, overrides | factory_source(env))
    if episodes is None:
        episodes = settings.validation.episodes if validation else 200 if settings.uav else 20
    most = MAX_SCORED_STEPS // settings.longest_episode
    if not 1 <= episodes <= most:
        raise UserError(f"episodes: should be from 1 to the limit of {most:,} (given: {episodes})")
    if seed is None:
        seed = settings.seed if validation else 0
    make_env, policy = env_factory(settings, env), saved.policy(settings)
    policy = policy.in_area_of(task_for(policy, make_env))
    policy.to(device_of(settings.trainer))
    seeds = episode_seeds(seed, Stream.VALIDATION if validation else Stream.EVALUATION, episodes)
    with threads(settings.trainer.threads):
        return trials(settings, make_env, seeds, baselines).run(policy, forecast=True)
