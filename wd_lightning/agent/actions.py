"""An environment's actions, and the form in which the agent holds them.

All the discrete parts of an action make one choice, which is numbered from 0. If that is all, the action is its number.
The values of its Box parts are its controls, each scaled to run from −1 to 1. An action that has controls is a vector:
the controls, and then, if there is a choice to make, a flag for each choice, of which one is set.
"""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from wd_lightning.errors import UserError

MAX_CHOICES, MAX_MIXED_CHOICES, MAX_CONTROLS = 4096, 64, 256
WIDEST_BOUND = 1e15
"""A bound beyond this, such as the largest float32, is a way to write that there is none."""
SLACK = 1e-3
"""Another's policy may overstep a control's bound by this share of half its range, as rounding does."""


class Part(NamedTuple):
    """A Box, Discrete, MultiDiscrete or MultiBinary space within an action space."""

    path: tuple[str | int, ...]
    """The keys that lead to it, in Dict and Tuple spaces."""
    space: Any
    columns: slice
    """Where it lies among the controls, or else among the dimensions of the choice."""

    @property
    def name(self) -> str:
        return ".".join(map(str, ("action", *self.path)))

    @property
    def continuous(self) -> bool:
        return isinstance(self.space, spaces.Box)


class Actions:
    """Those of one vehicle.

    Attributes:
        choices: the number of joint choices, which is 1 for a Box.
        controls: the number of continuous values.
        size: the length of an action's vector, or 0 where actions are numbers.
        low, high: (controls,), their bounds in the environment's units.
    """

    def __init__(self, space: spaces.Space) -> None:
        self.space, self.controls = space, 0
        self.parts: list[Part] = []
        self.sizes: list[int] = []
        """How many there are to choose from in each dimension of the choice."""
        for path, leaf in _leaves(space):
            count = prod(leaf.shape)
            start = self.controls if isinstance(leaf, spaces.Box) else len(self.sizes)
            self.parts.append(part := Part(path, leaf, slice(start, start + count)))
            if part.continuous:
                _require_bounded(part)
                self.controls += count
            else:
                self.sizes += [2] * count if isinstance(leaf, spaces.MultiBinary) else _sizes_of(leaf)
        self.choices = prod(self.sizes)
        self.size = self.controls + self.choices * (self.choices > 1) if self.controls else 0
        boxes = [part.space for part in self.parts if part.continuous]
        self.low = np.concatenate([[], *(box.low.ravel() for box in boxes)])
        self.high = np.concatenate([[], *(box.high.ravel() for box in boxes)])
        self._require_within_limits()

    def _require_within_limits(self) -> None:
        if not (self.controls or self.sizes):
            raise UserError(f"the action space, {self.space}, has nothing to choose")
        if self.controls > MAX_CONTROLS:
            raise UserError(f"an action has {self.controls:,} continuous values; the limit is {MAX_CONTROLS}")
        if self.controls and self.choices > MAX_MIXED_CHOICES:
            raise UserError(
                f"{self.space} has {self.choices:,} discrete choices; beside a Box the limit is {MAX_MIXED_CHOICES}"
            )
        if self.choices > MAX_CHOICES:
            raise UserError(f"{self.space} has {self.choices:,} actions; the limit is {MAX_CHOICES:,}")

    def choice_in(self, action: np.ndarray) -> np.ndarray:
        """(...): the number of the choice that each action makes."""
        if not self.controls:
            return action
        return action[..., self.controls :].argmax(-1) if self.choices > 1 else np.zeros(action.shape[:-1], int)

    def vector(self, controls: np.ndarray, choice: Any) -> np.ndarray:
        """(..., size), from scaled controls, (..., controls), and the numbers of choices, (...)."""
        flags = np.eye(self.choices)[choice, : self.size - self.controls]
        return np.concatenate([controls, flags], -1, dtype=np.float32)

    def chosen(self, part: Part, choice: Any) -> Any:
        """(..., *its shape): what the choices with these numbers, (...), set a discrete part to."""
        if isinstance(self.space, spaces.Discrete):
            return choice + int(self.space.start)
        digits = np.stack(np.unravel_index(choice, self.sizes)[part.columns], axis=-1)
        values = digits.reshape(np.shape(choice) + part.space.shape) + getattr(part.space, "start", 0)
        return values.astype(part.space.dtype)

    def unscaled(self, action: np.ndarray) -> np.ndarray:
        """(..., controls): the controls of actions, (..., size), in the environment's units."""
        return (self.low + (action[..., : self.controls] + 1) * ((self.high - self.low) / 2)).clip(self.low, self.high)

    def decode_parts(self, action: Any) -> list[Any]:
        """The value of each of the `parts`, for an action or an array of them."""
        choice, decoded = self.choice_in(action), []
        for part in self.parts:
            if part.continuous:
                values = self.unscaled(action)[..., part.columns]
                decoded.append(values.reshape(action.shape[:-1] + part.space.shape).astype(part.space.dtype))
            else:
                decoded.append(self.chosen(part, choice))
        return decoded

    def decode(self, action: Any) -> Any:
        """The environment's own form of an action. For an array of them, each part has the same leading axes."""
        return _nested(self.space, iter(self.decode_parts(action)))

    def encode(self, action: Any) -> np.ndarray | None:
        """The number or the vector of an action in the environment's own form. None if it is not in the space."""
        controls, digits = np.zeros(self.controls), np.zeros(len(self.sizes))
        for part in self.parts:
            values = _numbers_at(action, part.path)
            if values is None or len(values) != prod(part.space.shape):
                return None
            if part.continuous:
                controls[part.columns] = values
            else:
                digits[part.columns] = values - np.ravel(getattr(part.space, "start", 0))
        middle, half = (self.low + self.high) / 2, (self.high - self.low) / 2
        whole = (digits >= 0) & (digits < self.sizes) & (digits == np.floor(digits))
        if not (whole.all() and (np.abs(controls - middle) <= half * (1 + SLACK)).all()):
            return None
        choice = np.ravel_multi_index(tuple(digits.astype(int)), self.sizes) if self.sizes else 0
        scaled = ((controls - middle) / np.where(half > 0, half, 1)).clip(-1, 1)
        return self.vector(scaled, choice) if self.controls else np.array(choice)


def _leaves(space: spaces.Space, path: tuple[str | int, ...] = ()) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        yield path, space
    elif isinstance(space, spaces.Dict | spaces.Tuple):
        for key, inner in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(inner, (*path, key))
    else:
        raise UserError(
            f"the action space has {space}; use Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of them"
        )


def _sizes_of(space: spaces.Discrete | spaces.MultiDiscrete) -> list[int]:
    return [int(space.n)] if isinstance(space, spaces.Discrete) else space.nvec.ravel().tolist()


def _require_bounded(part: Part) -> None:
    box = part.space
    if box.dtype.kind != "f":
        raise UserError(f"{part.name} is a Box of whole numbers, {box}; use MultiDiscrete, or a Box of floats")
    if (unbounded := np.maximum(-box.low, box.high, dtype=float) > WIDEST_BOUND).any():
        index = ", ".join(map(str, np.argwhere(unbounded)[0]))
        raise UserError(
            f"{part.name}{f'[{index}]' if index else ''} is unbounded in {box}, and the agent explores between an "
            "action's bounds. Give the Box a finite low and high"
        )


def _nested(space: spaces.Space, values: Iterator[Any]) -> Any:
    """The values of the parts, in dicts and tuples as the space has them."""
    if isinstance(space, spaces.Dict):
        return {key: _nested(inner, values) for key, inner in space.items()}
    return tuple(_nested(inner, values) for inner in space) if isinstance(space, spaces.Tuple) else next(values)


def _numbers_at(action: Any, path: tuple[str | int, ...]) -> np.ndarray | None:
    """One part of somebody's action, flat. None if there are no numbers there."""
    try:
        for key in path:
            action = action[key]
        values = None if isinstance(action, Mapping) else np.ravel(action)
    except (LookupError, TypeError, ValueError):
        return None
    return values if values is not None and values.dtype.kind in "iubf" else None
