"""Tying an experiment's folder to the settings that it was begun with."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from wd_lightning.config.fields import differences, flatten
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import REMOVED, Tree, dump_yaml, merge, read_mapping
from wd_lightning.errors import UserError
from wd_lightning.files import digest
from wd_lightning.outputs import adopt, check_outputs, has_record, write_outputs

PINNED, GROUP = "settings.yaml", "experiment settings"


def identity(settings: Settings) -> Tree:
    """Return the settings that decide a run's result, but for the seed. A file counts by its contents, not its path."""
    start = {}
    if settings.init_from:
        from wd_lightning.checkpoint import locate

        start["init_from"] = digest([locate(settings.init_from)])
    tree = merge([settings.tree(), settings.digests(), start])
    return {key: value for key, value in tree.items() if key not in ("seed", "logging")}


def _has_runs(folder: Path) -> bool:
    return (folder / PINNED).exists() and any(folder.glob("*/*.ckpt"))


def check_pin(folder: Path, tree: Tree, inputs: Sequence[Path], beside: Mapping[str, Sequence[str]]) -> None:
    """Refuse a folder whose runs were made with other settings, or whose settings.yaml is not ours to replace.

    Args:
        folder: An arm's, or a search's.
        tree: The settings that decide its runs.
        inputs: The files that the command reads.
        beside: The names of the experiment's other files in the folder, by group. They are checked too.
    """
    if _has_runs(folder):
        pinned, defaults = read_mapping(folder / PINNED), flatten(Settings().tree())
        added = defaults.keys() - flatten(pinned).keys()  # settings that a later version has brought
        for name, (old, new) in differences(pinned, tree).items():
            if name not in REMOVED and not (name in added and new == defaults[name]):
                raise UserError(f"{folder} was begun with {name} {old}, not {new}; choose another --out")
        if not has_record(folder, GROUP):  # its runs and its settings show that it holds this very experiment
            for group, names in {**beside, GROUP: [PINNED]}.items():
                adopt(folder, names, group)
    check_outputs(folder, {PINNED: dump_yaml(tree).encode()}, GROUP, inputs)
    for group, names in beside.items():
        check_outputs(folder, names, group, inputs)


def pin(folder: Path, tree: Tree) -> None:
    """Record the settings that decide a folder's runs."""
    write_outputs(folder, {PINNED: dump_yaml(tree).encode()}, GROUP)
