"""A comparison's tables, as cells and as CSV."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np
import pandas as pd

from wd_lightning.evaluation.info import STATISTICS
from wd_lightning.reports.comparison.seed_statistics import ArmRuns, chance_to_beat, episodes_to, interquartile_mean
from wd_lightning.reports.comparison.worlds import World
from wd_lightning.reports.words import SERVICE, Cells, cell, inert, info_table

DEFAULT_GAP = 0.8
SEED_COLUMNS = {
    "seed": ("seed", "d"),
    "return": ("return", ".2f"),
    "gap_closed": ("gap closed", ".1%"),
    "episodes": ("episodes of training", ","),
    "validation_episodes": ("of validation", ","),
    "policy_step": ("step of the policy", ","),
    "wall_clock_s": ("wall-clock (s)", ".1f"),
}


def arm_rows(arms: Sequence[ArmRuns], threshold: float | None) -> list[dict[str, Any]]:
    """Compute a row of numbers for each arm, which is what table.csv holds.

    A row has the return and the gap closed with their intervals; the episodes and seeds that reached `threshold`; the
    wall-clock time; the real episodes of training and of validation; the task's measures; and the numbers in `info`.
    Among arms with the same task, it has the difference in return from the first, and the chance to beat each other
    one. What does not apply is None.
    """
    rows, measured = [], [key for key in SERVICE if any(arm.scores(key) for arm in arms)]
    for arm in arms:
        row: dict[str, Any] = {"arm": arm.name, "seeds": len(arm.results) if arm.seeded else None}
        for name, key in (("return", "mean_return"), ("gap_closed", "gap_closed")):
            row |= _ends(name, arm.estimate(key))
        key = "return" if row["gap_closed"] is None else "gap_closed"
        level = DEFAULT_GAP if threshold is None and key == "gap_closed" else threshold
        episodes = [np.inf] if level is None else [episodes_to(result, key, level) for result in arm.results]
        seconds = [result["seconds"] for result in arm.results]
        row |= {
            "threshold": level,
            "episodes_to_threshold": np.median(episodes) if np.isfinite(np.median(episodes)) else None,
            "seeds_at_threshold": None if level is None or None in seconds else int(np.isfinite(episodes).sum()),
            "wall_clock_s": None if None in seconds else float(np.median(seconds)),
        }
        for name, key in (("training_episodes", "episodes"), ("validation_episodes", "validation_episodes")):
            counts: list[Any] = [result.get(key) for result in arm.results]
            row[name] = None if None in counts else median_low(counts)
        row |= {key: float(interquartile_mean(arm.scores(key))) if arm.scores(key) else None for key in measured}
        row |= {f"info.{key}_{kind}": own[kind] for key, own in arm.info().items() for kind in STATISTICS}
        peers = [other for other in arms if same_task(arm, other)]
        difference = (None,) * 3 if peers[0] is arm else arm.less(peers[0])
        beats = {
            f"beats {other.name}": chance_to_beat(arm.scores("mean_return"), other.scores("mean_return"))
            for other in peers
            if other is not arm
        }
        rows.append(row | _ends("difference", difference) | {"difference_from": peers[0].name} | beats)
    return rows


def _ends(name: str, values: Sequence[Any]) -> dict[str, Any]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def same_task(*arms: ArmRuns) -> bool:
    """Return whether the arms met the same episodes, judged by the baselines' returns, with the same sensors."""
    marks = [
        [result["scenario"]["sensors"], *map(result["evaluation"]["baselines"].get, ("random", "hover", "optimum"))]
        for arm in arms
        for result in arm.results
    ]
    return all(other == marks[0] for other in marks)


def _with_interval(row: dict[str, Any], name: str, form: str) -> str:
    if row[name] is None:
        return "-"
    low, high = row[f"{name}_low"], row[f"{name}_high"]
    if low is None:
        remark = " (too few seeds)" if row["seeds"] and name != "difference" else ""
        return f"{cell(row[name], form)}{remark}"
    return f"{cell(row[name], form)} [{cell(low, form)}, {cell(high, form)}]"


def _reached(row: dict[str, Any]) -> str:
    """Return the cell that says how soon, and in how many seeds, an arm reached the threshold."""
    if row["wall_clock_s"] is None:
        return "-"
    if row["threshold"] is None:
        return "no threshold given"
    level = format(row["threshold"], "g" if row["gap_closed"] is None else ".0%")
    if not row["seeds_at_threshold"]:
        return f"never reached {level}"
    median = "over the budget" if row["episodes_to_threshold"] is None else f"{row['episodes_to_threshold']:g}"
    return f"{median} ({row['seeds_at_threshold']} of {row['seeds']} reached {level})"


def _spent(row: dict[str, Any]) -> str:
    """Return the cell of the real episodes behind a final score: those of training, plus those of validation."""
    if row["validation_episodes"] is None:
        return "-"
    return f"{row['training_episodes']} + {row['validation_episodes']}"


def tables(arms: Sequence[ArmRuns], rows: Sequence[dict[str, Any]]) -> list[Cells]:
    """Format the `arm_rows` as up to three tables, without the columns that no arm has.

    They hold the scores; the chance that one arm beats another, for arms with several seeds; and the differences in
    return with the task's measures. A sweep's rows go by the swept value.
    """
    measures = {key: measure for key, measure in SERVICE.items() if key in rows[0]}
    values = [str(arm.sweep and arm.sweep.value) for arm in arms]
    rows = [row for value in dict.fromkeys(values) for own, row in zip(values, rows, strict=True) if own == value]
    scores = [
        [
            "arm",
            "seeds",
            "final return",
            "gap closed",
            "real episodes (training + validation)",
            "episodes to threshold",
            "wall-clock (s)",
        ]
    ]
    service = [["arm", "compared with", "difference in return", *(measure.header for measure in measures.values())]]
    for row in rows:
        final = _with_interval(row, "return", ".2f"), _with_interval(row, "gap_closed", ".1%")
        costs = _spent(row), _reached(row), cell(row["wall_clock_s"], ".1f")
        scores.append([row["arm"], cell(row["seeds"], "d"), *final, *costs])
        served = (cell(row[key], measure.form) for key, measure in measures.items())
        rival = "-" if row["difference"] is None else row["difference_from"]
        service.append([row["arm"], rival, _with_interval(row, "difference", "+.2f"), *served])
    rivals = [row for row in rows if (row["seeds"] or 0) > 1]
    chances = [["chance that the row beats", *(row["arm"] for row in rivals)]]
    for row in rivals:
        beats = (row.get(f"beats {other['arm']}") for other in rivals)
        chances.append([row["arm"], *("-" if chance is None else f"{chance:.2f}" for chance in beats)])
    several = any(chance != "-" for row in chances[1:] for chance in row[1:])
    shown = [scores]
    if several:
        shown.append(chances)
    if measures or len(rows) > 1:
        shown.append(service)
    return [_without_empty_columns(table) for table in shown]


def _without_empty_columns(table: Cells) -> Cells:
    kept = [column for column in zip(*table, strict=True) if set(column[1:]) != {"-"}]
    return [list(row) for row in zip(*kept, strict=True)]


def info_tables(arms: Sequence[ArmRuns]) -> list[Cells]:
    """Return the table of the numbers in the environments' `info`, if they give any."""
    by_arm = {arm.name: info for arm in arms if (info := arm.info())}
    return [info_table(by_arm)] if by_arm else []


def leaders(rows: Sequence[dict[str, Any]]) -> list[str]:
    """Return the arm with the best return of each set of several arms that met the same episodes."""
    rivals = defaultdict(list)
    for row in rows:
        rivals[row["difference_from"]].append(row)
    return [max(own, key=itemgetter("return"))["arm"] for own in rivals.values() if len(own) > 1]


def tables_with_worlds(shown: Sequence[Cells], worlds: Mapping[str, World]) -> list[Cells]:
    """Return each table with the number of each arm's world, and then one that says how the worlds differ."""
    marked = [
        [[header[0], "world (they differ)", *header[1:]]]
        + [[arm, str(worlds[arm].number), *cells] for arm, *cells in body]
        for header, *body in shown
    ]
    key = [[str(world.number), world.settings] for world in dict.fromkeys(worlds.values())]
    return [*marked, [["world", "differs from the others in"], *key]]


def rows_with_worlds(rows: Sequence[dict[str, Any]], worlds: Mapping[str, World]) -> list[dict[str, Any]]:
    """Return each row of a CSV file with the settings in which its arm's world differs from the others."""
    return [row | {"world": worlds[row["arm"]].settings} for row in rows]


def seed_rows(arms: Sequence[ArmRuns]) -> list[dict[str, Any]]:
    """Return a row for each run, as seeds.csv holds it: the return, the gap closed, the cost and the policy."""
    return [
        {
            "arm": arm.name,
            "seed": result["settings"]["seed"] if arm.seeded else None,
            "return": result["evaluation"]["mean_return"],
            "gap_closed": result["evaluation"].get("gap_closed"),
            "episodes": result["episodes"],
            "env_steps": result["steps"],
            "validation_episodes": result.get("validation_episodes"),
            "validation_steps": result.get("validation_steps"),
            "policy_file": Path(result["origin"]["file"]).name if arm.seeded else None,
            "policy_step": result["origin"]["step"] if arm.seeded else None,
            "wall_clock_s": result["seconds"],
        }
        for arm in arms
        for result in arm.results
    ]


def seed_table(rows: Sequence[dict[str, Any]], worlds: Mapping[str, World]) -> Cells:
    """Format the `seed_rows`, without the columns that no run has."""
    body = [[row["arm"], *(cell(row[key], form) for key, (_, form) in SEED_COLUMNS.items())] for row in rows]
    table = _without_empty_columns([["arm", *(header for header, _ in SEED_COLUMNS.values())], *body])
    return tables_with_worlds([table], worlds)[0] if worlds else table


def as_csv(rows: Sequence[dict[str, Any]]) -> str:
    """Return rows as CSV text, in which no arm's name can be run as a spreadsheet's formula."""
    frame = pd.DataFrame(rows, dtype=object)
    names = frame.columns.intersection(["arm", "difference_from", "policy_file"])
    return frame.assign(**{name: inert(frame[name]) for name in names}).to_csv(index=False)
