"""Naming a user's plug-in when it raises, or gives a wrong shape or NaN."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from wd_lightning.agent import runtime
from wd_lightning.errors import UserError


class PluginGuard:
    """Calls one plug-in's methods, and checks what they return."""

    def __init__(self, setting: str, name: str) -> None:
        """`name` is the plug-in's module:Class, as the `setting` gives it."""
        self.label = f"{setting} {name}"

    def call(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """`method(*arguments)`. An exception becomes a message with the plug-in's name, and the line that raised."""
        try:
            return method(*arguments)
        except UserError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            line = frames[min(1, len(frames) - 1)]
            raise UserError(
                f"{self.label}: {method.__name__} raised {error!r} at {line.filename}:{line.lineno}"
            ) from error

    def require_shape(self, what: str, value: Any, shape: tuple[int, ...], broadcasts: bool = False) -> None:
        """Refuse all but a tensor of this shape. If it `broadcasts`, any of its axes may have the length 1 instead."""
        if not isinstance(value, Tensor):
            raise UserError(f"{self.label}: {what} should be a tensor, not a {type(value).__name__}")
        if not runtime.has_values():
            return
        fits = value.ndim == len(shape) and all(
            size == wanted or (broadcasts and size == 1) for size, wanted in zip(value.shape, shape, strict=True)
        )
        if not fits:
            raise UserError(f"{self.label}: {what} has the shape {tuple(value.shape)}, and should have {tuple(shape)}")

    def require_finite(self, what: str, value: Tensor) -> None:
        """Refuse a tensor with NaN or an infinity in it."""
        if runtime.has_values() and not value.isfinite().all():
            raise UserError(f"{self.label}: {what} is NaN or infinite; any checkpoint is untouched")


@contextmanager
def seeded(generator: torch.Generator | None, device: torch.device) -> Iterator[None]:
    """Seed torch's global draws, such as a plug-in's dropout, from the run's generator, so that a resume is exact.

    With no generator the draws are the same at each call, so that a policy is a function of its inputs.
    """
    if not runtime.has_values():
        yield
        return
    seed = 0 if generator is None else int(torch.randint(2**62, (), generator=generator, device="cpu"))
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        yield
