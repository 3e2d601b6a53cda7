"""Learning the weather's prior from replayed flights."""

import math

import torch
from torch import Tensor, nn
from torch.func import functional_call

from wd_lightning.agent import runtime
from wd_lightning.agent.layers import uniform
from wd_lightning.agent.models.belief.terms.weather.prior import (
    FASTEST_DECAY,
    TRACK_DIMENSIONS,
    LearnedPrior,
    Prior,
    Readings,
)
from wd_lightning.config.weather_prior import WeatherPrior

AVERAGED_UPDATES = 50
TRAINED_TRACKS = 128
"""The loss takes at most this many tracks. They are shifted anew for each update, so more would add little."""
HEADINGS = 6
"""New flights are scored under the learned wind, turned by each multiple of a full turn over this number."""
LARGEST_LEAD, EVIDENCE_KEPT, CONVINCING = 12.0, 0.9, 4.0
"""One flight adds at most so many nats to the evidence for a heading, each comparison keeps that share of it, and the
wind is turned once it has reached the last."""
GUSTY_STEPS, GUSTY_FORGETTING = 40, 2.0
"""Weather is gusty if its Gaussian part lasts fewer steps than the first. At rest it then decays so many times as fast
as was learned, since the learned drift did a part of the forgetting."""


class PriorLearner(nn.Module):
    """The parameters that Adam trains, and their running mean. `speed` and `scatter` are as `LearnedPrior` has them."""

    updates: Tensor
    evidence: Tensor
    """(HEADINGS,): how much better each turn of the wind has predicted new flights than none, in nats."""
    stillness: Tensor
    """How much better a Gaussian part at rest has predicted them than one that drifts with the wind, in nats."""

    def __init__(self, wave_count: int, settings: WeatherPrior) -> None:
        super().__init__()
        counts = {name: count for name in ("tracks", "turned_tracks") if (count := getattr(settings, name))}
        fewer = {name: min(count, TRAINED_TRACKS // len(counts)) for name, count in counts.items()}
        self.trained = LearnedPrior(wave_count, settings.model_copy(update=fewer))
        self.averaged = LearnedPrior(wave_count, settings).requires_grad_(False)
        self.compares = len(counts) == 2
        """With one kind of track, the settings have decided whether a wind prevails."""
        self.register_buffer("updates", torch.zeros(()))
        self.register_buffer("stillness", torch.zeros(()))
        self.register_buffer("evidence", torch.zeros(HEADINGS))

    def forward(self, speed: Tensor, scatter: Tensor) -> Prior:
        """The prior of the running mean. A few flights always seem to share a drift, so new ones must bear it out.

        Under gusts any drift predicts a little better than none, since it makes the readings smooth in time, though it
        carries the map the wrong way. There it needs the most evidence that a flight can give.
        """
        prior = self.averaged(speed, scatter)
        # lifetime = Σ σ² / Σ σ² λ
        lifetime = prior.deviation.square().sum() / (prior.deviation.square() * prior.decay).sum()
        if self.compares and lifetime < GUSTY_STEPS and self.stillness > -LARGEST_LEAD:
            return _at_rest(prior)._replace(decay=(GUSTY_FORGETTING * prior.decay).clamp(max=FASTEST_DECAY))
        return _at_rest(prior) if self.stillness > 0 else prior

    def loss(
        self, speed: Tensor, scatter: Tensor, readings: Readings, flights: Tensor, generator: torch.Generator
    ) -> Tensor:
        """The negative log posterior, for one reading, where there are so many `flights` to learn from."""
        prior = self.trained(speed, scatter, uniform(generator, speed, TRACK_DIMENSIONS))
        return (self.trained.penalty() / flights - prior.log_likelihood(readings).mean()) / readings.value[0].numel()

    def try_headings(self, speed: Tensor, scatter: Tensor, readings: Readings) -> None:
        """Turn the prevailing wind if another heading has predicted held-out runs better, and weigh its `stillness`.

        Gradients cannot: once the turned tracks explain the flights, a wrong heading costs nothing.
        """
        if not self.compares:
            return
        learned, priors = self.averaged.learned, []
        for heading in range(HEADINGS):
            # Each heading is tried as if most flights had it, whatever share has been learned.
            trial = {"learned.wind": _turned(learned["wind"], heading), "learned.wind_share": 0 * learned["wind_share"]}
            priors.append(functional_call(self.averaged, trial, (speed, scatter)))
        scores = torch.stack([prior.log_likelihood(readings) for prior in (*priors, _at_rest(priors[0]))])
        leads = (scores - scores[0]).nan_to_num().clamp(-LARGEST_LEAD, LARGEST_LEAD).sum(1)
        self.evidence.mul_(EVIDENCE_KEPT).add_(leads[:-1])
        self.stillness.mul_(EVIDENCE_KEPT).add_(leads[-1])
        if self.evidence.max() > CONVINCING:
            wind = _turned(learned["wind"], int(self.evidence.argmax()))
            for prior in (self.trained, self.averaged):
                prior.learned["wind"].copy_(wind)
            self.evidence.zero_()

    def average(self) -> None:
        """Follow the trained parameters. Their gradients are noisy, and the agent acts on a running mean."""
        self.updates += 1
        share = (4 / (self.updates + 3)).clamp(min=1 / AVERAGED_UPDATES)
        for averaged, values in zip(self.averaged.parameters(), self.trained.parameters(), strict=True):
            averaged.lerp_(values, share)


def _at_rest(prior: Prior) -> Prior:
    """The same tracks, with a Gaussian part that does not drift."""
    return prior._replace(wind=0 * prior.wind, track_table=runtime.TimeTable())


def _turned(wind: Tensor, heading: int) -> Tensor:
    """A vector, (2,), turned anticlockwise by so many of the HEADINGS."""
    cosine, sine = (function(2 * math.pi * heading / HEADINGS) for function in (math.cos, math.sin))
    return wind.new_tensor([[cosine, -sine], [sine, cosine]]) @ wind
