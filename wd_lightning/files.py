"""Writing a file so that a crash leaves either the old one or the new."""

import os
from pathlib import Path

from wd_lightning.errors import writing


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
