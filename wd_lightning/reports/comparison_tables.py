"""A comparison's tables, and their forms as CSV, Markdown and LaTeX. Names stay text in each."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from tabulate import LATEX_ESCAPE_RULES, tabulate

from wd_lightning.reports.seed_statistics import ArmRuns, chance_to_beat, episodes_to, estimate

Table = list[list[str]]
"""Rows of text, the first being the header."""
DEFAULT_GAP = 0.8


def figures(arms: Sequence[ArmRuns], threshold: float | None) -> list[dict[str, Any]]:
    """A row of numbers for each arm."""
    rows = []
    for arm in arms:
        row: dict[str, Any] = {"arm": arm.name, "seeds": len(arm.results)}
        for name, key in (("return", "mean_return"), ("gap_closed", "gap_closed")):
            values = estimate(arm.scores(key)) if arm.scores(key) else (None,) * 3
            row |= dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))
        key = "return" if row["gap_closed"] is None else "gap_closed"
        level = DEFAULT_GAP if threshold is None and key == "gap_closed" else threshold
        episodes = [np.inf] if level is None else [episodes_to(result, key, level) for result in arm.results]
        row |= {
            "threshold": level,
            "episodes_to_threshold": np.median(episodes) if np.isfinite(np.median(episodes)) else None,
            "seeds_at_threshold": None if level is None else int(np.isfinite(episodes).sum()),
            "wall_clock_s": float(np.median([result["seconds"] for result in arm.results])),
        }
        beats = {
            f"beats {o.name}": chance_to_beat(arm.scores("mean_return"), o.scores("mean_return"))
            for o in arms
            if o is not arm and same_task(arm, o)
        }
        rows.append(row | beats)
    return rows


def same_task(*arms: ArmRuns) -> bool:
    """Whether the arms were scored on the same episodes, as far as the baselines' returns show."""
    baselines = [result["evaluation"]["baselines"] for arm in arms for result in arm.results]
    return all(other == baselines[0] for other in baselines)


def _with_interval(row: dict[str, Any], name: str, form: str) -> str:
    if row[name] is None:
        return "-"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    return f"{row[name]:{form}} " + ("(too few seeds)" if low is None else f"[{low:{form}}, {high:{form}}]")


def _reached(row: dict[str, Any]) -> str:
    if row["threshold"] is None:
        return "no threshold given"
    level = format(row["threshold"], "g" if row["gap_closed"] is None else ".0%")
    if not row["seeds_at_threshold"]:
        return f"never reached {level}"
    median = "over the budget" if row["episodes_to_threshold"] is None else f"{row['episodes_to_threshold']:g}"
    return f"{median} ({row['seeds_at_threshold']} of {row['seeds']} reached {level})"


def tables(rows: Sequence[dict[str, Any]]) -> list[Table]:
    scores = [["arm", "seeds", "final return", "gap closed", "episodes to threshold", "wall-clock (s)"]]
    chances = [["chance that the row beats", *(row["arm"] for row in rows)]]
    for row in rows:
        final = _with_interval(row, "return", ".2f"), _with_interval(row, "gap_closed", ".1%")
        scores.append([row["arm"], str(row["seeds"]), *final, _reached(row), f"{row['wall_clock_s']:.1f}"])
        beats = (row.get(f"beats {other['arm']}") for other in rows)
        chances.append([row["arm"], *("-" if chance is None else f"{chance:.2f}" for chance in beats)])
    return [scores, chances] if len(rows) > 1 else [scores]


def seed_rows(arms: Sequence[ArmRuns]) -> list[dict[str, Any]]:
    return [
        {
            "arm": arm.name,
            "seed": result["settings"]["seed"],
            "return": result["evaluation"]["mean_return"],
            "gap_closed": result["evaluation"].get("gap_closed"),
            "episodes": len(result["training"]),
            "env_steps": result["steps"],
            "wall_clock_s": result["seconds"],
        }
        for arm in arms
        for result in arm.results
    ]


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    frame = pd.DataFrame(rows)
    frame["arm"] = frame["arm"].str.replace(r"^(?=\s*[=+\-@])", "'", regex=True)  # or a spreadsheet runs it
    return frame.to_csv(index=False)


def as_markdown(table: Table) -> str:
    escaped = [
        [re.sub(r"[\\`*<>|&$!]|\](?=\()|(?<![^\W_])_", r"\\\g<0>", " ".join(text.split())) for text in row]
        for row in table
    ]
    return tabulate(escaped[1:], escaped[0], "github", disable_numparse=True)


def as_latex(table: Table) -> str:
    # After a row's \\, a [ or * would be read as its option; a | is a dash in the default font encoding.
    rules = str.maketrans(LATEX_ESCAPE_RULES | {"[": "{[}", "*": "{*}", "|": r"\textbar{}"})
    escaped = [[" ".join(text.split()).translate(rules) for text in row] for row in table]
    return tabulate(escaped[1:], escaped[0], "latex_raw", disable_numparse=True)
