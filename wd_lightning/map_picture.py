"""A PNG as a map. A pixel is a cell: red closes it to flight, green blocks signals, and blue is where flights land."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from wd_lightning.errors import UserError
from wd_lightning.files import matching, version_of

SETTING = "scenario.buildings.file"
MAX_SIDE = 512
DIM = range(32, 224)
"""A channel with such a value is neither clearly on nor off."""
COLOURS = "a map is black for open ground, red for no flight, green for buildings, yellow for both and blue for landing"


@dataclass(frozen=True, eq=False)
class MapPicture:
    """Flags for each cell, [x, y], with cell [0, 0] at the picture's bottom left. They are square."""

    closed: np.ndarray
    opaque: np.ndarray
    marked: np.ndarray


def is_picture(file: object) -> bool:
    """Whether a setting names a PNG."""
    return isinstance(file, str) and file.lower().endswith(".png")


def read_picture(file: str) -> MapPicture:
    """Callers share one reading for as long as the file is unchanged."""
    path, *others = matching(file, SETTING)
    if others:
        raise UserError(f"{SETTING}: should be one picture, and {file} is {1 + len(others)}")
    return _read(path, version_of(path))


@lru_cache(maxsize=2)
def _read(path: Path, _version: object) -> MapPicture:
    rgba = _pixels(path)
    rgb = rgba[..., :3] * (rgba[..., 3:] >= 128)  # what is transparent is open ground
    red, green, blue = np.moveaxis(rgb >= 128, -1, 0)
    if rgb.any() and (rgb == rgb[..., :1]).all():
        raise UserError(f"{path}: is all in greys; {COLOURS}")
    if 0 < rgb.max() < 128:
        raise UserError(f"{path}: has no colour that is even half on, at 128 of 255; {COLOURS}")
    if (red & blue).any():
        row, column = np.argwhere(red & blue)[0]
        fault = f"the pixel in row {row}, column {column} is both red and blue, as white is"
        raise UserError(f"{path}: {fault}; {COLOURS}")
    if dim := np.isin(rgb, DIM).any(axis=-1).sum():
        warnings.warn(
            f"{path}: {dim:,} pixels are dim or blurred; a colour counts where it is at least half on", stacklevel=1
        )
    # A picture that is not square is filled up, to the north or the east, with one closed building.
    fill = [(0, max(red.shape) - cells) for cells in red.T.shape]
    flags = (red, True), (green, True), (blue, False)
    return MapPicture(*(np.pad(flag[::-1].T, fill, constant_values=beyond) for flag, beyond in flags))


def _pixels(path: Path) -> np.ndarray:
    """(rows, columns, 4): RGBA bytes, whatever the file's own mode, and turned as a viewer shows them."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            if not 2 <= min(image.size) <= max(image.size) <= MAX_SIDE:
                size = f"{image.width} × {image.height} pixels"
                raise UserError(f"{path}: has {size}; a pixel is a cell, and a side may have 2 to {MAX_SIDE}")
            return np.array(ImageOps.exif_transpose(image).convert("RGBA"))
    except UserError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: cannot be read as a PNG: {error}") from error
