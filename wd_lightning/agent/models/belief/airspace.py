"""The lattice that the learned moves span, and the moves on it that the environment has refused."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layout import Layout, Vehicle

MAP_CELLS = 128
"""Refusals are mapped on at most this many cells along a side."""
MAX_LEVELS = 32
UNKNOWN, REFUSED, ALLOWED = range(3)


class Airspace(nn.Module):
    """Its three axes are x, y and the first status value that bears on the signals, such as an altitude level.

    Call `refresh` before use, and after any change.
    """

    evidence: Tensor
    """(cells², actions). A move that was once allowed is open, as a mask may also keep a way home."""
    pitch: Tensor
    """The size of a cell of that map."""

    def __init__(self, layout: Layout, actions: int) -> None:
        super().__init__()
        self.layout, self.masked = layout, bool(layout.structure.mask_size)
        self.axes = 2 + min(1, layout.structure.signal_inputs)
        self.register_buffer("evidence", torch.zeros(MAP_CELLS**2 * self.masked, actions, dtype=torch.uint8))
        self.register_buffer("pitch", torch.zeros(2))

    def refresh(self, effects: Tensor) -> None:
        lengths, spans = self.coordinates(effects).abs(), self.coordinates(self.layout.high - self.layout.low)
        shortest = lengths.where(lengths > lengths.amax(0) / 5, torch.inf).amin(0)
        self.strides = shortest.where(shortest.isfinite(), 3 * spans + 1)  # an axis with no move has one node
        self.strides[2].clamp_(min=spans[2] / (MAX_LEVELS - 1))
        self.steps = self.in_strides(effects).round().long()
        """(actions, 3): each action's move."""
        self.nodes: list[int] = ((spans / self.strides).round().long() + 1).tolist()
        self.closed = self._closed()

    def coordinates(self, own: Tensor) -> Tensor:
        return F.pad(own[..., : self.axes], (0, 3 - self.axes))

    def in_strides(self, change: Tensor) -> Tensor:
        return self.coordinates(change) / self.strides

    def contains(self, own: Tensor) -> Tensor:
        room = self.layout.half_range[: self.axes] + self.strides[: self.axes] / 4
        return ((own - self.layout.middle)[..., : self.axes].abs() < room).all(-1)

    def closed_at(self, position: Tensor) -> Tensor:
        """(..., actions)"""
        return self.closed[self._cell(position - self.layout.low[:2])]

    def absorb(self, seen: Vehicle) -> None:
        """Take in the masks of recent steps, which replace older evidence."""
        if not self.masked or min(self.nodes[:2]) == 1:
            return
        pitch = self.strides[:2].clamp(min=self.layout.side / (MAP_CELLS - 1))
        if not torch.allclose(pitch, self.pitch, rtol=0.1):
            self.pitch.copy_(pitch)
            self.evidence.zero_()
        allowed = seen.allowed > 0.5
        # Where even staying is refused, the time or the battery is the reason, and not the place.
        unhurried = (allowed | self.steps.any(-1)).all(-1, keepdim=True)
        found = torch.where(allowed, ALLOWED, REFUSED * (unhurried & self.steps[:, :2].any(-1))).to(torch.uint8)
        cells = self._cell(seen.position - self.layout.low[:2])
        found = torch.zeros_like(self.evidence).scatter_reduce(0, cells[:, None].expand_as(found), found, "amax")
        self.evidence.copy_(found.where(found != UNKNOWN, self.evidence))

    def _cell(self, offset: Tensor) -> Tensor:
        """The map's cell at an offset from the area's corner."""
        x, y = (offset / self.pitch.clamp(min=1e-6)).round().clamp(0, MAP_CELLS - 1).long().unbind(-1)
        return x * MAP_CELLS + y

    def _closed(self) -> Tensor:
        """The refused moves, and any move into a cell that was only ever refused. All else is taken to be open."""
        if not self.masked:
            return self.evidence.bool()
        cells = torch.arange(MAP_CELLS, device=self.pitch.device)
        places = torch.cartesian_prod(cells, cells)[:, None] * self.pitch
        destination = self._cell(places + self.steps[:, :2] * self.strides[:2])
        entered = self.evidence.amax(-1).eq(ALLOWED).to(torch.uint8) * ALLOWED
        entered.scatter_reduce_(0, destination.flatten(), self.evidence.flatten(), "amax")
        return (self.evidence == REFUSED) | ((entered[destination] == REFUSED) & self.steps[:, :2].any(-1))
