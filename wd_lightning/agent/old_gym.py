"""Telling the user of an environment that is written for the old Gym, whose `reset` and `step` return less."""

import re
import traceback
from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from wd_lightning.errors import UserError

OLD_API_ERRORS = (ValueError, TypeError, AssertionError)
OLD_RESET = (
    "the environment's reset must follow Gymnasium, and return (observation, info), where info is a dict; "
    "the old Gym's returned the observation alone"
)


def reset(env: gym.Env, seed: int | None, options: dict | None = None) -> tuple[Any, dict]:
    """The first observation and the info. An environment that returns the observation alone is refused."""
    try:
        result = env.reset(seed=seed, options=options)
    except Exception as error:
        refuse_old_api(error, "reset", "(observation, info)")
        if _wrappers_hide_old_reset(env):
            raise UserError(OLD_RESET) from error
        raise
    if not _is_observation_and_info(result, env.observation_space):
        raise UserError(OLD_RESET)
    return result[0], result[1]


def _is_observation_and_info(result: Any, space: gym.Space) -> bool:
    """An observation of two values can be unpacked too, and a Tuple space's may even end with a dict."""
    is_pair = isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], Mapping)
    if is_pair and isinstance(space, gym.spaces.Tuple) and isinstance(space[-1], gym.spaces.Dict):
        return result not in space
    return is_pair


def _wrappers_hide_old_reset(env: gym.Env) -> bool:
    """Whether a failed reset is due to an inner environment that returns the observation alone, as in the old Gym.

    Gymnasium's wrappers take such an observation of two values for (observation, info), and then fail with any error.
    So the environment inside them is reset, to see what it returns.

    A wrapper of the user's own is not looked through, since it may be there to translate the old API.
    """
    inner = env
    while isinstance(inner, gym.Wrapper) and type(inner).__module__.startswith("gymnasium."):
        inner = inner.env
    if inner is env:
        return False
    try:
        return not _is_observation_and_info(inner.reset(seed=0, options=None), inner.observation_space)
    except Exception:  # The fault is then the environment's own, and the first traceback shows it.
        return False


def refuse_old_api(error: Exception, method: str, results: str) -> None:
    """An environment that is written for the old Gym fails deep in a wrapper, in words that do not say so."""
    signs = r"values to unpack|cannot unpack|unexpected keyword argument '(seed|options)'|not a tuple of the form"
    wrapped = traceback.extract_tb(error.__traceback__)[-1].filename
    if re.search(signs, str(error)) and re.search("gymnasium|wd_lightning", wrapped):
        raise UserError(f"the environment's {method} must follow Gymnasium, and return {results}: {error}") from error
