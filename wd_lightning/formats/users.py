"""Users from a file, placed in the area."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wd_lightning.config.scenario import MAX_USERS, Scenario, Users
from wd_lightning.errors import UserError, first_of
from wd_lightning.files import version_of
from wd_lightning.formats.buildings import Buildings, read_buildings
from wd_lightning.formats.circle import unwrap
from wd_lightning.formats.fixes import SETTING, Fixes, read_fixes
from wd_lightning.formats.projection import Degrees, LocalMap
from wd_lightning.formats.table import folded
from wd_lightning.formats.tracks import sample_tracks
from wd_lightning.map_picture import is_picture

MAX_POSITIONS = 20_000_000
"""Users × steps, of all that a file offers to an episode."""
PROJECTED_M = 100_000
"""Coordinates of a map projection, such as UTM, are at least this large."""


class Placed(NamedTuple):
    """The positions of a file's users in the area."""

    metres: np.ndarray
    """(1 or steps + 1, 2, users), from the area's corner, and NaN while a user is away."""
    origin_deg: Degrees | None
    """That corner, as given or as found from the file's degrees."""


def origin_of(scenario: Scenario) -> Degrees | None:
    """Return the area's south-west corner, which users, zones and buildings share, or None if it is unknown.

    It is as set, or else it centres the area on the users' file, or else on the file of buildings.
    """
    origin_deg = _origin_without_buildings(scenario)
    on_earth = scenario.buildings.file and not is_picture(scenario.buildings.file)
    return buildings_of(scenario).origin_deg if origin_deg is None and on_earth else origin_deg


def buildings_of(scenario: Scenario) -> Buildings:
    """Read the buildings in `scenario.buildings.file`, in metres from the corner that `origin_of` gives."""
    return read_buildings(scenario.buildings, _origin_without_buildings(scenario), scenario.side_m)


def _origin_without_buildings(scenario: Scenario) -> Degrees | None:
    return scenario.origin_deg or (read_users(scenario).origin_deg if scenario.users.file else None)


def read_users(scenario: Scenario) -> Placed:
    """Read the users in `scenario.users.file`, and place them in the area at each step.

    A run makes several environments, and they share one reading for as long as the file is unchanged.
    """
    version = None
    with suppress(OSError):
        version = version_of(Path(scenario.users.file or ""))
    timing = scenario.steps, scenario.step_s
    return _read(scenario.users, *timing, scenario.origin_deg, scenario.grid_size, scenario.cell_m, version)


@lru_cache(maxsize=2)
def _read(
    settings: Users,
    steps: int,
    step_s: float,
    origin_deg: tuple[float, float] | None,
    grid: int,
    cell_m: float,
    _: object,
) -> Placed:
    """Do the work of `read_users`. The last argument is the file's version, which only keys the cache."""
    fixes = _chosen(read_fixes(settings), settings)
    rows, tracked = fixes.rows, "time" in fixes.rows
    count = rows["user"].nunique() if tracked else len(rows)
    if count > MAX_USERS and not settings.count:
        raise UserError(
            f"{fixes.path}: {count:,} users; the limit is {MAX_USERS:,}. {SETTING}count takes a sample of them"
        )
    positions_each = steps + 1 if tracked else 1
    if count * positions_each > MAX_POSITIONS:
        raise UserError(f"{fixes.path}: {count:,} users × {steps:,} steps is over the limit of {MAX_POSITIONS:,}")
    if fixes.degrees:
        fixes = fixes._replace(rows=rows.assign(east=unwrap(rows["east"], 360)))
    if tracked:
        points, places = sample_tracks(fixes, settings, step_s * np.arange(steps + 1))
    else:
        points, places = fixes.rows[["east", "north"]].to_numpy().T[:, None], rows.index.to_numpy()[None]
    if fixes.degrees:
        if any(settings.corner_m):
            raise UserError(f"{SETTING}corner_m: is for metres, and {fixes.path} has degrees; set scenario.origin_deg")
        ground = LocalMap(origin_deg) if origin_deg else LocalMap.around(points[1], points[0], grid * cell_m)
        metres, origin_deg = ground.metres(points[1], points[0]), ground.origin_deg
    else:
        _refuse_degrees(fixes, settings, cell_m)
        metres = points - np.reshape(settings.corner_m, (2, 1, 1))
    if (outside := ((metres < -1e-6) | (metres > grid * cell_m)).any(axis=0)).any():
        step, user = np.argwhere(outside)[0]
        raise fixes.fault(places[step, user], _outside(metres, metres[:, step, user], fixes.degrees, grid, cell_m))
    return Placed(metres.clip(min=0).swapaxes(0, 1), origin_deg)


def _chosen(fixes: Fixes, settings: Users) -> Fixes:
    """Keep the users that `settings.only` lists, if it lists any."""
    if not settings.only:
        return fixes
    names = {folded(name): name for name in fixes.rows["user"].unique()}
    if (name := first_of(name for name in settings.only if folded(name) not in names)) is not None:
        raise UserError(f"{SETTING}only: {fixes.path} has no user {name}; it has {', '.join([*names.values()][:20])}")
    return fixes._replace(rows=fixes.rows[fixes.rows["user"].isin([names[folded(name)] for name in settings.only])])


def _refuse_degrees(fixes: Fixes, settings: Users, cell_m: float) -> None:
    """Refuse x and y that lie so close together that they are probably degrees."""
    written = fixes.rows[["east", "north"]]
    span, decimals = (written.max() - written.min()).max(), 2 if len(written) == 1 else 1
    rounded = written.round(decimals).equals(written)
    huddled = span < min(cell_m, 2) and written.abs().max().max() <= 360 and (not rounded or 0 < span < 1)
    if huddled and not (settings.x_column and settings.y_column):
        raise fixes.fault(
            written.index[0],
            f"x and y look like degrees: as metres, all users are within one cell. Name the columns with "
            f"{SETTING}lon_column and lat_column, or with x_column and y_column if they are metres",
        )


def _outside(metres: np.ndarray, point: np.ndarray, degrees: bool, grid: int, cell_m: float) -> str:
    """Return the message for a user at `point` outside the area, with advice on how to fit all users in."""
    low, high = np.nanmin(metres, axis=(1, 2)), np.nanmax(metres, axis=(1, 2))
    span = (high - low).max()
    advice = []
    if span > grid * cell_m:
        advice.append(f"For users who span {span:.0f} m, scenario.cell_m must be at least {np.ceil(span / grid):g}")
    if degrees and not advice:
        advice.append("Check scenario.origin_deg, the south-west corner, or leave it out to centre the users")
    elif not degrees and (low.min() < 0 or not advice or abs(low).max() > PROJECTED_M):
        if abs(low).max() > PROJECTED_M:
            advice.append("These look like projected coordinates, such as UTM")
        advice.append(f"To move them into it, add {np.floor(low).astype(int).tolist()} to {SETTING}corner_m")
    where = f"a user at x = {point[0]:.1f} m, y = {point[1]:.1f} m is outside the area, 0 to {grid * cell_m:g} m"
    return ". ".join([where, *advice])
