"""An environment's spaces and declared structure: all that an agent is built from."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from pydantic import TypeAdapter

from wd_lightning.agent.actions import Actions
from wd_lightning.agent.declarations import check_first_observation, declared_structure
from wd_lightning.agent.old_gym import reset
from wd_lightning.agent.spaces import MAX_OBSERVATION, describe_space, rebuild_space
from wd_lightning.errors import UserError
from wd_lightning.missing import without_markers
from wd_lightning.structure import Structure

LARGEST_DECLARED = 1e15
"""Of a position or a signal. Its square must fit in float32."""
MAX_JOINT_ACTIONS = 64
OPTIONAL = ("moves", "stations", "steering")
"""A description leaves these out where they are empty."""
COMPASS_MASKS = (9, 11)
"""With a Box, a mask has a flag for a hover and for each of eight headings, and perhaps for a climb and a descent."""


@dataclass(frozen=True)
class Task:
    """The agent sees observations flattened by Gymnasium, and actions as `Actions` holds them."""

    observation_space: spaces.Space
    action_space: Any
    structure: Structure | None = None
    info_mask: bool = False
    """Whether `info["action_mask"]` says which actions are allowed. It is then appended to each observation."""
    moves: tuple[tuple[int, ...], ...] = ()
    """What each action does to the vehicle, where logs have no actions to learn that from."""
    stations: int = 0
    """How many users have stood in one place in all the logs, and so get a map of their own."""
    steering: tuple[tuple[float, ...], ...] = ()
    """The controls that make each move, where the agent steers a vehicle with a Box by choosing among moves."""

    def __post_init__(self) -> None:
        self.codec  # noqa: B018 (it refuses actions that cannot be taken)
        if self.structure and (fault := self._fault_of(self.structure)):
            raise UserError(f"the environment's structure does not fit it: {fault}")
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

    def _fault_of(self, structure: Structure) -> str | None:
        """The first way in which the structure does not fit the spaces, if there is one."""
        if not (2 <= len(structure.low) == len(structure.high) and np.less(structure.low, structure.high).all()):
            return "low and high must be equally long, with x and y first, and each low below its high"
        if structure.signal_inputs > structure.status_size:
            return f"signal_inputs is over the {structure.status_size} status values"
        masks = COMPASS_MASKS if self.controls and not self.info_mask else (self.actions,)
        if structure.mask_size not in (0, *masks):
            return f"mask_size must be 0 or the number of {'compass moves' if self.controls else 'actions'}, {masks[0]}"
        has_rows = (self.observation_space.shape or ())[:-1] == (self.vehicles,)
        if self.vehicles > 1 and not (has_rows and self.action_space == self._fleet_actions(self.vehicles)):
            return f"{self.vehicles} vehicles need a row of the observation each, and as many like actions"
        if not structure.users(self.row_size):
            return (
                f"an observation's {self.row_size} values are not the vehicle's {len(structure.low)}, "
                f"{3 + structure.user_values} for each user and {structure.mask_size} for the mask"
            )
        every_action = list(range(self.actions))
        if not self.controls and any(sorted(symmetry.actions) != every_action for symmetry in structure.symmetries):
            return "each symmetry must list what every action becomes"
        return None

    @classmethod
    def of(cls, env: gym.Env) -> "Task":
        """An environment's task. One that the agent cannot take is refused, with the reason."""
        describe_space(env.observation_space)
        structure, actions = declared_structure(env), env.action_space
        bare = cls(env.observation_space, actions, structure)  # refuses what cannot be used, before any reset
        observation, info = reset(env, 0)
        if structure:
            check_first_observation(structure, np.reshape(observation, (structure.vehicles, -1))[0])
        discrete = [type(part.space) for part in bare.codec.parts if not part.continuous] == [spaces.Discrete]
        maskable = discrete and not (structure and (structure.mask_size or structure.vehicles > 1))
        info_mask = maskable and _has_mask(info, bare)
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
    def codec(self) -> Actions:
        """One vehicle's actions. Those of a fleet's others are checked to be alike."""
        space = self.action_space
        if self.vehicles > 1 and isinstance(space, spaces.MultiDiscrete):
            space = spaces.Discrete(int(space.nvec.flat[0]))
        elif self.vehicles > 1 and isinstance(space, spaces.Box) and len(space.shape) == 2:
            space = spaces.Box(space.low[0], space.high[0], dtype=space.dtype)
        return Actions(space)

    def _fleet_actions(self, count: int) -> spaces.Space:
        """The action space of so many vehicles."""
        return batch_space(self.codec.space, count)

    @cached_property
    def actions(self) -> int:
        """How many discrete choices one vehicle's agent has. It is 1 where it only sets controls."""
        return len(self.steering) or self.codec.choices

    @cached_property
    def controls(self) -> int:
        """How many continuous values the agent sets, each from −1 to 1."""
        return 0 if self.steering else self.codec.controls

    @property
    def action_size(self) -> int:
        """The length of an action's vector: its controls, and a flag for each of several choices. 0 for a number."""
        return 0 if self.steering else self.codec.size

    def mask_columns(self, observation_size: int) -> slice | None:
        """Where a flat observation says which of the agent's choices are allowed, if it does."""
        if self.structure and self.structure.mask_size and not self.controls:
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
        if self.actions <= MAX_JOINT_ACTIONS or isinstance(self.codec.space, spaces.Discrete):
            return None
        sizes = self.codec.sizes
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
        observed = spaces.Box(-np.inf, np.inf, (count, self.row_size))
        structure = replace(self.structure, vehicles=count)
        return Task(observed, self._fleet_actions(count), structure, steering=self.steering)

    def steer(self, action: Any) -> Any:
        """The agent's actions as `codec` holds them. With a `steering`, a move's number becomes its controls."""
        return np.array(self.steering, np.float32)[action] if self.steering else action

    def decode(self, action: Any) -> Any:
        """The environment's own form of an action of the agent's, or of an array of them."""
        return self.codec.decode(self.steer(action))

    def encode(self, action: Any) -> np.ndarray | None:
        """An action in the environment's own form as `codec` holds it, or a fleet's. None if it is no action."""
        if self.vehicles == 1:
            return self.codec.encode(action)
        if np.size(action) != np.prod(self.action_space.shape):
            return None
        each = [self.codec.encode(own) for own in np.reshape(action, self.action_space.shape)]
        return None if any(own is None for own in each) else np.array(each)

    def describe(self) -> dict[str, Any]:
        """As primitives, for a checkpoint."""
        return {
            "observation_space": describe_space(self.observation_space),
            "action_space": describe_space(self.action_space, bounds=True),
            "structure": self.structure and _described(self.structure),
            "info_mask": self.info_mask,
        } | {name: value for name in OPTIONAL if (value := getattr(self, name))}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> "Task":
        """The inverse of `describe`."""
        structure: Structure | None = TypeAdapter(Structure | None).validate_python(description["structure"])
        observed, acted = (rebuild_space(description[key]) for key in ("observation_space", "action_space"))
        optional = {name: description[name] for name in OPTIONAL if name in description}
        return cls(observed, acted, structure, bool(description["info_mask"]), **optional)


def _has_mask(info: Mapping[str, Any], task: Task) -> bool:
    """Whether the info has a flag for each choice. A mask that is nested like a mixed action is not read."""
    mask = info.get("action_mask", ())
    if isinstance(mask, Mapping) or (isinstance(mask, tuple | list) and not all(map(np.isscalar, mask))):
        warnings.warn(
            f"info['action_mask'] is ignored; it should be one array of {task.actions} flags, for the Discrete part",
            stacklevel=1,
        )
        return False
    return np.shape(mask) == (task.actions,)


def _described(structure: Structure) -> dict[str, Any]:
    """A checkpoint may hold a tensor, but no array."""
    fields = {name: value for name, value in asdict(structure).items() if not name.startswith("_")}
    return fields | {"buildings": None if structure.buildings is None else torch.tensor(structure.buildings)}
