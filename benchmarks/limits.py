"""Each stated limit at its edge, under a 6 GB cap: `python benchmarks/limits.py [CASE...]`. It needs a POSIX system."""

import multiprocessing
import os
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from pathlib import Path

import gymnasium as gym
import numpy as np

import wd_lightning as wd

CAP_BYTES = 6_000_000 * 1024
QUIET = {"logging.progress": False, "logging.images": False, "validation.episodes": 0}


def scored(episodes, **scenario):
    """By an untrained DQN, which costs little beside the episodes and their optima."""
    run = wd.fit("paper_dqn", QUIET, {"scenario": {"layout_seed": None, **scenario}}, steps=1)
    wd.evaluate(run.folder, episodes=episodes, baselines=()).summary()


def users():
    crowd = {"scenario.users.count": 1364, "scenario.channel.subcarriers": 2000, "scenario.grid_size": 33}
    wd.fit(QUIET, crowd, {"validation.episodes": 1}, episodes=1)


def replay():
    idle = {"q.updates_per_step": 0, "exploration.floor": 1, "scenario.users.count": 1364, "replay.capacity": 32_700}
    wd.fit(ckpt_path=wd.fit("paper_dqn", QUIET, idle, steps=32_700).folder, steps=32_720)


def layouts():
    walking = {"users": {"count": 1000, "mobility": "gauss_markov"}}
    gym.make_vec("wd_lightning/WeatherAwareUAV-v0", 329, scenario=walking).reset()


def tracks():
    rows = (f"{user},{second},1,1\n" for user in range(10_000) for second in (0, 1999))
    Path("users.csv").write_text("user,time,x,y\n" + "".join(rows))
    wd.WeatherAwareUAVEnv({"steps": 1999, "users": {"file": "users.csv", "max_gap_s": 2000}}).reset()


def rain():
    np.save("rain.npy", np.ones((10_000, 100, 100), np.float32))
    weather = {"file": "rain.npy", "units": "mm/h", "pixel_m": 2.58, "frame_s": 60}
    wd.WeatherAwareUAVEnv({"weather": weather}).reset()


CASES = {
    "users": users,
    "grid": lambda: scored(1, grid_size=2048, steps=47, users={"count": 1}),
    "steps": lambda: scored(1, grid_size=8, steps=100_000),
    "episodes": lambda: scored(20_000, layout_seed=1),
    "replay": replay,
    "layouts": layouts,
    "tracks": tracks,
    "rain": rain,
}


def measure(name):
    resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES))
    began = time.process_time()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch), warnings.catch_warnings(action="ignore"):
        CASES[name]()
    return f"{time.process_time() - began:.0f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MiB"


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for case in sys.argv[1:] or CASES:
            future = pool.submit(measure, case)
            print(case, repr(future.exception()) if future.exception() else future.result(), flush=True)
