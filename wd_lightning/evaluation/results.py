"""What an evaluation found, and its summary."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.agent.actions import Actions
from wd_lightning.agent.policy import Policy
from wd_lightning.environments import Factory
from wd_lightning.evaluation import scores
from wd_lightning.evaluation.agent import Forecasts
from wd_lightning.evaluation.baselines import BASELINES, OPTIMUM, floor_of
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.info import over_episodes
from wd_lightning.evaluation.measures import episode_measures
from wd_lightning.evaluation.observer import Track
from wd_lightning.evaluation.rollout import Record

QUANTILES = np.linspace(0, 1, 201)


class Experience(NamedTuple):
    """One of our agents, and what it observed in the first episode, (steps, values)."""

    name: str
    policy: Policy
    observations: np.ndarray


@dataclass
class Results:
    """What `evaluate` returns: each policy's record of the same episodes, and the scores that follow from them."""

    seeds: Sequence[int]
    policies: list[str]
    """The names of those that were asked for. The others are compared with the first."""
    records: dict[str, Record]
    """Of each policy that did not fail, and then of each baseline.

    Those of a very long evaluation in the user's own environment have only its first episodes. `returns()` has all.
    """
    make_env: Factory
    simulated: EpisodeSet | None = None
    """The episodes, where they are the simulator's."""
    chosen: Sequence[str] = ()
    """The baselines that were asked for by name."""
    forecasts: Forecasts | None = None
    """Of the first policy."""
    experience: Experience | None = None
    failures: dict[str, str] = field(default_factory=dict)
    diagnostics: dict[str, dict[str, float]] = field(default_factory=dict)
    """Of each external policy: `decision_ms`, and the share of its actions that were `forbidden`."""
    setup: dict[str, Any] = field(default_factory=dict)
    """What was scored, and where."""
    whole_returns: dict[str, np.ndarray] = field(default_factory=dict)
    """(episodes,), for each whose record may lack some."""
    info: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    """By policy, and then for each number in the environment's `info`: its mean and its last value, (2, episodes)."""
    tracks: dict[str, Track] = field(default_factory=dict)
    """The first episode of each policy that played in a Gymnasium environment with a structure."""
    codec: Actions | None = None
    """Gives the records' actions in the environment's own form. None where they are the simulator's, and have it."""

    @property
    def optimum(self) -> np.ndarray | None:
        """(episodes,): the returns at which the gap is closed, which may be a bound's or a reference's."""
        return self.simulated.best_returns if self.simulated else None

    @property
    def floor(self) -> str:
        """The baseline at which the gap opens."""
        return floor_of(self.simulated.world) if self.simulated else "random"

    @property
    def shown(self) -> str:
        """The policy whose flight stands for the evaluation: the first that has one."""
        return next(iter(self.records))

    def returns(self) -> dict[str, np.ndarray]:
        """(episodes,), by policy."""
        returns = {name: record.returns for name, record in self.records.items()} | self.whole_returns
        if self.simulated and self.simulated.optimum_is_bound is not None:
            returns[OPTIMUM] = self.simulated.best_returns
        return returns

    def rates(self) -> dict[str, np.ndarray]:
        """(episodes, users), by policy: each user's mean rate in Mbit/s, or NaN for one who never came."""
        return {name: record.user_mbps for name, record in self.records.items() if record.user_mbps is not None}

    def rate_quantiles(self) -> dict[str, np.ndarray]:
        """Those rates at `QUANTILES`, by policy."""
        return {name: np.nanquantile(rates, QUANTILES) for name, rates in self.rates().items()}

    def measures(self, name: str) -> dict[str, np.ndarray]:
        """(episodes,) for each of a policy's measures, where there is a simulated flight to take them from."""
        return episode_measures(self.records[name]) if name in self.records else {}

    def summary(self) -> dict[str, Any]:
        """What `eval --json` prints."""
        rows, first, errors = self._rows(), self.policies[0], None
        if self.forecasts and first in self.records:
            errors = scores.reward_errors(self.forecasts, self.records[first].reward, self.records[first].live)
        is_bound = self.simulated.optimum_is_bound if self.simulated else None
        continuous = self.simulated and self.simulated.world.scenario.flight.continuous
        return {
            "episodes": len(self.seeds),
            "policy": first,
            **rows.get(first, {"mean_return": None, "gap_closed": None}),
            "baselines": {name: row["mean_return"] for name, row in rows.items() if name in BASELINES},
            **({} if is_bound is None else {"optimum_is_bound": is_bound}),
            **({"baselines_on_lattice": True} if continuous else {}),
            **({} if self.floor == "random" else {"gap_from": self.floor}),
            "reward_mae": errors and {name: error["mean"] for name, error in errors.items()},
            "reward_error": errors,
            "policies": rows,
            "failures": self.failures,
            "setup": self.setup,
        }

    def _rows(self) -> dict[str, dict[str, Any]]:
        returns, rates, optimum, first, rows = self.returns(), self.rates(), self.optimum, self.policies[0], {}
        for name, values in returns.items():
            row: dict[str, Any] = {"mean_return": float(values.mean()), "return_interval": scores.mean_interval(values)}
            if optimum is not None:
                row["gap_closed"], row["gap_interval"] = scores.gap_closed(values, returns[self.floor], optimum)
            if name != first and first in returns:
                # Two equal flights may differ in the last digit, by the order in which their rewards were summed.
                paired = np.where(np.isclose(values, returns[first], rtol=1e-12, atol=0), 0, values - returns[first])
                row["difference"], row["difference_interval"] = float(paired.mean()), scores.mean_interval(paired)
            if measures := self.measures(name):
                row |= {key: float(values.mean()) for key, values in measures.items()}
                row["intervals"] = {key: scores.mean_interval(values) for key, values in measures.items()}
            if name in rates:
                row["p5_rate_mbps"] = float(np.nanpercentile(rates[name], 5))
                row["intervals"]["p5_rate_mbps"] = scores.quantile_interval(rates[name], 0.05)
            if name in self.info:
                row["info"] = over_episodes(self.info[name])
            rows[name] = row | self.diagnostics.get(name, {})
        return rows
