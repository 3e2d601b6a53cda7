"""What a checkpoint knows of the place where it flies."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from wd_lightning.config.scenario import Scenario
from wd_lightning.field.survey.heights import Home
from wd_lightning.field.survey.soundings import USER_PLACE
from wd_lightning.formats.logs.names import SIGNALS, only_match, parts_of, user_key
from wd_lightning.formats.projection import Degrees, LocalMap
from wd_lightning.formats.users import origin_of

FIXED_M = 10.0
"""A user stays in one place if nine in ten of its positions are this close to their median."""
NAMESAKE_M = 50.0
"""A user with a station's name is that station, unless it stands further from it than this."""
USUAL_HEIGHT_M = 1.5
TABLES = ("sample", "flown", "listened")


@dataclass(frozen=True)
class Site:
    """The place where a run flies: its origin, its stations, and what its logs showed.

    Positions are metres east and north of the origin, and heights are above home. A simulated site has only an origin.
    """

    origin_deg: Degrees
    """The area's south-west corner."""
    ground_m: float | None = None
    """The altitude that its logs give on the ground."""
    floor_m: float = 0.0
    """Rows no higher than this count as on the ground."""
    jitter_db: float = 0.0
    """The deviation of a measurement about its second's mean."""
    stations: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """The users that stand in one place from flight to flight, and their x, y and height."""
    estimated: tuple[str, ...] = ()
    """Those of them whose place was found from their signals."""
    crowd: dict[str, tuple[float, float, float]] = field(default_factory=dict)
    """The other users, where the last flight left them."""
    sample: pd.DataFrame | None = None
    """Some of the soundings, for the baselines and to show where flights have been."""
    digests: tuple[str, ...] = ()
    """Each log's SHA-256."""
    flown: pd.DataFrame | None = None
    """Where the flights have been, and how low, as `ground.flown_places` gives it. Missions keep near these places."""
    masts: tuple[tuple[float, float, float], ...] = ()
    """x, y and the top's height above home, of the transmitters that stand still. A height that is not known is NaN."""
    height_doubt: str | None = None
    """Why the logs' heights may not be above home, as a clause. A mission then needs its altitude from the user."""
    home: tuple[float, float, float] | None = None
    """The take-off point that heights are measured from, if the logs give its altitude above the sea: x, y and that."""
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The names of the logs' columns that were taken for each role, such as "signal" and "user"."""
    listened: pd.DataFrame | None = None
    """Where the logs have rows, and where the link to the stations was lost, as `hearing.listened_places` gives it."""

    @property
    def heights(self) -> Home:
        """The reference that another log's altitudes are converted to."""
        return Home(self.ground_m, self.home)

    @cached_property
    def map(self) -> LocalMap:
        """The projection between degrees and the site's metres."""
        return LocalMap(self.origin_deg)

    def describe(self) -> dict[str, Any]:
        """Return the site as plain Python values, for a checkpoint."""
        parts = {part.name: getattr(self, part.name) for part in fields(self)}
        return parts | {name: parts[name].to_dict("list") for name in TABLES if parts[name] is not None}

    @classmethod
    def rebuild(cls, description: Mapping[str, Any]) -> "Site":
        """Make the site that `describe` has described."""
        return cls(
            **{**description, **{name: pd.DataFrame(description[name]) for name in TABLES if description.get(name)}}
        )

    def station_named(self, name: str) -> str | None:
        """Return the station that goes by a name, if just one does.

        Station 2 is also snr_2, ue2 and 2.0. Cell "pci=101 carrier=6300" is also 101, and the other way round. A lone
        station with no name goes by any.
        """
        if name in self.stations or (len(self.stations) == 1 and "" in (name, *self.stations)):
            return name if name in self.stations else next(iter(self.stations))
        if parts_of(name):
            return only_match(name, self.stations)
        key = user_key(name, SIGNALS)
        found = only_match(name, self.stations) or only_match(key, self.stations)
        if found is None and key and key in (user_key(column, SIGNALS) for column in self.columns.get("signal", ())):
            # The user of snr_mast1 is named 1, if all the signals' columns have the word mast.
            within = [known for known in self.stations if set(known.split("_")) <= set(key.split("_"))]
            return within[0] if len(within) == 1 else None
        return found

    def station_of(self, name: str | None, place: np.ndarray, still: bool = True) -> str | None:
        """Return the name of the station that a user is, or None.

        A user is a station by its name, unless it stands elsewhere; or else by its place.

        Args:
            name: The user's name, if it has one.
            place: Its x and y in metres, then any height. They are NaN if not known.
            still: Whether it stays in one place. One that moves is no station.
        """
        apart_m = {known: float(np.hypot(*(place[:2] - at[:2]))) for known, at in self.stations.items()}
        known = self.station_named(name) if name is not None else None
        if known is not None and still and (known in self.estimated or not apart_m[known] > NAMESAKE_M):
            return known
        near = [known for known in apart_m if still and apart_m[known] <= FIXED_M]
        if not near and self.sample is not None and self.stations and not self.crowd and not np.isnan(place[0]):
            doubt = "the run has learned of its stations alone, so its signal is a rough guess"
            warnings.warn(f"{f'user {name}' if name else 'a user'} is at no station's place; {doubt}", stacklevel=1)
        return min(near, key=apart_m.__getitem__, default=None)

    def placing(self, soundings: pd.DataFrame) -> pd.DataFrame:
        """Add to the soundings each link's `station`, as its number or −1, and fill in the users' positions."""
        places = soundings.groupby(["flight", "user"], observed=True)[USER_PLACE]
        soundings = soundings.assign(station=-1, **places.ffill().fillna(places.bfill()))
        for (_, user), links in soundings.groupby(["flight", "user"], observed=True):
            still = not spread_m(links) > FIXED_M or user in self.stations
            name = self.station_of(str(user), links[USER_PLACE].mean().to_numpy(), still)
            if name is not None:
                soundings.loc[links.index, USER_PLACE] = self.stations[name]
                soundings.loc[links.index, "station"] = list(self.stations).index(name)
        return soundings.fillna({"user_z": USUAL_HEIGHT_M})


def simulated_site(scenario: Scenario) -> Site | None:
    """Return a scenario's site, or None if it has neither an origin nor users in degrees to be centred on."""
    return Site(origin_deg) if (origin_deg := origin_of(scenario)) else None


def spread_m(links: pd.DataFrame) -> float:
    """Return the radius about their median that holds 90% of one user's (user_x, user_y), or NaN if it has none."""
    places = links[USER_PLACE[:2]].dropna().to_numpy()
    return float(np.quantile(np.hypot(*(places - np.median(places, 0)).T), 0.9)) if len(places) else np.nan
