"""The cheapest route from every node to the goal, by Dijkstra's algorithm. Nothing is discounted."""

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from torch import Tensor

from wd_lightning.agent.models.belief.place_map import Grid


def costs_to_go(grid: Grid, steps: Tensor, costs: Tensor, durations: Tensor, ends: Tensor) -> Tensor:
    """(nodes, 2): the cost of the cheapest route from each node, and its duration. All tensors are on the CPU.

    Args:
        grid: the nodes.
        steps: (moves, 3), how many nodes each move goes along each axis. No two are alike.
        costs: (moves, nodes), of arriving at each node by each move. All are positive.
        durations: (moves,), in steps of the environment.
        ends: (nodes,), true where a route ends.
    """
    origins = grid.cells() - steps[:, None]
    inside = ((origins >= 0) & (origins < torch.tensor(grid.shape))).all(-1)
    origin, nodes = grid.number(origins), torch.arange(len(ends))
    edges = nodes.expand_as(origin)[inside].numpy(), origin[inside].numpy()
    backward = csr_array((costs[inside].double().numpy(), edges), (len(ends), len(ends)))
    cost, following, _ = dijkstra(backward, indices=nodes[ends].numpy(), min_only=True, return_predecessors=True)

    following = np.where(following < 0, nodes.numpy(), following)
    taken = inside[:, following] & (origin[:, following] == nodes)
    duration = (durations @ taken.float()).numpy()
    while (following != following[following]).any():  # each pass doubles the stretch of the route that is summed
        duration, following = duration + duration[following], following[following]

    # Before every move has been tried, some nodes have no route. They count as worse than any that has.
    table = np.stack([cost, duration], 1)
    table[np.isinf(cost)] = 2 * table[np.isfinite(cost)].max(0) + 1
    return torch.from_numpy(table).float()
