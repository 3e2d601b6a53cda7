"""Stable-Baselines3's SAC in the simulator with continuous actions, and the search behind its settings.

`python benchmarks/velocity_peers.py [SCENARIO:CANDIDATE...]` runs the search. Its seed and its scored episodes are not
those of any reported figure, and its results are kept in velocity_search.csv.
"""

import sys
from pathlib import Path

import pandas as pd
import torch
from peers import Scorer, Scoring
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from wd_lightning import FairInputs, WeatherAwareUAVEnv

RECORD = Path(__file__).with_name("velocity_search.csv")
CONTINUOUS = {"flight": {"actions": "continuous"}}
ENVS, SCORED_EPISODES, MARKS = 4, 100, (100, 200, 300)
SAC_BASE = {
    "gamma": 0.9,
    "learning_rate": 1e-3,
    "learning_starts": 1000,
    "ent_coef": "auto_0.1",
    "tau": 0.02,
    "policy_kwargs": {"net_arch": [64, 64]},
}
"""With one update for each step of all the environments, unless `gradient_steps` says more."""
ANNEALED = {"learning_rate": lambda left: 1e-3 * left, "gradient_steps": 2}
CANDIDATES = {
    "base": {},
    "offsets": {"users": "offsets"},
    "short": {"gamma": 0.7},
    "gains": {"users": "gains"},
    "gains_wide": ANNEALED | {"users": "gains", "policy_kwargs": {"net_arch": [128, 128]}},
    "exploring": {"target_entropy": 0.0},
    "short_memory": {"moves": 3, "gamma": 0.8},
    "annealed": ANNEALED,
    "offsets_annealed": ANNEALED | {"users": "offsets", "gamma": 0.95},
    "three_steps": {"n_steps": 3},
    "memory": {"moves": 16},
    "no_memory": {"moves": 0},
}


def fair_sac(seed, scenario, marks, scored_seed=0, moves=6, users="mean", **changes):
    """A row for each number of training episodes in `marks`."""
    scenario = [scenario, CONTINUOUS]
    vector = DummyVecEnv([lambda: FairInputs(WeatherAwareUAVEnv(scenario), moves, users)] * ENVS)
    model = SAC("MlpPolicy", vector, seed=seed, **SAC_BASE | changes)
    score, steps = Scorer(scenario, scored_seed, SCORED_EPISODES), vector.envs[0].unwrapped.world.scenario.steps
    scoring = Scoring([mark * steps for mark in marks], lambda: score(vector.envs[0].policy(model)))
    model.learn(marks[-1] * steps, scoring)
    return [row | {"episodes": mark} for row, mark in zip(scoring.rows, marks, strict=True)]


def sac(seed, scenario, marks):
    """With the candidate that ended best in the search."""
    record = pd.read_csv(RECORD).query("scenario == @scenario and episodes == episodes.max()")
    return fair_sac(seed, scenario, marks, **CANDIDATES[record.set_index("candidate")["gap_closed"].idxmax()])


def search(scenario, name):
    rows = pd.DataFrame(fair_sac(100, scenario, MARKS, 100, **CANDIDATES[name]))
    rows = rows.assign(scenario=scenario, candidate=name)[["scenario", "candidate", "episodes", "gap_closed"]]
    record = pd.concat([pd.read_csv(RECORD), rows]).drop_duplicates(["scenario", "candidate", "episodes"], keep="last")
    record.round(3).to_csv(RECORD, index=False)
    print(scenario, name, *rows["gap_closed"].round(3), flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    tried = pd.read_csv(RECORD)[["scenario", "candidate"]].drop_duplicates().to_numpy()
    for scenario, name in [given.split(":") for given in sys.argv[1:]] or tried:
        search(scenario, name)
