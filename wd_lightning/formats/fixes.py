"""The positions in a table or a GPX file, with their users and times if they have any."""

import re
from collections.abc import Collection
from itertools import permutations
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from wd_lightning.config.scenario import MAX_USERS, Users
from wd_lightning.errors import UserError
from wd_lightning.formats import times
from wd_lightning.formats.table import Table, plain, read_bytes

SETTING = "scenario.users."
_MOVER = "user|track|trajectory|traj|trip|vehicle|device|person|pedestrian|ue|node"
_UNIT = "|".join(times.SUFFIXES.values())
ROLES = {
    "lat": r"(gps)?lat(itude)?(deg(rees)?|dd|n)?",
    "lon": r"(gps)?(lon|lng|long|longitude)(deg(rees)?|dd|e)?",
    "x": r"(pos)?x(m|met(re|er)s)?",
    "y": r"(pos)?y(m|met(re|er)s)?",
    "user": rf"({_MOVER})(id|name)?",
    "id": r"id|name",
    "time": rf"(t|(unix|gps|utc|date)?time(stamp)?|epoch|elapsed)({_UNIT}|utc)?|seconds",
    "date": r"date",
}
NONE = "none"
"""As a column's setting: the file has no such column, whatever the names suggest."""
TOTALS, MEANS = ("total", "totals", "subtotal", "grand total", "sum"), ("average", "mean", "avg")


class Fixes(NamedTuple):
    rows: pd.DataFrame
    """east, north, user, and for tracks time in seconds. The index is each one's place in the file."""
    degrees: bool
    start_s: float | None
    """`start_time`, on the same clock."""
    written: pd.Series | None
    """The times as the file has them."""
    path: Path
    place: str = "line"

    def fault(self, place: object, problem: str) -> UserError:
        return UserError(f"{self.path}, {self.place} {place}: {problem}")


def read_fixes(settings: Users) -> Fixes:
    path = Path(settings.file or "")
    fixes = _from_gpx(path, settings) if path.suffix.lower() == ".gpx" else _from_table(path, settings)
    rows = fixes.rows
    for place in rows.index[fixes.degrees & ~((rows["north"].abs() <= 90) & (rows["east"].abs() <= 360))]:
        raise fixes.fault(place, f"latitude {rows['north'][place]}, longitude {rows['east'][place]} is not on Earth")
    return fixes


def _from_gpx(path: Path, settings: Users) -> Fixes:
    """Each track is a user. A file with no track has one at each waypoint."""
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except ElementTree.ParseError as error:
        raise UserError(f"{path}: not GPX: {error}") from error
    tracks = root.findall("{*}trk")
    titles = [track.findtext("{*}name") or "" for track in tracks]
    names = titles if all(titles) and len(set(titles)) == len(titles) else map(str, range(1, len(tracks) + 1))
    points = [
        (name, point) for name, track in zip(names, tracks, strict=True) for point in track.iterfind("*/{*}trkpt")
    ]
    tracked, points = bool(points), points or [(p.findtext("{*}name", ""), p) for p in root.iterfind("{*}wpt")]
    if not points:
        raise UserError(f"{path}: has no track points or waypoints")
    columns = [(point.get("lon"), point.get("lat"), name, point.findtext("{*}time", "")) for name, point in points]
    rows = pd.DataFrame(columns, range(1, len(points) + 1), ["east", "north", "user", "time"])
    rows[["east", "north"]] = rows[["east", "north"]].apply(pd.to_numeric, errors="coerce")
    fixes = Fixes(rows.drop(columns="time"), True, None, None, path, "point")
    return _timed(fixes, rows["time"], None, settings) if tracked else fixes


def _roles(names: Collection[str], settings: Users) -> dict[str, list[int]]:
    """The columns that could have each role. A column that a setting names has that role alone."""
    given = {role: plain(name) for role in ROLES if (name := getattr(settings, f"{role}_column", None))}
    roles: dict[str, list[int]] = {}
    for column, name in enumerate(map(plain, names)):
        named = [role for role in given if given[role] == name]
        guessed = [role for role in ROLES if role not in given and re.fullmatch(ROLES[role], name)]
        for role in (named or guessed)[:1]:
            roles.setdefault(role, []).append(column)
    hidden = {"user": ["id"], "x": ["lat", "lon"], "y": ["lat", "lon"]}
    ignored = {other for role in given for other in hidden.get(role, [])} | (
        {"date"} if given.get("time") == NONE else set()
    )
    return {role: columns for role, columns in roles.items() if role in given or role not in ignored}


def _from_table(path: Path, settings: Users) -> Fixes:
    table = Table(
        path,
        lambda names: any(pair <= _roles(names, settings).keys() for pair in ({"lat", "lon"}, {"x", "y"})),
        f"the columns x and y (metres), or lat and lon. Others can be named by {SETTING}x_column, lat_column and so on",
    )
    roles, first = _roles(table.names, settings), table.header_line
    degrees = {"lat", "lon"} <= roles.keys()
    for role in ROLES:
        if (name := getattr(settings, f"{role}_column", None)) and plain(name) != NONE and role not in roles:
            raise table.fault(first, f"{SETTING}{role}_column is {name}, but the columns are {', '.join(table.names)}")
    for role in roles.keys() - ({"x", "y"} if degrees else set()) - {"id", "date"}:
        if len(roles[role]) > 1:
            both = " or ".join(table.names[column] for column in roles[role])
            raise table.fault(first, f"{both} could be the {role}; set {SETTING}{role}_column")
    if table.rows.empty:
        raise table.fault(first, "no users below the header")
    columns = {role: found[0] for role, found in roles.items()}
    axes = [columns[role] for role in (("lon", "lat") if degrees else ("x", "y"))]
    user, time = columns.get("user", columns.get("id")), columns.get("time", columns.get("date"))
    _refuse_totals(table, axes)
    east, north = (table.numbers(column, small=degrees) for column in axes)
    rows = pd.DataFrame({"east": east, "north": north, "user": "" if user is None else table.texts(user)})
    one_track = plain(settings.user_column or "") == NONE and time is not None
    repeats = user is not None and rows["user"].nunique() < len(rows)
    tracked = time is not None and (repeats or one_track)

    lost = east.isna() & north.isna() & (table.rows[time].notna() if tracked else False)  # a moment with no fix
    for line in rows.index[(east.isna() | north.isna()) & ~lost]:
        raise table.fault(line, "has no position. If it is a summary row or a note, remove it")
    fixes = Fixes(rows[~lost], degrees, None, None, path)
    if not tracked:
        if plain(settings.time_column or "") != NONE:
            _refuse_hidden_tracks(table, columns, axes, repeats)
        return fixes
    assert time is not None
    for line in rows.index[(rows["user"] == "") & (not one_track)]:
        raise table.fault(line, "the user is missing")
    cells = table.rows[time]
    if cells.dtype.kind in "iuf" or cells.dropna().head(100).astype(str).str.fullmatch(r"[-+\d,]*[.]?[\deE+]+").all():
        return _timed(fixes, table.numbers(time)[~lost], times.unit_in(plain(table.names[time])), settings)
    text = table.texts(time)
    if "date" in columns and columns["date"] != time and str(text.iloc[0]).partition(":")[0].isdecimal():
        text = table.texts(columns["date"]).astype(str) + " " + text.astype(str)
    return _timed(fixes, text[~lost], None, settings)


def _timed(fixes: Fixes, written: pd.Series, unit: str | None, settings: Users) -> Fixes:
    """`start_time` is read as one more row, number 0, so that it is on the same clock."""
    numeric, start, cells = written.dtype.kind == "f", settings.start_time, written
    if start is not None:
        cells = pd.concat([written, pd.Series({0: pd.to_numeric(start, errors="coerce") if numeric else start})])
    if numeric:
        known = times.from_numbers(cells.dropna(), settings.time_unit or unit, f"{SETTING}time_unit", fixes.fault)
        seconds = known.reindex(cells.index)
    else:
        seconds = times.from_text(cells, settings.time_unit, settings.day_first, SETTING, fixes.fault)
    for place in cells.index[seconds.isna()]:
        if not place:
            raise UserError(f"{SETTING}start_time: {start} should be written as the times in {fixes.path} are")
        raise fixes.fault(place, f"{'' if numeric else cells[place]!r:.40} is not a time")
    rows = fixes.rows.assign(time=seconds.iloc[: len(written)])
    return fixes._replace(rows=rows, start_s=None if start is None else seconds.iloc[-1], written=written)


def _refuse_totals(table: Table, axes: list[int]) -> None:
    """A row is a summary if it begins with a total's word, or has a mean's word and the others' mean position."""
    for column, cells in table.rows.select_dtypes(exclude=["number", "bool"]).items():
        words = {word: str(word).strip(" :").casefold() for word in cells.dropna().unique()}
        for line in cells.index[cells.isin([word for word, bare in words.items() if bare in (*TOTALS, *MEANS)])][-5:]:
            x = pd.to_numeric(table.rows[axes[0]].astype(str).str.replace(",", "."), errors="coerce")
            sums = [x[x.index < line].sum(), x[x.index < line].mean()]
            if (
                (column == 0 and words[cells[line]] in TOTALS)
                or np.isnan(x[line])
                or np.isclose(sums, x[line], 1e-3).any()
            ):
                raise table.fault(line, "this looks like a summary row and not a user; remove it")


def _refuse_hidden_tracks(table: Table, columns: dict[str, int], axes: list[int], repeats: bool) -> None:
    """Tracks whose user or time is under an unknown name must not pass for a crowd that stands still."""
    rows, names = table.rows.drop(columns=axes).dropna(axis=1).head(MAX_USERS), table.names
    advice = (
        f"For tracks, set {SETTING}user_column and time_column; for users who stand still, set time_column to {NONE}"
    )
    for key, order in permutations(rows.columns[:30], 2):
        named, groups = plain(names[key]).endswith("id") or key == columns.get("user"), rows.groupby(key)[order]
        timely = rows[order].dtype.kind in "iuf" or rows[order].astype(str).str.match(r"\d.*[:/-]\d").all()
        shared = groups.ngroups > 1 and groups.size().iloc[:-1].min() > 1 and not rows[order].is_unique
        likely = timely and groups.ngroups < len(rows) and (named or shared)
        if likely and rows[order].rank().groupby(rows[key]).diff().dropna().gt(0).all():
            problem = f"{names[key]} repeats while {names[order]} rises, as a user and a time would. {advice}"
            raise table.fault(table.header_line, problem)
    if "time" in columns and not {"user", "id"} & columns.keys() and table.rows[columns["time"]].nunique() > 1:
        raise table.fault(
            table.header_line, f"has times but no user column. {advice}; for one track, user_column to {NONE}"
        )
    if repeats and "user" in columns:
        line = table.rows.index[table.rows[columns["user"]].duplicated()][0]
        raise table.fault(line, f"a user appears again, but no column is known as the time. {advice}")
