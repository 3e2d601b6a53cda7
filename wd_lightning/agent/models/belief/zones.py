"""A map of the moves that the environment's mask has refused."""

from functools import lru_cache
from typing import Any

import torch
from scipy import ndimage
from torch import Tensor, nn

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.footprints import sampled
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.structure import Structure

MAP_CELLS = 128
"""Along a side, at most."""
UNKNOWN, REFUSED, ALLOWED = range(3)
CORNER_ODDS = 20
"""A corner cannot be cut if moves past one were refused so many times as often as allowed."""
OPEN_SHARE = 0.1
"""A building can be flown over if more than this share of it is in open cells, of the part whose cells are known."""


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


def past_corners(closed: Tensor, flanks: Tensor) -> Tensor:
    """(..., actions): true for a move one of whose `Zones.flanks` is `closed`, (..., actions)."""
    return closed.float() @ flanks > 0


@lru_cache(maxsize=2)
def _overlaps(structure: Structure, *pitch: float) -> tuple[Tensor, Tensor, Tensor]:
    """The cells of `Zones` and the map's buildings that overlap, and by how many pixels: (pairs,) each, on the CPU."""
    patches, count = ndimage.label(sampled(structure.buildings) != 0)
    with torch.device("cpu"):
        building = torch.tensor(patches).long()
        pixel_size = (torch.tensor(structure.high[:2]) - torch.tensor(structure.low[:2])) / torch.tensor(patches.shape)
        x, y = nearest_cell((building.nonzero() + 0.5) * pixel_size, torch.tensor(pitch)).clamp(max=MAP_CELLS - 1).T
    pairs, pixels = ((x * MAP_CELLS + y) * max(count, 1) + building[building > 0] - 1).unique(return_counts=True)
    return pairs // max(count, 1), pairs % max(count, 1), pixels


class Zones(nn.Module):
    """Call `refresh` before use, and after any change."""

    evidence: Tensor
    """(cells², actions). A move that was once allowed is open, as a mask may also keep a way home."""
    pitch: Tensor
    """The size of a cell of that map."""
    flanks: Tensor
    """(actions, actions): 1 where the second is a diagonal, and the first one of its two straight parts."""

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
        """Close the refused moves, and any into a closed cell or past its corner. All else is open.

        A cell is closed if it was only ever refused, or if it is unknown and under a building that has closed another.
        """
        self.flanks = self._flanks(lattice)
        if self.told or not self.declared:
            return
        cells, planar = torch.arange(MAP_CELLS, device=self.pitch.device), lattice.steps[:, :2]
        destination = self._cell(
            torch.cartesian_prod(cells, cells)[:, None] * self.pitch + planar * lattice.strides[:2]
        )
        entered = self.evidence.amax(-1).eq(ALLOWED).to(torch.uint8) * ALLOWED
        refused = self.evidence == REFUSED
        of_cell = self.evidence.masked_fill(refused & past_corners(refused, self.flanks), UNKNOWN)
        entered.scatter_reduce_(0, destination.flatten(), of_cell.flatten(), "amax")
        entered = entered.masked_fill((entered == UNKNOWN) & self._under_towers(entered), REFUSED)
        closed = refused | ((entered[destination] == REFUSED) & planar.any(-1))
        self.closed = closed | past_corners(closed, self.flanks)

    def _under_towers(self, entered: Tensor) -> Tensor:
        """(cells²,): true under the map's buildings that are too high to fly over, by each cell's evidence."""
        under = torch.zeros_like(entered, dtype=torch.bool)
        if self.layout.structure.buildings is None or not (entered == REFUSED).any():
            return under
        overlaps = _overlaps(self.layout.structure, *self.pitch.tolist())
        cell, building, pixels = (part.to(entered.device) for part in overlaps)

        def of_building(values: Tensor) -> Tensor:
            return torch.zeros_like(pixels).index_add(0, building, values)[building]

        refused, allowed = (pixels * (entered[cell] == kind) for kind in (REFUSED, ALLOWED))
        # Of the buildings in a refused cell that have not been flown over, the one that covers most of it is to blame.
        suspect = refused * (of_building(allowed) <= OPEN_SHARE * of_building(allowed + refused))
        most = pixels.new_zeros(len(entered)).scatter_reduce(0, cell, suspect, "amax")
        under[cell[of_building(suspect * (suspect == most[cell])) > 0]] = True
        return under

    def _flanks(self, lattice: Lattice) -> Tensor:
        """All 0 if corners can be cut."""
        steps = lattice.steps
        along = steps[:, None] == steps * torch.eye(3, dtype=steps.dtype, device=steps.device)[:2, None, None]
        flanks = (along.all(-1).any(0) & steps[:, :2].all(-1)).float()
        beside_wall = self.evidence[past_corners(self.evidence == REFUSED, flanks)]
        return flanks * ((beside_wall == REFUSED).sum() > CORNER_ODDS * (beside_wall == ALLOWED).sum())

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
