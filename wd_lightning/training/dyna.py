"""The Dyna loop: act, store, fit the model, imagine, fit Q."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TypeVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from wd_lightning import checkpoint
from wd_lightning.agent.imagination import imagine, recall
from wd_lightning.agent.layers import full_precision
from wd_lightning.agent.optimizer import clip, gradient_of
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.q_learner import Targets
from wd_lightning.agent.world_model import Experience
from wd_lightning.config.run import Settings
from wd_lightning.environments import Factory, Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.training.actor import Actor
from wd_lightning.training.meters import Meters
from wd_lightning.training.replay import Replay

Rows = TypeVar("Rows", Experience, Targets)
MAX_VALUES_AT_ONCE = 2_000_000
"""Batches are prepared many at a time, which saves calls, up to about this many observed values."""
EXAMINE_STEPS = 70
"""Where the model's error is only logged, one round in this many steps is examined."""


class Dyna(LightningModule):
    """Coordinates the Q-learner and the world model. DQN and both dreamers are settings of this one loop."""

    def __init__(self, settings: Settings, make_env: Factory) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.scales_gradients = settings, settings.trainer.precision == "16-mixed"
        self.actor = Actor(settings, make_env)
        self.policy = Policy(self.actor.task, settings)
        self.q_learner, self.world_model = self.policy.q_learner, self.policy.world_model
        self.generator = torch.Generator().manual_seed(stream_seed(settings.seed, Stream.LEARNING))
        self.replay = Replay(
            settings.replay.capacity,
            self.actor.task.observation_size,
            self.world_model.window,
            settings.env.count,
            self.generator,
        )
        self.learned = {"steps": 0, "episodes": 0, "rows": 0}
        """How far the updates have caught up with the real experience."""
        self.meters, self.digests = Meters(), settings.digests()

    def training_step(self, *_: Any) -> None:
        """One round. A budget that ends inside one leaves its updates to the resume, so that it is exact."""
        round_end = self.learned["steps"] + self.settings.loop.round_steps
        with self._exactly():
            steps = self.actor.fly(self.policy, round_end)
        self.replay.extend(steps)
        if self.actor.steps < round_end:
            return
        self._take_in()
        if self.actor.steps >= self.settings.replay.learning_starts:
            self._learn()
        self.learned = {"steps": self.actor.steps, "episodes": self.actor.episodes, "rows": self.replay.written}

    def _learn(self) -> None:
        for batch in self._model_batches():
            self._update("world_model", self.world_model.loss(batch))
        for updates, copy_due in self._q_schedule():
            for targets in self._q_batches(updates):
                self._update("q", self.q_learner.loss(targets))
            if copy_due:
                self.q_learner.copy_to_target()

    @contextmanager
    def _exactly(self) -> Iterator[None]:
        """For all but the losses: float32, and no gradients."""
        with torch.inference_mode(), full_precision(self.q_learner.unit):
            yield

    def _take_in(self) -> None:
        """Examine the model on the round's transitions, before it trains on them, and update the scales."""
        count, normalise = self.replay.written - self.learned["rows"], self.settings.model.normalise
        examined = self.settings.uses_model and (self.settings.imagination.gated or self._due(EXAMINE_STEPS, "steps"))
        if count and (examined or normalise or self.world_model.memory_size):
            with self._exactly():
                fresh = self.replay.newest(count, self.device)
                self.world_model.absorb(fresh)
                if normalise:
                    self.q_learner.absorb(fresh.reward, fresh.terminated)
                if examined:
                    self.world_model.examine(fresh)

    def _due(self, every: int, unit: str) -> int:
        """How many multiples of `every` steps, or episodes, this round has passed."""
        return getattr(self.actor, unit) // every - self.learned[unit] // every

    def _sample(self, count: int) -> Experience:
        with full_precision(self.q_learner.unit):
            return self.world_model.augment(self.replay.sample(count, self.device), self.generator)

    def _lots(self, batches: int, rows_each: int) -> list[int]:
        """Split a number of batches into lots that are prepared at once."""
        values = rows_each * self.actor.task.observation_size * (self.world_model.window + 1)
        most = max(1, MAX_VALUES_AT_ONCE // values)
        return [min(most, batches - done) for done in range(0, batches, most)]

    def _model_batches(self) -> Iterator[Experience]:
        model = self.settings.model
        if not (self.settings.uses_model or self.world_model.memory_size):
            return  # a model with a memory is also the encoder, so it learns even if it imagines nothing
        due = self._due(model.every, self.settings.loop.unit) * model.updates
        for count in self._lots(due, model.batch_size):
            yield from _split(self._sample(count * model.batch_size), count)

    def _q_schedule(self) -> list[tuple[int, bool]]:
        """The round's Q updates, in runs, each with whether a copy to the target network follows it."""
        q, last = self.settings.q, self.actor.steps
        first = max(self.learned["steps"], self.settings.replay.learning_starts - 1)
        if self.settings.loop.unit == "steps":
            copies = list(range(first + q.target_every - first % q.target_every, last + 1, q.target_every))
        else:
            copies = [last] if self._due(q.target_every, "episodes") else []
        marks = [int(step * q.updates_per_step) for step in (first, *copies, last)]
        return [(end - start, i < len(copies)) for i, (start, end) in enumerate(pairwise(marks))]

    def _q_batches(self, updates: int) -> Iterator[Targets]:
        """Each batch is imagined with probability ρ, scaled by the model's trust; otherwise it is real."""
        dream = self.settings.imagination
        share = dream.share * (self.world_model.trust if dream.gated and dream.share else 1.0)
        for count in self._lots(updates, max(self.settings.q.batch_size, dream.starts * dream.horizon)):
            imagined = (torch.rand(count, generator=self.generator, device="cpu") < share).tolist()
            self.meters.add("imagined_share", sum(imagined) / count, count)
            batches = {kind: self._targets(kind, imagined.count(kind)) for kind in (False, True)}
            yield from (next(batches[kind]) for kind in imagined)

    def _targets(self, imagined: bool, count: int) -> Iterator[Targets]:
        model, dream = self.world_model, self.settings.imagination
        with self._exactly():
            if imagined:
                starts, _ = model.encode(self._sample(count * dream.starts))
                transitions = imagine(model, self.q_learner, starts, dream, self.generator)
            else:
                transitions = recall(model, self._sample(count * self.settings.q.batch_size))
            targets = self.q_learner.targets(transitions)
        # Autograd cannot keep the tensors of inference mode, but it can keep copies.
        yield from _split(Targets._make(None if part is None else part.clone() for part in targets), count)

    def _update(self, name: str, loss: Tensor) -> None:
        if not abs(value := loss.item()) < float("inf"):
            raise UserError(
                f"the {name} loss became {value} at step {self.actor.steps:,}; the last checkpoint is "
                "untouched. A lower learning rate, or 32-true precision, may help"
            )
        self.meters.add(f"{name}_loss", value)
        optimizer, clip_norm = self.optimizing[name]
        gradient_of(optimizer.optimizer).zero_()
        if self.scales_gradients:
            self.manual_backward(loss)
            optimizer.step()
        else:  # Lightning has nothing to add, and its calls would take a tenth of the time
            loss.backward()
            clip(optimizer.optimizer, clip_norm)
            optimizer.optimizer.step()

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Lightning calls this once it has unscaled the gradients."""
        clip(optimizer, next(norm for ours, norm in self.optimizing.values() if ours.optimizer is optimizer))

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Lightning calls this before training. Dropping the gradients would cut them from the optimizers'."""
        super().zero_grad(set_to_none=False)

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Fused Adam unscales gradients itself, too late for clipping, so 16-mixed does without it."""
        optimizers = [self.q_learner.configure_optimizers(not self.scales_gradients)]
        if self.settings.model.kind != "none":
            optimizers.append(self.world_model.configure_optimizers(not self.scales_gradients))
        return optimizers

    def on_train_start(self) -> None:
        optimizers = self.optimizers()
        listed = optimizers if isinstance(optimizers, list) else [optimizers]
        norms = self.settings.q.clip_norm, self.settings.model.clip_norm
        self.optimizing = dict(zip(("q", "world_model"), zip(listed, norms, strict=False), strict=False))

    def on_save_checkpoint(self, saved: dict[str, Any]) -> None:
        saved[checkpoint.KEY] = checkpoint.header(self.policy, self.digests, self.actor.episodes, self.actor.steps)
        saved["training"] = {
            "actor": self.actor.state_dict(),
            "replay": self.replay.state_dict(),
            "generator": self.generator.get_state(),
            "learned": self.learned,
        }

    def on_load_checkpoint(self, saved: dict[str, Any]) -> None:
        state = saved["training"]
        self.actor.load_state_dict(state["actor"])
        self.replay.load_state_dict(state["replay"])
        self.generator.set_state(state["generator"])
        self.learned = state["learned"]
        # Lightning would restore the saved rates over those given on resume.
        rates = self.settings.q.learning_rate, self.settings.model.learning_rate
        for optimizer, rate in zip(saved["optimizer_states"], rates, strict=False):
            optimizer["param_groups"][0].update(lr=rate, fused=not self.scales_gradients)


def _split(rows: Rows, count: int) -> Iterator[Rows]:
    parts = ([None] * count if part is None else part.chunk(count) for part in rows)
    return (type(rows)(*batch) for batch in zip(*parts, strict=True))
