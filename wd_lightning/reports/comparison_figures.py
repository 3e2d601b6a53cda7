"""A comparison's curves. Lines are interquartile means over seeds, and bands their 95% intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wd_lightning.evaluation.fleet_baselines import REFERENCE
from wd_lightning.reports.comparison_tables import same_task
from wd_lightning.reports.seed_statistics import ArmRuns, estimate
from wd_lightning.reports.style import canvas, line

SMOOTHING_EPISODES = 20
MAX_POINTS = 200
Curve = tuple[Any, Any]


def _band(axes: Axes, style: dict[str, Any], curves: Sequence[Curve]) -> Any:
    """Over the range that all seeds cover."""
    if any(len(x) == 0 for x, _ in curves):
        return axes.plot([], [], **style)[0]
    first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
    grid = np.unique(np.concatenate([x for x, _ in curves]))
    grid = grid[(grid >= first) & (grid <= last)]
    grid = grid if len(grid) <= MAX_POINTS else np.linspace(first, last, MAX_POINTS)
    centre, low, high = estimate(np.array([np.interp(grid, x, y) for x, y in curves]))
    if low is not None:
        axes.fill_between(grid, low, high, color=style["color"], alpha=0.2, linewidth=0)
    return axes.plot(grid, centre, marker="o" if len(grid) < 8 else "", markersize=3, **style)[0]


def _styles(arms: Sequence[ArmRuns]) -> list[dict[str, Any]]:
    """In a sweep, the colour follows the arm and the dashes follow the value."""
    keys = [(arm.sweep[0], str(arm.sweep[2])) if arm.sweep else (arm.name, arm.name) for arm in arms]
    names, values = (list(dict.fromkeys(column)) for column in zip(*keys, strict=True))
    return [line(values.index(value)) | {"color": line(names.index(name))["color"]} for name, value in keys]


def _plot(
    arms: Sequence[ArmRuns], curve: Callable[[dict[str, Any]], Curve], levels: dict[str, float], **labels: Any
) -> Figure:
    series = {arm.name: [curve(result) for result in arm.results] for arm in arms}
    columns = 2 if max(map(len, series)) <= 22 else 1
    with canvas(2.3 + 0.15 * -(-len(series) // columns)) as figure:
        axes = figure.subplots()
        handles = [_band(axes, *drawn) for drawn in zip(_styles(arms), series.values(), strict=True)]
        for name, level in levels.items():
            axes.axhline(level, color="0.45", linewidth=0.7, zorder=0)
            axes.annotate(
                name,
                (1, level),
                (2, 0),
                xycoords=axes.get_yaxis_transform(),
                textcoords="offset points",
                va="center",
                size=7,
            )
        if len(levels) == 2:  # a few flights into a corner must not flatten the range that matters
            random, best = levels.values()
            axes.set_ylim(bottom=max(axes.get_ylim()[0], random - 2 * (best - random)))
        axes.set(**labels)
        axes.locator_params("x", integer=True)
        names = [name if len(name) <= 55 else f"…{name[-54:]}" for name in series]
        figure.legend(handles, names, loc="outside lower center", ncols=columns)
    return figure


def comparison_figures(arms: Sequence[ArmRuns]) -> dict[str, Figure]:
    by_gap = all(arm.scores("gap_closed") for arm in arms)
    first = arms[0].results[0]["evaluation"]
    upper = "optimum" if "optimum" in first["baselines"] else REFERENCE
    best = "bound" if first.get("optimum_is_bound") else upper
    returns = {"random": first["baselines"]["random"]} | ({best: first["baselines"][upper]} if by_gap else {})
    returns = returns if same_task(*arms) else {}
    # Episodes of other tasks differ in length, so there the real steps are the cost.
    column, xlabel = (0, "real episodes") if by_gap else (1, "real steps")
    key, factor, ylabel = ("gap_closed", 100, "gap closed (%)") if by_gap else ("return", 1, "return")
    levels = {"random": 0.0, best: 100.0} if by_gap else returns

    def training(result: dict[str, Any]) -> Curve:
        rows = np.reshape(result["training"], (-1, 3))
        return rows[:, column], pd.Series(rows[:, 2]).rolling(SMOOTHING_EPISODES, min_periods=1).mean()

    def validation(result: dict[str, Any]) -> Curve:
        rows = [row for row in result["validation"] if row[key] is not None]
        return [row[("episode", "env_steps")[column]] for row in rows], [factor * row[key] for row in rows]

    figures = {
        "training": _plot(
            arms, training, returns, xlabel=xlabel, ylabel=f"training return, mean of {SMOOTHING_EPISODES}"
        ),
        "validation": _plot(arms, validation, levels, xlabel=xlabel, ylabel=f"greedy validation: {ylabel}"),
    }
    if swept := [arm for arm in arms if arm.sweep]:
        figures["sweep"] = _sweep(swept, "mean_return", 1, "final return")
        if by_gap:
            figures["sweep_gap_closed"] = _sweep(swept, key, factor, ylabel)
    return figures


def _sweep(arms: Sequence[ArmRuns], key: str, factor: float, ylabel: str) -> Figure:
    points = [(*arm.sweep, estimate(np.multiply(factor, arm.scores(key)))) for arm in arms if arm.sweep]
    numeric = all(type(value) in (int, float) for _, _, value, _ in points)
    names = list(dict.fromkeys(name for name, *_ in points))
    with canvas(2.3 + 0.15 * len(names)) as figure:
        axes, handles = figure.subplots(), []
        for i, name in enumerate(names):
            own = [(value if numeric else str(value), *scores) for base, _, value, scores in points if base == name]
            x, centre, low, high = zip(*(sorted(own, key=lambda point: point[0]) if numeric else own), strict=True)
            handles += axes.plot(x, centre, marker="os^vD"[i % 5], markersize=3, **line(i))
            axes.vlines(x, np.array(low, float), np.array(high, float), color=line(i)["color"], linewidth=0.8)
        axes.set(xlabel=points[0][1], ylabel=ylabel)
        figure.legend(handles, names, loc="outside lower center")
    return figure
