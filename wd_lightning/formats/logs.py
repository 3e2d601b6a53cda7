"""A flight log, long or wide, as one row for each link at each moment."""

import re
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wd_lightning.config.logs import Logs
from wd_lightning.errors import UserError
from wd_lightning.formats.circle import unwrap
from wd_lightning.formats.columns import DATE, LAT, LON, TIME, Roles, degrees
from wd_lightning.formats.link_columns import PLACES, place_columns, signal_columns
from wd_lightning.formats.projection import METRES_PER_DEGREE
from wd_lightning.formats.table import Table, plain

MAX_BYTES = 200_000_000
MAX_LINKS = 5_000_000
"""Rows × signal columns, in one file."""
OWN, LENGTH = "(gps|uav|drone|vehicle|osd)?", "(m|met(re|er)s|ft|feet)?"
ABOVE_HOME = r"rel(ative)?|agl|(above)?(home|takeoff|ground)"
ABOVE_OTHER = r"a?msl|asl|hae|abs(olute)?|wgs84|ellipsoid(al)?|(above)?sealevel"
ROLES = {
    "lat": OWN + LAT,
    "lon": OWN + LON,
    "height": rf"{OWN}(({ABOVE_HOME})(alt(itude)?|height)|(alt(itude)?|height)({ABOVE_HOME})){LENGTH}",
    "alt": rf"{OWN}({ABOVE_OTHER})?(alt(itude)?|height)({ABOVE_OTHER})?{LENGTH}",
    "time": f"(osd)?(fly)?({TIME})|timeboot[mu]s",
    "date": DATE,
    "user": r"(user|ue|tx|transmitter|bs|station|cell|node|link|device|gnb|enb)(id|name)?|pci|b?ssid",
    "id": "id",
    "flight": r"(flight|episode|sortie)(id|name|number|no)?",
    "reward": "reward",
    "user_lat": "(?!)",  # these two are found with their users, unless a setting names them
    "user_lon": "(?!)",
}
LOUDEST_DB = 250
"""A signal beyond this, either way, is a code for none, as −999 is."""
SILENT_DB = 15
"""So is 0, if all the others are this far below it."""
RESTART_S, SAME_TRACK_M = 30, 3
FIX_GAP_S = 5.0
"""A row with no fix gets one from the fixes around it, if they are at most this far apart."""
FASTEST_MPS, JUMP_M = 150, 200
"""A fix that lies further from the last than these allow is wrong."""


class Log(NamedTuple):
    source: str
    links: pd.DataFrame
    """In the file's order: row, line, flight, time_s, lat, lon, alt_m, reward, user, level_db, user_lat, user_lon,
    user_alt_m and user_height_m. Whatever is not known is NaN."""
    above_home: bool | None
    """What the altitude's column says of itself."""

    def fault(self, line: object, problem: str) -> UserError:
        return UserError(f"{self.source}, line {line}: {problem}")


def read_log(source: Path | pd.DataFrame, settings: Logs, name: str = "", route: bool = False) -> Log:
    """A `route` needs neither times nor signals."""
    roles, needed = Roles(ROLES, settings, "logs."), {"lat", "lon"}

    def is_header(names: Collection[str]) -> bool:
        return needed <= roles.candidates(names).keys()

    wanted = "lat and lon. Other names can be given by logs.lat_column and lon_column"
    if isinstance(source, Path):
        table = Table.read(source, is_header, wanted, MAX_BYTES)
    else:
        timed = isinstance(source.index, pd.DatetimeIndex) and "time" not in source
        frame = source.reset_index(names=source.index.name or "time") if timed else source
        frame = frame.assign(
            **{str(name): c.dt.total_seconds() for name, c in frame.select_dtypes("timedelta").items()}
        )
        table = Table(name, frame.to_csv(index=False), is_header, wanted)
    found = roles.candidates(table.names).keys()
    optional = {"time", "date", "user", "flight", "reward", "user_lat", "user_lon"} - found if route else set()
    own_alt = "alt" in roles.given or "height" not in found
    columns = roles.columns(table, {"height" if own_alt else "alt", *["id"] * ("user" in roles.given), *optional})
    signals = signal_columns(table, columns.values(), settings.signal_column)
    altitude = columns.get("height", columns.get("alt"))
    _require(table, bool({"time", "date"} & columns.keys()) or route, "time", "time_column")
    _require(table, bool(signals) or route, "signal, such as rsrp, rssi, snr or power", "signal_column")
    _require(table, altitude is not None or roles.absent("alt"), "altitude", "alt_column")
    if table.rows.empty:
        raise table.fault(table.header_line, "no rows below the header")
    if (count := len(table.rows) * len(signals)) > MAX_LINKS:
        raise UserError(f"{table.path}: {count:,} signals; the limit is {MAX_LINKS:,} in one file")
    track = _track(table, roles, columns, altitude, flown=not route)
    said = "" if altitude is None else plain(table.names[altitude])
    above_home = True if not said or re.search(ABOVE_HOME, said) else False if re.search(ABOVE_OTHER, said) else None
    return Log(str(table.path), _links(table, track, columns, signals), above_home)


def _require(table: Table, there: bool, what: str, setting: str) -> None:
    if not there:
        few = len(table.rows) <= 20 and what == "time"
        hint = ". If this file has the other end's position, give it with --scenario.users.file" * few
        raise table.fault(table.header_line, f"no column is known as the {what}; set logs.{setting}{hint}")


def _track(table: Table, roles: Roles, columns: dict[str, int], altitude: int | None, flown: bool) -> pd.DataFrame:
    lines = table.rows.index
    lat, lon = degrees(table, columns["lat"], columns["lon"])
    track = pd.DataFrame({"row": range(len(lines)), "line": lines, "lat": lat, "lon": unwrap(lon, 360)})
    track["time_s"] = roles.seconds(table, columns, lines) if {"time", "date"} & columns.keys() else np.nan
    track["flight"] = pd.factorize(table.labels(columns["flight"]))[0] if "flight" in columns else _restarts(track)
    track["reward"] = table.numbers(columns["reward"]) if "reward" in columns else np.nan
    in_feet = altitude is not None and plain(table.names[altitude]).endswith(("ft", "feet"))
    track["alt_m"] = np.nan if altitude is None else table.numbers(altitude, small=True) * (0.3048 if in_feet else 1)
    for _, flight in track.dropna(subset="time_s").groupby("flight"):
        for names in (["lat", "lon"], ["alt_m"]):
            known = flight.dropna(subset=names).sort_values("time_s", kind="stable")
            if flown and "lat" in names:
                _refuse_jumps(table, known)
            if len(known) and len(known) < len(flight):
                _bridge(track, flight.drop(known.index)["time_s"], known, names)
    return track


def _restarts(track: pd.DataFrame) -> pd.Series:
    """Each row's flight. A clock that begins again over other ground is a new one's, and not another user's."""
    parts, flights = (track["time_s"].diff() < -RESTART_S).cumsum(), [0]
    if parts.max() > len(track) / RESTART_S:  # the rows are in no order
        return 0 * parts
    fixes = [part.dropna(subset="lat").sort_values("time_s") for _, part in track.groupby(parts)]
    for before, after in pairwise(fixes):
        both = after[after["time_s"].between(before["time_s"].min(), before["time_s"].max())]
        apart = [
            both[axis] - np.interp(both["time_s"], before["time_s"], before[axis])
            for axis in ("lat", "lon")
            if len(both)
        ]
        flights.append(flights[-1] + bool(apart and METRES_PER_DEGREE * np.median(np.hypot(*apart)) > SAME_TRACK_M))
    return parts.map(dict(enumerate(flights)))


def _refuse_jumps(table: Table, fixes: pd.DataFrame) -> None:
    moves = fixes[["time_s", "lat", "lon"]].diff()
    apart_m = METRES_PER_DEGREE * np.hypot(moves["lat"], moves["lon"] * np.cos(np.radians(fixes["lat"])))
    for i in np.flatnonzero(apart_m > JUMP_M + FASTEST_MPS * moves["time_s"]):
        jump = f"{apart_m.iloc[i]:,.0f} m from that of line {fixes.index[i - 1]}, {moves['time_s'].iloc[i]:g} s before"
        raise table.fault(fixes.index[i], f"the fix is {jump}. Remove the wrong one, or set logs.flight_column")


def _bridge(track: pd.DataFrame, lost_s: pd.Series, known: pd.DataFrame, names: list[str]) -> None:
    times = known["time_s"].to_numpy()
    around = np.r_[-np.inf, times, np.inf]
    gap_s = around[1 + times.searchsorted(lost_s, "left")] - around[times.searchsorted(lost_s, "right")]
    for name in names:
        track.loc[lost_s.index, name] = np.where(gap_s <= FIX_GAP_S, np.interp(lost_s, times, known[name]), np.nan)


def _links(table: Table, track: pd.DataFrame, columns: dict[str, int], signals: dict[str, int]) -> pd.DataFrame:
    places = place_columns(table, [*columns.values(), *signals.values()])
    places[""] = places.get("", {}) | {role: columns[role] for role in ("user_lat", "user_lon") if role in columns}
    user = columns.get("user", columns.get("id"))
    if "user" not in columns and user is not None and table.rows[user].nunique() > len(table.rows) / 2:
        user = None  # it numbers the rows
    parts = []
    for name in signals or [name for name in places if name and "user_lat" in places[name]] or [""]:
        part = track.assign(user=name, level_db=np.nan, **dict.fromkeys(PLACES, np.nan))
        if name in signals:
            level = table.numbers(signals[name], small=True)
            if level.notna().any() and level.dropna().between(0, 1).all():
                raise table.fault(
                    table.header_line, f"{table.names[signals[name]]} looks linear, or like a share; give it in dB"
                )
            level = level.where(level.abs() < LOUDEST_DB)
            part["level_db"] = level.mask((level == 0) & (level[level != 0].max() < -SILENT_DB))
        if user is not None and len(signals) <= 1 and not name:
            part["user"] = table.labels(user).astype(str)
            for line in part.index[(part["user"] == "") & part["level_db"].notna()]:
                raise table.fault(line, "the user is missing")
            part["user"] = part["user"].replace("", None)
        if {"user_lat", "user_lon"} <= (place := places.get(name) or places[""]).keys():
            part["user_lat"], part["user_lon"] = degrees(table, place["user_lat"], place["user_lon"])
            for role in place.keys() - {"user_lat", "user_lon"}:
                part[role] = table.numbers(place[role], small=True)
        parts.append(part)
    return pd.concat(parts, ignore_index=True).astype({"user": "category"})
