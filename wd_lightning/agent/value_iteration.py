"""The best flight over a map of rewards, by backward induction."""

from typing import NamedTuple

import torch
from torch import Tensor

VALUES_AT_ONCE = 600_000
"""A large batch is planned in parts of about this many moves, which stay in the cache."""


class Chart(NamedTuple):
    """The rewards at the nodes of a lattice, flat, and the moves between them."""

    now: Tensor
    """(n, nodes): the reward of arriving at each node with the next move."""
    later: Tensor
    """(n, nodes): the same, `lead` moves after that. Between the two it changes evenly, and then no more."""
    lead: int
    destinations: Tensor
    """(actions, nodes): the node that each move leads to."""
    costs: Tensor
    """(n, actions, nodes): what each move from each node adds to the reward."""
    here: Tensor
    """(n,): the vehicle's node."""
    going_on: Tensor | None = None
    """(n, nodes): the chance that the episode goes on after arriving at each node, if it may not."""


def action_values(chart: Chart, horizon: int, gamma: float) -> Tensor:
    """(n, actions): the most discounted reward after each first action, in `horizon` moves and a stay at the last."""
    if torch.compiler.is_exporting():
        return _induct(chart, horizon, gamma)
    size = max(1, VALUES_AT_ONCE // chart.destinations.numel())
    batched = {name: getattr(chart, name) for name in ("now", "later", "costs", "here", "going_on")}
    values = []
    for first in range(0, len(chart.here), size):
        part = {name: whole[first : first + size] for name, whole in batched.items() if whole is not None}
        values.append(_induct(chart._replace(**part), horizon, gamma))
    return torch.cat(values)


def _induct(chart: Chart, horizon: int, gamma: float) -> Tensor:
    def batch_last(values: Tensor) -> Tensor:
        """So that following a move copies whole rows. A batch of one is quicker with no axis at all."""
        alone = not torch.compiler.is_exporting() and len(values) == 1
        return values[0] if alone else values.movedim(0, -1).contiguous()

    now, change, costs = map(batch_last, (chart.now, chart.later - chart.now, chart.costs))
    going_on = None if chart.going_on is None else batch_last(chart.going_on)
    value, destinations = (now + min(1, horizon / chart.lead) * change) / (1 - gamma), chart.destinations.flatten()
    for move in reversed(range(horizon)):
        value = value if going_on is None else value * going_on
        arrival = now.add(change, alpha=min(1, move / chart.lead)).add(value, alpha=gamma)
        options = arrival.index_select(0, destinations).unflatten(0, chart.destinations.shape).add_(costs)
        value = options.amax(0)
    here = chart.here.expand(len(chart.destinations), 1, -1)
    return options.reshape(*chart.destinations.shape, -1).gather(1, here)[:, 0].T
