"""What `eval --out` writes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from wd_lightning.evaluation.trials import Results
from wd_lightning.files import write_files
from wd_lightning.reports.animation import animation
from wd_lightning.reports.flight_figures import episode_figures
from wd_lightning.reports.style import encodings


def episode_table(results: Results) -> pd.DataFrame:
    """A row for each policy and episode."""
    episodes = {"episode": np.arange(len(results.seeds)) + 1, "seed": results.seeds}
    return pd.concat(
        pd.DataFrame({"policy": name, **episodes, "return": returns, **results.measures(name)})
        for name, returns in results.returns().items()
    )


def step_table(results: Results) -> pd.DataFrame:
    """A row for each step of the agent."""
    columns = results.records["agent"]._asdict()
    flying = columns.pop("flying").T
    if results.world:
        air, place, flight = results.world.airspace, columns.pop("place"), results.world.scenario.flight
        columns |= {"x": air.x[place], "y": air.y[place], "altitude_m": air.altitude_m[place]}
        for name in ["battery_j"] * (not flight.battery_j) + ["landed"]:
            del columns[name]
    if results.forecasts:
        columns |= {f"predicted_{name}": values for name, values in results.forecasts._asdict().items()}
    episode, step = np.nonzero(flying)
    return pd.DataFrame({"episode": episode + 1, "step": step + 1} | {k: v.T[flying] for k, v in columns.items()})


def write_evaluation(results: Results, folder: Path) -> list[str]:
    """Returns the names of the files."""
    files = {
        "summary.json": json.dumps(results.summary(), indent=2).encode(),
        "episodes.csv": episode_table(results).to_csv(index=False).encode(),
        "steps.csv": step_table(results).to_csv(index=False).encode(),
    }
    files |= encodings(episode_figures(results))
    if gif := animation(results):
        files["flight.gif" if results.world else "episode.gif"] = gif
    write_files(folder, files)
    return list(files)
