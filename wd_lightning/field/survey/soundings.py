"""Logs as soundings: tables with a row for each link at each moment, in metres on the site's map.

Their columns are flight, time_s, x, y, z, terrain_z, vx, vy, reward, user, level_db, user_x, user_y, user_z and
user_height. z is the vehicle's height above home, and terrain_z that of the ground under it. user_height is the
user's height above its own ground, where the log gives or may give that. Whatever is not known is NaN.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from wd_lightning.files import by_numbers

PLACE, USER_PLACE, VELOCITY = ["x", "y", "z"], ["user_x", "user_y", "user_z"], ["vx", "vy"]
HEADING_GAP_S = 5.0
"""Moments further apart than this do not show which way the vehicle flew."""


def in_order(names: Iterable[str]) -> list[str]:
    """Return the distinct names in sorted order, with ue2 before ue10."""
    return sorted(set(names), key=by_numbers)


def renamed(users: pd.Series, names: Mapping[str, str | None]) -> pd.Series:
    """Return a categorical column of users under other `names`, which may merge them.

    None leaves a row with no user.
    """
    new = pd.Categorical([names.get(user, user) for user in users.cat.categories] + [None])
    return pd.Series(new.take(users.cat.codes.to_numpy()), users.index)


def ticks_of(soundings: pd.DataFrame, width_s: float) -> pd.Series:
    """Return each row's time since its flight's start, rounded to a whole number of intervals of `width_s`."""
    elapsed_s = soundings["time_s"] - soundings.groupby("flight")["time_s"].transform("min")
    return (elapsed_s / width_s + 0.499).floordiv(1).rename("tick")


def averaged(soundings: pd.DataFrame, width_s: float) -> pd.DataFrame:
    """Average each link over intervals of `width_s`, giving a row for each flight, interval and user.

    The new columns are `tick`, the interval's number in its flight; `until_s`, its last time; and `count` and
    `spread_db2`, the number of its signals and their variance in dB².
    """
    groups = soundings.groupby(["flight", ticks_of(soundings, width_s), "user"], observed=True, dropna=False)
    means = groups[soundings.columns.drop(["flight", "user", "tick"], errors="ignore")].mean(numeric_only=True)
    more = {"count": groups["level_db"].count(), "spread_db2": groups["level_db"].var(ddof=0)}
    first_line = {"line": groups["line"].first()} if "line" in soundings else {}
    return means.assign(**more, **first_line, until_s=groups["time_s"].max()).reset_index()


def with_velocity(soundings: pd.DataFrame) -> pd.DataFrame:
    """Add vx and vy in m/s, by central differences of the track's mean position in each second."""
    keys = [soundings["flight"], ticks_of(soundings, 1.0)]
    track = soundings.groupby(keys)[["time_s", "x", "y"]].mean()
    back, ahead = (track.groupby(level=0).diff(lag) for lag in (1, -1))
    back, ahead = (move.where(move["time_s"].abs() <= HEADING_GAP_S, 0) for move in (back, ahead))
    velocity = (back - ahead)[["x", "y"]].div((back - ahead)["time_s"].replace(0, np.nan), axis=0)
    vx, vy = velocity.reindex(pd.MultiIndex.from_arrays(keys)).to_numpy().T
    return soundings.assign(vx=vx, vy=vy)


def airborne(soundings: pd.DataFrame, floor_m: float, max_gap_s: float) -> pd.DataFrame:
    """Keep the links that were flown above `floor_m`, in order of time, and number their flights from 0.

    A gap of more than `max_gap_s` begins a new flight.
    """
    flown = soundings[soundings["z"] > floor_m].dropna(subset=["x", "user"])
    flown = flown.sort_values(["flight", "time_s"], kind="stable", ignore_index=True)
    begins = (flown["flight"].diff() != 0) | (flown["time_s"].diff() > max_gap_s)
    return flown.assign(flight=begins.cumsum() - 1)
