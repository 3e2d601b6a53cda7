"""Each user's signal: the channel, the site, the sky and the sensor together. It reads signals, and draws them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import normal, uniform
from wd_lightning.agent.layout import Layout, Vehicle
from wd_lightning.agent.models.belief import kalman
from wd_lightning.agent.models.belief.channel import PathGain
from wd_lightning.agent.models.belief.climate import Climate
from wd_lightning.agent.models.belief.kalman import Belief, Posterior
from wd_lightning.agent.models.belief.links import LEAD, Forecast, LinkGeometry
from wd_lightning.agent.models.belief.site import SiteField
from wd_lightning.agent.models.belief.sky import TRACKS, Readings
from wd_lightning.agent.models.belief.stations import Stations
from wd_lightning.agent.models.belief.waves import rotate, waves

SECTORS = 6
"""Where the sky acts along the links, the users in each of this many directions make one reading."""
LEAST_ALONG = 0.25
"""With less weight than this along the links, all users make one reading, which is as good and far cheaper."""
USUAL_SCATTER = 3.0
"""Signals that scatter more than this many times as much as in training come from a noisier sensor."""


class Sight(NamedTuple):
    """What a vehicle's signals depend on, but for the sky's weights. Each is (..., users) or as noted."""

    links: LinkGeometry
    present: Tensor
    clear: Tensor
    """The channel's part."""
    felt: Tensor
    """(..., users or 1, weights): how much of each wave a link feels."""


class DrawnSky(NamedTuple):
    """The truth of a dream."""

    track: Tensor
    """(n, tracks): one-hot."""
    gaussian: Tensor
    offset: Tensor


class SignalModel(nn.Module):
    """signal = channel + unit × (felt · sky + offset + noise). Call `refresh` before use, and after any change."""

    unit: Tensor
    """The spread of what the channel and the site leave unexplained."""
    scatter: Tensor
    """Its variance among the signals of a step, in that unit."""
    missing: Tensor
    """The share of signals that are missing."""

    def __init__(self, layout: Layout, wave_count: int, stations: int = 0) -> None:
        super().__init__()
        self.layout, self.weights = layout, 2 * wave_count
        self.only_losses = layout.structure.vehicles > 1
        """Who serves whom turns on a few dB. So for a fleet the channel is a ceiling, and the sky has all the loss."""
        self.channel, self.site = PathGain(layout.side, layout.structure.signal_inputs), SiteField(wave_count)
        self.climate, self.stations = Climate(wave_count), Stations(stations, layout) if stations else None
        for name, value in {"unit": 1.0, "scatter": 1.0, "missing": 0.0}.items():
            self.register_buffer(name, torch.tensor(value))

    def refresh(self, stride: Tensor) -> None:
        self.pace = stride / self.layout.side
        self.statistics = self.climate(self.pace, self.scatter)
        if self.only_losses:
            self.statistics = self.statistics._replace(offset_variance=0 * self.scatter, miscalibration_variance=0.0)
        self.along, self.repeats = bool(self.statistics.along > LEAST_ALONG), bool(self.site.weights.any())

    def links(self, position: Tensor, users: Tensor, time: Tensor | float) -> LinkGeometry:
        side = self.layout.side
        start = (position - self.layout.middle[:2]) / side - time * self.statistics.wind
        return LinkGeometry(start, _or_zero(users - position[..., None, :]) / side)

    def clear(self, squared_lengths: Tensor, users: Tensor, own: Tensor) -> Tensor:
        """The signals under no sky. `users`, (..., 2), and `own`, (..., own), broadcast with the lengths."""
        clear = self.channel(squared_lengths * self.layout.side**2, self.layout.signal_inputs(own).clamp(-1, 1))
        return self.stations(clear, users, own) if self.stations else clear

    def sight(self, seen: Vehicle, time: Tensor | float) -> Sight:
        links, statistics = self.links(seen.position, seen.users, time), self.statistics
        felt = statistics.overhead * links.overhead(statistics.frequencies)
        if self.along:
            felt = felt + statistics.along * links.along(statistics.frequencies)
        clear = self.clear(links.squared_lengths(), seen.users, seen.own[..., None, :])
        return Sight(links, seen.present.float(), clear, felt)

    def signals(self, sight: Sight, sky: Tensor) -> Tensor:
        """Under a sky of these weights, with no noise."""
        return sight.clear + self.unit * (sight.felt * sky[..., None, :]).sum(-1)

    def under(self, clear: Tensor, effect: Tensor) -> Tensor:
        """The signals that are expected where the sky has this effect."""
        return clear + self.unit * (effect.clamp(max=0) if self.only_losses else effect)

    def expected(self, sight: Sight, sky: Tensor) -> Tensor:
        return self.under(sight.clear, (sight.felt * sky[..., None, :]).sum(-1))

    def usual_sky(self, time: Tensor) -> Tensor:
        """The weights of the part that is known before the episode."""
        statistics = self.statistics
        if not self.repeats:
            return statistics.mean
        drift = waves(time * statistics.wind @ statistics.frequencies)
        return statistics.mean + rotate(self.site(time), drift) / self.unit

    def sky_at(self, time: Tensor, chances: Tensor, gaussian: Tensor) -> Tensor:
        return self.usual_sky(time) + self.statistics.mean_motif(chances, self.statistics.tracks(time)) + gaussian

    # Believing.

    def read(self, belief: Belief, sight: Sight, signals: Tensor) -> Belief:
        statistics, heard = self.statistics, sight.present * ~signals.isnan()
        residual = _or_zero(signals - self.signals(sight, self.usual_sky(belief.time))) * heard / self.unit
        groups = heard[:, None] * sight.links.sectors(SECTORS) if self.along else heard[:, None]
        count = groups.sum(-1, keepdim=True)
        any_heard, shares = count.clamp(max=1), groups / count.clamp(min=1)
        excess = (_scatter(residual, heard) - USUAL_SCATTER * self.scatter).clamp(min=0)[:, None, None]
        noise = (
            (statistics.user_variance + excess) / count.clamp(min=1) * torch.eye(count.shape[1], device=count.device)
        )
        noise = noise + statistics.common_variance * any_heard * any_heard.mT
        felt = shares @ sight.felt if self.along else any_heard * sight.felt
        return kalman.update(belief, statistics, felt, shares @ residual[..., None], any_heard, noise)

    def forecast(self, time: Tensor, posterior: Posterior) -> Forecast:
        chances, gaussian, _ = posterior
        later = self.sky_at(time + LEAD, chances, gaussian * (-LEAD * self.statistics.renewal).exp())
        return Forecast(self.sky_at(time, chances, gaussian), later)

    # Dreaming.

    def draw_sky(self, count: int, generator: torch.Generator) -> DrawnSky:
        track = torch.randint(TRACKS, (count,), generator=generator, device="cpu").to(self.unit.device)
        gaussian = self.statistics.deviation * normal(generator, track, count, self.weights)
        offset = self.statistics.offset_variance.sqrt() * normal(generator, track, count, 1)
        return DrawnSky(F.one_hot(track, TRACKS).float(), gaussian, offset)

    def renewed(self, sky: DrawnSky, generator: torch.Generator) -> DrawnSky:
        """One step later."""
        kept = (-self.statistics.renewal).exp()
        fresh = self.statistics.deviation * (1 - kept**2).sqrt() * normal(generator, kept, *sky.gaussian.shape)
        return sky._replace(gaussian=kept * sky.gaussian + fresh)

    def draw_signals(self, sight: Sight, time: Tensor, sky: DrawnSky, generator: torch.Generator) -> Tensor:
        """What the sensor reads under this sky."""
        statistics, like = self.statistics, sight.clear
        noise = statistics.user_variance.sqrt() * normal(generator, like, *like.shape)
        noise += sky.offset + statistics.common_variance.sqrt() * normal(generator, like, len(like), 1)
        signals = self.expected(sight, self.sky_at(time, sky.track, sky.gaussian)) + self.unit * noise
        return signals.masked_fill(uniform(generator, like, *like.shape) < self.missing, torch.nan)

    # Learning.

    def fit(self, seen: Vehicle, time: Tensor) -> None:
        """Fit the channel, the site and the scales to single steps, in the order flown. Each has a signal."""
        heard, frequencies = seen.heard, self.statistics.frequencies
        links, inputs = self.links(seen.position, seen.users, 0), self.layout.signal_inputs(seen.own)
        fit_channel = self.channel.fit_ceiling if self.only_losses else self.channel.fit
        fit_channel(links.squared_lengths() * self.layout.side**2, inputs, _or_zero(seen.signals), heard)
        sight, shares = self.sight(seen, 0), heard / heard.sum(-1, keepdim=True)
        residual = _or_zero(seen.signals - sight.clear)
        self.site.fit(frequencies, (shares[..., None] * sight.felt).sum(1), time, (shares * residual).sum(-1))
        residual -= (sight.felt * self.site(time)[:, None]).sum(-1)
        # Under a clear sky the unit would be rounding error, and any change of the world an impossible one.
        least = (0.1 * seen.signals[heard].std(correction=0)).clamp(min=1e-3)
        self.unit.copy_((shares * residual).sum(-1).std(correction=0).maximum(least))
        self.scatter.copy_(_scatter(residual / self.unit, heard.float()).mean())
        self.missing.copy_(1 - heard.sum() / seen.present.sum())

    def denoised(self, seen: Vehicle) -> Tensor:
        """The signals, with their differences shrunk by the share that is noise, and the missing ones filled in."""
        clear, heard = self.sight(seen, 0).clear, seen.heard
        residual = _or_zero(seen.signals - clear)
        shared = residual.sum(-1, keepdim=True) / heard.sum(-1, keepdim=True).clamp(min=1)
        kept = (1 - self.statistics.user_variance / self.scatter).clamp(min=0)
        return clear + shared + kept * heard * (residual - shared)

    def readings(self, seen: Vehicle, time: Tensor, generator: torch.Generator) -> Readings:
        """Of some steps of n runs. Each step is read as two means, of the users on either side of a line."""
        links, frequencies = self.links(seen.position, seen.users, 0), self.statistics.frequencies
        overhead, along = links.overhead(frequencies), links.along(frequencies)
        expected = self.clear(links.squared_lengths(), seen.users, seen.own[..., None, :])
        if self.repeats:
            expected += (self.sight(seen, 0).felt * self.site(time)[:, :, None]).sum(-1)
        groups = seen.heard[:, :, None] * links.sectors(2, 2 * torch.pi * uniform(generator, time, *time.shape))
        count = groups.sum(-1)
        shares = groups / count.clamp(min=1)[..., None]
        value = (shares * _or_zero(seen.signals - expected)[:, :, None]).sum(-1) / self.unit
        return Readings(value, count, overhead, shares @ along, time)


def _or_zero(values: Tensor) -> Tensor:
    return values.masked_fill(values.isnan(), 0)


def _scatter(residual: Tensor, heard: Tensor) -> Tensor:
    """The variance among the users that were heard."""
    count = heard.sum(-1, keepdim=True)
    centred = (residual - (residual * heard).sum(-1, keepdim=True) / count.clamp(min=1)) * heard
    return centred.square().sum(-1) / (count[..., 0] - 1).clamp(min=1)
