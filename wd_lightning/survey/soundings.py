"""Logs as soundings: tables with a row for each link at each moment, in metres on the site's map.

Their columns are flight, time_s, x, y, z, vx, vy, reward, user, level_db, user_x, user_y and user_z. z is the height
above home. Whatever is not known is NaN.
"""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.files import by_numbers
from wd_lightning.formats.fixes import read_fixes
from wd_lightning.formats.link_columns import user_key
from wd_lightning.formats.logs import Log
from wd_lightning.formats.projection import METRES_PER_DEGREE, LocalMap

PLACE, USER_PLACE, VELOCITY = ["x", "y", "z"], ["user_x", "user_y", "user_z"], ["vx", "vy"]
LEVEL_M, CLIMB_M, STILL_M, STILL_S = 3.0, 8.0, 15.0, 3.0
"""A vehicle stood on the ground if its log begins or ends so level, so far below its top, so still and for so long."""
HIGHEST_UNSAID_M = 150.0
"""A log that is never lower than this, and does not say above what, may well be above the sea."""
HIGHEST_M = 10_000
HEADING_GAP_S = 5.0
"""Moments further apart than this do not show which way the vehicle flew."""


def in_order(names: Iterable[str]) -> list[str]:
    return sorted(set(names), key=by_numbers)


def ground_in(log: Log) -> float | None:
    """The altitude at which a log begins or ends at rest, below the rest of it."""
    track = log.links.dropna(subset=["time_s", "lat", "alt_m"]).drop_duplicates(["flight", "time_s"])
    track = track.sort_values(["flight", "time_s"])
    altitude = track["alt_m"].rolling(5, 1, center=True).median().to_numpy()  # one wrong row is not the lowest
    if log.above_home or not len(track) or np.ptp(altitude) <= CLIMB_M:
        return None
    for order in (1, -1):
        rest = track[::order][: np.argmax(altitude[::order] > altitude.min() + LEVEL_M)]
        moved_m = METRES_PER_DEGREE * (rest[["lat", "lon"]].max() - rest[["lat", "lon"]].min()).max()
        if moved_m < STILL_M and np.ptp(rest["time_s"]) >= STILL_S:
            ground_m = float(rest["alt_m"].median())
            return ground_m if abs(ground_m) > LEVEL_M else 0.0  # so little is a barometer's drift
    return None


def ground_of(log: Log, given_m: float | None, shown_m: float | None, site_m: float | None) -> float:
    """The altitude that a log gives on the ground: by a setting, by its own rows, or by the site's other logs."""
    if log.above_home:
        return 0.0
    if given_m is not None:
        return given_m
    lowest_m = log.links["alt_m"].min()
    as_others = site_m and not lowest_m < site_m - LEVEL_M
    ground_m = site_m if shown_m is None and as_others else shown_m
    if ground_m is None and (log.above_home is False or lowest_m > HIGHEST_UNSAID_M):
        raise UserError(
            f"{log.source}: its altitudes may be above the sea, and it does not show the ground's. "
            "Set logs.ground_m to the altitude of home, or to 0 if they are above home"
        )
    if ground_m and log.above_home is None and ground_m < HIGHEST_UNSAID_M:
        reason = "it seems to rest there" if shown_m else "the site's other logs rest there"
        doubt = f"{log.source}: {ground_m:.0f} m is taken as the ground, since {reason}"
        warnings.warn(f"{doubt}. If its altitudes are above home, set logs.ground_m to 0", stacklevel=1)
    return ground_m or 0.0


def on_map(log: Log, ground: LocalMap, ground_m: float, scenario: Scenario) -> pd.DataFrame:
    """With the log's row and line. Users whose position the rows lack get it from `scenario.users.file`."""
    links = log.links
    soundings = links[["row", "line", "flight", "time_s", "reward", "user", "level_db"]].copy()
    for prefix in ("", "user_"):
        metres = ground.metres(links[f"{prefix}lat"].to_numpy(), links[f"{prefix}lon"].to_numpy())
        soundings[f"{prefix}x"], soundings[f"{prefix}y"] = metres
    soundings["z"] = links["alt_m"] - ground_m if links["alt_m"].notna().any() else scenario.flight.altitude_m
    soundings["user_z"] = links["user_alt_m"]
    for line in soundings["line"][soundings["z"] > HIGHEST_M]:
        raise log.fault(line, f"the height is over {HIGHEST_M:,} m; give it in metres, and not in millimetres")
    if scenario.users.file:
        _place_from_file(soundings, ground, scenario)
    # A mast's altitude is above the sea if the vehicle's is and it fits, and of no use if only it seems to be.
    heights = soundings["user_z"].mask(soundings["user_z"] > ground_m - CLIMB_M, soundings["user_z"] - ground_m)
    heights = heights.mask(heights > soundings["z"].max() + HIGHEST_UNSAID_M)
    soundings["user_z"] = links["user_height_m"].fillna(heights)
    return soundings


def _place_from_file(soundings: pd.DataFrame, ground: LocalMap, scenario: Scenario) -> None:
    fixes = read_fixes(scenario.users)
    places = fixes.rows.assign(height=fixes.rows.get("height", np.nan), user=fixes.rows["user"].astype(str))
    if fixes.degrees:
        places["east"], places["north"] = ground.metres(places["north"].to_numpy(), places["east"].to_numpy())
    elif not scenario.origin_deg:
        raise UserError(f"{fixes.path}: has metres, which need scenario.origin_deg to be placed among the logs' fixes")
    else:
        places[["east", "north"]] -= scenario.users.corner_m
    users = in_order(soundings["user"].dropna().unique())
    if len(places) > 1 and (places["user"] == "").all() and "time" not in places:
        places["user"] = [str(number) for number in np.arange(len(places)) + ("0" not in map(user_key, users))]
    named = {user_key(name) or name: rows for name, rows in places.groupby("user")}
    for user in users:
        only = len(named) == 1 and (len(users) == 1 or "" in named)
        rows = places if only else named.get(user_key(user) or user)
        wanted = (soundings["user"] == user) & soundings["user_x"].isna()
        if rows is None and wanted.any():
            warnings.warn(f"{fixes.path} has no user {user or 'that the logs name'}", stacklevel=1)
        elif rows is not None and "time" in rows:
            times, rows = soundings["time_s"][wanted], rows.sort_values("time")
            if len(times) and not times.between(rows["time"].min(), rows["time"].max()).any():
                raise UserError(f"{fixes.path}: the track of user {user} is of other times than a log that has it")
            for ours, theirs in zip(USER_PLACE, ("east", "north", "height"), strict=True):
                soundings.loc[wanted, ours] = np.interp(times, rows["time"], rows[theirs])
        elif rows is not None:
            soundings.loc[wanted, USER_PLACE] = rows[["east", "north", "height"]].iloc[0].to_numpy(float)


def ticks_of(soundings: pd.DataFrame, width_s: float) -> pd.Series:
    """The nearest multiple of the width, from each flight's start."""
    elapsed_s = soundings["time_s"] - soundings.groupby("flight")["time_s"].transform("min")
    return (elapsed_s / width_s + 0.499).floordiv(1).rename("tick")


def averaged(soundings: pd.DataFrame, width_s: float) -> pd.DataFrame:
    """Each link's mean over intervals, which `tick` numbers from the flight's start. `until_s` is their last time."""
    groups = soundings.groupby(["flight", ticks_of(soundings, width_s), "user"], observed=True, dropna=False)
    means = groups[soundings.columns.drop(["flight", "user", "tick"], errors="ignore")].mean(numeric_only=True)
    more = {"count": groups["level_db"].count(), "spread_db2": groups["level_db"].var(ddof=0)}
    first_line = {"line": groups["line"].first()} if "line" in soundings else {}
    return means.assign(**more, **first_line, until_s=groups["time_s"].max()).reset_index()


def with_velocity(soundings: pd.DataFrame) -> pd.DataFrame:
    """From the moves of a second or so before and after each moment."""
    keys = [soundings["flight"], ticks_of(soundings, 1.0)]
    track = soundings.groupby(keys)[["time_s", "x", "y"]].mean()
    back, ahead = (track.groupby(level=0).diff(lag) for lag in (1, -1))
    back, ahead = (move.where(move["time_s"].abs() <= HEADING_GAP_S, 0) for move in (back, ahead))
    velocity = (back - ahead)[["x", "y"]].div((back - ahead)["time_s"].replace(0, np.nan), axis=0)
    vx, vy = velocity.reindex(pd.MultiIndex.from_arrays(keys)).to_numpy().T
    return soundings.assign(vx=vx, vy=vy)


def airborne(soundings: pd.DataFrame, floor_m: float, max_gap_s: float) -> pd.DataFrame:
    """The links that were flown above the floor, in order of time, and with flights numbered from 0."""
    flown = soundings[soundings["z"] > floor_m].dropna(subset=["x", "user"])
    flown = flown.sort_values(["flight", "time_s"], kind="stable", ignore_index=True)
    begins = (flown["flight"].diff() != 0) | (flown["time_s"].diff() > max_gap_s)
    return flown.assign(flight=begins.cumsum() - 1)
