"""Objectives: the reward from the users' rates. Each serves the simulator, the dreams and the baselines."""

from collections.abc import Callable

import numpy as np
from array_api_compat import array_namespace

from wd_lightning.config.scenario import RewardSettings
from wd_lightning.objectives.base import Array, Objective
from wd_lightning.objectives.checked import CheckedObjective, CheckedScheduled
from wd_lightning.objectives.connected import Connected
from wd_lightning.objectives.rates import Coverage, MeanRate, ProportionalFair, WorstRate
from wd_lightning.objectives.scheduled import Collect, Freshness, Scheduled
from wd_lightning.plugins import load_class

__all__ = ["Objective", "Scheduled", "array_namespace", "objective_of"]

BUILT_IN: dict[str, type[Objective]] = {
    "mean_rate": MeanRate,
    "proportional_fair": ProportionalFair,
    "worst_rate": WorstRate,
    "coverage": Coverage,
    "collect": Collect,
    "freshness": Freshness,
    "connected": Connected,
}


def objective_of(
    settings: RewardSettings, users: int | None = None, convert: Callable[[np.ndarray], Array] = np.asarray
) -> Objective:
    """The built-in objective that the settings name, or the user's own, which is checked at every call.

    Args:
        settings: the scenario's `reward`.
        users: if it is given, the user's own is tried now, on so many users.
        convert: makes an array of the library that the caller will use, as `torch.as_tensor` does for the dreams.
    """
    if not settings.plugin:
        return BUILT_IN[settings.objective](settings)
    kind = load_class("scenario.reward.plugin", settings.plugin, Objective)
    objective = (CheckedScheduled if issubclass(kind, Scheduled) else CheckedObjective)(kind, settings)
    if users:
        objective.try_out(users, convert)
    return objective
