"""A run's folder: choosing it, and holding it against other runs."""

import itertools
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError, writing
from wd_lightning.files import LAST, expand, hold

ROOT = Path("checkpoints")
BEST, CONFIG, METRICS, VALIDATION = ("best.ckpt", "config.yaml", "metrics.csv", "validation.csv")


def _new_folder(name: str) -> Path:
    stem = f"{re.sub(r'[^A-Za-z0-9_+.-]+', '-', name)[:80]}-{time.strftime('%Y%m%d-%H%M%S')}"
    for copy in itertools.count(1):
        folder = ROOT / (stem if copy == 1 else f"{stem}-{copy}")
        ROOT.mkdir(exist_ok=True)
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def _is_run_head(saved: Checkpoint) -> bool:
    """Whether this is a run's newest checkpoint, or one that has a folder to itself."""
    folder = saved.path.parent
    others = [p for p in folder.iterdir() if p != saved.path and not p.name.startswith((".", "events.out"))]
    return saved.path.name == LAST and (not others or (folder / METRICS).exists())


@contextmanager
def claim(requested: str | Path | None, name: str, saved: Checkpoint | None) -> Iterator[Path]:
    """A resume goes on in its own folder only from the newest checkpoint. All else needs a new folder."""
    own = saved.path.parent if saved and _is_run_head(saved) else None
    with writing(ROOT):
        folder = expand(requested) if requested else own or _new_folder(name)
    with hold(folder):
        continues = own is not None and own.samefile(folder)
        if not continues and any((folder / file).exists() for file in (LAST, BEST, CONFIG, METRICS, VALIDATION)):
            raise UserError(
                f"{folder} already holds a run. Continue it with --ckpt_path {folder}, or choose another --run_dir"
            )
        yield folder
