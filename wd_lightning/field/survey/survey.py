"""A run's logs, read together: their site, and the soundings on its map."""

import warnings
from collections import defaultdict
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from wd_lightning.config.logs import Logs
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.field.survey import heights, soundings
from wd_lightning.field.survey.ground import flown_places
from wd_lightning.field.survey.hearing import listened_places
from wd_lightning.field.survey.local_frame import WIDEST_M, on_map
from wd_lightning.field.survey.masts import find_masts
from wd_lightning.field.survey.site import Site
from wd_lightning.field.survey.soundings import PLACE, USER_PLACE
from wd_lightning.field.survey.stations import MAX_STATIONS, find_stations
from wd_lightning.files import digest
from wd_lightning.formats.logs import Log, read_logs
from wd_lightning.formats.logs.log import Columns
from wd_lightning.formats.logs.names import fullest_names
from wd_lightning.formats.projection import Degrees, LocalMap
from wd_lightning.formats.table import folded

HIGHEST_FLOOR_M = 15.0
LOWEST_FLIGHT_M = 2.0
MAX_SOUNDINGS = 5_000_000
"""Of all logs, once each link is averaged over each second."""
FURTHEST_ORIGIN_M = 5 * WIDEST_M
MOST_NAMED = 5
SAMPLED = 8000
"""About this many soundings are kept in a checkpoint."""


class Survey(NamedTuple):
    """All of a run's logs, on one map."""

    site: Site
    soundings: pd.DataFrame
    """The links in the air, averaged by the second, each with its `station`, `file` and `line`."""
    visited: np.ndarray
    """(2, 2): the least and the greatest x and y of the vehicle, on the ground too."""
    files: list[Path]
    """By the number in `file`. A radio's log is there once for each track that it was joined to."""


def read_survey(settings: Settings) -> Survey:
    """Read `logs.files` into a site and its soundings, leaving out files that are copies.

    The map's origin is `scenario.origin_deg`, or else the first log's first fix.
    """
    if not (paths := settings.data_files()["logs.files"]):
        raise UserError("logs.files: has only scenario.users.file")
    files = {digest([path]): path for path in reversed(paths)}  # a copy would pass for a flight that agrees
    for path in set(paths) - set(files.values()):
        warnings.warn(f"{path}: is a copy of another log, and is left out", stacklevel=1)
    paths, digests = [path for path in paths if path in files.values()], tuple(sorted(files))
    survey = _survey(_read_all(tuple(paths), settings.logs, digests), settings.logs, settings.scenario)
    return survey._replace(site=replace(survey.site, digests=digests))


class Read(NamedTuple):
    """One log before it is put on the map. `jitter_db2` is its signal's mean variance within a second, in dB²."""

    log: Log
    """With each link averaged over each second."""
    number: int
    """Of the log that it is, or that it is one flight of."""
    take_off: heights.TakeOff
    jitter_db2: float


@lru_cache(maxsize=1)
def _read_all(paths: tuple[Path, ...], settings: Logs, _digests: object) -> list[Read]:
    """Read the logs. The result is cached, since a new run needs it twice: to find its area, and to learn."""
    reads, count = [], 0
    for number, log in enumerate(read_logs(paths, settings)):
        for part in heights.by_take_off(log):
            seconds = soundings.averaged(part.links, 1.0)
            if (count := count + len(seconds)) > MAX_SOUNDINGS:
                raise UserError(f"logs.files: over the limit of {MAX_SOUNDINGS:,} seconds × users, at {log.source}")
            jitter_db2 = seconds["spread_db2"].mean()
            reads.append(Read(part._replace(links=seconds), number, heights.take_off_in(part), jitter_db2))
    return _with_one_name_each(reads)


def _with_one_name_each(reads: list[Read]) -> list[Read]:
    """A user gets the same name in every log, though some have more columns of identities or of signals."""
    written = [user for read in reads for user in read.log.links["user"].dropna().unique()]
    first_spelling: dict[str, str] = {}
    spelling = {user: first_spelling.setdefault(folded(user), user) for user in written}
    fullest = fullest_names(spelling.values())
    fullest = {user: fullest[spelled] for user, spelled in spelling.items()}
    if vague := [name for name, full in fullest.items() if full is None]:
        problem = f"{_some(vague)} could each be several users, as other rows tell them apart by more columns"
        warnings.warn(f"logs.files: {problem}; those signals are left out", stacklevel=1)
    widest_last = sorted((read.log.named_by for read in reads), key=len)
    of_column = {column: user for named_by in widest_last for user, column in named_by.items()}
    named = []
    for read in reads:
        names = fullest | {user: fullest.get(of_column[column], user) for user, column in read.log.named_by.items()}
        links = read.log.links.assign(user=soundings.renamed(read.log.links["user"], names))
        named.append(read._replace(log=read.log._replace(links=links)))
    return named


def _some(names: list[str]) -> str:
    """Join the first few names, for a message."""
    shown = ", ".join(names[:MOST_NAMED])
    return f"{shown} and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else shown


def _survey(reads: list[Read], settings: Logs, scenario: Scenario) -> Survey:
    """Put the logs on one map and above one home, keep what was flown, and find the stations and masts."""
    paths = list({read.number: read.log.paths[0] for read in reads}.values())
    first_fix = _first_fix(reads)
    ground, parts, doubts = LocalMap(scenario.origin_deg or first_fix), [], []
    if np.hypot(*ground.metres(*first_fix)) > FURTHEST_ORIGIN_M:
        raise UserError(f"scenario.origin_deg: is far from the logs' first fix, {first_fix}; leave it to the logs")
    home = heights.home_of([read.take_off for read in reads], settings.ground_m, ground)
    for log, number, take_off, _ in reads:
        datum = heights.datum_of(log, take_off, settings.ground_m, home, ground)
        part = on_map(log, ground, datum, scenario)
        _require_one_site(log, part, ground, first_fix)
        parts.append(part.assign(file=number, flight=part["flight"] * len(paths) + number))
        doubts.append(datum.doubt)
    everything = pd.concat(parts, ignore_index=True)
    if not (usual_m := everything["z"].quantile(0.9)) > LOWEST_FLIGHT_M:
        raise UserError("logs.files: the vehicle never leaves the ground; check logs.alt_column and logs.ground_m")
    floor_m = min(HIGHEST_FLOOR_M, usual_m / 2)
    flown = soundings.airborne(soundings.with_velocity(everything), floor_m, settings.max_gap_s)
    heard = flown.dropna(subset="level_db")
    if heard.groupby("flight")["time_s"].nunique().max() < 10 or heard.empty:
        slow = everything["time_s"].drop_duplicates().diff().median() > settings.max_gap_s
        hint = ". Its rows are further apart than logs.max_gap_s; if the times are not seconds, set logs.time_unit"
        lack = f"no flight has ten rows with a fix and a signal, more than {floor_m:g} m up"
        raise UserError(f"logs.files: {lack}{hint if slow else ''}")
    if heights.NO_GROUND in doubts:
        doubt = "no log shows the ground, so the altitudes are taken as above home"
        warnings.warn(f"{doubt}. If they are above the sea, set logs.ground_m to home's", stacklevel=1)
    for number in set(range(len(paths))) - set(heard["file"]):
        warnings.warn(f"{paths[number]}: no row has a fix and a signal more than {floor_m:g} m up", stacklevel=1)
    cells = {user for read in reads if read.log.of_cells for user in read.log.links["user"].cat.categories}
    stations, estimated = find_stations(flown, cells)
    jitter_db = float(np.sqrt(np.nanmean([read.jitter_db2 for read in reads])))
    places = {name: _triple(place) for name, place in stations.items()}
    covered = flown_places(flown)
    site = Site(
        ground.origin_deg,
        home.ground_m,
        float(floor_m),
        jitter_db,
        places,
        tuple(estimated),
        flown=covered,
        masts=find_masts(flown, places, covered, _columns(reads)),
        height_doubt=next(filter(None, doubts), None),
        home=home.place,
        columns=_columns(reads),
    )
    flown = site.placing(flown)
    if unplaced := list(flown["user"][flown["user_x"].isna() & flown["level_db"].notna()].unique()):
        limit = f"; only the {MAX_STATIONS} that were heard most are stations" if len(places) == MAX_STATIONS else ""
        warnings.warn(f"user {_some(unplaced)} is left out where its position is not known{limit}", stacklevel=1)
    flown = flown.dropna(subset="user_x")
    if stations:
        roaming = everything["user"].isin(flown["user"][flown["station"] < 0].unique())
        aloft = everything[(everything["z"] > floor_m) & ~roaming].dropna(subset="x")
        site = replace(site, listened=listened_places(aloft))
    visited = everything[["x", "y"]].agg(["min", "max"]).to_numpy()
    return Survey(_with_sample(site, flown), flown, visited, paths)


def _require_one_site(log: Log, part: pd.DataFrame, ground: LocalMap, first_fix: Degrees) -> None:
    x, y = ground.metres(*first_fix)
    if (too_far := np.hypot(part["x"] - x, part["y"] - y) > WIDEST_M).any():
        problem = "the fix is over {} km from the logs' first, at {:.5f},{:.5f}".format(WIDEST_M // 1000, *first_fix)
        raise log.fault(part["line"][too_far].iloc[0], f"{problem}; a run has one site")


def _columns(reads: list[Read]) -> Columns:
    """Return the names of the columns that had each role in any log."""
    names: dict[str, list[str]] = defaultdict(list)
    for read in reads:
        for role, columns in read.log.columns.items():
            names[role] += columns
    return {role: tuple(dict.fromkeys(columns)) for role, columns in names.items()}


def _first_fix(reads: list[Read]) -> Degrees:
    for fixes in (read.log.links[["lat", "lon"]].dropna() for read in reads):
        if len(fixes):
            return float(fixes["lat"].iloc[0]), float((fixes["lon"].iloc[0] + 180) % 360 - 180)
    raise UserError("logs.files: no row has a fix")


def _triple(place: np.ndarray) -> tuple[float, float, float]:
    x, y, z = map(float, place)
    return x, y, z


def _with_sample(site: Site, flown: pd.DataFrame) -> Site:
    """Add to the site a sample of the soundings, and the last positions of the users that are no stations."""
    heard = flown.dropna(subset="level_db")
    roaming = flown[flown["station"] < 0]
    last = roaming[roaming["flight"] == roaming["flight"].max()].groupby("user", observed=True)[USER_PLACE].last()
    sample = heard.sample(min(len(heard), SAMPLED), random_state=0).sort_index()
    sample = sample[["flight", "station", *PLACE, *USER_PLACE, "level_db"]].round(2)
    return replace(site, crowd={str(name): _triple(place) for name, place in last.iterrows()}, sample=sample)
