"""Errors that the command line shows as a message, without a traceback."""

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any


class UserError(ValueError):
    """A setting, file or request that cannot be honoured. The message names it."""


class Interrupted(Exception):
    """A signal stopped a run, after it was saved."""

    def __init__(self, message: str, signal: int) -> None:
        super().__init__(message, signal)
        self.message, self.signal = message, signal


def first_of(faults: Iterable[Any]) -> Any:
    """The first of some faulty lines or names, which is the one that a message gives; or None if there is none."""
    return next(iter(faults), None)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or an unwritable folder by its path."""
    try:
        yield
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or error}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say which extra installs it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        command = shlex.join([sys.executable, "-m", "pip", "install", f"wd_lightning[{extra}]"])
        raise UserError(f"this needs {error.name}: run `{command}`") from error
