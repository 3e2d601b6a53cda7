"""A world model as a batched environment. Imagination, the planners and the forecasts all step through it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.models.dynamics import Dynamics
from wd_lightning.agent.records import Outcome, State, each


class ImaginedStep(NamedTuple):
    """One step of a rollout: the state before it, the actions tried, (decisions, k), and their outcome."""

    state: State
    action: Tensor
    outcome: Outcome
    alive: Tensor
    """(decisions, 1): 0 where the episode had terminated before this step, which then counts for nothing."""


class ModelEnv:
    """With a generator the model dreams, with all its randomness. Without one it gives what it expects."""

    def __init__(self, model: Dynamics, state: State, generator: torch.Generator | None = None) -> None:
        self.model, self.state, self.generator = model, state, generator
        self.alive = state.observation.new_ones(state.observation.shape[0] * model.vehicles, 1)

    def step(self, action: Tensor) -> ImaginedStep:
        """Try k actions at each decision, (decisions, k), and go on from the first."""
        outcome, branches = self.model.imagine(self.state, action, self.generator), action.shape[1]
        step = ImaginedStep(self.state, action, outcome, self.alive)
        self.state = outcome.state if branches == 1 else each(lambda part: part[::branches], outcome.state)
        self.alive = self.alive * (1 - outcome.terminated[:, :1])
        return step

    def rollout(self, choose: Callable[[State, int], Tensor], horizon: int) -> Iterator[ImaginedStep]:
        """`choose` gives the actions, from the state and the step's number."""
        for number in range(horizon):
            yield self.step(choose(self.state, number))
