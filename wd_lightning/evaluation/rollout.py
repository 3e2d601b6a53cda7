"""The one loop that plays a batch of episodes, in the simulator or in any Gymnasium environment."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from wd_lightning.sim.flight import Outcome

UNFINISHED = "unfinished_cost"


class Batch(Protocol):
    """Episodes that step together: a `Flight`, or a `GymBatch`."""

    live: np.ndarray
    """(episodes,): false once one has ended. It then takes no action, and earns nothing."""

    def observation(self) -> np.ndarray:
        """(episodes, ...)"""

    def advance(self, actions: np.ndarray) -> Outcome:
        """`actions` is (episodes, vehicles), and each part of the outcome (episodes,)."""


Controller = Callable[[Any], np.ndarray]
"""From a batch to its actions, (episodes, vehicles). One vehicle's may be (episodes,). Actions with controls are
floats, and have a last axis for their values. A baseline reads the true state of a `Flight`, and any other policy only
the observations."""


class Record(NamedTuple):
    """What happened in a batch. A step has no meaning where `live` is false."""

    live: np.ndarray
    """(steps, episodes)"""
    action: np.ndarray
    """(steps, episodes, vehicles), with a last axis for the values of actions that have controls."""
    reward: np.ndarray
    """(steps, episodes)"""
    measures: dict[str, np.ndarray]
    """Taken after each step, by name: (steps, episodes), or with a last axis for the vehicles. NaN where a step
    did not give one, as may happen to a number in `info`."""
    user_mbps: np.ndarray | None = None
    """(episodes, users), in the simulator: each one's mean rate while there, or NaN for one who never came."""

    @property
    def returns(self) -> np.ndarray:
        """(episodes,). A simulated flight that has not reached its goal is charged for the rest of the way."""
        return self.reward.sum(axis=0) - self.measures.get(UNFINISHED, [0])[-1]

    def episode(self, index: int) -> "Record":
        """One episode's own steps, without the episodes' axis."""
        own = slice(self.live[:, index].sum()), index
        measures = {name: values[own] for name, values in self.measures.items()}
        user_mbps = None if self.user_mbps is None else self.user_mbps[index]
        return Record(self.live[own], self.action[own], self.reward[own], measures, user_mbps)

    @staticmethod
    def join(parts: Sequence["Record"]) -> "Record":
        """Batches' records as one. Where a batch ended early, its measures stay as they last were."""
        rates = [part.user_mbps for part in parts if part.user_mbps is not None]
        return Record(
            side_by_side([part.live for part in parts]),
            side_by_side([part.action for part in parts]),
            side_by_side([part.reward for part in parts]),
            joined([part.measures for part in parts], [part.live.shape for part in parts]),
            np.concatenate(rates) if rates else None,
        )


def rollout(
    batch: Batch,
    controller: Controller,
    max_steps: int,
    measure: Callable[[Any, np.ndarray], dict[str, np.ndarray]] | None = None,
    on_step: Callable[[int], None] | None = None,
) -> Record:
    """Step until every episode has ended, or for `max_steps`.

    Args:
        measure: is given the batch after each step, and which episodes took that step. It gives the record's measures.
        on_step: is told how many episodes took each step.
    """
    lives: list[np.ndarray] = []
    actions, rewards, measured = [], [], []
    while batch.live.any() and len(lives) < max_steps:
        live = batch.live.copy()
        lives.append(live)
        chosen = np.asarray(controller(batch))
        actions.append(chosen.reshape(len(live), -1, *chosen.shape[-1:] if chosen.dtype.kind == "f" else ()))
        rewards.append(batch.advance(actions[-1]).reward)
        measured.append(measure(batch, live) if measure else {})
        if on_step:
            on_step(int(live.sum()))
    names, lacking = dict.fromkeys(name for step in measured for name in step), np.full(len(batch.live), np.nan)
    measures = {name: np.array([step.get(name, lacking) for step in measured]) for name in names}
    return Record(np.array(lives), np.array(actions), np.array(rewards), measures)


@dataclass
class Observing:
    """The controller of a policy that is given flat observations, (episodes, values), and nothing else."""

    choose: Callable[[np.ndarray], np.ndarray]

    def __call__(self, batch: Batch) -> np.ndarray:
        return self.choose(batch.observation().reshape(len(batch.live), -1))


def playback(actions: np.ndarray) -> Controller:
    """Takes these actions, (steps, episodes, vehicles), and action 0 after the last."""
    remaining = iter(actions)
    return lambda _: next(remaining, np.zeros_like(actions[0]))


def joined(parts: Sequence[Mapping[str, np.ndarray]], shapes: Sequence[tuple[int, ...]]) -> dict[str, np.ndarray]:
    """Batches' measures as one. A batch that lacks a measure has NaN for it, in its own shape, (steps, episodes)."""
    lacking = [np.broadcast_to(np.nan, shape) for shape in shapes]
    return {
        name: side_by_side([part.get(name, blank) for part, blank in zip(parts, lacking, strict=True)], "edge")
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def side_by_side(parts: Sequence[np.ndarray], mode: Any = "constant") -> np.ndarray:
    """(steps, episodes, ...) arrays as one. The shorter are padded with zeros, or by another of `np.pad`'s modes."""
    steps = max(len(part) for part in parts)
    return np.hstack([np.pad(part, [(0, steps - len(part))] + [(0, 0)] * (part.ndim - 1), mode) for part in parts])
