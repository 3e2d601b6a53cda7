"""Time and peak memory at the usual size and at ten times it: `python benchmarks/scaling.py [CASE...]`.

Each case runs in a process of its own, and a CASE is the start of its name.
Start-up, which would flatter the ratios, is not counted: the time
is that of the call alone, and the memory is how far the call raises the process's peak.
"""

import json
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import shapely
from gymnasium.wrappers import TimeLimit
from powers_task import Powers
from tabulate import tabulate

import wd_lightning as wd

ID = "wd_lightning/WeatherAwareUAV-v0"
QUIET = {"logging.progress": False, "logging.images": False}


def stepping(batch=1024, **scenario):
    envs = gym.make_vec(ID, batch, scenario=scenario)
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    return lambda: [envs.step(actions)[1][0] for _ in range(202)]


def training(preset="default", **settings):
    return lambda: wd.fit(preset, QUIET, settings, episodes=2)


def controlling(powers):
    return lambda: wd.fit(QUIET, {"validation.episodes": 0}, env=lambda: TimeLimit(Powers(powers), 50), steps=1000)


def scoring(episodes=20, policy="default", **settings):
    return lambda: wd.evaluate(policy, episodes=episodes, **settings).summary()


def with_buildings(count):
    """The settings of `town` with so many square buildings, which cover about a quarter of it."""
    generator, side_m = np.random.default_rng(0), 240 / count**0.5
    corners_m = generator.uniform(0, 480 - side_m, (count, 1, 2)) + side_m * np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
    outlines = shapely.polygons([7, 45] + corners_m / [78_847, 111_132])
    features = [
        {"type": "Feature", "geometry": outline.__geo_interface__, "properties": {"height": generator.uniform(8, 45)}}
        for outline in outlines
    ]
    Path("town.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    drawn = {"scenario.buildings.surroundings": None, "scenario.buildings.seed": None}
    return drawn | {"scenario.buildings.file": "town.geojson", "scenario.origin_deg": [45, 7]}


def resuming(size):
    """Load, fly an episode and save, with a full replay."""
    still = {"q.updates_per_step": 0, "exploration.floor": 1, "validation.episodes": 0, "loop.round_steps": 100}
    run = wd.fit("paper_dqn", QUIET, still, {"replay.capacity": size}, steps=size)
    return lambda: wd.fit(ckpt_path=run.folder, steps=size + 100)


def predicting(batch):
    policy, (observations, _) = wd.load_policy("default"), gym.make_vec(ID, batch).reset(seed=0)
    return lambda: [policy.predict(observations, deterministic=True)[0][0] for _ in range(20)]


def reading(rows):
    np.savetxt("users.csv", np.random.default_rng(0).uniform(0, 256, (rows, 2)), "%.2f", ",", header="x,y", comments="")
    import_module("wd_lightning.formats.users")
    return lambda: gym.make(ID, scenario={"users.file": "users.csv"})


def write_logs(hours):
    """Each is an hour at 30 rows a second, between random places at 5 m/s."""
    time_s = np.arange(108_000) / 30
    for hour in range(hours):
        generator = np.random.default_rng(hour)
        corners = generator.uniform(0, 600, (200, 2))
        reached_s = np.r_[0, np.hypot(*np.diff(corners, axis=0).T).cumsum()] / 5
        x, y = (np.interp(time_s, reached_s, axis) for axis in corners.T)
        level = -11 * np.log10((x - 200) ** 2 + (y - 300) ** 2 + 40**2) + generator.normal(-30, 3, len(x))
        rows = np.column_stack([time_s, 45 + y / 111_132, 7 + x / 78_847, np.full(len(x), 40), level])
        np.savetxt(f"{hour}.csv", rows, "%.7f", ",", header="time,lat,lon,alt_m,rsrp", comments="")


def learning_from_logs(hours):
    write_logs(hours)
    return lambda: wd.fit(QUIET, logs="*.csv")


def scoring_logs(hours):
    write_logs(1 + hours)
    run = wd.fit(QUIET, logs="0.csv", steps=100)
    return lambda: wd.evaluate(run.folder, logs=[f"{hour + 1}.csv" for hour in range(hours)]).summary()


def piloting(users):
    pilot, generator = wd.load_pilot("noisy", **{"scenario.origin_deg": [45, 7]}), np.random.default_rng(0)
    places = dict(enumerate(map(tuple, generator.uniform([45, 7], [45.002, 7.003], (users, 2)))))
    gains_db = dict.fromkeys(places, -115.0)
    return lambda: [pilot.step(second, (45.001, 7.001, 100), places, gains_db) for second in range(100)]


def exported(users):
    import onnxruntime

    policy, env = wd.load_policy("default"), gym.make(ID, scenario={"users.count": users})
    observation, options = env.reset(seed=0)[0], onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = import_module("wd_lightning.agent.onnx_graph").to_onnx(policy, len(observation))
    session = onnxruntime.InferenceSession(model, options)
    feed = {"observation": observation[None], "state": policy.predict(observation)[1]}
    return lambda: [session.run(None, feed)[0] for _ in range(1000)]


def flying_a_fleet(count):
    env = wd.WeatherAwareUAVEnv({"include": "fleet", "scenario.fleet.count": count})
    policy, (observation, _) = wd.load_policy("fleet", env), env.reset(seed=0)
    return lambda: [env.step(policy.predict(observation)[0])[1] for _ in range(50)]


def planning(side):
    site = {"scenario.origin_deg": [45, 7], "scenario.grid_size": side, "scenario.layout_seed": 0}
    return lambda: wd.plan("default", start=(45.0001, 7.0001), **site)


def command(*words):
    from wd_lightning.cli.main import run

    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    Path("space.yaml").write_text("q.gamma: {low: 0.1, high: 0.9}")
    return lambda: run([str(word) for word in words])


SHORT = ("--episodes", 1, "--workers", 1, "--out", "out")
CASES = {
    "step 256 environments: users": (100, lambda n: stepping(256, **{"users.count": n})),
    "step: batch": (1024, stepping),
    "step: grid side": (64, lambda n: stepping(grid_size=n)),
    "read a CSV: users": (1000, reading),
    "fit: users": (10, lambda n: training(**{"scenario.users.count": n})),
    "fit: episode length": (100, lambda n: training(**{"scenario.steps": n})),
    "fit in town: users": (10, lambda n: training("town", **{"scenario.users.count": n})),
    "fit in town: buildings": (100, lambda n: training("town", **with_buildings(n))),
    "eval in town: users": (10, lambda n: scoring(20, "town", **{"scenario.users.count": n})),
    "eval in town: buildings": (100, lambda n: scoring(20, "town", **with_buildings(n))),
    "fit: continuous values in an action": (25, controlling),
    "fit --logs: hours at 30 rows a second": (1, learning_from_logs),
    "eval --logs: hours": (1, scoring_logs),
    "pilot.step, 100 times: users": (10, piloting),
    "a fleet's 50 steps and decisions: UAVs": (3, flying_a_fleet),
    "plan: grid side (100× the cells)": (64, planning),
    "resume: replay": (16_000, resuming),
    "eval: users": (10, lambda n: scoring(**{"scenario.users.count": n})),
    "eval: grid side (100× the cells)": (64, lambda n: scoring(4, **{"scenario.grid_size": n})),
    "eval: episode length": (100, lambda n: scoring(**{"scenario.steps": n})),
    "eval: episodes": (200, scoring),
    "eval --out: users": (
        10,
        lambda n: command("eval", "--ckpt_path", "default", "--episodes", 5, "--users", n, "--out", "out"),
    ),
    "predict, 20 times: batch": (100, predicting),
    "ONNX, 1,000 decisions: users": (10, exported),
    "export: users": (
        10,
        lambda n: command("export", "--ckpt_path", "default", "--out", "p.onnx", "--scenario.users.count", n),
    ),
    "compare: arms": (
        2,
        lambda n: command(
            "compare", *(f"q.target_every={i + 1}" for i in range(n)), "--seeds", 1, "--eval_episodes", 20, *SHORT
        ),
    ),
    "tune: trials": (2, lambda n: command("tune", "--space", "space.yaml", "--trials", n, *SHORT)),
}


def peak_mib():
    return max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) / 1024


def measure(name, factor):
    size, prepare = CASES[name]
    if not name.startswith(("step", "read")):
        import_module("wd_lightning.training.fit")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        before = peak_mib()
        work = prepare(size * factor)
        began = time.perf_counter()
        work()
        return time.perf_counter() - began, peak_mib() - before


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    rows = []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, (size, _) in CASES.items():
            if not name.startswith(tuple(sys.argv[1:]) or ""):
                continue
            (usual_s, usual_mib), (large_s, large_mib) = pool.map(measure, [name] * 2, (1, 10))
            rows.append([name, size, usual_s, large_s, large_s / usual_s, usual_mib, large_mib])
            print(*rows[-1], file=sys.stderr)
    headers = ["", "usual", "s", "s at 10×", "ratio", "MiB", "MiB at 10×"]
    print(tabulate(rows, headers, "github", floatfmt=("", "", ".2f", ".2f", ".1f", ".0f", ".0f")))
