"""Tying an experiment's folder to the settings that it was begun with."""

from collections.abc import Mapping
from pathlib import Path

from wd_lightning.config.fields import differences
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Tree, dump_yaml, merge, read_mapping
from wd_lightning.errors import UserError
from wd_lightning.files import digest, write_files

PINNED = "settings.yaml"


def identity(settings: Settings) -> Tree:
    """What decides a run's result, the seed apart. A file counts by its contents, not by its place."""
    start = {}
    if settings.init_from:
        from wd_lightning.checkpoint import locate

        start["init_from"] = digest([locate(settings.init_from)])
    tree = merge([settings.tree(), settings.digests(), start])
    return {key: value for key, value in tree.items() if key not in ("seed", "logging")}


def pin(trees: Mapping[Path, Tree]) -> None:
    """Record each folder's settings, or refuse if any has runs that were made with others."""
    for folder, tree in trees.items():
        if (folder / PINNED).exists() and any(folder.glob("*/*.ckpt")):
            for name, (old, new) in differences(read_mapping(folder / PINNED), tree).items():
                raise UserError(f"{folder} was begun with {name} {old}, not {new}; choose another --out")
    for folder, tree in trees.items():
        write_files(folder, {PINNED: dump_yaml(tree).encode()})
