"""Which updates each round of real steps has earned."""

from itertools import pairwise
from typing import NamedTuple

from wd_lightning.config.run import Settings

EARLY_STEPS, BOUT_STEPS = 200, 400
"""With a belief, Q's updates follow each round up to the first of these steps, or until Q has had time to start. They
are then made in bouts, the second number apart, since one large dream costs far less than several small ones."""


class Clock(NamedTuple):
    """How much real experience a run has gathered."""

    steps: int
    episodes: int
    rows: int
    """Transitions written to the replay."""


class Round(NamedTuple):
    """One round of real steps, by the counts `before` it and `now`."""

    settings: Settings
    before: Clock
    now: Clock

    def passed(self, every: int, unit: str) -> int:
        """Return how many multiples of `every` steps, or episodes, fall in this round."""
        return getattr(self.now, unit) // every - getattr(self.before, unit) // every

    def model_updates(self) -> int:
        """Return how many updates of the world model are due after this round."""
        return self.passed(self.settings.model.every, self.settings.loop.unit) * self.settings.model.updates

    def q_updates(self) -> list[tuple[int, bool]]:
        """Return the Q updates that are due, as pairs: a count, and whether a copy to the target network follows."""
        q, last = self.settings.q, self._q_reaches(self.now.steps)
        first = min(last, max(self._q_reaches(self.before.steps), self.settings.replay.learning_starts - 1))
        if self.settings.loop.unit == "steps":
            copies = list(range(first + q.target_every - first % q.target_every, last + 1, q.target_every))
        else:
            copies = [last] if self.passed(q.target_every, "episodes") else []
        updates = [int(step * q.updates_per_step) for step in (first, *copies, last)]
        return [(end - start, i < len(copies)) for i, (start, end) in enumerate(pairwise(updates))]

    def _q_reaches(self, steps: int) -> int:
        """Return the real step up to which Q's updates have been made, once so many have been flown."""
        settings = self.settings
        if not settings.model.keeps_map or settings.loop.unit != "steps" or settings.logs.files:
            return steps
        early = max(EARLY_STEPS, 3 * settings.replay.learning_starts, 2 * settings.q.target_every)
        return max(min(steps, early), steps - steps % BOUT_STEPS)
