"""Where the logs' radio listened, and where it heard nothing. A map of the signal has learned only what was heard."""

import pandas as pd

from wd_lightning.field.survey.ground import MOST_PLACES, SPACING_M
from wd_lightning.field.survey.soundings import PLACE

LEAST_SILENCE_S, MISSED_READINGS = 5.0, 3
"""The link counts as lost when no signal comes for so long, and for so many of the flight's usual intervals."""


def listened_places(links: pd.DataFrame) -> pd.DataFrame:
    """Return a place in each cube of 10 m that has a row of the logs, in no order of time.

    `links` has the columns flight, time_s, x, y, z and level_db, which is NaN where a row has no signal. The result has
    x, y and z in metres, and `silent`, the share of the moments there at which the link to every station was lost.
    """
    links = links.assign(heard_s=links["time_s"].where(links["level_db"].notna()))
    moments = links.groupby(["flight", "time_s"])[[*PLACE, "heard_s"]].mean().reset_index()
    # A flight that heard nothing at all may have had its radio off.
    moments = moments[moments.groupby("flight")["heard_s"].transform("count") > 1]

    flights, heard = moments.groupby("flight"), moments.dropna(subset="heard_s")
    usual_s = heard.groupby("flight")["heard_s"].diff().groupby(heard["flight"]).median()
    since_s = flights["heard_s"].ffill().fillna(flights["time_s"].transform("min"))
    until_s = flights["heard_s"].bfill().fillna(flights["time_s"].transform("max"))
    longest_s = (MISSED_READINGS * moments["flight"].map(usual_s)).clip(lower=LEAST_SILENCE_S)
    moments = moments[PLACE].assign(silent=until_s - since_s > longest_s)

    places = _mean_in_cubes(moments, side_m := SPACING_M)
    while len(places) > MOST_PLACES:
        places = _mean_in_cubes(moments, side_m := 2 * side_m)
    return places.round(2)


def _mean_in_cubes(moments: pd.DataFrame, side_m: float) -> pd.DataFrame:
    return moments.groupby([(moments[axis] // side_m).to_numpy() for axis in PLACE]).mean().reset_index(drop=True)
