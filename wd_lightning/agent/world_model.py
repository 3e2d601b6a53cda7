"""The LightningModule that learns a model of the world, and measures how far it can be trusted."""

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from wd_lightning.agent.models.base import Model
from wd_lightning.agent.models.belief.fleet import FleetModel
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.models.ensemble import EnsembleModel
from wd_lightning.agent.models.published import PublishedModel
from wd_lightning.agent.models.structured import StructuredModel
from wd_lightning.agent.records import Episodes
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Trust
from wd_lightning.config.agent import ModelSettings
from wd_lightning.errors import UserError

MODELS = {
    "belief": BeliefModel,
    "structured": StructuredModel,
    "ensemble": EnsembleModel,
    "published": PublishedModel,
    "none": Model,
}


class WorldModel(LightningModule):
    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        self.settings = settings
        if task.vehicles > 1 and settings.kind != "belief":
            raise UserError(f"model.kind: {settings.kind} flies one vehicle; a fleet needs belief")
        self.model: Model = (FleetModel if task.vehicles > 1 else MODELS[settings.kind])(task, settings)
        self.trust = Trust(self.model.tolerance)

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        return self.model.loss(batch, generator)

    def examine(self, batch: Episodes, steps: int, generator: torch.Generator) -> None:
        """The last `steps` of each run have not been trained on."""
        self.trust.absorb(self.model.errors(batch, steps))
        self.model.select(batch, steps, generator)

    def configure_optimizers(self, fused: bool = True) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.settings.learning_rate, fused=fused)
