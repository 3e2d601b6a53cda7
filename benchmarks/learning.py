"""How much, and how soon, each agent learns: `python benchmarks/learning.py [--workers N] [ARM...]`.

Each run takes one thread and is kept in benchmarks/out/, so the command can be stopped and continued.
An ARM may be a pattern, such as 'fixed*'. The figures in docs/results.md are printed at the end.
Some arms need a file in benchmarks/out/data/, which docs/results.md describes, and are left out without it.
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
MUNICH, ETOILE, MANHATTAN = (
    str(OUT.parent / "data" / name) for name in ("munich.npz", "etoile.npz", "manhattan.geojson")
)
MANHATTAN32, URBAN50 = (str(OUT.parent / "data" / name) for name in ("manhattan32.png", "urban50.png"))
ALONE = {"scored": 300, "most_uavs": 1, "way_home": True}
SEEDS = (1, 2, 3, 4, 5)
"""Every agent was tuned on seeds from 100, and scored then on other episodes."""
THREE = SEEDS[:3]
MOBILE = "mobile_task:MobileSmall-v0"
POWERS = "powers_task:Powers-v0"
VELOCITIES = {"scenario.flight.actions": "continuous"}
CONTINUOUS_PEERS = ("sac", "tqc", "crossq")
EXPERT = {name: {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [256, 256]}} for name in CONTINUOUS_PEERS}
"""The zoo has no entry for Reacher. Its MuJoCo ones wait 10,000 steps to learn, so these are its small tasks'."""
BLIND, FILTER = "storm_blind_greedy", "particle_filter"
PPO_MARKS = (100, 200, 300, 400, 500, 600, 800, 1000, 1250, 1500, 2000, 2500, 3000)
PAPER_CROSSING = {"grid_size": 200, "cell_m": 10, "step_s": 1, "steps": 400}
TRANSFERS = ("6 dB too high", "6 dB too low", "a fifth missing", "2 dB of noise", "5 users", "30 users", "128 cells")
WINDS = ("the wind turned by 90°", "the wind turned by 180°", "the wind turned by 270°")


def ours(*configs, marks=(20,), seeds=THREE, **options):
    return "ours:staged", seeds, {"configs": configs, "marks": marks, **options}


def fair_ppo(scenario, marks=(1000,), seeds=THREE):
    return "ppo_search:searched", seeds, {"scenario": scenario, "marks": marks}


def traced(path, known="nothing", **options):
    return "traced_ours:staged", THREE, {"path": path, "known": known, **options}


def town(*configs, baselines=("distance_only",), episodes=100, **options):
    return ours("town", *configs, baselines=baselines, episodes=episodes, **options)


def undeclared(rule, **options):
    return "relay:learned", THREE, {"rule": rule, **options}


def published(path, **options):
    return "harvest_ours:trained", THREE, {"path": path, **options}


def gym_task(env_id, goal, *configs, steps=10_000, seeds=SEEDS, **options):
    marks = range(1000, steps + 1, 1000) if goal else [steps]
    skip_after = goal and ("mean_return", goal, (steps,))
    options |= {"marks": marks, "unit": "steps", "skip_after": skip_after, "validated": True}
    return ours({"env.id": env_id}, *configs, seeds=seeds, **options)


def controlled(env_id, steps, every, count=5):
    """With no validation, so that the newest policy is scored, as the peers' is. Lower seeds were met in its design."""
    return ours({"env.id": env_id}, marks=range(every, steps + 1, every), unit="steps", seeds=range(11, 11 + count))


def off_policy(algorithm, env_id, steps, every, seeds=SEEDS, **changes):
    return "peers:gym_peer", seeds, {"env_id": env_id, "algorithm": algorithm, "steps": steps, "every": every} | changes


ARMS = {
    "default": ours(
        marks=(1, 2, 3, 4, 6, 10, 20),
        seeds=SEEDS,
        variants=("Q alone", "plan alone", *TRANSFERS, "turbulence"),
        baselines=[BLIND, FILTER],
    ),
    "default_cli": ("ours:command_line", THREE, {}),
    "default_bf16": ours({"trainer.precision": "bf16-mixed"}),
    "default_128": ours({"scenario.grid_size": 128}),
    "default_ppo": fair_ppo("default", PPO_MARKS, SEEDS),
    "default_dreamer": ("dreamer:dreamer", SEEDS[:1], {"scenario": "default", "marks": (20, 100, 200)}),
    "noisy": ours(
        "noisy",
        marks=(2, 4, 6, 10, 15, 20),
        seeds=SEEDS,
        variants=("Q alone", "plan alone", *WINDS),
        baselines=[BLIND, FILTER],
    ),
    "noisy_4db": ours({"scenario.sensors.gain_noise_db": 4}, baselines=[BLIND, FILTER]),
    "noisy_ppo": fair_ppo("noisy", PPO_MARKS),
    "noisy_dreamer": ("dreamer:dreamer", SEEDS[:1], {"scenario": "noisy", "marks": (20, 100, 200)}),
    "noisy_logs": ("ours:from_surveys", SEEDS, {"scenario": "noisy"}),
    "noisy_logs_unrewarded": ("ours:from_surveys", THREE, {"scenario": "noisy", "logs.reward_column": "none"}),
    "ablation_imagination": ours("noisy", {"imagination.share": 0}, variants=["Q alone"]),
    "ablation_planner": ours("noisy", {"planner.kind": "none"}),
    "ablation_memory": ours("noisy", {"model.memory": 0}),
    "ablation_slope": ours("noisy", "structured"),
    "worst_rate": ours({"scenario.reward.objective": "worst_rate"}, baselines=[BLIND]),
    "coverage": ours({"scenario.reward.objective": "coverage"}, baselines=[BLIND]),
    "relay": undeclared("relay"),
    "relay_quiet_zone": undeclared("quiet_zone"),
    "relay_altitude": undeclared("altitude", scenario={"flight": {"levels": 4}}),
    "relay_interference": undeclared("interference"),
    "fixed": ours("fixed", marks=(2, 4, 8, 30)),
    "turbulent": ours("turbulent", seeds=range(1, 7), baselines=[BLIND, FILTER]),
    "turbulent_ppo": fair_ppo("turbulent"),
    "city": ours("city", seeds=SEEDS, baselines=[BLIND, "mpc"]),
    "city_ppo": fair_ppo("city"),
    "storm_front": ours("storm_front", baselines=[BLIND]),
    "storm_front_ppo": fair_ppo("storm_front"),
    "fleet": ours("fleet", marks=(10,), variants=("Q alone", "2 UAVs", "6 UAVs")),
    "fleet_mappo": ("mappo:searched", THREE, {"marks": (100, 250, 500, 1000, 2500)}),
    "shadowing": ours({"scenario.channel.model": "line_of_sight", "scenario.channel.shadowing": True}, episodes=100),
    "town": town(),
    "town_manhattan": town({"scenario.buildings.file": MANHATTAN}),
    "town_fleet": town({"scenario.fleet.count": 3}, baselines=("k_means",), episodes=40),
    "crossing": ("crossing:ours", THREE, {"marks": (5, 6, 7, 8, 9, 10, 12, 20, 50)}),
    "crossing_200": ("crossing:ours", SEEDS[:1], {"marks": (10, 50), "episodes": 100, **PAPER_CROSSING}),
    "crossing_dqn": ("crossing:dqn", THREE, {"marks": (200, 400, 600, 800), "enough": 0.8}),
    "crossing_table": ("crossing:q_table", THREE, {"marks": (60, 80, 100, 120, 150, 200)}),
    "munich": traced(MUNICH, marks=(1, 2, 20), variants=("Q alone", "plan alone"), calibrated=True),
    "munich_footprints": traced(MUNICH, "footprints", marks=(1, 2, 20), calibrated=True),
    "munich_flawed": traced(MUNICH, "flawed"),
    "munich_no_links": traced(MUNICH, **{"model.terms": "path_loss,weather"}),
    "munich_ppo": ("traced_peers:searched", THREE, {"path": MUNICH}),
    "munich_ppo_footprints": ("traced_peers:searched", THREE, {"path": MUNICH, "known": "footprints"}),
    "munich_recurrent_ppo": ("traced_peers:searched", SEEDS[:1], {"path": MUNICH, "candidate": "recurrent"}),
    "etoile": traced(ETOILE),
    "etoile_footprints": traced(ETOILE, "footprints"),
    "manhattan32": published(MANHATTAN32),
    "urban50": published(URBAN50),
    # The plan on the next reward knows nothing of landing, so here the mask sees to that.
    "manhattan32_alone": published(MANHATTAN32, variants=["next reward alone"], **ALONE),
    "harvest": ours("harvest", baselines=None, episodes=100),
    "freshness": ours("harvest", {"scenario.reward.objective": "freshness"}, baselines=None, episodes=100),
    "cartpole": gym_task("CartPole-v1", 475, seeds=range(21, 26)),  # lower ones were met in its design
    "cartpole_no_model": gym_task("CartPole-v1", 475, "no_model", seeds=range(21, 26)),
    "cartpole_dqn": ("peers:gym_peer", SEEDS, {"env_id": "CartPole-v1", "goal": 475}),
    "acrobot": gym_task("Acrobot-v1", -100),
    "acrobot_no_model": gym_task("Acrobot-v1", -100, "no_model"),
    "acrobot_dqn": ("peers:gym_peer", SEEDS, {"env_id": "Acrobot-v1", "goal": -100}),
    "lake": gym_task("FrozenLake-v1", None, episodes=200, seeds=range(1, 21)),
    "lake_no_model": gym_task("FrozenLake-v1", None, "no_model", episodes=200),
    "mobile": gym_task(MOBILE, None),
    "mobile_ppo": ("peers:gym_peer", SEEDS, {"env_id": MOBILE, "algorithm": "ppo", "every": 10_000, "steps": 10_000}),
    "pendulum": controlled("Pendulum-v1", 5000, 250),
    **{f"pendulum_{name}": off_policy(name, "Pendulum-v1", 5000, 250) for name in CONTINUOUS_PEERS},
    "mountain_car": controlled("MountainCarContinuous-v0", 10_000, 2500),
    "reacher": controlled("Reacher-v5", 20_000, 2500, 3),
    **{f"reacher_{name}": off_policy(name, "Reacher-v5", 20_000, 2500, THREE, **EXPERT[name]) for name in EXPERT},
    "powers": controlled(POWERS, 5000, 1000),
    "powers_sac": off_policy("sac", POWERS, 5000, 1000, learning_rate=1e-3),
    "noisy_velocity": ours("noisy", VELOCITIES, seeds=SEEDS),
    "town_velocity": town(VELOCITIES, seeds=SEEDS),
    **{
        f"{name}_sac": ("velocity_peers:sac", THREE, {"scenario": name, "marks": (20, 100, 300)})
        for name in ("noisy", "town")
    },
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
    for path in (MUNICH, ETOILE, MANHATTAN, MANHATTAN32, URBAN50):
        if not Path(path).exists():
            chosen = [arm for arm in chosen if Path(path).name not in str(ARMS[arm])]
    runs = [(arm, seed) for arm in chosen for seed in ARMS[arm][1] if not (OUT / f"{arm}-{seed}.json").exists()]
    with ProcessPoolExecutor(args.workers, multiprocessing.get_context("spawn")) as pool:
        for future in [pool.submit(run, *job) for job in runs]:
            print(future.result(), flush=True)
    resolve_name("learning_report:report")(OUT)


if __name__ == "__main__":
    main()
