"""Scoring checkpoints, other people's policies and baselines on the same episodes."""

import warnings
from collections.abc import Mapping, Sequence
from math import inf
from typing import Any

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.untrained_q import warn_of_untrained_q
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.settings import settings_for_field
from wd_lightning.config.loading import load_settings
from wd_lightning.config.names import in_full
from wd_lightning.config.run import MAX_SCORED_EPISODES, MAX_SCORED_STEPS, MODEL_PLUGINS, Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import Source, lookup, merge, stack, validate
from wd_lightning.devices import computing, device_of
from wd_lightning.either_actions import with_actions_of
from wd_lightning.environments import Factory, Stream, env_factory, episode_seeds, factory_source
from wd_lightning.errors import UserError
from wd_lightning.evaluation.conditions import (
    evaluation_settings,
    require_adjustable,
    task_for,
    warn_of_poor_forecasts,
    warn_of_unsensed_changes,
)
from wd_lightning.evaluation.external import PATIENCE_S, External
from wd_lightning.evaluation.policy_names import Policies, kind_of, named
from wd_lightning.evaluation.results import Results
from wd_lightning.evaluation.scorer import Scorable, Scorer
from wd_lightning.evaluation.wrapped import simulator_in
from wd_lightning.field.radio_map.scores import LogResults, score_logs
from wd_lightning.field.radio_map.site_model import READING
from wd_lightning.objectives import objective_of


def evaluate(
    ckpt_path: Any = None,
    *configs: Source,
    policies: Policies = (),
    episodes: int | None = None,
    seed: int | None = None,
    validation: bool = False,
    baselines: Sequence[str] | None = None,
    env: Factory | None = None,
    patience_s: float = PATIENCE_S,
    progress: bool = False,
    **overrides: Any,
) -> Results | LogResults:
    """Score greedy policies on unseen episodes or, with `validation`, on the run's validation episodes.

    `ckpt_path` and each of `policies` is a checkpoint, a baseline's name, anything with Stable-Baselines3's `predict`,
    or a function that makes such a thing from an environment. The world is the first checkpoint's, unless the
    `configs` name another. With `logs`, score the checkpoint's world model on those flights.
    """
    overrides = in_full(overrides)
    given = {name: Checkpoint(p) if kind_of(p) == "checkpoint" else p for name, p in named(ckpt_path, policies).items()}
    saved = next((p for p in given.values() if isinstance(p, Checkpoint)), None)
    if saved and len(given) > 1:
        overrides = _name_plugins([p for p in given.values() if isinstance(p, Checkpoint)], overrides)
    if lookup(stack([*configs, overrides]), "logs.files"):
        if not saved or len(given) > 1 or validation or env or (episodes, seed, baselines) != (None, None, None):
            raise UserError(
                "policy, episodes, seed, validation, baselines and env are for simulated flights, not for logs"
            )
        return score_logs(saved, settings_for_field(saved, configs, overrides, READING))
    evaluation = Evaluation(saved, configs, overrides, env, episodes, seed, validation)
    return evaluation.score(given, baselines, patience_s, progress=progress)


def _name_plugins(checkpoints: Sequence[Checkpoint], overrides: dict[str, Any]) -> dict[str, Any]:
    """Tell the further checkpoints their plug-ins. Returns the overrides without the models that only they need."""
    first, *others = checkpoints
    theirs = set()
    for other in others:
        other.name_plugins(stack([overrides]))
        theirs |= other.settings.agent_imports().keys() & set(MODEL_PLUGINS)
    theirs -= first.settings.agent_imports().keys()
    return {name: value for name, value in overrides.items() if name not in theirs}


class Evaluation:
    """A world and its episodes: those of the checkpoint, if there is one, as the configs and overrides adjust it."""

    def __init__(
        self,
        saved: Checkpoint | None,
        configs: Sequence[Source],
        overrides: dict[str, Any],
        env: Factory | None = None,
        episodes: int | None = None,
        seed: int | None = None,
        validation: bool = False,
    ) -> None:
        self.saved, overrides = saved, overrides | factory_source(env)
        self.asked = stack([*configs, overrides])
        if not saved:
            require_adjustable(overrides)
        elif saved.settings.logs.files and not (
            {"scenario", "env"} & self.asked.keys()
            or {"weather", "channel", "sensors"} & saved.settings.scenario.changed()
        ):
            raise UserError(
                f"{saved.path} learned from logs. Score it on others with --logs, or name a scenario with --config"
            )
        self.settings = (
            evaluation_settings(saved, configs, overrides) if saved else load_settings([*configs, overrides])
        )
        self.make_env = env_factory(self.settings, env)
        if validation:
            episodes = self.settings.validation.episodes if episodes is None else episodes
            seed = self.settings.seed if seed is None else seed
        self.seed = seed or 0
        self.seeds = episode_seeds(
            self.seed, Stream.VALIDATION if validation else Stream.EVALUATION, self._count(episodes)
        )

    def _count(self, episodes: int | None) -> int:
        """Return the number of episodes: the usual one, or one that was given and is within the limit."""
        scenario: Scenario | None = self.settings.scenario
        if not self.settings.uav:
            world = simulator_in(self.make_env)
            scenario = world.scenario if world else None
        if episodes is None:
            episodes = _usual_episodes(scenario)
        most = MAX_SCORED_STEPS // scenario.steps if scenario else MAX_SCORED_EPISODES
        if not 1 <= episodes <= most:
            raise UserError(f"episodes: should be from 1 to the limit of {most:,} (given: {episodes})")
        return episodes

    def score(
        self,
        given: Mapping[str, Any],
        baselines: Sequence[str] | None,
        patience_s: float,
        forecast: bool = True,
        progress: bool = False,
    ) -> Results:
        """One of our agents that cannot act here is an error if it is the first, and otherwise a failed row."""
        if not patience_s > 0:
            raise UserError(f"patience_s: should be above 0 (given: {patience_s})")
        policies: dict[str, Scorable] = {}
        failures = {}
        for name, policy in given.items():
            if not isinstance(policy, Checkpoint | Policy):
                policies[name] = policy if kind_of(policy) == "baseline" else External(name, policy, patience_s)
                continue
            try:
                policies[name] = self._ours(policy)
            except UserError as error:
                if not policies:
                    raise
                failures[name] = str(error)
        with computing(self.settings.trainer.threads):
            results = Scorer(self.settings, self.make_env, self.seeds).score(policies, baselines, forecast, progress)
        results.failures |= failures
        first = given.get(results.policies[0])
        warn_of_poor_forecasts(results, first.steps if isinstance(first, Checkpoint) else inf)
        world = "scenario" if self.settings.uav else "env"
        results.setup = {
            "checkpoint": self.saved and str(self.saved.path),
            "origins": {name: policy.origin() for name, policy in given.items() if isinstance(policy, Checkpoint)},
            "seed": self.seed,
            world: self.settings.tree()[world],
        }
        return results

    def _ours(self, policy: Checkpoint | Policy) -> Policy:
        """It keeps its own agent's settings, but for the planner's that the user gave."""
        trained, device = policy.settings, device_of(self.settings.trainer)
        replanned = validate(Settings, merge([trained.tree(), {"planner": self.asked.get("planner", {})}]))
        if isinstance(policy, Checkpoint):
            policy.warn_if_untrained()
        if policy is self.saved:
            policy = policy.policy(self.settings)
        elif isinstance(policy, Checkpoint):
            policy = policy.policy(replanned)
        elif replanned != trained or policy.world_model.device != device:  # the caller's stays where it is
            given, policy = policy, policy.copy(policy.task, replanned)
            warn_of_untrained_q(given, policy)
        if (
            not self.saved
            and trained.scenario != self.settings.scenario
            and not {"scenario", "env"} & self.asked.keys()
        ):
            warnings.warn(
                "a loaded policy is scored in the default world; for its own, give its checkpoint", stacklevel=1
            )
        policy = with_actions_of(self.settings, policy)
        policy = policy.in_area_of(task_for(policy, self.make_env))
        if trained.uav and self.settings.uav:
            warn_of_unsensed_changes(trained, self.settings)
        policy.to(device)
        return policy


def _usual_episodes(scenario: Scenario | None) -> int:
    """Fewer where the gap is closed at a reference, which is slow to find, and fewer still outside the simulator."""
    if scenario is None:
        return 20
    return 100 if scenario.fleet.count > 1 or objective_of(scenario.reward).user_values else 200
