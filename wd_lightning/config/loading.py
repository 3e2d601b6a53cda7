"""Putting a run's settings together, from the defaults, presets, files and what the user typed."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wd_lightning.config.fields import leaves
from wd_lightning.config.idle import warn_of_idle
from wd_lightning.config.picture_area import settings_of_picture
from wd_lightning.config.run import FIXED_ID, UAV_ID, Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import DATA_FILES, Source, Tree, lookup, merge, overlay, parse_yaml, stack, validate
from wd_lightning.config.table_area import settings_of_table
from wd_lightning.errors import UserError

ScenarioSource = Scenario | str | Path | Mapping[str, Any] | list[Source] | tuple[Source, ...] | None


def setting_value(name: str, text: str) -> Any:
    """A typed value as YAML reads it, except that paths and names stay as they are."""
    field = dict(leaves(Settings)).get(name)
    is_text = field and (field.annotation in (str, str | None) or (name in DATA_FILES and text[:1] != "["))
    return text if is_text and text != "null" else parse_yaml(text, name)


def model_kind(given: Tree, otherwise: str | None = None) -> str:
    """The `model.kind` that the given settings name, or `otherwise`, or their environment's usual."""
    if lookup(given, "model.plugin"):
        return "plugin"
    uav = (lookup(given, "env.id") or UAV_ID) in (UAV_ID, FIXED_ID)
    return str(lookup(given, "model.kind") or otherwise or ("belief" if uav else "ensemble")).lower()


def load_settings(sources: Sequence[Source], kind: str | None = None, found: Source | None = None) -> Settings:
    """The sources, over the defaults for their model, which is of this `kind` unless they name one.

    `found` are settings that follow from the data or the actions, which come between the two.
    """
    given = stack(sources)
    env_id, kind = lookup(given, "env.id") or UAV_ID, model_kind(given, kind)
    uav = env_id in (UAV_ID, FIXED_ID)
    if kind == "plugin":
        given = merge([given, {"model.kind": "plugin"}])
    presets = []
    if kind != "belief":
        presets.append("structured" if uav or kind == "structured" else "general")
    if env_id == FIXED_ID:
        presets.append("fixed")
    defaults = stack([*presets, found or {}])
    settings = settings_over(merge([defaults, given]), stack(sources, with_presets=False))
    if "continuous" in sources and settings.uav and not settings.scenario.flight.continuous:
        warnings.warn(
            "the preset `continuous` holds an agent's settings, and the UAV's actions stay discrete. "
            "For velocities, give --scenario.flight.actions continuous in its place",
            stacklevel=1,
        )
    return settings


def settings_over(base: Tree, own: Tree) -> Settings:
    """What the user said, over what presets or a checkpoint say."""
    other_users = [lookup(own, f"scenario.users.{name}") for name in ("file", "positions_m")]
    uncounted = {"scenario.users.count": None} if any(other_users) and not lookup(own, "scenario.users.count") else {}
    if lookup(own, "model.plugin") and lookup(own, "model.kind") not in (None, "plugin"):
        raise UserError(f"model.plugin takes the place of model.kind {lookup(own, 'model.kind')}; give one of them")
    of_files = settings_of_table(base, own) | settings_of_picture(base, own)
    settings = validate(Settings, overlay(merge([base, uncounted, of_files]), own))
    warn_of_idle(settings, own)
    return settings


def load_scenario(source: ScenarioSource) -> Scenario:
    """From a preset, a file or a mapping, or from several, of which the later win."""
    if isinstance(source, Scenario):
        return source
    sources = [] if source is None else source if isinstance(source, list | tuple) else [source]
    return load_settings([_within_scenario(one) if isinstance(one, Mapping) else one for one in sources]).scenario


def _within_scenario(given: Mapping[str, Any]) -> Mapping[str, Any]:
    if "scenario" in merge([given]):
        return given
    return {name if name == "include" else f"scenario.{name}": value for name, value in given.items()}
