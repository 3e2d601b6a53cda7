"""The outage that `plan` expects on real flights, and that they measured: `python benchmarks/outage.py FOLDER...`.

The folders are those of sites.py. Each flight is left out in turn, and its rows above 15 m are taken as a route. The
threshold is the level under which a tenth of the other flights' signals lie, unless a row says otherwise.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and torch load

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

import wd_lightning as wd
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.settings import settings_with
from wd_lightning.field.missions.link_map import AT_RISK, LinkMap

USUAL_SHARE, OTHER_SHARES = 0.1, (0.02, 0.3)
BANDS = (0, 0.02, AT_RISK, 0.3, 1)


def fold(folder, left_out, logs):
    """For each row of one flight: the chance of outage, whether it is at risk, and whether the link was lost."""
    flown = {path: (log := pd.read_csv(path))[log["alt_m"] > 15] for path in logs}
    test = flown.pop(left_out)
    thresholds_db = pd.concat(flown.values()).iloc[:, -1].quantile([USUAL_SHARE, *OTHER_SHARES])
    with tempfile.TemporaryDirectory() as run, warnings.catch_warnings(action="ignore"):
        # A station's map is fitted before the first round, so the rounds are skipped.
        site = {"scenario.users.file": folder / "transmitter.csv", "logging": {"progress": False, "images": False}}
        wd.fit(site, logs=list(flown), steps=1, run_dir=run)
        saved = Checkpoint(run)
        places_m, rows = np.column_stack([*saved.site.map.metres(test["lat"], test["lon"]), test["alt_m"]]), []
        for share, threshold_db in thresholds_db.items():
            settings = settings_with(saved, [{"logs.hole_db": threshold_db}])
            outage, lost = LinkMap(saved, settings).outage(places_m), test.iloc[:, -1].to_numpy() < threshold_db
            rows.append(
                pd.DataFrame({"share": share, "chance": outage.chance, "at_risk": outage.at_risk, "lost": lost})
            )
    return pd.concat(rows).assign(flight=left_out.stem)


def side_by_side(rows):
    return f"{100 * rows['chance'].mean():.1f} / {100 * rows['lost'].mean():.1f}"


def scores(every):
    rows = every[every["share"] == USUAL_SHARE]
    by_flight = 100 * rows.groupby("flight")[["chance", "lost"]].mean()
    brier, constant = (((guess - rows["lost"].astype(float)) ** 2).mean() for guess in (rows["chance"], USUAL_SHARE))
    found = {
        "Outage, expected / measured, %": side_by_side(rows),
        "On each flight": ", ".join(f"{a:.0f} / {b:.0f}" for a, b in by_flight.to_numpy()),
        "Brier score: ours / a constant tenth": f"{brier:.3f} / {constant:.3f}",
        "Share of the way that is named as at risk, %": f"{100 * rows['at_risk'].mean():.0f}",
        "Share of the measured outage that lies there, %": f"{100 * rows['at_risk'][rows['lost']].mean():.0f}",
    }
    for band, part in rows.groupby(pd.cut(rows["chance"], BANDS, include_lowest=True), observed=False):
        found[f"Where the chance is {max(0, 100 * band.left):.0f} to {100 * band.right:.0f}%"] = side_by_side(part)
    for share in OTHER_SHARES:
        found[f"With {share:.0%} of the signals under the threshold"] = side_by_side(every[every["share"] == share])
    return found


if __name__ == "__main__":
    table = {}
    for folder in map(Path, sys.argv[1:]):
        logs = sorted(set(folder.glob("*.csv")) - {folder / "transmitter.csv"})
        table[folder.name] = scores(pd.concat([fold(folder, left_out, logs) for left_out in logs], ignore_index=True))
    print(tabulate(pd.DataFrame(table), "keys", "github", disable_numparse=True))
