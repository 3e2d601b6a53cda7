"""The greedy agent in a batch of episodes, and its world model's forecasts along the way."""

from typing import NamedTuple

import numpy as np
import torch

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

    @torch.inference_mode()
    def __call__(self, observations: np.ndarray) -> np.ndarray:
        before = self.memory
        actions, self.memory = self.policy.act(observations, before)
        if self.forecast:
            model = self.policy.world_model
            latent = model.observe(torch.from_numpy(observations).to(model.device), before)
            if len(self.rewards) % OPEN_LOOP_STEPS == 0:
                self.dream = latent
            taken = torch.from_numpy(actions).to(model.device).repeat(2)[:, None]
            outcome = model.imagine(torch.cat([latent, self.dream]), taken)
            self.dream = outcome.latent[len(latent) :, 0]
            self.rewards.append(outcome.reward.view(2, -1).cpu().numpy())
        return actions

    def forecasts(self) -> Forecasts | None:
        return Forecasts(*np.stack(self.rewards, axis=1)) if self.rewards else None
