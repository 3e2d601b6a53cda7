"""Acting in the real environments, within the run's budget."""

import warnings
from typing import Any

import numpy as np
import torch

from wd_lightning.agent.compatibility import require_like_actions
from wd_lightning.agent.exploration import Explorer
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.search import Search
from wd_lightning.agent.steering import with_steering
from wd_lightning.agent.task import Task
from wd_lightning.config.run import Settings
from wd_lightning.environments import Factory, Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.training.sources.base import EpisodeSource, RealStep
from wd_lightning.training.sources.collector import Collector
from wd_lightning.training.sources.probe import probe


class Actor(EpisodeSource):
    """Steps all environments side by side, ε-greedily."""

    def __init__(self, settings: Settings, make_env: Factory, trained: Task | None = None) -> None:
        """`trained` is the task of the checkpoint that the run resumes, if any."""
        self.collectors = [Collector(make_env, settings.seed) for _ in range(settings.env.count)]
        scenario, site = settings.scenario, None
        if scenario.origin_deg or scenario.users.file or scenario.buildings.file:
            from wd_lightning.field.survey.site import simulated_site  # it loads the readers of logs, which is slow

            site = simulated_site(scenario)
        super().__init__(settings, self.collectors[0].flat.task, site)
        if self.task.controls and self.task.structure and settings.model.flies_moves:
            try:
                self.task = self._steered(trained)
            except BaseException:  # the caller gets no source to close
                self.close()
                raise
        for number, collector in enumerate(self.collectors):
            collector.task = self.task
            collector.begin(number)
        self.begun = len(self.collectors)
        generator = np.random.default_rng(stream_seed(settings.seed, Stream.EXPLORATION))
        self.explorer = Explorer(self.task, len(self.collectors), settings.exploration, generator)
        self.memory: torch.Tensor | None = None
        self.outcomes: set[tuple[float, bool]] = set()
        """The first two different (reward, terminated) pairs met."""
        self.search = Search(self.task.codec) if self.task.controls else None

    def _steered(self, trained: Task | None) -> Task:
        """The task with a resumed run's steering, or else with one that a first flight finds. That flight counts.

        A run that only takes a checkpoint's weights flies it too, since the same Box may steer its vehicle otherwise.
        """
        if trained and trained.steering:
            require_like_actions(trained, self.task)
            return with_steering(self.task, trained.steering)
        return probe(self.collectors[0], lambda step, score: self._count(step, score, 1.0))

    @property
    def epsilon(self) -> float:
        """ε = max(floor, start · decayⁿ), after n steps or episodes."""
        schedule = self.settings.exploration
        if len(self.outcomes) < 2:
            return schedule.start  # while every step has been alike, there is nothing to be greedy for
        elapsed = getattr(self, schedule.unit)
        if self.search:  # nor is there while only effort has counted
            elapsed *= self.search.steps_since(self.steps) / self.steps
        return max(schedule.floor, schedule.start * schedule.decay**elapsed)

    def collect(self, policy: Policy, until_step: int) -> list[RealStep]:
        memory = policy.blank_memory(len(self.collectors)) if self.memory is None else self.memory
        self.memory = memory.to(policy.world_model.device)
        with policy.world_model.exploring():
            return super().collect(policy, until_step)

    def _advance(self, policy: Policy) -> list[RealStep]:
        assert self.memory is not None
        cutoff, epsilon = self.settings.replay.cutoff_episodes, self.epsilon
        keeping = cutoff is None or self.episodes < cutoff
        observations = np.array([collector.observation for collector in self.collectors])
        searching = bool(self.search and not self.search.steps_since(self.steps))
        forced = self.explorer.draw(observations, epsilon, searching)
        actions, state = policy.act(observations, self.memory, forced, learning=True)
        actions = self.explorer.vary(actions)
        if policy.model.memory_size:
            self.memory = policy.model.remember(state)
        steps = []
        for index, (collector, action) in enumerate(zip(self.collectors, actions.tolist(), strict=True)):
            steps.append(step := collector.step(action))
            self._count(step, collector.score, epsilon)
            if len(self.outcomes) < 2:
                self.outcomes.add((step.reward, step.terminated))
            if self.search:
                self.search.note(action, step.reward, step.terminated, self.steps)
            if step.done:
                self._begin(index)
            elif self.settings.steps is None and step.age >= self.settings.longest_episode:
                raise UserError(
                    f"an episode has not ended in {step.age:,} steps, so a budget in episodes may never be "
                    "spent. Give --steps, or raise validation.max_steps"
                )
        return steps if keeping else []

    def _begin(self, index: int) -> None:
        self.collectors[index].begin(self.begun)
        self.begun += 1
        self.explorer.forget(index)
        if self.memory is not None:
            self.memory[index] = 0

    def close(self) -> None:
        for collector in self.collectors:
            collector.flat.close()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "collectors": [collector.state_dict() for collector in self.collectors],
            "begun": self.begun,
            "outcomes": sorted(self.outcomes),
            "explorer": self.explorer.state_dict(),
            "search": self.search and self.search.state_dict(),
            "memory": None if self.memory is None else self.memory.clone(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self.begun = state["begun"]
        self.memory, self.outcomes = state["memory"], set(state["outcomes"])
        self.explorer.load_state_dict(state["explorer"])
        if self.search:
            self.search.load_state_dict(state["search"])
        for i, (collector, saved) in enumerate(zip(self.collectors, state["collectors"], strict=True)):
            if not collector.load_state_dict(saved):
                warnings.warn(
                    "a seed does not determine this environment, so the resume is not exact: "
                    "the unfinished episode is dropped and a new one begun",
                    stacklevel=1,
                )
                self._begin(i)
