"""The way round zones and roofs, for the baselines that aim at a point."""

import numpy as np

from wd_lightning.sim.airspace import Airspace

KEPT_VALUES = 50_000_000
STEP_COST = 1e7
"""In squared cells. So the way round the zones counts before the straight distance."""


class Detours:
    """A point stands for the nearest cell of the lowest level that a flight can reach."""

    def __init__(self, air: Airspace) -> None:
        self.air = air
        self.ways: dict[int, np.ndarray] = {}
        if air.fenced:
            self.reachable = np.flatnonzero(np.isfinite(air.ways_to(air.starts)[0]) & (air.level == 0))

    def costs(self, there: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far places, (actions, UAVs, episodes), are from points in cells, (UAVs, episodes)."""
        costs = (self.air.x[there] - x) ** 2 + (self.air.y[there] - y) ** 2
        if self.air.fenced:
            for index in np.ndindex(x.shape):
                costs[:, *index] += STEP_COST * self.steps_to(x.item(index), y.item(index))[there[:, *index]]
        return costs

    def steps_to(self, x: float, y: float) -> np.ndarray:
        """(places,): by the quickest way to a point, in fenced airspace."""
        air, cells = self.air, self.reachable
        goal = int(cells[((air.x[cells] - round(x)) ** 2 + (air.y[cells] - round(y)) ** 2).argmin()])
        if goal not in self.ways:
            if len(self.ways) * air.x.size > KEPT_VALUES:
                del self.ways[next(iter(self.ways))]
            self.ways[goal] = air.ways_to(goal)[0].clip(max=1e6)
        return self.ways[goal]
