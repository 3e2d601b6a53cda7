"""Acting in the real environments, within the run's budget."""

import warnings
from typing import Any

import numpy as np
import torch

from wd_lightning.agent.exploration import Explorer
from wd_lightning.agent.policy import Policy
from wd_lightning.config.run import Settings
from wd_lightning.environments import Factory, Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.survey.site import simulated_site
from wd_lightning.training.collector import Collector, RealStep

COLUMNS = ("episode", "env_steps", "return", "length", "epsilon")


class Actor:
    """Steps all environments side by side, ε-greedily, and keeps a row for each finished episode."""

    def __init__(self, settings: Settings, make_env: Factory) -> None:
        self.settings = settings
        self.collectors = [Collector(make_env, settings.seed) for _ in range(settings.env.count)]
        self.task, self.site = self.collectors[0].flat.task, simulated_site(settings.scenario)
        for number, collector in enumerate(self.collectors):
            collector.begin(number)
        self.begun, self.steps = len(self.collectors), 0
        self.rows: list[tuple[Any, ...]] = []
        generator = np.random.default_rng(stream_seed(settings.seed, Stream.EXPLORATION))
        self.explorer = Explorer(self.task, len(self.collectors), settings.exploration.hold_steps, generator)
        self.memory: torch.Tensor | None = None
        self.outcomes: set[tuple[float, bool]] = set()
        """The first two different (reward, terminated) pairs met."""

    @property
    def episodes(self) -> int:
        return len(self.rows)

    @property
    def spent(self) -> bool:
        return self.settings.spent(self.episodes, self.steps)

    @property
    def epsilon(self) -> float:
        schedule = self.settings.exploration
        if len(self.outcomes) < 2:
            return schedule.start  # while every step has been alike, there is nothing to be greedy for
        return max(schedule.floor, schedule.start * schedule.decay ** getattr(self, schedule.unit))

    def fly(self, policy: Policy, until_step: int) -> list[RealStep]:
        """Fly until a step or the budget's end. Returns the transitions that the replay is to keep."""
        kept: list[RealStep] = []
        cutoff = self.settings.replay.cutoff_episodes
        memory = policy.blank_memory(len(self.collectors)) if self.memory is None else self.memory
        memory = memory.to(policy.world_model.device)
        while self.steps < until_step and not self.spent:
            keeping, epsilon = cutoff is None or self.episodes < cutoff, self.epsilon
            observations = np.array([collector.observation for collector in self.collectors])
            actions, state = policy.act(observations, memory, self.explorer.draw(observations, epsilon), learning=True)
            memory = policy.model.remember(state) if policy.model.memory_size else memory
            for i, (collector, action) in enumerate(zip(self.collectors, actions.tolist(), strict=True)):
                step = collector.step(action)
                self.steps += 1
                kept += [step] * keeping
                if len(self.outcomes) < 2:
                    self.outcomes.add((step.reward, step.terminated))
                if step.done:
                    self.rows.append((self.episodes + 1, self.steps, collector.score, step.age + 1, epsilon))
                    self._begin(i, memory)
                elif self.settings.steps is None and step.age >= self.settings.longest_episode:
                    raise UserError(
                        f"an episode has not ended in {step.age:,} steps, so a budget in episodes may never be "
                        "spent. Resume with --steps, or raise validation.max_steps"
                    )
        self.memory = memory
        return kept

    def _begin(self, index: int, memory: torch.Tensor | None) -> None:
        self.collectors[index].begin(self.begun)
        self.begun += 1
        self.explorer.forget(index)
        if memory is not None:
            memory[index] = 0

    def close(self) -> None:
        for collector in self.collectors:
            collector.flat.close()

    def state_dict(self) -> dict[str, Any]:
        return {
            "collectors": [collector.state_dict() for collector in self.collectors],
            "begun": self.begun,
            "steps": self.steps,
            "rows": self.rows,
            "outcomes": sorted(self.outcomes),
            "explorer": self.explorer.state_dict(),
            "memory": None if self.memory is None else self.memory.clone(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.begun, self.steps, self.rows = state["begun"], state["steps"], state["rows"]
        self.memory, self.outcomes = state["memory"], set(state["outcomes"])
        self.explorer.load_state_dict(state["explorer"])
        for i, (collector, saved) in enumerate(zip(self.collectors, state["collectors"], strict=True)):
            if not collector.load_state_dict(saved):
                warnings.warn(
                    "a seed does not determine this environment, so the resume is not exact: "
                    "the unfinished episode is dropped and a new one begun",
                    stacklevel=1,
                )
                self._begin(i, self.memory)
