"""Scoring a world model on logged flights that it has not learned from."""

import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.linalg import solve
from scipy.spatial.distance import cdist

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import Settings
from wd_lightning.errors import UserError
from wd_lightning.field.radio_map.site_model import TICK_S, SiteModel
from wd_lightning.field.survey.soundings import PLACE, USER_PLACE, VELOCITY, airborne, with_velocity
from wd_lightning.files import digest
from wd_lightning.formats.logs import read_logs

AHEAD_S, FIRST_S, EVERY_S = 20.0, 29.0, 10.0
"""A forecast is made this far ahead, first so long into a flight, and then so often."""
MOST_SCORED = 5000
"""Of a flight with more measurements than this, an even sample is scored."""
KRIGING_M, NUGGET, MOST_KRIGED = 60.0, 2.0, 3000
"""The kriging baseline's correlation length, its noise variance over its signal's, and the most rows it fits."""
Z_90 = 1.645
"""A Gaussian lies within this many standard deviations of its mean 90% of the time."""
NO_USER = "the log does not say whose signal it has; set logs.user_column"
MAPS = ("model", "constant", "log_distance", "kriging")


@dataclass
class LogResults:
    """A model's predictions of logged signals beside the baselines', all in dB. Both tables are of soundings."""

    checkpoint: Path
    model: SiteModel
    mapped: pd.DataFrame
    """A row for each measurement, with what each of `MAPS` makes of its position alone, and the model's `std_db`."""
    forecast: pd.DataFrame
    """Likewise for those that were forecast, with `last_value`. The model is given the flight so far, and its route."""

    def summary(self) -> dict[str, Any]:
        """Return what `eval --logs --json` prints, for the map and for the forecast.

        `rmse_db` is each predictor's root-mean-square error, and `inside_90` the share of measurements that lie inside
        the model's 90% interval.
        """
        tasks = {"map": (self.mapped, MAPS), "forecast": (self.forecast, (*MAPS, "last_value"))}
        summary: dict[str, Any] = {"flights": int(self.mapped["flight"].nunique()), "ahead_s": AHEAD_S}
        for task, (rows, names) in tasks.items():
            miss = rows[list(names)].sub(rows["level_db"], axis=0)
            inside = miss["model"].abs() <= Z_90 * rows["std_db"]
            scores = {"rmse_db": (miss.pow(2).mean() ** 0.5).dropna().to_dict(), "inside_90": float(inside.mean())}
            summary[task] = {"measurements": len(rows), **scores} if len(rows) else None
        return summary


def score_logs(saved: Checkpoint, settings: Settings) -> LogResults:
    """Predict the signals in `settings.logs.files` with a checkpoint that was trained on logs, and with baselines.

    Each signal is predicted from its position alone, which tests the map. Some are also forecast `AHEAD_S` before, from
    the flight so far.
    """
    if saved.site is None or saved.site.sample is None:
        raise UserError(f"{saved.path} was trained in a simulator; `eval --logs` scores a run of `fit --logs`")
    mapped: list[pd.DataFrame] = []
    model, forecast = SiteModel.of(saved, settings), []
    for log in read_logs(settings.data_files()["logs.files"], settings.logs):
        path = log.paths[0]
        if digest([path]) in saved.site.digests:
            warnings.warn(f"{path}: the run has learned from it, so its errors are too small", stacklevel=1)
        soundings = with_velocity(model.of_known_users(model.soundings(log, whole=True), log.source))
        flown = model.site.placing(airborne(soundings, model.site.floor_m, settings.logs.max_gap_s))
        flown = flown.dropna(subset="level_db").assign(file=path.name)
        unplaced = flown["user_x"].isna()
        if unplaced.any():
            line, user = flown.loc[unplaced, ["line", "user"]].iloc[0]
            problem = f"user {user} is not one of the run's, and has no position" if user else NO_USER
            if unplaced.all():
                raise log.fault(line, problem)
            warnings.warn(f"{path}, line {line}: {problem}; {unplaced.sum():,} rows are left out", stacklevel=1)
            flown = flown[~unplaced]
        for _, flight in flown.groupby("flight"):
            flight = flight.assign(flight=len(mapped) + 1)
            mapped.append(_map(model, flight))
            forecast.append(_forecast(model, flight))
    if not mapped:
        raise UserError(f"logs.files: no row has a fix and a known user's signal more than {model.site.floor_m:g} m up")
    both = _with_baselines(saved.site.sample, pd.concat({True: pd.concat(mapped), False: pd.concat(forecast)}))
    is_map = both.index.get_level_values(0).to_numpy(bool)
    return LogResults(saved.path, model, both[is_map].reset_index(drop=True), both[~is_map].reset_index(drop=True))


def _thinned(links: pd.DataFrame) -> pd.DataFrame:
    return links.sample(min(len(links), MOST_SCORED), random_state=0).sort_index()


def _map(model: SiteModel, flight: pd.DataFrame) -> pd.DataFrame:
    """Predict a flight's signals from their positions alone, with nothing of that flight known."""
    asked = _thinned(flight)
    mean, std = model.predict(asked.assign(**dict.fromkeys(VELOCITY, np.nan)), flight[:0], np.zeros(len(asked)))
    return asked.assign(model=mean, std_db=std)


def _forecast(model: SiteModel, flight: pd.DataFrame) -> pd.DataFrame:
    """Forecast each user's signal `AHEAD_S` ahead, every `EVERY_S`, from what the flight had measured by then."""
    pairs = []
    for _, links in flight.groupby("user", observed=True):
        times = links["time_s"].to_numpy()
        made_s = np.arange(times[0] + FIRST_S, times[-1], EVERY_S)
        last = np.unique(times.searchsorted(made_s + TICK_S) - 1)  # the newest row that each forecast knows
        target = times.searchsorted(times[last] + AHEAD_S - TICK_S).clip(max=len(times) - 1)
        late_s = times[target] - times[last] - AHEAD_S
        timely = (late_s > -TICK_S) & (late_s <= max(AHEAD_S / 4, np.median(np.diff(times, append=times[-1]))))
        before = {"last_value": links["level_db"].to_numpy()[last], "known_s": times[last]}
        pairs.append(links.iloc[target].assign(**before)[timely])
    asked = pd.concat(pairs)
    asked = _thinned(asked[~asked.index.duplicated(keep="last")])  # after a gap, two forecasts can be of one row
    mean, std = model.predict(asked, flight, asked["known_s"].to_numpy())
    return asked.assign(model=mean, std_db=std)


def _with_baselines(sample: pd.DataFrame, asked: pd.DataFrame) -> pd.DataFrame:
    """Add the constant, log_distance and kriging predictions to the `asked` rows, fitted to the training `sample`.

    Each station's are fitted to its own training rows, and the other users' to all of theirs.
    """
    if sample.empty:  # as in the shared copy of a run with no stations
        return asked.assign(**dict.fromkeys(MAPS[1:], np.nan))
    guesses = np.empty((len(asked), 3))
    for station in asked["station"].unique():
        rows, known = (asked["station"] == station).to_numpy(), sample[sample["station"] == station]
        known = known if len(known) > 1 else sample
        # The log-distance model, by least squares: trend = a + b log10(distance)
        line = np.polynomial.Polynomial.fit(_log_distance(known), known["level_db"], 1)
        kriged = known.sample(min(len(known), MOST_KRIGED), random_state=0)
        # Simple kriging of the residuals r = level − trend, with the kernel k(p, q) = exp(−‖p − q‖ / KRIGING_M):
        # prediction(p) = trend(p) + k(p, P) (k(P, P) + NUGGET · I)⁻¹ r, where P are the training positions.
        covariance = _exponential(kriged, kriged) + NUGGET * np.eye(len(kriged))
        weights = solve(covariance, kriged["level_db"] - line(_log_distance(kriged)), assume_a="pos")
        parts = (asked[rows][first : first + MOST_SCORED] for first in range(0, rows.sum(), MOST_SCORED))
        residual = np.concatenate([_exponential(part, kriged) @ weights for part in parts])
        trend = line(_log_distance(asked[rows]))
        guesses[rows] = np.column_stack([np.full(len(trend), known["level_db"].mean()), trend, trend + residual])
    return asked.assign(**dict(zip(MAPS[1:], guesses.T, strict=True)))


def _log_distance(links: pd.DataFrame) -> np.ndarray:
    """Return log10 of each link's length in metres, (links,), with lengths under 1 m taken as 1 m."""
    return np.log10(np.linalg.norm(links[PLACE].to_numpy() - links[USER_PLACE].to_numpy(), axis=1).clip(min=1))


def _exponential(a: pd.DataFrame, b: pd.DataFrame) -> np.ndarray:
    """Return the exponential kernel between the vehicle's positions in two tables, (len(a), len(b))."""
    return np.exp(-cdist(a[PLACE], b[PLACE]) / KRIGING_M)
