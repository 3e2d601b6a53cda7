"""The quickest ways between any two places, round the zones and the roofs."""

from functools import lru_cache

import numpy as np
from scipy.sparse import csgraph, csr_array

from wd_lightning.sim.airspace import Airspace
from wd_lightning.sim.world import World

KEPT_VALUES = 50_000_000
"""A fleet's tables are begun anew when they would hold more than this."""
NO_WAY = 1e6
LENGTH_WEIGHT = 1e-4
"""Of a way's length in cells, beside its steps, so that the straightest of equally quick ways is the least."""
STEP_COST = 1e7
"""In squared cells. So the way round the zones counts before the straight distance."""


class Ways:
    """One UAV's. The steps to a place from all others are worked out when they are first asked for."""

    def __init__(self, air: Airspace) -> None:
        self.air, places = air, air.x.size
        action, here = np.nonzero((air.destination != np.arange(places)) & (air.made == np.indices(air.made.shape)[0]))
        steps = 1 + LENGTH_WEIGHT * np.linalg.norm(air.moves[action], axis=1)
        self.moves = csr_array((steps, (here, air.destination[action, here])), (places, places))
        self.room = min(places, KEPT_VALUES // (places * air.scenario.fleet.count))
        self.table, self.row, self.filled = np.empty((self.room, places), np.float32), np.full(places, -1), 0

    def steps(self, goal: np.ndarray, place: np.ndarray) -> np.ndarray:
        """Between places, which broadcast. It is a little over a whole number, and `NO_WAY` where there is none."""
        if self.row[goal].min() < 0:
            self._add(np.unique(goal))
        return self.table[self.row[goal], place]

    def _add(self, goals: np.ndarray) -> None:
        if self.filled + (self.row[goals] < 0).sum() > len(self.table):
            self.table = np.empty((max(self.room, len(goals)), self.air.x.size), np.float32)
            self.row[:], self.filled = -1, 0
        new = goals[self.row[goals] < 0]
        self.row[new], self.filled = self.filled + np.arange(len(new)), self.filled + len(new)
        self.table[self.row[new]] = np.minimum(csgraph.dijkstra(self.moves, indices=new), NO_WAY)  # moves go both ways


@lru_cache(maxsize=1)
def ways_of(world: World) -> list[Ways]:
    """Each UAV's. They differ only where the others' pads are closed to it."""
    shared = {air: Ways(air) for air in dict.fromkeys(world.formation.airspaces)}
    return [shared[air] for air in world.formation.airspaces]


class Detours:
    """The ways of the baselines that aim at a point. It stands for the nearest reachable cell of the lowest level."""

    def __init__(self, air: Airspace) -> None:
        self.air = air
        if air.fenced:
            self.ways = Ways(air)
            self.reachable = np.flatnonzero(np.isfinite(air.ways_to(air.starts)[0]) & (air.level == 0))

    def costs(self, there: np.ndarray, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """How far places, (actions, UAVs, episodes), are from points, (UAVs, episodes), in squared cells."""
        costs = (self.air.x[there] - x) ** 2 + (self.air.y[there] - y) ** 2
        if self.air.fenced:
            for index in np.ndindex(x.shape):  # one point at a time, so that a large area's table stays small
                costs[:, *index] += STEP_COST * self.steps(there[:, *index], x.item(index), y.item(index))
        return costs

    def steps(self, place: np.ndarray, x: float, y: float) -> np.ndarray:
        """The whole steps from places, in any shape, to one point in cells. The airspace must be fenced."""
        air, cells = self.air, self.reachable
        goal = cells[((air.x[cells] - round(x)) ** 2 + (air.y[cells] - round(y)) ** 2).argmin()]
        return np.floor(self.ways.steps(goal, place), dtype=float)
