"""A radio's log, placed on the autopilot's tracks that were flown at the same time."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd

from wd_lightning.errors import UserError
from wd_lightning.formats.logs.log import HEIGHTS, Log, metres_apart
from wd_lightning.formats.logs.track import FIX_GAP_S, interpolated
from wd_lightning.formats.times import DAY_S, LEAP_S, UNIX_S

SAME_FLIGHT_M = 50.0
"""Two logs of one flight place the vehicle at most this far apart, at most times."""
HELD_S = 0.5
"""A track's first and last fixes hold for this long beyond its ends."""
SAME_SPAN_S = 2.0
MOST_SPANS = 10


def flights_of(track: Log) -> list[Log]:
    """Split a track into one for each flight, with its fixes in order of time."""
    names = ["time_s", "lat", "lon", *(name for name in HEIGHTS if name in track.links)]
    flights = track.links.dropna(subset=["time_s", "lat", "lon"]).groupby("flight")
    return [track._replace(links=flight[names].sort_values("time_s", ignore_index=True)) for _, flight in flights]


def joined(radio: Log, tracks: Sequence[Log], offset_s: float | None) -> list[Log]:
    """Give a radio's signals the positions that the autopilot's tracks have at the same times.

    Args:
        radio: The log with the signals.
        tracks: One track for each flight, from `flights_of`.
        offset_s: Seconds to add to the radio's times. With None, clocks that may differ are refused.

    Returns:
        A log for each track that covers some of the signals.
    """
    logs: list[Log] = []
    placed = pd.DataFrame(np.nan, radio.links.index, ["lat", "lon"])
    for track in tracks:
        time_s = radio.links["time_s"] + (offset_s or 0.0)
        time_s += _days_apart(radio, track, time_s.min())
        fixes = _fixes_at(track, time_s)
        if fixes.empty:
            continue
        if offset_s is None and (radio.clock == "gps") != (track.clock == "gps"):
            raise _gps_or_utc(radio, track)
        if offset_s is None and _counts_from_its_own_start(radio, track):
            raise UserError(
                f"{radio.source}: its times and those of {track.source} are plain counts, {_span(radio)} and "
                f"{_span(track)}, which may begin at different moments. Set logs.clock_offset_s to the seconds to add "
                "to its times, or to 0 if both are on one clock"
            )
        if (apart_m := metres_apart(fixes, radio.links.loc[fixes.index]).median()) > SAME_FLIGHT_M:
            problem = f"its own fixes are {apart_m:,.0f} m from those of {track.source} at the same times"
            raise UserError(f"{radio.source}: {problem}. Set logs.clock_offset_s, or leave that track out")
        if metres_apart(fixes, placed.loc[fixes.index]).median() > SAME_FLIGHT_M / 5:
            problem = f"{logs[-1].paths[-1]} and {track.source} are different flights at its times"
            raise UserError(f"{radio.source}: {problem}. Give the times their dates, or join each pair into one table")
        fixes = fixes[placed["lat"][fixes.index].isna()]  # a flight may be in a .tlog and a .bin
        placed.loc[fixes.index] = fixes[["lat", "lon"]]
        if len(fixes):
            logs.append(_with_track(radio, track, fixes.assign(time_s=time_s)))

    heard = radio.links["level_db"].notna()
    lost = heard & placed["lat"].isna()
    if logs and lost.sum() > heard.sum() / 5:
        problem = f"{lost.sum():,} of its {heard.sum():,} signals are at times that no track has, and are left out"
        warnings.warn(f"{radio.source}: {problem}. If its clock is off, set logs.clock_offset_s", stacklevel=1)
    return logs


def _counts_from_its_own_start(radio: Log, track: Log) -> bool:
    """Return whether two logs have no dates or times of day, nor the same span, to show that they share a clock."""
    radio_s, track_s = (log.links["time_s"].agg(["min", "max"]) for log in (radio, track))
    counted = "time of day" not in (radio.clock, track.clock) and radio_s["min"] < UNIX_S[0]
    return bool(counted and radio.links["lat"].isna().all() and (radio_s - track_s).abs().max() > SAME_SPAN_S)


def _fixes_at(track: Log, time_s: pd.Series) -> pd.DataFrame:
    """Return the track's position and heights at those of the times that it covers."""
    first_s, last_s = track.links["time_s"].iloc[[0, -1]]
    within = time_s[time_s.between(first_s - HELD_S, last_s + HELD_S)].clip(first_s, last_s)
    gap_s = np.fmax(FIX_GAP_S, 2 * track.links["time_s"].diff().median())
    return interpolated(track.links, within, list(track.links.columns.drop("time_s")), gap_s).dropna(subset="lat")


def _days_apart(radio: Log, track: Log, began_s: float) -> float:
    """Return the whole days, in seconds, that bring a log with only times of day nearest to the other's beginning."""
    if "time of day" not in (radio.clock, track.clock):
        return 0.0
    return DAY_S * round((track.links["time_s"].iloc[0] - began_s) / DAY_S)


def _with_track(radio: Log, track: Log, fixes: pd.DataFrame) -> Log:
    """Merge the radio's rows, placed at `fixes`, with the track's.

    The track's own rows stay, with no user, since they show the take-off even if the radio was not yet on.
    """
    links = radio.links.loc[fixes.index].drop(columns=["time_s", "lat", "lon", *HEIGHTS], errors="ignore").join(fixes)
    links = pd.concat([links, track.links], ignore_index=True).sort_values("time_s", kind="stable", ignore_index=True)
    links[["row", "line"]] = links[["row", "line"]].ffill().bfill().astype(int)
    links = links.assign(flight=0).astype({"user": radio.links["user"].dtype})
    of_the_radio = {role: names for role, names in radio.columns.items() if role.startswith(("time", "signal", "user"))}
    columns = track.columns | of_the_radio
    if "time" in track.columns:
        columns["time"] = tuple(dict.fromkeys(radio.columns["time"] + track.columns["time"]))
    return radio._replace(links=links, above=track.above, columns=columns, paths=radio.paths + track.paths)


def _gps_or_utc(radio: Log, track: Log) -> UserError:
    gps, other, offset_s = (radio, track, -LEAP_S) if radio.clock == "gps" else (track, radio, LEAP_S)
    return UserError(
        f"{gps.source}: its times may be GPS time, which is {LEAP_S} s ahead of UTC, and those of {other.source} "
        f"may not. Set logs.clock_offset_s to {offset_s} if so, or to 0 if both are on one clock"
    )


def no_overlap(radio: Log, tracks: Sequence[Log], offset_s: float | None) -> UserError:
    """Make the error for a radio's log that shares no time with any track. It suggests a clock offset."""
    began_s = radio.links["time_s"].min()
    needed_s = [track.links["time_s"].iloc[0] - began_s - _days_apart(radio, track, began_s) for track in tracks]
    spans = "".join(f"\n  {log.source}: {_span(log)}" for log in [radio, *tracks[:MOST_SPANS]])
    return UserError(
        f"{radio.source}: no track has fixes at its times. Set logs.clock_offset_s (now {offset_s or 0:g}) to the "
        f"seconds to add to them, as for a time zone; {min(needed_s, key=abs):.0f} would make it begin with the "
        f"nearest track. If a day and a month are swapped, set logs.day_first. The logs span:{spans}"
    )


def _span(log: Log) -> str:
    ends_s = log.links["time_s"].min(), log.links["time_s"].max()
    if log.clock == "time of day":
        return " to ".join(f"{pd.Timestamp(end_s, unit='s'):%H:%M:%S}" for end_s in ends_s)
    if UNIX_S[0] < ends_s[0] <= ends_s[1] < UNIX_S[1]:
        return " to ".join(f"{pd.Timestamp(end_s, unit='s'):%Y-%m-%d %H:%M:%S}" for end_s in ends_s) + " UTC"
    return "{:.0f} to {:.0f} s".format(*ends_s)
