"""Scoring a checkpoint."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.fields import differences, flatten, leaves
from wd_lightning.config.run import FIXED_ID, MAX_SCORED_STEPS, Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import Source, lookup, merge, stack, suggest
from wd_lightning.devices import device_of, threads
from wd_lightning.environments import Factory, FlatEnv, Stream, env_factory, episode_seeds, factory_source
from wd_lightning.errors import UserError
from wd_lightning.evaluation.logged import LogResults, score_logs
from wd_lightning.evaluation.site_model import READING
from wd_lightning.evaluation.trials import Results, trials

ADJUSTABLE = ("scenario.", "env.id", "env.kwargs", "planner.", "trainer.", "validation.max_steps")
UNSENSED = (
    "cell_m",
    "channel.",
    "reward.",
    "flight.altitude_m",
    "flight.level",
    "flight.no_fly_m",
    "fleet.leakage_db",
    "weather.rain_mm_h",
)
HARMLESS = ("subcarriers", "bandwidth_hz", "shadowing", "stranding_penalty")
"""These leave the best place where it was."""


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
    presets, own = (
        {key: part for key, part in stack([*fixed, *configs], whole).items() if key in ("scenario", "env", "planner")}
        for whole in (True, False)
    )
    base = merge(
        [
            saved.settings.tree() | {"trainer": {}, "logs": {}} | ({"scenario": {}} if "scenario" in presets else {}),
            presets,
        ]
    )
    settings = saved.settings_with([own, overrides], base)
    if saved.settings.scenario != Scenario() and any(
        isinstance(c, Mapping) and "scenario" in merge([c]) for c in configs
    ):
        warnings.warn("a mapping replaces the checkpoint's whole scenario; to adjust it, pass **mapping", stacklevel=1)
    if "scenario" not in presets:
        saved.require_same_files(settings, [name for name in saved.files if lookup(stack([overrides]), name) is None])
    warn_of_unsensed_changes(saved.settings, settings)
    return settings


def warn_of_unsensed_changes(trained: Settings, scored: Settings, told: Sequence[str] = ()) -> None:
    """An observation shows the users and the gains, and not the physics or the goal that the policy has learned."""
    unsensed = UNSENSED + ("grid_size",) * (trained.model.kind != "belief")
    changes = differences(trained.scenario.model_dump(), scored.scenario.model_dump())
    names = [f"scenario.{name}" for name in changes if name.startswith(unsensed) and not name.endswith(HARMLESS)]
    if names := [name for name in names if name not in told]:
        warnings.warn(
            f"{', '.join(names)}: the policy cannot sense this change, and flies as it learned to; "
            "for a fair score, train there, as with --init_from",
            stacklevel=1,
        )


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
) -> Results | LogResults:
    """Score the greedy policy on unseen episodes or, with `validation`, on the run's validation episodes.

    With `logs`, score the world model on those flights.
    """
    saved, given = Checkpoint(ckpt_path), stack([*configs, overrides])
    if lookup(given, "logs.files"):
        if validation or env or (episodes, seed, baselines) != (None, None, None):
            raise UserError("episodes, seed, validation, baselines and env are for simulated flights, not for logs")
        return score_logs(saved, saved.settings_for_field(configs, overrides, READING))
    simulated = {"weather", "channel", "sensors"} & saved.settings.scenario.changed()
    if saved.settings.logs.files and not (simulated or "scenario" in given or env or "env" in given):
        raise UserError(
            f"{saved.path} learned from logs. Score it on others with --logs, or name a simulated world with --config"
        )
    settings = evaluation_settings(saved, configs, overrides | factory_source(env))
    if episodes is None:
        episodes = (
            settings.validation.episodes
            if validation
            else 20
            if not settings.uav
            else 200
            if settings.scenario.fleet.count == 1
            else 100
        )
    most = MAX_SCORED_STEPS // settings.longest_episode
    if not 1 <= episodes <= most:
        raise UserError(f"episodes: should be from 1 to the limit of {most:,} (given: {episodes})")
    if seed is None:
        seed = settings.seed if validation else 0
    make_env, policy = env_factory(settings, env, saved.task), saved.policy(settings)
    policy = policy.in_area_of(task_for(policy, make_env))
    policy.to(device_of(settings.trainer))
    seeds = episode_seeds(seed, Stream.VALIDATION if validation else Stream.EVALUATION, episodes)
    with threads(settings.trainer.threads):
        return trials(settings, make_env, seeds, baselines).run(policy, forecast=True)
