"""The objectives in which each UAV listens to one user at a time: collecting data, and keeping it fresh."""

import numpy as np
from array_api_compat import array_namespace

from wd_lightning.objectives.base import Array, Objective
from wd_lightning.objectives.rates import mean_over

EMPTY_MBIT = 1e-6
"""A user with less than this has given all."""


class Scheduled(Objective):
    """One that picks the user whom each UAV hears in a step. That link has a whole band, and no interference."""

    user_values = 1

    def serve(self, link_mbit: Array, values: Array, present: Array) -> tuple[Array, Array]:
        """The reward of one step, (...), and the values after it, (..., users, user_values).

        Args:
            link_mbit: (..., UAVs, users), what each link would carry in this step if it were picked. It is 0 for a user
                who is away, and for a UAV that has landed.
            values: (..., users, user_values), from before this step.
            present: (..., users), true for the users who are there.
        """
        raise NotImplementedError

    def step(self, rates_mbps: Array, values: Array, present: Array) -> tuple[Array, Array]:
        """With one UAV, and steps of a second."""
        return self.serve(rates_mbps[..., None, :], values, present)


def _is_greatest(scores: Array) -> Array:
    """(..., users): true for one user, the first of those with the greatest score."""
    xp = array_namespace(scores)
    users = xp.arange(scores.shape[-1], device=scores.device)
    return users == xp.argmax(scores, axis=-1, keepdims=True)


class Collect(Scheduled):
    """A user's value is the data that it has left, in Mbit. r = the data that the UAVs took.

    Each UAV in turn takes what its link carries from the strongest user that has any.
    """

    def reset(self, users: int, generator: np.random.Generator) -> np.ndarray:
        return generator.uniform(*self.settings.data_mbit, (users, 1))

    def waiting(self, values: Array) -> Array:
        return values[..., 0] > EMPTY_MBIT

    def serve(self, link_mbit: Array, values: Array, present: Array) -> tuple[Array, Array]:
        xp, left = array_namespace(link_mbit), values[..., 0]
        for uav in range(link_mbit.shape[-2]):
            offered = link_mbit[..., uav, :] * (left > EMPTY_MBIT)
            left = left - xp.minimum(offered * _is_greatest(offered), left)
        return (values[..., 0] - left).sum(-1), left[..., None]


class Freshness(Scheduled):
    """A user's value is the age of its last update, in steps. r = −the mean age, after this step's updates.

    Each UAV in turn polls the user with the oldest update among those whose link carries `update_mbit` in a step.
    That user's age becomes 0, and the others' grow by 1.
    """

    def waiting(self, values: Array) -> Array:
        return values[..., 0] > 0.5

    def serve(self, link_mbit: Array, values: Array, present: Array) -> tuple[Array, Array]:
        age = values[..., 0] + 1
        for uav in range(link_mbit.shape[-2]):
            in_reach = age * (link_mbit[..., uav, :] >= self.settings.update_mbit)
            age = age - in_reach * _is_greatest(in_reach)
        return -mean_over(age, present), age[..., None]
