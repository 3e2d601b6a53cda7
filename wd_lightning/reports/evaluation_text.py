"""An evaluation as tables for the terminal."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from wd_lightning.evaluation.agent import OPEN_LOOP_STEPS
from wd_lightning.evaluation.fleet_baselines import REFERENCE

POLICY_COLUMNS = {
    "mean_return": ("return", ".2f"),
    "return_interval": ("95% interval", ".1f"),
    "gap_closed": ("gap closed", ".1%"),
    "gap_interval": ("95% interval", ".0%"),
    "rate_mbps": ("Mbit/s", ".2f"),
    "coverage": ("coverage", ".0%"),
    "fairness": ("Jain", ".3f"),
    "landed": ("landed", ".0%"),
}
ERROR_COLUMNS = {
    "mean": ("mean", ".4f"),
    "deviation": ("deviation", ".4f"),
    "largest": ("largest", ".3f"),
    "relative": ("relative", ".2%"),
    "r2": ("R²", ".4f"),
}


def cell(value: Any, form: str) -> str:
    """A number, an interval, or a dash for nothing."""
    if value is None:
        return "-"
    values = value if isinstance(value, tuple | list) else [value]
    return " to ".join(format(v, ".2g" if form.endswith("f") and 0 < abs(v) < 0.1 else form) for v in values)


def _table(title: str, rows: Mapping[str, Mapping[str, Any]], columns: Mapping[str, tuple[str, str]]) -> str:
    shown = {key: column for key, column in columns.items() if any(key in row for row in rows.values())}
    body = [[name, *(cell(row.get(key), form) for key, (_, form) in shown.items())] for name, row in rows.items()]
    headers = [title, *(header for header, _ in shown.values())]
    return tabulate(body, headers, disable_numparse=True, colalign=["left"] + ["right"] * len(shown))


def describe(summary: Mapping[str, Any]) -> str:
    names = {"optimum": "upper bound"} if summary.get("optimum_is_bound") else {REFERENCE: f"{REFERENCE} (reference)"}
    policies = {names.get(name, name): row for name, row in summary["policies"].items()}
    tables = [_table(f"episodes: {summary['episodes']}", policies, POLICY_COLUMNS)]
    if errors := summary["reward_error"]:
        rows = {"one step ahead": errors["one_step"], f"open loop, {OPEN_LOOP_STEPS} steps": errors["open_loop"]}
        tables.append(_table("model's reward error", rows, ERROR_COLUMNS))
    return "\n\n".join(tables)
