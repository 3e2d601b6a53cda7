"""Users from a file, placed in the area."""

from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np

from wd_lightning.config.scenario import MAX_USERS, Scenario, Users
from wd_lightning.errors import UserError
from wd_lightning.formats.circle import unwrap
from wd_lightning.formats.fixes import SETTING, Fixes, read_fixes
from wd_lightning.formats.projection import to_metres
from wd_lightning.formats.tracks import sample_tracks

MAX_POSITIONS = 20_000_000
"""Users × steps, of all that a file offers to an episode."""
PROJECTED_M = 100_000
"""Coordinates of a map projection, such as UTM, are at least this large."""


def read_users(scenario: Scenario) -> np.ndarray:
    """(1 or steps + 1, 2, users), in metres from the area's corner, and NaN while a user is away.

    A run makes several environments, and they share one reading for as long as the file is unchanged.
    """
    version = None
    with suppress(OSError):
        status = Path(scenario.users.file or "").stat()
        version = status.st_ino, status.st_size, status.st_ctime_ns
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
) -> np.ndarray:
    fixes = _chosen(read_fixes(settings), settings)
    rows, tracked = fixes.rows, "time" in fixes.rows
    count = rows["user"].nunique() if tracked else len(rows)
    if count > MAX_USERS and not settings.count:
        raise UserError(
            f"{fixes.path}: {count:,} users; the limit is {MAX_USERS:,}. {SETTING}count takes a sample of them"
        )
    if count * (1 + steps * tracked) > MAX_POSITIONS:
        raise UserError(f"{fixes.path}: {count:,} users × {steps:,} steps is over the limit of {MAX_POSITIONS:,}")
    if fixes.degrees:
        fixes = fixes._replace(rows=rows.assign(east=unwrap(rows["east"], 360)))
    if tracked:
        points, places = sample_tracks(fixes, settings, step_s * np.arange(steps + 1))
    else:
        points, places = fixes.rows[["east", "north"]].to_numpy().T[:, None], rows.index.to_numpy()[None]
    metres = _placed(fixes, points, settings, origin_deg, grid * cell_m, cell_m)
    for step, user in np.argwhere(((metres < -1e-6) | (metres > grid * cell_m)).any(axis=0)):
        raise fixes.fault(places[step, user], _outside(metres, metres[:, step, user], fixes.degrees, grid, cell_m))
    return metres.clip(min=0).swapaxes(0, 1)


def _chosen(fixes: Fixes, settings: Users) -> Fixes:
    if not settings.only:
        return fixes
    names = list(fixes.rows["user"].unique())
    for name in set(settings.only) - set(names):
        raise UserError(f"{SETTING}only: {fixes.path} has no user {name}; it has {', '.join(names[:20])}")
    return fixes._replace(rows=fixes.rows[fixes.rows["user"].isin(settings.only)])


def _bounds(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.nanmin(points, axis=(1, 2), keepdims=True), np.nanmax(points, axis=(1, 2), keepdims=True)


def _placed(
    fixes: Fixes,
    points: np.ndarray,
    settings: Users,
    origin_deg: tuple[float, float] | None,
    side_m: float,
    cell_m: float,
) -> np.ndarray:
    if fixes.degrees:
        if any(settings.corner_m):
            raise UserError(f"{SETTING}corner_m: is for metres, and {fixes.path} has degrees; set scenario.origin_deg")
        metres = to_metres(points[0], points[1], origin_deg)
        return metres if origin_deg else metres - sum(_bounds(metres)) / 2 + side_m / 2
    written = fixes.rows[["east", "north"]]
    huddled = (written.max() - written.min()).max() < cell_m and written.abs().max().max() <= 360
    if huddled and not (settings.x_column or settings.y_column) and not written.round(2).equals(written):
        raise fixes.fault(
            written.index[0],
            f"x and y look like degrees: as metres, all users are within one cell. Name the columns with "
            f"{SETTING}lon_column and lat_column, or with x_column and y_column if they are metres",
        )
    return points - np.reshape(settings.corner_m, (2, 1, 1))


def _outside(metres: np.ndarray, point: np.ndarray, degrees: bool, grid: int, cell_m: float) -> str:
    low, high = (bound.ravel() for bound in _bounds(metres))
    span = (high - low).max()
    advice = []
    if span > grid * cell_m:
        advice.append(f"For users who span {span:.0f} m, scenario.cell_m must be at least {np.ceil(span / grid):g}")
    if degrees and not advice:
        advice.append("Check scenario.origin_deg, the south-west corner, or leave it out to centre the users")
    elif not degrees and (low.min() < 0 or not advice or abs(low).max() > PROJECTED_M):
        kind = "These look like projected coordinates, such as UTM. " * bool(abs(low).max() > PROJECTED_M)
        advice.append(f"{kind}To move them into it, add {np.floor(low).astype(int).tolist()} to {SETTING}corner_m")
    where = f"a user at x = {point[0]:.1f} m, y = {point[1]:.1f} m is outside the area, 0 to {grid * cell_m:g} m"
    return ". ".join([where, *advice])
