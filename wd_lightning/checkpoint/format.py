"""The checkpoint format: tensors and primitives, opened without importing or running anything they name."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

import wd_lightning
from wd_lightning.agent.policy import Policy
from wd_lightning.config.agent import term_key
from wd_lightning.errors import UserError
from wd_lightning.files import write_atomically
from wd_lightning.migration import from_format_1, from_format_2

if TYPE_CHECKING:
    from wd_lightning.field.survey.site import Site

KEY = "wd_lightning"
FORMAT = 3
LIBRARIES = ("torch", "lightning", "torchrl", "tensordict", "gymnasium", "numpy")


def header(policy: Policy, files: dict[str, str], episodes: int, steps: int, site: "Site | None") -> dict[str, Any]:
    """What a checkpoint holds under `KEY`, beside Lightning's own entries. `files` are the data files' digests."""
    return {
        "format": FORMAT,
        "settings": policy.settings.tree(),
        "task": policy.task.describe(),
        "versions": _versions() | {KEY: wd_lightning.__version__},
        "files": files,
        "episodes": episodes,
        "steps": steps,
        "site": site and site.describe(),
    }


@cache
def _versions() -> dict[str, str]:
    """Of the libraries. Reading them takes longer than the rest of a small checkpoint."""
    return {name: version(name) for name in LIBRARIES}


def write(contents: dict[str, Any], path: Path) -> None:
    """Replace the file at one stroke, so that a crash leaves the earlier one."""
    write_atomically(path, encoded(contents).getbuffer())


def encoded(contents: dict[str, Any]) -> BytesIO:
    """The bytes of a file. Weights that have diverged are refused."""
    plugins = _plugins_in_names(contents[KEY]["settings"]["model"])
    for name, values in contents["state_dict"].items():
        # A plug-in may keep an infinity on purpose, such as the least loss so far.
        if plugin := next((plugin for part, plugin in plugins.items() if part in name), None):
            if values.isnan().any():
                raise UserError(f"{plugin}: {name} holds NaN, which is never saved; any checkpoint is untouched")
        elif not values.isfinite().all():
            raise UserError(f"{name} is no longer finite; the last checkpoint is untouched")
    data = BytesIO()
    torch.save(contents, data)
    return data


def _plugins_in_names(model: dict[str, Any]) -> dict[str, str]:
    """Each plug-in that the `model` settings name, by what the names of its tensors have in common."""
    if model.get("plugin"):
        return {".predictor.": f"model.plugin {model['plugin']}"}
    return {f".terms.{term_key(name)}.": f"model.terms {name}" for name in model["terms"] if ":" in name}


def read(path: Path, resuming: bool = False) -> dict[str, Any]:
    """The contents of a checkpoint file, brought up to the present format.

    A file of format 2 may hold two policies. It gives the one that acted or, when `resuming`, the one that trained.
    """
    contents = _load(path)
    if not isinstance(contents, dict) or not isinstance(contents.get(KEY), dict):
        raise UserError(f"{path}: not a wd_lightning checkpoint")
    with blaming(path):
        saved = contents[KEY]
        if saved["format"] > FORMAT:
            raise UserError(
                f"{path}: written in format {saved['format']} by a newer wd_lightning; "
                f"this one reads formats up to {FORMAT}, so upgrade it"
            )
        if saved["format"] == 1:
            from_format_1(contents, saved)
        if saved["format"] <= 2:
            from_format_2(contents, saved, resuming)
        saved["format"] = FORMAT
    return contents


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            # torch does not verify the archive's checksums, and would load damaged weights.
            if zipfile.ZipFile(file).testzip():
                raise zipfile.BadZipFile
            file.seek(0)
            return torch.load(file, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise UserError(f"{path}: {error.strerror}") from error
    except zipfile.BadZipFile as error:
        raise UserError(f"{path}: truncated, damaged, or not a checkpoint") from error
    except Exception as error:  # the safe unpickler raises many kinds
        raise UserError(f"{path}: not a wd_lightning checkpoint, which holds only tensors and plain values") from error


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Report missing or misshapen contents as a fault of the file."""
    try:
        yield
    except UserError:
        raise
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise UserError(f"{path}: its contents are incomplete or damaged ({error!r:.200})") from error
