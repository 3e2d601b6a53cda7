"""A site whose signal is known: a mast with a two-lobed antenna, heard with each flight's own offset."""

import numpy as np
import pandas as pd

from wd_lightning.formats.projection import LocalMap

MAP = LocalMap((-33.9, 151.2))
MAST = np.array([120.0, 90.0, 10.0])
MAST_DEG = tuple(MAP.degrees(*MAST[:2]))
NOISE_DB = 1.5


def signal_db(places):
    east, north, _ = (offsets := places - MAST).T
    return -40 - 22 * np.log10(np.linalg.norm(offsets, axis=1)) + 8 * np.cos(2 * np.arctan2(north, east))


def flight(seed, offset_db=0.0, seconds=200, height_m=40.0):
    """A row a second: 8 s on the ground at (10, 10), a climb, and then between random places at about 5 m/s."""
    generator = np.random.default_rng(seed)
    corners = np.vstack([[10, 10], generator.uniform(0, 200, (seconds // 5, 2))])
    reached_s = 16 + np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()] / 5
    time = np.arange(seconds)
    axes = [np.interp(time, reached_s, axis) for axis in corners.T]
    places = np.column_stack([*axes, np.interp(time, [8, 16], [0, height_m])])
    lat, lon = MAP.degrees(*axes).round(8)
    level = signal_db(places) + offset_db + NOISE_DB * generator.standard_normal(seconds)
    return pd.DataFrame({"time": time, "lat": lat, "lon": lon, "alt_m": places[:, 2], "rsrp_dbm": level.round(2)})


def places_of(log):
    return np.column_stack([*MAP.metres(log["lat"], log["lon"]), log["alt_m"]])
