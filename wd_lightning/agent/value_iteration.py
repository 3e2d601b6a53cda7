"""The best flight over a map of rewards, by backward induction."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Chart(NamedTuple):
    """The rewards at the nodes of a lattice, flat, and the moves between them."""

    now: Tensor
    """(n, nodes): the reward of arriving at each node with the next move."""
    later: Tensor
    """(n, nodes): the same, `lead` moves after that. Between the two it changes evenly, and then no more."""
    lead: int
    shifts: tuple[int, ...]
    """What each action adds to a node's index."""
    costs: Tensor
    """(actions, n or 1, nodes): what each move from each node adds to the reward."""
    here: Tensor
    """(n,): the vehicle's node."""


def action_values(chart: Chart, horizon: int, gamma: float) -> Tensor:
    """(n, actions): the most discounted reward after each first action, in `horizon` moves and a stay at the last."""
    nodes, margin = chart.now.shape[1], max(map(abs, chart.shifts))
    change = chart.later - chart.now
    value = (chart.now + min(1, horizon / chart.lead) * change) / (1 - gamma)
    for move in reversed(range(horizon)):
        arrival = torch.add(torch.add(chart.now, change, alpha=min(1, move / chart.lead)), value, alpha=gamma)
        arrival = F.pad(arrival, (margin, margin))
        options = torch.stack([arrival[:, margin + shift : margin + shift + nodes] for shift in chart.shifts])
        options += chart.costs
        value = options.amax(0)
    return options.gather(2, chart.here[None, :, None].expand(len(chart.shifts), -1, 1))[..., 0].T
