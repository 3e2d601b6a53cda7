"""How measures and settings are named in tables and on axes, and how users' names stay text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from wd_lightning.evaluation.baselines import OPTIMUM, REFERENCE

if TYPE_CHECKING:
    import pandas as pd

Cells = list[list[str]]
"""Rows of text, the first being the header."""


class SweepPoint(NamedTuple):
    """An arm's place in a sweep."""

    arm: str
    setting: str
    """As it was typed."""
    value: Any


class Measure(NamedTuple):
    """How a measure is shown: its `header` in a table, its `label` on an axis, its number format, and its meaning."""

    header: str
    label: str
    form: str
    meaning: str = ""

    @property
    def factor(self) -> int:
        """What the summary's number is multiplied by on an axis: 100 for a percentage, and otherwise 1."""
        return 100 if self.form.endswith("%") else 1


TASKS = {
    "collected": Measure("collected", "data collected (%)", ".1%", "the share of the users' data that the UAVs took"),
    "collected_landed": Measure(
        "if all landed",
        "data collected, with all landed (%)",
        ".1%",
        "the same share, counted as 0 in an episode where a UAV did not land",
    ),
    "mean_age": Measure(
        "mean age", "mean age (steps)", ".2f", "the steps since a user's last update, as a mean over users and steps"
    ),
    "peak_age": Measure("peak age", "peak age (steps)", ".1f", "the greatest age that any user reached in an episode"),
    "arrived": Measure(
        "arrived",
        "flights that arrived (%)",
        ".0%",
        "the share of flights that reached the goal in time. A late flight is scored as if it then took the "
        "quickest way to the goal, with its link out all that way",
    ),
    "outage": Measure(
        "outage", "outage (%)", ".1%", "the chance that the link is out, as a mean over a flight's steps"
    ),
    "flight_s": Measure("time (s)", "time of flight (s)", ".0f", "until the goal, or until the time is up"),
}
"""What the tasks are judged by in which the users' rates do not count."""
SERVICE = {
    **TASKS,
    "rate_mbps": Measure(
        "Mbit/s", "mean rate (Mbit/s)", ".2f", "a user's rate, as a mean over the users and the steps"
    ),
    "p5_rate_mbps": Measure(
        "5th pct",
        "5th-percentile rate (Mbit/s)",
        ".2f",
        "the mean rate, in Mbit/s, that one user in twenty stays below",
    ),
    "coverage": Measure(
        "coverage", "coverage (%)", ".0%", "the share of users whose rate is above the threshold, coverage_mbps"
    ),
    "fairness": Measure(
        "Jain", "Jain's index", ".3f", "Jain's index of fairness, which is 1 if all users have one rate"
    ),
    "energy_kj": Measure("kJ", "propulsion energy (kJ)", ".1f", "the energy of propulsion in an episode, of all UAVs"),
    "landed": Measure(
        "landed",
        "episodes with all landed (%)",
        ".0%",
        "the share of episodes that ended with every UAV at its landing site",
    ),
    "held": Measure(
        "held", "moves held back (%)", ".1%", "the share of moves that were stopped, to keep two UAVs apart"
    ),
}
MEASURES = {
    "mean_return": Measure("return", "return", ".2f"),
    "gap_closed": Measure("gap closed", "gap closed (%)", ".1%"),
    **SERVICE,
}
LONGEST_NAME = 45
UNITS = {
    "_per_kj": "per kJ",
    "_mm_h": "mm/h",
    "_mbps": "Mbit/s",
    "_mps": "m/s",
    "_dbm": "dBm",
    "_db": "dB",
    "_hz": "Hz",
    "_deg": "°",
    "_rad": "rad",
    "_cells": "cells",
    "_m": "m",
    "_s": "s",
    "_j": "J",
}
WORDS = {
    "scenario.users.count": "number of users",
    "scenario.fleet.count": "number of UAVs",
    "scenario.grid_size": "side of the area (cells)",
    "scenario.cell_m": "side of a cell (m)",
    "scenario.steps": "steps in an episode",
    "scenario.step_s": "duration of a step (s)",
    "scenario.flight.level_m": "height between levels (m)",
    "scenario.weather.storms": "number of storms",
    "scenario.weather.intensity": "storm intensity",
    "scenario.weather.sigma_cells": "storm width (cells)",
    "scenario.weather.rain_mm_h": "rain rate (mm/h)",
    "scenario.channel.power_dbm": "transmit power (dBm)",
    "scenario.channel.exponent": "path-loss exponent",
    "scenario.reward.coverage_mbps": "coverage threshold (Mbit/s)",
    "scenario.sensors.dropout": "share of gains missing",
    "episodes": "real episodes",
    "steps": "real steps",
    "q.gamma": "discount γ",
    "imagination.share": "imagined share ρ",
}


def row_name(name: str, summary: Mapping[str, Any]) -> str:
    """Return a policy's name in a table or a legend. What is only a bound or a reference is called so."""
    if name == REFERENCE:
        return f"{name} (reference)"
    if name == OPTIMUM and summary.get("baselines_on_lattice"):
        return "lattice bound" if summary.get("optimum_is_bound") else "lattice optimum"
    return "upper bound" if name == OPTIMUM and summary.get("optimum_is_bound") else name


def gap_in_words(summary: Mapping[str, Any]) -> str:
    """Return the gap's two ends, as in "from a random flight to the optimum"."""
    bottom = "the straight way" if summary.get("gap_from") == "straight" else "a random flight"
    return f"from {bottom} to {top_of_gap(summary)}"


def top_of_gap(summary: Mapping[str, Any]) -> str:
    """Return the words for what closes the whole gap in an evaluation."""
    if OPTIMUM not in summary["baselines"]:
        return "the reference"
    name = row_name(OPTIMUM, summary)
    return f"an {name}" if name == "upper bound" else f"the {name}"


def value_words(objective: str | None) -> str:
    """Return what a user's first value is under an objective."""
    return {"collect": "data left", "freshness": "age (steps)"}.get(objective or "", "user value")


def in_words(setting: str) -> str:
    """Return a setting's full name as an axis's label."""
    if setting in WORDS:
        return WORDS[setting]
    name = setting.rpartition(".")[2] if setting.startswith(("scenario.", "env.")) else setting
    suffix = next(filter(name.endswith, UNITS), "")
    words = name.removesuffix(suffix).replace("q.", "Q ").replace(".", " ").replace("_", " ")
    return f"{words} ({UNITS[suffix]})" if suffix else words


def shortened(name: str) -> str:
    """Cut a long name to `LONGEST_NAME` characters. Its end is kept, since that is where paths differ."""
    name = " ".join(name.split())
    return name if len(name) <= LONGEST_NAME else f"…{name[1 - LONGEST_NAME :]}"


def cell(value: Any, form: str) -> str:
    """Format a number or an interval by `form`, or None as a dash.

    A fixed-point number that would have fewer than two significant digits keeps two, and zero has no minus sign.
    """
    if value is None:
        return "-"
    values = value if isinstance(value, tuple | list) else [value]
    texts, sign, digits = [], "+" * form.startswith("+"), form.partition(".")[2]
    for number in values:
        if form.endswith("f") and 0 < abs(number) < min(0.1, 10.0 ** (1 - int(digits[:-1]))):
            texts.append(format(number, f"{sign}.2g"))
        else:
            texts.append(format(number, f"{sign}z{form.lstrip('+')}" if digits else form))
    return " to ".join(texts)


def info_table(by_policy: Mapping[str, Mapping[str, Mapping[str, float | None]]]) -> Cells:
    """Make a table of the summaries of `info`, with a column for each policy, from each one's by key and statistic."""
    rows = dict.fromkeys((key, name) for info in by_policy.values() for key in info for name in info[key])
    body = [
        [f"{shortened(key)}, {name}", *(_in_any_unit(info.get(key, {}).get(name)) for info in by_policy.values())]
        for key, name in rows
    ]
    return [["info", *by_policy], *body]


def _in_any_unit(number: float | None) -> str:
    return cell(number, ",.0f" if number and 1e4 <= abs(number) < 1e12 else ".4g")


def inert(names: "pd.Series") -> "pd.Series":
    """Put an apostrophe before each text that begins as a formula does, so that a spreadsheet will not run it."""
    return names.astype(str).str.replace(r"^(?=\s*[=+\-@]|[\t\r])", "'", regex=True)
