"""`Dynamics`: a world model as the Dyna loop and the planners see it, and the further abilities that one may have.

A state is of one situation, with all its vehicles. Q is shared by the vehicles, and takes each as a sample of its own.
So whatever is passed to or from Q has `decisions` = n × vehicles rows, of which a team's follow each other.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.records import Episodes, FeatureShape, Outcome, State, Transitions
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Errors
from wd_lightning.agent.value_iteration import RewardMap
from wd_lightning.config.agent import ModelSettings


class Dynamics(nn.Module, ABC):
    """The defaults are those of a model whose state is the observation."""

    window = 1
    """How many observations, the current one included, a state depends on."""
    memory_size = 0
    """The values that are carried from one real step to the next, with as many users as the task has."""
    any_users = False
    """Whether one model serves any number of users."""
    takes_missing = False
    """Whether users and signals may be NaN."""
    tolerance = 1.0
    """The held-out error, relative to persistence's, at which trust reaches 0."""
    feature_shape: FeatureShape
    reward_scale: RunningScale

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        self.task, self.settings, self.actions, self.vehicles = task, settings, task.actions, task.vehicles

    def observe(self, observation: Tensor, memory: Tensor) -> State:
        """The state, from observations, (n, values), and the last step's memory, which is 0 when an episode starts."""
        return State(observation)

    def remember(self, state: State) -> Tensor:
        """(n, memory_size): what the next step's `observe` takes."""
        return state.observation[:, :0]

    @abstractmethod
    def features(self, state: State) -> Tensor:
        """(decisions, features): the state as Q takes it."""

    def allowed(self, state: State) -> Tensor | None:
        """(decisions, actions): true for the actions that may be taken. None if all may."""
        columns = self.task.mask_columns(state.observation.shape[1])
        return state.observation[:, columns] > 0.5 if columns else None

    @abstractmethod
    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        """The outcome of k actions, (decisions, k): drawn from the generator, or without one the expected outcome."""

    def encode(self, batch: Episodes) -> tuple[State, State]:
        """The states before and after each run's last step, as `observe` would have reached them."""
        return State(batch.observation[:, -2]), State(batch.observation[:, -1])

    def real_transitions(self, batch: Episodes, gamma: float) -> Transitions:
        """Each run's last step, as Q learns from it with the discount γ."""
        state, following = self.encode(batch)
        action, reward, terminated = (part[:, -1:, None] for part in (batch.action, batch.reward, batch.terminated))
        # A linear layer takes five times as long over a slice with more than two axes.
        next_features = self.features(following).contiguous()[:, None, None]
        allowed = self.allowed(following)
        allowed = None if allowed is None else allowed[:, None, None]
        return Transitions(self.features(state)[:, None], action, reward, next_features, allowed, terminated)

    @abstractmethod
    def update_statistics(self, batch: Episodes) -> None:
        """Count each run's last step, which is new, in the running statistics."""

    @abstractmethod
    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        """The number to be minimised on real runs."""

    def errors(self, batch: Episodes, steps: int) -> Errors:
        """Of the forecasts of the last `steps` of each run, beside "the reward stays as it was"."""
        predicted = self.imagine(self.encode(batch)[0], batch.action[:, -1:]).reward[:, 0]
        known = batch.valid[:, -2]
        error, change = predicted - batch.reward[:, -1], batch.reward[:, -1] - batch.reward[:, -2]
        parts = error, error.square(), change.square(), batch.reward[:, -1], batch.terminated[:, -1] > 0
        return Errors(*(part[known] for part in parts))


class Recurrent(ABC):
    """A model whose state depends on the whole episode. It learns from every step of its runs, and dreams episodes."""

    @abstractmethod
    def dream_start(self, batch: Episodes, generator: torch.Generator) -> State:
        """States to dream from, in worlds that are drawn anew: about as many decisions as the batch has runs."""

    @abstractmethod
    def wait(self, memory: Tensor, steps: int) -> Tensor:
        """The memory, (n, memory_size), after some steps with no observation."""

    @abstractmethod
    def memory_size_for(self, observation_size: int) -> int:
        """`memory_size`, with as many users as an observation of this length has."""


class Derived(ABC):
    """A model with parts that do not come from gradient descent: closed-form fits, averages and tables."""

    @abstractmethod
    def fit(self, batch: Episodes) -> None:
        """Fit the parts that have a closed form to runs of two steps, in the order flown."""

    @abstractmethod
    def select(self, batch: Episodes, steps: int, generator: torch.Generator) -> None:
        """Choose among the model's variants, by the last `steps` of each run, which have not been trained on."""

    @abstractmethod
    def after_update(self) -> None:
        """Follows each step of the optimizer."""

    @abstractmethod
    def refresh(self) -> None:
        """Bring whatever is derived from the weights up to date with them."""


class Shaping(ABC):
    """A model that has Q learn the value less a potential Φ (Ng, Harada and Russell 1999)."""

    @abstractmethod
    def potential(self, state: State, gamma: float) -> Tensor:
        """(decisions,): Φ, in the reward's units."""

    @abstractmethod
    def shaped_reward(self, state: State, outcome: Outcome, gamma: float) -> Tensor:
        """(decisions, k): r + γΦ′ − Φ."""


class MapsRewards(ABC):
    """A model on which value iteration can plan."""

    @abstractmethod
    def reward_map(self, state: State, gamma: float) -> RewardMap:
        """The expected rewards around each vehicle, with a row for each decision."""


def potential_of(model: Dynamics, state: State, gamma: float) -> Tensor | float:
    """(decisions,): the part of a state's value that Q leaves out, which for most models is 0."""
    return model.potential(state, gamma) if isinstance(model, Shaping) else 0.0
