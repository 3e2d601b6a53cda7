"""The arms of a comparison, from what the user typed."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wd_lightning.config.fields import differences
from wd_lightning.config.run import Settings, setting_value
from wd_lightning.config.sources import Source, Tree, merge, parse_yaml, presets
from wd_lightning.errors import UserError
from wd_lightning.files import expand
from wd_lightning.training.new_run import new_settings

ALIASES = {"users": "scenario.users.count", "uavs": "scenario.fleet.count"}
INCIDENTAL = ("seed", "logging.", "validation.", "trainer.accelerator", "trainer.devices", "trainer.threads")
"""Settings in which the runs of one arm may differ."""
MAX_ARMS = 200
QUIET = {"logging.progress": False, "logging.images": False}


@dataclass(frozen=True)
class Arm:
    name: str
    settings: Settings | None = None
    """Of the first seed; None for runs that exist already."""
    runs: tuple[Path, ...] = ()
    overrides: Tree = field(default_factory=dict)
    sweep: tuple[str, str, Any] | None = None
    """The arm's name without the sweep, the swept setting and its value."""

    @property
    def slug(self) -> str:
        """A folder's name that no other arm has, also where letter case is ignored."""
        name = "{}+{}={}".format(*self.sweep) if self.sweep else self.name
        plain = re.sub(r"[^a-z0-9_+=.-]+", "-", name.lower())[-60:].strip(".")
        return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _source(part: str) -> Source:
    name, equals, text = part.partition("=")
    if not equals or Path(part).exists():
        return part
    name = ALIASES.get(name, name)
    return {name: setting_value(name, text)}


def _existing_runs(folder: Path) -> tuple[Path, ...]:
    runs = [folder] if (folder / "last.ckpt").exists() else sorted(p.parent for p in folder.glob("*/last.ckpt"))
    if not runs:
        raise UserError(f"{folder}: neither a run folder nor a folder of them")
    _require_seeds_of_one_arm(runs)
    return tuple(runs)


def _require_seeds_of_one_arm(runs: Sequence[Path]) -> None:
    from wd_lightning.checkpoint import Checkpoint

    trees = []
    seeds: dict[int, Path] = {}
    for run in runs if len(runs) > 1 else ():
        saved = Checkpoint(run)
        spent = saved.settings.spent(saved.episodes, saved.steps)
        trees.append(merge([saved.settings.tree(), saved.files, {"budget spent": spent}]))
        for name, (first, other) in differences(trees[0], trees[-1]).items():
            if not name.startswith(INCIDENTAL):
                raise UserError(
                    f"{runs[0]} and {run} are not seeds of one arm: {name} is {first} and {other}. Give each as an arm"
                )
        if (twin := seeds.setdefault(saved.settings.seed, run)) != run:
            raise UserError(f"{twin} and {run} have one seed, {saved.settings.seed}, and would count twice")


def parse_arms(texts: Sequence[str], sweep: str | None, overrides: Tree) -> list[Arm]:
    """`overrides` apply to every arm, beneath what the arm sets by `name=value`.

    Existing runs take only those that say what they are scored on.
    """
    swept, _, listed = (sweep or "").partition("=")
    values = parse_yaml(f"[{listed}]", "sweep") if sweep else [None]
    if not values:
        raise UserError("sweep: should be like users=5,10,20")
    if len(texts) * len(values) > MAX_ARMS:
        raise UserError(f"{len(texts) * len(values):,} arms; the limit is {MAX_ARMS}")
    arms = []
    for text in texts:
        if text not in presets() and expand(text).is_dir():
            if sweep:
                raise UserError(f"sweep: {text} has been trained already, so it cannot be swept")
            scoring = {name: value for name, value in overrides.items() if name.startswith(("env.id", "scenario."))}
            arms.append(Arm(text, runs=_existing_runs(expand(text)), overrides=scoring))
            continue
        parts = [text] if expand(text).is_file() else [_source(part) for part in text.split("+")]
        files, inline = [p for p in parts if isinstance(p, str)], [p for p in parts if not isinstance(p, str)]
        for value in values:
            point = [{ALIASES.get(swept, swept): value}] if sweep else []
            settings = new_settings([*files, QUIET, overrides, *inline, *point])
            if settings.logs.files:
                raise UserError(f"{text}: a run from logs has no flights to compare; use `fit` and `eval --logs`")
            users = settings.scenario.users
            if ALIASES.get(swept, swept) == ALIASES["users"] and (users.file or users.positions_m):
                raise UserError(f"sweep: the users of {text} are given, so their number cannot be swept")
            arms.append(
                Arm(f"{text} ({swept}={value})", settings, sweep=(text, swept, value)) if sweep else Arm(text, settings)
            )
    names = [arm.slug for arm in arms]
    for name in {name for name in names if names.count(name) > 1}:
        raise UserError(f"{name}: this arm is given twice")
    return arms
