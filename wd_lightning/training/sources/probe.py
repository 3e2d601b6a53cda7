"""The short flight with which a run finds out how a vehicle answers its controls."""

from collections.abc import Callable

import numpy as np
from scipy.stats import qmc

from wd_lightning.agent.steering import GENERAL, obstacle_to_steering, steered
from wd_lightning.agent.task import Task
from wd_lightning.errors import UserError
from wd_lightning.training.sources.base import RealStep
from wd_lightning.training.sources.collector import Collector

NEEDED_STEPS, MOST_STEPS = 24, 400
FIRST_EPISODE = 2**30
"""Its episodes are numbered from here, so that training meets none of them again."""


def probe(collector: Collector, count: Callable[[RealStep, float], None]) -> Task:
    """The environment's task, with a steering. `count` is given each real step, and its episode's return so far."""
    task = collector.task
    assert task.structure
    if obstacle := obstacle_to_steering(task):
        raise UserError(f"the default agent cannot steer this vehicle, as {obstacle}. {GENERAL}")
    columns, (low, high) = task.structure.columns_of(task.row_size), (task.structure.low, task.structure.high)
    own = np.r_[columns.position, columns.status]
    controls: list[np.ndarray] = []
    changes: list[np.ndarray] = []
    collector.begin(FIRST_EPISODE)
    for tried in 2 * qmc.Halton(task.controls, rng=0).random(MOST_STEPS).astype(np.float32) - 1:
        step = collector.step(np.broadcast_to(tried, (*task.fleet_shape, task.controls)).tolist())
        before, after = np.reshape([step.observation, step.next_observation], (2, task.vehicles, -1))[..., own]
        # A move that ends on the area's edge may have been cut short, and one that goes nowhere was refused.
        free = ((after > low) & (after < high))[:, :2].all(1) & (after != before)[:, :2].any(1)
        if free.any():
            controls.append(tried)
            changes.append((after - before)[free.argmax()])
        enough = len(changes) == NEEDED_STEPS
        count(step._replace(done=step.done or enough), collector.score)
        if enough:
            return steered(task, np.array(controls, float), np.array(changes, float))
        if step.done:
            collector.begin(collector.number + 1)
    raise UserError(f"the vehicle moved freely in only {len(changes)} of {MOST_STEPS} random steps. {GENERAL}")
