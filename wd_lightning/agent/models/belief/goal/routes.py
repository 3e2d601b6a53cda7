"""The cheapest route from every node to the goal, by Dijkstra's algorithm. Nothing is discounted."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import Grid


class MoveCosts(NamedTuple):
    """A step costs scale(action) × the cost of the place that it leads to + extra(action). Each is (actions,)."""

    scales: Tensor
    extras: Tensor


def spans(lattice: Lattice, pitch: Tensor) -> Tensor:
    """(actions,): how many moves each one's edge stands for, between nodes that are a `pitch`, (3,), apart.

    It is not 1 on a coarse grid, nor where diagonal moves are no longer than the others.
    """
    ratios = (lattice.steps * pitch).norm(dim=1) / lattice.effects.norm(dim=1).clamp(min=1e-12)
    return ratios.where(ratios > 0, 1.0)


class Graph:
    """A grid's nodes and the moves between them, on the CPU. A route stops at one of the `ends`, (nodes,)."""

    def __init__(self, grid: Grid, lattice: Lattice, moves: MoveCosts, ends: Tensor) -> None:
        moving = lattice.steps.any(1).nonzero()[:, 0].tolist()
        distinct = list({tuple(lattice.steps[action].tolist()): action for action in moving}.values())
        origins = grid.cells()[:, None] - lattice.steps[distinct]
        self.inside = ((origins >= 0) & (origins < torch.tensor(grid.shape))).all(-1).numpy()
        self.origins = grid.number(origins).numpy()
        """(nodes, moves): where each move into each node comes from. It is an edge if it is `inside`."""
        self.spans, self.scales, self.extras = (part[distinct].numpy() for part in (spans(lattice, grid.pitch), *moves))
        self.nodes, self.ends = np.arange(len(ends)), ends.nonzero()[:, 0].numpy()
        self.edges = self.origins[self.inside], np.r_[0, self.inside.sum(1).cumsum()]

    def _solve(self, place_costs: Tensor, charge: float) -> tuple[np.ndarray, np.ndarray]:
        """Each node's cost-to-go, and the next node on its route, or itself where there is none."""
        costs = self.spans * (self.scales * place_costs.double().numpy()[:, None] + self.extras + charge)
        backward = csr_array((costs[self.inside], *self.edges), (len(self.nodes),) * 2)
        cost, following, _ = dijkstra(backward, indices=self.ends, min_only=True, return_predecessors=True)
        return cost, np.where(following < 0, self.nodes, following)

    def to_go(self, place_costs: Tensor, charge: float) -> Tensor:
        """(nodes, 2): the cost of the cheapest route from each node, and its number of steps.

        `place_costs` is (nodes,), and `charge` is added to the cost of each step.
        """
        cost, following = self._solve(place_costs, charge)
        steps = (self.inside[following] & (self.origins[following] == self.nodes[:, None])) @ self.spans
        while (following != following[following]).any():  # each pass doubles the stretch of the route that is summed
            steps, following = steps + steps[following], following[following]
        # Before every move has been tried, some nodes have no route. They count as worse than any that has.
        table = np.stack([cost, steps], 1)
        table[np.isinf(cost)] = 2 * table[np.isfinite(cost)].max(0) + 1
        return torch.from_numpy(table).float()

    def traffic(self, place_costs: Tensor, starts: np.ndarray) -> np.ndarray:
        """(nodes,): the share of flights that pass each node on their cheapest routes. `starts` is alike."""
        _, following = self._solve(place_costs, 0)
        over = len(following)  # a further node, to which all routes go on
        following, shares = np.r_[np.where(following == self.nodes, over, following), over], np.r_[starts, 0]
        while (following < over).any():
            shares, following = shares + np.bincount(following, shares, over + 1), following[following]
        return shares[:over]
