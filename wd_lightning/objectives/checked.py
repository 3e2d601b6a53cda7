"""A user's objective, watched: whatever it does wrong is told under its name, in the simulator and in the dreams."""

import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from array_api_compat import array_namespace

from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.objectives.base import Array, Objective
from wd_lightning.objectives.scheduled import Scheduled

ONE_STEP = "It was tried on one step of {users} users, with no leading axes and some rates of 0"
ANY_SHAPE = "It must take any number of leading axes: reduce over the users alone, as with axis=-1"
ANY_LIBRARY = "It works for NumPy, but dreams give it torch tensors: use xp = array_namespace(rates_mbps), not np"


class CheckedObjective(Objective):
    """Gives what the user's objective does, or raises a UserError that names it."""

    method = "step"
    """The one that the user writes."""

    def __init__(self, kind: type[Objective], settings: RewardSettings) -> None:
        super().__init__(settings)
        self.name = f"scenario.reward.plugin: {settings.plugin}"
        self.unchecked: Objective = self._call("__init__", kind, settings)
        """The user's own object, for code that is traced and so cannot look at values."""
        self.user_values = self.unchecked.user_values
        if not isinstance(self.user_values, int) or self.user_values < 0:
            raise UserError(f"{self.name}: user_values should be a whole number from 0 (given: {self.user_values!r})")

    def reset(self, users: int, generator: np.random.Generator) -> np.ndarray:
        values = self._call("reset", lambda: np.asarray(self.unchecked.reset(users, generator), float))
        self._require("reset", "values", values, (users, self.user_values))
        return values

    def step(self, rates_mbps: Array, values: Array, present: Array) -> tuple[Array, Array]:
        """`values` and `present` need only broadcast with the rates: the user's objective gets them in full."""
        return self._earn(rates_mbps, values, present, tuple(rates_mbps.shape))

    def waiting(self, values: Array) -> Array:
        waiting = self._call("waiting", self.unchecked.waiting, values)
        self._require("waiting", "flags", waiting, tuple(values.shape[:-1]))
        if not array_namespace(waiting).isdtype(waiting.dtype, "bool"):
            raise UserError(f"{self.name}: `waiting` gave {waiting.dtype}, and not true or false for each user")
        return waiting

    def _earn(self, links: Array, values: Array, present: Array, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """Call the user's method, for users of this shape, (..., users)."""
        xp, method = array_namespace(links), self.method
        values, present = xp.broadcast_to(values, (*shape, self.user_values)), xp.broadcast_to(present, shape)
        answer = self._call(method, getattr(self.unchecked, method), links, values, present)
        if not (isinstance(answer, tuple) and len(answer) == 2):
            fault = f"should return (reward, values), and not a {type(answer).__name__}"
            raise UserError(f"{self.name}: `{method}` {fault}")
        self._require(method, "a reward", answer[0], shape[:-1])
        self._require(method, "values", answer[1], tuple(values.shape))
        return answer

    def try_out(self, users: int, convert: Callable[[np.ndarray], Array]) -> None:
        """Refuse an objective that would fail later: on a batch, or on another library's arrays.

        Args:
            users: how many the scenario has.
            convert: makes an array of the library that will be used, as `np.asarray` and `torch.as_tensor` do.
        """
        # The two leading axes and the users' differ in length, so that a wrong axis shows.
        generator, leading = np.random.default_rng(0), (4, 5) if users in (2, 3) else (2, 3)
        present = generator.random((*leading, users)) < 0.8
        present[0, :, 0] = False
        rates_mbps = generator.exponential(10.0, present.shape) * present
        values = np.array([self.reset(users, generator) for _ in np.ndindex(leading)])
        arguments = rates_mbps, values.reshape(*present.shape, self.user_values), present
        singly = [
            self._advised(ONE_STEP.format(users=users), *(argument[index].copy() for argument in arguments))
            for index in np.ndindex(leading)
        ]
        for make, advice in ((np.asarray, ANY_SHAPE), (convert, ANY_LIBRARY)):
            batch = [make(argument.copy()) for argument in arguments]
            together = self._advised(advice, *batch)
            if not all(np.array_equal(given, kept) for given, kept in zip(batch, arguments, strict=True)):
                raise UserError(
                    f"{self.name}: `{self.method}` changes an argument in place; it should return new values"
                )
            for part, alone in zip(together, zip(*singly, strict=True), strict=True):
                same_library = array_namespace(part) is array_namespace(batch[0])
                if not (same_library and np.allclose(np.asarray(part).ravel(), np.ravel(alone), rtol=1e-4, atol=1e-6)):
                    raise UserError(
                        f"{self.name}: `{self.method}` answers a batch otherwise than its rows alone. {advice}"
                    )
            if self.user_values:
                self._advised(advice, batch[1], call=self.waiting)

    def _advised(self, advice: str, *arguments: Array, call: Callable[..., Any] | None = None) -> Any:
        try:
            return (call or self.step)(*arguments)
        except UserError as error:
            raise UserError(f"{error}. {advice}") from error

    def _call(self, method: str, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            own = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == method]
            where = f" ({Path(own[0].filename).name}, line {own[0].lineno})" if own else ""
            raise UserError(f"{self.name}: `{method}` raised {type(error).__name__}: {error}{where}") from error

    def _require(self, method: str, part: str, given: Array, shape: tuple[int, ...]) -> None:
        if not hasattr(given, "shape"):
            raise UserError(f"{self.name}: `{method}` gave {part} of type {type(given).__name__}, and not an array")
        if tuple(given.shape) != shape:
            fault = f"`{method}` gave {part} of shape {tuple(given.shape)}, and not {shape}"
            if part == "values":
                fault += f", whose last axis is the class's user_values = {self.user_values}"
            raise UserError(f"{self.name}: {fault}")
        if not array_namespace(given).isfinite(given).all():
            raise UserError(f"{self.name}: `{method}` gave {part} with NaN or infinity")


class CheckedScheduled(CheckedObjective, Scheduled):
    """The same for a user's `Scheduled` objective, and it is one itself."""

    method = "serve"

    def __init__(self, kind: type[Objective], settings: RewardSettings) -> None:
        super().__init__(kind, settings)
        if not self.user_values:
            raise UserError(f"{self.name}: a Scheduled objective keeps values, so user_values should be at least 1")

    def serve(self, link_mbit: Array, values: Array, present: Array) -> tuple[Array, Array]:
        return self._earn(link_mbit, values, present, (*link_mbit.shape[:-2], link_mbit.shape[-1]))

    def step(self, rates_mbps: Array, values: Array, present: Array) -> tuple[Array, Array]:
        return Scheduled.step(self, rates_mbps, values, present)
