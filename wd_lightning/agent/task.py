"""An environment's spaces and declared structure: all that an agent is built from."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import TypeAdapter

from wd_lightning.errors import UserError
from wd_lightning.structure import Structure

MAX_ACTIONS = 4096
MAX_JOINT_ACTIONS = 64
MAX_OBSERVATION = 4096


@dataclass(frozen=True)
class Task:
    """The agent sees observations flattened by Gymnasium, and actions numbered from 0."""

    observation_space: spaces.Space
    action_space: Any
    structure: Structure | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.action_space, spaces.Discrete | spaces.MultiDiscrete):
            raise UserError(
                f"the action space is {self.action_space}, but Q-learning takes a maximum over actions "
                "and needs Discrete or MultiDiscrete ones; continuous actions must be discretised first"
            )
        if self.structure:
            self._require_fitting(self.structure)
        if self.actions > MAX_ACTIONS:
            raise UserError(f"{self.action_space} has {self.actions:,} actions; the limit is {MAX_ACTIONS:,}")
        if self.observation_size > MAX_OBSERVATION:
            raise UserError(
                f"an observation has {self.observation_size:,} values; the limit is {MAX_OBSERVATION:,}, "
                "as the networks are fully connected and not made for images"
            )

    def _require_fitting(self, structure: Structure) -> None:
        faults = {
            "low and high must be equally long, with x and y first, and each low below its high": not (
                2 <= len(structure.low) == len(structure.high) and np.less(structure.low, structure.high).all()
            ),
            f"signal_inputs is over the {structure.status_size} status values": (
                structure.signal_inputs > structure.status_size
            ),
            f"mask_size must be 0 or the number of actions, {self.actions}": structure.mask_size
            not in (0, self.actions),
            f"an observation's {self.observation_size} values are not the vehicle's {len(structure.low)}, "
            f"3 for each user and {structure.mask_size} for the mask": not structure.users(self.observation_size),
            "each symmetry must list what every action becomes": any(
                sorted(symmetry.actions) != list(range(self.actions)) for symmetry in structure.symmetries
            ),
        }
        for fault in filter(faults.get, faults):
            raise UserError(f"the environment's structure does not fit it: {fault}")

    @classmethod
    def of(cls, env: gym.Env) -> "Task":
        _describe(env.observation_space)
        return cls(env.observation_space, env.action_space, _declared(env))

    @cached_property
    def observation_size(self) -> int:
        return int(spaces.flatdim(self.observation_space))

    @cached_property
    def actions(self) -> int:
        space = self.action_space
        return int(space.n) if isinstance(space, spaces.Discrete) else prod(space.nvec.ravel().tolist())

    @cached_property
    def action_parts(self) -> np.ndarray | None:
        """(actions, choices): which choice each action makes in each dimension of a large MultiDiscrete space.

        There are too many such actions to try each, so the networks learn about their parts.
        """
        if self.actions <= MAX_JOINT_ACTIONS or isinstance(self.action_space, spaces.Discrete):
            return None
        sizes = self.action_space.nvec.ravel()
        digits = np.unravel_index(np.arange(self.actions), sizes)
        return np.hstack([np.eye(size, dtype=np.float32)[digit] for size, digit in zip(sizes, digits, strict=True)])

    def flatten(self, observation: Any) -> np.ndarray:
        """A float32 copy, since an environment may reuse its array."""
        return np.array(spaces.flatten(self.observation_space, observation), np.float32)

    def require_usable(self, observations: np.ndarray) -> None:
        """Only a user's position and signal may be NaN, for one who is away or not heard."""
        if np.isfinite(observations).all():
            return
        wrong = ~np.isfinite(observations)
        if self.structure:
            columns = self.structure.columns_of(observations.shape[-1])
            for part in (columns.users, columns.signals):
                wrong[..., part] = np.isinf(observations[..., part])
        for *_, index in np.argwhere(wrong):
            raise UserError(f"an observation has {observations[wrong][0]} at index {index}")

    def in_area(self, low: Sequence[float], high: Sequence[float]) -> "Task":
        """The same task, with the vehicle's x and y between other bounds."""
        assert self.structure
        low, high = (*low[:2], *self.structure.low[2:]), (*high[:2], *self.structure.high[2:])
        return replace(self, structure=replace(self.structure, low=low, high=high))

    def decode(self, action: Any) -> Any:
        """The environment's own form of an action's number, or of an array of them."""
        space = self.action_space
        if isinstance(space, spaces.Discrete):
            return action + int(space.start)
        digits = np.stack(np.unravel_index(action, space.nvec.ravel()), axis=-1)
        return (digits.reshape(np.shape(action) + space.shape) + space.start).astype(space.dtype)

    def describe(self) -> dict[str, Any]:
        """As primitives, for a checkpoint."""
        return {
            "observation_space": _describe(self.observation_space),
            "action_space": _describe(self.action_space),
            "structure": self.structure and asdict(self.structure),
        }

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> "Task":
        structure: Structure | None = TypeAdapter(Structure | None).validate_python(description["structure"])
        return cls(_rebuild(description["observation_space"]), _rebuild(description["action_space"]), structure)

    def require_like(self, other: "Task", any_users: bool = False) -> None:
        """Refuse an environment, `other`, that an agent built for this task cannot act in."""
        if _describe(self.action_space) != _describe(other.action_space):
            raise UserError(
                f"the checkpoint's action space is {self.action_space}; the environment's is {other.action_space}"
            )
        if any_users and self.structure and other.structure:
            fits = len({(s.status_size, s.signal_inputs, s.mask_size) for s in (self.structure, other.structure)}) == 1
        else:
            fits = _describe(self.observation_space) == _describe(other.observation_space)
        if not fits:
            raise UserError(
                f"the checkpoint's observation space ({_outline(self)}) does not match the environment's "
                f"({_outline(other)})"
            )


def _declared(env: gym.Env) -> Structure | None:
    """The outermost `structure`, unless a wrapper around its owner has made the observations mean something else."""
    owner, transformed = env, False
    while not isinstance(structure := getattr(owner, "structure", None), Structure):
        if not isinstance(owner, gym.Wrapper):
            return None
        owner, transformed = owner.env, transformed or isinstance(owner, gym.ObservationWrapper)
    if env.action_space == owner.action_space and env.observation_space.shape == owner.observation_space.shape:
        if env.observation_space == owner.observation_space and not transformed:
            return structure
        # The wrapper may only add noise. Scaling would show in the vehicle's position.
        position = structure.columns_of(spaces.flatdim(env.observation_space)).position
        inner, outer = (np.ravel(each.reset(seed=0)[0])[position] for each in (owner, env))
        if np.allclose(inner, outer, rtol=0, atol=(structure.high[0] - structure.low[0]) / 20):
            return structure
    warnings.warn(
        "a wrapper changes the observations or actions that the environment's structure describes, so it is "
        "ignored; give the wrapper a `structure` of its own to use the default agent",
        stacklevel=1,
    )
    return None


def _outline(task: Task) -> str:
    status = f", {task.structure.status_size} of them status" if task.structure else ""
    return f"{type(task.observation_space).__name__} of {task.observation_size} values{status}"


def _describe(space: spaces.Space) -> list[Any]:
    match space:
        case spaces.Box():
            return ["Box", list(space.shape)]
        case spaces.Discrete():
            return ["Discrete", int(space.n), int(space.start)]
        case spaces.MultiDiscrete():
            return ["MultiDiscrete", space.nvec.tolist(), space.start.tolist()]
        case spaces.MultiBinary():
            return ["MultiBinary", list(space.shape)]
        case spaces.Tuple():
            return ["Tuple", [_describe(part) for part in space.spaces]]
        case spaces.Dict():
            return ["Dict", [[key, _describe(part)] for key, part in space.spaces.items()]]
    raise UserError(
        f"{type(space).__name__} observations have no fixed size; use Box, Discrete, MultiDiscrete, "
        "MultiBinary, Dict or Tuple"
    )


def _rebuild(description: list[Any]) -> spaces.Space:
    match description:
        case ["Box", shape] if prod(shape) <= MAX_OBSERVATION:
            return spaces.Box(-np.inf, np.inf, tuple(shape))
        case ["Discrete", n, start]:
            return spaces.Discrete(n, start=start)
        case ["MultiDiscrete", nvec, start]:
            return spaces.MultiDiscrete(nvec, start=start)
        case ["MultiBinary", shape]:
            return spaces.MultiBinary(shape)
        case ["Tuple", parts]:
            return spaces.Tuple(map(_rebuild, parts))
        case ["Dict", parts]:
            return spaces.Dict([(key, _rebuild(part)) for key, part in parts])
    raise ValueError(f"not a space: {description}")
