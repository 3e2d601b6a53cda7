"""Reading settings from presets, YAML files and mappings, and stacking them."""

import difflib
import warnings
from collections.abc import Iterable, Mapping
from io import StringIO
from itertools import permutations
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from ruamel.yaml import YAML, YAMLError

from wd_lightning.config.fields import Section, leaves
from wd_lightning.errors import UserError
from wd_lightning.files import expand

Tree = dict[str, Any]
Source = str | Path | Mapping[str, Any]
S = TypeVar("S", bound=Section)

MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 16
MAX_VALUES = 200_000
MAX_FAULTS = 30
"""One message names at most this many wrong settings."""
ZONE_FILE, AREA_FILE = "scenario.flight.no_fly_file", "scenario.flight.area_file"
DATA_FILES = (
    "scenario.users.file",
    "scenario.weather.file",
    "scenario.buildings.file",
    "scenario.channel.file",
    "logs.files",
    ZONE_FILE,
    AREA_FILE,
)
USUAL_NAMES = {"lr": "learning_rate", "users": "users.count", "resume": "ckpt_path", "buffer_size": "capacity"}
"""What people call some settings, for the hint that follows a wrong name."""
REMOVED = {"q.trial_every": "validation now chooses the policy that a run gives"}
"""Settings that an earlier version wrote into every config.yaml, and why each is gone."""


def bundled(folder: str) -> Path:
    """Return the path of a top-level folder of the checkout, such as configs, which a wheel holds in the package."""
    package = Path(__file__).parents[1]
    return package / folder if (package / folder).is_dir() else package.parent / folder


def presets() -> dict[str, Path]:
    """Return the file of each bundled preset, by its name."""
    return {path.stem: path for path in sorted(bundled("configs").glob("*.yaml"))}


def parse_yaml(text: str | bytes, origin: str) -> Any:
    """Parse YAML 1.2, in which 1e-3 is a number, into plain values of bounded size."""
    # Parsing so many values would take long, and each needs a comma or a line.
    if sum(map(text.count, (b",", b"\n") if isinstance(text, bytes) else (",", "\n"))) > MAX_VALUES:  # type: ignore[arg-type]
        raise UserError(f"{origin}: more than the limit of {MAX_VALUES:,} values")
    reader = YAML(typ="safe", pure=True)
    reader.max_depth = MAX_DEPTH
    try:
        value = reader.load(text)
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        raise UserError(f"{where}: {getattr(error, 'problem', None) or error}") from error
    # Aliases can make a short file expand without bound, so count what it expands to.
    level, count = [value], 0
    for _ in range(MAX_DEPTH + 1):
        groups = [v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)]
        count += sum(map(len, groups))
        if count > MAX_VALUES:
            raise UserError(f"{origin}: more than the limit of {MAX_VALUES:,} values")
        level = [item for group in groups for item in group]
    if level:
        raise UserError(f"{origin}: nested deeper than the limit of {MAX_DEPTH}")
    return value


def dump_yaml(tree: Mapping[str, Any]) -> str:
    """Return nested settings as YAML text, with the keys in their own order."""
    writer, text = YAML(typ="safe", pure=True), StringIO()
    writer.default_flow_style = False
    writer.representer.sort_base_mapping_type_on_output = False
    writer.dump(tree, text)
    return text.getvalue()


def read_mapping(path: Path) -> Tree:
    """Read a YAML file of `name: value` lines, and refuse one that is too large or holds anything else."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"{path}: larger than the limit of {MAX_FILE_BYTES:,} bytes")
        tree = parse_yaml(path.read_bytes(), str(path))
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    if not isinstance(tree, dict):
        empty = ", but it is empty" if tree is None else ""
        raise UserError(f"{path}: expected `name: value` lines{empty}")
    return tree


def read(source: Source, with_presets: bool = True) -> Tree:
    """Read the settings in a preset, a file or a mapping, on top of any preset that it includes.

    Its data files are found relative to it. If `with_presets` is false a preset counts as empty, which leaves what the
    user chose.
    """
    if not with_presets and isinstance(source, str) and source in presets():
        return {}
    if isinstance(source, Mapping):
        tree, folder = dict(source), Path()
    else:
        path = presets().get(source, expand(source)) if isinstance(source, str) else source
        if not path.exists():
            raise UserError(f"{source}: no such file or preset; the presets are {', '.join(presets())}")
        if path.suffix.lower() == ".csv":
            raise UserError(f"{source}: a config is YAML; give users' positions with --scenario.users.file")
        tree, folder = read_mapping(path), path.parent
    if isinstance(tree.get("logs"), str | Path | list | tuple):
        tree["logs.files"] = tree.pop("logs")
    tree = merge([tree])
    if (base := tree.pop("include", None)) is not None:
        if not isinstance(base, str) or base not in presets():
            raise UserError(f"include: {base!r} is not a preset; the presets are {', '.join(presets())}")
        tree = _stack([read(base, with_presets), tree])
    for name, reason in REMOVED.items():
        group, _, key = name.rpartition(".")
        if lookup(tree, name) is not None:
            del lookup(tree, group)[key]
            warnings.warn(f"{name} has no effect, as {reason}; remove it", stacklevel=1)
    for name in DATA_FILES:
        if isinstance(file := lookup(tree, name), str | Path | list | tuple):
            several = isinstance(file, list | tuple)
            found = [str((folder / expand(str(one))).resolve()) for one in (file if several else [file])]  # type: ignore[union-attr]
            tree = merge([tree, {name: found if several else found[0]}])
    return tree


def stack(sources: Iterable[Source], with_presets: bool = True) -> Tree:
    """Read several sources as `read` does, and merge them, the later ones winning."""
    return _stack(read(source, with_presets) for source in sources)


def _stack(trees: Iterable[Tree]) -> Tree:
    """Merge trees, the later ones winning. One that sets only `episodes` or only `steps` lifts the other limit."""
    unlimited = {"episodes": None, "steps": None}
    stacked: Tree = {}
    for tree in trees:
        stacked = overlay(stacked, unlimited | tree if unlimited.keys() & tree.keys() else tree)
    return stacked


def overlay(earlier: Tree, later: Tree) -> Tree:
    """Merge two trees. If the later names an objective or a plug-in for one, that replaces the earlier's of either."""
    merged = merge([earlier, later])
    for ours, other in permutations(("objective", "plugin")):
        if lookup(later, f"scenario.reward.{ours}") and other not in later["scenario"]["reward"]:
            merged["scenario"]["reward"].pop(other, None)
    return merged


def lookup(tree: Any, name: str) -> Any:
    """Return the value at a dotted name, or None."""
    for key in name.split("."):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def merge(trees: Iterable[Mapping[str, Any]], within: str = "") -> Tree:
    """Merge nested mappings, the later ones winning. A key may be dotted, except inside env.kwargs.

    `within` is the dotted name of the group that they are, with its last dot.
    """
    merged: Tree = {}
    for tree in trees:
        for name, value in tree.items():
            if str(name).count(".") > MAX_DEPTH:
                raise UserError(f"{name:.40}...: nested deeper than the limit of {MAX_DEPTH}")
            key, _, rest = str(name).partition(".")
            value = {rest: value} if rest else value
            if within == "env.kwargs.":
                merged[key] = value
                continue
            if isinstance(value, Mapping):
                earlier = [merged[key]] if isinstance(merged.get(key), Mapping) else []
                value = merge([*earlier, value], f"{within}{key}.")
            if value is not None or not isinstance(merged.get(key), Mapping):  # `q:` alone says nothing
                merged[key] = value
    return merged


def validate(section: type[S], tree: Mapping[str, Any]) -> S:
    """Make a `section` of settings from a tree, or raise a `UserError` that names each wrong one."""
    try:
        return section.model_validate(tree)
    except ValidationError as error:
        names = [name for name, _ in leaves(section)]
        faults: dict[str, str] = {}
        for fault in error.errors():
            if len(faults) == MAX_FAULTS:
                faults[""] = "and more"
                break
            name = ".".join(map(str, fault["loc"]))
            if fault["type"] == "extra_forbidden":
                faults[name] = f"{name}: no such setting{suggest(name, names)}"
                continue
            name = next((known for known in names if name.startswith(f"{known}.")), name)
            message = fault["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if fault["type"] == "model_type":
                message = "should be a group of settings"
            message = message.replace("a valid tuple", "a list, in square brackets")
            given = "" if isinstance(fault["input"], Mapping) else f" (given: {fault['input']!r:.60})"
            faults.setdefault(name, f"{name}: {message}{given}".removeprefix(": "))
        raise UserError("\n".join(faults.values())) from None


def suggest(name: str, names: list[str]) -> str:
    """Return "; did you mean …?" with the nearest of `names` to a wrong name, or "" if none is near."""
    group, dot, last = name.rpartition(".")
    name = group + dot + USUAL_NAMES.get(last, last)
    groups = [known.rpartition(".")[0] for known in names]
    elsewhere = [known for known in names + groups if f".{known}".endswith(f".{name.lower()}")]
    nearest = elsewhere or difflib.get_close_matches(name.lower(), names + groups, n=1, cutoff=0.5)
    return f"; did you mean {nearest[0]}?" if nearest else ""
