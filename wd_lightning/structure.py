"""What an environment may declare about itself. It is all that an agent knows beyond its experience."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.errors import UserError

MAX_MAP_CELLS = 8192**2
COMPASS = ((0, 0), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
"""The moves along x and y by which the default agent steers a Box: a hover, and then clockwise from north."""


def _set(record: object, **values: object) -> None:
    """NumPy's arrays and numbers become Python's, which are all that a checkpoint may hold."""
    for name, value in values.items():
        object.__setattr__(record, name, value)


@dataclass(frozen=True)
class Symmetry:
    """A map of the plane, about the middle of the vehicle's range, that leaves the task unchanged."""

    matrix: tuple[tuple[int, int], tuple[int, int]]
    actions: tuple[int, ...] = ()
    """The action that each action becomes. Box actions need none."""

    def __post_init__(self) -> None:
        _set(self, matrix=tuple(tuple(map(int, row)) for row in self.matrix), actions=tuple(map(int, self.actions)))


class Columns(NamedTuple):
    """Where each part lies in a flat observation. No other code knows their order."""

    position: slice
    users: slice
    """Each user's x, y in turn. Both are NaN while that user is away."""
    signals: slice
    """NaN where one is missing."""
    user_values: slice
    """A block for each kind of value, with one for each user."""
    status: slice
    allowed: slice


@dataclass(frozen=True)
class Structure:
    """The observation is: the vehicle's x, y | each user's x, y | each user's signal | their values | status | allowed.

    Users form a set, whose size follows from the observation's length.
    """

    low: tuple[float, ...]
    """The least x, y and status values of the vehicle."""
    high: tuple[float, ...]
    signal_inputs: int = 0
    """How many of the status values, from the first, can bear on a signal (the altitude, say)."""
    mask_size: int = 0
    """The number of actions if the observation ends with a flag for each allowed one; otherwise 0. With a Box, the
    flags are for the 9 moves of `COMPASS`, and then for a climb and a descent if it has a third control."""
    symmetries: tuple[Symmetry, ...] = ()
    vehicles: int = 1
    """If several, the observation has a row for each and the action a number for each. A user is served by the one that
    it hears best, and the reward is the team's."""
    user_values: int = 0
    """How many further values each user has, such as its data left. The objective says what becomes of them."""
    objective: str | None = None
    """The name of the objective that gives the reward from the users' rates. With None, the agent learns the reward."""
    buildings: Any = field(default=None, compare=False, repr=False)
    """The roofs' heights in the unit of x, as an array [x, y] whose cells span `low` to `high`. It is 0 for open
    ground, and NaN for a building of unknown height. The agent learns how far to trust it."""
    altitude: float | None = None
    """The vehicle's height over the users, in the unit of x. With altitude levels, that of the lowest."""
    goal: tuple[float, float] | None = None
    """The x and y at which episodes end."""
    _map_digest: str = field(default="", init=False, repr=False)
    """It stands for `buildings` where structures are compared."""

    def __post_init__(self) -> None:
        _set(
            self, low=tuple(map(float, self.low)), high=tuple(map(float, self.high)), symmetries=tuple(self.symmetries)
        )
        _set(self, signal_inputs=int(self.signal_inputs), mask_size=int(self.mask_size))
        _set(self, vehicles=int(self.vehicles), user_values=int(self.user_values))
        if self.altitude is not None:
            _set(self, altitude=float(self.altitude))
            if not 0 < self.altitude < np.inf:
                raise UserError(f"structure: altitude should be a positive height, and is {self.altitude}")
        if self.goal is not None:
            _set(self, goal=tuple(map(float, np.ravel(self.goal))))
            if len(self.goal) != 2 or not all(map(lambda a, b, c: a <= b <= c, self.low, self.goal, self.high)):
                raise UserError(f"structure: goal should be an x and a y between low and high, and is {self.goal}")
        if self.buildings is not None:
            roofs = _checked_roofs(self.buildings)
            _set(self, buildings=roofs, _map_digest=f"{roofs.shape} {sha256(roofs.tobytes()).hexdigest()}")

    @property
    def status_size(self) -> int:
        """How many values the vehicle has beside its x and y."""
        return len(self.low) - 2

    def has_map_of(self, other: "Structure | None") -> bool:
        """Whether both declare the same buildings, or neither declares any."""
        return other is not None and self._map_digest == other._map_digest

    def users(self, observation_size: int) -> int | None:
        """How many users an observation of this length holds; None if it cannot be one of ours."""
        count, rest = divmod(observation_size - len(self.low) - self.mask_size, 3 + self.user_values)
        return count if count > 0 and rest == 0 else None

    def columns(self, users: int) -> Columns:
        """Where each part lies in one vehicle's observation of so many users."""
        parts, start = [], 0
        for size in (2, 2 * users, users, self.user_values * users, self.status_size, self.mask_size):
            parts.append(slice(start, start + size))
            start += size
        return Columns(*parts)

    def columns_of(self, observation_size: int) -> Columns:
        """Where each part lies in one vehicle's observation of this length."""
        return self.columns(self.users(observation_size) or 0)


def _checked_roofs(given: Any) -> np.ndarray:
    """A copy that cannot be changed, in float32."""
    try:
        roofs = np.array(np.asarray(given), np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise UserError(f"structure: buildings should be an array [x, y] of heights: {error}") from error
    if roofs.ndim != 2 or min(roofs.shape) < 2 or roofs.size > MAX_MAP_CELLS:
        raise UserError(
            f"structure: buildings should be an array [x, y] of 2 × 2 to {MAX_MAP_CELLS:,} heights, and has the shape "
            f"{roofs.shape}"
        )
    if (roofs < 0).any() or np.isinf(roofs).any():
        raise UserError("structure: buildings has a negative or infinite height; open ground is 0, and unknown is NaN")
    roofs.flags.writeable = False
    return roofs
