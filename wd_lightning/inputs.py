"""The files that a command reads, which it must therefore neither replace nor remove."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from wd_lightning.config.fields import flatten
from wd_lightning.config.sources import DATA_FILES, Source, lookup, stack
from wd_lightning.errors import UserError
from wd_lightning.files import BEST, LAST, expand, matching


def input_files(sources: Sequence[Source], checkpoints: Iterable[str | Path] = ()) -> list[Path]:
    """The configs, the checkpoints, and every file that a setting names.

    Args:
        sources: Presets, files and mappings of settings, of which the later ones win.
        checkpoints: Checkpoint files or run folders.
    """
    settings = stack(sources)
    paths = [expand(source) for source in sources if not isinstance(source, Mapping)]
    paths += [expand(value) for value in flatten(settings).values() if isinstance(value, str | Path)]
    for name in DATA_FILES:  # these may also be lists, folders and patterns
        given = lookup(settings, name)
        if isinstance(given, str | list):
            with suppress(UserError):  # a missing file is reported by whatever needs it
                paths += matching(given, name)
    for checkpoint in (*checkpoints, settings.get("init_from")):
        if isinstance(checkpoint, str | Path):
            paths += [expand(checkpoint), expand(checkpoint) / LAST, expand(checkpoint) / BEST]
    return [path for path in paths if os.path.isfile(path)]  # noqa: PTH113 (pathlib's raises for a very long text)
