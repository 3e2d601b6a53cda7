"""Finding files, and writing so that a crash leaves either the old file or the new, and no two runs share a folder."""

import glob
import hashlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from wd_lightning.errors import UserError, writing

LAST, BEST = "last.ckpt", "best.ckpt"
"""A run's newest checkpoint, and the one that its validation has chosen."""
HIDDEN = ".wd_lightning"
"""How the names of our locks, manifests and half-written files begin, so that none is a name of the user's."""


def policy_file(folder: Path) -> Path:
    """Return the checkpoint that a run's folder gives to all but a resume: best.ckpt, or else last.ckpt."""
    return folder / (BEST if (folder / BEST).is_file() else LAST)


def write_atomically(path: Path, data: bytes | memoryview) -> None:
    """Write a file so that a crash leaves either the old contents or the new, and never a part."""
    partial = path.with_name(f"{HIDDEN}.{path.name}.partial")  # beside the target: a rename cannot cross disks
    with writing(path):
        try:
            partial.unlink(missing_ok=True)  # a kill may have left one
            with partial.open("xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def hold(folder: Path) -> Iterator[None]:
    """Make a folder and lock it. The system releases the lock however the process ends."""
    lock = FileLock(folder / f"{HIDDEN}.lock", timeout=0)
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


def expand(path: str | Path) -> Path:
    """Return a path with ~ as the home folder. A name that only begins with it, as Excel's lock files do, is kept."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib's raises for such a name)


def matching(names: str | Sequence[str], setting: str) -> list[Path]:
    """List the files that paths, folders and patterns stand for, those of each in the order of their numbers.

    One that stands for no file is refused, under the name of the `setting` that gave it.
    """
    paths: list[Path] = []
    for name in [names] if isinstance(names, str) else names:
        pattern = f"{glob.escape(name)}/*" if Path(name).is_dir() else name
        found = [name] if Path(name).is_file() else [path for path in glob.glob(pattern) if Path(path).is_file()]  # noqa: PTH207
        if not found:
            raise UserError(f"{setting}: {name} is missing. If it has moved, give its place with --{setting}")
        paths += map(Path, sorted(found, key=by_numbers))
    return paths


def by_numbers(name: str) -> str:
    """Return a key that sorts alphabetically, but numbers by their size."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def digest(paths: Sequence[Path]) -> str:
    """Return a file's SHA-256 in hexadecimal or, for several files, the SHA-256 of their digests."""
    each = []
    for path in paths:
        with path.open("rb") as file:
            each.append(hashlib.file_digest(file, "sha256").hexdigest())
    return each[0] if len(each) == 1 else hashlib.sha256("".join(each).encode()).hexdigest()


def version_of(path: Path) -> tuple[int, int, int]:
    """Return what changes whenever a file is written or replaced, as the key of a cache of its contents."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_ctime_ns


def command_line(*words: str | Path) -> str:
    """Join words into a command for this system's shell. A path that begins with a dash gets ./ before it."""
    texts = [f".{os.sep}{word}" if isinstance(word, Path) and str(word)[0] == "-" else str(word) for word in words]
    return subprocess.list2cmdline(texts) if os.name == "nt" else shlex.join(texts)
