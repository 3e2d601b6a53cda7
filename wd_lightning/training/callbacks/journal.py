"""What a run writes as it goes: its settings, its two tables, and TensorBoard's curves."""

import csv
import time
from collections.abc import Iterable
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer

from wd_lightning.agent.models.dynamics import potential_of
from wd_lightning.config.sources import dump_yaml
from wd_lightning.errors import writing
from wd_lightning.files import write_atomically
from wd_lightning.outputs import write_outputs
from wd_lightning.training.callbacks import validation
from wd_lightning.training.callbacks.base import RoundCallback
from wd_lightning.training.callbacks.board import Board
from wd_lightning.training.run_folder import CONFIG, CONFIG_GROUP, METRICS, VALIDATION
from wd_lightning.training.sources import base as source


class GrowingTable:
    """A CSV file that follows a growing list of rows. Its first writing drops what a killed run added."""

    def __init__(self, path: Path, columns: Iterable[str], rows: list[Any]) -> None:
        self.path, self.rows, self.written = path, rows, len(rows)
        write_atomically(path, self._encode([columns, *rows]))

    @staticmethod
    def _encode(rows: list[Any]) -> bytes:
        text = StringIO()
        csv.writer(text, lineterminator="\n").writerows(r.values() if isinstance(r, dict) else r for r in rows)
        return text.getvalue().encode()

    def catch_up(self) -> list[Any]:
        """Append to the file the rows that the list has gained, and return them."""
        if new := self.rows[self.written :]:
            with writing(self.path), self.path.open("ab") as file:
                file.write(self._encode(new))
            self.written = len(self.rows)
        return new


class Journal(RoundCallback):
    """The callback that writes config.yaml, metrics.csv, validation.csv and the curves, and times the run."""

    def __init__(self, folder: Path, board: Board, scores: validation.Validation) -> None:
        self.folder, self.board, self.scores = folder, board, scores
        self.earlier_s, self.began = 0.0, time.perf_counter()

    def on_train_epoch_start(self, trainer: Trainer, dyna: Any) -> None:
        """Begin the files. This follows the first checkpoint, so that a folder with any of them can be resumed."""
        self.metrics = GrowingTable(self.folder / METRICS, source.COLUMNS, dyna.actor.rows)
        self.validations = GrowingTable(self.folder / VALIDATION, validation.COLUMNS, self.scores.rows)
        text = dump_yaml(dyna.settings.tree())
        write_outputs(self.folder, {CONFIG: text.encode()}, CONFIG_GROUP)
        self.board.settings(text)
        self.logged_step, self.logged_at = dyna.actor.steps, time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, dyna: Any, *_: Any) -> None:
        """Write the round's episodes and validations, and the learners' curves every logging.every_steps."""
        for _episode, step, score, length, _epsilon in self.metrics.catch_up():
            self.board.scalars({"train/return": score, "train/length": length}, step)
        self.validations.catch_up()
        step, every = dyna.actor.steps, dyna.settings.logging.every_steps
        if step // every > self.logged_step // every:
            now, trust, meters = time.perf_counter(), dyna.world_model.trust, dyna.meters.drain()
            values = {
                "train/epsilon": dyna.actor.epsilon,
                "train/steps_per_second": (step - self.logged_step) / (now - self.logged_at),
                "q/loss": meters.get("q_loss"),
                "q/mean": self._mean_q(dyna) if "q_loss" in meters else None,
                "q/imagined_share": meters.get("imagined_share"),
                "world_model/loss": meters.get("world_model_loss"),
                "world_model/held_out_reward_error": trust.mean_reward_error,
                "world_model/trust": None if trust.mean_reward_error is None else trust.value,
            }
            self.board.scalars(values, step)
            self.logged_step, self.logged_at = step, now

    def state_dict(self) -> dict[str, Any]:
        """Return the seconds that the run has taken, those before any resume included."""
        return {"seconds": self.earlier_s + time.perf_counter() - self.began}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Take up the seconds that the run had taken before this resume."""
        self.earlier_s = state_dict["seconds"]

    @staticmethod
    @torch.no_grad()
    def _mean_q(dyna: Any) -> float:
        """Return the mean Q-value over the actions and the newest states in the replay."""
        model = dyna.policy.model
        state, _ = model.encode(dyna.replay.newest(32, min(model.window, 13), dyna.device))
        values = dyna.q_learner(model.features(state)).mean(-1) + potential_of(model, state, dyna.settings.q.gamma)
        return float(values.mean())
