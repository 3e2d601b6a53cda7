"""Soundings in the terms of the stations' Gaussian processes."""

import numpy as np
import pandas as pd
import torch

from wd_lightning.agent.models.belief.terms.kriging import Soundings, heading_features
from wd_lightning.agent.models.belief.terms.stations import Stations, most_soundings
from wd_lightning.config.scenario import Scenario
from wd_lightning.field.survey.soundings import PLACE, USER_PLACE, VELOCITY, averaged
from wd_lightning.field.survey.survey import Survey

_SINGLE = ("time_s", "flight", "count", "level_db")
WIDEST_MEAN_S = 6
"""A mean over longer would blur the map, so of longer logs an even sample of such means is kept."""


def as_soundings(links: pd.DataFrame, began_s: float | None = None, width_s: int = 0) -> tuple[Soundings, np.ndarray]:
    """One station's links, or their means over `width_s`; and the last time in each. Times count from `began_s`."""
    offset_m = torch.tensor(links[PLACE].to_numpy() - links[USER_PLACE].to_numpy(), dtype=torch.float32)
    heading = heading_features(offset_m, torch.tensor(links[VELOCITY].to_numpy(), dtype=torch.float32))
    table = pd.DataFrame(torch.cat([offset_m, heading], 1).numpy(), links.index)
    values, began = list(table.columns), links.groupby("flight")["time_s"].transform("min")
    table = table.join(links[["flight", "time_s", "level_db"]]).assign(user=0, count=1, until_s=links["time_s"])
    table["time_s"] -= began if began_s is None else began_s
    if width_s:
        table = averaged(table.drop(columns=["count", "until_s"]), width_s)
        table["until_s"] += began_s or 0
    parts = (table[names].to_numpy(np.float32) for names in (values[:3], values[3:], *_SINGLE))
    return Soundings(*map(torch.tensor, parts)), table["until_s"].to_numpy()


def map_stations(stations: Stations, survey: Survey, scenario: Scenario) -> None:
    """Fit each station's Gaussian process to its links in the survey, or to an even sample of a long one's."""
    most, seconds, kept = most_soundings(len(survey.site.stations)), [], []
    heard = survey.soundings.dropna(subset="level_db").fillna(dict.fromkeys(VELOCITY, 0.0))
    for _, links in heard[heard["station"] >= 0].groupby("station"):
        means, _ = as_soundings(links, width_s=min(WIDEST_MEAN_S, -(-len(links) // most)))
        seconds.append(as_soundings(links)[0])
        kept.append(means.thinned(most))
    flight, places_m = scenario.flight, torch.tensor(list(survey.site.stations.values()))
    levels_m = torch.tensor(flight.altitudes_m)
    stations.fit_logs(seconds, kept, places_m, scenario.cell_m, levels_m)
