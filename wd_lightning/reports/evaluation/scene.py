"""The first episode of an evaluation, as its maps, its animations and its page show it."""

from collections.abc import Iterator, Sequence
from copy import copy
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from wd_lightning.evaluation.baselines import REFERENCE
from wd_lightning.evaluation.measures import positions_in
from wd_lightning.evaluation.results import Results
from wd_lightning.reports.evaluation.coverage import has_coverage
from wd_lightning.reports.evaluation.dreamer import dreamer_in
from wd_lightning.reports.maps import draw_buildings, draw_values
from wd_lightning.reports.style import styles
from wd_lightning.reports.words import row_name, value_words
from wd_lightning.sim.flight import Flight

MOST_ROUTES = 20


class Scene:
    """The first episode of a simulated evaluation: its weather and users, and each policy's flight through it."""

    def __init__(self, results: Results) -> None:
        assert results.simulated
        self.results = results
        self.world, self.scenario = results.simulated.world, results.simulated.world.scenario
        self.drawn = results.simulated.draw(results.seeds[:1]).select(0)
        self.dreamer = dreamer_in(results)
        self.town = self.world.town_of(self.drawn)
        self.has_coverage = has_coverage(self.scenario)
        self.flights = {name: record.episode(0) for name, record in results.records.items()}
        best = next((name for name in ("optimum", REFERENCE, "mpc") if name in self.flights), None)
        self.routed = [
            name
            for name in self.flights
            if name in (results.shown, *results.policies, *results.chosen, best, "distance_only", "straight")
        ]
        """The policies whose routes are on the map."""
        self.styles: dict[str, dict[str, Any]] = styles(
            [*self.routed, *(n for n in self.flights if n not in self.routed)]
        )
        self.steps = max(len(self.flights[name].reward) for name in self.routed)

    def label(self, name: str) -> str:
        """Return a policy's name in a legend."""
        return row_name(name, {"baselines_on_lattice": self.scenario.flight.continuous})

    def other_routes_m(self) -> np.ndarray | None:
        """Return the first policy's next crossings, (2, steps + 1, episodes), if they are over this same map."""
        world, simulated, seeds = self.world, self.results.simulated, self.results.seeds[1:MOST_ROUTES]
        same_map = world.crowd.given is not None and not (world.towns.renewed or self.scenario.channel.shadowing)
        if not (simulated and seeds and self.scenario.connected and same_map):
            return None
        flown = positions_in(world, self.results.records[self.routed[0]])[:, :, 1:MOST_ROUTES, 0]
        return np.hstack([world.airspace.position_of(simulated.draw(seeds).start), flown])[:2] * self.scenario.cell_m

    @cached_property
    def most_value(self) -> float:
        """The top of the colour scale of the users' values: the most data of any, or the first policy's peak age."""
        peak_age = self.flights[self.routed[0]].measures.get("peak_age", 0)
        return float(max(np.max(self.drawn.user_values[0]), np.max(peak_age), 1e-9))

    @property
    def value_label(self) -> str:
        """Of that scale."""
        objective = self.scenario.reward.objective
        return value_words(objective) + " (Mbit)" * (objective == "collect")

    def draw_values(self, axes: Axes, flight: Flight) -> Any:
        """Colour each user by its data left or its age at a moment of a flight, and return the marks."""
        users_m = np.array([flight.users.x, flight.users.y]) * self.scenario.cell_m
        return draw_values(axes, users_m, flight.user_values[0], 0, self.most_value)

    def replay(self, name: str) -> Iterator[Flight]:
        """Fly a policy's actions again, and yield the flight as it is at the start and after each step."""
        flight = Flight(self.world, self.drawn)
        yield copy(flight)
        for action in self.flights[name].action:
            flight.advance(action)
            yield copy(flight)

    def moments(self, name: str, steps: Sequence[int] | np.ndarray) -> list[Flight]:
        """Return a policy's flight as it was after each of these steps, or at its end if that came sooner."""
        reached = np.minimum(steps, len(self.flights[name].action)).tolist()
        replayed = enumerate(islice(self.replay(name), max(reached) + 1))
        kept = {step: flight for step, flight in replayed if step in reached}
        return [kept[step] for step in reached]

    def draw_town(self, axes: Axes) -> None:
        """Draw the buildings, if there are any."""
        if self.town:
            flight = self.scenario.flight
            too_high = self.town.heights_m + (flight.clearance_m or 0.0) > flight.altitude_m
            draw_buildings(axes, self.town.footprints, too_high)

    def users(self, step: int) -> np.ndarray:
        """Return the users' x and y at a step, (2, users), in cells."""
        return self.drawn.positions[min(step, len(self.drawn.positions) - 1)]

    def _positions(self, name: str) -> np.ndarray:
        """(3, steps + 1, UAVs)"""
        start = self.world.airspace.position_of(self.drawn.start[None])
        return np.hstack([start, positions_in(self.world, self.flights[name])])

    def altitudes_m(self, name: str) -> np.ndarray:
        """Return a policy's altitudes, (steps + 1, UAVs)."""
        return self.world.airspace.altitude_at(self._positions(name)[2])

    def route_m(self, name: str) -> np.ndarray:
        """Return a policy's x and y in metres, (2, steps + 1, UAVs)."""
        return self._positions(name)[:2] * self.scenario.cell_m
