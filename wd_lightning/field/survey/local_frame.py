"""From a log in degrees and its own altitudes to soundings, in metres on the site's map and above its home."""

import warnings
from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.field.survey.heights import CLIMB_M, HIGHEST_UNSAID_M, Datum
from wd_lightning.field.survey.soundings import USER_PLACE, in_order
from wd_lightning.formats.fixes import read_fixes
from wd_lightning.formats.logs import Log
from wd_lightning.formats.logs.names import SIGNALS, only_match, parts_of, shared_words, user_key
from wd_lightning.formats.projection import LocalMap

HIGHEST_M = 10_000
ROCKETING_MPS = 30.0
WIDEST_M = 100_000
"""No fix of a run is further from its first, and no user from the vehicle."""


def on_map(log: Log, ground: LocalMap, datum: Datum, scenario: Scenario) -> pd.DataFrame:
    """Convert a log to soundings, which keep its row and line and have no velocity yet.

    Args:
        log: The log, in degrees.
        ground: The site's map.
        datum: How the log's altitudes become heights above home.
        scenario: Its `users.file` gives the positions that the rows lack, and its `flight.altitude_m` stands in if the
            log has no altitudes.
    """
    links = log.links
    soundings = links[["row", "line", "flight", "time_s", "reward", "user", "level_db"]].copy()
    for prefix in ("", "user_"):
        metres = ground.metres(links[f"{prefix}lat"].to_numpy(), links[f"{prefix}lon"].to_numpy())
        soundings[f"{prefix}x"], soundings[f"{prefix}y"] = metres
    soundings["z"] = links["alt_m"] - datum.home_m if links["alt_m"].notna().any() else scenario.flight.altitude_m
    soundings["terrain_z"] = soundings["z"] - links.get("agl_m", np.nan)
    if (too_high := soundings["z"] > HIGHEST_M).any():
        problem = f"the height is over {HIGHEST_M:,} m; if it is in millimetres or centimetres, set logs.alt_unit"
        raise log.fault(soundings["line"][too_high].iloc[0], problem)
    _refuse_rocketing(log, soundings)

    unset = (links["user_lat"] == 0) & (links["user_lon"] == 0) & (_range_m(soundings) > WIDEST_M)
    soundings.loc[unset, USER_PLACE[:2]] = np.nan
    soundings["user_z"] = links.get("user_alt_m", np.nan)
    if scenario.users.file:
        _place_from_file(soundings, ground, scenario, log.named_by)
    user_strays = np.hypot(soundings["user_x"], soundings["user_y"]) > np.hypot(soundings["x"], soundings["y"])
    if (too_far := user_strays & (_range_m(soundings) > WIDEST_M)).any():
        link = soundings[too_far].head(1)
        where = f"the other end is {_range_m(link).iloc[0] / 1000:,.0f} km from the vehicle"
        advice = "Are its latitude and longitude swapped? See logs.user_lat_column, or scenario.users.file"
        raise log.fault(link["line"].iloc[0], f"{where}; the limit is {WIDEST_M // 1000} km. {advice}")
    return _with_users_heights(soundings, links, datum)


def _refuse_rocketing(log: Log, soundings: pd.DataFrame) -> None:
    """Refuse a lasting climb that is too fast.

    Heights in a smaller unit than metres show as climbs that no UAV makes. One wrong row makes only two.
    """
    track = soundings.dropna(subset=["time_s", "z"]).drop_duplicates(["flight", "time_s"]).sort_values("time_s")
    changes = track.groupby("flight")[["time_s", "z"]].diff()
    climb_mps = changes["z"] / changes["time_s"].clip(lower=1)
    lasting = climb_mps.groupby(track["flight"]).transform(lambda rates: rates.rolling(3).median().abs())
    if (too_fast := lasting > ROCKETING_MPS).any():
        problem = (
            f"the height changes by {lasting[too_fast].iloc[0]:,.0f} m/s; if it is not in metres, set logs.alt_unit"
        )
        raise log.fault(track["line"][too_fast].iloc[0], problem)


def _range_m(soundings: pd.DataFrame) -> pd.Series:
    return np.hypot(soundings["user_x"] - soundings["x"], soundings["user_y"] - soundings["y"])


def _with_users_heights(soundings: pd.DataFrame, links: pd.DataFrame, datum: Datum) -> pd.DataFrame:
    """Add user_z and user_height.

    An altitude that does not say above what is above the sea if it fits there, and of no use if it is too high.
    """
    unsaid_m, sea_m = soundings["user_z"], np.nan if datum.sea_m is None else datum.sea_m
    home_m = sea_m if sea_m > HIGHEST_UNSAID_M else datum.home_m
    above_sea = (unsaid_m > home_m - CLIMB_M) & (home_m > 0)
    fitted_m = unsaid_m.mask(above_sea, unsaid_m - home_m)
    fitted_m = fitted_m.mask(fitted_m > soundings["z"].max() + HIGHEST_UNSAID_M)
    said = links.reindex(columns=["user_height_m", "user_sea_m"])
    from_sea_m = said["user_sea_m"] - sea_m
    from_sea_m += said["user_height_m"].fillna(0)  # beside a mast's height, the altitude is that of its foot
    # On low ground such an altitude may as well be a mast's height, and a mission must clear the taller of the two.
    may_be_height = ~above_sea | (home_m < HIGHEST_UNSAID_M)
    height_m = said["user_height_m"].fillna(unsaid_m.where(may_be_height)).where(from_sea_m.isna())
    return soundings.assign(user_z=from_sea_m.fillna(said["user_height_m"]).fillna(fitted_m), user_height=height_m)


def _place_from_file(soundings: pd.DataFrame, ground: LocalMap, scenario: Scenario, columns: Mapping[str, str]) -> None:
    """Fill in the users' missing positions from `scenario.users.file`, in place.

    `columns` has the signal's column of each user of a wide log.
    """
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
        first = 0 if "0" in map(user_key, users) else 1  # unnamed rows are numbered as the logs' users are
        places["user"] = [str(first + number) for number in range(len(places))]
    named = dict(list(places.groupby("user")))
    by_key = _by_key(named)
    for user in users:
        only = len(named) == 1 and (len(users) == 1 or "" in named)
        name = by_key.get(user_key(columns.get(user, ""), SIGNALS)) or by_key.get(user_key(user) or user)
        if name is None and (parts_of(user) or any(map(parts_of, named))):
            name = only_match(user, named)
        rows = places if only else named.get(name)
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


def _by_key(names: Iterable[str]) -> dict[str, str]:
    """Return each name under its `user_key`, and under that without the words that all share: MAST1 is also user 1."""
    names = list(names)
    shared = shared_words(names)
    found = {user_key(name, shared): name for name in names} | {user_key(name) or name: name for name in names}
    found.pop("", None)
    return found
