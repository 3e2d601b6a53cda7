"""Where a scenario's towns come from, and what the agent is told of them."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.formats.gain_table import GainTable, read_gain_table
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.town.drawn import SURROUNDINGS, Statistics, draw_town
from wd_lightning.sim.town.painted import painted_town, picture_of
from wd_lightning.sim.town.raster import town_from_pixels
from wd_lightning.sim.town.sight import ANTENNA_M
from wd_lightning.sim.town.town import Town

if TYPE_CHECKING:
    from wd_lightning.formats.buildings import Buildings

MAX_DRAWN_BUILDINGS = 200_000
VALUES_PER_BUILDING = 100
"""A drawn building takes about as much memory as so many numbers."""
CUT_SHARE = 0.05
"""Cutting off more than this share of the roofs is warned of."""
MAP_PIXEL_M, MAX_MAP_PIXELS = 2.0, 512
"""The agent's map has pixels of about this size, but at most so many along a side."""


class Towns:
    """A scenario has no buildings, one town for all of its episodes, or a new one in each."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.settings, self.fixed = scenario, scenario.buildings, fixed_town(scenario)
        self.renewed = self.settings.present and self.fixed is None and not self.settings.file
        """Whether each episode draws a town of its own."""
        self.highest_m = scenario.flight.altitude_m - (scenario.flight.clearance_m or 0.0)
        """All episodes share one airspace, so a town that is drawn for one of them is cut off below it."""
        self.antenna_m = users_height_m(scenario) or ANTENNA_M
        """The height at which links begin."""
        self.values_per_episode = 0
        """The memory that an episode's own town takes, in numbers."""
        if self.renewed:
            self.values_per_episode = VALUES_PER_BUILDING * _drawn_count(scenario)
            self._check_renewed()

    def _check_renewed(self) -> None:
        fix = "draw one town for all episodes with scenario.buildings.seed"
        if self.settings.known != "nothing":
            raise UserError(
                f"scenario.buildings.known: a map is of one town, and each episode has a new one; set it to nothing, "
                f"or {fix}"
            )
        if self.highest_m <= 0:
            raise UserError("scenario.flight.clearance_m: leaves no room for a building under flight.altitude_m")
        # P(h > H) = exp(−H² / 2γ²)
        cut = np.exp(-0.5 * (self.highest_m / SURROUNDINGS[self.settings.surroundings or ""].height_scale_m) ** 2)
        if cut > CUT_SHARE and self.highest_m < (self.settings.highest_m or np.inf):
            warnings.warn(
                f"scenario.buildings: {cut:.0%} of the roofs are cut off at {self.highest_m:g} m, since a town that is "
                f"new in each episode stays below the UAV; to keep them and fly round them, {fix}",
                stacklevel=1,
            )

    def draw(self, generators: Sequence[Generator]) -> Array:
        """(episodes,): each one's `Town`, or None where there are no buildings."""
        if not self.renewed:
            return np.full(len(generators), self.fixed, object)
        statistics, highest_m = _statistics(self.scenario), min(self.highest_m, self.settings.highest_m or np.inf)
        return np.array([draw_town(statistics, self.scenario.side_m, g, highest_m) for g in generators])

    def known_map(self) -> Array:
        """What `Structure.buildings` holds: heights in cells, [x, y], from the first cell to the last; or None."""
        if self.fixed is None and self.scenario.channel.file and self.settings.known != "nothing":
            raise UserError(f"scenario.buildings.known: {self.scenario.channel.file} has no roofs in its heights_m")
        if self.fixed is None or self.settings.known == "nothing":
            return None
        roofs_m = _map_of(self.fixed, (self.scenario.grid_size - 1) * self.scenario.cell_m)
        if self.settings.known == "footprints":
            return np.where(roofs_m == 0, 0, np.nan)
        return np.maximum(roofs_m - users_height_m(self.scenario), 0) / self.scenario.cell_m


def users_height_m(scenario: Scenario) -> float:
    """What the agent's heights are measured from: the masts' antennas, or else the ground."""
    return scenario.masts.height_m if scenario.connected else 0.0


def fixed_town(scenario: Scenario) -> Town | None:
    """The town of all of a scenario's episodes, or None if they have no buildings or each has its own.

    It is from a picture or a file of buildings, or else from the roofs of a table of gains, or else drawn. A run's
    environments share the town for as long as its file is unchanged.
    """
    settings = scenario.buildings
    if picture := picture_of(scenario):
        return painted_town(picture, scenario)
    if settings.file:
        from wd_lightning.formats.users import buildings_of

        return _town_of(buildings_of(scenario), scenario.side_m)
    if scenario.channel.file:
        return _town_of_table(read_gain_table(scenario), scenario.side_m, scenario.cell_m)
    seed = scenario.layout_seed if settings.seed is None else settings.seed
    if settings.surroundings is None or seed is None:
        return None
    _drawn_count(scenario)
    return _seeded_town(_statistics(scenario), scenario.side_m, seed, settings.highest_m or np.inf)


def _statistics(scenario: Scenario) -> Statistics:
    usual = SURROUNDINGS[scenario.buildings.surroundings or ""]
    return usual._replace(built_share=scenario.buildings.built_share or usual.built_share)


def _drawn_count(scenario: Scenario) -> int:
    """About how many buildings a drawn town has. Too many are refused."""
    count = int(SURROUNDINGS[scenario.buildings.surroundings or ""].per_km2 * (scenario.side_m / 1000) ** 2)
    if count > MAX_DRAWN_BUILDINGS:
        raise UserError(
            f"scenario.buildings.surroundings: a town {scenario.side_m:,.0f} m across has {count:,} buildings; "
            f"the limit is {MAX_DRAWN_BUILDINGS:,}"
        )
    return count


@lru_cache(maxsize=2)
def _town_of(buildings: "Buildings", side_m: float) -> Town:
    return Town(buildings.footprints, buildings.heights_m, side_m, buildings.guessed)


@lru_cache(maxsize=2)
def _town_of_table(table: GainTable, side_m: float, cell_m: float) -> Town | None:
    if table.heights_m is None or not table.heights_m.any():
        return None
    return town_from_pixels(table.heights_m, side_m, -cell_m / 2)


@lru_cache(maxsize=2)
def _seeded_town(statistics: Statistics, side_m: float, seed: int, highest_m: float) -> Town:
    # The second number keeps the town's random numbers apart from those of an episode with the same seed.
    return draw_town(statistics, side_m, np.random.default_rng([seed, 1410]), highest_m)


@lru_cache(maxsize=2)
def _map_of(town: Town, side_m: float) -> Array:
    return town.roofs_m(side_m, int(np.clip(round(side_m / MAP_PIXEL_M), 2, MAX_MAP_PIXELS)), guessed_as_nan=True)
