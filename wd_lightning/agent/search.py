"""Telling when a task with controls has yet to show a reward that is worth anything.

Where a goal is rare, all that a run meets at first is the cost of its own effort. An agent that is greedy for that does
nothing, and never finds the goal.
"""

from typing import Any

import numpy as np

from wd_lightning.agent.actions import Actions

TOLERANCE = 1e-4
"""A reward is explained if it is missed by less than this share of the largest so far."""
ROWS_PER_TERM = 2
"""So many steps are kept for each term of the cost, so that a new one cannot bend it to fit."""
DURATION_FACTOR = 2
"""The search goes on until it has lasted so many times as long as the first find took, so that there may be another."""


class _Cost:
    """A linear fit to steps, (n, terms + 1), each of which is its terms and then its reward."""

    def __init__(self, rows: np.ndarray) -> None:
        self.count = len(rows)
        self.weights = np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0]
        self.tolerance = TOLERANCE * np.abs(rows[:, -1]).max()

    def explains(self, rows: np.ndarray) -> bool:
        """Whether it gives the rewards of all these steps, (..., terms + 1)."""
        return bool(np.abs(rows[..., :-1] @ self.weights - rows[..., -1]).max() <= self.tolerance)


class Search:
    """It lasts while no episode has terminated, and each reward is a fixed cost of the action, whatever the state."""

    def __init__(self, actions: Actions) -> None:
        self.actions = actions
        self.rows: list[list[float]] = []
        """The steps that fix that cost."""
        self.found_at: int | None = None
        """The first real step that it did not explain."""
        self.cost: _Cost | None = None

    def steps_since(self, steps: int) -> int:
        """How long ago the search ended, in a run of so many steps. It is 0 while it lasts."""
        return 0 if self.found_at is None else max(0, steps - DURATION_FACTOR * self.found_at)

    def note(self, action: Any, reward: float, terminated: bool, steps: int) -> None:
        """Take in a real step, the run's `steps`th, whose action is a vector."""
        if self.found_at is not None:
            return
        largest = max(-self.actions.low.min(), self.actions.high.max(), 1e-9)
        values, flags = self.actions.unscaled(np.array(action)) / largest, action[self.actions.controls :]
        # cost = a constant + terms in each |value| and its square + one in the vector's length + one for each choice
        row = np.r_[1, np.abs(values), values**2, np.linalg.norm(values), flags, reward]
        explained = self.cost is not None and self.cost.explains(row)
        novel = not self.rows or row.tolist() != self.rows[-1]
        if not explained or (novel and len(self.rows) < ROWS_PER_TERM * len(row)):
            self.rows.append(row.tolist())
        if not explained:
            self.cost = _Cost(rows := np.array(self.rows))
            explained = self.cost.explains(rows)
        if terminated or not explained:
            self.found_at, self.rows, self.cost = steps, [], None

    def state_dict(self) -> dict[str, Any]:
        """The cost was fitted to the first of the rows only, and an exact resume fits it to the same."""
        return {"rows": self.rows, "found_at": self.found_at, "fitted": self.cost and self.cost.count}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rows, self.found_at = state["rows"], state["found_at"]
        self.cost = _Cost(np.array(self.rows[: state["fitted"]])) if self.rows else None
