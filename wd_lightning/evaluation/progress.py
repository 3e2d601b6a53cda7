"""An evaluation's progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Tick = Callable[[str, float], None]
"""Is told which policy is flying, and how many more episodes it has flown."""


def silent(name: str, episodes: float) -> None:
    pass


@contextmanager
def progress_bar(total: int, shown: bool) -> Iterator[Tick]:
    """`total` counts each policy's episodes."""
    form, every_s = "{percentage:3.0f}% |{bar}| {elapsed} {desc}", 0.2 if sys.stderr.isatty() else 3
    with tqdm(total=total, bar_format=form, mininterval=every_s, miniters=0, leave=False, disable=not shown) as bar:

        def tick(name: str, episodes: float) -> None:
            bar.desc = name
            bar.update(min(episodes, total - bar.n))

        yield tick if shown else silent
