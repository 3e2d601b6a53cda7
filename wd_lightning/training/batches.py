"""Batches for the two learners: real ones for the model, and a mix of real and imagined ones for Q."""

import math
from collections.abc import Iterator

import torch

from wd_lightning.agent.imagination import imagine
from wd_lightning.agent.layers import full_precision, inference
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import Episodes, Record, Targets, each
from wd_lightning.training.meters import Meters
from wd_lightning.training.replay import Replay

MAX_VALUES_AT_ONCE = 2_000_000
"""Batches are prepared many at a time, which saves calls, up to about this many observed values."""
DREAM_UPDATES = 100
"""A recurrent model dreams `imagination.starts` episodes for this many of Q's updates, which share them."""
SOLVED_STEPS = 4000
"""A model's closed-form parts are fitted to this many of the newest steps."""
EXAMINED_RUNS = RECALLED_RUNS = 8


class Batches:
    def __init__(self, policy: Policy, replay: Replay, generator: torch.Generator, meters: Meters) -> None:
        self.settings, self.q, self.world_model = policy.settings, policy.q_learner, policy.world_model
        self.model, self.replay, self.generator, self.meters = policy.model, replay, generator, meters
        self.row_values = policy.task.observation_size * (self.model.window + 1)

    def held_out(self, count: int) -> tuple[Episodes, int]:
        """Runs that end in the newest `count` transitions, and how many steps of each are among those."""
        device, window, stride = self.q.device, max(2, self.model.window), self.replay.stride
        if self.model.recurrent:
            return self.replay.newest(min(stride, EXAMINED_RUNS), window, device), count // stride
        return self.replay.newest(count, window, device), 1

    def for_solving(self) -> Episodes:
        return self.replay.newest(SOLVED_STEPS, 2, self.q.device)

    def for_model(self, updates: int) -> Iterator[Episodes]:
        size = self.settings.model.batch_size
        for count in _in_parts(updates, self._at_once(size)):
            yield from _split(self._sample(count * size), count)

    def for_q(self, updates: int) -> Iterator[Targets]:
        """Each is imagined with probability ρ, scaled by the model's trust if gated; otherwise it is real."""
        dream = self.settings.imagination
        share = dream.share * (self.world_model.trust.value if dream.gated and dream.share else 1.0)
        rows = max(self.settings.q.batch_size, dream.starts * dream.horizon)
        for count in _in_parts(updates, DREAM_UPDATES if self.model.recurrent else self._at_once(rows)):
            imagined = (torch.rand(count, generator=self.generator, device="cpu") < share).tolist()
            self.meters.add("imagined_share", sum(imagined) / count, count)
            prepare = self._from_episodes if self.model.recurrent else self._from_steps
            batches = {kind: prepare(kind, imagined.count(kind)) for kind in (False, True)}
            yield from (next(batches[kind]) for kind in imagined)

    def _from_steps(self, imagined: bool, count: int) -> Iterator[Targets]:
        """Each batch has its own replayed steps."""
        each_batch = self.settings.imagination.starts if imagined else self.settings.q.batch_size
        yield from _split(self._targets(imagined, count * each_batch), count)

    def _from_episodes(self, imagined: bool, count: int) -> Iterator[Targets]:
        """An episode's steps are much alike, so the batches are drawn from the steps of many."""
        size, dream = self.settings.q.batch_size, self.settings.imagination
        runs = (
            dream.starts * count / DREAM_UPDATES if imagined else min(count * size / self.model.window, RECALLED_RUNS)
        )
        targets = self._targets(imagined, math.ceil(runs))
        assert targets.weight is not None
        flown = targets.weight.amax(-1).cpu() + 1e-12
        rows = torch.multinomial(flown, count * size, True, generator=self.generator).to(self.q.device)
        yield from _split(each(lambda part: part[rows], targets), count)

    def _targets(self, imagined: bool, runs: int) -> Targets:
        # Symmetries stretch scarce real transitions. Imagination has no such need, and starts where flights were.
        batch = self._sample(runs, augmented=not imagined)
        with inference(self.q.unit):
            if imagined:
                start = self.model.start(batch, self.generator)
                transitions = imagine(self.model, self.q, start, self.settings.imagination, self.generator)
            else:
                transitions = self.model.recall(batch, self.settings.q.gamma)
            targets = self.q.targets(transitions)
        return each(torch.clone, targets)  # autograd cannot keep the tensors of inference mode, but it can keep copies

    def _sample(self, runs: int, augmented: bool = True) -> Episodes:
        sample = self.replay.sample_episodes if self.model.recurrent else self.replay.sample_steps
        with full_precision(self.q.unit):
            batch = self.model.subsample(sample(runs, self.model.window, self.q.device), self.generator)
            return self.model.augment(batch, self.generator) if augmented else batch

    def _at_once(self, rows_each: int) -> int:
        return max(1, MAX_VALUES_AT_ONCE // (rows_each * self.row_values))


def _in_parts(total: int, most: int) -> list[int]:
    return [min(most, total - done) for done in range(0, total, most)]


def _split(rows: Record, count: int) -> Iterator[Record]:
    parts = ([None] * count if part is None else part.chunk(count) for part in rows)  # type: ignore[attr-defined]
    return (type(rows)(*batch) for batch in zip(*parts, strict=True))
