"""A comparison's curves. Lines are interquartile means over seeds, and bands their 95% intervals."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import ScaledTranslation

from wd_lightning.config.names import full_name
from wd_lightning.evaluation.baselines import OPTIMUM, REFERENCE
from wd_lightning.reports.comparison.seed_statistics import ArmRuns, estimate
from wd_lightning.reports.comparison.tables import same_task
from wd_lightning.reports.evaluation.flight_figures import rate_cdf
from wd_lightning.reports.style import COLOURS, ENDS, WIDE_IN, canvas, legend_below, line, styles
from wd_lightning.reports.words import MEASURES, TASKS, in_words, row_name, shortened, top_of_gap

SMOOTHING_EPISODES = 20
MAX_POINTS = 200
Curve = tuple[Any, Any]


def _band(axes: Axes, style: dict[str, Any], curves: Sequence[Curve]) -> Any:
    """Draw the interquartile mean of the seeds' (x, y) curves and its interval, over the range that all cover."""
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
    """Return each arm's line style. In a sweep, the colour follows the arm and the dashes follow the value."""
    keys = [(arm.sweep.arm, str(arm.sweep.value)) if arm.sweep else (arm.name, arm.name) for arm in arms]
    names, values = (list(dict.fromkeys(column)) for column in zip(*keys, strict=True))
    colours = styles(names)
    return [line(values.index(value)) | {"color": colours[name]["color"]} for name, value in keys]


def _plot(
    arms: Sequence[ArmRuns], curve: Callable[[dict[str, Any]], Curve], key: str, levels: dict[str, float], **labels: Any
) -> Figure:
    """Plot each arm's `curve` over its seeds, with a labelled horizontal line at each of the `levels`.

    An arm that has no training to show is a horizontal line too, at its final score under `key`.
    """
    with canvas(2.3) as figure:
        axes = figure.subplots()
        handles = [
            _band(axes, style, [curve(result) for result in arm.results])
            if arm.results[0]["training"]
            else axes.axhline(MEASURES[key].factor * arm.estimate(key)[0], **style)
            for arm, style in zip(arms, _styles(arms), strict=True)
        ]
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
        if len(levels) == 2 and "random" in levels:  # a few flights into a corner must not flatten the rest
            random, best = levels.values()
            axes.set_ylim(bottom=max(axes.get_ylim()[0], random - 2 * (best - random)))
        axes.set(**labels)
        axes.locator_params("x", integer=True)
        legend_below(figure, handles, [arm.name for arm in arms])
    return figure


def comparison_figures(arms: Sequence[ArmRuns]) -> dict[str, Figure]:
    """Draw a comparison's figures, by name: the learning curves, and the users' rates, the task's measures or sweeps.

    A sweep's learning curves are of the arms that it trained at each value.
    """
    learners = [arm for arm in arms if arm.trained or not arm.sweep]
    figures = _learning(learners) if any(arm.results[0]["training"] for arm in learners) else {}
    if arms[0].sweep:
        keys = [key for key in MEASURES if any(arm.scores(key) for arm in arms)]
        return figures | {"sweep" if key == "mean_return" else f"sweep_{key}": _sweep(arms, key) for key in keys}
    if keys := [key for key in TASKS if any(arm.scores(key) for arm in arms)]:
        figures["measures"] = _measures(arms, keys)
    rates = {arm.name: np.mean([r["rates"] for r in arm.results], 0) for arm in arms if arm.results[0]["rates"]}
    return figures | ({"rate_cdf": rate_cdf(rates, styles([arm.name for arm in arms]))} if rates else {})


def _measures(arms: Sequence[ArmRuns], keys: Sequence[str]) -> Figure:
    """Plot each of the task's own measures, with a row for each arm and its 95% interval."""
    names = [shortened(row_name(arm.name, arm.results[0]["evaluation"])) for arm in arms]
    with canvas(0.7 + 0.2 * len(arms), WIDE_IN) as figure:
        panels = figure.subplots(1, len(keys), sharey=True, squeeze=False)[0]
        for axes, key in zip(panels, keys, strict=True):
            centre, low, high = MEASURES[key].factor * np.array([arm.estimate(key) for arm in arms], float).T
            errors = np.abs([centre - low, high - centre])
            axes.errorbar(centre, range(len(arms)), xerr=errors, fmt="o", color=COLOURS[0], ms=3, lw=0.8, capsize=2)
            axes.set(xlabel=MEASURES[key].label, ylim=(len(arms) - 0.5, -0.5))
            if MEASURES[key].factor == 100:
                axes.set_xlim(*np.clip(axes.get_xlim(), -1, 101))
            axes.set_yticks(range(len(arms)), names)
            axes.grid(color="0.9", linewidth=0.5)
    return figure


def _learning(arms: Sequence[ArmRuns]) -> dict[str, Figure]:
    """Draw the training and the validation curves. Validation shows the gap closed, if every arm has one."""
    by_gap = all(arm.scores("gap_closed") for arm in arms)
    first = arms[0].results[0]["evaluation"]
    upper = "optimum" if "optimum" in first["baselines"] else REFERENCE
    best = top_of_gap(first).partition(" ")[2]
    floor = first.get("gap_from", "random")
    returns = {floor: first["baselines"][floor]} | ({best: first["baselines"][upper]} if by_gap else {})
    returns = returns if same_task(*arms) else {}
    # Episodes of other tasks differ in length, so there the real steps are the cost.
    column, xlabel = (0, "real episodes") if by_gap else (1, "real steps")
    key, factor, ylabel = ("gap_closed", 100, "gap closed (%)") if by_gap else ("return", 1, "return")
    levels = {floor: 0.0, best: 100.0} if by_gap else returns

    def training(result: dict[str, Any]) -> Curve:
        rows = np.reshape(result["training"], (-1, 3))
        return rows[:, column], pd.Series(rows[:, 2]).rolling(SMOOTHING_EPISODES, min_periods=1).mean()

    def validation(result: dict[str, Any]) -> Curve:
        rows = [row for row in result["validation"] if row[key] is not None]
        return [row[("episode", "env_steps")[column]] for row in rows], [factor * row[key] for row in rows]

    averaged, final = f"training return, mean of {SMOOTHING_EPISODES}", "gap_closed" if by_gap else "mean_return"
    return {
        "training": _plot(arms, training, "mean_return", returns, xlabel=xlabel, ylabel=averaged),
        "validation": _plot(arms, validation, final, levels, xlabel=xlabel, ylabel=f"greedy validation: {ylabel}"),
    }


def _sweep(arms: Sequence[ArmRuns], key: str) -> Figure:
    """Plot the measure `key` against the swept setting, with a line for each arm.

    The two ends of the gap are added, if at each value all arms met the same episodes.
    """
    curves: dict[str, dict[Any, tuple]] = defaultdict(dict)
    points = [(arm, *arm.sweep) for arm in arms if arm.sweep]
    numeric = all(type(value) in (int, float) for *_, value in points)
    first = {str(value): arm for arm, _, _, value in reversed(points)}
    paired = all(same_task(arm, first[str(value)]) for arm, _, _, value in points)
    for arm, name, _, value in points:
        curves[name][value if numeric else str(value)] = arm.estimate(key)
    floor = arms[0].results[0]["evaluation"].get("gap_from", "random")
    for (arm, _, _, value), end in product(points, (floor, OPTIMUM, REFERENCE)):
        if paired and key in (row := arm.results[0]["evaluation"]["policies"].get(end, {})):
            curves[end].setdefault(value if numeric else str(value), (row[key], None, None))
    # Each arm is set aside by a few points, so that no interval hides another.
    names = [name for name in curves if name not in ENDS]
    sideways = {name: min(3.5, 14 / len(names)) * (i - (len(names) - 1) / 2) for i, name in enumerate(names)}
    with canvas(2.3) as figure:
        axes, handles, looks = figure.subplots(), [], styles(list(curves))
        for i, (name, curve) in enumerate(curves.items()):
            x = sorted(curve) if numeric else list(curve)
            centre, low, high = MEASURES[key].factor * np.array([curve[value] for value in x], float).T
            marker = "" if name in ENDS and x[1:] else "os^vD"[i % 5]
            (handle,) = axes.plot(x, centre, marker=marker, markersize=3, **looks[name])
            errors = np.abs([centre - low, high - centre])
            _, caps, bars = axes.errorbar(x, centre, errors, fmt="none", color=handle.get_color(), lw=0.8, capsize=1.5)
            if name in sideways:
                for artist in (handle, *caps, *bars):
                    artist.set_transform(
                        axes.transData + ScaledTranslation(sideways[name] / 72, 0, figure.dpi_scale_trans)
                    )
            handles.append(handle)
        axes.set(xlabel=in_words(full_name(points[0][2])), ylabel=MEASURES[key].label)
        if numeric and len(values := sorted({value for *_, value in points})) <= 7:
            axes.set_xticks(values, [f"{value:g}" for value in values])
        bound = {"optimum_is_bound": any(arm.results[0]["evaluation"].get("optimum_is_bound") for arm in arms)}
        legend_below(figure, handles, [row_name(name, bound) for name in curves])
    return figure
