"""Radio maps of the users that stand in one place from flight to flight. They replace the path loss."""

from collections.abc import Sequence

import torch
from torch import Tensor

from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.base import Term, TermState
from wd_lightning.agent.models.belief.terms.kriging import HEADING_SIZE, Kernel, Process, Soundings, unflown
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings

CELLS = 64
"""Along each side of a map."""
SAME_PLACE = 0.25
"""A user within this many cells of a station is that station."""
WIDTHS = (3, HEADING_SIZE, 1, 1, 1, 1)
"""Of the parts of a sounding."""


def most_soundings(stations: int) -> int:
    """Of each. The cost of a process grows with their cube."""
    return max(250, int(2000 / stations**0.5))


class Stations(Term):
    """Each station's own map. It is fitted to all the logs at once, by `fit_logs`, before the first round.

    The processes are fitted and asked on the CPU. Dreams and plans read the tables, on any device.
    """

    places: Tensor
    """(stations, 2), in cells."""
    tables: Tensor
    """(stations, levels, CELLS, CELLS): the site's part of each gain, in dB."""
    pitch: Tensor
    """Of the tables, in cells."""
    soundings: Tensor
    """(stations, most, values), padded with a count of 0."""
    means: Tensor
    """(stations,), in dB."""
    scale_db: Tensor
    """The spread of the gains about those."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        count, layout = task.stations, self.layout
        self.levels = 1 + int(layout.high[2]) if layout.structure.signal_inputs else 1
        self.kernel = Kernel()
        shapes = {
            "places": (count, 2),
            "tables": (count, self.levels, CELLS, CELLS),
            "soundings": (count, most_soundings(count), sum(WIDTHS)),
            "means": (count,),
            "scale_db": (),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("pitch", torch.tensor(layout.side / (CELLS - 1)))

    @classmethod
    def applies_to(cls, task: Task) -> bool:
        return task.stations > 0

    def _nearest(self, links: Links) -> tuple[Tensor, Tensor]:
        """The distance from each user to the nearest station, and that station's number."""
        return (links.user[..., None, :] - self.places).abs().sum(-1).min(-1)

    def mean(self, links: Links, state: TermState) -> Tensor:
        """The whole gain, by the table of the station that is nearest to each user."""
        _, station = links.once(self._nearest)
        x, y = (links.vehicle[..., :2] / self.pitch).round().clamp(0, CELLS - 1).long().unbind(-1)
        lowest, tables = (station * self.levels * CELLS + x) * CELLS + y, self.tables.flatten()
        if self.levels == 1:
            return tables[lowest]
        below, above = curves.locate(links.vehicle[..., 2], self.levels)
        return tables[lowest + below * CELLS**2].lerp(tables[lowest + (below + 1) * CELLS**2], above.clamp(0, 1))

    def add_to(self, gain_db: Tensor, links: Links, state: TermState) -> Tensor:
        """A station's map replaces the terms before it. Other users keep theirs."""
        distance, _ = links.once(self._nearest)
        return torch.where(distance < SAME_PLACE, self.mean(links, state), gain_db)

    def fit_logs(
        self, seconds: Sequence[Soundings], kept: Sequence[Soundings], places_m: Tensor, cell_m: float, levels_m: Tensor
    ) -> None:
        """Fit the kernel, and tabulate each station's process.

        Args:
            seconds: each station's soundings, in dB, to which the kernel is fitted.
            kept: fewer of them, on which its process is conditioned.
            places_m: (stations, 3).
            cell_m: the observation's unit of length.
            levels_m: (levels,), the altitudes.
        """
        self.places.copy_(places_m[:, :2] / cell_m)
        self.means.copy_(torch.stack([soundings.gain.mean() for soundings in seconds]))
        apart = torch.cat([soundings.gain - mean for soundings, mean in zip(seconds, self.means, strict=True)])
        self.scale_db.copy_(apart.square().mean().sqrt().clamp(min=0.01))
        self.kernel.fit([self._scaled(*each) for each in enumerate(seconds)])
        across = torch.arange(CELLS) * self.pitch * cell_m
        nodes_m = torch.cartesian_prod(levels_m, across, across).roll(-1, 1)
        for station, soundings in enumerate(kept):
            values = torch.column_stack(list(self._scaled(station, soundings)))
            self.soundings[station, : len(values)] = values
            table = self.process(station).mean(unflown(nodes_m - places_m[station]))
            self.tables[station] = self.means[station] + self.scale_db * table.view_as(self.tables[station])

    def _scaled(self, station: int, soundings: Soundings) -> Soundings:
        return soundings._replace(gain=(soundings.gain - self.means[station]) / self.scale_db)

    def process(self, station: int) -> Process:
        """One station's, given the soundings that were kept."""
        offset_m, heading, *rest = self.soundings[station].split(WIDTHS, 1)
        known = Soundings(offset_m, heading, *(part[:, 0] for part in rest))
        return Process(self.kernel, known.rows(known.count > 0))

    def forecast(
        self, station: int, process: Process, asked: Soundings, flown: Soundings, given: Tensor
    ) -> tuple[Tensor, Tensor]:
        """`Process.forecast` of a station's `process`, in dB and dB²."""
        mean, variance = process.forecast(asked, self._scaled(station, flown), given)
        return self.means[station] + self.scale_db * mean, self.scale_db**2 * variance
