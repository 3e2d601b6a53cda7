"""How much, and how soon, each agent learns: `python benchmarks/learning.py [--workers N] [ARM...]`.

Each run takes one thread and is kept in benchmarks/out/, so the command can be stopped and continued.
An ARM may be a pattern, such as 'fixed*'. The figures in docs/results.md are printed at the end.
"""

import argparse
import fnmatch
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pkgutil import resolve_name

OUT = Path(__file__).parent / "out" / "learning"
SEEDS = (1, 2, 3, 4, 5)
UAV_SEEDS = (6, 7, 8, 9, 10)
"""Our agents were tuned on seeds from 100, and the default agent on 1 to 5 as well."""
EARLY = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40)
TO_80 = ("gap_closed", 0.8, (3, 20, 40))
MOBILE = "mobile_task:MobileSmall-v0"


def ours(*configs, marks, seeds=UAV_SEEDS, **options):
    return "ours:staged", seeds, {"configs": configs, "marks": marks, **options}


def ablation(*configs):
    return ours(*configs, marks=(3, 20))


def uav_peer(algorithm, scenario, marks, seeds=SEEDS, **options):
    return "peers:uav_peer", seeds, {"algorithm": algorithm, "scenario": scenario, "marks": marks, **options}


def gym_task(env_id, goal, *configs, steps=10_000, **options):
    marks = range(1000, steps + 1, 1000) if goal else [steps]
    skip_after = goal and ("mean_return", goal, (steps,))
    return ours({"env.id": env_id}, *configs, marks=marks, unit="steps", skip_after=skip_after, seeds=SEEDS, **options)


ARMS = {
    "default": ours(marks=EARLY, skip_after=TO_80, users=(5, 30), baselines=None),
    "default_cli": ("ours:command_line", UAV_SEEDS[:3], {}),
    "default_cli_short": ("ours:command_line", UAV_SEEDS[:3], {"episodes": 2}),
    "default_no_model": ours("no_model", marks=EARLY, skip_after=TO_80),
    "default_no_model_unaveraged": ours("no_model", {"q.averaging": 0}, marks=EARLY, skip_after=TO_80, seeds=SEEDS),
    "default_bf16": ours({"trainer.precision": "bf16-mixed"}, marks=(40,)),
    "default_ppo": uav_peer("ppo", "default", (*range(500, 10_001, 500),)),
    "ablation_imagination": ablation({"imagination.share": 0}),
    "ablation_planning": ablation({"planner.kind": "none"}),
    "ablation_memory": ablation({"model.memory": 0}),
    "ablation_set": ablation({"model.kind": "ensemble"}),
    "ablation_symmetry": ablation({"model.symmetry": False}),
    "fixed": ours("fixed", marks=EARLY[:-1], skip_after=("mean_return", 990, (30,))),
    "fixed_dqn": uav_peer("dqn", "fixed", EARLY[:-1]),
    "turbulent": ours("turbulent", marks=(40,), baselines=None),
    "turbulent_ppo": uav_peer("ppo", "turbulent", (2000, 4000)),
    "city": ours("city", marks=(100,), seeds=UAV_SEEDS[:3], baselines=None),
    "city_ppo": uav_peer("ppo", "city", (1000,), SEEDS[:3], gamma=0.95),
    "storm_front": ours("storm_front", marks=(40,), seeds=UAV_SEEDS[:3], baselines=None),
    "storm_front_ppo": uav_peer("ppo", "storm_front", (400,), SEEDS[:3]),
    "cartpole": gym_task("CartPole-v1", 475),
    "cartpole_no_model": gym_task("CartPole-v1", 475, "no_model"),
    "cartpole_dqn": ("peers:gym_peer", SEEDS, {"env_id": "CartPole-v1", "goal": 475}),
    "acrobot": gym_task("Acrobot-v1", -100),
    "acrobot_no_model": gym_task("Acrobot-v1", -100, "no_model"),
    "acrobot_dqn": ("peers:gym_peer", SEEDS, {"env_id": "Acrobot-v1", "goal": -100}),
    "lake": gym_task("FrozenLake-v1", None, episodes=200),
    "lake_no_model": gym_task("FrozenLake-v1", None, "no_model", episodes=200),
    "mobile": gym_task(MOBILE, None),
    "mobile_ppo": ("peers:gym_peer", SEEDS, {"env_id": MOBILE, "every": 10_000, "ppo_steps": 10_000}),
}


def run(arm, seed):
    function, _, options = ARMS[arm]
    rows = resolve_name(function)(seed, **options)
    (OUT / f"{arm}-{seed}.json").write_text(json.dumps(rows))
    return f"{arm}, seed {seed}: " + ", ".join(f"{k} {v:.5g}" for k, v in rows[-1].items() if type(v) in (int, float))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms", nargs="*", default=["*"])
    parser.add_argument("--workers", type=int, default=1)
    args = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    OUT.mkdir(parents=True, exist_ok=True)
    chosen = dict.fromkeys(arm for pattern in args.arms for arm in fnmatch.filter(ARMS, pattern))
    runs = [(arm, seed) for arm in chosen for seed in ARMS[arm][1] if not (OUT / f"{arm}-{seed}.json").exists()]
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(run, *job) for job in runs]:
            print(future.result(), flush=True)
    resolve_name("learning_report:report")(OUT)


if __name__ == "__main__":
    main()
