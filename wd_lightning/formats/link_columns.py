"""The columns of a flight log that tell of its links: each user's signal and position, as in snr_1 and ue1_lat."""

import re
from collections.abc import Collection
from fnmatch import fnmatch

from wd_lightning.formats.columns import LAT, LON
from wd_lightning.formats.table import Table, plain

SIGNALS = ("rsrp", "rsrq", "rssi", "rss", "snr", "sinr", "cinr", "rxlev", "power", "gain", "signal")
NO_SIGNALS = {"tx", "transmit", "battery", "motor", "noise", "loss", "pathloss", "antenna", "rc", "gps", "w", "mw"}
DECIBELS = {"db", "dbm", "dbfs", "dbw"}
FILLERS = DECIBELS | {"rx", "received", "measured", "strength", "level", "lte", "nr", "ss", "channel", "m", "deg"}
PEERS = {"user", "ue", "tx", "transmitter", "bs", "base", "station", "gnb", "enb", "cell", "tower", "node", "ground"}
PLACES = {"user_lat": LAT, "user_lon": LON, "user_alt_m": "alt|altitude", "user_height_m": "height"}


def _words(name: str) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.casefold())


def user_key(name: str, leave: Collection[str] = ()) -> str:
    """What tells one user from another in a name: 3 of ue_03, and nothing of tx."""
    kept = (word for word in _words(name) if word not in FILLERS | PEERS and word not in leave)
    return "_".join(word.lstrip("0") or "0" for word in kept)


def signal_columns(table: Table, taken: Collection[int], chosen: str | None) -> dict[str, int]:
    """By user. The only signal of a row is the user "". `chosen` is a name, a pattern or a kind of signal."""
    names = {column: name for column, name in enumerate(table.names) if column not in taken}
    if chosen:
        named = {c: n for c, n in names.items() if plain(n) == plain(chosen) or fnmatch(n.lower(), chosen.lower())}
        names = named or {column: name for column, name in names.items() if plain(chosen) in _words(name)}
        kinds = {chosen: names} if names else {}
    else:
        names = {column: name for column, name in names.items() if not NO_SIGNALS & {*_words(name)}}
        kinds = {}
        for column, name in names.items():
            if kind := next((kind for kind in SIGNALS if any(w.endswith(kind) for w in _words(name))), None):
                kinds.setdefault(kind, {})[column] = name
        kinds = kinds or {name: {column: name} for column, name in names.items() if DECIBELS & {*_words(name)}}
    if len(kinds) > 1:
        raise table.fault(table.header_line, f"{' or '.join(kinds)} could be the signal; set logs.signal_column")
    found = next(iter(kinds.values()), {})
    shared = set.intersection(*(set(_words(name)) for name in found.values())) if len(found) > 1 else set()
    users = {user_key(name, [*shared, *SIGNALS]): column for column, name in found.items()}
    if len(users) < len(found):
        raise table.fault(table.header_line, f"{', '.join(found.values())} name no users; set logs.signal_column")
    return users if len(users) != 1 or next(iter(users)).isdecimal() else {"": next(iter(found))}


def place_columns(table: Table, taken: Collection[int]) -> dict[str, dict[str, int]]:
    """By user, the columns of each of `PLACES`. Those of the user "" are of every row's own."""
    places: dict[str, dict[str, int]] = {}
    for column, name in enumerate(table.names):
        for role, pattern in PLACES.items():
            if column not in taken and (said := [word for word in _words(name) if re.fullmatch(pattern, word)]):
                if (key := user_key(name, [*said, "msl", "amsl", "agl"])) or PEERS & {*_words(name)}:
                    places.setdefault(key, {})[role] = column
                break
    return places
