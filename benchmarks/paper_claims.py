"""The paper's published figures, measured again: `python benchmarks/paper_claims.py DIR`.

DIR is the output of `python -m wd_lightning compare paper paper_dqn fixed --seeds 5 --out DIR`.
The paper chooses no policy by validation, so its final flight is scored here from last.ckpt.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from wd_lightning import evaluate
from wd_lightning.reports.comparison.seed_statistics import chance_to_beat, estimate


def averages(result):
    """Training returns over 20 episodes, by episode."""
    return pd.Series({episode: score for episode, _, score in result["training"]}).rolling(20).mean()


def levels_off(result):
    """The first episode whose average reaches the mean return of the last 100."""
    curve, level = averages(result), np.mean([row[2] for row in result["training"][-100:]])
    return (curve >= min(level, curve.max())).idxmax()


def error(key):
    return lambda result: (result["evaluation"]["reward_error"] or {}).get("one_step", {}).get(key)


def with_last_policy(path):
    """A run's result, with the evaluation of its last.ckpt."""
    scored = evaluate(path.with_name("last.ckpt"), episodes=1, baselines=())
    return json.loads(path.read_text()) | {"evaluation": scored.summary()}


FIGURES = {
    "best average by episode 250": lambda result: averages(result).loc[:250].max(),
    "best average by episode 400": lambda result: averages(result).loc[:400].max(),
    "mean of the last 100 episodes": lambda result: np.mean([row[2] for row in result["training"][-100:]]),
    "levels off at episode": levels_off,
    "final greedy return": lambda result: result["evaluation"]["mean_return"],
    **{f"reward error, {key}": error(key) for key in ("mean", "deviation", "largest", "relative")},
}

if __name__ == "__main__":
    runs = {
        arm: [with_last_policy(path) for path in sorted(Path(sys.argv[1], "runs", arm).glob("*/result.json"))]
        for arm in ("paper", "paper_dqn")
    }
    rows = []
    for name, measure in FIGURES.items():
        values = {arm: [measure(result) for result in results] for arm, results in runs.items()}
        for arm, each in values.items():
            if each != [None] * len(each):
                chance = (
                    chance_to_beat(*values.values()) if arm == "paper" and None not in values["paper_dqn"] else None
                )
                interval = "{:.4g} [{:.4g}, {:.4g}]".format(*estimate(each))
                rows.append([name, arm, interval, ", ".join(f"{value:.4g}" for value in each), chance])
    print(tabulate(rows, ["figure", "arm", "IQM [95%]", "each seed", "chance of being above paper_dqn"], "github"))
