"""The reward that a checkpoint's model expects at each cell, before a flight."""

import warnings

import numpy as np
import torch

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import Settings
from wd_lightning.devices import computing
from wd_lightning.environments import Stream, stream_seed
from wd_lightning.errors import UserError
from wd_lightning.field.safety.field import Field
from wd_lightning.field.survey.episodes import on_lattice
from wd_lightning.sim.town import Towns
from wd_lightning.sim.users import Crowd

MOMENTS = 5
"""The map of users who move is the mean of so many moments'."""
LEARNED_WITHIN_M = 5


class ExpectedRewards:
    """Maps them at any height, for the users of the scenario or of the logs."""

    def __init__(
        self, saved: Checkpoint, settings: Settings, field: Field, starts_m: np.ndarray, open_cells: np.ndarray
    ) -> None:
        """`starts_m`, (UAVs, 2), is where each takes off. A fleet spreads out over the `open_cells`, (x, y)."""
        self.scenario, self.trained = settings.scenario, saved.settings.scenario
        policy = saved.policy()
        saved.radio_map_of(policy, "to plan a mission on")
        if (self.scenario.fleet.count > 1) != (self.trained.fleet.count > 1):
            raise UserError(
                "scenario.fleet.count: a fleet's checkpoint plans for two or more UAVs, and any other for one"
            )
        task = field.task_here(saved.task).with_vehicles(self.scenario.fleet.count)
        model = saved.radio_map_of(policy.in_area_of(task))
        self.model, self.starts_m, self.open_cells = model, starts_m, open_cells
        self.users_m = _users(field, settings, saved)
        """(moments, users, 2)"""

    @torch.no_grad()
    def at(self, height_m: float) -> np.ndarray:
        """(UAVs, x, y): each one's reward at this height."""
        learned_m = self.trained.flight.altitudes_m
        if abs((nearest_m := np.clip(height_m, learned_m[0], learned_m[-1])) - height_m) > LEARNED_WITHIN_M:
            instead = f"so the map is that of {nearest_m:g} m"
            warnings.warn(f"altitude_m: the run has not learned of {height_m:g} m, {instead}", stacklevel=1)
        cells, level = (
            np.argwhere(np.ones_like(self.open_cells)),
            on_lattice(np.array([0, 0, height_m]), self.trained)[2:],
        )
        status = np.pad(level, (0, len(self.model.layout.low) - 2 - len(level)))
        own = torch.tensor(np.hstack([cells, np.tile(status, (len(cells), 1))]), dtype=torch.float32)
        crowds, starts = (torch.tensor(part / self.scenario.cell_m).float() for part in (self.users_m, self.starts_m))
        with computing(1):
            moments = [
                self.model.expected_rewards(own, users, starts, torch.tensor(self.open_cells.ravel()))
                for users in crowds
            ]
        return torch.stack(moments).mean(0).double().numpy().reshape(-1, *self.open_cells.shape)


def _users(field: Field, settings: Settings, saved: Checkpoint) -> np.ndarray:
    """(moments, users, 2), in metres: the scenario's, or those of the logs unless others are given."""
    scenario, site = settings.scenario, field.site
    if site.sample is not None and scenario.users == saved.settings.scenario.users:
        if not (places := [*site.stations.values(), *site.crowd.values()]):
            raise UserError(f"{saved.path}: was saved without its users; give them with scenario.users.file")
        return np.array([places])[..., :2]
    crowd = Crowd(scenario)
    seed = stream_seed(0, Stream.EVALUATION) if scenario.layout_seed is None else scenario.layout_seed
    if crowd.given is None and scenario.layout_seed is None:
        warnings.warn(
            "the scenario's users are random, so the mission is for those of eval's first episode", stacklevel=1
        )
    generators = [np.random.default_rng(seed)]
    cells, _ = crowd.draw(generators, towns=Towns(field.scenario).draw(generators))
    drawn = cells[..., 0].swapaxes(1, 2) * scenario.cell_m
    users_m = drawn[np.unique(np.linspace(0, len(drawn) - 1, MOMENTS).astype(int))]
    if site.stations:
        for point in users_m.reshape(-1, 2):
            if (station := site.station_of(None, point)) is not None:
                point[:] = site.stations[station][:2]
    return users_m
