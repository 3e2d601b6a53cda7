"""The figures of learning.py: each seed's value, and their median."""

import json
import statistics
from math import inf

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


def baseline_gap(name):
    def read(rows):
        returns = rows[-1]["baselines"]
        return 100 * (returns[name] - returns["random"]) / (returns["optimum"] - returns["random"])

    return read


ABLATIONS = " ".join(f"ablation_{part}" for part in ("imagination", "planning", "memory", "set", "symmetry"))
RETURN, SECONDS = final("mean_return"), final("seconds")
FIGURES = [
    ("gap closed after 20 episodes, %", gap(episodes=20), "default default_no_model"),
    (
        "gap closed at the end, %",
        gap(),
        "default default_cli default_bf16 default_no_model default_ppo default_cli_short",
    ),
    ("particle filter's gap closed, %", baseline_gap("particle_filter"), "default turbulent"),
    ("wall-clock, s", SECONDS, "default_cli default_cli_short default_ppo"),
    ("seconds to 50%", first("seconds", "gap_closed", 0.5), "default_ppo"),
    ("episodes to 80%", first("episodes", "gap_closed", 0.8), "default default_no_model default_no_model_unaveraged"),
    ("gap closed with 5 users, %", gap("gap_5_users"), "default"),
    ("gap closed with 30 users, %", gap("gap_30_users"), "default"),
    ("episodes to 990", first("episodes", "mean_return", 990), "fixed fixed_dqn"),
    ("return after 30 episodes", RETURN, "fixed fixed_dqn"),
    ("reward error, one step", final("reward_mae", "one_step"), "fixed"),
    ("reward error, open loop", final("reward_mae", "open_loop"), "fixed"),
    ("gap closed, %", gap(), "turbulent turbulent_ppo city city_ppo storm_front storm_front_ppo"),
    ("storm-blind greedy's gap closed, %", baseline_gap("storm_blind_greedy"), "turbulent storm_front"),
    ("true-reward greedy's gap closed, %", baseline_gap("storm_aware_greedy"), "city"),
    ("MPC's gap closed, %", baseline_gap("mpc"), "city"),
    ("landed, %", gap("landed"), "city"),
    ("gap closed after 3 episodes, %", gap(episodes=3), f"default default_no_model {ABLATIONS}"),
    ("gap closed after 20 episodes, %", gap(), ABLATIONS),
    ("steps to 475", first("steps", "mean_return", 475), "cartpole cartpole_no_model cartpole_dqn"),
    ("steps to −100", first("steps", "mean_return", -100), "acrobot acrobot_no_model acrobot_dqn"),
    (
        "final return",
        RETURN,
        "cartpole cartpole_no_model acrobot acrobot_no_model lake lake_no_model mobile mobile_ppo",
    ),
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
                    f"{v:.{0 if v % 1 == 0 else 3 if abs(v) < 1 else 1}f}" for v in (statistics.median(values), *values)
                ]
                table.append([figure, arm, shown[0], ", ".join(shown[1:])])
    print(tabulate(table, ["figure", "arm", "median", "each seed"], "github", disable_numparse=True))
