"""What the models of vehicles and a set of users share."""

import torch

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.dynamics import Dynamics
from wd_lightning.agent.models.moves import Moves
from wd_lightning.agent.records import Episodes
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings
from wd_lightning.errors import UserError


class VehicleModel(Dynamics):
    """It reads observations by the declared structure, and learns what each action does to the vehicle."""

    any_users = True

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        if not task.structure:
            raise UserError(f"model.kind: {settings.kind} needs an environment that declares its structure")
        self.reward_scale = RunningScale(1)
        self.layout = Layout(task.structure, task.actions, settings.symmetry)
        self.moves = Moves(task.actions, len(task.structure.low), task.moves)

    def training_runs(self, batch: Episodes, reflected: bool, generator: torch.Generator) -> Episodes:
        """Replayed runs, with at most `model.batch_users` users. If `reflected`, each is under a random symmetry."""
        batch = self.layout.sample_users(batch, self.settings.batch_users, generator)
        return self.layout.reflect_at_random(batch, generator) if reflected else batch

    def update_statistics(self, batch: Episodes) -> None:
        """Of the reward, once for each vehicle, and of what each action does."""
        if self.settings.normalise:
            self.reward_scale.update(batch.reward[:, -1:].repeat_interleave(self.vehicles, 0))
        self.moves.update(self.layout, batch)
