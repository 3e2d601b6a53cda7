"""Writing so that a crash leaves either the old file or the new, and no two runs share a folder."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wd_lightning.errors import UserError, writing


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    partial = path.with_name(f".{path.name}.partial")  # beside the target, as a rename cannot cross disks
    with writing(path):
        try:
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make a folder, and write the files in their order."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        write_atomically(folder / name, data)


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Make a folder and lock it. The system releases the lock however the process ends."""
    lock = FileLock(folder / ".lock", timeout=0)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UserError(f"{folder}: another run is writing to this folder") from None
    try:
        yield
    finally:
        lock.release()
