"""When and how checkpoints are written."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.plugins import CheckpointIO

from wd_lightning.checkpoint import Checkpoint, write
from wd_lightning.checkpoint.history import History
from wd_lightning.files import BEST, LAST
from wd_lightning.training.best import keeps_up
from wd_lightning.training.callbacks.base import RoundCallback
from wd_lightning.training.callbacks.board import Board
from wd_lightning.training.callbacks.validation import Validation
from wd_lightning.training.run_folder import discard_run


class SafeIO(CheckpointIO):
    """Lightning's checkpoint reading and writing, done our way. `saved` is the checkpoint to resume, if any.

    Lightning's own write is not atomic and hides some errors, and its read may unpickle anything.
    """

    def __init__(self, saved: Checkpoint | None) -> None:
        self.saved = saved

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        """Write a checkpoint atomically."""
        write(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: Any = None) -> dict[str, Any]:
        """Hand over the checkpoint that was checked before the run began, not whatever is at the path by now."""
        assert self.saved
        contents, self.saved.contents = self.saved.contents, {}
        contents.pop("loops", None)  # mid-epoch, Lightning would skip the hooks that open the run's files
        return contents

    def remove_checkpoint(self, path: Any) -> None:
        """Delete a checkpoint's file."""
        Path(path).unlink()


class Saver(RoundCallback):
    """The callback that writes last.ckpt and best.ckpt.

    It saves only between rounds, and after the other callbacks, so that all parts of a checkpoint are of the same step.
    `inherited` is the history of the best.ckpt that a resumed run's folder holds.
    """

    def __init__(self, folder: Path, board: Board, validation: Validation, inherited: History | None) -> None:
        self.folder, self.board, self.validation = folder, board, validation
        self.best = inherited.validations[-1] if inherited else None
        """The validation of best.ckpt."""
        self.highest: list[float] | None = None
        """Each episode's return in the highest validation, or only their mean if version 0.2 made it."""
        self.saves = 0
        # Returns of episodes that were cut at another length cannot be compared.
        if inherited and inherited.settings.longest_episode == validation.settings.longest_episode:
            self.highest = inherited.highest or [inherited.validations[-1]["return"]]

    def on_train_start(self, trainer: Trainer, dyna: Any) -> None:
        """Save at once, so that the folder can be resumed from the start."""
        self._save(trainer, LAST)

    def on_train_batch_end(self, trainer: Trainer, dyna: Any, *_: Any) -> None:
        """Save both when validation chooses the policy, and last.ckpt at the end and every logging.checkpoint_s."""
        returns = self.validation.returns
        if returns and keeps_up(returns, self.highest or returns):
            self.best, self.highest = self.validation.rows[-1], max(returns, self.highest or returns, key=np.mean)
            self._save(trainer, LAST)  # first, so that best.ckpt is never of a step that a resume would drop
            self._save(trainer, BEST)
        elif trainer.should_stop or time.monotonic() - self.saved_at >= dyna.settings.logging.checkpoint_s:
            self._save(trainer, LAST)

    def on_exception(self, trainer: Trainer, dyna: Any, exception: BaseException) -> None:
        """Clear the folder of a new run that has neither learned nor saved a step, so that it can be begun again."""
        only_the_start = trainer.ckpt_path is None and self.saves <= 1
        if only_the_start and dyna.learned.rows < dyna.settings.replay.learning_starts:
            discard_run(self.folder)

    def _save(self, trainer: Trainer, name: str) -> None:
        self.board.flush()  # a resume purges later events, but could not bring back lost earlier ones
        trainer.save_checkpoint(self.folder / name, weights_only=False)
        self.saved_at, self.saves = time.monotonic(), self.saves + 1

    def state_dict(self) -> dict[str, Any]:
        """Return the choice so far. A resume takes it from best.ckpt, since it holds only while that file does."""
        return {"best": self.best, "highest": self.highest}
