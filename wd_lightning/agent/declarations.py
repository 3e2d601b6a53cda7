"""Finding what an environment declares, and checking that it keeps to it."""

import re
import traceback
import warnings
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from wd_lightning.errors import UserError
from wd_lightning.structure import Structure

OLD_API_ERRORS = (ValueError, TypeError, AssertionError)


def reset(env: gym.Env, seed: int | None, options: dict | None = None) -> tuple[Any, dict]:
    try:
        observation, info = env.reset(seed=seed, options=options)
    except OLD_API_ERRORS as error:
        refuse_old_api(error, "reset", "(observation, info)")
        raise
    return observation, info


def refuse_old_api(error: Exception, method: str, results: str) -> None:
    """An environment that is written for the old Gym fails deep in a wrapper, in words that do not say so."""
    signs = r"values to unpack|cannot unpack|unexpected keyword argument '(seed|options)'|not a tuple of the form"
    wrapped = traceback.extract_tb(error.__traceback__)[-1].filename
    if re.search(signs, str(error)) and re.search("gymnasium|wd_lightning", wrapped):
        raise UserError(f"the environment's {method} must follow Gymnasium, and return {results}: {error}") from error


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
        inner, outer = (np.ravel(each.reset(seed=0)[0])[position] for each in (owner, env))
        if np.allclose(inner, outer, rtol=0, atol=(structure.high[0] - structure.low[0]) / 20):
            return structure
    warnings.warn(
        "a wrapper changes the observations or actions that the environment's structure describes, so it is "
        "ignored; give the wrapper a `structure` of its own to use the default agent",
        stacklevel=1,
    )
    return None


def warn_if_unlike(structure: Structure, observation: np.ndarray) -> None:
    """A first observation shows the usual mistakes: other units, another order, or gains that are not in dB."""
    columns = structure.columns_of(len(observation))
    low, high = np.array(structure.low), np.array(structure.high)
    own, slack = np.r_[observation[columns.position], observation[columns.status]], (high - low) / 20
    for i in np.flatnonzero((own < low - slack) | (own > high + slack)):
        declared = f"value {i} of the vehicle from {low[i]:g} to {high[i]:g}"
        raise UserError(f"the environment's structure has {declared}, but it is {own[i]:g}")
    users, signals = observation[columns.users].reshape(-1, 2), observation[columns.signals]
    if ((users < (low - slack)[:2]) | (users > (high + slack)[:2])).any(-1).mean() > 0.25:
        warnings.warn(
            "many users lie outside the structure's area. If they should not, check that the observation has "
            "x and y of each user in turn, on the vehicle's own map, and then the signals",
            stacklevel=1,
        )
    if (heard := signals[~np.isnan(signals)]).size and ((heard > 0) & (heard < 1e-3)).all():
        warnings.warn("the signals look like linear gains; the default agent needs them in dB", stacklevel=1)
