"""The arms of a comparison, from what the user typed."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

from wd_lightning.config.fields import differences, leaves
from wd_lightning.config.loading import setting_value
from wd_lightning.config.names import ALIASES, full_name
from wd_lightning.config.run import MODEL_PLUGINS, Settings
from wd_lightning.config.sources import Source, Tree, merge, parse_yaml, presets, suggest
from wd_lightning.errors import UserError, first_of
from wd_lightning.evaluation.baselines import BASELINES
from wd_lightning.evaluation.conditions import ADJUSTABLE, require_adjustable
from wd_lightning.evaluation.policy_names import AGENT, kind_of, labelled, named
from wd_lightning.experiments.job_spec import Scoring
from wd_lightning.files import expand, policy_file
from wd_lightning.inputs import input_files
from wd_lightning.reports.words import SweepPoint
from wd_lightning.training.new_run import new_settings

INCIDENTAL = ("seed", "logging.", "validation.", "trainer.accelerator", "trainer.devices", "trainer.threads")
"""Settings in which the runs of one arm may differ."""
MAX_ARMS = 200
QUIET = {"logging.progress": False, "logging.images": False}
WORLD = ("scenario.", "env.id", "env.kwargs", "validation.max_steps")
"""Settings that say what a policy is scored on."""


@dataclass(frozen=True)
class Arm:
    """One thing that is compared: settings to train over several seeds, or runs or a policy that are only scored."""

    name: str
    settings: Settings | None = None
    """The settings of the first seed, if the arm is to be trained."""
    scorings: tuple[Scoring, ...] = ()
    """If it is not to be trained, one scoring for each of its runs, or one for its policy."""
    sweep: SweepPoint | None = None
    inputs: tuple[Path, ...] = ()
    """The configs, checkpoints and data files that it reads."""

    @property
    def slug(self) -> str:
        """A folder's name that no other arm has, also where letter case is ignored."""
        name = "{}+{}={}".format(*self.sweep) if self.sweep else self.name
        plain = re.sub(r"[^a-z0-9_+=.-]+", "-", name.lower())[-60:].strip(".")
        return plain if plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def _source(part: str) -> Source:
    """Turn `name=value` into a setting. Any other part is a preset's or a file's name."""
    name, equals, text = part.partition("=")
    if not equals or Path(part).exists():
        return part
    name = full_name(name)
    return {name: setting_value(name, text)}


def _existing_runs(text: str) -> tuple[Path, ...]:
    """Return the runs that a path stands for: one run, a folder of them, a checkpoint or a pretrained policy."""
    from wd_lightning.checkpoint import pretrained

    folder = expand(text)
    if not folder.is_dir() or text in pretrained():  # a folder of that name counts only if it is a run, as in `eval`
        return (folder,)
    runs = [folder] if policy_file(folder).exists() else sorted(p for p in folder.glob("*/") if policy_file(p).exists())
    if not runs:
        raise UserError(f"{folder}: neither a run folder nor a folder of them")
    _require_seeds_of_one_arm(runs)
    return tuple(runs)


def _require_seeds_of_one_arm(runs: Sequence[Path]) -> None:
    """Refuse runs that differ in more than `INCIDENTAL` settings, or that share a seed."""
    from wd_lightning.checkpoint import Checkpoint

    trees = []
    seeds: dict[int, Path] = {}
    if len(runs) < 2:
        return
    for run in runs:
        saved = Checkpoint(run)
        settings = saved.history.settings
        spent = settings.spent(saved.history.episodes, saved.history.steps)
        trees.append(merge([settings.tree(), saved.files, {"budget spent": spent}]))
        for name, (first, other) in differences(trees[0], trees[-1]).items():
            if not name.startswith(INCIDENTAL):
                raise UserError(
                    f"{runs[0]} and {run} are not seeds of one arm: {name} is {first} and {other}. Give each as an arm"
                )
        if (twin := seeds.setdefault(saved.settings.seed, run)) != run:
            raise UserError(f"{twin} and {run} have one seed, {saved.settings.seed}, and would count twice")


class Parts(NamedTuple):
    """What an arm's text names, between its + signs: config files, `name=value` settings, and runs or a policy."""

    name: str
    files: list[Source]
    inline: Tree
    runs: tuple[Path, ...] = ()
    policy: str | None = None
    """A baseline's name, or MODULE:FUNCTION."""


def _parts(text: str) -> Parts:
    name, sources, subjects = text, [], []
    is_one_path = text not in presets() and expand(text).exists()  # a path may have a + of its own
    pieces = [text] if is_one_path else text.split("+")
    for part in pieces:
        path = expand(part)
        is_checkpoint = path.suffix == ".ckpt" and ("=" not in part or path.exists())
        if part.startswith("policy=") and not path.exists():
            label, subject = labelled(part.removeprefix("policy="))
            name, (subject,) = name.replace(part, label), named(None, {label: subject}).values()
            subjects.append(subject)
        elif part in BASELINES or (part and part not in presets() and (path.is_dir() or is_checkpoint)):
            subjects.append(part)
        else:
            sources.append(_source(part))
    if len(subjects) > 1:
        raise UserError(f"{text}: {' and '.join(subjects)} are each an arm; put a space between them")
    parts = Parts(
        name,
        [s for s in sources if isinstance(s, str)],
        {k: v for s in sources if isinstance(s, dict) for k, v in s.items()},
    )
    if not subjects:
        return parts
    trained = kind_of(subjects[0]) == "checkpoint"
    return parts._replace(runs=_existing_runs(subjects[0])) if trained else parts._replace(policy=subjects[0])


def _only(settings: Tree, groups: tuple[str, ...]) -> Tree:
    return {name: value for name, value in settings.items() if name.startswith(groups)}


def _plugins(parts: Parts) -> list[str]:
    """Return the settings that name the plug-ins which an arm's runs were trained with."""
    from wd_lightning.checkpoint import Checkpoint

    return list(Checkpoint(parts.runs[0]).settings.agent_imports())


def _arm(parts: Parts, lead: Parts | None, overrides: Tree, point: Tree) -> Arm:
    """Make an arm at one `point` of a sweep. A policy that names no config flies in the world of the `lead` arm."""
    if not (parts.runs or parts.policy):
        settings = new_settings([*parts.files, QUIET, overrides, parts.inline, point])
        if settings.logs.files:
            raise UserError(f"{parts.name}: a run from logs has no flights to compare; use `fit` and `eval --logs`")
        if ALIASES["users"] in point and (settings.scenario.users.file or settings.scenario.users.positions_m):
            raise UserError(f"sweep: the users of {parts.name} are given, so their number cannot be swept")
        return Arm(parts.name, settings)
    if parts.runs:
        if (name := first_of(point.keys() - _only(point, ADJUSTABLE).keys())) is not None:
            raise UserError(f"sweep: {parts.name} has been trained already, so {name} cannot change; give its config")
        plugins = _plugins(parts) if _only(overrides, MODEL_PLUGINS) else []
        require_adjustable(changes := _only(overrides, (*WORLD, "planner.", *plugins)) | parts.inline | point)
        return Arm(
            parts.name, scorings=tuple(Scoring(AGENT, run, run, tuple(parts.files), changes) for run in parts.runs)
        )
    if (name := first_of(parts.inline.keys() - _only(parts.inline, WORLD).keys())) is not None:
        raise UserError(f"{parts.name}: {name} is a setting of our agent, and does nothing here")
    world = parts if parts.files or not lead else lead
    changes = _only(overrides | world.inline | parts.inline | point, WORLD)
    assert parts.policy
    if not world.runs:
        new_settings([*world.files, changes])  # a wrong value is refused now
    name = parts.name if kind_of(parts.policy) == "external" else parts.policy
    run = world.runs[0] if world.runs else None
    return Arm(parts.name, scorings=(Scoring(name, parts.policy, run, tuple(world.files), changes),))


def parse_arms(texts: Sequence[str], sweep: str | None, overrides: Tree) -> list[Arm]:
    """Make the arms of a comparison, one for each text and each value of the sweep.

    Args:
        texts: The arms as typed, such as "default+q.gamma=0.9", a run's folder or a baseline's name.
        sweep: A setting and its values, such as "users=5,10,20", or None.
        overrides: Settings for every arm, beneath what the arm sets by `name=value`. Arms that are not trained take
            only those that say what they are scored on.
    """
    swept, _, listed = (sweep or "").partition("=")
    values = parse_yaml(f"[{listed}]", "sweep") if sweep else [None]
    if not values:
        raise UserError("sweep: should be like users=5,10,20")
    if len(texts) * len(values) > MAX_ARMS:
        raise UserError(f"{len(texts) * len(values):,} arms; the limit is {MAX_ARMS}")
    setting, known = full_name(swept), [name for name, _ in leaves(Settings)]
    if sweep and setting not in known and not setting.startswith("env.kwargs."):
        raise UserError(f"sweep: {swept}: no such setting{suggest(swept, known)}")
    each, arms = [_parts(text) for text in texts], []
    lead = next((parts for parts in each if not parts.policy), None)
    if sweep and not (lead or setting.startswith(WORLD)):
        hint = suggest(swept, [name for name in known if name.startswith(WORLD)])
        raise UserError(f"sweep: {setting} is a setting of training, and no arm is trained{hint}")
    for parts, value in product(each, values):
        point = {setting: value} if sweep else {}
        inputs = input_files([*parts.files, overrides, parts.inline, point], parts.runs)
        arm = replace(_arm(parts, lead, overrides, point), inputs=tuple(inputs))
        if sweep:
            arm = replace(arm, name=f"{arm.name} ({swept}={value})", sweep=SweepPoint(arm.name, swept, value))
        arms.append(arm)
    names = [arm.slug for arm in arms]
    if (name := first_of({name for name in names if names.count(name) > 1})) is not None:
        raise UserError(f"{name}: this arm is given twice")
    return arms
