"""What the models of a vehicle and a set of users share."""

import torch

from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.base import Model
from wd_lightning.agent.models.moves import Moves
from wd_lightning.agent.records import Episodes
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings
from wd_lightning.errors import UserError


class VehicleModel(Model):
    any_users = True

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        if not task.structure:
            raise UserError(f"model.kind: {settings.kind} needs an environment that declares its structure")
        self.layout = Layout(task.structure, task.actions, settings.symmetry)
        self.moves = Moves(task.actions, len(task.structure.low), task.moves)

    def subsample(self, batch: Episodes, generator: torch.Generator) -> Episodes:
        return self.layout.sample_users(batch, self.settings.batch_users, generator)

    def absorb(self, batch: Episodes) -> None:
        super().absorb(batch)
        self.moves.absorb(self.layout, batch)
