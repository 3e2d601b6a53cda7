"""All that is random in an episode. None of it depends on the UAVs, so it is drawn whole at reset."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.sim.arrays import Array


class UserState(NamedTuple):
    """The users at one moment, and their surroundings. The first four parts are (users, ...)."""

    x: Array
    """In cells, and NaN for a user who is away."""
    y: Array
    shadowing: Array
    """A standard normal value; 0 with shadowing off."""
    present: Array
    town: Array
    """It and the waves are as in a `Realisation`: they have no axis but the episodes'."""
    shadow_waves: Array

    def with_axes(self, count: int) -> "UserState":
        """With so many new axes after the users', to broadcast over UAVs or over their moves."""
        return self.select((slice(None),) + (None,) * count)

    def select(self, index: Any) -> "UserState":
        """With this index applied to all that is (users, ...)."""
        x, y, shadowing, present = self.x[index], self.y[index], self.shadowing[index], self.present[index]
        return UserState(x, y, shadowing, present, self.town, self.shadow_waves)


class Realisation(NamedTuple):
    """Of one episode, or of a batch along the last axis."""

    positions: Array
    """(1 or steps + 1, 2, users, ...): each user's x and y in cells. Users who stand still have one moment."""
    shadowing: Array
    """(users, ...)"""
    weather: Array
    """(steps + 1, state, ...)"""
    start: Array
    """(UAVs, ...): places."""
    sensor_key: Array
    """(...): fixes the sensors' errors."""
    user_values: Array
    """(values, users, ...): what the objective keeps for each user, at the start."""
    town: Array
    """(...): an array of objects, each a `Town`, or None where there are no buildings."""
    shadow_waves: Array
    """(6, waves, ...): they fix the shadowing that is correlated in space."""

    @staticmethod
    def stack(episodes: Sequence["Realisation"]) -> "Realisation":
        """Single episodes as a batch."""
        return Realisation(*(np.stack(parts, axis=-1) for parts in zip(*episodes, strict=True)))

    def select(self, episodes: Any) -> "Realisation":
        """One episode of a batch, by its number, or several by any other index."""
        return Realisation(*(part[..., episodes] for part in self))

    def until(self, steps: int) -> "Realisation":
        """The same episodes, cut after so many steps."""
        return self._replace(positions=self.positions[: steps + 1], weather=self.weather[: steps + 1])

    def since(self, step: int) -> "Realisation":
        """The same episodes, with the users and the weather as they are from this step on."""
        positions = self.positions[min(step, len(self.positions) - 1) :]
        return self._replace(positions=positions, weather=self.weather[step:])

    def users_at(self, step: Array) -> UserState:
        """`step` is one number, or one for each episode."""
        x, y = _at(self.positions, step)
        return UserState(x, y, self.shadowing, ~np.isnan(x), self.town, self.shadow_waves)

    def weather_at(self, step: Array) -> Array:
        """(state, ...). `step` is one number, or one for each episode."""
        return _at(self.weather, step)


def _at(series: Array, step: Array) -> Array:
    if len(series) == 1:
        return series[0]
    if not isinstance(step, np.ndarray) or step.ndim == 0:
        return series[step]
    if step.min() == step.max():
        return series[step[0]]
    return np.moveaxis(series[step, ..., np.arange(len(step))], 0, -1)
