"""A checkpoint's world model, asked about the signal along a route on Earth."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.radio_map import RadioMap
from wd_lightning.agent.models.belief.terms.kriging import Process
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import Settings
from wd_lightning.devices import computing
from wd_lightning.errors import UserError, first_of
from wd_lightning.field.survey import heights
from wd_lightning.field.survey.episodes import on_lattice, stepped
from wd_lightning.field.survey.local_frame import on_map
from wd_lightning.field.survey.mapping import as_soundings
from wd_lightning.field.survey.site import Site
from wd_lightning.field.survey.soundings import (
    PLACE,
    USER_PLACE,
    VELOCITY,
    in_order,
    renamed,
    ticks_of,
    with_velocity,
)
from wd_lightning.files import expand
from wd_lightning.formats.logs import Log, read_log
from wd_lightning.formats.logs.names import fullest_names, parts_of
from wd_lightning.formats.times import DAY_S

READING = ("logs.", "scenario.users.", "scenario.origin_deg")
"""The settings that say how to read a log."""
TICK_S = 1e-3
"""Times this close are the same."""
FURTHEST = 10
"""In sides of the area, from its middle."""
HISTORY_SOUNDINGS = 600
"""A longer flight's seconds are averaged, so that there are at most this many."""


class SiteModel:
    """Reads routes and logs onto the site's map, and predicts their signals in the logs' own dB."""

    def __init__(self, model: RadioMap, site: Site, settings: Settings) -> None:
        self.model, self.site, self.settings, self.scenario = model, site, settings, settings.scenario
        self.processes: dict[int, Process] = {}

    @classmethod
    def of(cls, saved: Checkpoint, settings: Settings) -> "SiteModel":
        """That of a lone UAV's checkpoint, whose logs are read by these settings."""
        model = saved.radio_map_of(saved.policy())
        if saved.task.vehicles > 1:
            raise UserError(f"{saved.path}: the model forecasts one UAV's flight, and not a fleet's")
        if not (saved.site and saved.site.stations) or saved.site.crowd:  # stations are mapped before the first step
            saved.warn_if_untrained()
        if model.stations and (plugin := first_of(term for term in settings.model.terms if ":" in term)):
            warnings.warn(
                f"model.terms: a station's signal is forecast by its own map alone, without {plugin}", stacklevel=1
            )
        return cls(model, saved.site_of(settings), settings)

    def users(self, route: Any, history: Any = None) -> list[str]:
        """The users that `forecast` has columns for, in their order."""
        return self._users(*self._read(route, history))

    def forecast(self, route: Any, history: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation in dB, (rows, users) each. `LoadedModel.forecast` has the details."""
        planned, flown = self._read(route, history)
        users, track = self._users(planned, flown), planned.drop_duplicates("row")
        if len(flown) and track["time_s"].isna().any():
            raise UserError("route: needs a time in each row, to be forecast from a history")
        if flown["time_s"].max() - track["time_s"].min() > DAY_S / 2 and flown["time_s"].max() < DAY_S:
            planned["time_s"] += DAY_S  # times of day, on either side of midnight
        if planned["time_s"].max() < flown["time_s"].min():
            raise UserError("route: is earlier than the history; both must be on one clock")
        known = pd.concat([flown.assign(row=-1), planned], ignore_index=True).astype({"user": object})
        if known["time_s"].notna().all():
            known = with_velocity(known.sort_values("time_s", kind="stable"))
        track = known[known["row"] >= 0].drop_duplicates("row").sort_values("row")
        asked = pd.concat([self._links(track, known, user) for user in users])
        links = pd.concat([known[known["row"] < 0], asked], ignore_index=True).assign(flight=0)
        links = self.site.placing(links.reindex(columns=links.columns.union(VELOCITY)))
        asked = links[links["row"] >= 0]
        if (user := first_of(asked["user"][asked["user_x"].isna()])) is not None:
            stations = ", ".join(self.site.stations) or "none"
            raise UserError(f"user {user} needs user_lat and user_lon, as it is not among the stations: {stations}")
        predicted = self.predict(asked, links[links["row"] < 0], asked["time_s"].fillna(0).to_numpy() - 2 * TICK_S)
        mean_db, std_db = (values.reshape(len(users), -1).T for values in predicted)
        return mean_db, std_db

    def observations(self, history: Any) -> np.ndarray:
        """A flight's log, as the agent would have observed it at each step."""
        flown, layout = self._read(history, history)[1], self.model.layout
        if layout.structure.user_values:
            raise UserError("history: a log lacks the users' values that this agent observes; give observations")
        if layout.structure.mask_size or layout.structure.status_size > layout.structure.signal_inputs:
            raise UserError("history: a log lacks the battery and the mask that this agent observes; give observations")
        if (flown := self.site.placing(flown).dropna(subset="user_x")).empty:
            raise UserError("history: no row is in the air, with a signal of a user whose place is known")
        return layout.join_row(self._vehicle(*stepped(flown, self.scenario)[:3])).numpy()

    def _vehicle(self, own: np.ndarray, users: np.ndarray, signals: np.ndarray) -> Observation:
        """Status that the logs do not have, such as the battery or the users' values, does not bear on a signal."""
        padded = np.pad(own, ((0, 0), (0, len(self.model.layout.low) - own.shape[1])))
        allowed = np.ones((len(own), self.model.layout.structure.mask_size))
        seen = Observation(*(torch.tensor(part, dtype=torch.float32) for part in (padded, users, signals, allowed)))
        if user_values := self.model.layout.structure.user_values:
            seen = seen._replace(values=torch.zeros(*seen.signals.shape, user_values))
        return seen

    def soundings(self, log: Log, whole: bool = False) -> pd.DataFrame:
        """Only a `whole` flight can show the ground: in a part of one, a hover would pass for it."""
        site, scenario, given_m = self.site, self.scenario, self.settings.logs.ground_m
        if site.sample is not None and not (scenario.users.file and Path(scenario.users.file).is_file()):
            scenario = scenario.model_copy(update={"users": type(scenario.users)()})  # the stations are known
        parts = []
        for part in heights.by_take_off(log):
            if whole:
                datum = heights.datum_of(part, heights.take_off_in(part), given_m, site.heights, site.map)
            else:
                datum = heights.datum_of_part(part, given_m, site.heights, site.map)
            parts.append(on_map(part, site.map, datum, scenario))
        soundings, side_m = pd.concat(parts).sort_index(), scenario.grid_size * scenario.cell_m
        far = (soundings[["x", "y"]] - side_m / 2).abs().max(axis=1) > FURTHEST * side_m
        if far.any():
            problem = f"the fix is far from the run's area, whose corner is {site.origin_deg}"
            raise log.fault(soundings["line"][far].iloc[0], problem)
        return soundings.assign(user=renamed(soundings["user"], self._stations_in(log, soundings)))

    def _stations_in(self, log: Log, soundings: pd.DataFrame) -> dict[str, str]:
        """The run's name for each of the log's users that is a station. One that the log places goes by its place."""
        placed, found = set(soundings["user"][soundings["user_x"].notna()].unique()), {}
        for user in soundings["user"].dropna().unique():
            by_column = self.site.station_named(log.named_by[user]) if user in log.named_by else None
            station = by_column or self.site.station_named(user)
            if station is not None and (user not in placed or parts_of(user) or parts_of(station)):
                found[user] = station
        fullest = {user for user, full in fullest_names(found).items() if user == full}
        for station in set(found.values()):
            if len(alike := in_order(user for user in fullest if found[user] == station)) > 1:
                problem = f"the run's logs did not tell {' and '.join(alike[:5])} apart, so they count as one station"
                warnings.warn(f"{log.source}: {problem}", stacklevel=1)
        return {user: station for user, station in found.items() if station}

    def of_known_users(self, soundings: pd.DataFrame, source: str) -> pd.DataFrame:
        """With no user in the rows of one that is neither a station nor placed, as a cell that is new to the run."""
        placed = set(soundings["user"][soundings["user_x"].notna()].unique())
        named = in_order(soundings["user"].dropna().unique())
        unknown = [user for user in named if user and user not in placed and self.site.station_named(user) is None]
        if not unknown or not self.site.stations:
            return soundings
        lost = soundings["user"].isin(unknown)
        problem = f"user {', '.join(unknown[:5])} is not one of the run's, and has no position"
        stations = ", ".join(self.site.stations)
        warnings.warn(
            f"{source}: {problem}; {lost.sum():,} rows are left out. The stations are {stations}", stacklevel=1
        )
        return soundings.assign(user=soundings["user"].cat.remove_categories(unknown))

    def _read(self, route: Any, history: Any) -> tuple[pd.DataFrame, pd.DataFrame]:
        def read(source: Any, name: str) -> pd.DataFrame:
            if not isinstance(source, pd.DataFrame | str | Path):
                raise UserError(f"{name}: should be a DataFrame or a file, not a {type(source).__name__}")
            source = source if isinstance(source, pd.DataFrame) else expand(source)
            log = read_log(source, self.settings.logs, name, route=name == "route")
            return self.of_known_users(self.soundings(log), name).assign(flight=0)

        planned = read(route, "route")
        if history is None or (isinstance(history, pd.DataFrame) and history.empty):
            return planned, planned[:0]
        flown = read(history, "history")
        return planned, flown[flown["z"] > self.site.floor_m].dropna(subset=["x", "user"])

    def _users(self, planned: pd.DataFrame, flown: pd.DataFrame) -> list[str]:
        stations = list(self.site.stations)
        for links in (planned, flown):
            placed = links["user"][links["user_x"].notna() | (links["user"] != "")].dropna()
            if (named := in_order(placed)) and not set(named) <= set(stations):
                return named
        if not stations:
            raise UserError("route: the site has no stations, so the route or the history must say where users are")
        return stations

    @staticmethod
    def _links(track: pd.DataFrame, known: pd.DataFrame, user: str) -> pd.DataFrame:
        """To a user where the row has it, or else where it was at that time."""
        links = track.drop(columns=USER_PLACE).assign(user=user, level_db=np.nan)
        seen = known[(known["user"] == user) & known["user_x"].notna()]
        links = links.join(seen.drop_duplicates("row").set_index("row")[USER_PLACE], "row")
        if seen.empty:
            return links
        for axis in USER_PLACE:
            between = np.interp(links["time_s"].fillna(0), seen["time_s"].fillna(0), seen[axis])
            links[axis] = links[axis].fillna(pd.Series(between, links.index))
        return links

    def expected_signal(
        self, station: int, user_m: Sequence[float] | np.ndarray, places_m: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of a measurement before a flight, (places,) each, in dB.

        Args:
            station: The user's number among the stations, or −1 if it is none of them.
            user_m: Its x, y and height.
            places_m: (places, 3), the vehicle's x, y and height above home.
        """
        user = {"station": station, **dict(zip(USER_PLACE, user_m, strict=True))}
        unknown = dict.fromkeys([*VELOCITY, "level_db"], np.nan)
        asked = pd.DataFrame(places_m, columns=PLACE).assign(flight=0, time_s=0.0, **user, **unknown)
        return self.predict(asked, asked[:0], np.zeros(len(asked)))

    @torch.no_grad()
    def predict(self, asked: pd.DataFrame, flown: pd.DataFrame, until_s: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the standard deviation of a measurement of each `asked` link, (links,) each, in dB.

        Each is given the `flown` soundings of one flight, up to its own time in `until_s`, (links,).

        A link to a station is forecast by that station's own map alone, which has learned all that its logs show. The
        other `model.terms`, a plug-in's among them, enter only the links to users who are not stations.
        """
        mean, variance = np.full((2, len(asked)), np.nan)
        began_s = np.nan_to_num(flown["time_s"].min() if len(flown) else asked["time_s"].min())
        asked = asked.fillna({"time_s": began_s})
        station = asked["station"].clip(lower=-1).where(asked[PLACE].notna().all(axis=1))
        with computing(1):
            for number in station.dropna().astype(int).unique():
                rows = (station == number).to_numpy()
                if number < 0 or not self.model.stations:
                    mean[rows], variance[rows] = self._roaming(asked[rows], flown, until_s[rows], began_s)
                else:
                    heard = flown[flown["station"] == number].dropna(subset="level_db")
                    mean[rows], variance[rows] = self._station(number, asked[rows], heard, until_s[rows], began_s)
        return mean, np.sqrt(variance + self.site.jitter_db**2)

    def _station(self, number: int, asked: pd.DataFrame, heard: pd.DataFrame, until_s: Any, began_s: float) -> Any:
        stations = self.model.stations
        assert stations
        if number not in self.processes:
            self.processes[number] = stations.process(number)
        width_s = max(1, int(np.ceil(heard["time_s"].round().nunique() / HISTORY_SOUNDINGS)))
        flown, ends_s = as_soundings(heard, began_s, width_s)
        given = torch.tensor(ends_s.searchsorted(until_s + TICK_S, "right"))
        return stations.forecast(number, self.processes[number], as_soundings(asked, began_s)[0], flown, given)

    def _roaming(self, asked: pd.DataFrame, flown: pd.DataFrame, until_s: Any, began_s: float) -> Any:
        scenario, flown = self.scenario, flown.dropna(subset="user_x")
        own = on_lattice(asked[PLACE].to_numpy(), scenario)
        links = self._vehicle(own, asked[USER_PLACE[:2]].to_numpy()[:, None] / scenario.cell_m, own[:, :1])
        steps, given = links, np.zeros(len(asked), int)
        if len(flown):
            steps = self._vehicle(*stepped(flown, scenario)[:3])
            ticks = ticks_of(flown, scenario.step_s)
            ends_s = flown["time_s"].groupby(ticks).max().reindex(range(len(steps.own))).ffill().to_numpy()
            given = ends_s.searchsorted(until_s + TICK_S, "right")
        time = torch.tensor((asked["time_s"].to_numpy() - began_s) / scenario.step_s, dtype=torch.float32)
        return self.model.forecast(steps, links, time, torch.tensor(given))
