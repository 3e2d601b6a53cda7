"""What a checkpoint tells of its run: the real episodes that it spent, its validations, and which one it chose."""

from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from wd_lightning.checkpoint.format import KEY
from wd_lightning.config.run import Settings

Row = dict[str, Any]
"""One validation, as in validation.csv."""


@dataclass(frozen=True)
class History:
    """A run, up to a checkpoint. A shared or pretrained policy has only the settings and training's totals."""

    settings: Settings
    episodes: int
    steps: int
    seconds: float | None
    training: list[tuple[int, int, float]]
    """Each training episode's number, last step and return."""
    validations: list[Row]
    validation_steps: int | None
    """None where they were not counted, as in version 0.2."""
    best: Row | None
    """The validation of the policy that best.ckpt was to hold."""
    highest: list[float] | None
    """Each episode's return in the highest validation. Version 0.2 did not keep them."""

    @classmethod
    def of(cls, contents: dict[str, Any], settings: Settings) -> Self:
        """Read it from a checkpoint's contents."""
        episodes, steps = int(contents[KEY]["episodes"]), int(contents[KEY]["steps"])
        if "training" not in contents:
            return cls(settings, episodes, steps, None, [], [], None, None, None)
        states = contents["callbacks"]
        training = [row[:3] for row in contents["training"]["actor"]["rows"]]
        rows, choice = list(states["Validation"]["rows"]), states.get("Saver")
        if choice is None:  # version 0.2 chose the first of the highest
            choice = {"best": max(rows, key=itemgetter("return"), default=None), "highest": None}
        spent = states["Validation"].get("steps", None if rows else 0)
        return cls(settings, episodes, steps, states["Journal"]["seconds"], training, rows, spent, **choice)

    @property
    def validation_episodes(self) -> int | None:
        """The real episodes that validation has spent. None for a shared policy, which does not tell."""
        return None if self.seconds is None else len(self.validations) * self.settings.validation.episodes

    def includes(self, best: "History") -> bool:
        """Whether the policy of a best.ckpt is one that this run has had."""
        known = [*self.validations, self.best]
        return self.settings.seed == best.settings.seed and any(row in known for row in best.validations[-1:])

    def leads_to(self, best: "History") -> bool:
        """Whether a best.ckpt is from later in this run, as when the run has saved since this was read."""
        same_start = best.validations[: len(self.validations)] == self.validations
        return self.settings.seed == best.settings.seed and best.steps > self.steps and same_start and bool(best.best)
