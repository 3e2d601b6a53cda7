"""An environment's spaces and declared structure: all that an agent is built from."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import prod
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from pydantic import TypeAdapter

from wd_lightning.agent.declarations import check_first_observation, declared_structure, reset
from wd_lightning.agent.spaces import MAX_OBSERVATION, describe_space, rebuild_space
from wd_lightning.errors import UserError
from wd_lightning.missing import without_markers
from wd_lightning.structure import Structure

LARGEST_DECLARED = 1e15
"""Of a position or a signal. Its square must fit in float32."""
MAX_ACTIONS = 4096
MAX_JOINT_ACTIONS = 64


@dataclass(frozen=True)
class Task:
    """The agent sees observations flattened by Gymnasium, and actions numbered from 0."""

    observation_space: spaces.Space
    action_space: Any
    structure: Structure | None = None
    info_mask: bool = False
    """Whether `info["action_mask"]` says which actions are allowed. It is then appended to each observation."""
    moves: tuple[tuple[int, ...], ...] = ()
    """What each action does to the vehicle, where logs have no actions to learn that from."""
    stations: int = 0
    """How many users have stood in one place in all the logs, and so get a map of their own."""

    def __post_init__(self) -> None:
        if not isinstance(self.action_space, spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
            advice = (
                "; continuous actions must be discretised first" if isinstance(self.action_space, spaces.Box) else ""
            )
            raise UserError(
                f"the action space is {self.action_space}, but Q-learning takes a maximum over actions and needs "
                f"Discrete, MultiDiscrete or MultiBinary ones{advice}"
            )
        if self.structure:
            self._require_fitting(self.structure)
        if self.actions > MAX_ACTIONS:
            raise UserError(f"{self.action_space} has {self.actions:,} actions; the limit is {MAX_ACTIONS:,}")
        if self.structure and self.row_size > MAX_OBSERVATION:
            room = MAX_OBSERVATION - len(self.structure.low) - self.structure.mask_size
            most = room // (3 + self.structure.user_values)
            raise UserError(
                f"{self.structure.users(self.row_size):,} users; an agent's limit here is {most:,} users. "
                "scenario.users.count takes a sample of a larger file"
            )
        if self.row_size > MAX_OBSERVATION:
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
            f"{self.vehicles} vehicles need a row of the observation each, and as many like actions": self.vehicles > 1
            and not (
                (self.observation_space.shape or ())[:-1] == (self.vehicles,)
                and self.action_space == spaces.MultiDiscrete([self.actions] * self.vehicles)
            ),
            f"an observation's {self.row_size} values are not the vehicle's {len(structure.low)}, "
            f"{3 + structure.user_values} for each user and {structure.mask_size} for the mask": not structure.users(
                self.row_size
            ),
            "each symmetry must list what every action becomes": any(
                sorted(symmetry.actions) != list(range(self.actions)) for symmetry in structure.symmetries
            ),
        }
        if fault := next(filter(faults.get, faults), None):
            raise UserError(f"the environment's structure does not fit it: {fault}")

    @classmethod
    def of(cls, env: gym.Env) -> "Task":
        """An environment's task. One that the agent cannot take is refused, with the reason."""
        describe_space(env.observation_space)
        structure, actions = declared_structure(env), env.action_space
        cls(env.observation_space, actions, structure)  # refuses what cannot be used, before any reset
        observation, info = reset(env, 0)
        if structure:
            check_first_observation(structure, np.reshape(observation, (structure.vehicles, -1))[0])
        unmasked = isinstance(actions, spaces.Discrete) and not (structure and structure.mask_size)
        info_mask = unmasked and np.shape(info.get("action_mask", ())) == (spaces.flatdim(actions),)
        if structure and info_mask:
            structure = replace(structure, mask_size=len(info["action_mask"]))
        return cls(env.observation_space, actions, structure, info_mask)

    @cached_property
    def observation_size(self) -> int:
        """Of a flat observation, with all vehicles' rows and any appended mask."""
        return int(spaces.flatdim(self.observation_space)) + (self.actions if self.info_mask else 0)

    @property
    def vehicles(self) -> int:
        """How many the agent flies at once."""
        return self.structure.vehicles if self.structure else 1

    @property
    def fleet_shape(self) -> tuple[int, ...]:
        """The axes that an environment's action has for its vehicles. Gymnasium gives a lone one none."""
        return (self.vehicles,) if self.vehicles > 1 else ()

    @property
    def row_size(self) -> int:
        """Of what one vehicle observes."""
        return self.observation_size // self.vehicles

    def rows(self, observations: np.ndarray) -> np.ndarray:
        """Flat observations, with a row for each vehicle of each."""
        return observations.reshape(-1, observations.shape[-1] // self.vehicles)

    @cached_property
    def actions(self) -> int:
        """Of one vehicle."""
        return self._choices[0] if self.vehicles > 1 else prod(self._choices)

    @cached_property
    def _choices(self) -> list[int]:
        """How many there are in each dimension of an action."""
        space = self.action_space
        if isinstance(space, spaces.MultiBinary):
            return [2] * prod(space.shape)
        return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()

    def mask_columns(self, observation_size: int) -> slice | None:
        """Where a flat observation says which actions are allowed, if it does."""
        if self.structure and self.structure.mask_size:
            return self.structure.columns_of(observation_size).allowed
        return slice(-self.actions, None) if self.info_mask else None

    def allowed(self, observations: np.ndarray) -> np.ndarray:
        """(n × vehicles, actions). Where none is allowed, all are."""
        observations = self.rows(observations)
        if not (columns := self.mask_columns(observations.shape[-1])):
            return np.ones((len(observations), self.actions), bool)
        allowed = observations[:, columns] > 0.5
        return allowed | ~allowed.any(-1, keepdims=True)

    @cached_property
    def action_parts(self) -> np.ndarray | None:
        """(actions, choices): which choice each action makes in each dimension of a large MultiDiscrete space.

        There are too many such actions to try each, so the networks learn about their parts.
        """
        if self.actions <= MAX_JOINT_ACTIONS or isinstance(self.action_space, spaces.Discrete) or self.vehicles > 1:
            return None
        sizes = self._choices
        digits = np.unravel_index(np.arange(self.actions), sizes)
        return np.hstack([np.eye(size, dtype=np.float32)[digit] for size, digit in zip(sizes, digits, strict=True)])

    def flatten(self, observation: Any) -> np.ndarray:
        """A float32 copy, since an environment may reuse its array."""
        return np.array(spaces.flatten(self.observation_space, observation), np.float32)

    def unmarked(self, observations: np.ndarray) -> np.ndarray:
        """Flat observations, (..., values), with NaN where a finite marker stands for a missing signal or user."""
        assert self.structure
        return without_markers(self.rows(observations), self.structure).reshape(observations.shape)

    def require_usable(self, observations: np.ndarray) -> None:
        """Only a user's position and signal may be NaN, for one who is away or not heard."""
        limit = LARGEST_DECLARED if self.structure else np.inf
        if np.abs(observations).max(initial=0) < limit:
            return
        observations = self.rows(observations)
        wrong = ~(np.abs(observations) < limit)
        if self.structure:
            columns = self.structure.columns_of(observations.shape[-1])
            for part in (columns.users, columns.signals):
                wrong[..., part] &= ~np.isnan(observations[..., part])
        if wrong.any():
            index = int(np.argwhere(wrong)[0, -1])
            is_value = self.structure and columns.user_values.start <= index < columns.user_values.stop
            advice = ", which is a user's value; give 0 for one who is away" if is_value else ""
            raise UserError(f"an observation has {observations[wrong][0]} at index {index}{advice}")

    def in_area(self, low: Sequence[float], high: Sequence[float]) -> "Task":
        """The same task, with the vehicle's x and y between other bounds. A map of buildings holds only in its own."""
        assert self.structure
        low, high = (*low[:2], *self.structure.low[2:]), (*high[:2], *self.structure.high[2:])
        if (low, high) == (self.structure.low, self.structure.high):
            return self
        goal = self.structure.goal and tuple(np.clip(self.structure.goal, low[:2], high[:2]))
        return replace(self, structure=replace(self.structure, low=low, high=high, buildings=None, goal=goal))

    def in_place_of(self, other: Structure) -> "Task":
        """The same task, over the area, among the buildings and to the goal that another structure declares."""
        moved = self.in_area(other.low, other.high)
        assert moved.structure
        goal = moved.structure.goal and (other.goal or moved.structure.goal)
        structure = replace(moved.structure, buildings=other.buildings, altitude=other.altitude, goal=goal)
        if not (added := self._mask_added_in(other)):
            return replace(moved, structure=structure)
        observed = spaces.Box(-np.inf, np.inf, (*self.fleet_shape, self.row_size + added))
        return replace(moved, observation_space=observed, structure=replace(structure, mask_size=other.mask_size))

    def _mask_added_in(self, other: Structure) -> int:
        """How much longer the mask is in another town. Only one whose roofs reach the vehicle has a mask."""
        assert self.structure
        return other.mask_size - self.structure.mask_size if other.altitude and not self.info_mask else 0

    def with_vehicles(self, count: int) -> "Task":
        """The same task, for a fleet of another size."""
        if count == self.vehicles:
            return self
        assert self.structure
        observed, acted = (
            spaces.Box(-np.inf, np.inf, (count, self.row_size)),
            spaces.MultiDiscrete([self.actions] * count),
        )
        return Task(observed, acted, replace(self.structure, vehicles=count))

    def decode(self, action: Any) -> Any:
        """The environment's own form of an action's number, or of an array of them."""
        space = self.action_space
        if self.vehicles > 1:
            return action
        if isinstance(space, spaces.Discrete):
            return action + int(space.start)
        digits = np.stack(np.unravel_index(action, self._choices), axis=-1)
        return (digits.reshape(np.shape(action) + space.shape) + getattr(space, "start", 0)).astype(space.dtype)

    def encode(self, action: Any) -> np.ndarray | None:
        """The number of an action in the environment's own form, or a fleet's numbers. None if it is no action."""
        values, sizes = np.ravel(action), self._choices
        if values.dtype.kind not in "iubf" or len(values) != len(sizes):
            return None
        digits = values - np.ravel(getattr(self.action_space, "start", 0))
        if not ((digits >= 0) & (digits < sizes) & (digits == np.floor(digits))).all():
            return None
        return (
            digits.astype(int)
            if self.vehicles > 1
            else np.array(np.ravel_multi_index(tuple(digits.astype(int)), sizes))
        )

    def describe(self) -> dict[str, Any]:
        """As primitives, for a checkpoint."""
        return {
            "observation_space": describe_space(self.observation_space),
            "action_space": describe_space(self.action_space),
            "structure": self.structure and _described(self.structure),
            "info_mask": self.info_mask,
        } | ({"moves": self.moves, "stations": self.stations} if self.moves else {})

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> "Task":
        """The inverse of `describe`."""
        structure: Structure | None = TypeAdapter(Structure | None).validate_python(description["structure"])
        observed, acted = (rebuild_space(description[key]) for key in ("observation_space", "action_space"))
        logged = {name: description[name] for name in ("moves", "stations") if name in description}
        return cls(observed, acted, structure, bool(description["info_mask"]), **logged)

    def require_like(
        self, other: "Task", any_users: bool = False, any_user_values: bool = False, any_town: bool = False
    ) -> None:
        """Refuse an environment, `other`, that an agent built for this task cannot act in."""
        if (self.vehicles > 1) != (other.vehicles > 1):
            raise UserError(
                f"the checkpoint flies {'a fleet' if self.vehicles > 1 else 'one vehicle'}, and cannot fly "
                f"{other.vehicles}; train anew with that scenario.fleet.count, as the preset fleet does"
            )
        if describe_space(self.with_vehicles(other.vehicles).action_space) != describe_space(other.action_space):
            message = f"the checkpoint's action space is {self.action_space}; the environment's is {other.action_space}"
            if self.structure and other.structure:
                message += ". Altitude levels add two actions, and need a run of their own"
            raise UserError(message)
        if self.info_mask and not other.info_mask:
            raise UserError("the checkpoint was trained with info['action_mask'], which the environment does not give")
        if any_users and self.structure and other.structure:
            sizes = attrgetter("status_size", "signal_inputs", "mask_size")
            own = self.in_place_of(other.structure) if any_town else self
            fits = sizes(own.structure) == sizes(other.structure)
            fits &= any_user_values or self.structure.user_values == other.structure.user_values
        else:
            fits = describe_space(self.observation_space) == describe_space(other.observation_space)
        if not fits:
            raise UserError(
                f"the checkpoint's observation space ({_outline(self)}) does not match the environment's "
                f"({_outline(other)})"
            )


def _described(structure: Structure) -> dict[str, Any]:
    """A checkpoint may hold a tensor, but no array."""
    fields = {name: value for name, value in asdict(structure).items() if not name.startswith("_")}
    return fields | {"buildings": None if structure.buildings is None else torch.tensor(structure.buildings)}


def _outline(task: Task) -> str:
    status = f", {task.structure.status_size} of them status" if task.structure else ""
    if task.structure and task.structure.user_values:
        status += f", and {task.structure.user_values} further for each user"
    return f"{type(task.observation_space).__name__} of {task.observation_size} values{status}"
