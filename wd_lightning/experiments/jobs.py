"""Doing an experiment's jobs, here or on a worker that shares no files."""

import json
import tempfile
import threading
import traceback
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from wd_lightning.config.run import Settings
from wd_lightning.config.sources import dump_yaml, lookup, merge
from wd_lightning.errors import Interrupted, UserError
from wd_lightning.experiments.job_spec import Files, Job
from wd_lightning.files import LAST, expand, policy_file, write_atomically
from wd_lightning.outputs import adopt, check_outputs, has_record, write_outputs, written
from wd_lightning.shapefiles import is_sidecar
from wd_lightning.training.run_folder import CONFIG, CONFIG_GROUP, RUN_FILES, RUN_GROUP, check_run_folder, protect_data

RESULT = "result.json"
PICTURES = ("flight.png", "flight.pdf", "reward_prediction.png", "reward_prediction.pdf")
RESULT_GROUP = "experiment result"
_ONE_AT_A_TIME = threading.Lock()
"""A run sets torch's threads and seeds its initial weights, both of which a process shares."""


def perform(job: Job) -> str | None:
    """Do a job, and leave its result in its folder. Return what went wrong, or None."""
    from wd_lightning.experiments.run_result import train_and_score

    try:
        # A worker's warnings travel with its result, so that the command shows them and the report carries them.
        with _ONE_AT_A_TIME, warnings.catch_warnings(record=True) as caught:
            result, pictures = train_and_score(job)
        result["warnings"] = list(dict.fromkeys(str(warning.message) for warning in caught))
        write_outputs(job.folder, pictures | {RESULT: json.dumps(result).encode()}, RESULT_GROUP)
    except UserError as error:
        return str(error)
    except Interrupted:
        raise
    except Exception:  # whatever a user's environment raises must not stop the other runs
        return traceback.format_exc()
    return None


def read_result(folder: Path) -> dict[str, Any] | None:
    """Return the result that a job has left in a folder, or None if it has left none."""
    return json.loads((folder / RESULT).read_bytes()) if RESULT in written(folder, RESULT_GROUP) else None


def read_pictures(folder: Path) -> Files:
    """Return the pictures that a job has left in a folder."""
    return {name: (folder / name).read_bytes() for name in written(folder, RESULT_GROUP) if name != RESULT}


def has_unrecorded_result(folder: Path) -> bool:
    """Return whether a job has left its result in a folder that has no record of it."""
    if has_record(folder, RESULT_GROUP):
        return False
    with suppress(OSError, ValueError):
        result = json.loads((folder / RESULT).read_bytes())
        return isinstance(result, dict) and {"eval_episodes", "training", "validation", "seconds"} <= result.keys()
    return False


def adopt_result(folder: Path) -> None:
    """Record a result that has no record, and its pictures, as ours, so that they may be read and replaced."""
    if has_unrecorded_result(folder):
        pictured = (folder / PICTURES[0]).exists() and (folder / PICTURES[1]).exists()
        adopt(folder, [RESULT, *PICTURES] if pictured else [RESULT], RESULT_GROUP)


def check_job(job: Job, inputs: Sequence[Path]) -> None:
    """Refuse a job that would overwrite one of the `inputs`, or a file that is not its own."""
    adopt_result(job.folder)
    if job.settings:
        check_run_folder(job.folder, (job.folder / LAST).is_file(), inputs)
    check_outputs(job.folder, [RESULT, *PICTURES] if job.pictures else [RESULT], RESULT_GROUP, inputs)


def pack_run(folder: Path) -> Files:
    """Read the files that a run needs to be resumed on another machine."""
    return {name: (folder / name).read_bytes() for name in written(folder, RUN_GROUP)}


def pack_inputs(job: Job) -> dict[str, Files]:
    """Read a job's data files, by the setting that names them. A pretrained policy is on every worker already."""
    assert job.settings
    paths = job.settings.data_files()
    if job.settings.init_from:
        start = expand(job.settings.init_from)
        checkpoint = policy_file(start) if start.is_dir() else start
        if checkpoint.is_file():
            paths["init_from"] = [checkpoint]
    packed: dict[str, Files] = {name: {} for name in paths}
    for name, files in paths.items():
        for path in files:
            if not is_sidecar(path):  # a shapefile's parts keep one stem
                number = len(packed[name])
            packed[name][f"{number}-{path.name}"] = path.read_bytes()
    return packed


def unpack_run(files: Files, folder: Path) -> None:
    """Write a run's files into a folder.

    The result comes last, so that a crash cannot leave a run that only looks finished.
    """
    groups: dict[str, Sequence[str]] = {RUN_GROUP: RUN_FILES, CONFIG_GROUP: (CONFIG,)}
    # Each of TensorBoard's files is a group of its own, as it adds to the earlier ones and does not replace them.
    groups |= {f"fit {name}": (name,) for name in files if name.startswith("events.out.")}
    for group, names in (groups | {RESULT_GROUP: (*PICTURES, RESULT)}).items():
        if own := {name: files[name] for name in names if name in files}:
            write_outputs(folder, own, group)


def receive(job: Job, files: Files) -> str | None:
    """Store what another machine made of a job. Returns what went wrong, if anything."""
    assert job.settings
    try:
        unpack_run(files, job.folder)
        protect_data(job.settings)
    except UserError as error:
        return str(error)
    return None


def perform_apart(job: Job, run_files: Files, data_files: dict[str, Files]) -> tuple[str | None, Files]:
    """Do a job on a machine that shares no files with the caller.

    `run_files` are from `pack_run` and `data_files` from `pack_inputs`. It returns what went wrong, or None, and the
    run's files for `receive`.
    """
    assert job.settings
    with tempfile.TemporaryDirectory() as scratch:
        folder, moved = Path(scratch, "run"), {}
        unpack_run(run_files, folder)
        for setting, files in data_files.items():
            write_outputs(Path(scratch, setting), files, "data")
            path = Path(scratch, setting)
            if len(files) == 1:  # a lone file is named itself, and several by their folder
                path /= next(iter(files))
            moved[setting] = str(path)
        settings = Settings.model_validate(merge([job.settings.tree(), moved]))
        failure = perform(replace(job, folder=folder, settings=settings))
        rename_inputs(folder, {name: lookup(job.settings.tree(), name) for name in moved})
        return failure, {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


def rename_inputs(folder: Path, paths: dict[str, str]) -> None:
    """Make a run's files name the caller's copies of its inputs, and not this worker's."""
    from wd_lightning.checkpoint import KEY, Checkpoint, write

    if not paths:
        return
    for path in sorted(folder.glob("*.ckpt")):  # last.ckpt comes last, so config.yaml gets the newest settings
        contents = Checkpoint(path).contents
        contents[KEY]["settings"] = settings = merge([contents[KEY]["settings"], paths])
        write(contents, path)
        write_atomically(folder / CONFIG, dump_yaml(settings).encode())
        if result := read_result(folder):
            write_atomically(folder / RESULT, json.dumps(result | {"settings": settings}).encode())
