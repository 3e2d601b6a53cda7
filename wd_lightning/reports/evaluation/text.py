"""An evaluation as tables."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from wd_lightning.config.scenario import Scenario
from wd_lightning.evaluation.agent import OPEN_LOOP_STEPS
from wd_lightning.reports.site.text import log_scores
from wd_lightning.reports.words import SERVICE, Cells, cell, gap_in_words, info_table, row_name

SCORE_COLUMNS = {
    "mean_return": ("return", ".2f"),
    "return_interval": ("95% interval", ".1f"),
    "gap_closed": ("gap closed", ".1%"),
    "gap_interval": ("95% interval", ".0%"),
    "difference": ("minus first", "+.2f"),
    "difference_interval": ("paired 95%", "+.1f"),
}
SERVICE_COLUMNS = {key: (measure.header, measure.form) for key, measure in SERVICE.items()} | {
    "forbidden": ("forbidden", ".1%"),
    "decision_ms": ("ms a decision", ".2f"),
}
OUTCOMES = {
    "collected": "It collected {} of the data.",
    "mean_age": "The users' mean age was {} steps.",
    "arrived": "It arrived in {} of its flights.",
    "outage": "In the average flight, its link was out for {} of the time.",
}
REWARDS = {
    "mean_rate": "the users' mean rate, in Mbit/s",
    "proportional_fair": "the mean of the natural logarithms of the users' rates, in Mbit/s",
    "worst_rate": "the lowest of the users' rates, in Mbit/s",
    "coverage": "the share of the users that are covered",
    "collect": "the data that was collected in it, in Mbit",
    "freshness": "minus the mean age of the users' updates, in steps",
    "connected": "−1, less {outage_weight:g} times the chance of an outage",
}
ERROR_COLUMNS = {
    "mean": ("mean", ".4f"),
    "deviation": ("deviation", ".4f"),
    "largest": ("largest", ".3f"),
    "relative": ("relative", ".2%"),
    "r2": ("R²", ".4f"),
}


def _table(title: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> Cells:
    """Make a table of those `columns`, each a header and a format, that some row has a value for."""
    shown = {key: column for key, column in columns.items() if any(key in row for row in rows.values())}
    body = [
        [name, *(cell(row.get(key), form) for key, (_, form) in shown.items())]
        for name, row in rows.items()
        if shown.keys() & row.keys()
    ]
    return [[title, *(header for header, _ in shown.values())], *body]


def tables(summary: Mapping[str, Any]) -> list[Cells]:
    """Format an evaluation's summary as tables: the scores, the task's measures, `info`, and the model's errors."""
    if "map" in summary:
        return [log_scores(summary)]
    policies = {row_name(name, summary): row for name, row in summary["policies"].items()}
    found = [_table(f"episodes: {summary['episodes']}", policies, SCORE_COLUMNS), _table("", policies, SERVICE_COLUMNS)]
    found.append(info_table({name: row["info"] for name, row in policies.items() if "info" in row}))
    if errors := summary["reward_error"]:
        rows = {"one step ahead": errors["one_step"], f"open loop, {OPEN_LOOP_STEPS} steps": errors["open_loop"]}
        found.append(_table("model's reward error", rows, ERROR_COLUMNS))
    return [table for table in found if table[1:]]


def headline(summary: Mapping[str, Any]) -> str:
    """Return the first policy's result as a sentence or two, or nothing if it has none."""
    if summary.get("mean_return") is None:
        return ""
    episodes = f"{summary['episodes']:,} episodes" if summary["episodes"] > 1 else "one episode"
    text = f"“{summary['policy']}” earned a mean return of {cell(summary['mean_return'], '.2f')} in {episodes}."
    if summary.get("gap_closed") is not None:
        text += f" That is {summary['gap_closed']:z.1%} of the way {gap_in_words(summary)}."
    elif "random" in summary["baselines"] and summary["policy"] != "random":
        text += f" Random actions earned {cell(summary['baselines']['random'], '.2f')}."
    for key in [key for key in OUTCOMES if key in summary]:
        text += " " + OUTCOMES[key].format(cell(summary[key], SERVICE[key].form))
    return text


def world_in_words(scenario: Scenario) -> str:
    """Return the outline of a simulated world, such as "1 UAV, 640 m wide, 100 steps of 1 s, ..."."""
    uavs, reward = scenario.fleet.count, scenario.reward
    parts = [f"{uavs} UAVs" if uavs > 1 else "1 UAV", f"{scenario.grid_size * scenario.cell_m:,g} m wide"]
    parts += ["continuous actions"] * scenario.flight.continuous
    parts += ["a town"] * scenario.buildings.present + [f"{scenario.steps:,} steps of {scenario.step_s:g} s"]
    return ", ".join([*parts, f"the objective {reward.plugin or reward.objective}"])


def reward_in_words(scenario: Scenario) -> str:
    """Return a sentence on what a step earns and is charged, and one on who counts as covered."""
    reward = scenario.reward
    earned = f"what {reward.plugin} gives" if reward.plugin else REWARDS[reward.objective].format(**dict(reward))
    charges = {
        f"{reward.move_penalty:g} times the square of the cells moved": reward.move_penalty,
        f"{reward.energy_price_per_kj:g} for each kJ of propulsion": reward.energy_price_per_kj,
        f"{reward.stranding_penalty:,g} for a UAV that fails to land": scenario.flight.timed
        and reward.stranding_penalty,
    }
    text = ", less ".join([f"A step's reward is {earned}", *(words for words, size in charges.items() if size)]) + "."
    if reward.scheduled or scenario.connected:
        return text
    return f"{text} A user counts as covered above {reward.coverage_mbps:g} Mbit/s."


def for_terminal(table: Cells) -> str:
    """Return a table as plain text, with its numbers aligned to the right."""
    return tabulate(table[1:], table[0], disable_numparse=True, colalign=["left"] + ["right"] * (len(table[0]) - 1))
