"""The search behind the fair PPO's settings: `python benchmarks/ppo_search.py [CANDIDATE...]`.

Its seeds and its scored episodes are not those of any reported figure. The results are kept in ppo_search.csv.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and torch load

import sys
from pathlib import Path

import pandas as pd
from peers import uav_peer

RECORD = Path(__file__).with_suffix(".csv")
CANDIDATES = {
    "base": {},
    "quick": {"learning_rate": 1e-3, "n_steps": 64},
    "short": {"gamma": 0.7, "learning_rate": 1e-3},
    "short_quick": {"gamma": 0.7, "learning_rate": 1e-3, "n_steps": 32},
    "long": {"gamma": 0.96, "gae_lambda": 0.9},
    "memory": {"moves": 16},
    "each_gain": {"users": "gains"},
    "lean": {"users": "mean"},
    "lean_quick": {"users": "mean", "learning_rate": 1e-3, "n_steps": 64},
    "lean_annealed": {"users": "mean", "learning_rate": lambda left: 1e-3 * left},
    "lean_long": {"users": "mean", "gamma": 0.96, "gae_lambda": 0.9, "learning_rate": 1e-3},
}
TRIED = {
    "default": ("base", "quick", "short", "short_quick", "lean", "lean_quick", "lean_annealed"),
    "noisy": ("base", "quick", "short", "long", "memory", "lean", "lean_annealed"),
    "turbulent": ("base", "short", "long", "lean_annealed"),
    "city": ("base", "quick", "long", "lean_long"),
    "storm_front": ("base", "short", "each_gain", "lean_annealed"),
}
MARKS = (100, 200, 300, 500, 1000)


def best(scenario):
    """The candidate with the highest mean score in the search, which rewards both speed and level."""
    record = pd.read_csv(RECORD).query("scenario == @scenario")
    return CANDIDATES[record.groupby("candidate")["gap_closed"].mean().idxmax()]


def searched(seed, scenario, marks):
    return uav_peer(seed, scenario, marks, **best(scenario))


if __name__ == "__main__":
    for scenario in TRIED:
        for name in (name for name in TRIED[scenario] if name in (sys.argv[1:] or CANDIDATES)):
            rows = pd.DataFrame(uav_peer(100, scenario, MARKS, scored_seed=100, **CANDIDATES[name]))
            rows = rows.assign(scenario=scenario, candidate=name)[["scenario", "candidate", "episodes", "gap_closed"]]
            earlier = [pd.read_csv(RECORD)] if RECORD.exists() else []
            record = pd.concat([*earlier, rows]).drop_duplicates(["scenario", "candidate", "episodes"], keep="last")
            record.round(3).to_csv(RECORD, index=False)
            print(scenario, name, *rows["gap_closed"].round(3), flush=True)
