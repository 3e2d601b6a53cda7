"""A fixed set of simulated episodes, and the baselines' flights in them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from typing import TypeVar

import numpy as np
from threadpoolctl import threadpool_info

from wd_lightning.errors import UserError
from wd_lightning.evaluation import baselines, fleet_baselines
from wd_lightning.evaluation.fleet_baselines import REFERENCE
from wd_lightning.evaluation.flights import Controller, Record, batches, draw, fly, follow, join, padded
from wd_lightning.evaluation.progress import Tick, silent
from wd_lightning.sim.optimum import Hindsight
from wd_lightning.sim.search import LARGE_CROWD
from wd_lightning.sim.world import Layouts, World

BASELINES = ("random", *baselines.SIMPLE, "particle_filter", "mpc", "optimum", "k_means", REFERENCE)
"""Those of any world."""
ALWAYS = ("random", "hover", "optimum", "k_means", REFERENCE)
THREADED_VALUES = 10_000_000
"""Places × steps, of all the episodes that are solved at once."""
Found = TypeVar("Found")


class Sample:
    """Each baseline is flown once, however often policies are scored beside it."""

    def __init__(
        self, world: World, seeds: Sequence[int], layouts: Callable[[Sequence[int]], Layouts] | None = None
    ) -> None:
        """`layouts` gives the episodes of some seeds, if they are not the simulator's own."""
        self.world, self.seeds, self.layouts = world, seeds, layouts or partial(draw, world)
        self.fleet, self.one_layout = (
            world.scenario.fleet.count > 1,
            world.scenario.layout_seed is not None and not layouts,
        )
        self.flown: dict[str, Record | None] = {}
        """None for an optimum that is a bound, and so has no flight."""
        if self.fleet:
            fleet_baselines.require_scorable(world)

    @property
    def optimum(self) -> np.ndarray:
        """The returns at which the gap is closed. A fleet's are those of its reference, which is no bound."""
        self.baselines(())
        return self.best_returns

    def names(self, wanted: Collection[str] | None) -> list[str]:
        """The baselines that are wanted, with those that are always there. None asks for all."""
        known = fleet_baselines.NAMES if self.fleet else baselines.available(self.world)
        if not self.fleet and "k_means" in (wanted or ()):  # so that a sweep of the fleet may begin at one
            known = [*known, "k_means"]
        if unknown := set(wanted or ()) - set(known):
            raise UserError(f"baselines: no {', '.join(sorted(unknown))} here; there are {', '.join(known)}")
        return [name for name in known if wanted is None or name in (*wanted, *ALWAYS)]

    def fly(self, name: str, pilot: Callable[[Sequence[int]], Controller], tick: Tick = silent) -> Record:
        """`pilot` makes one for each batch of seeds."""

        def flown(seeds: Sequence[int]) -> Record:
            choose = pilot(seeds)

            def ticking(flight: object) -> np.ndarray:
                tick(name, len(seeds) / self.world.scenario.steps)
                return choose(flight)

            return fly(self.world, self.layouts(seeds), ticking)

        return join([flown(seeds) for seeds in batches(self.world, self.seeds)])

    def replay(self, plans: np.ndarray, pilot: Callable[[np.ndarray], Controller] = follow) -> Record:
        """Fly actions that are known beforehand, (steps, episodes, ...)."""
        ends = np.cumsum([len(seeds) for seeds in batches(self.world, self.seeds)])
        parts = iter(np.split(plans, ends[:-1], axis=1))
        return self.fly("", lambda _: pilot(next(parts)))

    def replay_flown(self, flown: Sequence[Sequence]) -> Record:
        """From each episode's own list of actions."""
        steps = self.world.scenario.steps
        return self.replay(np.stack([padded(np.array(actions[:steps], int), steps) for actions in flown], 1))

    def baselines(self, wanted: Collection[str] | None = None, tick: Tick = silent) -> dict[str, Record]:
        names = self.names(wanted)
        missing = [name for name in names if name not in self.flown]
        causal_pilot = (fleet_baselines if self.fleet else baselines).causal_pilot
        for name in missing:
            if name not in ("mpc", "optimum", REFERENCE):
                self.flown[name] = self.fly(name, partial(causal_pilot, name, self.world), tick)
        if REFERENCE in missing:
            self._respond(tick)
        elif planned := [name for name in missing if name in ("mpc", "optimum")]:
            self._plan(planned, tick)
        return {name: record for name in names if (record := self.flown[name])}

    def _each(self, work: Callable[[Layouts], Found]) -> Iterator[Found]:
        """For each episode in turn. Over a large crowd NumPy's calls are long, and so run well in threads."""
        world, scenario = self.world, self.world.scenario
        threads = 1
        if world.crowd.count > LARGE_CROWD and not scenario.own_physics:
            cores = max((pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"), default=1)
            threads = min(cores, max(1, THREADED_VALUES // (world.airspace.x.size * scenario.steps)))
        episodes = islice(self._episodes(), 1 if self.one_layout else None)
        with ThreadPoolExecutor(threads) as pool:
            for some in iter(lambda: list(islice(episodes, threads)), []):
                yield from (pool.map if threads > 1 else map)(work, some)

    def _episodes(self) -> Iterator[Layouts]:
        for seeds in batches(self.world, self.seeds):
            yield from map(self.layouts(seeds).select, range(len(seeds)))

    def _plan(self, names: Sequence[str], tick: Tick) -> None:
        planners: dict[str, Callable] = {"mpc": baselines.predictive_control, "optimum": Hindsight.actions}
        plans: dict[str, list] = {n: [] for n in names if n == "mpc" or not self.world.airspace.battery_binds}

        def solve(layouts: Layouts) -> tuple[float, list]:
            hindsight = Hindsight(self.world, layouts)
            return hindsight.best_return, [planners[name](hindsight) for name in plans]

        best, copies = [], len(self.seeds) if self.one_layout else 1
        tick("optimum", 0)
        for best_return, routes in self._each(solve):
            best += [best_return] * copies
            for plan, route in zip(plans.values(), routes, strict=True):
                plan += [route] * copies
            tick("optimum", copies * len(names))
        self.best_returns = np.array(best)
        self.flown |= {name: self.replay(np.array(plans[name]).T) if name in plans else None for name in names}

    def _respond(self, tick: Tick) -> None:
        plans, start = [], self.flown["k_means"]
        assert start
        for episode, layouts in enumerate(self._episodes()):
            plans.append(fleet_baselines.best_response(self.world, layouts, start.place[:, episode]))
            tick(REFERENCE, 1)
        best = fleet_baselines.better_of(self.replay(np.stack(plans, 1), fleet_baselines.retrace), start)
        self.flown[REFERENCE], self.best_returns = best, best.returns
