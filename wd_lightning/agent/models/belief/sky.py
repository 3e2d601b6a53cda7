"""The statistics of the sky and of the sensor, learned by marginal likelihood.

The sky is whatever the channel does not explain: a field over the area that drifts with the wind. It is held as the
weights of a few plane waves, in the frame that moves with it. Their prior is a mixture: one learned motif on any of
a set of tracks, plus a Gaussian part that renews itself.

Lengths are in sides of the area, from its middle; times in steps; and signals in the spread of what is unexplained.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from wd_lightning.agent.models.belief.waves import lowest_frequencies, mirror, rotate, waves

TRACKS = 128
"""Hypotheses about where the motif starts, how it lies and drifts, and how strong it is."""
DRAWS = 6
"""Numbers that tell one track from another."""
RECENT_TIMES = 200
FASTEST_RENEWAL = 0.5
LEAST_NOISE = 0.01
LEAST_SCATTER = 0.01
"""The waves miss a sky's finest detail, so this share of the scatter among users always counts as noise."""


class Statistics(NamedTuple):
    frequencies: Tensor
    wind: Tensor
    mean: Tensor
    """(weights,): a constant field."""
    deviation: Tensor
    """(weights,): of the Gaussian part."""
    renewal: Tensor
    """(weights,): the rate at which it forgets, per step."""
    motif: Tensor
    """(weights,): at the middle of the area, before a track's envelope is applied."""
    envelopes: Tensor
    """(tracks, weights)"""
    starts: Tensor
    """(tracks, 2)"""
    velocities: Tensor
    onward: Tensor
    """The share of its velocity that the motif keeps at the area's edge: 1 leaves, 0 stalls and −1 turns back."""
    overhead: Tensor
    """How much a link feels the field at the vehicle."""
    along: Tensor
    """How much it feels the field's integral along its length."""
    user_variance: Tensor
    """Of the noise on each signal."""
    common_variance: Tensor
    """Of the noise that a step's signals share."""
    offset_variance: Tensor
    """Of an offset on all of an episode's signals."""
    recent_tracks: dict[tuple[float, ...], Tensor]
    """By a batch's times, since each is needed several times. Episodes that began together have one."""
    miscalibration_variance: float = 25.0
    """Of an offset far beyond any that training met."""

    def tracks(self, time: Tensor) -> Tensor:
        """(n or 1, ..., tracks, weights): the waves at each track's place, at times of shape (n, ..., 1)."""
        if torch.compiler.is_exporting() or not time.is_cpu:
            return self._tracks(time)
        time = time[:1] if (time == time[:1]).all() else time
        if time.ndim > 2 or len(time) > RECENT_TIMES or torch.is_grad_enabled():
            return self._tracks(time)
        if (key := tuple(time[:, 0].tolist())) not in self.recent_tracks:
            if sum(map(len, self.recent_tracks)) > RECENT_TIMES:
                self.recent_tracks.clear()
            self.recent_tracks[key] = self._tracks(time)
        return self.recent_tracks[key]

    def _tracks(self, time: Tensor) -> Tensor:
        free = self.starts + time[..., None] * self.velocities
        places = torch.lerp(free.clamp(-0.5, 0.5), free, self.onward) - time[..., None] * self.wind
        return self.envelopes * waves(places @ self.frequencies)

    def motif_effects(self, felt: Tensor, tracks: Tensor) -> Tensor:
        """(n, ..., m, tracks): of the motif on each track, on m readings that feel the waves so."""
        return _product(rotate(felt, self.motif), tracks.mT)

    def mean_motif(self, chances: Tensor, tracks: Tensor) -> Tensor:
        """(n, weights), where the tracks have these chances, (n, tracks)."""
        return rotate(self.motif, mirror(_product(chances[:, None], tracks)[:, 0]))

    def log_likelihood(self, readings: "Readings") -> Tensor:
        """(n,): exact, as that of a Gaussian process for each track."""
        heard = (readings.users > 0).float()
        felt = self.overhead * readings.overhead + self.along * readings.along
        felt = rotate(felt, waves(readings.time * (self.wind @ self.frequencies))[:, :, None]) * heard[..., None]
        effects = self.motif_effects(felt, self.tracks(readings.time))
        misses = ((readings.value * heard - felt @ self.mean)[..., None] - effects).flatten(1, 2)
        # e^−λ|t − t′| is a product of one factor for each reading below the diagonal, which is mirrored.
        middle = (readings.time[:, :1] + readings.time[:, -1:]) / 2
        ageing, scaled = (self.renewal * (readings.time - middle)).exp()[:, :, None], felt * self.deviation
        lower = ((scaled / ageing).flatten(1, 2) @ (scaled * ageing).flatten(1, 2).mT).tril()
        time, heard = readings.time.expand_as(heard).flatten(1)[..., None], heard.flatten(1)
        shared = (self.offset_variance + self.common_variance * (time == time.mT)) * heard[..., None] * heard[:, None]
        noise = heard * self.user_variance / readings.users.flatten(1).clamp(min=1) + (1 - heard)
        covariance = lower + lower.tril(-1).mT + shared + noise.diag_embed()
        # Clean signals make the matrix too nearly singular for float32, and not every accelerator has float64.
        root = torch.linalg.cholesky_ex(covariance.cpu().double()).L.to(misses)
        distances = torch.linalg.solve_triangular(root, misses, upper=False).square().sum(1)
        scale = root.diagonal(dim1=1, dim2=2).log().sum(-1) + heard.sum(-1) * math.log(2 * math.pi) / 2
        return (-distances / 2).logsumexp(-1) - math.log(len(self.starts)) - scale


class Readings(NamedTuple):
    """Means over groups of links, at some steps of n runs, in order of time. Each is (n, steps, groups) or as noted."""

    value: Tensor
    users: Tensor
    """How many the group has. A reading of none says nothing."""
    overhead: Tensor
    """(n, steps, 1, weights): the waves at the vehicle, as if there were no wind."""
    along: Tensor
    """(n, steps, groups, weights): their integral along the links, likewise."""
    time: Tensor
    """(n, steps, 1)"""


class Sky(nn.Module):
    """Every parameter starts at 0, and has a Gaussian prior about it. `forward` gives them their meaning.

    An isotropic sky turns the motif, its start and its wind by any angle in each episode. The other kind has a
    prevailing wind and orientation.
    """

    frequencies: Tensor
    draws: Tensor
    """(tracks, draws): evenly spread from 0 to 1."""

    def __init__(self, wave_count: int, isotropic: bool) -> None:
        super().__init__()
        self.isotropic = isotropic
        self.register_buffer("frequencies", lowest_frequencies(wave_count), persistent=False)
        draws = torch.quasirandom.SobolEngine(DRAWS).draw(TRACKS) + 0.5 / TRACKS
        self.register_buffer("draws", draws, persistent=False)
        sizes = {
            "gaussian_shape": 3,  # its size, stretch and shear
            "gaussian_level": 1,
            "gaussian_tails": 1,
            "renewal": 2,  # of all waves, and more of the fine ones
            "mean": 1,
            "wind": 2,
            "motif_shape": 3,
            "motif_depth": 1,
            "motif_detail": 2 * wave_count,
            "start_middle": 2,
            "start_extent": 2,
            "variety": 2,  # among the tracks: of the velocity and of the strength
            "edge": 1,
            "along": 1,
            "noise": 3,  # of a user, of a step and of an episode
        }
        self.learned = nn.ParameterDict({name: torch.zeros(size) for name, size in sizes.items()})

    def forward(self, pace: Tensor, scatter: Tensor, shift: Tensor | float = 0.0) -> Statistics:
        """`pace` is the length of the vehicle's move, and `scatter` the variance among a step's signals.

        Training takes a new `shift` of the tracks at each update, or it would fit single tracks to single episodes.
        """
        learned, frequencies = self.learned, self.frequencies
        place, heading, gust, strength = (2 * ((self.draws + shift) % 1) - 1).split([2, 1, 2, 1], -1)
        constant = (frequencies == 0).all(0).float()

        smoothness = (2 + learned["gaussian_tails"]).exp()
        squared = _squared_frequency(0.2 * frequencies, *_shape(learned["gaussian_shape"], self.isotropic))
        power = (-(smoothness + 1) * torch.log1p(squared / (2 * smoothness))).softmax(0)  # Matérn's spectrum
        slow, fine = (learned["renewal"] - 5).exp()
        renewal = slow + fine * frequencies.square().sum(0) / 50

        gust_size, strength_size = (learned["variety"] - 2.5).exp()
        turn = waves(math.pi * self.isotropic * heading)
        turns = torch.stack([turn, mirror(turn).flip(-1)], 1)
        envelopes = (-_squared_frequency(0.15 * turns @ frequencies, *learned["motif_shape"]) / 2).softmax(-1)
        envelopes = envelopes * (1 - constant / 2)  # each of the other waves stands for its mirror image too
        cosines, sines = 0.3 * (not self.isotropic) * learned["motif_detail"].view(2, -1)
        # From no wind, an isotropic sky would have no gradient towards one.
        wind = 0.2 * pace * (learned["wind"] + self.isotropic * torch.tensor([1.0, 0.0], device=pace.device))
        starts = 0.03 * learned["start_middle"] + 0.5 * (0.2 * learned["start_extent"]).exp() * place

        along = (1.5 * learned["along"][0] - 1).sigmoid()
        usual = torch.stack([scatter, *[torch.full_like(scatter, 0.03)] * 2])
        user_variance, common_variance, offset_variance = usual * (2 * learned["noise"]).exp() + LEAST_NOISE**2
        return Statistics(
            frequencies=frequencies,
            wind=wind * (not self.isotropic),
            mean=0.3 * learned["mean"] * torch.cat([constant, 0 * constant]),
            deviation=(0.5 * learned["gaussian_level"] - 0.5).exp() * (power + 1e-12).sqrt().repeat(2),
            renewal=FASTEST_RENEWAL * (renewal / FASTEST_RENEWAL).tanh().repeat(2),
            motif=(learned["motif_depth"] - 2) * torch.cat([1 + cosines, sines]),
            envelopes=(strength_size * strength).exp() * envelopes.repeat(1, 2),
            starts=(starts[:, None] @ turns)[:, 0],
            velocities=wind @ turns + pace * gust_size * gust,
            onward=learned["edge"][0].tanh(),
            overhead=1 - along,
            along=2.5 * along,
            user_variance=user_variance + LEAST_SCATTER * scatter,
            common_variance=common_variance,
            offset_variance=offset_variance,
            recent_tracks={},
        )

    def penalty(self) -> Tensor:
        """The negative log of the parameters' own prior."""
        narrow = ("motif_detail", "start_middle", "start_extent")
        return sum(  # type: ignore[return-value]
            values.square().sum() / (2 if name in narrow else 8) for name, values in self.learned.items()
        )


def _product(left: Tensor, right: Tensor) -> Tensor:
    """Where a batch shares `right`, torch's einsum makes one product of it all. ONNX's is slow."""
    return left @ right if torch.compiler.is_exporting() else torch.einsum("...ij,...jk->...ik", left, right)


def _shape(values: Tensor, is_round: bool) -> tuple[Tensor, ...]:
    return values[0], *(values[1:] * (not is_round))


def _squared_frequency(frequencies: Tensor, size: Tensor, stretch: Tensor, shear: Tensor) -> Tensor:
    """|A k|² for each wave, where the matrix A has this size, stretch and shear."""
    x, y = (frequencies * (0.5 * size).exp()).unbind(-2)
    return ((0.3 * stretch).exp() * x + 0.3 * shear * y).square() + ((-0.3 * stretch).exp() * y).square()
