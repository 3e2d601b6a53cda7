"""Where a reading would help most: at uncertain places that the best routes may pass."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor

from wd_lightning.agent.models.belief.goal.routes import Graph
from wd_lightning.agent.models.belief.place_map import Grid

DRAWS = 6
"""Of the map, from its posterior."""
ROUGHNESS, BLUR = 0.02, 0.04
"""A draw's errors are alike over this share of the area's side, and its routes stand for others within this share."""


def interest(
    graph: Graph, grid: Grid, costs: Tensor, deviations: Tensor, starts: Tensor, generator: np.random.Generator
) -> Tensor:
    """(nodes,): the deviation of each place's cost, times the share of flights whose best route passes near it.

    Args:
        graph: the moves between the grid's nodes.
        grid: the nodes.
        costs: (nodes,), each place's expected cost.
        deviations: (nodes,), of those.
        starts: (n, 3), where flights have begun. Others are expected as far around them as they lie apart.
        generator: for the draws.
    """
    side = np.array([max(grid.shape), max(grid.shape), 0])
    begun = grid.nearest(starts).bincount(minlength=len(costs)).view(grid.shape).double().numpy()
    begun = gaussian_filter(begun, (starts.std(0, correction=0) / grid.pitch).numpy() / len(starts) ** (1 / 6))
    traffic = np.zeros(len(costs))
    for _ in range(DRAWS // 2):
        errors = gaussian_filter(generator.standard_normal(grid.shape), ROUGHNESS * side).ravel()
        errors = torch.from_numpy(errors / (errors.std() + 1e-9)) * deviations
        for drawn in (costs + errors, costs - errors):
            traffic += graph.traffic(drawn.clamp(min=0), begun.ravel() / begun.sum()) / DRAWS
    return torch.from_numpy(gaussian_filter(traffic.reshape(grid.shape), BLUR * side).ravel()).float() * deviations
