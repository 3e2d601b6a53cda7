"""The cells that the mask has refused in this flight. Among towers, training's map of zones misses most of them."""

import torch
from torch import Tensor

from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.zones import MAP_CELLS, nearest_cell, past_corners, tells_of_place


class Refusals:
    """A flight's map is (n, size), with 1 for a cell into which the last move that could have led there was refused.

    Its last value is a spare, to which the moves are written that say nothing of any cell.
    """

    def __init__(self, lattice: Lattice, flanks: Tensor) -> None:
        """`flanks` is that of `Zones`."""
        self.lattice, self.low, self.flanks = lattice, lattice.layout.low[:2], flanks
        self.pitch = lattice.strides[:2].clamp(min=lattice.layout.side / (MAP_CELLS - 1))
        self.width, self.height = (min(nodes, MAP_CELLS) for nodes in lattice.nodes[:2])
        self.size = self.width * self.height + 1

    def _cell(self, position: Tensor) -> Tensor:
        x, y = nearest_cell(position - self.low, self.pitch).unbind(-1)
        return x.clamp(0, self.width - 1) * self.height + y.clamp(0, self.height - 1)

    def update(self, refused: Tensor, seen: Observation) -> Tensor:
        """The maps after the masks that the vehicles have now, (n, vehicles, actions). A fleet shares one."""
        if not seen.allowed.shape[-1]:
            return refused
        planar = self.lattice.steps[:, :2]
        there = seen.position[:, :, None] + planar * self.lattice.strides[:2]
        cell = torch.where(self.lattice.contains(there) & planar.any(-1), self._cell(there), self.size - 1).flatten(1)
        # Where two vehicles disagree about a cell, it is open.
        is_refused = (seen.allowed <= 0.5).flatten(1)
        telling = tells_of_place(seen, self.lattice) & ~past_corners(seen.allowed <= 0.5, self.flanks)
        closed = cell.masked_fill(~(is_refused & telling.flatten(1)), self.size - 1)
        opened = cell.masked_fill(is_refused, self.size - 1)
        return refused.scatter(1, closed, torch.ones_like(seen.allowed.flatten(1))).scatter(
            1, opened, 0 * is_refused.float()
        )

    def with_walls(self, refused: Tensor, position: Tensor, is_wall: Tensor) -> Tensor:
        """The maps with the positions, (n, vehicles, 2), closed where `is_wall`, for walls that no mask shows."""
        cell = torch.where(is_wall, self._cell(position), self.size - 1)
        return refused.scatter(1, cell, torch.ones_like(position[..., 0]))

    def at(self, refused: Tensor, position: Tensor) -> Tensor:
        """(n, vehicles, places): the maps at the positions, (n, vehicles, places, 2)."""
        cell = self._cell(position)
        return refused.gather(1, cell.flatten(1)).view_as(cell)
