"""The part of the lattice around a vehicle over which it plans. Its size bounds the cost of a decision."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.interpolate import make_interp_spline
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.zones import Zones, past_corners

NODES = 33
"""Along x and y, at most."""
KNOTS = 11
"""Where the reward is smooth, it is computed at this many of those, and interpolated."""
REACH = (1, 2, 3, 4, 5, 7, 10, 14, 20)
"""Where it is sharp, the knots go with the vehicle, at these numbers of nodes to each side of it.

Nearby, where the next move is decided, every node is a knot. Farther off it is enough to know which way is better.
In an area that the window holds whole, every node is one: a peak there may be narrow and yet the only one.
"""
BARRED = -1e9
"""The worth of a move that cannot be made. It is finite, so that sums stay so."""


class _Axis(NamedTuple):
    """The knots along x or y, for a vehicle at each of that axis's nodes."""

    knots: Tensor
    """(knots,): in nodes from the first knot."""
    first: Tensor
    """(nodes,): the first knot's node, which may lie outside the window."""
    interpolation: Tensor
    """(nodes, nodes, knots): from the values at the knots to those at the nodes."""


class Window:
    """Nodes are numbered along y, then x, then the levels."""

    def __init__(self, lattice: Lattice, move_costs: Tensor, sharp: bool = False) -> None:
        """`move_costs`, (actions,), is what each move adds to the reward. A `sharp` one changes by the node."""
        self.lattice, device, strides = lattice, move_costs.device, lattice.strides
        width, height, self.levels = min(lattice.nodes[0], NODES), min(lattice.nodes[1], NODES), lattice.nodes[2]
        self.east, self.north = (_axis(size, sharp, device) for size in lattice.nodes[:2])
        self.last = move_costs.new_tensor([width, height, self.levels]) - 1
        self.numbering = torch.tensor([height, 1, width * height], device=device)
        nodes = torch.cartesian_prod(*(torch.arange(size, device=device) for size in (self.levels, width, height)))
        nodes = nodes.roll(-1, 1)
        there = nodes + lattice.steps[:, None]
        self.move_costs = torch.where(((there < 0) | (there > self.last)).any(-1), BARRED, move_costs[:, None])
        self.destinations = (there * self.numbering).sum(-1) % len(nodes)
        self.knots = torch.cartesian_prod(self.east.knots, self.north.knots) * strides[:2]
        """(knots, 2): offsets from the first knot."""
        self.grid = len(self.east.knots), len(self.north.knots)
        self.places = nodes[: width * height, :2] * strides[:2]
        """(nodes on a level, 2): offsets from the window's corner."""
        self.nodes = nodes
        """(nodes, 3): each one's number along x, y and the levels."""
        first = torch.stack([self.east.first[nodes[:, 0]], self.north.first[nodes[:, 1]]], -1)
        self.to_knots = F.pad(first, (0, 1)) * strides
        """(nodes, 3): the way from the corner to the first knot, for a vehicle at each node."""

    def place(self, own: Tensor) -> tuple[Tensor, Tensor]:
        """The corner, (..., 3), of the window around a vehicle, (..., 2 + status), and that vehicle's node, (...).

        The vehicle is in the middle, unless the window would then leave the area.
        """
        lattice, layout = self.lattice, self.lattice.layout
        below, above = (
            (lattice.in_strides(room) + 0.25).floor().clamp(min=0) for room in (own - layout.low, layout.high - own)
        )
        node = (self.last / 2).floor().maximum(self.last - above).minimum(below)
        return lattice.coordinates(own) - node * lattice.strides, (node.long() * self.numbering).sum(-1)

    def at(self, own: Tensor, corner: Tensor, offsets: Tensor) -> Tensor:
        """(..., levels, offsets, 2 + status): the vehicle, were it at these offsets from the corner on each level."""
        own = own[..., None, None, :].expand(*own.shape[:-1], self.levels, len(offsets), -1)
        places = (corner[..., None, None, :2] + offsets).expand(*own.shape[:-1], -1)
        if self.levels == 1:
            return torch.cat([places, own[..., 2:]], -1)
        heights = corner[..., 2:] + self.lattice.strides[2] * torch.arange(self.levels, device=own.device)
        return torch.cat([places, heights[..., None, None].expand(*own.shape[:-1], 1), own[..., 3:]], -1)

    def interpolate(self, values: Tensor, here: Tensor) -> Tensor:
        """From values at the knots, (..., levels, knots), to those at all nodes, (..., nodes), for vehicles `here`."""
        x, y, _ = self.nodes[here].unbind(-1)
        across, upward = self.east.interpolation[x], self.north.interpolation[y]
        return (across[..., None, :, :] @ values.unflatten(-1, self.grid) @ upward[..., None, :, :].mT).flatten(-3)

    def costs(self, zones: Zones, corner: Tensor) -> Tensor:
        """(n, actions, nodes): what each move from each node adds to the reward, in windows at corners, (n, 3)."""
        if not (zones.declared or zones.told):
            return self.move_costs.expand(corner.shape[0], -1, -1)
        closed = zones.closed_at(corner[:, None, :2] + self.places).mT
        return self.move_costs + (BARRED * closed.float()).repeat(1, 1, self.levels)

    def costs_of_entering(self, closed: Tensor, flanks: Tensor) -> Tensor:
        """(n, actions, nodes): BARRED for each move along the ground into a place that is `closed`, (n, places).

        So is a move past its corner, by `Zones.flanks`.
        """
        enters = (closed[:, self.destinations.T % len(self.places)] > 0) & self.lattice.steps[:, :2].any(-1)
        return BARRED * (enters | past_corners(enters, flanks)).float().mT


def _axis(area_nodes: int, sharp: bool, device: torch.device) -> _Axis:
    """A smooth reward is interpolated by a cubic spline. A sharp one, which that would overshoot, by straight lines."""
    nodes = min(area_nodes, NODES)
    each_node, around = np.arange(nodes), np.array([*(-np.flip(REACH)), 0, *REACH])
    if sharp and area_nodes > NODES:
        knots, first, degree = around - around[0], each_node + around[0], 1
    else:
        knots = np.linspace(0, nodes - 1, nodes if sharp else min(nodes, KNOTS))
        first, degree = np.zeros(nodes), min(3, len(knots) - 1)
    spline = make_interp_spline(knots, np.eye(len(knots)), degree)
    interpolation = spline((each_node - first[:, None]).clip(0, knots[-1]))
    return _Axis(*(torch.from_numpy(part).to(device, torch.float32) for part in (knots, first, interpolation)))
