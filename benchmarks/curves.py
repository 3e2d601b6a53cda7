"""Learning curves beside PPO's, from the runs of learning.py: `python benchmarks/curves.py` redraws the manual's."""

import json
from pathlib import Path

import pandas as pd
from learning import OUT

from wd_lightning.reports import style

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "curves.png"
SCENARIOS = ("default", "noisy")
AGENTS = {"ours": "", "tuned PPO": "_ppo"}
COSTS = {"episodes": "real episodes", "cpu_seconds": "CPU seconds of training"}


def runs(arm):
    """A table for each seed, with a row for each budget. A peer's `seconds` are those of the CPU."""
    tables = [pd.DataFrame(json.loads(path.read_text())) for path in OUT.glob(f"{arm}-*.json")]
    return [table.assign(cpu_seconds=table.get("cpu_seconds", table["seconds"])) for table in tables]


def draw(axes, scenario, cost):
    """Each seed is a thin line, and their median a thick one."""
    for number, (name, suffix) in enumerate(AGENTS.items()):
        seeds = runs(scenario + suffix)
        for seed in seeds:
            axes.plot(seed[cost], 100 * seed["gap_closed"], color=style.COLOURS[number], linewidth=0.4, alpha=0.5)
        median = pd.concat(seeds)[[cost, "gap_closed"]].groupby(level=0).median()
        axes.plot(median[cost], 100 * median["gap_closed"], linewidth=1.8, label=name, **style.line(number))
    axes.set(xscale="log", ylim=(0, 100), xlabel=COSTS[cost], ylabel=f"gap closed on {scenario}, %")
    axes.xaxis.set_major_formatter("{x:g}")


if __name__ == "__main__":
    with style.canvas(4, style.WIDE_IN) as figure:
        for row, scenario in zip(figure.subplots(2, 2, sharex="col"), SCENARIOS, strict=True):
            for axes, cost in zip(row, COSTS, strict=True):
                draw(axes, scenario, cost)
                axes.label_outer()
        style.legend_below(figure, *axes.get_legend_handles_labels())
    PICTURE.write_bytes(style.encode(figure))
