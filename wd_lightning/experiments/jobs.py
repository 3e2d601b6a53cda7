"""One run of an experiment, as a job that any worker can do."""

import json
import tempfile
import threading
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Source, Tree, dump_yaml, lookup, merge
from wd_lightning.errors import Interrupted, UserError
from wd_lightning.files import LAST, expand, write_files

RESULT = "result.json"
Files = dict[str, bytes]
_ONE_AT_A_TIME = threading.Lock()
"""A run sets torch's threads and seeds its initial weights, both of which a process shares."""


class Scoring(NamedTuple):
    """Something that needs no training, and the world that it is scored in."""

    name: str
    policy: Path | str
    """A run, a baseline's name, or MODULE:FUNCTION."""
    world: Path | None
    """The run whose world the `configs` and `overrides` adjust."""
    configs: tuple[Source, ...]
    overrides: Tree


@dataclass(frozen=True)
class Job:
    """Train in `folder` to the settings' budget, going on from its checkpoint if it has one."""

    folder: Path
    settings: Settings | None
    """None: train nothing, and report on `scoring`."""
    scoring: Scoring | None = None
    evaluated: bool = True
    eval_episodes: int | None = None
    pictures: bool = False
    patience_s: float | None = None
    group: str | None = None
    """Jobs of one group share their episodes, so one worker does them all and flies the baselines once."""


def perform(job: Job) -> str | None:
    """Leaves the run's result in its folder. Returns what went wrong, if anything."""
    from wd_lightning.experiments.run_result import train_and_score

    try:
        with _ONE_AT_A_TIME:
            write_files(job.folder, {RESULT: json.dumps(train_and_score(job)).encode()})
    except UserError as error:
        return str(error)
    except Interrupted:
        raise
    except Exception:  # whatever a user's environment raises must not stop the other runs
        return traceback.format_exc()
    return None


def read_result(folder: Path) -> dict[str, Any] | None:
    return json.loads((folder / RESULT).read_bytes()) if (folder / RESULT).exists() else None


def pack(folder: Path) -> Files:
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*") if path.is_file()}


def pack_inputs(job: Job) -> dict[str, Files]:
    """The files that each setting names, in their order. A pretrained policy is on every worker."""
    assert job.settings
    paths = job.settings.data_files()
    if job.settings.init_from and (start := expand(job.settings.init_from)).exists():
        paths["init_from"] = [start / LAST if start.is_dir() else start]
    return {
        name: {f"{i}-{path.name}": path.read_bytes() for i, path in enumerate(files)} for name, files in paths.items()
    }


def unpack(files: Files, folder: Path) -> None:
    """In an order that a crash cannot spoil: a checkpoint makes a run resumable, and a result finished."""
    order = sorted(files, key=lambda name: (name != LAST, name == RESULT))
    write_files(folder, {Path(name).name: files[name] for name in order})


def perform_apart(job: Job, run_files: Files, data_files: dict[str, Files]) -> tuple[str | None, Files]:
    """`perform` on a machine that shares no files with the caller: they come and go by value."""
    assert job.settings
    with tempfile.TemporaryDirectory() as scratch:
        folder, moved = Path(scratch, "run"), {}
        unpack(run_files, folder)
        for setting, files in data_files.items():
            unpack(files, Path(scratch, setting))
            moved[setting] = str(Path(scratch, setting, *files if len(files) == 1 else ()))
        settings = Settings.model_validate(merge([job.settings.tree(), moved]))
        failure = perform(replace(job, folder=folder, settings=settings))
        rename_inputs(folder, {name: lookup(job.settings.tree(), name) for name in moved})
        return failure, pack(folder)


def rename_inputs(folder: Path, paths: dict[str, str]) -> None:
    """Make a run's files name the caller's copies of its inputs, and not this worker's."""
    from wd_lightning.checkpoint import KEY, Checkpoint, write

    for path in folder.glob("*.ckpt") if paths else ():
        contents = Checkpoint(path).contents
        contents[KEY]["settings"] = settings = merge([contents[KEY]["settings"], paths])
        write(contents, path)
        write_files(folder, {"config.yaml": dump_yaml(settings).encode()})
        if result := read_result(folder):
            write_files(folder, {RESULT: json.dumps(result | {"settings": settings}).encode()})
