"""Batches for the two learners: real ones for the model, and a mix of real and imagined ones for Q."""

import math
from collections.abc import Iterator

import torch

from wd_lightning.agent.imagination import imagine
from wd_lightning.agent.layers import full_precision, inference
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import AnyRecord, Episodes, Targets, each
from wd_lightning.config.agent import Imagination
from wd_lightning.training.meters import Meters
from wd_lightning.training.replay import Replay

MAX_VALUES_AT_ONCE = 2_000_000
"""Batches are prepared many at a time, which saves calls, up to about this many observed values."""
DREAM_UPDATES = 100
"""A recurrent model dreams `imagination.starts` episodes for this many of Q's updates, which share them."""
FITTED_STEPS, LEAST_FITTED_STEPS, FITTED_VALUES = 4000, 200, 300_000
"""Closed-form parts are fitted to the newest steps. A large crowd's are thinned, since a reward is of all users."""
REPLAYED_RUNS = 8
"""The most real episodes that go through a recurrent model at a time."""


class Batches:
    """For a model that learns from single steps. Each batch has its own, from the replay."""

    def __init__(self, policy: Policy, replay: Replay, generator: torch.Generator, meters: Meters) -> None:
        self.settings, self.q, self.world_model = policy.settings, policy.q_learner, policy.world_model
        self.model, self.replay, self.generator, self.meters = policy.model, replay, generator, meters
        self.observation_size = policy.task.observation_size

    def held_out(self, count: int) -> tuple[Episodes, int]:
        """Runs that end in the newest `count` transitions, and how many steps of each are among those."""
        return self.replay.newest(count, max(2, self.model.window), self.q.device), 1

    def for_closed_form(self) -> Episodes | None:
        """For the model's closed-form parts, if it has any."""
        return None

    def for_model(self, updates: int) -> Iterator[Episodes]:
        size = self.settings.model.batch_size
        for count in _in_parts(updates, self._at_once(size)):
            yield from _split(self._sample(count * size), count)

    def for_q(self, updates: int) -> Iterator[Targets]:
        """Each is imagined with probability ρ, scaled by the model's trust if gated; otherwise it is real."""
        dream = self.settings.imagination
        share = dream.share * (self.world_model.trust.value if dream.gated and dream.share else 1.0)
        for count in _in_parts(updates, self._q_batches_at_once()):
            imagined = (torch.rand(count, generator=self.generator, device="cpu") < share).tolist()
            self.meters.add("imagined_share", sum(imagined) / count, count)
            batches = {kind: self._q_batches(kind, imagined.count(kind)) for kind in (False, True)}
            yield from (next(batches[kind]) for kind in imagined)

    def _q_batches_at_once(self) -> int:
        dream = self.settings.imagination
        return self._at_once(max(self.settings.q.batch_size, dream.starts * dream.horizon))

    def _q_batches(self, imagined: bool, count: int) -> Iterator[Targets]:
        dream = self.settings.imagination
        # Symmetries stretch scarce real transitions. Imagination has no such need, and starts where flights were.
        batch = self._sample(count * (dream.starts if imagined else self.settings.q.batch_size), reflected=not imagined)
        targets = self._targets(batch, dream if imagined else None)
        if targets.weight is not None and targets.weight.shape[1] == 1 and (targets.weight == 1).all():
            targets = targets._replace(weight=None)  # the same loss in fewer operations
        yield from _split(targets, count)

    def _targets(self, batch: Episodes, dream: Imagination | None) -> Targets:
        with inference(self.q.unit):
            if dream:
                transitions = imagine(
                    self.model, self.q, self.world_model.dream_start(batch, self.generator), dream, self.generator
                )
            else:
                transitions = self.model.real_transitions(batch, self.settings.q.gamma)
            targets = self.q.targets(transitions)
        return each(torch.clone, targets)  # autograd cannot keep the tensors of inference mode, but it can keep copies

    def _replayed(self, runs: int) -> Episodes:
        return self.replay.sample_steps(runs, self.model.window, self.q.device)

    def _sample(self, runs: int, reflected: bool = True) -> Episodes:
        with full_precision(self.q.unit):
            return self.world_model.training_runs(self._replayed(runs), reflected, self.generator)

    def _at_once(self, rows_each: int) -> int:
        return max(1, MAX_VALUES_AT_ONCE // (rows_each * self.observation_size * (self.model.window + 1)))


class EpisodeBatches(Batches):
    """For a recurrent model. An episode's steps are much alike, so Q's batches are drawn from those of many."""

    def held_out(self, count: int) -> tuple[Episodes, int]:
        envs = self.replay.stride
        return self.replay.newest(min(envs, REPLAYED_RUNS), self.model.window, self.q.device), count // envs

    def for_closed_form(self) -> Episodes:
        most = max(LEAST_FITTED_STEPS, FITTED_VALUES // self.observation_size)
        return self.replay.newest(FITTED_STEPS, 2, self.q.device, most)

    def _q_batches_at_once(self) -> int:
        return DREAM_UPDATES

    def _q_batches(self, imagined: bool, count: int) -> Iterator[Targets]:
        size, dream = self.settings.q.batch_size, self.settings.imagination
        runs = (
            dream.starts * count / DREAM_UPDATES if imagined else min(count * size / self.model.window, REPLAYED_RUNS)
        )
        batch = self._sample(math.ceil(runs))
        if (longest := batch.valid.shape[1]) < min(dream.horizon, self.model.window):
            dream = dream.model_copy(update={"horizon": longest})  # a dream lasts no longer than real episodes do
        targets = self._targets(batch, dream if imagined else None)
        assert targets.weight is not None
        flown = targets.weight.amax(-1).cpu() + 1e-12
        rows = torch.multinomial(flown, count * size, True, generator=self.generator).to(self.q.device)
        yield from _split(each(lambda part: part[rows], targets), count)

    def _replayed(self, runs: int) -> Episodes:
        return self.replay.sample_episodes(runs, self.model.window, self.q.device)


def _in_parts(total: int, most: int) -> list[int]:
    return [min(most, total - done) for done in range(0, total, most)]


def _split(rows: AnyRecord, count: int) -> Iterator[AnyRecord]:
    parts = ([None] * count if part is None else part.chunk(count) for part in rows)  # type: ignore[attr-defined]
    return (type(rows)(*batch) for batch in zip(*parts, strict=True))
