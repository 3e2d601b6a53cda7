"""Real episodes, flown through TorchRL."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.envs import GymWrapper

from wd_lightning.environments import Factory, FlatEnv, Stream, stream_seed
from wd_lightning.training.sources.base import RealStep

FLAGS = torch.tensor([False]), torch.tensor([True])


class FlatWrapper(GymWrapper):
    """`FlatEnv` has checked and flattened every value. TorchRL's own checks would take longer than the step."""

    def step(self, tensordict: Any) -> Any:
        return tensordict.set("next", self._step(tensordict))  # the method that TorchRL has subclasses write

    def read_action(self, action: Tensor) -> Any:
        return action.tolist()

    def read_obs(self, observations: Any) -> dict[str, Any]:
        return {"observation": torch.from_numpy(observations)}

    def read_reward(self, reward: float) -> Tensor:
        return torch.from_numpy(np.array([reward], np.float32))

    def read_done(self, terminated: Any = None, truncated: Any = None, done: Any = None) -> tuple[Any, Any, Any, bool]:
        return FLAGS[terminated], FLAGS[truncated], FLAGS[done], done


class Collector:
    """One TorchRL-wrapped environment and its episode in progress.

    An episode is saved as its number and its actions, and flown again on resume. So any environment that
    a seed determines resumes exactly, and nothing of it needs to be pickled.
    """

    def __init__(self, make_env: Factory, seed: int) -> None:
        self.flat = FlatEnv(make_env())
        # By default TorchRL takes one-hot actions, and reads any integer as action 0.
        self.env = FlatWrapper(self.flat, categorical_action_encoding=True)
        self.seed = seed
        self.requests = lru_cache(64)(lambda action: TensorDict(action=torch.tensor(action, device="cpu")))
        self.task = self.flat.task
        """The agent's, which may also have a steering."""

    def begin(self, number: int) -> None:
        """Reset the environment to the training episode with this number, which fixes its seed."""
        self.number, self.score = number, 0.0
        self.actions: list[Any] = []
        first = self.env.reset(seed=stream_seed(self.seed, Stream.TRAINING, number))
        self.observation = first["observation"].numpy()

    def step(self, action: Any) -> RealStep:
        """Take an action of the agent's: a number, or a list of a fleet's numbers or of a vector's values."""
        if self.task.codec.controls:
            request = TensorDict(action=torch.tensor(self.task.steer(action), device="cpu"))
        else:
            request = self.requests(tuple(action) if isinstance(action, list) else action)
        outcome = dict(self.env.step(request).pop("next").items())
        step = RealStep(
            self.observation,
            action,
            outcome["reward"].item(),
            outcome["observation"].numpy(),
            outcome["terminated"].item(),
            len(self.actions),
            self.number,
            outcome["done"].item(),
        )
        self.observation = step.next_observation
        self.actions.append(action)
        self.score += step.reward
        return step

    def state_dict(self) -> dict[str, Any]:
        actions = torch.tensor(self.actions, dtype=torch.float32 if self.task.controls else torch.int16)
        return {"number": self.number, "actions": actions, "observation": torch.tensor(self.observation)}

    def load_state_dict(self, state: dict[str, Any]) -> bool:
        """Whether flying the saved actions again led to the saved observation."""
        self.begin(state["number"])
        ended = any(self.step(action).done for action in state["actions"].tolist())
        return not ended and np.array_equal(self.observation, state["observation"].numpy(), equal_nan=True)
