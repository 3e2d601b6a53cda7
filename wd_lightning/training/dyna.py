"""The Dyna loop: act, store, fit the model, imagine, fit Q."""

import warnings
from itertools import islice
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from wd_lightning import checkpoint
from wd_lightning.agent.layers import full_precision, inference
from wd_lightning.agent.misfit import HeldOutRewards
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.config.run import Settings
from wd_lightning.environments import Factory, Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.training.batches import Batches, EpisodeBatches
from wd_lightning.training.descent import Descent
from wd_lightning.training.meters import Meters
from wd_lightning.training.replay import Replay
from wd_lightning.training.schedule import Clock, Round
from wd_lightning.training.sources.base import EpisodeSource
from wd_lightning.training.sources.environments import Actor

EXAMINE_STEPS = 70
"""Where the model's error is only logged, one round in this many steps is examined."""
CLEARING_STEPS = 200


def _episode_source(settings: Settings, make_env: Factory, trained: Task | None) -> EpisodeSource:
    if not settings.logs.files:
        return Actor(settings, make_env, trained)
    from wd_lightning.training.sources.logs import Playback

    return Playback(settings)


class Dyna(LightningModule):
    """Coordinates the Q-learner and the world model. DQN and both dreamers are settings of this one loop."""

    def __init__(self, settings: Settings, make_env: Factory, trained: Task | None = None) -> None:
        """`trained` is the task of the checkpoint that the run resumes, if any. One from `init_from` gives none."""
        super().__init__()
        self.automatic_optimization = False
        self.settings, self.scales_gradients = settings, settings.trainer.precision == "16-mixed"
        self.actor = _episode_source(settings, make_env, trained)
        self.policy = Policy(self.actor.task, settings)
        self.q_learner, self.world_model = self.policy.q_learner, self.policy.world_model
        self.generator = torch.Generator().manual_seed(stream_seed(settings.seed, Stream.LEARNING))
        task = self.actor.task
        self.replay = Replay(
            settings.replay.capacity, task.observation_size, settings.env.count, self.generator, task.action_size
        )
        self.trains_model = self.world_model.trainable
        self.meters, self.digests = Meters(), settings.digests()
        self.held_out = HeldOutRewards()
        batches = EpisodeBatches if self.world_model.recurrent else Batches
        self.batches = batches(self.policy, self.replay, self.generator, self.meters)
        self.learned = Clock(self.actor.steps, self.actor.episodes, 0)
        """How far the updates have caught up with the real experience. A probe of the controls earns none."""

    def training_step(self, *_: Any) -> None:
        """One round. A budget that ends inside one leaves its updates to the resume, so that it is exact."""
        round_end = self.learned.steps + self.settings.loop.round_steps
        with inference(self.q_learner.unit):
            steps = self.actor.collect(self.policy, round_end)
        self.replay.extend(steps)
        if self.actor.steps >= round_end:
            now = Clock(self.actor.steps, self.actor.episodes, self.replay.written)
            self.learn(Round(self.settings, self.learned, now))
            self.learned = now
            self.policy.elsewhere.clear()

    def learn(self, flown: Round) -> None:
        """The updates that a round has earned: first the world model's, and then Q's on real and imagined batches."""
        settings, model = self.settings, self.policy.model
        self._take_in(flown)
        if flown.now.steps < settings.replay.learning_starts:
            return
        # A model with a memory is also the encoder, and trust may pace the target, with nothing imagined.
        if self.trains_model and (settings.uses_model or settings.uses_trust or model.memory_size):
            self._fit_model(flown.model_updates())
        stretches = flown.q_updates() if self.policy.uses_q else []
        batches = self.batches.for_q([updates for updates, _ in stretches])
        for updates, copy_due in stretches:
            for targets in islice(batches, updates):
                self._update("q", self.q_learner.loss(targets))
            if copy_due:
                self.q_learner.copy_to_target(self.world_model.trust.value)
        if flown.passed(CLEARING_STEPS, "steps"):
            for descent in self.descents.values():
                descent.clear_faded_moments()

    def _take_in(self, flown: Round) -> None:
        """Update the scales, and examine the model on the round's transitions before it trains on them."""
        settings, model, count = self.settings, self.policy.model, flown.now.rows - flown.before.rows
        examined = settings.uses_trust or (
            (settings.uses_model or self.world_model.recurrent) and flown.passed(EXAMINE_STEPS, "steps")
        )
        with torch.no_grad(), full_precision(self.q_learner.unit):
            if count and (settings.model.normalise or model.memory_size or settings.uses_trust):
                fresh = self.replay.newest(count, 1, self.device)
                model.update_statistics(fresh)
                self.world_model.refresh()
                self.q_learner.update_statistics(fresh.reward[:, 0], fresh.terminated[:, 0])
                if settings.model.normalise:
                    self.q_learner.rescale()
            if count and examined:
                self.held_out.add(self.world_model.examine(*self.batches.held_out(count), self.generator))
                self.world_model.refresh()

    def _fit_model(self, updates: int) -> None:
        if updates and (recent := self.batches.for_closed_form()):
            with torch.no_grad(), full_precision(self.q_learner.unit):
                self.world_model.fit_closed_form(recent)
        for batch in self.batches.for_model(updates):
            self._update("world_model", self.world_model.loss(batch, self.generator))
            self.world_model.after_update()
        with full_precision(self.q_learner.unit):
            self.world_model.refresh()

    def _update(self, name: str, loss: Tensor) -> None:
        if not abs(value := loss.item()) < float("inf"):
            raise UserError(
                f"the {name} loss became {value} at step {self.actor.steps:,}; the last checkpoint is "
                "untouched. A lower learning rate, or 32-true precision, may help"
            )
        self.meters.add(f"{name}_loss", value)
        self.descents[name].step(loss, self)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Lightning calls this once it has unscaled the gradients."""
        next(descent for descent in self.descents.values() if descent.optimizer is optimizer).clip()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        """Fused Adam unscales gradients itself, too late for clipping, so 16-mixed does without it."""
        optimizers = [self.q_learner.configure_optimizers(not self.scales_gradients)]
        if self.trains_model:
            optimizers.append(self.world_model.configure_optimizers(not self.scales_gradients))
        return optimizers

    def on_train_start(self) -> None:
        """Pair each optimizer with its limit on the gradient's norm."""
        self.world_model.refresh()  # on the device that Lightning has chosen
        optimizers = self.optimizers()
        listed = optimizers if isinstance(optimizers, list) else [optimizers]
        norms = self.settings.q.clip_norm, self.settings.model.clip_norm
        self.descents = dict(zip(("q", "world_model"), map(Descent, listed, norms), strict=False))

    def on_train_end(self) -> None:
        """With no discount, warn if no step has terminated. Not every agent counts the ends, so the replay is read."""
        ended = self.q_learner.ending_share or (len(self.replay) and self.replay.rows["terminated"].any())
        if self.settings.q.gamma == 1 and self.policy.uses_q and self.learned.rows and not ended:
            warnings.warn(
                "q.gamma 1 is for tasks that end, and no episode has terminated, so Q grows without bound. A time "
                "limit that truncates does not end a task: use a discount under 1, or observe the time and terminate",
                stacklevel=1,
            )

    def on_save_checkpoint(self, saved: dict[str, Any]) -> None:
        """Add our header, and all that an exact resume needs beside the weights and the optimizers."""
        actor = self.actor
        saved[checkpoint.KEY] = checkpoint.header(self.policy, self.digests, actor.episodes, actor.steps, actor.site)
        saved["training"] = {
            "actor": self.actor.state_dict(),
            "replay": self.replay.state_dict(),
            "generator": self.generator.get_state(),
            "learned": tuple(self.learned),
            "held_out_rewards": self.held_out.steps,
        }

    def on_load_checkpoint(self, saved: dict[str, Any]) -> None:
        """Take up what `on_save_checkpoint` has added."""
        state = saved["training"]
        self.actor.load_state_dict(state["actor"])
        self.replay.load_state_dict(state["replay"])
        self.generator.set_state(state["generator"])
        self.learned = Clock(*state["learned"])
        self.held_out.steps = state.get("held_out_rewards", self.held_out.steps)  # an earlier checkpoint has none
        # Lightning would restore the saved rates over those given on resume.
        rates = self.settings.q.learning_rate, self.settings.model.learning_rate
        for optimizer, rate in zip(saved["optimizer_states"], rates, strict=False):
            optimizer["param_groups"][0].update(lr=rate, fused=not self.scales_gradients)
