"""Our agents, trained through `fit` and scored from last.ckpt through `evaluate`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from wd_lightning import evaluate, fit
from wd_lightning.checkpoint import Checkpoint

KEPT = ("mean_return", "gap_closed", "reward_mae", "landed", "baselines")
QUIET = {"logging.progress": False}


def score(folder, configs=(), baselines=("random",), **options):
    summary = evaluate(folder, *configs, baselines=baselines, **options).summary()
    return {key: summary[key] for key in KEPT if key in summary}


def staged(seed, configs, marks, unit="episodes", skip_after=None, users=(), baselines=("random",), episodes=None):
    """A row for each budget in `marks`. A resume is exact, so the stages are one run.

    Once the score named by `skip_after` is reached, only the marks from its third entry on are scored.
    """
    rows, reached = [], False
    modules = {k: v for c in configs if isinstance(c, dict) for k, v in c.items() if k == "env.id"}
    with tempfile.TemporaryDirectory() as folder:
        for mark in marks:
            if reached and mark not in skip_after[2]:
                continue
            start = [*configs, QUIET, {"seed": seed, "validation.episodes": 0}]
            run = fit(*start, run_dir=folder, ckpt_path=folder if rows else None, **{unit: mark})
            seconds = Checkpoint(folder).contents["callbacks"]["Journal"]["seconds"]
            progress = {"episodes": run.episodes, "steps": run.steps, "seconds": seconds}
            rows.append(progress | score(folder, baselines=baselines, episodes=episodes, **modules))
            reached = reached or (skip_after and rows[-1][skip_after[0]] >= skip_after[1])
        for count in users:
            rows[-1][f"gap_{count}_users"] = score(folder, **{"scenario.users.count": count})["gap_closed"]
    return rows


def command_line(seed, episodes=None):
    """Bare `fit` as a user runs it: start-up, validation, pictures and checkpoints included."""
    with tempfile.TemporaryDirectory() as folder:
        budget = ["--episodes", str(episodes)] if episodes else []
        command = [sys.executable, "-m", "wd_lightning", "fit", "--seed", str(seed), "--run_dir", folder, *budget]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        return [{"episodes": len(pd.read_csv(Path(folder, "metrics.csv"))), "seconds": seconds} | score(folder)]
