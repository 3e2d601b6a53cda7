"""A run's folder: choosing it, checking that its files are the run's, and holding it against other runs."""

import itertools
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from wd_lightning.config.run import Settings
from wd_lightning.config.sources import dump_yaml
from wd_lightning.errors import UserError, writing
from wd_lightning.files import BEST, LAST, expand, hold
from wd_lightning.outputs import adopt, check_outputs, growing_outputs, has_record, protect, write_outputs, written

if TYPE_CHECKING:  # an experiment checks its runs' folders without loading torch
    from wd_lightning.checkpoint import Checkpoint

ROOT = Path("checkpoints")
CONFIG, METRICS, VALIDATION = ("config.yaml", "metrics.csv", "validation.csv")
RUN_FILES = (LAST, BEST, METRICS, VALIDATION)
"""These change as a run goes on."""
RUN_GROUP, CONFIG_GROUP = "fit", "fit config"


def _new_folder(name: str) -> Path:
    """Make a folder in checkpoints/ that is named by `name` and the time, and numbered if that is taken."""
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


def _is_run_head(saved: "Checkpoint") -> bool:
    """Return whether this is a run's newest checkpoint, or one that has a folder to itself."""
    folder = saved.path.parent
    others = [p for p in folder.iterdir() if p != saved.path and not p.name.startswith((".", "events.out"))]
    return saved.path.name == LAST and (not others or (folder / METRICS).exists())


def _metrics_follow_checkpoint(folder: Path) -> bool:
    """Return whether metrics.csv lists the episodes of last.ckpt, as far as both go."""
    from wd_lightning.checkpoint import Checkpoint

    if not (folder / METRICS).is_file():
        return False
    rows = [("episode", "env_steps", "return"), *Checkpoint(folder / LAST).history.training]
    lines = (folder / METRICS).read_text(errors="replace").split("\n")[:-1]  # a kill may have torn the last one
    pairs = zip(lines, rows, strict=False)
    return bool(lines) and all(line.startswith("{},{},{},".format(*row)) for line, row in pairs)


def check_run_folder(folder: Path, resumed: bool, inputs: Sequence[Path], config: bytes | None = None) -> None:
    """Refuse a folder in which a run would overwrite a file that is not its own.

    Args:
        folder: The run's folder, which need not exist.
        resumed: Whether the run goes on from this folder's last.ckpt.
        inputs: The files that the command reads, but for that checkpoint.
        config: What config.yaml will hold, if that is known.
    """
    if resumed:
        if not has_record(folder, RUN_GROUP) and _metrics_follow_checkpoint(folder):
            adopt(folder, [CONFIG], CONFIG_GROUP)
            adopt(folder, RUN_FILES, RUN_GROUP)
        # To resume a checkpoint is to ask for it to be continued, whoever put it there. An empty one is a crash's.
        emptied = (folder / BEST).is_file() and (folder / BEST).stat().st_size == 0
        adopt(folder, [LAST, BEST] if emptied else [LAST], RUN_GROUP)
    elif (folder / LAST).is_file() or written(folder, RUN_GROUP):
        raise UserError(
            f"{folder} already holds a run. Continue it with --ckpt_path {folder}, or choose another --run_dir"
        )
    check_outputs(folder, RUN_FILES, RUN_GROUP, inputs)
    check_outputs(folder, [CONFIG] if config is None else {CONFIG: config}, CONFIG_GROUP, inputs)


def discard_run(folder: Path) -> None:
    """Remove a run's checkpoints and tables, so that another may begin in its folder. Its config.yaml stays."""
    with suppress(UserError):  # the fault that ended the run is the one to report
        write_outputs(folder, {}, RUN_GROUP)


def protect_data(settings: Settings) -> None:
    """Keep later outputs from replacing a run's data files.

    A run cannot resume without its data files, which an evaluation may have written.
    """
    protect(path for paths in settings.data_files().values() for path in paths)


@contextmanager
def claim(
    requested: str | Path | None, name: str, saved: "Checkpoint | None", settings: Settings, inputs: Sequence[Path]
) -> Iterator[Path]:
    """Choose a run's folder, and hold it while the run lasts.

    A resume goes on in its own folder only from the newest checkpoint. All else needs a folder that holds no run.

    Args:
        requested: The folder that the user named, if any.
        name: What a new folder's name begins with.
        saved: The checkpoint to resume, if any.
        settings: The run's.
        inputs: The files that the command reads, but for that checkpoint.
    """
    own = saved.path.parent if saved and _is_run_head(saved) else None
    with writing(ROOT):
        folder = expand(requested) if requested else own or _new_folder(name)
    with hold(folder):
        resumed = own is not None and own.samefile(folder)
        if saved and not resumed:
            inputs = [*inputs, saved.path]
        check_run_folder(folder, resumed, inputs, dump_yaml(settings.tree()).encode())
        protect_data(settings)
        with growing_outputs(folder, RUN_FILES, RUN_GROUP, inputs):
            yield folder
