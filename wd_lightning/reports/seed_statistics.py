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
"""For an interval. A bootstrap of fewer only repeats the values themselves."""

interquartile_mean = partial(stats.trim_mean, proportiontocut=0.25)


@dataclass(frozen=True)
class ArmRuns:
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
        """One for each seed; none where the task has no such score."""
        scores = [result["evaluation"].get(key) for result in self.results]
        return [] if None in scores else scores

    def estimate(self, key: str) -> tuple[Any, Any, Any]:
        """With its interval: over seeds, or over episodes for one policy that was given as it is."""
        if not (scores := self.scores(key)):
            return None, None, None
        if self.trained or len(scores) > 1:
            return estimate(scores)
        interval = self.results[0]["evaluation"].get(
            {"mean_return": "return_interval", "gap_closed": "gap_interval"}.get(key)
        )
        low, high = interval or (None, None)
        return scores[0], low, high

    def returns(self) -> np.ndarray:
        """Each episode's, as a mean over the seeds."""
        return np.mean([result["returns"] for result in self.results], 0)

    def less(self, other: "ArmRuns") -> tuple[Any, Any, Any]:
        """The difference of mean returns. Its interval holds the chance of the episodes, and of each arm's seeds."""
        paired = self.returns() - other.returns()
        samples = paired, np.array(self.scores("mean_return")), np.array(other.scores("mean_return"))
        widths = [interval[1] - interval[0] for interval in map(mean_interval, samples) if interval]
        if not widths or any(arm.trained and len(arm.results) == 1 for arm in (self, other)):
            return paired.mean(), None, None
        reach = np.linalg.norm(widths) / 2
        return paired.mean(), paired.mean() - reach, paired.mean() + reach


def estimate(values: Sequence[float] | np.ndarray) -> tuple[Any, Any, Any]:
    """The interquartile mean over the first axis, and its 95% percentile-bootstrap interval or None, None."""
    centre = interquartile_mean(values, axis=0)
    if len(values) < MIN_SEEDS:
        return centre, None, None
    interval = stats.bootstrap(
        (values,), interquartile_mean, n_resamples=2000, batch=200, method="percentile", rng=np.random.default_rng(0)
    ).confidence_interval
    return centre, interval.low, interval.high


def chance_to_beat(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """That a seed of one arm scores above a seed of another; a tie counts half."""
    return float((np.sign(np.subtract.outer(ours, theirs)).mean() + 1) / 2)


def episodes_to(result: dict[str, Any], key: str, threshold: float) -> float:
    """The training episodes before the first validation at the threshold; infinite if there was none."""
    reached = (row["episode"] for row in result["validation"] if row[key] is not None and row[key] >= threshold)
    return next(reached, np.inf)
