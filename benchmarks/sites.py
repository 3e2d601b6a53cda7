"""Radio maps of real sites, leaving out each flight in turn: `python benchmarks/sites.py FOLDER...`.

A folder has a site's logs, with the columns time, lat, lon, alt_m and a signal, and transmitter.csv with lat, lon and
alt_m. Errors are root mean squares in dB, pooled over the flights, on rows above 15 m.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and torch load

import sys
import tempfile
import warnings
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import solve, solve_triangular
from scipy.spatial.distance import cdist
from sklearn.ensemble import HistGradientBoostingRegressor
from tabulate import tabulate

import wd_lightning as wd
from wd_lightning.formats.projection import LocalMap

KRIGING_M, NUGGET, AHEAD_ROWS = 60, 2, 20
ONLINE = "kriging and an online process"
"""It gets the best of eight settings at each site, in hindsight."""


def offsets(log, transmitter):
    east, north = LocalMap((transmitter["lat"], transmitter["lon"])).metres(log["lat"], log["lon"])
    return np.column_stack([east, north, log["alt_m"] - transmitter["alt_m"]])


def covariance(a, b):
    return np.exp(-cdist(a, b) / KRIGING_M)


def online(places, residuals, origins, level, nugget):
    """Each from the residuals so far. `level` is the variance of an offset on all of them. Both are in sills."""
    root = np.linalg.cholesky(level + covariance(places, places) + nugget * np.eye(len(places)))
    innovations = solve_triangular(root, residuals, lower=True)
    return np.array([root[now + AHEAD_ROWS, : now + 1] @ innovations[: now + 1] for now in origins])


def peers(known, signal, asked, measured, origins):
    def features(at):
        ground_m = np.hypot(at[:, 0], at[:, 1])
        return np.column_stack(
            [at, np.hypot(ground_m, at[:, 2]), np.arctan2(at[:, 2], ground_m), np.arctan2(*at.T[:2])]
        )

    line = np.polynomial.Polynomial.fit(np.log(features(known)[:, 3]), signal, 1)
    trend, later = (line(np.log(features(at)[:, 3])) for at in (known, asked))
    weights = solve(covariance(known, known) + NUGGET * np.eye(len(known)), signal - trend, assume_a="pos")
    kriging = later + covariance(asked, known) @ weights
    trees = HistGradientBoostingRegressor(max_depth=4, min_samples_leaf=60).fit(features(known), signal)
    maps = {"log-distance": later, "trees": trees.predict(features(asked)), "kriging": kriging}
    forecasts = {"last value": measured[origins]}
    for setting in product((0, 1), (2, 8, 32, 128)):
        forecasts[ONLINE, setting] = kriging[origins + AHEAD_ROWS] + online(
            asked, measured - kriging, origins, *setting
        )
    return maps, forecasts


def fold(folder, left_out, logs):
    """The errors of each method on one flight, and whether our interval held each measurement."""
    transmitter = pd.read_csv(folder / "transmitter.csv").iloc[0]
    flown = {path: (log := pd.read_csv(path))[log["alt_m"] > 15] for path in logs}
    test, known = flown.pop(left_out), pd.concat(flown.values())
    measured, origins = test.iloc[:, -1].to_numpy(), np.arange(29, len(test) - AHEAD_ROWS, 10)
    places = offsets(known, transmitter), known.iloc[:, -1].to_numpy(), offsets(test, transmitter)
    maps, forecasts = peers(*places, measured, origins)
    with tempfile.TemporaryDirectory() as run, warnings.catch_warnings(action="ignore"):
        # A station's map is fitted before the first round, so the rounds are skipped.
        site = {"scenario.users.file": folder / "transmitter.csv", "logging": {"progress": False, "images": False}}
        wd.fit(site, logs=list(flown), steps=1, run_dir=run)
        model, scored = wd.load_model(run), wd.evaluate(run, logs=[left_out])
    maps["ours"], std_db = (values[:, 0] for values in model.forecast(test[["lat", "lon", "alt_m"]]))
    maps["ours, with the route's headings"] = model.forecast(test.iloc[:, :-1])[0][:, 0]
    ahead = scored.forecast["model"] - scored.forecast["level_db"]
    errors = {("map", name): guess - measured for name, guess in maps.items()}
    errors |= {("20 s ahead", name): guess - measured[origins + AHEAD_ROWS] for name, guess in forecasts.items()}
    inside = {"map": abs(errors["map", "ours"]) <= 1.645 * std_db}
    inside["20 s ahead"] = ahead.abs() <= 1.645 * scored.forecast["std_db"]
    return errors | {("20 s ahead", "ours"): ahead}, inside


if __name__ == "__main__":
    table = {}
    for folder in map(Path, sys.argv[1:]):
        logs = sorted(set(folder.glob("*.csv")) - {folder / "transmitter.csv"})
        errors, inside = zip(*(fold(folder, left_out, logs) for left_out in logs), strict=True)
        pooled = {}
        for task, name in errors[0]:
            rms = np.sqrt(np.mean(np.concatenate([each[task, name] for each in errors]) ** 2))
            key = task, name if isinstance(name, str) else ONLINE
            pooled[key] = min(rms, pooled.get(key, rms))
        for key, rms in pooled.items():
            table.setdefault(key, []).append(rms)
        for task in inside[0]:
            share = np.concatenate([each[task] for each in inside]).mean()
            table.setdefault((task, "% inside our 90% interval"), []).append(100 * share)
    rows = [[*key, *values] for key, values in table.items()]
    print(tabulate(rows, ["", "", *(Path(name).name for name in sys.argv[1:])], "github", floatfmt=".2f"))
