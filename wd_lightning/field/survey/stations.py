"""Finding the users that stand in one place from flight to flight, and placing those whose place is not given."""

import math
from collections.abc import Collection

import numpy as np
import pandas as pd

from wd_lightning.field.survey.site import FIXED_M, USUAL_HEIGHT_M, spread_m
from wd_lightning.field.survey.soundings import PLACE, USER_PLACE, in_order

MAX_STATIONS = 32
APART_M = 0.05
"""Stations are told by their places, so those on one mast are set this far apart."""
SEARCHED = 15
"""Places along each side of the grid on which a transmitter is sought."""


def find_stations(soundings: pd.DataFrame, cells: Collection[str]) -> tuple[dict[str, np.ndarray], list[str]]:
    """Find the users that stay in one place, up to `MAX_STATIONS` of those that were heard most.

    A user with no position is placed by `locate`. One with a position must be there in two flights, if there are as
    many, unless it is one of the network's `cells`.

    Returns:
        Each station's x, y and height in metres, by its name, and the names of those whose place was estimated.
    """
    stations: dict[str, np.ndarray] = {}
    heard, estimated = soundings.dropna(subset="level_db"), []
    users = dict(list(heard.groupby("user", observed=True)))
    for user in sorted(in_order(users), key=lambda user: -len(users[user])):
        links, moved_m = users[user], spread_m(users[user])
        recurs = user in cells or links["flight"].nunique() >= min(2, heard["flight"].nunique())
        if len(stations) < MAX_STATIONS and np.isnan(moved_m):
            stations[user] = locate(links)
            estimated.append(user)
        elif len(stations) < MAX_STATIONS and recurs and moved_m <= FIXED_M:
            stations[user] = links[USER_PLACE].fillna({"user_z": USUAL_HEIGHT_M}).median().to_numpy()
    apart: dict[str, np.ndarray] = {}
    for user in in_order(stations):
        beside = sum(np.hypot(*(stations[other] - stations[user])[:2]) < APART_M for other in apart)
        apart[user] = stations[user] + [beside * APART_M, 0, 0]
    return apart, in_order(estimated)


def locate(links: pd.DataFrame) -> np.ndarray:
    """Estimate a transmitter's position from its signal, by least squares on a log-distance path-loss model.

    `links` has one user's flight, x, y, z and level_db. The result is (3,), in metres, at `USUAL_HEIGHT_M`. The search
    is on a grid, which is refined around its best point three times.
    """
    links = links[:: math.ceil(len(links) / 1000)]  # at most a thousand rows
    flown, flights = links[PLACE].to_numpy(), pd.get_dummies(links["flight"]).to_numpy(float)

    def within_flights(values: np.ndarray) -> np.ndarray:
        """Subtract each flight's mean, along the last axis."""
        return values - values @ (flights / flights.sum(0)) @ flights.T

    level = within_flights(links["level_db"].to_numpy())
    place, reach = np.r_[flown[:, :2].mean(0), USUAL_HEIGHT_M], np.ptp(flown[:, :2], axis=0).max()
    for _ in range(4):
        steps = np.linspace(-reach, reach, SEARCHED)
        tried = place + np.stack(np.meshgrid(steps, steps, [0]), -1).reshape(-1, 3)
        # level = offset(flight) − slope · loss + noise, with loss = log(1 + distance) and slope > 0. With both centred
        # in each flight, the squared error is least where ⟨loss, level⟩ / ‖loss‖ is most negative.
        distance_m = np.linalg.norm(flown - tried[:, None], axis=-1)
        loss = within_flights(np.log1p(distance_m))
        correlation = loss @ level / (np.linalg.norm(loss, axis=1) + 1e-9)
        place, reach = tried[correlation.argmin()], 3 * reach / SEARCHED
    return place
