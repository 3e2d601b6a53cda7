"""Our agent on the published maps for data harvesting."""

import tempfile
import time
from functools import partial

import harvest_task
import torch

from wd_lightning import fit
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import settings_over

QUIET = {"logging.progress": False, "validation.episodes": 0}
VARIANTS = {"next reward alone": {"planner.flights": 0, "planner.q_weight": 0}}


def trained(seed, path, episodes=10, scored=1000, variants=(), **rules):
    """One row, with the share collected under each of the `variants` too. `rules` are `Harvest`'s."""
    make = partial(harvest_task.Harvest, path, **rules)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        fit(QUIET, env=make, seed=seed, episodes=episodes, run_dir=folder)
        row, saved = {"episodes": episodes, "cpu_seconds": time.process_time() - began}, Checkpoint(folder)
        row |= harvest_task.score(saved.policy(), make, scored)
        for name in variants:
            changed = saved.policy(settings_over(saved.settings.tree(), VARIANTS[name]))
            row[name] = harvest_task.score(changed, make, scored)["share"]
    return [row]
