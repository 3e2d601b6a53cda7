"""Our agents, trained through `fit` and scored through `evaluate`: from last.ckpt, unless a run is `validated`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from wd_lightning import evaluate, fit
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import load_scenario
from wd_lightning.config.sources import read
from wd_lightning.environments import Stream, episode_seeds
from wd_lightning.evaluation.episode_set import draw
from wd_lightning.evaluation.scores import mean_interval
from wd_lightning.evaluation.simulated_logs import logs_of, survey_controller
from wd_lightning.sim.world import World

KEPT = ("mean_return", "gap_closed", "reward_mae", "landed", "baselines")
QUIET = {"logging.progress": False}
VARIANTS = {
    "Q alone": {"planner.kind": "none"},
    "plan alone": {"planner.q_weight": 0},
    "6 dB too high": 6,
    "6 dB too low": -6,
    "a fifth missing": {"scenario.sensors.dropout": 0.2},
    "2 dB of noise": {"scenario.sensors.gain_noise_db": 2},
    "turbulence": {
        f"scenario.weather.{name}": value for name, value in read("turbulent")["scenario"]["weather"].items()
    },
    "the wind turned by 90°": {"scenario.weather.drift_cells": [-0.2, 0.3]},
    "the wind turned by 180°": {"scenario.weather.drift_cells": [-0.3, -0.2]},
    "the wind turned by 270°": {"scenario.weather.drift_cells": [0.2, -0.3]},
    "5 users": {"scenario.users.count": 5},
    "30 users": {"scenario.users.count": 30},
    "2 UAVs": {"scenario.fleet.count": 2},
    "6 UAVs": {"scenario.fleet.count": 6},
    "128 cells": {"scenario.grid_size": 128},
}


def score(folder, configs=(), baselines=("random",), **options):
    results = evaluate(folder, *configs, baselines=baselines, **options)
    summary, paired = results.summary(), {}
    if "k_means" in (returns := results.returns()):
        places = results.records["agent"].measures["place"]
        paired["over k-means"] = mean_interval(returns["agent"] - returns["k_means"])
        paired["collisions"] = int((np.diff(np.sort(places)) == 0).sum())
    return {key: summary[key] for key in KEPT if key in summary} | paired


def miscalibrated(folder, offset_db):
    """The score when every gain is read this much too high."""
    saved = Checkpoint(folder)
    policy, columns = saved.policy(), saved.task.structure.columns_of(saved.task.observation_size)
    offsets, act = np.zeros(saved.task.observation_size, np.float32), policy.act
    offsets[columns.signals] = offset_db
    policy.act = lambda observations, memory: act(observations + offsets, memory)
    return evaluate(policy, {"scenario": saved.settings.tree()["scenario"]}, baselines=()).summary()


def staged(
    seed,
    configs,
    marks,
    unit="episodes",
    skip_after=None,
    variants=(),
    baselines=("random",),
    episodes=None,
    validated=False,
):
    """A row for each budget in `marks`. A resume is exact, so the stages are one run.

    Once the score named by `skip_after` is reached, only the marks from its third entry on are scored. The last row
    also has the `baselines`, and the gap closed under each of the `variants`: settings, or an offset in dB.

    If `validated`, validation stays on and the scores are of the policy that the folder gives. Each row then has the
    step of that policy, what validation spent, and `all_steps` with training's. The last also has last.ckpt's return.
    """
    rows, reached, cpu_seconds = [], False, 0.0
    modules = {k: v for c in configs if isinstance(c, dict) for k, v in c.items() if k == "env.id"}
    with tempfile.TemporaryDirectory() as folder:
        for mark in marks:
            if reached and mark not in skip_after[2]:
                continue
            start = [*configs, QUIET, {"seed": seed}, {} if validated else {"validation.episodes": 0}]
            began = time.process_time()
            run = fit(*start, run_dir=folder, ckpt_path=folder if rows else None, **{unit: mark})
            cpu_seconds += time.process_time() - began
            progress = {"episodes": run.episodes, "steps": run.steps, "seconds": Checkpoint(folder).history.seconds}
            progress["cpu_seconds"] = cpu_seconds
            if validated:
                progress |= {"validation_episodes": run.validation_episodes, "validation_steps": run.validation_steps}
                progress |= {"all_steps": run.steps + run.validation_steps, "policy_step": run.best["env_steps"]}
            rows.append(
                progress
                | score(folder, episodes=episodes, **modules, **{"baselines": baselines} if mark == marks[-1] else {})
            )
            reached = reached or (skip_after and rows[-1][skip_after[0]] >= skip_after[1])
        if validated:
            rows[-1]["last_return"] = score(Path(folder, "last.ckpt"), episodes=episodes, **modules)["mean_return"]
        for name in variants:
            change = VARIANTS[name]
            summary = score(folder, **change) if isinstance(change, dict) else miscalibrated(folder, change)
            rows[-1][name] = summary["gap_closed"]
            if "k_means" in (returns := summary["baselines"]):
                gain = summary["mean_return"] - returns["random"]
                rows[-1][f"{name}, of k-means"] = gain / (returns["k_means"] - returns["random"])
    return rows


def from_surveys(seed, scenario, flights=20, **settings):
    """Learned from the logs of survey flights alone, in training's own episodes, and scored in the simulator."""
    world, seeds = World(load_scenario(scenario)), episode_seeds(seed, Stream.TRAINING, flights)
    with tempfile.TemporaryDirectory() as logs, tempfile.TemporaryDirectory() as folder:
        for number, log in enumerate(logs_of(world, draw(world, seeds), survey_controller(world, seeds))):
            log.to_csv(Path(logs, f"{number}.csv"), index=False)
        run = fit(QUIET, settings, logs=logs, seed=seed, run_dir=folder)
        return [{"episodes": run.episodes, "steps": run.steps} | score(folder, [scenario])]


def command_line(seed, episodes=None):
    """Bare `fit` as a user runs it: start-up, validation, pictures and checkpoints included."""
    with tempfile.TemporaryDirectory() as folder:
        budget = ["--episodes", str(episodes)] if episodes else []
        command = [sys.executable, "-m", "wd_lightning", "fit", "--seed", str(seed), "--run_dir", folder, *budget]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - began
        row = {"episodes": len(pd.read_csv(Path(folder, "metrics.csv"))), "seconds": seconds}
        return [row | score(Path(folder, "last.ckpt"))]
