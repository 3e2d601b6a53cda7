"""Radio maps of the users that stand in one place from flight to flight. They replace the channel's curve."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.kriging import HEADING_SIZE, Kernel, Process, Soundings

CELLS = 64
"""Along each side of a map."""
SAME_PLACE = 0.25
"""A user within this many cells of a station is that station."""
WIDTHS = (3, HEADING_SIZE, 1, 1, 1, 1)
"""Of the parts of a sounding."""


def most_soundings(stations: int) -> int:
    """Of each. The cost of a process grows with their cube."""
    return max(250, int(2000 / stations**0.5))


class Stations(nn.Module):
    """The processes are fitted and asked on the CPU. Dreams and plans read the tables, on any device."""

    places: Tensor
    """(stations, 2), in cells."""
    tables: Tensor
    """(stations, levels, CELLS, CELLS): the site's part of each signal."""
    pitch: Tensor
    """Of the tables, in cells."""
    soundings: Tensor
    """(stations, most, values), padded with a count of 0."""
    means: Tensor
    unit: Tensor

    def __init__(self, count: int, layout: Layout) -> None:
        super().__init__()
        self.levels, self.kernel = 1 + int(layout.high[2]) if layout.structure.signal_inputs else 1, Kernel()
        shapes = {
            "places": (count, 2),
            "tables": (count, self.levels, CELLS, CELLS),
            "soundings": (count, most_soundings(count), sum(WIDTHS)),
            "means": (count,),
            "unit": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("pitch", torch.tensor(layout.side / (CELLS - 1)))

    def forward(self, clear: Tensor, users: Tensor, own: Tensor) -> Tensor:
        """`clear`, but for the stations. `users`, (..., 2), and `own`, (..., own), broadcast with it."""
        distance, station = (users[..., None, :] - self.places).abs().sum(-1).nan_to_num(1.0).min(-1)
        x, y = (own[..., :2] / self.pitch).round().clamp(0, CELLS - 1).long().unbind(-1)
        lowest, tables = (station * self.levels * CELLS + x) * CELLS + y, self.tables.flatten()
        if self.levels == 1:
            return torch.where(distance < SAME_PLACE, tables[lowest], clear)
        below, above = curves.locate(own[..., 2], self.levels)
        mapped = tables[lowest + below * CELLS**2].lerp(tables[lowest + (below + 1) * CELLS**2], above.clamp(0, 1))
        return torch.where(distance < SAME_PLACE, mapped, clear)

    def fit(
        self, seconds: Sequence[Soundings], kept: Sequence[Soundings], places_m: Tensor, cell_m: float, levels_m: Tensor
    ) -> None:
        """The kernel to each station's `seconds`, and its process to the soundings that are `kept`. Both are in dB."""
        self.places.copy_(places_m[:, :2] / cell_m)
        self.means.copy_(torch.stack([soundings.level.mean() for soundings in seconds]))
        apart = torch.cat([soundings.level - mean for soundings, mean in zip(seconds, self.means, strict=True)])
        self.unit.copy_(apart.square().mean().sqrt().clamp(min=0.01))
        self.kernel.fit([self._scaled(*each) for each in enumerate(seconds)], torch.Generator().manual_seed(0))
        across = torch.arange(CELLS) * self.pitch * cell_m
        nodes_m = torch.cartesian_prod(levels_m, across, across).roll(-1, 1)
        for station, soundings in enumerate(kept):
            values = torch.column_stack(list(self._scaled(station, soundings)))
            self.soundings[station, : len(values)] = values
            table = self.process(station).mean(unflown(nodes_m - places_m[station]))
            self.tables[station] = self.means[station] + self.unit * table.view_as(self.tables[station])

    def _scaled(self, station: int, soundings: Soundings) -> Soundings:
        return soundings._replace(level=(soundings.level - self.means[station]) / self.unit)

    def process(self, station: int) -> Process:
        offset_m, heading, *rest = self.soundings[station].split(WIDTHS, 1)
        known = Soundings(offset_m, heading, *(part[:, 0] for part in rest))
        return Process(self.kernel, known.rows(known.count > 0))

    def forecast(
        self, station: int, process: Process, asked: Soundings, flown: Soundings, given: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The mean and the variance in dB."""
        mean, variance = process.forecast(asked, self._scaled(station, flown), given)
        return self.means[station] + self.unit * mean, self.unit**2 * variance


def unflown(offset_m: Tensor) -> Soundings:
    """Places alone."""
    zeros = offset_m.new_zeros(len(offset_m))
    return Soundings(offset_m, offset_m.new_full((len(zeros), HEADING_SIZE), torch.nan), zeros, zeros, zeros + 1, zeros)
