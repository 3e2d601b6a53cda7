"""Finding what an environment declares, and checking that it keeps to it."""

import warnings
from collections.abc import Mapping

import gymnasium as gym
import numpy as np

from wd_lightning.agent.old_gym import reset
from wd_lightning.errors import UserError
from wd_lightning.missing import without_markers
from wd_lightning.structure import Structure


def declared_structure(env: gym.Env) -> Structure | None:
    """The outermost `structure`, unless a wrapper around its owner has made the observations mean something else."""
    owner, transformed = env, False
    while not isinstance(structure := getattr(owner, "structure", None), Structure):
        if isinstance(structure, Mapping) and "low" in structure:
            raise UserError("the environment's structure should be a wd_lightning.structure.Structure, not a mapping")
        if not isinstance(owner, gym.Wrapper) or getattr(owner, "structure", True) is None:  # it declares none
            return None
        owner, transformed = owner.env, transformed or isinstance(owner, gym.ObservationWrapper)
    if env.action_space == owner.action_space and env.observation_space.shape == owner.observation_space.shape:
        if env.observation_space == owner.observation_space and not transformed:
            return structure
        # The wrapper may only add noise. Scaling would show in the vehicle's position.
        position = structure.columns(1).position
        inner, outer = (np.ravel(reset(each, 0)[0])[position] for each in (owner, env))
        if np.allclose(inner, outer, rtol=0, atol=(structure.high[0] - structure.low[0]) / 20):
            return structure
    warnings.warn(
        "a wrapper changes the observations or actions that the environment's structure describes, so it is "
        "ignored; give the wrapper a `structure` of its own to use the default agent",
        stacklevel=1,
    )
    return None


def check_first_observation(structure: Structure, observation: np.ndarray) -> None:
    """A first observation shows the usual mistakes: other units, another order, or gains that are not in dB.

    A vehicle outside the declared bounds is refused. The rest may be meant, and only gives a warning.
    """
    columns, observation = structure.columns_of(len(observation)), without_markers(observation, structure)
    low, high = np.array(structure.low), np.array(structure.high)
    own, slack = np.r_[observation[columns.position], observation[columns.status]], (high - low) / 20
    if (outside := (own < low - slack) | (own > high + slack)).any():
        i = int(outside.argmax())
        declared = f"value {i} of the vehicle from {low[i]:g} to {high[i]:g}"
        raise UserError(f"the environment's structure has {declared}, but it is {own[i]:g}")
    users, signals = observation[columns.users].reshape(-1, 2), observation[columns.signals]
    if ((users < (low - slack)[:2]) | (users > (high + slack)[:2])).any(-1).mean() > 0.25:
        warnings.warn(
            "many users lie outside the structure's area. If they should not, check that the observation has "
            "x and y of each user in turn, on the vehicle's own map, and then the signals",
            stacklevel=1,
        )
    _check_objective(structure, observation[columns.user_values], len(users))
    if structure.buildings is not None:
        _check_map(structure, users[~np.isnan(users).any(1)])
    if (heard := signals[~np.isnan(signals)]).size and ((heard > 0) & (heard < 1e-3)).all():
        warnings.warn("the signals look like linear gains; the default agent needs them in dB", stacklevel=1)


def _check_objective(structure: Structure, values: np.ndarray, users: int) -> None:
    """The usual mistake is to declare a part of a task: values with no objective, or no goal to stay connected to."""
    if structure.objective in ("collect", "freshness") and (values < 0).any():
        raise UserError(
            f"structure: the first observation reads as {users} users, of whom one has the value {values.min():g}, but "
            f"under {structure.objective} none is negative. The users' values should follow their signals"
        )
    if structure.user_values and not structure.objective:
        warnings.warn(
            "structure: it has user_values and no objective, so the agent takes no account of the values. Declare "
            "collect, freshness or your own objective",
            stacklevel=1,
        )
    if structure.objective == "connected" and not structure.goal:
        raise UserError("structure: the objective connected needs a goal")


def _check_map(structure: Structure, users: np.ndarray) -> None:
    """The usual mistakes in a map are heights above the sea, NaN for open ground, and rows that run north to south."""
    built, size = structure.buildings != 0, np.subtract(structure.high[:2], structure.low[:2])
    if built.all():
        raise UserError("structure: buildings has no open ground, which should be 0. Heights are above the ground")
    stretch, stretch_if_swapped = (
        abs(np.log(np.divide(*(size / shape)))) for shape in (built.shape, built.shape[::-1])
    )
    if stretch > 0.3 > 3 * stretch_if_swapped:
        warnings.warn(
            f"structure: buildings has the shape {built.shape}, as if [y, x]; it should be [x, y]", stacklevel=1
        )
    x, y = ((users - structure.low[:2]) / size * built.shape).astype(int).clip(0, np.subtract(built.shape, 1)).T
    if len(users) > 3 and built[x, y].mean() > 0.6:
        warnings.warn("structure: most users are under the roofs of buildings; check that it is [x, y]", stacklevel=1)
