"""Summaries of returns and of prediction errors."""

import numpy as np
from scipy import special

from wd_lightning.evaluation.agent import Forecasts

Interval = tuple[float, float] | None


def mean_interval(values: np.ndarray) -> Interval:
    """Student's 95% interval of the mean. One value has none."""
    if len(values) < 2:
        return None
    half = special.stdtrit(len(values) - 1, 0.975) * values.std(ddof=1) / np.sqrt(len(values))
    return float(values.mean() - half), float(values.mean() + half)


def quantile_interval(values: np.ndarray, share: float) -> Interval:
    """Return Woodruff's 95% interval of a quantile of `values`, (episodes, users), which are NaN where missing.

    An episode's users are not independent. So the interval is found for the share of them that lies below the
    quantile, with the episodes as the samples, and its ends are read off the distribution. One episode has none.
    """
    below, counts = (values <= np.nanquantile(values, share)).sum(axis=1), (~np.isnan(values)).sum(axis=1)
    # The share is a ratio of two sums over the episodes, and is linearised as in `gap_closed`.
    shares = mean_interval(share + (below - counts * below.sum() / counts.sum()) / counts.mean())
    if shares is None:
        return None
    low, high = np.nanquantile(values, np.clip(shares, 0, 1)).tolist()
    return low, high


def gap_closed(returns: np.ndarray, random: np.ndarray, optimum: np.ndarray) -> tuple[float | None, Interval]:
    """The share of the gap from random to optimum, on the same episodes, and its interval (delta method).

    None where a random flight is as good as any.
    """
    # share = mean(G − G_random) / mean(G* − G_random), over the returns G, (episodes,) each
    gain, gap = returns - random, optimum - random
    if gap.mean() <= 1e-9:
        return None, None
    share = float(gain.mean() / gap.mean())
    return share, mean_interval(share + (gain - share * gap) / gap.mean())


def reward_errors(forecasts: Forecasts, reward: np.ndarray, live: np.ndarray) -> dict[str, dict[str, float | None]]:
    """Of each kind of forecast against the real `reward`, over the steps that are `live`. All are (steps, episodes)."""
    real, errors = reward[live], {}
    for name, predicted in forecasts._asdict().items():
        miss = np.abs(predicted[live] - real)
        errors[name] = {
            "mean": float(miss.mean()),
            "deviation": float(miss.std()),
            "largest": float(miss.max()),
            "relative": float(miss.mean() / np.abs(real).mean()) if real.any() else None,
            "r2": float(1 - (miss**2).mean() / real.var()) if real.var() > 0 else None,
        }
    return errors
