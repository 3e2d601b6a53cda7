"""How the links from a vehicle to its users feel the sky. Lengths are in sides of the area, from its middle."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.models.belief.sky import Statistics
from wd_lightning.agent.models.belief.waves import rotate, waves

POINTS = 4
"""A link's integral is taken at the middles of this many equal parts."""
LEAD = 16
"""Steps between the two moments of a forecast."""


class Forecast(NamedTuple):
    """The expected sky's weights, (n, weights) each. It changes evenly from one to the other, and then only drifts."""

    now: Tensor
    later: Tensor


class LinkGeometry(NamedTuple):
    start: Tensor
    """(..., 2): the vehicle, in the frame that moves with the wind."""
    offsets: Tensor
    """(..., users, 2): from it to each user."""

    def squared_lengths(self) -> Tensor:
        return self.offsets.square().sum(-1)

    def overhead(self, frequencies: Tensor) -> Tensor:
        """(..., 1, weights): the waves at the vehicle."""
        return waves(self.start @ frequencies)[..., None, :]

    def points(self, frequencies: Tensor) -> Tensor:
        """(..., users, points, weights): the waves along each link."""
        shares = (torch.arange(POINTS, device=frequencies.device)[:, None] + 0.5) / POINTS
        return waves((self.start[..., None, None, :] + shares * self.offsets[..., None, :]) @ frequencies)

    def along(self, frequencies: Tensor) -> Tensor:
        """(..., users, weights): the waves' integral along each link."""
        return self.points(frequencies).mean(-2) * self.squared_lengths().sqrt()[..., None]

    def sectors(self, count: int, turn: Tensor | float = 0.1) -> Tensor:
        """(..., sectors, users): 1 where the user lies in that direction from the vehicle."""
        sectors = torch.arange(count, device=self.start.device)
        headings = waves((turn + 2 * math.pi / count * sectors)[..., None])
        nearest = (self.offsets @ headings.mT).argmax(-1)
        return (nearest[..., None, :] == sectors[:, None]).float()


class Probes:
    """Places at fixed offsets from a vehicle, each some steps ahead in time.

    Since the sky is a sum of waves, its value at all of them is one matrix product.
    """

    def __init__(self, statistics: Statistics, along: bool, offsets: Tensor, leads: Tensor) -> None:
        self.frequencies, self.east, self.north = statistics.frequencies, *offsets.T.contiguous()
        ahead = (leads[:, None] / LEAD).clamp(max=1)

        def table(share: float) -> Tensor:
            """(2 × weights, probes): for each moment of a forecast, at this share of the way along a link."""
            values = waves(((1 - share) * offsets - leads[:, None] * statistics.wind) @ self.frequencies)
            return torch.cat([values * (1 - ahead), values * ahead], -1).T.contiguous()

        self.overhead = statistics.overhead * table(0)
        self.along = None
        if along:
            self.along = statistics.along / POINTS * torch.cat([table((i + 0.5) / POINTS) for i in range(POINTS)])

    def __call__(self, links: LinkGeometry, sky: Forecast) -> tuple[Tensor, Tensor]:
        """(n, users, probes) each: the squared length of each link, and the sky's expected effect on it."""
        east, north = links.offsets[..., :1] - self.east, links.offsets[..., 1:] - self.north
        squared, weights = torch.addcmul(east * east, north, north), torch.stack(list(sky), 1)
        effect = (rotate(weights, links.overhead(self.frequencies)).flatten(1) @ self.overhead)[:, None]
        if self.along is not None:
            local = rotate(weights[:, None, None], links.points(self.frequencies)[..., None, :])
            effect = torch.addcmul(effect, local.flatten(2) @ self.along, squared.sqrt())
        return squared, effect
