"""What `eval --out` writes."""

import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import FIXED_ID, UAV_ID
from wd_lightning.config.sources import Source, dump_yaml, lookup, stack
from wd_lightning.environments import FACTORY_ID
from wd_lightning.evaluation.info import PREFIX, STATISTICS, info_in
from wd_lightning.evaluation.measures import positions_in
from wd_lightning.evaluation.policy_names import AGENT, kind_of
from wd_lightning.evaluation.results import Results
from wd_lightning.evaluation.rollout import playback
from wd_lightning.evaluation.simulated_logs import logs_of, survey_controller
from wd_lightning.field.radio_map.scores import MAPS, LogResults
from wd_lightning.files import BEST, LAST
from wd_lightning.inputs import input_files
from wd_lightning.outputs import check_outputs, write_outputs
from wd_lightning.reports.evaluation.animation import animations
from wd_lightning.reports.evaluation.dream import dream_still, dreamer
from wd_lightning.reports.evaluation.flight_figures import episode_figures, progress_figure, rate_cdf
from wd_lightning.reports.evaluation.own_figures import learned_map
from wd_lightning.reports.evaluation.player import player_data
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.evaluation.text import headline, tables, world_in_words
from wd_lightning.reports.glossary import explained
from wd_lightning.reports.markup import as_latex
from wd_lightning.reports.page import embedded, page
from wd_lightning.reports.site.figures import log_figures
from wd_lightning.reports.style import encodings
from wd_lightning.reports.words import gap_in_words, inert

MOST_LOGS, MOST_LOGGED_ROWS = 50, 200_000
GROUP = "eval"
VELOCITY = "velocity_east", "velocity_north", "velocity_up"


def episode_table(results: Results) -> pd.DataFrame:
    """Make episodes.csv: a row for each policy and episode, with its seed, its return and its measures.

    Each number in the environment's `info` adds its mean over the steps and its last value, as KEY_mean and KEY_last.
    """
    episodes, columns = {"episode": np.arange(len(results.seeds)) + 1, "seed": results.seeds}, {}
    for name, returns in results.returns().items():
        columns[name] = {**episodes, "return": returns, **results.measures(name)}
        for key, summaries in results.info.get(name, {}).items():
            columns[name] |= {f"{key}_{kind}": own for kind, own in zip(STATISTICS, summaries, strict=True)}
    return _by_policy(columns)


def rate_table(results: Results) -> pd.DataFrame:
    """Make rates.csv: the columns policy, episode, user and rate_mbps, for each user who was in the episode."""
    columns = {}
    for name, rates in results.rates().items():
        episode, user = np.nonzero(~np.isnan(rates))
        columns[name] = {"episode": episode + 1, "user": user + 1, "rate_mbps": rates[episode, user]}
    return _by_policy(columns)


def _by_policy(columns: dict[str, dict]) -> pd.DataFrame:
    names = inert(pd.Series(list(columns)))
    return pd.concat(pd.DataFrame({"policy": name, **own}) for name, own in zip(names, columns.values(), strict=True))


def _action_columns(results: Results, action: np.ndarray) -> dict[str, np.ndarray]:
    """Return a record's actions as the environment took them: (steps, episodes, vehicles, ...) for each part."""
    if codec := results.codec:
        return {part.name: values for part, values in zip(codec.parts, codec.decode_parts(action), strict=True)}
    if results.simulated and results.simulated.world.scenario.flight.continuous:
        return dict(zip(VELOCITY, np.moveaxis(action, -1, 0).clip(-1, 1), strict=False))
    return {"action": action}


def step_table(results: Results) -> pd.DataFrame:
    """Make steps.csv: a row for each episode and step of the first policy.

    It has the action, the reward, the measures and any predicted rewards. A simulated flight adds x and y in cells, and
    altitude_m; its continuous actions are the columns of `VELOCITY`. What each of a fleet's UAVs has is numbered, as
    x_1 and x_2. The numbers in `info` come last, under their own keys; one whose key is taken gets "info." before it.
    """
    record = results.records[results.shown]
    columns = _action_columns(results, record.action) | {"reward": record.reward}
    ours = {name: values for name, values in record.measures.items() if not name.startswith(PREFIX)}
    columns |= {name: values for name, values in ours.items() if name not in ("place", "position", "landed")}
    if results.simulated:
        x, y, level = positions_in(world := results.simulated.world, record)
        columns |= {"x": x, "y": y, "altitude_m": world.airspace.altitude_at(level)}
    if results.forecasts:
        columns |= {f"predicted_{name}": values for name, values in results.forecasts._asdict().items()}
    episode, step = np.nonzero(record.live.T)
    plain = {"episode": episode + 1, "step": step + 1}
    numbered: dict[str, np.ndarray] = {}
    for name, values in columns.items():
        each = values[step, episode].reshape(len(step), -1).T
        if len(each) == 1:
            plain[name] = each[0]
        else:
            numbered |= {f"{name}_{number}": own for number, own in enumerate(each, 1)}
    table, info = plain | numbered, info_in(record.measures)
    for key, values in info.items():
        name = key
        while name in table or (name != key and name in info):
            name = PREFIX + name
        table[name] = values[step, episode]
    return pd.DataFrame(table)


def log_table(links: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """Make map.csv or forecast.csv: a row for each scored measurement, with the predictions in dB of `names`."""
    columns = ["file", "line", "flight", "user", "time_s", "x", "y", "z", "level_db", "std_db", *names]
    return links.assign(file=inert(links["file"]), user=inert(links["user"]))[columns].round(3)


def flight_logs(results: Results) -> dict[str, bytes]:
    """Make CSV logs, by file name, of the first policy's first flights and of survey flights in the same episodes.

    A log is of a lone simulated UAV, so a fleet or another environment has none.
    """
    if not (simulated := results.simulated) or simulated.world.formation.count > 1:
        return {}
    world = simulated.world
    seeds = results.seeds[: max(1, min(MOST_LOGS, MOST_LOGGED_ROWS // (world.crowd.count * world.scenario.steps)))]
    controllers = {
        "logs": playback(results.records[results.shown].action[:, : len(seeds)]),
        "survey": survey_controller(world, seeds),
    }
    return {
        f"{folder}/flight_{number:02}.csv": log.to_csv(index=False).encode()
        for folder, controller in controllers.items()
        for number, log in enumerate(logs_of(world, simulated.draw(seeds), controller), 1)
    }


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
    names = ["summary.json", "report.html"]
    if lookup(stack(sources), "logs.files"):
        names += ["map.csv", "forecast.csv", "radio_map.png", "radio_map.pdf", "signal.png", "signal.pdf"]
    else:
        names += ["episodes.csv", "steps.csv", "table.tex"]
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


def _heading(results: Results | LogResults, summary: dict[str, Any]) -> dict[str, str]:
    """What a page says first: what was scored, in which world, and with what result."""
    if isinstance(results, LogResults):
        return {"scored": "a model of a site", "world": f"Flight logs: {summary['flights']}"}
    setup = summary["setup"]
    if results.simulated:
        world = f"The simulator: {world_in_words(results.simulated.world.scenario)}"
    else:
        world = "Your environment"
    if setup.get("env", {}).get("id", FACTORY_ID) != FACTORY_ID:
        world = f"{setup['env']['id']}. {world}"
    scored = results.policies[0]
    if scored == AGENT and setup.get("checkpoint"):
        path = Path(setup["checkpoint"])
        scored = path.resolve().parent.name if path.name in (LAST, BEST) else path.stem
        world += ". The policy is {file}, of step {step:,}: {why}".format(
            **setup["origins"][AGENT] | {"file": path.name}
        )
    return {"scored": scored, "world": world, "headline": headline(summary)}


def write_evaluation(results: Results | LogResults, folder: Path, inputs: Iterable[Path] = ()) -> list[str]:
    """Write the report, its tables and its figures in place of an earlier evaluation's.

    Args:
        results: Of simulated flights, or of logs.
        folder: Where they go.
        inputs: Files that must stay as they are, besides those that the results' own settings name.

    Returns:
        The names of the files and sub-folders that were written.
    """
    summary, flight, still = results.summary(), None, None
    files, sheets = {"summary.json": json.dumps(summary, indent=2).encode()}, {}
    if isinstance(results, LogResults):
        sheets = {
            "map": log_table(results.mapped, MAPS),
            "forecast": log_table(results.forecast, (*MAPS, "last_value")),
        }
        files |= encodings(log_figures(results))
    elif results.records:
        sheets, figures = {"episodes": episode_table(results)}, episode_figures(results)
        if results.simulated:
            scene = Scene(results)
            flight = player_data(scene, dreamer(results))
            if results.rates():
                sheets["rates"] = rate_table(results)
                figures["rate_cdf"] = rate_cdf(results.rate_quantiles(), scene.styles, scene.label)
            elif progress := progress_figure(results, scene):
                figures["progress"] = progress
            if dream := dream_still(results):
                still = "coverage" if scene.has_coverage else "dream"
                figures[still] = dream
        if learned := learned_map(results):
            figures["learned_map"], sheets["learned_map"] = learned.figure(), learned.table()
        files |= encodings(figures) | {"table.tex": as_latex(*tables(summary)).encode(errors="replace")}
        if results.shown == results.policies[0]:  # these files do not name their policy, which is always the first
            sheets["steps"] = step_table(results)
            files |= animations(results) | flight_logs(results)
    for name, sheet in sheets.items():
        header = inert(pd.Series(sheet.columns)).tolist()
        files[f"{name}.csv"] = sheet.to_csv(index=False, header=header).encode(errors="replace")
    files["report.html"] = page(
        "evaluation.html",
        **_heading(results, summary),
        tables=explained(tables(summary), gap_in_words(summary) if "baselines" in summary else ""),
        links=[name for name in files if "/" not in name and not name.endswith((".png", ".pdf"))],
        failures=summary.get("failures"),
        flight=flight,
        setup="setup" in summary and dump_yaml(summary["setup"]),
        figures=embedded(files),
        still=still,
        animations=embedded({name: data for name, data in files.items() if name != "flight.gif"}, "gif"),
    )
    settings = results.model.settings.tree() if isinstance(results, LogResults) else results.setup
    write_outputs(folder, files, GROUP, [*inputs, *input_files([settings])])
    return list(dict.fromkeys(re.sub("/.*", "/", name) for name in files))
