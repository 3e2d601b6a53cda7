"""What is measured in a Gymnasium environment: the numbers in its `info` and, by its structure, where things were."""

from typing import NamedTuple

import numpy as np

from wd_lightning.evaluation.gym_batch import GymBatch
from wd_lightning.evaluation.info import InfoReader
from wd_lightning.structure import Structure


class Track(NamedTuple):
    """One episode as it was observed, at its start and after each step, in the environment's own units."""

    structure: Structure
    routes: np.ndarray
    """(2, steps + 1, vehicles): x and y."""
    users: np.ndarray
    """(steps + 1, 2, users), and NaN for one who is away."""
    values: np.ndarray
    """(steps + 1, user_values, users)"""
    status: np.ndarray
    """(status values, steps + 1, vehicles)"""


class Observer:
    """The `measure` of a `rollout` of one `GymBatch`. It keeps the first episode's observations too."""

    def __init__(self, batch: GymBatch, read_info: InfoReader) -> None:
        self.task, self.read_info = batch.envs[0].task, read_info
        self.first_episode = [batch.observations[0].copy()]

    def __call__(self, batch: GymBatch, live: np.ndarray) -> dict[str, np.ndarray]:
        """Each vehicle's x, y and status values, (episodes, vehicles) each, and the numbers in `info`, (episodes,)."""
        measures = {}
        if structure := self.task.structure:
            if live[0]:
                self.first_episode.append(batch.observations[0].copy())
            rows = batch.observations.reshape(len(live), structure.vehicles, -1).transpose(2, 0, 1)
            columns = structure.columns_of(len(rows))
            measures["x"], measures["y"] = rows[columns.position].copy()
            measures |= {f"status{number}": own for number, own in enumerate(rows[columns.status].copy(), 1)}
        return measures | self.read_info([env.info for env in batch.envs], live)

    def track(self) -> Track | None:
        """Of the batch's first episode, or None if the environment declares no structure."""
        if not (structure := self.task.structure):
            return None
        rows = self.task.unmarked(np.array(self.first_episode)).reshape(len(self.first_episode), structure.vehicles, -1)
        columns, users = structure.columns_of(rows.shape[-1]), structure.users(rows.shape[-1]) or 0
        known = np.fmax.reduce(rows, axis=1)  # a user whom any vehicle sees is there
        return Track(
            structure,
            np.moveaxis(rows[..., columns.position], -1, 0),
            known[:, columns.users].reshape(-1, users, 2).swapaxes(1, 2),
            known[:, columns.user_values].reshape(len(known), structure.user_values, users),
            np.moveaxis(rows[..., columns.status], -1, 0),
        )
