"""What `eval --out` writes."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from wd_lightning.errors import UserError
from wd_lightning.evaluation.flights import follow
from wd_lightning.evaluation.logged import MAPS, LogResults
from wd_lightning.evaluation.simulated_logs import COLUMNS, logs_of, survey_pilot
from wd_lightning.evaluation.trials import Results
from wd_lightning.files import write_files
from wd_lightning.reports.animation import animation
from wd_lightning.reports.flight_figures import episode_figures
from wd_lightning.reports.site_figures import log_figures
from wd_lightning.reports.style import encodings

MOST_LOGS, MOST_LOGGED_ROWS = 50, 200_000


def episode_table(results: Results) -> pd.DataFrame:
    """A row for each policy and episode."""
    episodes = {"episode": np.arange(len(results.seeds)) + 1, "seed": results.seeds}
    return pd.concat(
        pd.DataFrame({"policy": name, **episodes, "return": returns, **results.measures(name)})
        for name, returns in results.returns().items()
    )


def step_table(results: Results) -> pd.DataFrame:
    """A row for each step of the agent. What each of a fleet's UAVs has is numbered, as x_1 and x_2."""
    columns = results.records["agent"]._asdict()
    flying = columns.pop("flying").T
    if results.world:
        air, place, flight = results.world.airspace, columns.pop("place"), results.world.scenario.flight
        columns |= {"x": air.x[place], "y": air.y[place], "altitude_m": air.altitude_m[place]}
        for name in ["battery_j"] * (not flight.battery_j) + ["landed"]:
            del columns[name]
    if results.forecasts:
        columns |= {f"predicted_{name}": values for name, values in results.forecasts._asdict().items()}
    for name in [name for name, values in columns.items() if values.ndim > 2]:
        columns |= {f"{name}_{i}": own for i, own in enumerate(np.moveaxis(columns.pop(name), -1, 0), 1)}
    episode, step = np.nonzero(flying)
    return pd.DataFrame({"episode": episode + 1, "step": step + 1} | {k: v.T[flying] for k, v in columns.items()})


def log_table(links: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    """A row for each scored measurement. A spreadsheet would run a name that begins as a formula does."""
    texts = {
        name: links[name].astype(str).str.replace(r"^(?=[-+=@\t\r])", "'", regex=True) for name in ("file", "user")
    }
    columns = ["file", "line", "flight", "user", "time_s", "x", "y", "z", "level_db", "std_db", *names]
    return links.assign(**texts)[columns].round(3)


def flight_logs(results: Results) -> dict[str, bytes]:
    """The agent's first flights, and survey flights in the same episodes."""
    if not (world := results.world) or world.scenario.fleet.count > 1:
        return {}
    seeds = results.seeds[: max(1, min(MOST_LOGS, MOST_LOGGED_ROWS // (world.crowd.count * world.scenario.steps)))]
    pilots = {"logs": follow(results.records["agent"].action[:, : len(seeds)]), "survey": survey_pilot(world, seeds)}
    return {
        f"{folder}/flight_{number:02}.csv": log.to_csv(index=False).encode()
        for folder, pilot in pilots.items()
        for number, log in enumerate(logs_of(world, seeds, pilot), 1)
    }


def write_evaluation(results: Results | LogResults, folder: Path) -> list[str]:
    """Returns the names of the files and folders."""
    files = {"summary.json": json.dumps(results.summary(), indent=2).encode()}
    if isinstance(results, LogResults):
        tables = {
            "map": log_table(results.mapped, MAPS),
            "forecast": log_table(results.forecast, (*MAPS, "last_value")),
        }
        files |= encodings(log_figures(results))
    else:
        tables = {"episodes": episode_table(results), "steps": step_table(results)}
        files |= encodings(episode_figures(results)) | flight_logs(results)
        if gif := animation(results):
            files["flight.gif" if results.world else "episode.gif"] = gif
    files |= {f"{name}.csv": table.to_csv(index=False).encode() for name, table in tables.items()}
    for name in (name for name in files if "/" in name):
        _require_ours(folder / name)
    write_files(folder, files)
    return list(dict.fromkeys(re.sub("/.*", "/", name) for name in files))


def _require_ours(path: Path) -> None:
    """A folder named logs may well hold real ones."""
    with suppress(OSError), path.open("rb") as file:
        if file.readline(200).strip() != ",".join(COLUMNS).encode():
            raise UserError(f"out: {path} is not a simulated log, and would be overwritten; choose another folder")
