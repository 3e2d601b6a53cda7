"""Learning two accounts of the sky side by side, and choosing between them."""

from copy import deepcopy

import torch
from torch import Tensor, nn

from wd_lightning.agent.layers import uniform
from wd_lightning.agent.models.belief.sky import DRAWS, Readings, Sky, Statistics

AVERAGED_UPDATES = 50
LARGEST_LEAD, EVIDENCE_KEPT = 3.0, 0.9
"""One flight adds at most this many nats to the evidence, of which each comparison keeps this share."""
LOST, UPDATES_TO_PROVE = -4.0, 80
"""A prevailing sky this far behind, after so many updates, may be in a poor local optimum, and is begun again."""
DIRECTED = ("wind", "start_middle", "start_extent")
"""Parameters that mean something else to an isotropic sky."""


class Climate(nn.Module):
    """A few flights always seem to have a prevailing wind, so only flights not yet trained on can tell if they do.

    `pace` and `scatter` are as `Sky` takes them.
    """

    updates: Tensor
    begun: Tensor
    """The update at which the prevailing sky was last begun."""
    evidence: Tensor
    """How much better the prevailing sky has predicted new flights than the isotropic one."""

    def __init__(self, wave_count: int) -> None:
        super().__init__()
        self.isotropic, self.prevailing = Sky(wave_count, isotropic=True), Sky(wave_count, isotropic=False)
        self.averages = nn.ModuleList(deepcopy([self.isotropic, self.prevailing])).requires_grad_(False)
        for name in ("updates", "begun", "evidence"):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, pace: Tensor, scatter: Tensor) -> Statistics:
        return self.averages[int(self.evidence > 0)](pace, scatter)

    def loss(
        self, pace: Tensor, scatter: Tensor, readings: Readings, runs: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Both skies' negative log posteriors, for a reading. `runs` is the number that there are to learn from."""
        shift = uniform(generator, pace, DRAWS)
        isotropic, prevailing = (
            sky.penalty() / runs - sky(pace, scatter, shift).log_likelihood(readings).mean()
            for sky in (self.isotropic, self.prevailing)
        )
        return (isotropic + prevailing) / readings.value[0].numel()

    def judge(self, pace: Tensor, scatter: Tensor, readings: Readings) -> None:
        isotropic, prevailing = (sky(pace, scatter).log_likelihood(readings) for sky in self.averages)
        lead = (prevailing - isotropic).nan_to_num().clamp(-LARGEST_LEAD, LARGEST_LEAD)
        self.evidence.mul_(EVIDENCE_KEPT).add_(lead.sum())
        if self.evidence < LOST and self.updates - self.begun >= UPDATES_TO_PROVE:
            start = {
                name: values * (not name.endswith(DIRECTED)) for name, values in self.averages[0].state_dict().items()
            }
            for sky in (self.prevailing, self.averages[1]):
                sky.load_state_dict(start)
            self.begun.copy_(self.updates)
            self.evidence.fill_(LOST)

    def average(self) -> None:
        """Follow the trained skies. Their gradients are noisy, and the agent acts on a running mean."""
        self.updates += 1
        share = (4 / (self.updates + 3)).clamp(min=1 / AVERAGED_UPDATES)
        trained = [*self.isotropic.parameters(), *self.prevailing.parameters()]
        for average, values in zip(self.averages.parameters(), trained, strict=True):
            average.lerp_(values, share)
