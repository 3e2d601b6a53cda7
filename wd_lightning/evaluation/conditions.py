"""The settings and the task under which a trained policy is scored."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

from wd_lightning.config.fields import differences, flatten, leaves
from wd_lightning.config.run import FIXED_ID, MODEL_PLUGINS, UAV_ID, Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import Source, lookup, merge, stack, suggest
from wd_lightning.environments import Factory, FlatEnv, as_trained
from wd_lightning.errors import UserError

if TYPE_CHECKING:
    from wd_lightning.agent.policy import Policy
    from wd_lightning.agent.task import Task
    from wd_lightning.checkpoint import Checkpoint
    from wd_lightning.evaluation.results import Results

ADJUSTABLE = ("scenario.", "env.id", "env.kwargs", "planner.", "trainer.", "validation.max_steps")
UNSENSED = (
    "cell_m",
    "channel.",
    "reward.",
    "flight.altitude_m",
    "flight.level",
    "flight.no_fly_",
    "flight.area_file",
    "flight.clearance_m",
    "fleet.leakage_db",
    "masts.",
    "weather.rain_mm_h",
)
HARMLESS = ("subcarriers", "bandwidth_hz", "shadowing", "spots", "stranding_penalty")
"""These leave the best place where it was."""
MAPPED = ("buildings.", "users.", "layout_seed", "grid_size", "weather.", "channel.shadowing")
"""On the way to a goal the policy flies by its map of training's town and masts, whatever it hears."""
LEAST_EPISODES, LEAST_STEPS = 5, 400
"""In fewer, the rewards may by chance vary less than a good model errs."""


def require_adjustable(overrides: Mapping[str, Any]) -> None:
    """Refuse overrides of settings that belong to training."""
    for name, value in flatten(merge([overrides])).items():
        if name == "trainer.precision" and value != "32-true":
            warnings.warn("trainer.precision applies to training's losses; decisions are in float32", stacklevel=1)
        if not name.startswith(ADJUSTABLE) and name not in MODEL_PLUGINS:
            raise UserError(f"{name}: evaluation takes only {', '.join(n.rstrip('.') for n in ADJUSTABLE)} settings")


def evaluation_settings(saved: "Checkpoint", configs: Sequence[Source], overrides: dict[str, Any]) -> Settings:
    """A config's scenario replaces the checkpoint's; an override adjusts it."""
    from wd_lightning.checkpoint.consent import require_trained_with  # late, as they load torch
    from wd_lightning.checkpoint.settings import require_same_files, settings_with

    require_adjustable(overrides)
    require_trained_with(saved.path, saved.settings, stack([overrides]))
    if unknown := stack(configs).keys() - Settings.model_fields.keys():
        name = min(unknown)
        raise UserError(f"{name}: no such setting{suggest(name, [known for known, _ in leaves(Settings)])}")
    fixed = ["fixed"] if lookup(stack([*configs, overrides]), "env.id") == FIXED_ID else []
    presets, own = (
        {key: part for key, part in stack([*fixed, *configs], whole).items() if key in ("scenario", "env", "planner")}
        for whole in (True, False)
    )
    if lookup(stack([*configs, overrides]), "env.id") not in (None, UAV_ID, FIXED_ID):
        presets.setdefault("scenario", {})  # another environment brings its own world
    base = merge(
        [
            saved.settings.tree() | {"trainer": {}, "logs": {}} | ({"scenario": {}} if "scenario" in presets else {}),
            presets,
        ]
    )
    named = {name: value for name in saved.settings.agent_imports() if (value := lookup(stack(configs), name))}
    settings = settings_with(saved, [named, own, overrides], base)
    if saved.settings.scenario != Scenario() and any(
        isinstance(c, Mapping) and "scenario" in merge([c]) for c in configs
    ):
        warnings.warn("a mapping replaces the checkpoint's whole scenario; to adjust it, pass **mapping", stacklevel=1)
    if "scenario" not in presets:
        require_same_files(saved, settings, [name for name in saved.files if lookup(stack([overrides]), name) is None])
    return settings


def warn_of_unsensed_changes(trained: Settings, scored: Settings, told: Sequence[str] = ()) -> None:
    """An observation shows the users and the gains, and not the physics or the goal that the policy has learned."""
    unsensed: tuple[str, ...] = UNSENSED if trained.model.keeps_map else (*UNSENSED, "grid_size")
    changes = differences(trained.scenario.model_dump(), scored.scenario.model_dump())
    names = [f"scenario.{name}" for name in changes if name.startswith(unsensed) and not name.endswith(HARMLESS)]
    if trained.model.keeps_map:
        names += [f"scenario.{name}" for name in _never_met(trained.scenario) if name in changes]
    if trained.model.keeps_map and trained.scenario.flight.goal_m and scored.planner.kind == "value_iteration":
        names += [f"scenario.{name}" for name in changes if name.startswith(MAPPED)]
    if names := [name for name in dict.fromkeys(names) if name not in told]:
        warnings.warn(
            f"{', '.join(names)}: the policy cannot sense this change, and flies as it learned to; "
            "for a fair score, train there, as with --init_from",
            stacklevel=1,
        )


def warn_of_poor_forecasts(results: "Results", trained_steps: float) -> None:
    """If the first policy, which has learned from so many steps, predicts the rewards no better than their mean."""
    import torch  # late, as above

    from wd_lightning.agent.misfit import LEAST_TRAINED_STEPS, warn_of_misfit

    record = results.records.get(results.policies[0])
    if not (results.forecasts and results.experience and record) or trained_steps < LEAST_TRAINED_STEPS:
        return
    # Each episode's last step is left out, since its reward may hold a bonus or a penalty.
    judged, parts = record.live[1:], (results.forecasts.one_step, record.reward)
    if judged.sum() >= LEAST_STEPS and judged.shape[1] >= LEAST_EPISODES:
        predicted, real = (torch.from_numpy(part[:-1][judged]) for part in parts)
        warn_of_misfit(results.experience.policy, predicted - real, real, "these episodes", trained_steps)


def _never_met(trained: Scenario) -> list[str]:
    """The settings that would call for a term of the belief which training had no reason to learn."""
    names, links_differed = [], trained.buildings.present or trained.channel.shadowing or trained.channel.file
    if not links_differed:
        names += ["buildings.file", "buildings.surroundings", "channel.shadowing"]
    if trained.buildings.known == "nothing":
        names += ["buildings.known"]
    if links_differed and not (trained.weather.storms or trained.weather.file):
        names += ["weather.storms", "weather.file"]
    return names


def task_for(policy: "Policy", make_env: Factory) -> "Task":
    """The environment's task, if the policy can act in it."""
    with closing(FlatEnv(as_trained(make_env, policy.task)())) as probe:
        trained, scored = policy.task.structure, probe.task.structure
        if trained and scored and trained.user_values != scored.user_values:
            raise UserError(
                f"scenario.reward.plugin: the checkpoint's objective keeps {trained.user_values} values for each user "
                f"and this one {scored.user_values}, so the observations differ; train on this objective"
            )
        policy.require_able_in(probe.task)
        return probe.task
