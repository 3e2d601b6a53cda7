"""The first episode of an evaluation, as its maps, its animations and its page show it."""

from typing import Any

import numpy as np

from wd_lightning.evaluation.fleet_baselines import REFERENCE
from wd_lightning.evaluation.results import Results
from wd_lightning.reports.style import styles
from wd_lightning.sim.fleet import take_off


class Scene:
    def __init__(self, results: Results) -> None:
        assert results.sample
        self.world, self.scenario = results.sample.world, results.sample.world.scenario
        self.layouts = results.sample.layouts(results.seeds[:1]).select(0)
        self.flights = {name: record.episode(0) for name, record in results.records.items()}
        best = next((name for name in ("optimum", REFERENCE, "mpc") if name in self.flights), None)
        self.drawn = [
            name for name in self.flights if name in (results.shown, *results.entrants, *results.chosen, best)
        ]
        """The policies whose routes are on the map."""
        self.styles: dict[str, dict[str, Any]] = styles(
            [*self.drawn, *(n for n in self.flights if n not in self.drawn)]
        )
        self.steps = max(len(self.flights[name].reward) for name in self.drawn)

    def users(self, step: int) -> np.ndarray:
        return self.layouts.users[min(step, len(self.layouts.users) - 1)]

    def places(self, name: str) -> np.ndarray:
        """(steps + 1, UAVs)"""
        flown = self.flights[name].place
        return np.concatenate([[take_off(self.world, self.layouts).place], flown]).reshape(len(flown) + 1, -1)

    def route_m(self, name: str) -> np.ndarray:
        """(2, steps + 1, UAVs)"""
        air, places = self.world.airspace, self.places(name)
        return np.array([air.x[places], air.y[places]]) * self.scenario.cell_m
