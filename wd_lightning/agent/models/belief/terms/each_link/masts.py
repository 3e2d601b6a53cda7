"""The maps of users who stand in one place in every episode, such as masts. Their process is that of `kriging`."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.kriging import HEADING_SIZE, Kernel, Process, Soundings, unflown

MOST_MASTS, MOST_READINGS = 32, 320
UPDATES = 12
"""Of the kernel, which is fitted anew in each round."""
MOST_NODES = (64, 64, 4)
"""Of a mast's table, along x, y and the levels."""
SAME_PLACE = 0.005
"""A user within this share of the area's side of a mast is that mast."""
LEAST_ATTENDANCE = 0.8
"""A mast has been in its place in this share of the episodes, and in two at least."""
LEAST_PERSISTENCE = 0.25
"""Masts keep no maps if less than this share of the variance is the same in every flight."""
LEAST_DOUBT = 0.05
"""A flight doubts a mast's map by at least this share of a stranger's variance."""
NEAR_M, LEVEL_M = 30.0, 20.0
"""Half the altitude and a change of level are taken to be so long. That only sets where the kernel's scales start."""


class MastMaps(nn.Module):
    """What earlier flights have shown of each mast, as tables over the area. With no masts it holds nothing."""

    places: Tensor
    """(masts, 2)"""
    tables: Tensor
    """(masts, x, y, levels, 2): the posterior mean of b + f, and its deviation as a share of the prior's."""
    corner: Tensor
    """(3,): the first node's x, y and level. It is saved, so that the tables hold in an area of another size."""
    pitch: Tensor
    """(3,): from one node to the next."""

    def __init__(self) -> None:
        super().__init__()
        for name, shape in {"places": (0, 2), "tables": (0, 1, 1, 1, 2), "corner": (3,), "pitch": (3,)}.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_load_state_dict_pre_hook(MastMaps._make_room)

    def _make_room(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """The number of masts is known only from the weights."""
        for name in ("places", "tables"):
            if prefix + name in weights:
                setattr(self, name, self.corner.new_zeros(weights[prefix + name].shape))

    def forget(self) -> None:
        self.places, self.tables = self.places[:0], self.tables[:0]

    def forward(self, links: Links, lattice: Lattice) -> tuple[Tensor, Tensor]:
        """The tables' mean and share along the links, by the nearest node. They are 0 and 1 for any other user."""
        distance, mast = (links.user[..., None, :] - self.places).abs().sum(-1).min(-1)
        node = ((lattice.coordinates(links.vehicle) - self.corner) / self.pitch).round().long()
        covered, row = distance < SAME_PLACE * lattice.layout.side, mast
        for along, size in zip(node.unbind(-1), self.tables.shape[1:4], strict=True):
            covered, row = covered & (along >= 0) & (along < size), row * size + along.clamp(0, size - 1)
        mean, share = self.tables.flatten(0, 3)[row].unbind(-1)
        return mean * covered, torch.where(covered, share, 1.0)

    def fit(self, links: Links, values: Tensor, variance: float, near: float, lattice: Lattice) -> None:
        """Find the masts, and tabulate each one's process.

        Args:
            links: (steps, vehicles, users), with their episodes.
            values: of that shape, what was read of b + f. NaN where nothing was.
            variance: that of b + f, for a stranger.
            near: half the altitude, in the observation's unit.
            lattice: the area, and the vehicle's moves over it.
        """
        assert links.episode is not None
        within, measured = SAME_PLACE * lattice.layout.side, ~values.isnan()
        places = _standing_places(links, measured, within)
        self.forget()
        if not len(places):
            return
        # The process takes offsets in metres from each mast, which stands an altitude below the lowest level.
        nodes, metres = self._lay_nodes(lattice), NEAR_M / near * places.new_ones(3)
        metres[2] = LEVEL_M / lattice.strides[2]
        masts = F.pad(places, (0, 1), value=float(self.corner[2] - 2 * NEAR_M / metres[2]))
        vehicle, heard = lattice.coordinates(links.vehicle).expand(*values.shape, 3), []
        parts = [part.expand_as(values) for part in (links.episode[:, None, None], links.time, values)]
        for mast in masts:
            own = ((links.user - mast[:2]).abs().sum(-1) < within) & measured
            heard.append(_soundings(((vehicle[own] - mast) * metres).cpu(), *(part[own].cpu() for part in parts)))
        with torch.device("cpu"):
            kernel = Kernel()
            kernel.fit(heard, UPDATES)
            site, flight = kernel.variances()
            if site < LEAST_PERSISTENCE * (site + flight):
                return
            tables = []
            for mast, known in zip(masts, heard, strict=True):
                asked = unflown(((nodes.flatten(0, 2) - mast) * metres).cpu())
                tables.append(Process(kernel, known.thinned(MOST_READINGS)).site(asked))
        mean, left = torch.stack(tables).view(-1, *nodes.shape[:3], 2).to(places.device).unbind(-1)
        self.places, self.tables = places, torch.stack([mean, (left / variance).clamp(LEAST_DOUBT, 1).sqrt()], -1)

    def _lay_nodes(self, lattice: Lattice) -> Tensor:
        """(x, y, levels, 3): the nodes' coordinates. They lie a whole number of moves apart."""
        layout, strides = lattice.layout, lattice.strides
        self.corner, span = lattice.coordinates(layout.low), lattice.coordinates(layout.high - layout.low)
        self.pitch = strides * (span / strides / (span.new_tensor(MOST_NODES) - 1) - 1e-3).ceil().clamp(min=1)
        counts = ((span / self.pitch).round().long() + 1).tolist()
        nodes = torch.cartesian_prod(*(torch.arange(count, device=span.device) for count in counts))
        return self.corner + nodes.view(*counts, 3) * self.pitch


def _standing_places(links: Links, measured: Tensor, within: float) -> Tensor:
    """(masts, 2): where, `within` a distance, a user was measured in nearly every episode."""
    assert links.episode is not None
    users, episode = links.user[measured].cpu(), links.episode[:, None, None].expand_as(measured)[measured].cpu()
    x, y = (users / within).round().long().unbind(-1)
    _, place = (x * 2**31 + y).unique(return_inverse=True)
    episodes, number = episode.unique(return_inverse=True)
    attendance = ((place * len(episodes) + number).unique() // len(episodes)).bincount()
    standing = (attendance >= max(2, LEAST_ATTENDANCE * len(episodes))).nonzero()[:MOST_MASTS]
    return users[(place == standing).byte().argmax(1)].to(links.user.device)


def _soundings(offset_m: Tensor, episode: Tensor, time: Tensor, values: Tensor) -> Soundings:
    """Of one mast, with a step for a second and no heading. One flight's readings at one place become their mean."""
    rows, group, count = torch.column_stack([episode, offset_m]).unique(dim=0, return_inverse=True, return_counts=True)
    time, values = values.new_zeros(2, len(rows)).index_add(1, group, torch.stack([time, values])) / count
    return Soundings(rows[:, 1:], values.new_zeros(len(rows), HEADING_SIZE), time, rows[:, 0], count, values)
