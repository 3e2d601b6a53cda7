"""What `eval --out` writes."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from wd_lightning.config.sources import dump_yaml
from wd_lightning.errors import UserError
from wd_lightning.evaluation.flights import follow
from wd_lightning.evaluation.logged import MAPS, LogResults
from wd_lightning.evaluation.results import Results
from wd_lightning.evaluation.simulated_logs import COLUMNS, logs_of, survey_pilot
from wd_lightning.files import write_files
from wd_lightning.reports.animation import animations
from wd_lightning.reports.evaluation_text import tables
from wd_lightning.reports.flight_figures import episode_figures, rate_cdf
from wd_lightning.reports.page import embedded, page
from wd_lightning.reports.player import player_data
from wd_lightning.reports.scene import Scene
from wd_lightning.reports.site_figures import log_figures
from wd_lightning.reports.style import encodings
from wd_lightning.reports.words import inert

MOST_LOGS, MOST_LOGGED_ROWS = 50, 200_000


def episode_table(results: Results) -> pd.DataFrame:
    """A row for each policy and episode."""
    episodes = {"episode": np.arange(len(results.seeds)) + 1, "seed": results.seeds}
    return _by_policy(
        {name: {**episodes, "return": r, **results.measures(name)} for name, r in results.returns().items()}
    )


def rate_table(results: Results) -> pd.DataFrame:
    """A row for each policy, episode and user who was there."""
    columns = {}
    for name, rates in results.rates().items():
        episode, user = np.nonzero(~np.isnan(rates))
        columns[name] = {"episode": episode + 1, "user": user + 1, "rate_mbps": rates[episode, user]}
    return _by_policy(columns)


def _by_policy(columns: dict[str, dict]) -> pd.DataFrame:
    names = inert(pd.Series(list(columns)))
    return pd.concat(pd.DataFrame({"policy": name, **own}) for name, own in zip(names, columns.values(), strict=True))


def step_table(results: Results) -> pd.DataFrame:
    """A row for each step of the first policy. What each of a fleet's UAVs has is numbered, as x_1 and x_2."""
    columns = results.records[results.shown]._asdict()
    flying = columns.pop("flying").T
    if sample := results.sample:
        air, place, flight = sample.world.airspace, columns.pop("place"), sample.world.scenario.flight
        columns |= {"x": air.x[place], "y": air.y[place], "altitude_m": air.altitude_m[place]}
        for name in ["battery_j"] * (not flight.battery_j) + ["held"] * (not sample.fleet) + ["landed", "user_mbps"]:
            del columns[name]
    if results.forecasts:
        columns |= {f"predicted_{name}": values for name, values in results.forecasts._asdict().items()}
    for name in [name for name, values in columns.items() if values.ndim > 2]:
        columns |= {f"{name}_{i}": own for i, own in enumerate(np.moveaxis(columns.pop(name), -1, 0), 1)}
    episode, step = np.nonzero(flying)
    return pd.DataFrame({"episode": episode + 1, "step": step + 1} | {k: v.T[flying] for k, v in columns.items()})


def log_table(links: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A row for each scored measurement."""
    columns = ["file", "line", "flight", "user", "time_s", "x", "y", "z", "level_db", "std_db", *names]
    return links.assign(file=inert(links["file"]), user=inert(links["user"]))[columns].round(3)


def flight_logs(results: Results) -> dict[str, bytes]:
    """The first policy's first flights, and survey flights in the same episodes."""
    if not (sample := results.sample) or sample.fleet:
        return {}
    world = sample.world
    seeds = results.seeds[: max(1, min(MOST_LOGS, MOST_LOGGED_ROWS // (world.crowd.count * world.scenario.steps)))]
    pilots = {
        "logs": follow(results.records[results.shown].action[:, : len(seeds)]),
        "survey": survey_pilot(world, seeds),
    }
    return {
        f"{folder}/flight_{number:02}.csv": log.to_csv(index=False).encode()
        for folder, pilot in pilots.items()
        for number, log in enumerate(logs_of(world, sample.layouts(seeds), pilot), 1)
    }


def write_evaluation(results: Results | LogResults, folder: Path) -> list[str]:
    """Returns the names of the files and folders."""
    summary, flight = results.summary(), None
    files, sheets = {"summary.json": json.dumps(summary, indent=2).encode()}, {}
    if isinstance(results, LogResults):
        sheets = {
            "map": log_table(results.mapped, MAPS),
            "forecast": log_table(results.forecast, (*MAPS, "last_value")),
        }
        files |= encodings(log_figures(results))
    elif results.records:
        sheets, figures = {"episodes": episode_table(results)}, episode_figures(results)
        if results.sample:
            scene, sheets["rates"] = Scene(results), rate_table(results)
            flight, figures["rate_cdf"] = player_data(scene), rate_cdf(results.rate_quantiles(), scene.styles)
        files |= encodings(figures)
        if results.shown == results.entrants[0]:  # these files do not name their policy, which is always the first
            sheets["steps"] = step_table(results)
            files |= animations(results) | flight_logs(results)
    files |= {f"{name}.csv": sheet.to_csv(index=False).encode(errors="replace") for name, sheet in sheets.items()}
    files["report.html"] = page(
        "evaluation.html",
        tables=tables(summary),
        failures=summary.get("failures"),
        flight=flight,
        setup="setup" in summary and dump_yaml(summary["setup"]),
        figures=embedded(files),
        animations=embedded({name: data for name, data in files.items() if name != "flight.gif"}, "gif"),
    )
    for name in (name for name in files if "/" in name):
        if (folder / name).exists() and not _is_ours(folder / name):
            raise UserError(
                f"out: {folder / name} is not a simulated log, and would be overwritten; choose another folder"
            )
    write_files(folder, files)
    for kind in {name.partition("/")[0] for name in files if "/" in name}:  # or two evaluations would mix in one folder
        for path in (folder / kind).glob("flight_[0-9][0-9].csv"):
            if f"{kind}/{path.name}" not in files and _is_ours(path):
                path.unlink()
    return list(dict.fromkeys(re.sub("/.*", "/", name) for name in files))


def _is_ours(path: Path) -> bool:
    """A folder named logs may well hold real ones."""
    with suppress(OSError), path.open("rb") as file:
        return file.readline(200).strip() == ",".join(COLUMNS).encode()
    return False
