"""The CSV files of an evaluation."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wd_lightning.evaluation.info import PREFIX, STATISTICS, info_in
from wd_lightning.evaluation.measures import positions_in
from wd_lightning.evaluation.results import Results
from wd_lightning.evaluation.rollout import playback
from wd_lightning.evaluation.simulated_logs import logs_of, survey_controller
from wd_lightning.reports.words import inert

MOST_LOGS, MOST_LOGGED_ROWS = 50, 200_000
VELOCITY = "velocity_east", "velocity_north", "velocity_up"


def as_csv(sheet: pd.DataFrame) -> bytes:
    """Return a table's file, in which no column's name can be run as a spreadsheet's formula."""
    return sheet.to_csv(index=False, header=inert(pd.Series(sheet.columns)).tolist()).encode(errors="replace")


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
