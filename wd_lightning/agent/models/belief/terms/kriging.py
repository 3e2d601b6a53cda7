"""A fixed transmitter's signal as a Gaussian process: a part that persists at the site, and one of each flight.

It maps the stations of logs and the masts of environments. Each scales its signals to a mean of 0 and a spread of 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.linalg import solve_triangular

from wd_lightning.agent.records import each

HARMONICS = 4
"""Of the vehicle's heading, and of its heading relative to the link. An airframe shades its antenna."""
HEADING_SIZE = 4 * HARMONICS
HOVER_MPS = 0.5
USUAL_HEADING_M, MEAN_HEADING_WEIGHT = 8.0, 0.3
"""Where the heading is not known, it is that of the soundings about so near, beside this much of the mean one."""
UPDATES, CLUSTERS, NEIGHBOURS, THINNING = 40, 40, 40, 5
"""The likelihood is taken on clusters of neighbours, of which it keeps one in several. They show the fine scales."""
ROWS_AT_ONCE = 1000


class Soundings(NamedTuple):
    """Of one station. Each is (n,) or as noted."""

    offset_m: Tensor
    """(n, 3): from the station to the vehicle."""
    heading: Tensor
    """(n, HEADING_SIZE): as `heading_features` gives it. NaN where it is not known."""
    time_s: Tensor
    flight: Tensor
    count: Tensor  # type: ignore[assignment]
    """How many seconds it is the mean of."""
    gain: Tensor
    """In dB, or scaled where a `Process` takes it."""

    def rows(self, index: Tensor | slice) -> "Soundings":
        """Those at an index along the first axis."""
        return each(lambda part: part[index], self)

    def thinned(self, most: int) -> "Soundings":
        """At most so many, evenly spread."""
        count = len(self.gain)
        return self.rows(torch.linspace(0, count - 1, min(most, count)).round().long())


def unflown(offset_m: Tensor) -> Soundings:
    """Soundings that have nothing but their offsets from the station, (n, 3)."""
    zeros = offset_m.new_zeros(len(offset_m))
    return Soundings(offset_m, offset_m.new_full((len(zeros), HEADING_SIZE), torch.nan), zeros, zeros, zeros + 1, zeros)


def heading_features(offset_m: Tensor, velocity_mps: Tensor) -> Tensor:
    """(n, HEADING_SIZE), from the offsets from the station, (n, 3), and the vehicle's velocities, (n, 2 or 3).

    They fade to 0 in a hover. The process is linear in them, so their mean stands for an uncertain heading.
    """
    heading, bearing = (torch.atan2(part[:, 1:2], part[:, :1]) for part in (velocity_mps, offset_m))
    angles = (torch.stack([heading, bearing - heading], 1) * torch.arange(1, HARMONICS + 1)).flatten(1)
    speed = velocity_mps.norm(dim=1, keepdim=True)
    return torch.cat([angles.cos(), angles.sin()], 1) * speed / (speed + HOVER_MPS) / HARMONICS**0.5


def _persistent(offset_m: Tensor) -> list[Tensor]:
    """What the signal may vary with at a site, each in a likely unit of its scale."""
    direction = offset_m / offset_m.norm(dim=1, keepdim=True).clamp(min=1)
    elevation = direction[:, 2:].clamp(-1, 1).asin()
    place, fine_place, height = offset_m / 60, offset_m[:, :2] / 15, offset_m[:, 2:] / 30
    return [place, fine_place, height, 3 * direction, 15 * direction, 4 * elevation]


def _trends(soundings: Soundings) -> list[Tensor]:
    """What it may be linear in: the logs of the range and the height, about those of a usual flight, and headings."""
    offset_m = soundings.offset_m
    ranges, heights = offset_m.norm(dim=1, keepdim=True).clamp(min=1), offset_m[:, 2:].clamp(min=0) + 5
    absolute, relative = soundings.heading.view(-1, 2, 2, HARMONICS).unbind(2)
    return [(ranges / 120).log(), (heights / 45).log(), absolute.flatten(1), relative.flatten(1)]


class Kernel(nn.Module):
    """A sum of exponential and linear kernels. The logs of their sizes and scales are learned, about 0."""

    def __init__(self) -> None:
        super().__init__()
        for name, shape in {"site": (6, 2), "trend": (4,), "day": (2, 2), "offset": (), "noise": ()}.items():
            self.register_buffer(name, torch.zeros(shape))

    @staticmethod
    def _sum(logs: Tensor, ours: Sequence[Tensor], theirs: Sequence[Tensor], start: Tensor) -> Tensor:
        for (size, scale), a, b in zip(logs, ours, theirs, strict=True):
            distance = torch.cdist(a, b, compute_mode="donot_use_mm_for_euclid_dist")
            start = start + torch.addcmul(size - 2.5, distance, -(-scale).exp()).exp()
        return start

    def _weighted_trends(self, soundings: Soundings) -> Tensor:
        weights = (self.get_buffer("trend") / 2 - torch.tensor([0, 0.75, 0.75, 0.75])).exp()
        return torch.cat([weight * trend for weight, trend in zip(weights, _trends(soundings), strict=True)], 1)

    def persistent(self, a: Soundings, b: Soundings) -> Tensor:
        """(len(a), len(b)): the covariance of the part that is the same in every flight."""
        linear = 1 + self._weighted_trends(a) @ self._weighted_trends(b).T
        return self._sum(self.get_buffer("site"), _persistent(a.offset_m), _persistent(b.offset_m), linear)

    def daily(self, a: Soundings, b: Soundings) -> Tensor:
        """A flight has its own offset, and its own changes from place to place and from moment to moment."""
        ours, theirs = ([part.offset_m / 60, part.time_s[:, None] / 10] for part in (a, b))
        shared = self._sum(self.get_buffer("day"), ours, theirs, (self.get_buffer("offset") - 3).exp())
        return shared * (a.flight[:, None] == b.flight)

    def white(self, soundings: Soundings) -> Tensor:
        """(n,): the variance of each one's noise."""
        return (self.get_buffer("noise") - 2).exp() / soundings.count + 1e-3

    def among(self, soundings: Soundings) -> Tensor:
        """(n, n): their whole covariance."""
        return self.persistent(soundings, soundings) + self.daily(soundings, soundings) + self.white(soundings).diag()

    def variances(self) -> tuple[Tensor, Tensor]:
        """Of the site's part without its trends, and of a flight's own part."""
        site, day = ((self.get_buffer(name)[:, 0] - 2.5).exp().sum() for name in ("site", "day"))
        return site, day + (self.get_buffer("offset") - 3).exp()

    def alone(self, soundings: Soundings) -> Tensor:
        """The diagonal of `among`."""
        return 1 + sum(self.variances()) + self._weighted_trends(soundings).square().sum(1) + self.white(soundings)

    @torch.enable_grad()
    def fit(self, stations: Sequence[Soundings], updates: int = UPDATES) -> None:
        """By marginal likelihood, with a broad prior. The stations share one kernel, and take turns."""
        logs, generator = [values.requires_grad_() for values in self.buffers()], torch.Generator().manual_seed(0)
        optimizer = torch.optim.Adam(logs, 6 / updates)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: min(1, 2 - 2 * done / updates))
        for update in range(updates):
            batch = _clusters(stations[update % len(stations)], generator)
            # −ln N(y; 0, L Lᵀ) = |L⁻¹ y|² / 2 + ln det L + a constant
            root = _root(self.among(batch))
            squared_distance = solve_triangular(root, batch.gain[:, None], upper=False).square().sum() / 2
            optimizer.zero_grad()
            (squared_distance + root.diag().log().sum() + sum(values.square().sum() for values in logs) / 25).backward()
            optimizer.step()
            schedule.step()
        for values in logs:
            values.requires_grad_(False).grad = None


def _clusters(soundings: Soundings, generator: torch.Generator) -> Soundings:
    places = soundings.offset_m[:, :2]
    centres = places[torch.randint(len(places), (CLUSTERS,), generator=generator)]
    blurred = torch.cdist(centres, places) * (1 + 3 * torch.rand(CLUSTERS, len(places), generator=generator))
    return soundings.rows(blurred.topk(min(NEIGHBOURS, len(places)), largest=False).indices[:, ::THINNING].unique())


def _root(covariance: Tensor) -> Tensor:
    return torch.linalg.cholesky(covariance.double()).float()


class Process:
    """One station's, given its soundings."""

    def __init__(self, kernel: Kernel, known: Soundings) -> None:
        self.kernel, self.known, self.root = kernel, known, _root(kernel.among(known))
        self.weights = torch.cholesky_solve(known.gain[:, None], self.root)[:, 0]

    def _headed(self, asked: Soundings) -> Soundings:
        near = (-(torch.cdist(asked.offset_m[:, :2], self.known.offset_m[:, :2]) / USUAL_HEADING_M).square() / 2).exp()
        usual = near @ self.known.heading + MEAN_HEADING_WEIGHT * self.known.heading.mean(0)
        usual = usual / (near.sum(1, keepdim=True) + MEAN_HEADING_WEIGHT)
        return asked._replace(heading=usual.where(asked.heading.isnan(), asked.heading))

    def _parts(self, asked: Soundings) -> list[tuple[slice, Soundings]]:
        parts = [slice(first, first + ROWS_AT_ONCE) for first in range(0, len(asked.gain), ROWS_AT_ONCE)]
        return [(part, self._headed(asked.rows(part))) for part in parts]

    def mean(self, asked: Soundings) -> Tensor:
        """(n,): the posterior mean of the site's part, K* K⁻¹ y."""
        return torch.cat([self.kernel.persistent(part, self.known) @ self.weights for _, part in self._parts(asked)])

    def site(self, asked: Soundings) -> Tensor:
        """(n, 2): that mean, and the variance of a new flight's signal about it, less the noise."""
        moments = []
        for _, part in self._parts(asked):
            mean, explained = self._project(part)
            variance = self.kernel.alone(part) - self.kernel.white(part) - explained.square().sum(0)
            moments.append(torch.stack([mean, variance], 1))
        return torch.cat(moments)

    def _project(self, asked: Soundings) -> tuple[Tensor, Tensor]:
        """The site's part, and the root of the variance that the soundings explain."""
        shared = self.kernel.persistent(asked, self.known)
        return shared @ self.weights, solve_triangular(self.root, shared.T, upper=False)

    def forecast(self, asked: Soundings, flown: Soundings, given: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the variance of measurements on a new flight, each given that many of its `flown` soundings.

        A Cholesky factor's first rows are those of the first soundings' own, so one serves every number.
        """
        flown = self._headed(flown)
        expected, explained = self._project(flown)
        root = _root(self.kernel.among(flown) - explained.T @ explained)
        innovations = solve_triangular(root, (flown.gain - expected)[:, None], upper=False)[:, 0]
        means, variances = [], []
        for rows, part in self._parts(asked):
            mean, explained_there = self._project(part)
            shared = (
                self.kernel.persistent(flown, part) + self.kernel.daily(flown, part) - explained.T @ explained_there
            )
            kalman_gain = solve_triangular(root, shared, upper=False) * (torch.arange(len(root))[:, None] < given[rows])
            means.append(mean + innovations @ kalman_gain)
            variances.append(self.kernel.alone(part) - explained_there.square().sum(0) - kalman_gain.square().sum(0))
        return torch.cat(means), torch.cat(variances).clamp(min=0)
