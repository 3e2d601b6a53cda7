"""The LightningModule that learns a model of the world, and measures how far it can be trusted."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from wd_lightning.agent.models.base import Model
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.models.belief.rewards.base import RewardModel
from wd_lightning.agent.models.dynamics import Derived, Dynamics, Recurrent
from wd_lightning.agent.models.ensemble import EnsembleModel
from wd_lightning.agent.models.published import PublishedModel
from wd_lightning.agent.models.single_step import PluginDynamics, SingleStepDynamics
from wd_lightning.agent.models.structured import StructuredModel
from wd_lightning.agent.models.vehicle import VehicleModel
from wd_lightning.agent.records import Episodes, State
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Errors, Trust
from wd_lightning.config.run import Settings
from wd_lightning.errors import UserError

SINGLE_STEP_MODELS = {"ensemble": EnsembleModel, "published": PublishedModel, "none": Model}
"""A bare `Model` scales observations for Q, and predicts nothing."""


def build_model(task: Task, settings: Settings) -> Dynamics:
    """The untrained model that the settings name."""
    kind = settings.model.kind
    if kind == "belief":
        return BeliefModel(task, settings.model, settings.scenario.reward)
    if task.vehicles > 1:
        raise UserError(f"model.kind: {kind} flies one vehicle; a fleet needs belief")
    if kind == "structured":
        return StructuredModel(task, settings.model)
    if kind == "plugin":
        return PluginDynamics(task, settings.model)
    return SingleStepDynamics(SINGLE_STEP_MODELS[kind](task, settings.model))


class WorldModel(LightningModule):
    """Training asks this of any model. A step that the model has no use for does nothing."""

    def __init__(self, task: Task, settings: Settings) -> None:
        super().__init__()
        self.settings, self.model = settings.model, build_model(task, settings)
        self.trust = Trust(self.model.tolerance)

    @property
    def recurrent(self) -> bool:
        """Whether it learns from whole episodes, and not from single steps."""
        return isinstance(self.model, Recurrent)

    @property
    def trainable(self) -> bool:
        """Whether it has parameters for an optimizer."""
        return any(parameter.requires_grad for parameter in self.parameters())

    def training_runs(self, batch: Episodes, reflected: bool, generator: torch.Generator) -> Episodes:
        """Replayed runs as the learners take them. If `reflected`, the model may use the declared symmetries."""
        return self.model.training_runs(batch, reflected, generator) if isinstance(self.model, VehicleModel) else batch

    @contextmanager
    def exploring(self) -> Iterator[None]:
        """For flights that are to be learned from, in which a model of the reward may be hopeful where it is unsure."""
        rewards = [module for module in self.model.children() if isinstance(module, RewardModel)]
        for reward in rewards:
            reward.exploring = True
        try:
            yield
        finally:
            for reward in rewards:
                reward.exploring = False

    def dream_start(self, batch: Episodes, generator: torch.Generator) -> State:
        """States to imagine from: new episodes like the runs, or else the states before the runs' last steps."""
        if isinstance(self.model, Recurrent):
            return self.model.dream_start(batch, generator)
        return self.model.encode(batch)[0]

    def examine(self, batch: Episodes, steps: int, generator: torch.Generator) -> Errors:
        """Update the trust by the errors in the last `steps` of each run, which have not been trained on."""
        self.trust.update(errors := self.model.errors(batch, steps))
        if isinstance(self.model, Derived):
            self.model.select(batch, steps, generator)
        return errors

    def fit_closed_form(self, batch: Episodes) -> None:
        """See `Derived.fit`."""
        if isinstance(self.model, Derived):
            self.model.fit(batch)

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        """The number to be minimised on real runs."""
        return self.model.loss(batch, generator)

    def after_update(self) -> None:
        """Call it after each step of the optimizer."""
        if isinstance(self.model, Derived):
            self.model.after_update()

    def refresh(self) -> None:
        """Call it after the weights or their device have changed, before the model is used."""
        if isinstance(self.model, Derived):
            self.model.refresh()

    def inherit(self, source: "WorldModel") -> None:
        """Having been given the weights of a model of another task, predict as that one did."""
        if isinstance(self.model, StructuredModel) and isinstance(source.model, StructuredModel):
            self.model.inherit(source.model)

    def configure_optimizers(self, fused: bool = True) -> torch.optim.Optimizer:
        """Adam, over all the model's parameters."""
        return torch.optim.Adam(self.parameters(), self.settings.learning_rate, fused=fused)
