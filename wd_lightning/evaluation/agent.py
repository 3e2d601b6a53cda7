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
        self.one_step_rewards: list[np.ndarray] = []
        self.open_loop_rewards: list[np.ndarray] = []
        """The model's forecasts so far, with an array of (episodes,) for each step."""
        self.first_episode: list[np.ndarray] = []
        """What the first episode of the batch has observed, step by step. Reports draw the agent's dreams from it."""

    @torch.inference_mode()
    def __call__(self, observations: np.ndarray) -> np.ndarray:
        """Return each episode's action as `Actions` holds it, given its observation."""
        model = self.policy.model
        self.first_episode.append(observations[0].copy())
        actions, state = self.policy.act(observations, self.memory)
        self.memory = model.remember(state)
        if self.forecast:
            if len(self.open_loop_rewards) % OPEN_LOOP_STEPS == 0:
                self.open_loop = ModelEnv(model, state)
            self.one_step_rewards.append(self._predicted_reward(ModelEnv(model, state), actions))
            self.open_loop_rewards.append(self._predicted_reward(self.open_loop, actions))
        return self.policy.task.steer(actions)

    def _predicted_reward(self, imagined: ModelEnv, actions: np.ndarray) -> np.ndarray:
        """(episodes,): take the real actions in the model, and return the reward that it gives them."""
        vector = actions.shape[-1:] if self.policy.task.controls else ()
        reward = imagined.step(torch.from_numpy(actions).to(self.memory.device).view(-1, 1, *vector)).outcome.reward
        # The model has a row for each vehicle of each episode, and a fleet's rows all hold the team's reward.
        return reward.reshape(-1, self.policy.task.vehicles)[:, 0].cpu().numpy()

    def forecasts(self) -> Forecasts | None:
        """Return the forecasts of all the steps so far, or None if none were made."""
        if not self.one_step_rewards:
            return None
        return Forecasts(np.stack(self.one_step_rewards), np.stack(self.open_loop_rewards))
