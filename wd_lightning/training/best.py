"""Which policy best.ckpt holds: the newest whose validation is within a standard error of the run's highest.

A plain maximum would pick a lucky early policy where episodes are noisy. Comparing with the highest, and not with the
one that is held, stops a slow slide.
"""

import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.history import History
from wd_lightning.errors import UserError, writing
from wd_lightning.files import BEST, write_atomically


def keeps_up(returns: Sequence[float], highest: Sequence[float]) -> bool:
    """Whether a policy's mean return is at most one standard error under the highest.

    Both are (episodes,), of the same episodes. If only the mean of the highest is known, nothing under it will do.
    """
    if len(returns) != len(highest):
        return bool(np.mean(returns) >= np.mean(highest))
    # Between equal policies the leads d are symmetric about 0, and their sum has the variance Σ d² ≈ 2 Σ max(d, 0)².
    # Taking it from the episodes that the policy wins keeps a failure from widening the margin that would excuse it.
    lead = np.subtract(returns, highest)
    return bool(-lead.sum() <= np.sqrt(2 * np.square(lead.clip(min=0)).sum()))


def inherit_best(saved: Checkpoint, folder: Path) -> History | None:
    """Give a resumed run's folder the best.ckpt of its history. Returns that file's own history, or None if it is lost.

    `saved` is the checkpoint that the run goes on from, which may be in another folder.
    """
    run, target, in_place = saved.history, folder / BEST, saved.path.parent.samefile(folder)
    beside = _opened(saved.path.with_name(BEST))
    if beside and in_place:
        saved.require_same_run(beside)
    elif beside and not run.includes(beside.history):
        beside = None
    source = beside
    # A kill between the writing of the two files leaves the chosen policy in last.ckpt alone.
    if run.best and run.best["env_steps"] == saved.steps and not (beside and beside.steps >= saved.steps):
        source = saved
    with writing(target):
        if source is None:
            target.unlink(missing_ok=True)
        elif source is saved or not in_place:
            write_atomically(target, source.path.read_bytes())
    if source is None and run.best:
        lost = f"no {BEST} beside it has the policy that was chosen at step {run.best['env_steps']:,}"
        warnings.warn(f"{saved.path}: {lost}, so validation chooses afresh", stacklevel=1)
    return source.history if source else None


def _opened(path: Path) -> Checkpoint | None:
    try:
        return Checkpoint(path)
    except UserError:
        return None
