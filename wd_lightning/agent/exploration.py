"""ε-greedy exploration, in which a random action may be held for several steps."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from wd_lightning.agent.task import Task
from wd_lightning.config.agent import Exploration

GREEDY = -1
SEARCH_HOLD_STEPS = 100
"""The longest that a random action is held while a run searches for its first reward."""
OVERSHOOT = 1.3
"""Random controls are drawn up to so far from the middle of their range, and then clipped to ±1."""
FINEST_NOISE = 0.1
"""The least deviation of the noise on controls, as a share of the greatest."""


@cache
def _holds(longest: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of steps for which an action may be held, and the probability of each, which goes as 1 / n."""
    holds = np.arange(1, longest + 1)
    return holds, 1 / holds / (1 / holds).sum()


class Explorer:
    """Random actions that last reach states which a jitter of single ones averages away from."""

    def __init__(self, task: Task, count: int, settings: Exploration, generator: np.random.Generator) -> None:
        self.task, self.generator = task, generator
        self.hold_steps = settings.hold_steps
        self.held, self.left = [GREEDY] * count * task.vehicles, [0] * count * task.vehicles
        self.noise, self.controls = settings.noise, np.zeros((count, task.controls))
        """Those of each held action. NaN leaves them to the actor."""
        self.unmasked = [range(task.actions)] * len(self.held)

    def draw(self, observations: np.ndarray, epsilon: float, searching: bool = False) -> list[int]:
        """A random action, or GREEDY, for each vehicle of each environment. A share ε of all steps is random.

        While `searching` for a first reward, actions are held for longer.
        """
        holds, probabilities = _holds(max(self.hold_steps, SEARCH_HOLD_STEPS * searching))
        start_probability = epsilon / (epsilon + (1 - epsilon) * float(holds @ probabilities))
        masked = self.task.mask_columns(observations.shape[1] // self.task.vehicles)
        choices: Iterable[Any] = map(np.flatnonzero, self.task.allowed(observations)) if masked else self.unmasked
        for i, options in enumerate(choices):
            if self.left[i] and self.held[i] in options:
                self.left[i] -= 1
            elif self.generator.random() < start_probability:
                self.held[i] = int(options[self.generator.integers(len(options))])
                if self.task.controls:
                    self.controls[i] = self._random_controls()
                self.left[i] = int(self.generator.choice(holds, p=probabilities)) - 1 if len(holds) > 1 else 0
            else:
                self.held[i], self.left[i] = GREEDY, 0
        return list(self.held)

    def _random_controls(self) -> np.ndarray | float:
        """Some are at their bounds, where the best often lie. Half of the random choices get the actor's controls."""
        if self.task.actions > 1 and self.generator.random() < 0.5:
            return np.nan
        return self.generator.uniform(-OVERSHOOT, OVERSHOOT, self.task.controls).clip(-1, 1)

    def vary(self, actions: np.ndarray) -> np.ndarray:
        """The actions to be flown, from those that the policy made of `draw`'s. Only their controls change.

        A held action has its own. The others get noise whose size varies from step to step, so that the critics
        learn both the slope and the peak.
        """
        if not (size := self.task.controls):
            return actions
        deviation = self.noise * FINEST_NOISE ** self.generator.random((len(actions), 1))
        noisy = actions[:, :size] + deviation * self.generator.standard_normal((len(actions), size))
        held = (np.array(self.held) != GREEDY)[:, None] & ~np.isnan(self.controls)
        return np.hstack([np.where(held, self.controls, noisy.clip(-1, 1)), actions[:, size:]], dtype=np.float32)

    def forget(self, index: int) -> None:
        """Drop the actions that are held in one environment, as when its episode ends."""
        vehicles = self.task.vehicles
        self.left[index * vehicles : (index + 1) * vehicles] = [0] * vehicles

    def state_dict(self) -> dict[str, Any]:
        """Its random state and the actions that it holds, for an exact resume."""
        held = {"held": self.held, "left": self.left, "controls": self.controls.tolist()}
        return {"generator": self.generator.bit_generator.state} | held

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.generator.bit_generator.state, self.held, self.left = (state["generator"], state["held"], state["left"])
        self.controls = np.array(state.get("controls", self.controls))  # format 2 had none
