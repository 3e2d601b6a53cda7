"""The map's roofs, and how far each stands over a link that passes it."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn

from wd_lightning.agent import runtime
from wd_lightning.agent.layers import full_precision
from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.belief.footprints import sampled
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.buildings.heights import Passes, log_factors

UNKNOWN_HEIGHT = 0.3
"""Where no height is known, roofs are first taken to be at this share of the vehicle's altitude."""
POINTS = 48
"""The map is read at so many points along a link. They are closer together near the user, where the link is low.

Links that are planned for need the same points as those that were flown: a link's belief corrects that very reading.
"""
LINKS_AT_ONCE = 4400
"""So many links' points stay in the cache."""
LEAST_RATIO = 1e-4


class _Rays(NamedTuple):
    """Links along the ground, in pixels, with a row for each user and grid of places. Their x and y stay apart, as the
    places of a column share all their points' x, and those of a row their y."""

    x: Tensor
    """(rows, 1, 1, 1). This and `y` are the user's."""
    y: Tensor
    east: Tensor
    """(rows, along x, 1, 1). This and `north`, (rows, 1, along y, 1), are the way from there to the vehicle."""
    north: Tensor


class Roofs(nn.Module):
    """A building of unknown height is a patch of the map's NaN. Its height is a first guess × e^(its log factor).

    Call `refresh` after any change. The tensors that are as long as the map has pixels are flat over [x, y].
    """

    log_factors: Tensor
    """(1 + buildings,). The first is of all else on the map, and stays 0."""
    building: Tensor
    """Each pixel's index into them."""
    first_guess: Tensor
    """In the map's unit. It is saved, so that the learned heights hold at another altitude."""
    given: Tensor
    """Each pixel's height by the map, or NaN."""
    outdoors: Tensor
    """(pixels, 2): the way from each pixel to the nearest open one."""
    pixels: Tensor
    """(2,): the map's size."""
    along: Tensor
    """(POINTS,): each point's share of the way from the user."""

    def __init__(self, layout: Layout, altitude: float) -> None:
        super().__init__()
        self.layout, self.altitude = layout, altitude
        declared = layout.structure.buildings
        given = np.zeros((2, 2), np.float32) if declared is None else sampled(declared)
        known = given[given > 0]
        self.usual = float(np.median(known)) if known.size else UNKNOWN_HEIGHT * altitude
        building, count = ndimage.label(np.isnan(given))
        nearest = pixel = np.indices(given.shape)
        if not given.all():
            nearest = ndimage.distance_transform_edt(given != 0, return_distances=False, return_indices=True)
        self.register_buffer("log_factors", torch.zeros(1 + count))
        self.register_buffer("first_guess", torch.tensor(self.usual))
        self.register_buffer("building", torch.tensor(building.ravel()).long(), persistent=False)
        fixed = {
            "given": given.ravel(),
            "outdoors": (nearest - pixel).reshape(2, -1).T.copy(),
            "pixels": given.shape,
            "along": ((np.arange(POINTS) + 0.5) / POINTS) ** 1.25,
        }
        for name, values in fixed.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)
        self.register_load_state_dict_pre_hook(Roofs._blank_if_map_differs)
        self.refresh()

    def _blank_if_map_differs(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        factors, guess = f"{prefix}log_factors", f"{prefix}first_guess"
        if len(weights.get(factors, ())) != len(self.log_factors):
            weights |= {factors: torch.zeros_like(self.log_factors), guess: torch.tensor(self.usual)}

    def _guessed(self) -> Tensor:
        """Each pixel's height before any was learned, in the vehicle's altitudes."""
        return torch.where(self.given.isnan(), self.first_guess, self.given) / self.altitude

    def refresh(self) -> None:
        self.heights = self._guessed() * self.log_factors.exp()[self.building]
        """Each pixel's, in the vehicle's altitudes."""

    def forget(self) -> None:
        """Another town has other roofs."""
        self.log_factors.zero_()
        self.first_guess.fill_(self.usual)
        self.refresh()

    def _rays(self, links: Links) -> _Rays:
        """A user who is in a building is there by an error of the map, and is moved to the nearest open place."""
        low, high = self.layout.low[:2], self.layout.high[:2]
        user, vehicle = (
            ((end.nan_to_num() - low) * (self.pixels / (high - low))).clamp(min=0.01).minimum(self.pixels - 0.01)
            for end in (links.user, links.vehicle[..., :2])
        )
        user = user + self.outdoors[self._pixel(*user.unbind(-1)).long()]
        (x, y), vehicle = user[..., None, None, :].unbind(-1), vehicle.unflatten(-2, (-1, *links.grid))
        east, north = vehicle[..., :1, 0] - x, vehicle[..., :1, :, 1] - y
        parts = *(part.expand(*east.shape[:-2], 1, 1) for part in (x, y)), east, north
        return _Rays(*(part.reshape(-1, *part.shape[-2:], 1) for part in parts))

    def _pixel(self, x: Tensor, y: Tensor) -> Tensor:
        return x.int() * self.pixels[1].int() + y.int()

    def _passed(self, rays: _Rays) -> Tensor:
        """(rows, along x, along y, POINTS): the pixels under the points."""
        # start + way × along, as one product. Here and below, ONNX would be slow to repeat so short a last axis.
        powers = torch.stack([torch.ones_like(self.along), self.along])
        lines = (rays.x, rays.east), (rays.y, rays.north)
        with full_precision(powers):
            return self._pixel(*(torch.cat([start.expand_as(way), way], -1) @ powers for start, way in lines))

    def _greatest_ratio(self, rays: _Rays) -> Tensor:
        pixels = self._passed(rays)
        over_link = (1 / self.along).repeat(pixels.shape[2])
        ratios = runtime.lookup(self.heights, pixels.flatten()).view(-1, len(over_link)).mul_(over_link)
        return ratios.view_as(pixels).amax(-1)

    def blockage(self, links: Links) -> Tensor:
        """The greatest ln(roof's height / link's height) along each link, were the vehicle on its lowest level."""
        rays = self._rays(links)
        ratio = runtime.in_parts(self._greatest_ratio, rays, rays.x.shape[0], max(1, LINKS_AT_ONCE // prod(links.grid)))
        return ratio.clamp(min=LEAST_RATIO).log().view_as(links.squared_distance)

    def fit(self, links: Links, log_climb: Tensor, log_range: Tensor, gain_db: Tensor) -> None:
        """Learn the unknown heights. The tensors have the links' shape, (steps, vehicles, users).

        Args:
            links: those that were flown.
            log_climb: the log of the vehicle's height, in altitudes.
            log_range: from 0 to 1.
            gain_db: the gains, or what is left of them after any curve of the range. NaN where there is none.
        """
        measured, count = ~gain_db.isnan(), len(self.log_factors)
        rays = _Rays(*(part[measured.flatten()] for part in self._rays(links)))
        pixel, guessed = self._passed(rays).flatten(1), self._guessed()
        link, point = guessed[pixel].nonzero().T
        pixel, along = pixel[link, point], self.along[point]
        room = (along / guessed[pixel]).log() + log_climb[measured][link]
        distance = along * rays.east.hypot(rays.north).flatten()[link]

        # A link passes each building once, where it has the least room.
        pairs, pair = (link * count + self.building[pixel]).unique(return_inverse=True)
        room, distance = (
            part.new_zeros(len(pairs)).scatter_reduce(0, pair, part, "amin", include_self=False)
            for part in (room, distance)
        )
        passes = Passes(pairs // count, pairs % count, room, distance)
        self.log_factors.copy_(log_factors(passes, count, log_range[measured], gain_db[measured]))
        self.refresh()
