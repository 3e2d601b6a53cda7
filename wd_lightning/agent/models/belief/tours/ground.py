"""The whole area as a graph, and the cheapest ways over it."""

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent import runtime
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.zones import nearest_cell

FAR = 1e6
"""The cost of a way that does not exist. It is finite, so that sums stay so."""


class Ground:
    """The lattice's nodes on one level, numbered along y and then x. Every cost is a whole number, and so exact."""

    def __init__(self, lattice: Lattice) -> None:
        self.lattice, device = lattice, lattice.strides.device
        self.width, self.height = lattice.nodes[:2]
        self.size, self.side = self.width * self.height, max(self.width, self.height)
        self.cells = torch.cartesian_prod(*(torch.arange(size, device=device) for size in lattice.nodes[:2]))
        """(nodes, 2)"""
        self.last = self.cells[-1]
        there = self.cells[:, None] + lattice.steps[:, :2]
        self.impossible = ((there < 0) | (there > self.last)).any(-1) | (lattice.steps[:, 2] != 0)
        """(nodes, actions): the moves that leave the graph."""
        self.destinations = self.number(there)
        """(nodes, actions)"""
        shifts = (lattice.steps[:, 0] * self.height + lattice.steps[:, 1]).tolist()
        self.shifts: dict[int, int] = {action: shift for action, shift in enumerate(shifts) if shift}
        """What each action that moves adds to a node's number."""
        self.margin = max(map(abs, shifts))

    def number(self, cell: Tensor) -> Tensor:
        """(...): of the node nearest to each cell, (..., 2)."""
        x, y = cell.clamp(min=0).minimum(self.last).unbind(-1)
        return x * self.height + y

    def corner(self, position: Tensor) -> Tensor:
        """(n, 1, 2): the x and y of node 0, such that a vehicle at (n, 1, 2) is on a node."""
        stride = self.lattice.strides[:2]
        return position - ((position - self.lattice.layout.low[:2]) / stride + 0.25).floor() * stride

    def node(self, position: Tensor, corner: Tensor) -> Tensor:
        """(n, points): the nodes of the positions, (n, points, 2)."""
        return self.number(nearest_cell(position - corner, self.lattice.strides[:2]))

    def marked(self, nodes: Tensor) -> Tensor:
        """(..., nodes): true at each of the nodes, (...)."""
        return nodes[..., None] == torch.arange(self.size, device=nodes.device)

    def _shifted(self, padded: Tensor, shift: int) -> Tensor:
        return padded[..., self.margin + shift : self.margin + shift + self.size]

    def costs_to(self, goals: Tensor, step_costs: Tensor, barred: Tensor, backwards: bool = False) -> Tensor:
        """(n, ways, nodes): the least cost of a way from each node to a goal, by Bellman and Ford's iteration.

        Args:
            goals: (n, ways, nodes), true where each way may end.
            step_costs: of each node on a way but the last. It broadcasts with the goals.
            barred: (n, nodes, actions), FAR for a move that cannot be made and otherwise 0.
            backwards: give the cost of a way from a goal to each node instead.
        """
        sign, padding = -1 if backwards else 1, (self.margin, self.margin)
        padded = F.pad(barred.mT[:, :, None], padding, value=FAR)
        moves = [
            (sign * shift, self._shifted(padded[:, action], -shift * backwards).contiguous())
            for action, shift in self.shifts.items()
        ]

        def relax(costs: Tensor) -> tuple[Tensor, Tensor]:
            # cost(s) = min(cost(s), step(s) + min over a of cost(destination(s, a)))
            padded, onward = F.pad(costs, padding, value=FAR), costs
            for shift, bar in moves:
                onward = onward.minimum(self._shifted(padded, shift) + bar)
            lower = costs.minimum(onward + step_costs)
            return lower, (costs - lower).max() > 0

        return runtime.repeat(relax, FAR * (~goals).float())
