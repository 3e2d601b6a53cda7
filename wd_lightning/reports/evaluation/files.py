"""What `eval --out` writes."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import FIXED_ID, UAV_ID
from wd_lightning.config.sources import Source, dump_yaml, lookup, stack
from wd_lightning.environments import FACTORY_ID
from wd_lightning.evaluation.policy_names import AGENT, kind_of
from wd_lightning.evaluation.results import Results
from wd_lightning.field.radio_map.scores import MAPS, LogResults
from wd_lightning.files import BEST, LAST
from wd_lightning.inputs import input_files
from wd_lightning.outputs import check_outputs, write_outputs
from wd_lightning.reports.evaluation.animation import animations
from wd_lightning.reports.evaluation.dream import dream_still
from wd_lightning.reports.evaluation.flight_figures import episode_figures, progress_figure, rate_cdf
from wd_lightning.reports.evaluation.own_figures import learned_map
from wd_lightning.reports.evaluation.player import player_data
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.evaluation.sheets import as_csv, episode_table, flight_logs, log_table, rate_table, step_table
from wd_lightning.reports.evaluation.text import headline, reward_in_words, tables, world_in_words
from wd_lightning.reports.glossary import explained, explained_logs
from wd_lightning.reports.markup import as_latex
from wd_lightning.reports.page import embedded, page
from wd_lightning.reports.site.figures import log_figures
from wd_lightning.reports.site.text import log_headline
from wd_lightning.reports.style import encodings
from wd_lightning.reports.words import gap_in_words

GROUP = "eval"
MOST_NAMED = 5
"""Of the logs that were scored, so many are named at the top of the page."""
Contents = tuple[dict[str, bytes], dict[str, Any]]
"""Files by their names, and what the page's template is given."""


def check_evaluation(folder: Path, policies: Iterable[Any], sources: Sequence[Source]) -> list[Path]:
    """Refuse a folder before the scoring, by those names that every evaluation of this kind writes.

    Args:
        folder: Where the evaluation is to be written.
        policies: What is to be scored: checkpoints, baselines and the user's own policies.
        sources: The configs and the settings that were given.

    Returns:
        The files that the evaluation reads, and those that its checkpoints have learned from.
    """
    checkpoints = [Checkpoint(given) for given in policies if kind_of(given) == "checkpoint"]
    trained = [saved.settings.tree() for saved in checkpoints]
    inputs = input_files(sources, [saved.path for saved in checkpoints])
    inputs += [path for settings in trained for path in input_files([settings])]
    world = stack([*trained[:1], *sources])
    names = ["summary.json", "report.html", "table.tex"]
    if lookup(stack(sources), "logs.files"):
        names += ["map.csv", "forecast.csv", "radio_map.png", "radio_map.pdf", "signal.png", "signal.pdf"]
    else:
        names += ["episodes.csv", "steps.csv"]
        if lookup(world, "env.id") in (None, UAV_ID, FIXED_ID):
            names += ["flight.png", "flight.pdf", "flight.gif"]
            if lookup(world, "scenario.reward.objective") in ("collect", "freshness", "connected"):
                names += ["progress.png", "progress.pdf"]
            else:
                names += ["rates.csv", "rate_cdf.png", "rate_cdf.pdf"]
            if lookup(world, "scenario.fleet.count") in (None, 1):
                names += ["logs/flight_01.csv", "survey/flight_01.csv"]
    check_outputs(folder, names, GROUP, inputs)
    return inputs


def _run_name(checkpoint: Path) -> str:
    """Return the name of a run's folder, or of a checkpoint that stands alone."""
    return checkpoint.resolve().parent.name if checkpoint.name in (LAST, BEST) else checkpoint.stem


def _heading(results: Results, summary: dict[str, Any]) -> dict[str, str]:
    """Return what a page says first: what was scored, in which world, and with what result."""
    setup = summary["setup"]
    if results.simulated:
        scenario = results.simulated.world.scenario
        world = f"The simulator: {world_in_words(scenario)}. {reward_in_words(scenario)}"
    else:
        world = "Your environment."
    if setup.get("env", {}).get("id", FACTORY_ID) != FACTORY_ID:
        world = f"{setup['env']['id']}. {world}"
    scored = results.policies[0]
    if scored == AGENT and setup.get("checkpoint"):
        path, origin = Path(setup["checkpoint"]), setup["origins"][AGENT]
        scored = _run_name(path)
        world += f". “{AGENT}” is {path.name}, after {origin['step']:,} real steps of training"
        if path.name in (LAST, BEST):
            world += f" ({origin['why']})"
    return {"scored": scored, "world": world, "headline": headline(summary)}


def _of_logs(results: LogResults, summary: dict[str, Any]) -> Contents:
    sheets = {
        "map.csv": log_table(results.mapped, MAPS),
        "forecast.csv": log_table(results.forecast, (*MAPS, "last_value")),
    }
    files = encodings(log_figures(results)) | {name: as_csv(sheet) for name, sheet in sheets.items()}
    logs = list(results.mapped["file"].unique())
    listed = ", ".join(logs[:MOST_NAMED]) + (f" and {len(logs) - MOST_NAMED} more" if logs[MOST_NAMED:] else "")
    return files, {
        "scored": f"{_run_name(results.checkpoint)} on flight logs",
        "world": f"The radio map in {results.checkpoint.name} predicts the signals that were measured in {listed}.",
        "headline": log_headline(summary),
        "tables": explained_logs(tables(summary)),
    }


def _of_episodes(results: Results, summary: dict[str, Any]) -> Contents:
    shown: dict[str, Any] = _heading(results, summary) | {
        "tables": explained(tables(summary), gap_in_words(summary)),
        "failures": summary["failures"],
        "setup": dump_yaml(summary["setup"]),
    }
    if not results.records:
        return {}, shown
    files, sheets, figures = {}, {"episodes": episode_table(results)}, episode_figures(results)
    scene = Scene(results) if results.simulated else None
    if results.shown == results.policies[0]:  # these files do not name their policy, which is always the first
        sheets["steps"] = step_table(results)
        files = animations(results, scene) | flight_logs(results)
    if scene:
        shown["flight"] = player_data(scene)
        if results.rates():
            sheets["rates"] = rate_table(results)
            figures["rate_cdf"] = rate_cdf(results.rate_quantiles(), scene.styles, scene.label)
        elif progress := progress_figure(results, scene):
            figures["progress"] = progress
        if dream := dream_still(scene):
            shown["still"] = "coverage" if scene.has_coverage else "dream"
            figures[shown["still"]] = dream
    if learned := learned_map(results):
        figures["learned_map"], sheets["learned_map"] = learned.figure(), learned.table()
    return encodings(figures) | {f"{name}.csv": as_csv(sheet) for name, sheet in sheets.items()} | files, shown


def write_evaluation(results: Results | LogResults, folder: Path, inputs: Iterable[Path] = ()) -> list[str]:
    """Write the report, its tables and its figures in place of an earlier evaluation's.

    Args:
        results: Of simulated flights, or of logs.
        folder: Where they go.
        inputs: Files that must stay as they are, besides those that the results' own settings name.

    Returns:
        The names of the files and sub-folders that were written.
    """
    summary = results.summary()
    if isinstance(results, LogResults):
        (files, shown), settings = _of_logs(results, summary), results.model.settings.tree()
    else:
        (files, shown), settings = _of_episodes(results, summary), results.setup
    files = {
        "summary.json": json.dumps(summary, indent=2).encode(),
        "table.tex": as_latex(*tables(summary)).encode(errors="replace"),
        **files,
    }
    files["report.html"] = page(
        "evaluation.html",
        **shown,
        links=[name for name in files if "/" not in name and not name.endswith((".png", ".pdf"))],
        figures=embedded(files),
        animations=embedded({name: data for name, data in files.items() if name != "flight.gif"}, "gif"),
    )
    write_outputs(folder, files, GROUP, [*inputs, *input_files([settings])])
    return list(dict.fromkeys(re.sub("/.*", "/", name) for name in files))
