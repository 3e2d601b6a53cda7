"""Tables of gains from users' spots to the UAV's cells, as .npz files. docs/tracing.md gives the format."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from io import BytesIO
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from wd_lightning import npz
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.table_area import TABLE_FILE, stated_settings
from wd_lightning.errors import UserError
from wd_lightning.files import matching, version_of

WEAKEST_DB = -300.0
"""A gain below this is a hole, as NaN and −∞ are."""
MAX_ROOF_PIXELS, MAX_ROOF_M = 2048, 1000.0
"""Along a side, and over the ground."""
CHECKED_SPOTS, MIRRORED_DB = 200, 3.0
"""So many spots are read with x and y swapped too. If they are then stronger overhead by so much, they were swapped."""
LEAST_CHECKED, STRONGER_SHARE, INDOOR_SHARE = 10, 0.12, 0.2
"""A table of so many spots is doubted if this share of the cells beat the one overhead, or of its spots are indoors."""


@dataclass(frozen=True, eq=False)
class GainTable:
    """Its x and y are from the south-west corner of cell [0, 0], so the UAV flies over (x + ½, y + ½) · `cell_m`."""

    gain_db: np.ndarray
    """(spots, x, y, levels), in float32 and with no holes."""
    users_m: np.ndarray
    """(spots, 2)"""
    heights_m: np.ndarray | None
    """(x, y): the roofs, in pixels that span the area, if the table has them."""
    stated: dict[str, Any]
    """What it says of the scenario, by the settings' dotted names."""


def read_gain_table(scenario: Scenario) -> GainTable:
    """Read the scenario's table, and refuse one of another area. Callers share it while the file is unchanged."""
    path, *others = matching(scenario.channel.file or (), TABLE_FILE)
    if others:
        raise UserError(f"{TABLE_FILE}: should be one .npz file, and {scenario.channel.file} is not")
    table = _read(path, scenario.cell_m, version_of(path))
    for name, stated in table.stated.items():
        if name.startswith("scenario.flight."):  # `levels_in` checks these
            continue
        given = attrgetter(name.removeprefix("scenario."))(scenario)
        if given is None or not np.allclose(given, stated, rtol=1e-7, atol=0):
            raise UserError(f"{name} is {given}, but {path} is a table for {stated}; leave it out, or trace again")
    levels_in(table, scenario)
    return table


def levels_in(table: GainTable, scenario: Scenario) -> np.ndarray:
    """(levels,): the number, in the table, of each of the scenario's levels. It may fly only some of the table's."""
    flight, count = scenario.flight, table.gain_db.shape[3]
    lowest_m = table.stated.get("scenario.flight.altitude_m", flight.altitude_m)
    offered_m = lowest_m + table.stated.get("scenario.flight.level_m", flight.level_m) * np.arange(count)
    same = np.isclose(np.array(flight.altitudes_m)[:, None], offered_m, rtol=1e-4)
    if not same.any(axis=1).all():
        wanted, offered = (", ".join(f"{value:g}" for value in values) for values in (flight.altitudes_m, offered_m))
        raise UserError(
            f"scenario.flight: altitude_m, levels and level_m give {wanted} m, but {scenario.channel.file} "
            f"has gains at {offered} m"
        )
    return same.argmax(axis=1)


@lru_cache(maxsize=2)
def _read(path: Path, given_cell_m: float, _version: object) -> GainTable:
    with npz.opened(path) as arrays:
        stated, gain_db = stated_settings(arrays), arrays.read("gain_db", np.float32)
        users_m = arrays.read("users_m")
        heights_m = arrays.read("heights_m", np.float32) if "heights_m" in arrays.names else None
    gain_db, cell_m = gain_db.reshape(*gain_db.shape[:3], -1), stated.get("scenario.cell_m", given_cell_m)
    _check_spots(path, users_m, len(gain_db), gain_db.shape[1], cell_m)
    _check_units(path, gain_db)
    _fill_holes(path, gain_db)
    _check_axes(path, gain_db, users_m / cell_m)
    if heights_m is not None:
        _check_roofs(path, heights_m)
        _check_spots_outdoors(path, heights_m, users_m / (gain_db.shape[1] * cell_m))
    return GainTable(gain_db, users_m, heights_m, stated)


def _check_spots(path: Path, users_m: np.ndarray, spots: int, side: int, cell_m: float) -> None:
    if users_m.shape != (spots, 2):
        raise UserError(f"{path}: users_m should be {(spots, 2)}, an x and y for each spot, and is {users_m.shape}")
    outside = ~((users_m >= 0) & (users_m <= side * cell_m)).all(axis=1)
    if outside.any():
        raise UserError(
            f"{path}: users_m[{outside.argmax()}] is {users_m[outside][0].tolist()}, outside the area of {side} cells "
            f"of {cell_m:g} m. Spots are in metres from its south-west corner; check cell_m too"
        )
    places, counts = np.unique(users_m, axis=0, return_counts=True)
    if counts.max() > 1:
        raise UserError(f"{path}: users_m has {places[counts.argmax()].tolist()} twice; each spot needs its own place")


def _check_units(path: Path, gain_db: np.ndarray) -> None:
    """A path gain is below 0 dB, so anything else is in another unit."""
    least, most = np.fmin.reduce(gain_db, axis=None), np.fmax.reduce(gain_db, axis=None)
    if not most >= WEAKEST_DB:
        raise UserError(f"{path}: gain_db has no gain above {WEAKEST_DB:g} dB")
    if most < 0:
        return
    if least < 0:
        advice = "a path gain is negative, and a hole is NaN"
    elif most <= 1:
        advice = "they look like linear gains, so write 10 log10 of them"
    else:
        advice = "they look like losses, so negate them"
    raise UserError(f"{path}: gain_db runs from {least:.3g} to {most:.3g}; {advice}")


def _fill_holes(path: Path, gain_db: np.ndarray) -> None:
    """Where no ray arrived, the link is taken to be as weak as the weakest that one did."""
    known = gain_db >= WEAKEST_DB
    if not known.all():
        gain_db[~known] = weakest_db = gain_db.min(where=known, initial=0)
        warnings.warn(
            f"{path}: {100 * (1 - known.mean()):.2g}% of the gains are holes, "
            f"and are taken as the table's weakest, {weakest_db:.1f} dB",
            stacklevel=1,
        )


def _check_axes(path: Path, gain_db: np.ndarray, users_cells: np.ndarray) -> None:
    """Most tracers give maps as [y, x]. A link is strong where the UAV is overhead, which shows the order."""
    x, y = users_cells[:CHECKED_SPOTS].astype(int).clip(0, gain_db.shape[1] - 1).T
    spots = np.arange(len(x))
    if np.quantile(gain_db[spots, y, x, 0] - gain_db[spots, x, y, 0], 0.4) > MIRRORED_DB:
        warnings.warn(
            f"{path}: the gains are strongest at each spot's mirror image, as if gain_db were [spot, y, x]; "
            "it should be [spot, x, y]",
            stacklevel=1,
        )
        return
    maps_db = gain_db[spots, ..., 0].reshape(len(spots), -1)
    stronger = (maps_db > gain_db[spots, x, y, 0][:, None]).mean(1)
    if len(spots) >= LEAST_CHECKED and np.median(stronger) > STRONGER_SHARE:
        warnings.warn(
            f"{path}: the gains are not strongest near their spots. Check that users_m is in metres from the "
            "south-west corner, and that y grows northwards in gain_db",
            stacklevel=1,
        )


def _check_spots_outdoors(path: Path, heights_m: np.ndarray, users_sides: np.ndarray) -> None:
    """`users_sides`, (spots, 2), is in sides of the area."""
    x, y = (users_sides * len(heights_m)).astype(int).clip(0, len(heights_m) - 1).T
    if len(x) >= LEAST_CHECKED and (indoors := (heights_m[x, y] > 0).mean()) > INDOOR_SHARE:
        warnings.warn(
            f"{path}: {indoors:.0%} of the spots are under roofs. If they should not be, check that heights_m is "
            "[x, y] and 0 on open ground",
            stacklevel=1,
        )


def _check_roofs(path: Path, heights_m: np.ndarray) -> None:
    if heights_m.ndim != 2 or heights_m.shape[0] != heights_m.shape[1] or not 0 < len(heights_m) <= MAX_ROOF_PIXELS:
        raise UserError(
            f"{path}: heights_m should be a square of up to {MAX_ROOF_PIXELS:,} pixels a side, and is {heights_m.shape}"
        )
    if not ((heights_m >= 0) & (heights_m <= MAX_ROOF_M)).all():
        raise UserError(f"{path}: heights_m should hold heights over the ground, from 0 to {MAX_ROOF_M:,g} m")


def table_bytes(gain_db: np.ndarray, users_m: np.ndarray, heights_m: np.ndarray, scenario: Scenario) -> bytes:
    """Return the contents of a table's file. The gains are rounded to an eighth of a dB, so that it packs well.

    Args:
        gain_db: (spots, x, y, levels), the path gains.
        users_m: (spots, 2), from the area's south-west corner.
        heights_m: (x, y), the roofs, in pixels that span the area.
        scenario: It gives the cell, the altitudes, the frequency and any origin.
    """
    arrays: dict = {
        "gain_db": (np.round(8 * gain_db) / 8).astype(np.float16),
        "users_m": users_m.astype(np.float32),
        "heights_m": heights_m.round(2).astype(np.float32),
        "cell_m": scenario.cell_m,
        "altitudes_m": scenario.flight.altitudes_m,
        "frequency_hz": scenario.channel.frequency_hz,
    }
    if scenario.origin_deg:
        arrays["origin_deg"] = scenario.origin_deg
    np.savez_compressed(file := BytesIO(), **arrays)
    return file.getvalue()
