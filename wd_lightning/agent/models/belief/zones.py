"""A map of the moves that the environment's mask has refused."""

from typing import Any

import torch
from torch import Tensor, nn

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.lattice import Lattice

MAP_CELLS = 128
"""Along a side, at most."""
UNKNOWN, REFUSED, ALLOWED = range(3)


def nearest_cell(offset: Tensor, pitch: Tensor) -> Tensor:
    """The whole number of pitches in each offset. A half goes down, for vehicles that fly over the cells' middles."""
    return (offset / pitch.clamp(min=1e-6) + 0.45).floor().long()


def tells_of_place(seen: Observation, lattice: Lattice) -> Tensor:
    """(n, vehicles, actions): true for the moves that, if the mask refuses them, lead to a place that is closed."""
    planar, moving = lattice.steps[:, :2], lattice.steps.any(-1)
    allowed, there = seen.allowed > 0.5, seen.position[:, :, None] + planar * lattice.strides[:2]
    # Where even staying is refused, the time or the battery is the reason. Where all moves are, the vehicle is down.
    unhurried = ((allowed & ~moving).any(-1) | moving.all()) & (allowed & moving).any(-1)
    apart = (there[:, :, :, None] - seen.position[:, None, None]).abs() > lattice.strides[:2] / 2
    return unhurried[..., None] & lattice.contains(there) & apart.any(-1).all(-1)


class Zones(nn.Module):
    """Call `refresh` before use, and after any change."""

    evidence: Tensor
    """(cells², actions). A move that was once allowed is open, as a mask may also keep a way home."""
    pitch: Tensor
    """The size of a cell of that map."""

    def __init__(self, layout: Layout, actions: int) -> None:
        super().__init__()
        self.layout, self.declared = layout, bool(layout.structure.mask_size)
        cells = MAP_CELLS**2 if self.declared else 0
        self.register_buffer("evidence", torch.zeros(cells, actions, dtype=torch.uint8))
        self.register_buffer("pitch", torch.zeros(2))
        self.told = False
        self.register_load_state_dict_pre_hook(Zones._blank_if_mask_differs)

    def _blank_if_mask_differs(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """An agent may move between a town that has a mask and one that has none."""
        if len(weights.get(f"{prefix}evidence", self.evidence)) != len(self.evidence):
            weights |= self.state_dict(prefix=prefix)

    def forget(self) -> None:
        """What was refused among some buildings says nothing of others."""
        self.evidence.zero_()

    def refresh(self, lattice: Lattice) -> None:
        """Close the refused moves, and any move into a cell that was only ever refused. All else is open."""
        if self.told or not self.declared:
            return
        cells, planar = torch.arange(MAP_CELLS, device=self.pitch.device), lattice.steps[:, :2]
        destination = self._cell(
            torch.cartesian_prod(cells, cells)[:, None] * self.pitch + planar * lattice.strides[:2]
        )
        entered = self.evidence.amax(-1).eq(ALLOWED).to(torch.uint8) * ALLOWED
        entered.scatter_reduce_(0, destination.flatten(), self.evidence.flatten(), "amax")
        self.closed = (self.evidence == REFUSED) | ((entered[destination] == REFUSED) & planar.any(-1))

    def tell(self, closed: Tensor) -> None:
        """Plan by a map that is known, (x, y, actions) by the cell, in place of the one that was learned."""
        pitch = max(1, (max(closed.shape[:2]) - 1) / (MAP_CELLS - 1))
        x, y = ((torch.arange(MAP_CELLS) * pitch).round().long().clamp(max=size - 1) for size in closed.shape[:2])
        self.closed, self.told = closed[x][:, y].flatten(0, 1), True
        self.pitch.fill_(pitch)

    def closed_at(self, position: Tensor) -> Tensor:
        """(..., actions): true for the moves that are closed at each position, (..., 2)."""
        return self.closed[self._cell(position - self.layout.low[:2])]

    def update(self, lattice: Lattice, seen: Observation, early: Tensor, spare: Tensor | None = None) -> None:
        """Take in the masks of recent steps, (n, vehicles, ...), which replace older evidence.

        `early`, (n, 1), is true in an episode's first half. `spare`, (n, vehicles), is true where the way home is known
        not to be a reason for any refusal.
        """
        if not self.declared or min(lattice.nodes[:2]) == 1:
            return
        pitch = lattice.strides[:2].clamp(min=self.layout.side / (MAP_CELLS - 1))
        if not torch.allclose(pitch, self.pitch, rtol=0.1):
            self.pitch.copy_(pitch)
            self.evidence.zero_()
        telling = tells_of_place(seen, lattice)
        if spare is not None:
            telling = telling & spare[..., None]
        elif lattice.steps.any(-1).all():  # with no action that stays, there is no other sign of a hurry
            telling = telling & early[..., None]
        found = torch.where(seen.allowed > 0.5, ALLOWED, REFUSED * telling).to(torch.uint8)
        cells, found = self._cell(seen.position - self.layout.low[:2]).flatten(), found.flatten(0, 1)
        found = torch.zeros_like(self.evidence).scatter_reduce(0, cells[:, None].expand_as(found), found, "amax")
        self.evidence.copy_(found.where(found != UNKNOWN, self.evidence))

    def _cell(self, offset: Tensor) -> Tensor:
        """The map's cell at an offset from the area's corner."""
        x, y = nearest_cell(offset, self.pitch).clamp(0, MAP_CELLS - 1).unbind(-1)
        return x * MAP_CELLS + y
