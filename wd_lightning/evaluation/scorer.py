"""Policies and baselines, scored on one fixed set of episodes. Validation, `eval` and `compare` all use it."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import lru_cache
from math import inf
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.agent.actions import Actions
from wd_lightning.agent.policy import Policy
from wd_lightning.config.run import MAX_SCORED_STEPS, Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.environments import Factory, FlatEnv, as_trained
from wd_lightning.errors import UserError
from wd_lightning.evaluation.agent import Agent, Forecasts
from wd_lightning.evaluation.baselines import baseline_names
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.external import External, Failure
from wd_lightning.evaluation.gym_batch import ENVS_AT_ONCE, GymBatch, at_random
from wd_lightning.evaluation.info import PREFIX, STATISTICS, InfoReader, summarised
from wd_lightning.evaluation.observer import Observer, Track
from wd_lightning.evaluation.progress import Tick, progress_bar, silent
from wd_lightning.evaluation.results import Experience, Results
from wd_lightning.evaluation.rollout import Controller, Observing, Record, joined, playback, rollout, side_by_side
from wd_lightning.evaluation.wrapped import (
    episodes_within,
    scored_env,
    simulator_in,
    simulator_of,
    simulators_keys,
    warn_of_other_rewards,
)
from wd_lightning.sim.world import World

Scorable = Policy | External | str
"""A text is a baseline's name."""
MEASURES_IN_A_STEP = 10
"""Against the limit on the steps that are kept, a step with more measures than this counts for more."""


class Rollouts(NamedTuple):
    """One policy's, in all the episodes."""

    record: Record
    """As the policy met them, through any wrappers. Of a very long evaluation it has only the first episodes."""
    returns: np.ndarray
    """(episodes,), of all."""
    simulated: Record | None
    """The simulator's own record of the same flights, if there is one and its returns are the same."""
    controllers: list[Any]
    """Of each batch that is in `record`."""
    info: dict[str, np.ndarray]
    """Of all the episodes, as `info.summarised` gives it."""
    track: Track | None = None
    codec: Actions | None = None
    """Of the actions in `record`, if it was played in Gymnasium environments."""

    def with_info(self, simulated: Record) -> Record:
        """The simulator's record, with what the wrappers added to `info` if their steps are the simulator's."""
        if not np.array_equal(self.record.live, simulated.live):
            return simulated
        added = {name: values for name, values in self.record.measures.items() if name.startswith(PREFIX)}
        return simulated._replace(measures=simulated.measures | added)


@lru_cache(maxsize=4)
def _shared_episodes(scenario: Scenario, seeds: tuple[int, ...], digests: tuple[str, ...]) -> EpisodeSet:
    """Runs of a comparison share their episodes, and finding the optima is most of an evaluation's time."""
    return EpisodeSet(World(scenario), seeds)


class Scorer:
    """Our agents fly in the plain simulator as one batch. All else plays in Gymnasium environments."""

    def __init__(self, settings: Settings, make_env: Factory, seeds: Sequence[int]) -> None:
        self.make_env, self.seeds, self.max_steps = make_env, seeds, settings.longest_episode
        self.plain_simulator = settings.uav
        self.episodes: EpisodeSet | None = None
        """Where they are the simulator's, even inside a user's wrappers."""
        if settings.uav and settings.imports():  # a plugin can change under the same settings
            self.episodes = EpisodeSet(World(settings.scenario), seeds)
        elif settings.uav:
            self.episodes = _shared_episodes(settings.scenario, tuple(seeds), tuple(settings.digests().values()))
        elif world := simulator_in(make_env):
            self.episodes = episodes_within(make_env, world, seeds, self.max_steps)

    def score(
        self,
        policies: Mapping[str, Scorable],
        baselines: Sequence[str] | None = (),
        forecast: bool = False,
        progress: bool = False,
    ) -> Results:
        """Play every episode with each policy and baseline.

        Args:
            policies: by name. The others are compared with the first.
            baselines: those to add, besides the simulator's that are always there. None asks for all.
            forecast: whether to keep the first policy's predictions of the reward.
            progress: whether to show a bar.
        """
        chosen = [*(name for name, policy in policies.items() if isinstance(policy, str)), *(baselines or ())]
        names = self._baseline_names(chosen, every=baselines is None)
        results = Results(self.seeds, list(policies), {}, self.make_env, chosen=chosen)
        with progress_bar(len({*policies, *names}) * len(self.seeds), progress) as tick:
            rollouts = self._roll_out(policies, results, forecast, tick)
            if self.episodes and all(each.simulated for each in rollouts.values()):
                asked = baselines is None or bool(chosen)
                records = self._beside_baselines(rollouts, names, asked, results, tick)
            else:
                records = self._beside_random(rollouts, "random" in names, results, tick)
        results.info = {name: each.info for name, each in rollouts.items() if each.info}
        results.tracks = {name: each.track for name, each in rollouts.items() if each.track}
        results.records = {name: records[name] for name in policies if name in records} | records
        return results

    def _beside_baselines(
        self, rollouts: dict[str, Rollouts], names: Sequence[str], asked: bool, results: Results, tick: Tick
    ) -> dict[str, Record]:
        """Return the simulator's records of the `rollouts` and of the baselines with these `names`.

        If the user `asked` for baselines, and wrappers may add to `info`, theirs join the `rollouts` too.
        """
        assert self.episodes
        records = {name: each.with_info(each.simulated) for name, each in rollouts.items() if each.simulated}
        results.simulated, records = self.episodes, records | self.episodes.baselines(names, tick)
        first = rollouts.get(results.policies[0])
        if first and first.record.live.sum() != records[results.policies[0]].live.sum():
            results.forecasts = None  # a wrapper's step is several of the simulator's
        if asked and (any(each.info for each in rollouts.values()) or not (rollouts or self.plain_simulator)):
            again = self._through_wrappers({name: records[name] for name in names if name in records}, tick)
            records |= {name: each.with_info(records[name]) for name, each in again.items()}
            rollouts |= again
        return records

    def _beside_random(
        self, rollouts: dict[str, Rollouts], add_random: bool, results: Results, tick: Tick
    ) -> dict[str, Record]:
        """Return the records of `rollouts` whose rewards are not the simulator's. Only a random one can join them."""
        if self.episodes:
            warn_of_other_rewards()
        if add_random:
            rollouts["random"] = self._random(tick)
        results.whole_returns = {name: each.returns for name, each in rollouts.items()}
        results.codec = next((each.codec for each in rollouts.values()), None)
        return {name: each.record for name, each in rollouts.items()}

    def _baseline_names(self, chosen: Sequence[str], every: bool) -> list[str]:
        if self.episodes:
            world = self.episodes.world
            return baseline_names(world, [*chosen, *baseline_names(world)] if every else chosen)
        if unknown := set(chosen) - {"random"}:
            raise UserError(f"baselines: no {', '.join(sorted(unknown))} here; your own environment has only random")
        return ["random"] if every or chosen else []

    def _roll_out(
        self, policies: Mapping[str, Scorable], results: Results, forecast: bool, tick: Tick
    ) -> dict[str, Rollouts]:
        """All but the baselines. What is learned along the way, such as a failure, goes into `results`."""
        rollouts = {}
        for name, policy in policies.items():
            if isinstance(policy, Policy):
                first = name == results.policies[0]
                rollouts[name] = self._ours(name, policy, forecast and first, tick)
                agents = [controller.choose for controller in rollouts[name].controllers]
                results.experience = results.experience or Experience(name, policy, np.array(agents[0].first_episode))
                if parts := [forecasts for agent in agents if (forecasts := agent.forecasts())]:
                    results.forecasts = Forecasts(*map(side_by_side, zip(*parts, strict=True)))
            elif isinstance(policy, External):
                try:
                    rollouts[name], results.diagnostics[name] = self._theirs(policy, tick), policy.diagnostics()
                except Failure as failure:
                    results.failures[name] = str(failure)
        return rollouts

    def _ours(self, name: str, policy: Policy, forecast: bool, tick: Tick) -> Rollouts:
        if not (self.episodes and self.plain_simulator):
            make_env = as_trained(self.make_env, policy.task)
            return self._play(name, make_env, lambda _, count: Observing(Agent(policy, count, forecast)), tick)
        controllers: list[Controller] = []

        def controller(seeds: Sequence[int]) -> Controller:
            controllers.append(Observing(Agent(policy, len(seeds), forecast)))
            return controllers[-1]

        record = self.episodes.fly(controller, name, tick)
        return Rollouts(record, record.returns, record, controllers, {})

    def _theirs(self, external: External, tick: Tick) -> Rollouts:
        def controller(env: FlatEnv, _: int) -> Controller:
            if external.env is not env:
                external.enter(env)
            return external.episode()

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "a wrapper changes the observations")  # which concerns our agent alone
            rollouts = self._play(external.name, self.make_env, controller, tick, at_once=1)
        if self.plain_simulator and not rollouts.simulated:
            raise Failure("it changed the environment that it was scored in")
        return rollouts

    def _random(self, tick: Tick) -> Rollouts:
        generator = np.random.default_rng([self.seeds[0], 1])  # the seed alone would repeat the environment's numbers
        return self._play("random", self.make_env, lambda env, _: at_random(env, generator), tick)

    def _through_wrappers(self, baselines: Mapping[str, Record], tick: Tick) -> dict[str, Rollouts]:
        """The baselines' flights once more, for what the wrappers add to `info`. Those that they alter are left out."""
        with closing(self.make_env()) as env:
            if env.action_space != env.unwrapped.action_space:
                return {}
        flown = {}
        for name, record in baselines.items():
            tick(name, 0)
            parts = iter(np.split(record.action, range(ENVS_AT_ONCE, len(self.seeds), ENVS_AT_ONCE), axis=1))
            again = self._play(name, self.make_env, lambda *_: playback(next(parts)), silent)  # noqa: B023
            if np.allclose(again.returns, record.reward.sum(axis=0)):
                flown[name] = again
        return flown

    def _play(
        self,
        name: str,
        make_env: Factory,
        make_controller: Callable[[FlatEnv, int], Controller],
        tick: Tick,
        at_once: int = ENVS_AT_ONCE,
    ) -> Rollouts:
        """On new environments, so that policies meet the same episodes even if one keeps state over resets.

        `make_controller` is given one of the environments, and the number of episodes in a batch.
        """
        most_steps = inf if self.episodes else MAX_SCORED_STEPS  # the simulator's episodes are few enough
        records: list[Record] = []
        controllers, returns, inner_actions, summaries, shapes, longest, track = [], [], [], [], [], 0, None
        with ExitStack() as stack:
            envs = [stack.enter_context(closing(scored_env(make_env))) for _ in self.seeds[:at_once]]
            read_info = InfoReader(simulators_keys(envs[0]) if self.episodes else ())
            for first in range(0, len(self.seeds), len(envs)):
                seeds = self.seeds[first : first + len(envs)]
                tick(name, 0)
                controller = make_controller(envs[0], len(seeds))
                batch = GymBatch(envs, seeds)
                observer = Observer(batch, read_info)
                record = rollout(batch, controller, self.max_steps, observer)
                track = track or observer.track()
                returns += record.returns.tolist()
                summaries.append(summarised(record.measures))
                shapes.append((len(STATISTICS), len(seeds)))
                longest = max(longest, len(record.live) * max(1, len(read_info.names) // MEASURES_IN_A_STEP))
                if not records or longest * len(returns) <= most_steps:
                    records.append(record)
                    controllers.append(controller)
                if self.episodes:
                    inner_actions += [simulator_of(env).actions_taken for env in envs[: len(seeds)]]
                tick(name, len(seeds))
        simulated, info = self._confirmed(inner_actions, returns), joined(summaries, shapes)
        return Rollouts(
            Record.join(records), np.array(returns), simulated, controllers, info, track, envs[0].task.codec
        )

    def _confirmed(self, actions: Sequence[Sequence], returns: Sequence[float]) -> Record | None:
        """The plain simulator's record of the actions that reached it, if the wrappers changed no length or return."""
        if not (self.episodes and all(actions)):
            return None
        record = self.episodes.replay_each(actions)
        same_lengths = record.live.sum(axis=0).tolist() == [len(own) for own in actions]
        return record if same_lengths and np.allclose(record.reward.sum(axis=0), returns) else None
