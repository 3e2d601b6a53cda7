"""What an objective is."""

from typing import Any

import numpy as np
from array_api_compat import array_namespace

from wd_lightning.config.scenario import RewardSettings

Array = Any
"""A NumPy array in the simulator and the baselines, and a torch tensor in the agent's dreams."""


class Objective:
    """What a step earns from the users' rates, and what it does to the values that each user keeps.

    One `step` serves NumPy and torch, and any number of leading axes. So write it with operators and with the functions
    of `xp = array_namespace(rates_mbps)`, keep to the users' axis, and change no argument in place.
    """

    user_values = 0
    """How many values each user keeps from step to step, such as its data left. The agent observes them."""

    def __init__(self, settings: RewardSettings) -> None:
        self.settings = settings

    def reset(self, users: int, generator: np.random.Generator) -> np.ndarray:
        """(users, user_values): the values at the start of an episode."""
        return np.zeros((users, self.user_values))

    def step(self, rates_mbps: Array, values: Array, present: Array) -> tuple[Array, Array]:
        """The reward of one step before the costs of flying, (...), and the values after it, (..., users, user_values).

        Args:
            rates_mbps: (..., users), each user's rate in this step. It is 0 for a user who is away.
            values: (..., users, user_values), from before this step.
            present: (..., users), true for the users who are there.
        """
        raise NotImplementedError

    def waiting(self, values: Array) -> Array:
        """(..., users): false for those who need no visit for now, given their values, (..., users, user_values).

        It is a hint for the planner, whose imagined flights pass such users by. They find a good order without it too.
        """
        return array_namespace(values).isfinite(values[..., 0])
