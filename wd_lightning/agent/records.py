"""What the parts of the agent pass to each other. The batch is always the first axis."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

AnyRecord = TypeVar("AnyRecord")


class Episodes(NamedTuple):
    """n runs of real steps, each from one episode and oldest first. All are (n, steps) but the observations."""

    observation: Tensor
    """(n, steps + 1, values): before each step, and after the last."""
    action: Tensor
    """A fleet's are (n, steps, vehicles)."""
    reward: Tensor
    terminated: Tensor
    age: Tensor
    """Steps of the episode before this one."""
    episode: Tensor
    """Its number."""
    valid: Tensor
    """False where a short run is padded, at either end, with copies of its nearest step."""


class State(NamedTuple):
    """What a world model knows in n situations."""

    observation: Tensor
    memory: Any = None
    """A tensor or a record of them, in the model's own terms."""
    hidden: Any = None
    """In a dream, the part of the world that was drawn and that the agent cannot see."""


class FeatureShape(NamedTuple):
    """What the Q-network needs to know of a model's features."""

    size: int
    user_size: int = 0
    """If not 0, the first `size` values are followed by this many for each user."""
    per_action: bool = False
    """Whether there are `size` values for each action. Q is then relative to the model's potential."""


class Outcome(NamedTuple):
    """The predicted outcome of k actions at each decision. All are (decisions, k), but `state`, with n × k rows."""

    state: State
    reward: Tensor
    terminated: Tensor
    trust: Tensor
    """From 0 to 1."""
    reward_error: Tensor | None = None
    """The reward's expected error, where meeting it would tell the memory something."""
    reward_there: Tensor | None = None
    """The reward of staying where the action leads, from a model that has Q learn relative to it."""
    teammates_share: Tensor | None = None
    """The part of a team's reward that is due to the other vehicles' moves, from such a model."""


class Transitions(NamedTuple):
    """n runs of steps, real or imagined, with k actions at each. A run goes on from the first of the k.

    All are (n, steps, k) but the features and the mask.
    """

    features: Tensor
    """(n, steps, features)"""
    action: Tensor
    reward: Tensor
    next_features: Tensor
    """(n, steps, k, features)"""
    next_allowed: Tensor | None
    """(n, steps, k, actions)"""
    terminated: Tensor
    weight: Tensor | None = None


class Targets(NamedTuple):
    """What Q should say of k actions in each of n states, in the network's own units."""

    features: Tensor
    action: Tensor
    value: Tensor
    weight: Tensor | None


def each(change: Callable[..., Tensor], record: AnyRecord, *others: AnyRecord) -> AnyRecord:
    """Apply a function to every tensor in nested named tuples and dicts, or to those in the same place in several."""
    if isinstance(record, tuple):
        return type(record)(*(each(change, *parts) for parts in zip(record, *others, strict=True)))
    if isinstance(record, dict):
        return {key: each(change, part, *(other[key] for other in others)) for key, part in record.items()}  # type: ignore[index, return-value]
    return record if record is None else change(record, *others)  # type: ignore[return-value]
