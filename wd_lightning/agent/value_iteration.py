"""The best flight over a map of rewards, by backward induction."""

from collections.abc import Callable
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
        return _by_values(chart, horizon, gamma)
    size = max(1, VALUES_AT_ONCE // chart.destinations.numel())
    batched = {name: getattr(chart, name) for name in ("now", "later", "costs", "here", "going_on")}
    values = []
    for first in range(0, len(chart.here), size):
        part = {name: whole[first : first + size] for name, whole in batched.items() if whole is not None}
        values.append(_by_rows(chart._replace(**part), horizon, gamma))
    return torch.cat(values)


def _first_arrival(chart: Chart, horizon: int, gamma: float, best_move: Callable[[Tensor], Tensor]) -> Tensor:
    """The worth of arriving at each node with the first move. `best_move` gives a node's, from those of arrivals."""
    change = chart.later - chart.now
    value = (chart.now + min(1, horizon / chart.lead) * change) / (1 - gamma)
    for move in reversed(range(horizon)):
        value = value if chart.going_on is None else value * chart.going_on
        arrival = chart.now.add(change, alpha=min(1, move / chart.lead)).add(value, alpha=gamma)
        value = best_move(arrival) if move else arrival
    return value


def _from_here(chart: Chart, arrival: Tensor) -> Tensor:
    here = chart.here[:, None, None].expand(-1, len(chart.destinations), 1)
    return arrival.gather(1, chart.destinations.T[chart.here]) + chart.costs.gather(2, here)[..., 0]


def _by_rows(chart: Chart, horizon: int, gamma: float) -> Tensor:
    """torch is quickest with the batch last, where following a move copies whole rows; and for one, with no batch."""
    parts = {name: getattr(chart, name) for name in ("now", "later", "costs", "going_on")}
    turned = chart._replace(**{k: v.movedim(0, -1).squeeze(-1).contiguous() for k, v in parts.items() if v is not None})
    destinations = chart.destinations.flatten()

    def best_move(arrival: Tensor) -> Tensor:
        return arrival.index_select(0, destinations).view_as(turned.costs).add_(turned.costs).amax(0)

    return _from_here(chart, _first_arrival(turned, horizon, gamma, best_move).view(-1, len(chart.here)).T)


def _by_values(chart: Chart, horizon: int, gamma: float) -> Tensor:
    """ONNX runtimes are quickest with few operations, and with the batch first.

    onnxruntime takes a maximum over the first long axis four times as slowly, so the nodes are split into
    the fewest equal groups.
    """
    actions, nodes = chart.destinations.shape
    groups = next((count for count in range(2, nodes) if nodes % count == 0), 1)
    destinations, costs = (
        part.unflatten(-1, (groups, -1)).transpose(-2, -3) for part in (chart.destinations, chart.costs)
    )
    destinations = destinations.reshape(1, -1).expand(chart.here.shape[0], -1)

    def best_move(arrival: Tensor) -> Tensor:
        return (arrival.gather(1, destinations).view(-1, groups, actions, nodes // groups) + costs).amax(2).flatten(1)

    return _from_here(chart, _first_arrival(chart, horizon, gamma, best_move))
