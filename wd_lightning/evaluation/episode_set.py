"""A fixed set of simulated episodes, and the baselines' flights in them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_info

from wd_lightning.evaluation.baselines import BASELINES, OPTIMUM, REFERENCE, Plan, baseline_names
from wd_lightning.evaluation.baselines.best_response import require_room, retrace
from wd_lightning.evaluation.measures import fly
from wd_lightning.evaluation.progress import Tick, silent
from wd_lightning.evaluation.rollout import Controller, Record, playback, side_by_side
from wd_lightning.sim.optimum import has_optimum, hindsight_of
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.reward_maps import LARGE_CROWD
from wd_lightning.sim.world import World

MOST_AT_ONCE, BATCH_LINKS = 256, 2_000_000
"""A batch's episodes, and its users × UAVs × steps × episodes."""
THREADED_VALUES = 10_000_000
"""Places × steps, of all the episodes that are solved at once."""
Found = TypeVar("Found")


def batches(world: World, seeds: Sequence[int]) -> list[Sequence[int]]:
    """Seeds in batches whose memory is bounded, whatever the numbers of users and steps."""
    links = world.crowd.count * world.formation.count * max(100, world.scenario.steps)
    size = max(1, min(MOST_AT_ONCE, BATCH_LINKS // links))
    return [seeds[first : first + size] for first in range(0, len(seeds), size)]


def draw(world: World, seeds: Sequence[int]) -> Realisation:
    """The batch of episodes that `reset(seed=...)` gives."""
    return world.draw([np.random.default_rng(seed) for seed in seeds])


class EpisodeSet:
    """Each baseline is flown once, however often policies are scored beside it."""

    def __init__(
        self, world: World, seeds: Sequence[int], own_draw: Callable[[Sequence[int]], Realisation] | None = None
    ) -> None:
        """`own_draw` gives the episodes of some seeds, if they are not the simulator's own."""
        self.world, self.seeds, self.draw = world, seeds, own_draw or partial(draw, world)
        self.one_layout = world.scenario.layout_seed is not None and not own_draw
        self.records: dict[str, Record | None] = {}
        """Of the baselines flown so far. None for an optimum that is a bound, and so has no flight."""
        if not has_optimum(world):
            require_room(world)

    @property
    def best_returns(self) -> np.ndarray:
        """(episodes,): where the gap is closed. They are the optimum's, or else the reference's, which is no bound."""
        records = self.baselines(())
        return self._optimal_returns if has_optimum(self.world) else records[REFERENCE].returns

    @property
    def optimum_is_bound(self) -> bool | None:
        """None where there is no optimum."""
        return self.world.airspace.battery_binds if has_optimum(self.world) else None

    def fly(
        self, make_controller: Callable[[Sequence[int]], Controller], name: str = "", tick: Tick = silent
    ) -> Record:
        """All the episodes, with a new controller for each batch of seeds. `tick` is told the progress under `name`."""

        def on_step(episodes: int) -> None:
            tick(name, episodes / self.world.scenario.steps)

        each = batches(self.world, self.seeds)
        return Record.join([fly(self.world, self.draw(seeds), make_controller(seeds), on_step) for seeds in each])

    def replay(self, plans: np.ndarray, follow: Callable[[np.ndarray], Controller] = playback) -> Record:
        """Fly plans that are known beforehand, (steps, episodes, UAVs): actions, or whatever else `follow` takes."""
        ends = np.cumsum([len(seeds) for seeds in batches(self.world, self.seeds)])
        parts = iter(np.split(plans, ends[:-1], axis=1))
        return self.fly(lambda _: follow(next(parts)))

    def replay_each(self, actions: Sequence[Sequence | np.ndarray]) -> Record:
        """Fly each episode's own moves, (steps, UAVs), or velocities. They may differ in their number of steps."""
        return self.replay(side_by_side([np.array(own)[:, None] for own in actions]))

    def baselines(self, wanted: Collection[str] | None = None, tick: Tick = silent) -> dict[str, Record]:
        """The flights of those that are `wanted`, and of those that are always flown. None asks for all that apply.

        They fly by whole moves. Where actions are continuous, their records hold the velocities of those.
        """
        names = baseline_names(self.world, wanted)
        self._fly_baselines(names, tick)
        return {name: self._in_action_space(record) for name in names if (record := self.records[name])}

    def _in_action_space(self, record: Record) -> Record:
        if not self.world.scenario.flight.continuous:
            return record
        return record._replace(action=self.world.steering.whole_moves(record.action))

    def _fly_baselines(self, names: Sequence[str], tick: Tick) -> None:
        missing = {name: BASELINES[name] for name in names if name not in self.records}
        for name, baseline in missing.items():
            if baseline.controller:
                self.records[name] = self.fly(partial(baseline.controller, self.world), name, tick)
        if plans := {name: baseline.plan for name, baseline in missing.items() if baseline.plan}:
            self._fly_plans(plans, tick)
        for name, baseline in missing.items():
            if baseline.improve:
                self.records[name] = self._improved(name, baseline.improve, tick)

    def _fly_plans(self, plans: dict[str, Plan], tick: Tick) -> None:
        share = len(plans)
        if self.optimum_is_bound and OPTIMUM in plans:
            del plans[OPTIMUM]
            self.records[OPTIMUM] = None

        def solve(drawn: Realisation) -> tuple[float, dict[str, list[int]]]:
            hindsight = hindsight_of(self.world, drawn)
            return hindsight.best_return, {name: plan(hindsight) for name, plan in plans.items()}

        solved, copies = [], len(self.seeds) if self.one_layout else 1
        tick(OPTIMUM, 0)
        for solution in self._in_threads(solve, islice(self._episodes(), len(self.seeds) // copies)):
            solved += [solution] * copies
            tick(OPTIMUM, copies * share)
        self._optimal_returns = np.array([best_return for best_return, _ in solved])
        for name in plans:
            self.records[name] = self.replay(np.array([actions[name] for _, actions in solved]).T[..., None])

    def _improved(self, name: str, improve: Callable, tick: Tick) -> Record:
        others = [other for other in baseline_names(self.world) if not BASELINES[other].improve]
        self._fly_baselines(others, lambda other, _: tick(other, 0))
        rivals = [record for other in others if (record := self.records[other])]
        places = rivals[-1].measures["place"]
        places = places[np.arange(self.world.scenario.steps).clip(max=len(places) - 1)]
        plans = []
        for episode, drawn in enumerate(self._episodes()):
            plans.append(improve(self.world, drawn, places[:, episode]))
            tick(name, 1)
        # The plans know nothing of the other UAVs' masks, and a search is not exact, so another flight can be better.
        candidates = [self.replay(np.stack(plans, axis=1), retrace), *rivals]
        best = np.argmax([record.returns for record in candidates], axis=0)
        return self.replay_each([candidates[which].action[:, episode] for episode, which in enumerate(best)])

    def _episodes(self) -> Iterator[Realisation]:
        for seeds in batches(self.world, self.seeds):
            yield from map(self.draw(seeds).select, range(len(seeds)))

    def _in_threads(self, work: Callable[[Realisation], Found], episodes: Iterator[Realisation]) -> Iterator[Found]:
        """For each episode in turn. Over a large crowd NumPy's calls are long, and so run well in threads."""
        world, threads = self.world, 1
        if world.crowd.count > LARGE_CROWD and not world.scenario.has_plugins:
            cores = max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
            threads = min(cores, max(1, THREADED_VALUES // (world.airspace.x.size * world.scenario.steps)))
        if threads == 1:
            yield from map(work, episodes)
            return
        with ThreadPoolExecutor(threads) as pool:
            while some := list(islice(episodes, threads)):
                yield from pool.map(work, some)
