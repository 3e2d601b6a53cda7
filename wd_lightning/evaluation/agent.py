"""The greedy agent in a batch of episodes, and its world model's forecasts along the way."""

from typing import NamedTuple

import numpy as np
import torch

from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.policy import Policy

OPEN_LOOP_STEPS = 10


class Forecasts(NamedTuple):
    """Predicted rewards of the actions really taken, (steps, episodes)."""

    one_step: np.ndarray
    open_loop: np.ndarray
    """The model is shown a real state only every OPEN_LOOP_STEPS, and feeds on its own in between."""


class Agent:
    """Sees observations and nothing else."""

    def __init__(self, policy: Policy, episodes: int, forecast: bool = False) -> None:
        self.policy, self.memory = policy, policy.blank_memory(episodes)
        self.forecast = forecast and policy.settings.uses_model
        self.rewards: list[np.ndarray] = []
        self.first_seen: list[np.ndarray] = []
        """The observations of the first episode."""

    @torch.inference_mode()
    def __call__(self, observations: np.ndarray) -> np.ndarray:
        model = self.policy.model
        self.first_seen.append(observations[0].copy())
        actions, state = self.policy.act(observations, self.memory)
        self.memory = model.remember(state)
        if self.forecast:
            if len(self.rewards) % OPEN_LOOP_STEPS == 0:
                self.open_loop = ModelEnv(model, state)
            taken, vehicles = torch.from_numpy(actions).to(self.memory.device).view(-1, 1), self.policy.task.vehicles
            rewards = [
                env.step(taken).outcome.reward[::vehicles, 0] for env in (ModelEnv(model, state), self.open_loop)
            ]
            self.rewards.append(torch.stack(rewards).cpu().numpy())
        return actions

    def forecasts(self) -> Forecasts | None:
        return Forecasts(*np.stack(self.rewards, axis=1)) if self.rewards else None
