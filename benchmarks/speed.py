"""Speeds as ratios to a peer timed in the same run: `python benchmarks/speed.py`. Use a quiet machine."""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and torch load

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
from peers import DQN_PLAIN
from ppo_search import best
from stable_baselines3 import DQN
from tabulate import tabulate

import wd_lightning

ID = "wd_lightning/WeatherAwareUAV-v0"
CLI = ["-m", "wd_lightning"]
EPISODES_TO_GOOD = {"default": (2, 600), "noisy": (2, 3000)}
"""Ours and the fair PPO's: the medians that learning.py finds, for 85% and for 60%."""


def seconds(work, repeats=1):
    """The median."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def python(*words):
    return lambda: subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)


def peer_rate():
    model = DQN("MlpPolicy", gym.make("wd_lightning/WeatherAwareUAVFixed-v0"), **DQN_PLAIN).learn(200)
    return 2000 / seconds(lambda: model.learn(2000, reset_num_timesteps=False), 3)


def single_rate(scenario="default", steps=10_000):
    """Steps a second, with the resets between episodes."""
    env = gym.make(ID, scenario=scenario)

    def episodes():
        env.reset()
        for step in range(steps):
            if any(env.step(step % 9)[2:4]):
                env.reset()

    return steps / seconds(episodes, 5)


def vector_rate():
    envs = gym.make_vec(ID, 1024)
    envs.reset(seed=0)
    actions = envs.action_space.sample()
    return 102_400 / seconds(lambda: [envs.step(actions)[1] for _ in range(101)], 5)  # one step resets


def decision_times(folder):
    """Microseconds for one observation: through `load_policy`, and through onnxruntime."""
    wd_lightning.export("default", folder / "policy.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session, policy = (
        onnxruntime.InferenceSession(folder / "policy.onnx", options),
        wd_lightning.load_policy("default"),
    )
    observation, _ = wd_lightning.WeatherAwareUAVEnv().reset(seed=0)
    _, state = policy.predict(observation)
    feed = {"observation": observation[None], "state": np.asarray(state)}
    calls = ((lambda: policy.predict(observation, state, deterministic=True)), (lambda: session.run(None, feed)))
    return [1e6 * seconds(call, 2000) for call in calls]


def pilot_time(name):
    """Microseconds for a step of the pilot, among ten users."""
    pilot, generator = wd_lightning.load_pilot(name, **{"scenario.origin_deg": [45, 7]}), np.random.default_rng(0)
    users = dict(enumerate(map(tuple, generator.uniform([45, 7], [45.002, 7.003], (10, 2)))))
    clock, fix = itertools.count(0, pilot.scenario.step_s), (45.001, 7.001, 100)
    return 1e6 * seconds(lambda: pilot.step(next(clock), fix, users, dict.fromkeys(users, -115.0)), 100)


def fleet_time(count):
    """Microseconds for a decision of a whole fleet."""
    env = wd_lightning.WeatherAwareUAVEnv({"include": "fleet", "scenario.fleet.count": count})
    policy, (observation, _) = wd_lightning.load_policy("fleet", env), env.reset(seed=0)
    _, state = policy.predict(observation)
    return 1e6 * seconds(lambda: policy.predict(observation, state), 100)


def race(folder, scenario, seeds):
    """Each learns in a process of its own, start-up included, and neither validates. They take turns."""
    ours, theirs = EPISODES_TO_GOOD[scenario]
    fit = "fit", "--config", scenario, "--episodes", ours, "--validation.episodes", 0, "--run_dir"
    start = f"import sys; sys.path.append({str(Path(__file__).parent)!r}); import peers"

    def both(seed):
        learn = f"peers.fair_ppo({seed}, {scenario!r}, **{best(scenario)}).learn({100 * theirs})"
        runs = python(*CLI, *fit, folder / f"{scenario}-{seed}", "--seed", seed), python("-c", f"{start}; {learn}")
        return [*map(seconds, runs)]

    took, peer = np.median([*map(both, seeds)], axis=0)
    return f"a good policy on {scenario}, s", took, took / peer, f"PPO's {peer:.0f} s"


def sweep(folder, evaluation_s):
    arms = "policy=default", "centroid", "circle", "storm_blind_greedy"
    took = seconds(python(*CLI, "compare", *arms, "--sweep", "altitude_m=60,80,100,120,140", "--out", folder / "sweep"))
    return "a sweep of four arms at five values, s", took, took / evaluation_s, "one eval"


def two_workers(folder, seeds, episodes):
    runs = [*CLI, "compare", "default", "--seeds", seeds, "--episodes", episodes]
    one, two = (seconds(python(*runs, "--workers", n, "--out", folder / f"{episodes}-on-{n}")) for n in (1, 2))
    return f"compare {seeds} × {episodes} episodes on two workers, s", two, two / one, "one worker"


def town_fit(folder):
    commands = (python(*CLI, "fit", "--config", name, "--run_dir", folder / name) for name in ("default", "town"))
    bare, town = map(seconds, commands)
    return "fit on town, s", town, town / bare, f"bare fit's {bare:.0f} s"


def measure(folder):
    peers = [peer_rate()]
    rates = {}
    for preset in ("paper", "paper_dqn"):  # with their validation, pictures and checkpoints
        rates[preset] = 40_000 / seconds(
            lambda p=preset: wd_lightning.fit(p, run_dir=folder / p, episodes=400, **{"logging.progress": False})
        )
        peers.append(peer_rate())
    peer, single, vector = statistics.median(peers), single_rate(), vector_rate()
    yield "SB3 DQN, steps/s", peer, 1, "itself"
    for name, rate in (rates | {"single environment": single}).items():
        yield f"{name}, steps/s", rate, rate / peer, "SB3 DQN"
    for name in ("town", "harvest"):
        rate = single_rate(name, 2000)
        yield f"a simulator's step of {name}, µs", 1e6 / rate, peer / rate, "an SB3 DQN step"
    yield "1,024 environments, steps/s", vector, vector / single, "the single one"
    torch_s = seconds(python("-c", "import torch"), 3)
    yield "import torch, s", torch_s, 1, "itself"
    for name, work in {
        "--help": python(*CLI, "--help"),
        "import the simulator": python("-c", "import wd_lightning.sim.env"),
    }.items():
        took = seconds(work, 3)
        yield f"{name}, s", took, took / torch_s, "import torch"
    took = seconds(python(*CLI, "eval", "--ckpt_path", "default"))
    yield "eval of 200 episodes, s", took, took / (20_000 / peer), "20,000 SB3 DQN steps"
    yield sweep(folder, took)
    yield race(folder, "default", seeds=range(1, 6))
    yield race(folder, "noisy", seeds=[1])
    eager, exported = decision_times(folder)
    yield "predict, µs", eager, eager / (1e6 / peer), "an SB3 DQN step"
    yield "ONNX decision, µs", exported, exported / (1e6 / peer), "an SB3 DQN step"
    for name in ("noisy", "city"):
        took = pilot_time(name)
        yield f"pilot.step in {name}, µs", took, took / (1e6 / peer), "an SB3 DQN step"
    two, ten = map(fleet_time, (2, 10))
    yield "a decision of 10 UAVs, µs", ten, ten / two, "one of 2"
    yield town_fit(folder)
    yield two_workers(folder, seeds=2, episodes=10)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rows = []
        for row in measure(Path(scratch)):
            rows.append(row)
            print(*row, file=sys.stderr)
    print(tabulate(rows, ["", "measured", "ratio", "to"], "github", floatfmt=("", ",.2f", ".2f", "")))
