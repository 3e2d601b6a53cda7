"""Users from a file: still positions, or tracks sampled at each step."""

from pathlib import Path

import numpy as np
import pandas as pd
from pyproj import Proj

from wd_lightning.config.scenario import MAX_USERS, Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.user_table import UserTable


def read_users(scenario: Scenario) -> Array:
    """(1 or steps + 1, 2, users), in cells."""
    settings = scenario.users
    table = UserTable(Path(settings.file or ""))
    degrees = {"lat", "lon"} <= table.columns.keys()
    east, north = table.numbers(*(("lon", "lat") if degrees else ("x", "y")))
    if degrees:
        for line in east.index[(north.abs() > 90) | (east.abs() > 360)]:
            raise table.fault(line, f"latitude {north[line]}, longitude {east[line]} is not on Earth")
    names = table.columns.get("user", table.columns.get("id"))
    fixes = pd.DataFrame({"east": east, "north": north, "user": "" if names is None else names})
    if settings.only:
        for name in set(settings.only) - set(fixes["user"]):
            raise UserError(f"scenario.users.only: {table.path} has no user {name}")
        fixes = fixes[fixes["user"].isin(settings.only)]
    repeats = names is not None and fixes["user"].duplicated().any()
    tracked = repeats and bool({"time", "date"} & table.columns.keys())
    if "time" in table.columns and names is None and table.columns["time"].nunique() > 1:
        raise UserError(f"{table.path}: has times but no user column; add one for tracks, or remove the times")
    if repeats and not tracked and "user" in table.columns:
        raise table.fault(
            fixes.index[fixes["user"].duplicated()][0], "a user appears again, but there is no time column"
        )
    if (count := fixes["user"].nunique() if tracked else len(fixes)) > MAX_USERS:
        raise UserError(f"{table.path}: {count:,} users; the limit is {MAX_USERS:,}")
    if degrees:
        fixes["east"] = (fixes["east"] - east.iloc[0] + 180) % 360 - 180 + east.iloc[0]  # across the date line
    if tracked:
        points, lines = _sample_tracks(scenario, table, fixes)
    else:
        points, lines = fixes[["east", "north"]].to_numpy().T[None], fixes.index.to_numpy()[None]
    side_m = scenario.grid_size * scenario.cell_m
    metres = _project(points, scenario.origin_deg, side_m) if degrees else points
    for step, user in np.argwhere(((metres < -1e-6) | (metres > side_m)).any(axis=1)):
        (x, y), (wide, high) = metres[step, :, user], np.ptp(metres, axis=(0, 2))
        raise table.fault(
            lines[step, user],
            f"a user at x = {x:.1f} m, y = {y:.1f} m is outside the area, 0 to {side_m:g} m. The users span "
            f"{wide:.0f} × {high:.0f} m, for which scenario.cell_m must be at least "
            f"{np.ceil(max(wide, high) / scenario.grid_size):g}",
        )
    return metres.clip(min=0) / scenario.cell_m


def _project(points: Array, origin_deg: tuple[float, float] | None, side_m: float) -> Array:
    """Degrees to metres east and north of the area's corner, on the WGS 84 ellipsoid."""
    lat, lon = origin_deg or (points[:, 1].mean(), points[:, 0].mean())
    metres = np.stack(Proj(proj="aeqd", lat_0=lat, lon_0=lon, ellps="WGS84")(points[:, 0], points[:, 1]), axis=1)
    if origin_deg:
        return metres
    middle = (metres.min(axis=(0, 2), keepdims=True) + metres.max(axis=(0, 2), keepdims=True)) / 2
    return metres - middle + side_m / 2


def _sample_tracks(scenario: Scenario, table: UserTable, fixes: pd.DataFrame) -> tuple[Array, Array]:
    """Each user's position at each step, and the line that it comes from."""
    settings = scenario.users
    for line in fixes.index[fixes["user"] == ""]:
        raise table.fault(line, "the user is missing")
    seconds, start = table.seconds(settings.start_time, settings.day_first)
    fixes = fixes.assign(time=seconds).sort_values("time", kind="stable").drop_duplicates()
    for line in fixes.index[fixes.duplicated(["user", "time"])]:
        raise table.fault(line, f"user {fixes['user'][line]} is in two places at one time; were the seconds lost?")
    if settings.align_starts:
        fixes["time"] -= fixes.groupby("user")["time"].transform("min")
    tracks = sorted(fixes.groupby("user"), key=lambda track: track[1].index.min())
    if start is None:
        start = max(track["time"].iloc[0] for _, track in tracks)
    times = start + scenario.step_s * np.arange(scenario.steps + 1)
    written = table.columns.get("time", table.columns.get("date"))
    assert written is not None
    points, lines = [], []
    for name, track in tracks:
        time = track["time"].to_numpy()
        if time[0] > times[0] or time[-1] < times[-1]:
            spans = "".join(f"\n  {n}: {written[t.index[0]]} to {written[t.index[-1]]}" for n, t in tracks[:20])
            raise table.fault(
                track.index[0 if time[0] > times[0] else -1],
                f"the track of user {name} does not cover the episode's {times[-1] - times[0]:g} s. Choose "
                f"scenario.users.start_time and scenario.users.only, or set scenario.users.align_starts. "
                f"The tracks are:{spans}",
            )
        gaps = (np.diff(time) > settings.max_gap_s) & (time[1:] > times[0]) & (time[:-1] < times[-1])
        for i in np.flatnonzero(gaps):
            raise table.fault(
                track.index[i + 1],
                f"a gap of {time[i + 1] - time[i]:g} s in the track of user {name}; "
                f"scenario.users.max_gap_s is {settings.max_gap_s:g}",
            )
        points.append([np.interp(times, time, track[axis]) for axis in ("east", "north")])
        lines.append(track.index[np.searchsorted(time, times)])
    return np.array(points).transpose(2, 1, 0), np.array(lines).T
