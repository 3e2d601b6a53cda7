"""The figures of learning.py: each seed's value, and their median."""

import json
import statistics
from math import inf

from learning import CONTINUOUS_PEERS, TRANSFERS, WINDS
from powers_task import STEPS as POWERS_STEPS
from tabulate import tabulate


def final(*keys):
    def read(rows):
        value = rows[-1]
        for key in keys:
            value = value[key]
        return value

    return read


def gap(key="gap_closed", episodes=None):
    return lambda rows: 100 * next(row for row in reversed(rows) if episodes in (None, row["episodes"]))[key]


def first(unit, key, level):
    """Infinite if the level was never reached."""
    return lambda rows: next((row[unit] for row in rows if row[key] >= level), inf)


def holds(unit, key, level):
    """From when every later score is at the level. Infinite if the last is not."""
    return lambda rows: next((row[unit] for i, row in enumerate(rows) if min(r[key] for r in rows[i:]) >= level), inf)


def at(episodes, key):
    return lambda rows: next(row for row in rows if row["episodes"] == episodes)[key]


def after(steps, scale=1):
    return lambda rows: scale * next(row for row in rows if row["steps"] == steps)["mean_return"]


def peers_of(arm):
    return " ".join(f"{arm}_{name}" for name in CONTINUOUS_PEERS)


def baseline_gap(name):
    def read(rows):
        returns = rows[-1]["baselines"]
        return (
            100
            * (returns[name] - returns["random"])
            / (returns.get("optimum", returns.get("best_response")) - returns["random"])
        )

    return read


def beyond_distance(rows):
    """In %, of what the best plan on distance alone leaves."""
    left = 100 - baseline_gap("distance_only")(rows)
    return 100 * (1 - (100 - gap()(rows)) / left)


TRACED = "munich munich_footprints munich_ppo munich_ppo_footprints munich_recurrent_ppo"
CALIBRATION = [
    f"{figure}, {where}"
    for figure in ("predicted over real reward", "inside the 90% interval")
    for where in ("next cell", "whole map")
]
READINGS = [f"readings inside the 90% interval, {lead} ahead" for lead in (1, 10)]
ABLATIONS = " ".join(f"ablation_{part}" for part in ("imagination", "planner", "memory", "slope"))
OTHERS = "turbulent turbulent_ppo city city_ppo storm_front storm_front_ppo"
PUBLISHED = "manhattan32 urban50 manhattan32_alone"
RETURN = final("mean_return")
FIGURES = [
    ("gap closed at the end, %", gap(), "default default_cli default_bf16 default_128 default_ppo"),
    (
        "gap closed at the end, %",
        gap(),
        f"noisy noisy_4db noisy_ppo noisy_logs noisy_logs_unrewarded {ABLATIONS} {OTHERS}",
    ),
    *((f"gap closed after {n} episodes, %", gap(episodes=n), "default_ppo noisy_ppo") for n in (100, 300, 1000)),
    *((f"gap closed after {n} episodes, %", gap(episodes=n), "default_dreamer noisy_dreamer") for n in (20, 100, 200)),
    ("gap closed at the end, %", gap(), "worst_rate coverage"),
    ("storm-blind greedy, %", baseline_gap("storm_blind_greedy"), "worst_rate coverage"),
    ("from hovering to the best, %", gap(), "relay relay_quiet_zone relay_altitude relay_interference"),
    ("episodes to 85%", holds("episodes", "gap_closed", 0.85), "default default_ppo"),
    ("episodes to 60%", holds("episodes", "gap_closed", 0.6), "noisy noisy_ppo"),
    ("episodes to first reach 85%", first("episodes", "gap_closed", 0.85), "default default_ppo"),
    ("episodes to first reach 60%", first("episodes", "gap_closed", 0.6), "noisy noisy_ppo"),
    ("Q alone, %", gap("Q alone"), "default noisy ablation_imagination munich"),
    ("plan alone, %", gap("plan alone"), "default noisy munich"),
    ("the mean under three turned winds, %", lambda rows: statistics.mean(gap(name)(rows) for name in WINDS), "noisy"),
    ("flown in turbulent, %", gap("turbulence"), "default"),
    ("gap closed at the end, %", gap(), f"{TRACED} munich_flawed munich_no_links etoile etoile_footprints"),
    ("gap closed at the end, %", gap(), "shadowing town town_manhattan town_fleet"),
    ("distance alone, %", gap("distance alone"), "munich etoile"),
    ("distance alone, %", baseline_gap("distance_only"), "town town_manhattan"),
    ("of what distance alone leaves, %", beyond_distance, "town town_manhattan"),
    *((f"gap closed after {n} episodes, %", gap(episodes=n), "munich munich_footprints") for n in (1, 2)),
    *((f"CPU seconds for {n} episodes", at(n, "cpu_seconds"), "munich munich_footprints") for n in (1, 2)),
    ("CPU seconds in all", final("cpu_seconds"), TRACED),
    *((f"{name}, %", gap(name), "munich munich_footprints") for name in CALIBRATION),
    *((f"{name}, %", gap(name), "munich") for name in READINGS),
    *((f"scored with {name}, %", gap(name), "default") for name in TRANSFERS),
    ("wall-clock, s", final("seconds"), "default_cli default_ppo"),
    ("seconds for 300 episodes", at(300, "seconds"), "default_ppo"),
    *((f"return after {n} episodes", at(n, "mean_return"), "fixed") for n in (2, 4, 8, 30)),
    ("reward error, one step", final("reward_mae", "one_step"), "fixed"),
    ("reward error, open loop", final("reward_mae", "open_loop"), "fixed"),
    ("particle filter, %", baseline_gap("particle_filter"), "default noisy noisy_4db turbulent"),
    ("storm-blind greedy, %", baseline_gap("storm_blind_greedy"), "default turbulent city storm_front"),
    ("gap closed at the end, %", gap(), "fleet fleet_mappo"),
    *((f"gap closed after {n} episodes, %", gap(episodes=n), "fleet_mappo") for n in (250, 500, 1000)),
    ("k-means, %", baseline_gap("k_means"), "fleet town_fleet"),
    ("return over k-means's, the low end of its interval", final("over k-means", 0), "fleet town_fleet"),
    ("collisions", final("collisions"), "fleet"),
    *(
        (f"scored with {name}, %", gap(name), "fleet")
        for name in ("Q alone", "2 UAVs, of k-means", "6 UAVs, of k-means")
    ),
    ("share collected with all landed, %", final("share"), PUBLISHED),
    ("all landed, %", final("landed"), PUBLISHED),
    ("CPU seconds of training", final("cpu_seconds"), PUBLISHED),
    ("share with the plan on the next reward alone, %", final("next reward alone"), "manhattan32_alone"),
    ("gap closed at the end, %", gap(), "harvest freshness"),
    ("final return", RETURN, "harvest freshness"),
    ("MPC, %", baseline_gap("mpc"), "city"),
    ("landed, %", gap("landed"), "city"),
    ("steps to 475", first("steps", "mean_return", 475), "cartpole cartpole_no_model cartpole_dqn"),
    ("steps to −100", first("steps", "mean_return", -100), "acrobot acrobot_no_model acrobot_dqn"),
    (
        "final return",
        RETURN,
        "cartpole cartpole_no_model acrobot acrobot_no_model lake lake_no_model mobile mobile_ppo",
    ),
    ("last.ckpt's return", final("last_return"), "cartpole acrobot lake"),
    ("validation's steps", final("validation_steps"), "cartpole acrobot lake"),
    ("steps to 475, with validation's", first("all_steps", "mean_return", 475), "cartpole"),
    ("steps until it stays above −200", holds("steps", "mean_return", -200), f"pendulum {peers_of('pendulum')}"),
    ("CPU seconds until then", holds("cpu_seconds", "mean_return", -200), "pendulum"),
    ("CPU seconds until then", holds("seconds", "mean_return", -200), peers_of("pendulum")),
    ("steps until it stays above 90", holds("steps", "mean_return", 90), "mountain_car"),
    ("final return", RETURN, f"pendulum {peers_of('pendulum')} mountain_car reacher {peers_of('reacher')}"),
    ("return after 10,000 steps", after(10_000), f"reacher {peers_of('reacher')}"),
    *((f"miss after {n} steps, dB", after(n, -1 / POWERS_STEPS), "powers powers_sac") for n in (2000, 5000)),
    ("gap closed at the end, %", gap(), "noisy_velocity noisy_sac town_velocity town_sac"),
    ("random return", final("baselines", "random"), "lake mobile"),
]


def report(folder):
    table = []
    for figure, read, names in FIGURES:
        for arm in names.split():
            if values := [
                read(json.loads(path.read_text()))
                for path in sorted(folder.glob(f"{arm}-*.json"), key=lambda path: int(path.stem.rpartition("-")[2]))
            ]:
                shown = [
                    f"{v:.{0 if v % 1 == 0 else 3 if abs(v) < 1 else 2 if abs(v) < 10 else 1}f}"
                    for v in (statistics.median(values), *values)
                ]
                table.append([figure, arm, shown[0], ", ".join(shown[1:])])
    print(tabulate(table, ["figure", "arm", "median", "each seed"], "github", disable_numparse=True))
