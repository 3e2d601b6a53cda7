"""Statistics over the seeds of an arm."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from wd_lightning.evaluation.scores import mean_interval
from wd_lightning.reports.words import SweepPoint

MIN_SEEDS = 3
"""The fewest seeds that get an interval. A bootstrap of fewer only repeats the values themselves."""

interquartile_mean = partial(stats.trim_mean, proportiontocut=0.25)


@dataclass(frozen=True)
class ArmRuns:
    """An arm's finished runs. `results` has one for each seed, as `train_and_score` returns it."""

    name: str
    slug: str
    results: list[dict[str, Any]]
    pictures: dict[str, bytes]
    sweep: SweepPoint | None = None
    trained: bool = True
    """Whether the comparison trained it."""

    @property
    def seeded(self) -> bool:
        """Whether it is of runs, and not a baseline or an external policy."""
        return self.results[0]["steps"] is not None

    def scores(self, key: str) -> list[float]:
        """Return each seed's score under `key`, such as "mean_return", or [] if the task has no such score."""
        scores = [result["evaluation"].get(key) for result in self.results]
        return [] if None in scores else scores

    def estimate(self, key: str) -> tuple[Any, Any, Any]:
        """Return a score and the low and high ends of its 95% interval, with None for what is not known.

        The interval is over seeds, or over episodes for one policy that was given as it is.
        """
        if not (scores := self.scores(key)):
            return None, None, None
        if self.trained or len(scores) > 1:
            return estimate(scores)
        summary = self.results[0]["evaluation"]
        intervals = {"mean_return": summary.get("return_interval"), "gap_closed": summary.get("gap_interval")}
        low, high = (intervals | summary.get("intervals", {})).get(key) or (None, None)
        return scores[0], low, high

    def info(self) -> dict[str, dict[str, float | None]]:
        """Return the summaries of the environment's `info`, as interquartile means over the seeds that have each."""
        found: dict[str, dict[str, list[float]]] = {}
        for result in self.results:
            for key, summaries in result["evaluation"].get("info", {}).items():
                for kind, value in summaries.items():
                    found.setdefault(key, {}).setdefault(kind, []).extend([] if value is None else [value])
        return {
            key: {kind: float(interquartile_mean(values)) if values else None for kind, values in own.items()}
            for key, own in found.items()
        }

    def returns(self) -> np.ndarray:
        """Return each evaluation episode's return, (episodes,), as a mean over the seeds."""
        return np.mean([result["returns"] for result in self.results], 0)

    def less(self, other: "ArmRuns") -> tuple[Any, Any, Any]:
        """Return this arm's mean return minus the other's, and the ends of its 95% interval or None, None.

        The interval covers three sources of variation: the episodes, which are paired, and each arm's seeds.
        """
        paired = self.returns() - other.returns()
        samples = paired, np.array(self.scores("mean_return")), np.array(other.scores("mean_return"))
        widths = [interval[1] - interval[0] for interval in map(mean_interval, samples) if interval]
        if not widths or any(arm.trained and len(arm.results) == 1 for arm in (self, other)):
            return paired.mean(), None, None
        # The sources are taken as independent, so their intervals' widths w add in quadrature:
        # half width = √(w_episodes² + w_our_seeds² + w_their_seeds²) / 2
        half_width = np.linalg.norm(widths) / 2
        return paired.mean(), paired.mean() - half_width, paired.mean() + half_width


def estimate(values: Sequence[float] | np.ndarray) -> tuple[Any, Any, Any]:
    """Return the interquartile mean of `values`, (seeds, ...), over the seeds, and the ends of its 95% interval.

    The ends are None with fewer than `MIN_SEEDS` seeds.
    """
    centre = interquartile_mean(values, axis=0)
    if len(values) < MIN_SEEDS:
        return centre, None, None
    # The percentile bootstrap: draw as many seeds again, with replacement, 2,000 times. The interval runs from the
    # 2.5th to the 97.5th percentile of those draws' interquartile means, each the mean of the middle half.
    interval = stats.bootstrap(
        (values,), interquartile_mean, n_resamples=2000, batch=200, method="percentile", rng=np.random.default_rng(0)
    ).confidence_interval
    return centre, interval.low, interval.high


def chance_to_beat(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """Return the probability of improvement: that a seed of one arm scores above a seed of another."""
    # P(X > Y) + P(X = Y) / 2 = (mean over all pairs of sign(x − y) + 1) / 2
    return float((np.sign(np.subtract.outer(ours, theirs)).mean() + 1) / 2)


def episodes_to(result: dict[str, Any], key: str, threshold: float) -> float:
    """Return the training episodes before the first validation at the threshold; infinite if there was none."""
    reached = (row["episode"] for row in result["validation"] if row[key] is not None and row[key] >= threshold)
    return next(reached, np.inf)
