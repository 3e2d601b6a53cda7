"""What every world model offers: a state, Q's view of it, imagined steps and a loss."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.records import Episodes, Outcome, State, Transitions
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Errors
from wd_lightning.agent.value_iteration import Chart
from wd_lightning.config.agent import ModelSettings


class ViewShape(NamedTuple):
    """What the Q-network needs to know of a model's views."""

    size: int
    user_size: int = 0
    """If not 0, the first `size` values are followed by this many for each user."""
    per_action: bool = False
    """Whether a view has `size` values for each action. Q is then relative to the model's `potential`."""


class Model(nn.Module):
    """On its own this class is the agent with no model: it scales observations and predicts nothing."""

    window = 1
    """How many observations, the current one included, a state depends on."""
    recurrent = False
    """Whether a state depends on the whole episode. Such a model learns from every step of the runs that it is
    given, of up to `window` steps. The others learn from the last step, and the earlier ones are its past."""
    memory_size = 0
    any_users = False
    """Whether one model serves any number of users."""
    any_area = False
    """Whether its weights serve an area of another size."""
    crowd_reach: Tensor
    """If so, how far users have stood from the area's low corner, in sides of it, and at least 1."""
    takes_missing = False
    """Whether users and signals may be NaN."""
    tolerance = 1.0
    """The held-out error, relative to persistence's, at which trust reaches 0."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        self.settings, self.actions, self.task = settings, task.actions, task
        self.view_shape, self.reward_scale = ViewShape(task.observation_size), RunningScale(1)
        if not self.any_users:
            self.observation_scale = RunningScale(task.observation_size)

    # Acting.

    def observe(self, observation: Tensor, memory: Tensor) -> State:
        """The state, from an observation and the previous step's memory (zeros when an episode starts)."""
        return State(observation)

    def remember(self, state: State) -> Tensor:
        """(n, memory_size): what the next step's `observe` takes."""
        return state.observation[:, :0]

    def wait(self, memory: Tensor, steps: int) -> Tensor:
        """The memory after some steps with no observation. One that cannot tell time begins afresh."""
        return torch.zeros_like(memory)

    def view(self, state: State) -> Tensor:
        """A state as the Q-network takes it."""
        observation = state.observation
        if self.task.info_mask:  # so that `predict` without a mask sees what training did
            observation = F.pad(observation[:, : -self.actions], (0, self.actions))
        return self.observation_scale(observation).clamp(-10, 10) if self.settings.normalise else observation

    def allowed(self, state: State) -> Tensor | None:
        """(n, actions), where the environment declares which actions are allowed."""
        columns = self.task.mask_columns(state.observation.shape[1])
        return state.observation[:, columns] > 0.5 if columns else None

    # Imagining.

    def start(self, batch: Episodes, generator: torch.Generator) -> State:
        """A state to dream from, for each run."""
        return self.encode(batch)[0]

    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        """`action`: (n, k). A model with a source of chance draws from `generator`, or without it gives the mean."""
        raise NotImplementedError

    def chart(self, state: State, gamma: float) -> Chart:
        """The expected rewards around the vehicle, from a model that keeps a map."""
        raise NotImplementedError

    def potential(self, state: State, gamma: float) -> Tensor | float:
        """(n,): the part of a state's value that Q leaves out."""
        return 0.0

    def shaped(self, state: State, outcome: Outcome, gamma: float) -> Tensor:
        """(n, k): the rewards that teach Q the value less the potential."""
        return outcome.reward

    # Learning.

    def encode(self, batch: Episodes) -> tuple[State, State]:
        """The states before and after each run's last step, as `observe` would have reached them."""
        return State(batch.observation[:, -2]), State(batch.observation[:, -1])

    def recall(self, batch: Episodes, gamma: float) -> Transitions:
        """Real steps, as Q learns from them."""
        state, following = self.encode(batch)
        action, reward, terminated = (part[:, -1:, None] for part in (batch.action, batch.reward, batch.terminated))
        # A linear layer takes five times as long over a slice with more than two axes.
        allowed, next_view = self.allowed(following), self.view(following).contiguous()[:, None, None]
        allowed = None if allowed is None else allowed[:, None, None]
        return Transitions(self.view(state)[:, None], action, reward, next_view, allowed, terminated)

    def subsample(self, batch: Episodes, generator: torch.Generator) -> Episodes:
        """The same steps, cheaper to train on."""
        return batch

    def augment(self, batch: Episodes, generator: torch.Generator) -> Episodes:
        """Each run's image under one of the declared symmetries."""
        return batch

    def absorb(self, batch: Episodes) -> None:
        """Take in the statistics of each run's last step, which is new."""
        if self.settings.normalise:
            self.reward_scale.absorb(batch.reward[:, -1:])
            if not self.any_users:
                self.observation_scale.absorb(batch.observation[:, -2:].flatten(0, 1))

    def inherit(self, source: "Model") -> None:
        """Having been given the weights of a model of another task, predict as that one did."""

    def solve(self, batch: Episodes) -> None:
        """Fit the parts that have a closed form to runs of two steps, in the order flown. Only if `recurrent`."""

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        raise NotImplementedError

    def after_update(self) -> None:
        """Follows each step of the optimizer."""

    def refresh(self) -> None:
        """Bring whatever is derived from the weights up to date with them."""

    def select(self, batch: Episodes, steps: int, generator: torch.Generator) -> None:
        """Choose among the model's variants, by the last `steps` of each run, which have not been trained on."""

    def errors(self, batch: Episodes, steps: int) -> Errors:
        """Of the forecasts of the last `steps` of each run, beside "the reward stays as it was"."""
        guess = self.imagine(self.encode(batch)[0], batch.action[:, -1:])
        known = batch.valid[:, -2]
        miss, change = guess.reward[:, 0] - batch.reward[:, -1], batch.reward[:, -1] - batch.reward[:, -2]
        return Errors(miss[known], miss[known].square(), change[known].square())
