"""A fixed set of episodes on which a policy is scored beside baselines. Validation and `eval` both use it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.agent.policy import Policy
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import Scenario
from wd_lightning.environments import Factory, FlatEnv
from wd_lightning.errors import UserError
from wd_lightning.evaluation import scores
from wd_lightning.evaluation.agent import Agent, Forecasts
from wd_lightning.evaluation.baselines import available, fly_baselines
from wd_lightning.evaluation.fleet_baselines import NAMES as FLEET_BASELINES
from wd_lightning.evaluation.fleet_baselines import REFERENCE, fly_fleet_baselines
from wd_lightning.evaluation.flights import Record, batches, draw, fly
from wd_lightning.sim.world import World

ENVS_AT_ONCE = 20
Chooser = Callable[[np.ndarray], np.ndarray]
"""From a batch of observations to their actions."""


class Playthrough(NamedTuple):
    """Episodes of any environment. Each is (steps, episodes), and of no meaning where `flying` is false."""

    flying: np.ndarray
    action: np.ndarray
    reward: np.ndarray


@dataclass
class Results:
    seeds: Sequence[int]
    records: dict[str, Any]
    """A Record or a Playthrough for the agent and for each baseline."""
    forecasts: Forecasts | None
    world: World | None = None
    optimum: np.ndarray | None = None
    """The returns at which the gap is closed. A fleet's are those of its reference, which is no bound."""
    make_env: Factory | None = None

    def returns(self) -> dict[str, np.ndarray]:
        returns = {name: record.reward.sum(axis=0) for name, record in self.records.items()}
        return returns if self.optimum is None or REFERENCE in returns else returns | {"optimum": self.optimum}

    def measures(self, name: str) -> dict[str, np.ndarray]:
        """Each episode's radio measures, where there is a flight to take them from."""
        record = self.records.get(name)
        if not (self.world and record):
            return {}
        measures = {key: record.episode_means(key) for key in ("rate_mbps", "coverage", "fairness")}
        return measures | ({"landed": record.landed[-1]} if self.world.scenario.flight.landing else {})

    def summary(self) -> dict[str, Any]:
        """What `eval --json` prints."""
        returns, rows = self.returns(), {}
        for name, values in returns.items():
            row: dict[str, Any] = {"mean_return": float(values.mean()), "return_interval": scores.mean_interval(values)}
            if self.optimum is not None:
                row["gap_closed"], row["gap_interval"] = scores.gap_closed(values, returns["random"], self.optimum)
            rows[name] = row | {key: float(value.mean()) for key, value in self.measures(name).items()}
        agent = self.records["agent"]
        errors = self.forecasts and scores.reward_errors(self.forecasts, agent.reward, agent.flying)
        bound = {"optimum_is_bound": self.world.airspace.battery_binds} if self.world and "optimum" in rows else {}
        return {
            "episodes": len(self.seeds),
            **rows["agent"],
            "baselines": {name: row["mean_return"] for name, row in rows.items() if name != "agent"},
            **bound,
            "reward_mae": errors and {name: error["mean"] for name, error in errors.items()},
            "reward_error": errors,
            "policies": rows,
        }


def _join(parts: Sequence[Any]) -> Any:
    """Batches' tuples of (steps, episodes) arrays as one, the shorter padded with zeros."""
    if parts[0] is None:
        return None
    steps = max(len(part[0]) for part in parts)
    return parts[0]._make(
        np.hstack([np.pad(array, [(0, steps - len(array))] + [(0, 0)] * (array.ndim - 1)) for array in arrays])
        for arrays in zip(*parts, strict=True)
    )


class FlightTrials:
    """The baselines are flown once, however often a policy is scored."""

    def __init__(self, world: World, seeds: Sequence[int], baselines: Sequence[str] | None) -> None:
        fleet = world.scenario.fleet.count > 1
        self.world, self.seeds, known = world, seeds, list(FLEET_BASELINES) if fleet else available(world)
        if unknown := set(baselines or ()) - set(known):
            raise UserError(f"baselines: no {', '.join(sorted(unknown))} here; there are {', '.join(known)}")
        names = [n for n in known if baselines is None or n in (*baselines, "random", "hover", "optimum")]
        fly_all = fly_fleet_baselines if fleet else partial(fly_baselines, names=names)
        flown = [fly_all(world, draw(world, batch), batch) for batch in batches(world, seeds)]
        self.baselines: dict[str, Record] = {name: _join([f[name] for f, _ in flown]) for name in flown[0][0]}
        self.optimum = np.concatenate([optimum for _, optimum in flown])

    def run(self, policy: Policy, forecast: bool) -> Results:
        records, forecasts = zip(
            *(self._fly(policy, b, forecast) for b in batches(self.world, self.seeds)), strict=True
        )
        flights = {"agent": _join(records)} | self.baselines
        return Results(self.seeds, flights, _join(forecasts), self.world, self.optimum)

    def _fly(self, policy: Policy, seeds: Sequence[int], forecast: bool) -> tuple[Record, Forecasts | None]:
        agent = Agent(policy, len(seeds), forecast)
        return fly(
            self.world, draw(self.world, seeds), lambda flight: agent(flight.observation().reshape(len(seeds), -1)).T
        ), agent.forecasts()


def play(envs: Sequence[FlatEnv], seeds: Sequence[int], choose: Chooser, max_steps: int) -> Playthrough:
    observations = np.array([env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=False)])
    flying = np.ones(len(seeds), bool)
    rows: list[tuple[np.ndarray, ...]] = []
    while flying.any() and len(rows) < max_steps:
        actions, rewards = choose(observations.copy()), np.zeros(len(seeds))
        rows.append((flying.copy(), actions, rewards))
        for i in np.flatnonzero(flying).tolist():
            observations[i], rewards[i], terminated, truncated, _ = envs[i].step(actions[i])
            flying[i] = not (terminated or truncated)
    return Playthrough._make(map(np.array, zip(*rows, strict=True)))


class GymTrials:
    def __init__(self, make_env: Factory, seeds: Sequence[int], max_steps: int, with_random: bool) -> None:
        self.make_env, self.seeds, self.max_steps, self.with_random = make_env, seeds, max_steps, with_random

    def run(self, policy: Policy, forecast: bool) -> Results:
        agents: list[Agent] = []
        task = policy.task
        generator = np.random.default_rng([self.seeds[0], 1])  # the seed alone would repeat the environment's numbers

        def greedy(count: int) -> Chooser:
            agents.append(Agent(policy, count, forecast))
            return agents[-1]

        def random(count: int) -> Chooser:
            shape, joint = (count * task.vehicles, task.actions), (count, -1)[: 1 + (task.vehicles > 1)]
            return lambda seen: (generator.random(shape) + task.allowed(seen)).argmax(-1).reshape(joint)

        records = {"agent": self._play(greedy)} | ({"random": self._play(random)} if self.with_random else {})
        return Results(self.seeds, records, _join([agent.forecasts() for agent in agents]), make_env=self.make_env)

    def _play(self, chooser: Callable[[int], Chooser]) -> Playthrough:
        """On new environments, so that policies meet the same episodes even if one keeps state over resets."""
        envs = [FlatEnv(self.make_env()) for _ in self.seeds[:ENVS_AT_ONCE]]
        groups = [self.seeds[first : first + len(envs)] for first in range(0, len(self.seeds), len(envs))]
        played = [play(envs, seeds, chooser(len(seeds)), self.max_steps) for seeds in groups]
        for env in envs:
            env.close()
        return _join(played)


@lru_cache(maxsize=4)
def _flight_trials(scenario: Scenario, seeds: tuple[int, ...], baselines: tuple[str, ...] | None) -> FlightTrials:
    return FlightTrials(World(scenario), seeds, baselines)


def trials(
    settings: Settings, make_env: Factory, seeds: Sequence[int], baselines: Sequence[str] | None
) -> FlightTrials | GymTrials:
    """`baselines` None asks for all; the UAV's random, hover and optimum are always there."""
    if settings.uav:
        named = None if baselines is None else tuple(baselines)
        # Runs of a comparison share their episodes, and finding the optima is most of an evaluation's time.
        # Files and plugins can change under the same settings, so their results are not kept.
        build = _flight_trials.__wrapped__ if settings.data_files() or settings.imports() else _flight_trials
        return build(settings.scenario, tuple(seeds), named)
    for name in set(baselines or ()) - {"random"}:
        raise UserError(f"baselines: no {name} here; your own environment has only random")
    return GymTrials(make_env, seeds, settings.validation.max_steps, baselines is None or "random" in baselines)
