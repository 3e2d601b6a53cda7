"""Batches for the two learners: real ones for the model, and a mix of real and imagined ones for Q."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

import torch

from wd_lightning.agent.imagination import imagine
from wd_lightning.agent.layers import full_precision, inference
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import AnyRecord, Episodes, Targets, Transitions, each
from wd_lightning.config.agent import Imagination
from wd_lightning.training.meters import Meters
from wd_lightning.training.replay import Replay

MAX_VALUES_AT_ONCE = 2_000_000
"""Batches are prepared many at a time, which saves calls, up to about this many observed values."""
DREAM_UPDATES = 400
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
        for count in _in_parts([updates], self._at_once(size)):
            yield from _split(self._sample(count * size), count)

    def for_q(self, stretches: Sequence[int]) -> Iterator[Targets]:
        """For stretches of so many updates. The target network may change between two, and is read only when due."""
        dream = self.settings.imagination
        at_once = self._at_once(max(self.settings.q.batch_size, dream.starts * dream.horizon))
        for count in _in_parts(stretches, at_once):
            yield from self._mixed(count, self._q_batches)

    def _mixed(self, count: int, make: Callable[[bool, int], Iterator[Targets]]) -> Iterator[Targets]:
        """Each is imagined with probability ρ, scaled by the model's trust if gated; otherwise it is real."""
        dream = self.settings.imagination
        share = dream.share * (self.world_model.trust.value if dream.gated and dream.share else 1.0)
        imagined = (torch.rand(count, generator=self.generator, device="cpu") < share).tolist()
        self.meters.add("imagined_share", sum(imagined) / count, count)
        batches = {kind: make(kind, imagined.count(kind)) for kind in (False, True)}
        return (next(batches[kind]) for kind in imagined)

    def _q_batches(self, imagined: bool, count: int) -> Iterator[Targets]:
        dream = self.settings.imagination
        # Symmetries stretch scarce real transitions. Imagination has no such need, and starts where flights were.
        batch = self._sample(count * (dream.starts if imagined else self.settings.q.batch_size), reflected=not imagined)
        targets = self._targets(self._transitions(batch, dream if imagined else None))
        if targets.weight is not None and targets.weight.shape[1] == 1 and (targets.weight == 1).all():
            targets = targets._replace(weight=None)  # the same loss in fewer operations
        yield from _split(targets, count)

    def _transitions(self, batch: Episodes, dream: Imagination | None) -> Transitions:
        """Those that are imagined from the runs, or with no `dream` the runs' own."""
        with inference(self.q.unit):
            if not dream:
                return self.model.real_transitions(batch, self.settings.q.gamma)
            start = self.world_model.dream_start(batch, self.generator)
            return imagine(self.model, self.q, start, dream, self.generator)

    def _targets(self, transitions: Transitions) -> Targets:
        with inference(self.q.unit):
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

    def for_q(self, stretches: Sequence[int]) -> Iterator[Targets]:
        """Dreaming and filtering cost far more than a target does, so several stretches share their transitions."""
        due, shared = sum(stretches), 0
        for count in _in_parts(stretches, DREAM_UPDATES):
            if count > shared:  # with no dream to share, each stretch takes new real runs
                shared = min(due, DREAM_UPDATES) if self.settings.imagination.share else count
                transitions = cache(partial(self._transitions_for, shared))
            yield from self._mixed(count, partial(self._drawn_from, transitions))
            due, shared = due - count, shared - count

    def _transitions_for(self, updates: int, imagined: bool) -> Transitions:
        """Of whole episodes, real or imagined, for so many updates."""
        dream = self.settings.imagination
        if not imagined:
            runs = math.ceil(updates * self.settings.q.batch_size / self.model.window)
            return self._transitions(self._sample(min(runs, REPLAYED_RUNS)), None)
        batch = self._sample(math.ceil(dream.starts * updates / DREAM_UPDATES))
        if (longest := batch.valid.shape[1]) < min(dream.horizon, self.model.window):
            dream = dream.model_copy(update={"horizon": longest})  # a dream lasts no longer than real episodes do
        return self._transitions(batch, dream)

    def _drawn_from(self, transitions: Callable[[bool], Transitions], imagined: bool, count: int) -> Iterator[Targets]:
        targets = self._targets(transitions(imagined))
        assert targets.weight is not None
        flown, size = targets.weight.amax(-1).cpu() + 1e-12, self.settings.q.batch_size
        rows = torch.multinomial(flown, count * size, True, generator=self.generator).to(self.q.device)
        yield from _split(each(lambda part: part[rows], targets), count)

    def _replayed(self, runs: int) -> Episodes:
        return self.replay.sample_episodes(runs, self.model.window, self.q.device)


def _in_parts(totals: Sequence[int], most: int) -> list[int]:
    return [min(most, total - done) for total in totals for done in range(0, total, most)]


def _split(rows: AnyRecord, count: int) -> Iterator[AnyRecord]:
    parts = ([None] * count if part is None else part.chunk(count) for part in rows)  # type: ignore[attr-defined]
    return (type(rows)(*batch) for batch in zip(*parts, strict=True))
