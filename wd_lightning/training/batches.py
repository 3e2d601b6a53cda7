"""Batches for the two learners: real ones for the model, and a mix of real and imagined ones for Q."""

from collections.abc import Iterator
from typing import TypeVar

import torch

from wd_lightning.agent.imagination import imagine, recall
from wd_lightning.agent.layers import exactly, full_precision
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.q_learner import Targets
from wd_lightning.agent.world_model import Experience
from wd_lightning.training.meters import Meters
from wd_lightning.training.replay import Replay

Rows = TypeVar("Rows", Experience, Targets)
MAX_VALUES_AT_ONCE = 2_000_000
"""Batches are prepared many at a time, which saves calls, up to about this many observed values."""


class Batches:
    def __init__(self, policy: Policy, replay: Replay, generator: torch.Generator, meters: Meters) -> None:
        self.settings, self.model, self.q = policy.settings, policy.world_model, policy.q_learner
        self.replay, self.generator, self.meters = replay, generator, meters
        self.row_values = policy.task.observation_size * (self.model.window + 1)

    def for_model(self, updates: int) -> Iterator[Experience]:
        size = self.settings.model.batch_size
        for count in self._lots(updates, size):
            yield from _split(self._sample(count * size), count)

    def for_q(self, updates: int) -> Iterator[Targets]:
        """Each is imagined with probability ρ, scaled by the model's trust; otherwise it is real."""
        dream = self.settings.imagination
        share = dream.share * (self.model.trust if dream.gated and dream.share else 1.0)
        for count in self._lots(updates, max(self.settings.q.batch_size, dream.starts * dream.horizon)):
            imagined = (torch.rand(count, generator=self.generator, device="cpu") < share).tolist()
            self.meters.add("imagined_share", sum(imagined) / count, count)
            batches = {kind: self._targets(kind, imagined.count(kind)) for kind in (False, True)}
            yield from (next(batches[kind]) for kind in imagined)

    def _targets(self, imagined: bool, count: int) -> Iterator[Targets]:
        dream = self.settings.imagination
        with exactly(self.q.unit):
            if imagined:
                starts, _ = self.model.encode(self._sample(count * dream.starts, turned=False))
                transitions = imagine(self.model, self.q, starts, dream, self.generator)
            else:
                transitions = recall(self.model, self._sample(count * self.settings.q.batch_size))
            targets = self.q.targets(transitions)
        # Autograd cannot keep the tensors of inference mode, but it can keep copies.
        yield from _split(Targets._make(None if part is None else part.clone() for part in targets), count)

    def _sample(self, count: int, turned: bool = True) -> Experience:
        """Symmetries stretch scarce real transitions. Imagination has no such need, and starts where flights were."""
        with full_precision(self.q.unit):
            batch = self.model.thin(self.replay.sample(count, self.model.device), self.generator)
            return self.model.turn(batch, self.generator) if turned else batch

    def _lots(self, batches: int, rows_each: int) -> list[int]:
        most = max(1, MAX_VALUES_AT_ONCE // (rows_each * self.row_values))
        return [min(most, batches - done) for done in range(0, batches, most)]


def _split(rows: Rows, count: int) -> Iterator[Rows]:
    parts = ([None] * count if part is None else part.chunk(count) for part in rows)
    return (type(rows)(*batch) for batch in zip(*parts, strict=True))
