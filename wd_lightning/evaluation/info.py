"""The numbers in an environment's `info`, as measures of a record, and their summaries."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

PREFIX = "info."
"""Among a record's measures it sets these apart from ours, whatever their keys are."""
STATISTICS = ("mean", "last")
MOST_KEYS, LONGEST_ARRAY, DEEPEST = 200, 16, 5


class InfoReader:
    """Takes the numbers from each step's `info`. It keeps to the first `MOST_KEYS` keys that it meets."""

    def __init__(self, hidden: Collection[str] = ()) -> None:
        """The keys that are `hidden` are passed over, as the action mask always is."""
        self.hidden = {*hidden, "action_mask"}
        self.names: dict[str, str] = {}
        """Of the measures, by their keys."""
        self.warned = False

    def __call__(self, infos: Sequence[Mapping], live: np.ndarray) -> dict[str, np.ndarray]:
        """(episodes,) by the measure's name: NaN where an episode has ended, or its `info` lacks that key."""
        measures: dict[str, np.ndarray] = {}
        for episode in np.flatnonzero(live).tolist():
            shown = {key: value for key, value in infos[episode].items() if key not in self.hidden}
            for key, number in _numbers(shown):
                if name := self.names.get(key) or self._admit(key):
                    if name not in measures:
                        measures[name] = np.full(len(live), np.nan)
                    measures[name][episode] = number
        return measures

    def _admit(self, key: str) -> str | None:
        """The name of a new key's measure, which a terminal can print safely. None if there are too many."""
        if len(self.names) < MOST_KEYS:
            self.names[key] = PREFIX + "".join(sign if sign.isprintable() else " " for sign in key)
        elif not self.warned:
            warnings.warn(f"info: it has over {MOST_KEYS} numbers, and those after them are left out", stacklevel=1)
            self.warned = True
        return self.names.get(key)


def _numbers(info: Mapping, path: str = "", depth: int = 1) -> Iterator[tuple[str, float]]:
    """Each number with its key. A nested dict's are named as in `link.snr`, and a short array's as in `battery_1`."""
    for key, value in info.items():
        if isinstance(value, Mapping):
            if depth < DEEPEST:
                yield from _numbers(value, f"{path}{key}.", depth + 1)
        elif len(numbers := _as_numbers(value)) == 1:
            yield f"{path}{key}", numbers[0]
        else:
            yield from ((f"{path}{key}_{index}", number) for index, number in enumerate(numbers, 1))


def _as_numbers(value: Any) -> list[float]:
    """A number, a boolean or a short array of those, from Python, NumPy or torch. Anything else has none."""
    with suppress(TypeError, ValueError, OverflowError):
        if isinstance(value, Number | np.bool_):
            return [] if isinstance(value, complex | np.complexfloating) else [float(value)]  # type: ignore[arg-type]
        if hasattr(value, "tolist") and np.prod(np.shape(value)) <= LONGEST_ARRAY:
            value = np.ravel(value.tolist()).tolist()
        if isinstance(value, list | tuple) and len(value) <= LONGEST_ARRAY:
            return [float(part) for part in value] if all(isinstance(part, Number | np.bool_) for part in value) else []
    return []


def info_in(measures: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Those of a record's measures that came from `info`, by their own keys."""
    return {name.removeprefix(PREFIX): values for name, values in measures.items() if name.startswith(PREFIX)}


def summarised(measures: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """(`STATISTICS`, episodes) by key, over the steps that gave it a finite value. NaN for an episode with none."""
    summaries = {}
    for key, values in info_in(measures).items():
        values = np.where(np.isfinite(values), values, np.nan)
        last_step = len(values) - 1 - np.isfinite(values[::-1]).argmax(axis=0)
        summaries[key] = np.array([finite_mean(values), values[last_step, np.arange(values.shape[1])]])
    return summaries


def finite_mean(values: np.ndarray) -> np.ndarray:
    """Along the first axis, of the values that are not NaN. NaN where there are none."""
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nansum(values, axis=0) / (~np.isnan(values)).sum(axis=0)


def over_episodes(summaries: Mapping[str, np.ndarray]) -> dict[str, dict[str, float | None]]:
    """The mean of each statistic over the episodes that have it, as JSON can hold it."""
    means = {key: finite_mean(values.T).tolist() for key, values in summaries.items()}
    return {
        key: {name: mean if np.isfinite(mean) else None for name, mean in zip(STATISTICS, own, strict=True)}
        for key, own in means.items()
    }
