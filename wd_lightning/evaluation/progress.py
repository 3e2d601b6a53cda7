"""The progress bar of an evaluation, or of an export's check."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

Tick = Callable[[str, float], None]
"""Is told what is going on, and how much more of it is done."""


def silent(name: str, done: float) -> None:
    """Show no progress."""
    pass


@contextmanager
def progress_bar(total: int, shown: bool) -> Iterator[Tick]:
    """Yield the function that moves a bar on towards `total`."""
    form, every_s = "{percentage:3.0f}% |{bar}| {elapsed} so far, {desc}", 0.2 if sys.stderr.isatty() else 3
    with tqdm(total=total, bar_format=form, mininterval=every_s, miniters=0, leave=False, disable=not shown) as bar:

        def tick(name: str, done: float) -> None:
            bar.desc = name
            bar.update(min(done, total - bar.n))

        yield tick if shown else silent
