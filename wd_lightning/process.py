"""Settings of the whole process that a job changes, and then puts back."""

import gc
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def rare_collections() -> Iterator[None]:
    """Run the garbage collector less often within the block.

    torch and its like make millions of lasting objects, which it would scan again and again.
    """
    before = gc.get_threshold()
    gc.set_threshold(before[0] and max(before[0], 50_000), max(before[1], 40))
    try:
        yield
    finally:
        gc.set_threshold(*before)


@contextmanager
def lasting_objects() -> Iterator[None]:
    """For a block in which a command loads torch or Lightning: the garbage collector never scans what it makes."""
    first = "lightning" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if first:
            gc.freeze()
        gc.enable()


def collect_for_the_last_time() -> None:
    """For a process that is about to exit, which would otherwise scan its lasting objects several times.

    The one collection still closes any file that a user's environment left open, unless the environment was made
    within `lasting_objects`, as those of an export's check are.
    """
    gc.collect()
    gc.freeze()


@contextmanager
def log_level(level: int, *libraries: str) -> Iterator[None]:
    """Set the level of the named libraries' loggers within the block."""
    before = {logger: logger.level for logger in map(logging.getLogger, libraries)}
    for logger in before:
        logger.setLevel(level)
    try:
        yield
    finally:
        for logger, own in before.items():
            logger.setLevel(own)
