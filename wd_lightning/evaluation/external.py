"""Other people's policies: anything with Stable-Baselines3's `predict`. What goes wrong is told as theirs."""

import inspect
import pkgutil
import runpy
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from wd_lightning.either_actions import FOR_VELOCITIES, as_velocities, lacks_velocities
from wd_lightning.environments import FlatEnv
from wd_lightning.evaluation.normalisation import normaliser
from wd_lightning.evaluation.rollout import Controller
from wd_lightning.files import expand
from wd_lightning.sim.env import WeatherAwareUAVEnv

PATIENCE_S = 30.0
"""A policy is stopped once it is this far behind the pace, and its making may take `MAKING` times as long."""
PACE_S, MAKING = 0.1, 4
SLOW_S, SLOW_AFTER_S = 0.02, 2.0
"""Decisions that take this long get a warning, once they have been timed for that long."""


class Failure(Exception):
    """What a policy did wrong."""


class Late(BaseException):
    """A policy's own `except Exception` must not catch it."""


class External:
    """It plays one episode at a time, in the very environment that it was made with."""

    def __init__(self, name: str, given: Any, patience_s: float = PATIENCE_S) -> None:
        """`given` is a policy, a function that makes one from an environment, or such a function's MODULE:NAME."""
        self.name, self.given, self.patience_s = name, given, patience_s
        self.env: Any = None
        self.batched: bool | None = None

    def enter(self, env: FlatEnv) -> None:
        """Make the policy for the environment that it will play in, or raise a `Failure`."""
        self.env, self.credit_s = env, self.patience_s
        self.decisions, self.seconds, self.forbidden, self.warned = 0, 0.0, 0, False
        env.env.action_space.seed(0)
        making_s = MAKING * self.patience_s
        with _supervised(making_s, f"it was not made within {making_s:g} s; --patience_s allows more"):
            policy = _function(self.given) if isinstance(self.given, str) else self.given
            if inspect.isclass(policy) or (callable(policy) and not hasattr(policy, "predict")):
                policy = _made(policy, env.env)
            if not callable(getattr(policy, "predict", None)):
                raise Failure(f"it gave a {type(policy).__name__}, which has no `predict`")
            self.policy, taken = policy, inspect.signature(policy.predict).parameters
            self.normalise = normaliser(policy, self.name)
        takes_any = any(parameter.kind == parameter.VAR_KEYWORD for parameter in taken.values())
        self.keywords = {*taken, "state", "episode_start", "deterministic"} if takes_any else set(taken)
        ours, theirs = env.env.observation_space, getattr(policy, "observation_space", None)
        if isinstance(ours, gym.spaces.Box) and isinstance(theirs, gym.spaces.Box) and ours.shape != theirs.shape:
            raise Failure(
                f"it takes observations of shape {theirs.shape}, and the environment's are {ours.shape}. "
                "If it learned through FairInputs, give FairInputs(the environment that it learned in).policy(model)"
            )

    def episode(self) -> Controller:
        """A policy that keeps its memory on itself may have a `reset()` to clear it."""
        self.state, self.started, reset = None, False, getattr(self.policy, "reset", None)
        with _supervised(self.patience_s, "its `reset` is too slow; --patience_s allows more"):
            if callable(reset) and all(p.default is not p.empty for p in inspect.signature(reset).parameters.values()):
                reset()
        return self._choose

    def diagnostics(self) -> dict[str, float]:
        """The mean time of a decision, and the share of its actions that the mask forbade, if any."""
        if self.forbidden:
            warnings.warn(f"{self.name}: {self.forbidden:,} of its actions were not allowed by the mask", stacklevel=1)
        forbidden = {"forbidden": self.forbidden / self.decisions} if self.forbidden else {}
        return {"decision_ms": 1000 * self.seconds / self.decisions} | forbidden

    def _choose(self, _: object) -> np.ndarray:
        if self.batched is not None:
            return self._decide(self.batched)
        # SB3's own take one observation or a batch. One that is written by hand often takes just one of the two.
        try:
            action, self.batched = self._decide(False), False
        except Failure as first:
            try:
                action, self.batched = self._decide(True), True
            except Failure:
                raise first from first.__cause__
        return action

    def _decide(self, batched: bool) -> np.ndarray:
        observation, mask, space = self.env.raw, self.env.mask, self.env.env.observation_space
        if batched:
            batch: Any = create_empty_array(space)
            observation = concatenate(space, [observation], batch)
        options = {"state": self.state, "episode_start": np.array([not self.started]), "deterministic": True}
        options |= {} if mask is None else {"action_masks": np.reshape(mask, (1, -1) if batched else -1)}
        late = f"it is too slow: it fell {self.patience_s:g} s behind {PACE_S:g} s a decision; --patience_s allows more"
        began, progress = time.perf_counter(), self._progress()
        try:
            with _supervised(self.credit_s, late):
                taken = {name: value for name, value in options.items() if name in self.keywords}
                answer = self.policy.predict(self.normalise(observation), **taken)
                if not (isinstance(answer, tuple | list) and len(answer) == 2):
                    raise Failure(f"`predict` should return (action, state), and not {answer!r:.60}")
                action = self.env.task.encode(as_velocities(self.env.env, answer[0]))
        finally:
            self._charge(time.perf_counter() - began)
        if self._progress() != progress:
            raise Failure("it stepped or reset the environment that it is scored in; it may do so to a copy")
        if answer[1] is not None and "state" not in self.keywords and not self.decisions:
            warnings.warn(
                f"{self.name}: its `predict` returns a state, but has no `state` to take it back", stacklevel=1
            )
        if action is None:
            hint = f". {FOR_VELOCITIES}" if lacks_velocities(self.env.env, answer[0]) else ""
            raise Failure(f"its action {answer[0]!r:.60} is not in {self.env.env.action_space}{hint}")
        self.state, self.started, self.decisions = answer[1], True, self.decisions + 1
        choice = self.env.task.codec.choice_in(action).ravel()
        if mask is not None and np.size(mask) == len(choice) * self.env.task.actions:
            self.forbidden += not np.reshape(mask, (len(choice), -1))[np.arange(len(choice)), choice].all()
        return action[None]

    def _progress(self) -> tuple[int, int] | None:
        """Which episode the simulator is in, and how far."""
        inner = self.env.unwrapped
        return (id(inner.actions_taken), len(inner.actions_taken)) if isinstance(inner, WeatherAwareUAVEnv) else None

    def _charge(self, seconds: float) -> None:
        self.seconds, self.credit_s = self.seconds + seconds, min(self.patience_s, self.credit_s - seconds + PACE_S)
        if self.seconds > max(SLOW_AFTER_S, SLOW_S * self.decisions) and self.decisions >= 5 and not self.warned:
            each_ms, self.warned = 1000 * self.seconds / (self.decisions + 1), True
            warnings.warn(f"{self.name}: it is slow, at {each_ms:,.0f} ms a decision", stacklevel=1)


def _made(function: Callable, env: gym.Env) -> Any:
    if inspect.isclass(function) and not inspect.signature(function).parameters:
        return function()
    try:
        return function(env)
    except (TypeError, AttributeError) as error:
        hint = "It is called with the environment, and should return something with a `predict`"
        raise Failure(f"{_described(error)}. {hint}") from error


def _function(spec: str) -> Any:
    file, _, name = spec.rpartition(":")
    if not file.lower().endswith(".py"):
        return pkgutil.resolve_name(spec)
    sys.path.append(str(expand(file).parent))  # for the modules beside it
    if name not in (names := runpy.run_path(str(expand(file)))):
        raise Failure(f"{file} has no {name}")
    return names[name]


@contextmanager
def _supervised(seconds: float, late: str) -> Iterator[None]:
    """Whatever the policy's code raises, or its running out of time, becomes a Failure."""
    began = time.perf_counter()
    try:
        with _alarm(seconds):
            yield
    except Failure:
        raise
    except Late:
        raise Failure(late) from None
    except (Exception, SystemExit) as error:
        raise Failure(_described(error)) from error
    if time.perf_counter() - began > seconds:
        raise Failure(late)


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Only a POSIX system's main thread can break into a call. Elsewhere the time is judged when it returns."""
    if seconds <= 0:
        raise Late
    if not (hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread()):
        yield
        return

    def ring(*_: Any) -> None:
        raise Late

    handler: Callable | int | None = signal.signal(signal.SIGALRM, ring)
    timer = signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8), 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *timer)
        signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)


def _described(error: BaseException) -> str:
    """With the last line of the user's own code."""
    others = "<", sys.prefix, sys.base_prefix, str(Path(__file__).parents[1])
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(others)]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
