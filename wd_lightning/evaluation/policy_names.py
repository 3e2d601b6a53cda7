"""The policies of an evaluation, from how the user named them. It loads no torch."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from wd_lightning.errors import UserError
from wd_lightning.evaluation.baselines import BASELINES
from wd_lightning.files import expand, policy_file

AGENT = "agent"
"""The name of what stands in the checkpoint's place."""
Policies = Mapping[str, Any] | Sequence[Any]


def kind_of(given: Any) -> Literal["checkpoint", "baseline", "external"]:
    """Of a policy as the user gave it. A text that is nothing else is taken for a pretrained checkpoint's name."""
    if not isinstance(given, str):
        return "checkpoint" if isinstance(given, Path) else "external"
    if expand(given).is_file() or policy_file(expand(given)).exists():
        if given.lower().endswith(".py"):
            raise UserError(f"{given}: name its function too, as in {given}:make")
        if given.lower().endswith(".zip"):
            raise UserError(f"{given}: give a function that loads it, as MODULE:FUNCTION; see docs/your-agent.md")
        return "checkpoint"
    if given in BASELINES:
        return "baseline"
    return "external" if re.fullmatch(r".+:[\w.]+", given) else "checkpoint"


def labelled(given: Any) -> tuple[str, Any]:
    """A text may begin with its own name, as in PPO=mine:make."""
    if not isinstance(given, str | Path):
        return getattr(given, "__name__", type(given).__name__), given
    label, equals, rest = str(given).partition("=")
    return (label, rest) if equals and label and rest and not expand(given).exists() else (str(given), given)


def named(first: Any, policies: Policies) -> dict[str, Any]:
    """All the policies by name, beginning with what stands in the checkpoint's place, `first`, unless that is None."""
    if isinstance(policies, Mapping):
        pairs = [(str(name), given) for name, given in policies.items()]
    else:
        pairs = [labelled(given) for given in (policies if isinstance(policies, list | tuple) else [policies])]
    if first is not None:
        pairs.insert(0, (first if kind_of(first) == "baseline" else AGENT, first))
    if not pairs:
        raise UserError("there is nothing to score: give --ckpt_path, --policy or both")
    names = [name for name, _ in pairs]
    for name, given in pairs:
        if (name in BASELINES) != (kind_of(given) == "baseline") or (name in BASELINES and name != given):
            raise UserError(f"policy: {name}: a baseline keeps its name, and no other policy may take one")
        if names.count(name) > 1:
            raise UserError(f"policy: {name} is given twice; name each, as in NAME=MODULE:FUNCTION")
    return dict(pairs)
