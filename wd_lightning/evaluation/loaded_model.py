"""`load_model`: a checkpoint's world model, to ask from Python."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.settings import settings_for_field
from wd_lightning.config.fields import flatten
from wd_lightning.config.names import in_full
from wd_lightning.config.sources import stack
from wd_lightning.devices import computing
from wd_lightning.errors import UserError
from wd_lightning.evaluation.dream import Dream, dreams
from wd_lightning.field.radio_map.site_model import READING, SiteModel

MAX_IMAGINED_STEPS = 1_000_000


class LoadedModel:
    """Forecasts signals along a route, and imagines flights."""

    def __init__(self, saved: Checkpoint, overrides: dict[str, Any]) -> None:
        given = stack([in_full(overrides)])
        saved.name_plugins(given)
        self.saved, self.overrides, self.policy = saved, overrides, saved.policy()
        saved.radio_map_of(self.policy)
        placing = flatten(given).keys() - saved.settings.agent_imports().keys()
        self.placed = bool(saved.site or placing) and saved.task.vehicles == 1
        if self.placed:
            self.on_earth  # noqa: B018 (a wrong setting is refused now)

    @cached_property
    def on_earth(self) -> SiteModel:
        """The model in latitudes and longitudes, which needs the area to have an origin."""
        return SiteModel.of(self.saved, settings_for_field(self.saved, [], self.overrides, READING))

    def forecast(self, route: Any, history: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the deviation of a measurement in dB, (rows, users), at each row of the route.

        Both are DataFrames with a log's columns, or such files. `history` is the same flight's earlier rows, and each
        row is given those before it. A row with no fix gets NaN.
        """
        return self.on_earth.forecast(route, history)

    def users(self, route: Any, history: Any = None) -> list[str]:
        """The users that `forecast` has columns for, in their order."""
        return self.on_earth.users(route, history)

    def imagine(self, history: Any, flights: int = 5, steps: int = 20, seed: int = 0) -> Dream:
        """The believed map after a flight so far, and flights that the policy imagines from there.

        `history` is the episode's observations, oldest first, or its first one alone, or a flight's log.
        """
        if not (min(flights, steps) >= 1 and flights * steps <= MAX_IMAGINED_STEPS):
            raise UserError(f"flights and steps should be from 1, and their product at most {MAX_IMAGINED_STEPS:,}")
        logged = isinstance(history, pd.DataFrame | str | Path)
        policy, observations, _ = self.policy.fitted_to(self.on_earth.observations(history) if logged else history)
        with computing(1):
            (dream,) = dreams(policy, observations, [len(observations) - 1], flights, steps, seed, with_coverage=True)
        if not self.placed:
            return dream
        x, y = np.moveaxis(dream.paths.astype(float), -1, 0) * self.on_earth.scenario.cell_m
        return dream._replace(paths_deg=np.moveaxis(self.on_earth.site.map.degrees(x, y), 0, -1))


def load_model(path: str | Path, **overrides: Any) -> LoadedModel:
    """The world model of a checkpoint or a run folder.

    `overrides` may be logs.* settings and scenario.origin_deg, and must name again the plug-ins that it trained with.
    """
    return LoadedModel(Checkpoint(path), overrides)
