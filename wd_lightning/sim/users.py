"""Where the users are, through an episode."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from wd_lightning.config.scenario import Scenario, Users
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.channel.table import spots_of
from wd_lightning.sim.town import Town, by_town

USUAL_COUNT, HEXAGONAL_COUNT = 10, 7
REDRAWS = 40
"""A user who is drawn indoors is drawn again up to so many times, and is then moved to the nearest street."""


class Crowd:
    """A scenario's users: how many there are, whether they move or come and go, and how they are drawn."""

    def __init__(self, scenario: Scenario) -> None:
        self.scenario, self.settings, self.grid = scenario, scenario.users, scenario.grid_size
        self.given = self._given()
        """(1 or steps + 1, 2, users), or None where users are drawn."""
        offered = None if self.given is None else self.given.shape[-1]
        self.count = self.settings.count or offered or USUAL_COUNT
        if offered and scenario.channel.file:  # a table's spots are many more than an episode's users
            self.count = self.settings.count or min(offered, USUAL_COUNT)
        if offered and self.count > offered:
            raise UserError(f"scenario.users.count: is {self.count}, but {offered} users are given")
        self.least_cell = -0.5 if scenario.channel.file else 0.0
        """A bound on their x and y. A table's spots fill the cells, and so begin before the middle of the first."""
        self.come_and_go = self.given is not None and bool(np.isnan(self.given).any())
        self.walking = self.settings.mobility == "gauss_markov"
        tracked = self.given is not None and len(self.given) > 1
        if self.walking and tracked:
            raise UserError("scenario.users.mobility: must be still, since the file's tracks move the users")
        self.moving = self.walking or tracked

    def _given(self) -> Array:
        if self.scenario.channel.file:
            return spots_of(self.scenario)[None]
        if self.settings.file:
            from wd_lightning.formats.users import read_users

            return read_users(self.scenario).metres / self.scenario.cell_m
        if self.settings.positions_m:
            cells = np.array(self.settings.positions_m).T / self.scenario.cell_m
            outside = ((cells < 0) | (cells > self.grid)).any(axis=0)
            if outside.any():
                i = outside.argmax()
                raise UserError(
                    f"scenario.users.positions_m[{i}]: {list(self.settings.positions_m[i])} is outside "
                    f"the area, 0 to {self.scenario.side_m:g} m"
                )
            return cells[None]
        if self.settings.placement == "grid":
            count = self.settings.count or USUAL_COUNT
            side = int(np.ceil(np.sqrt(count)))
            row, column = np.divmod(np.arange(count), side)
            return self.grid * np.array([[(column + 0.5) / side, (row + 0.5) / (row[-1] + 1)]])
        if self.settings.placement == "hexagonal":
            return self._hexagonal()[None]
        return None

    def _hexagonal(self) -> Array:
        """(2, users), in cells: the points of a triangular lattice that are nearest to the middle, ring by ring."""
        count, side_m = self.settings.count or HEXAGONAL_COUNT, self.scenario.side_m
        spacing_m, rings = self.settings.spacing_m or side_m / 3, int(np.sqrt(count / 3)) + 2
        steps = np.arange(-rings, rings + 1)
        # Points are complex numbers here, x + iy. The lattice's rows run north, and 30° north of east.
        points = (1j * steps[:, None] + np.exp(1j * np.pi / 6) * steps).ravel().round(9)
        points = spacing_m * points[np.lexsort((np.angle(points), abs(points).round(6)))[:count]]
        metres = side_m / 2 + np.array([points.real, points.imag])
        if ((metres < 0) | (metres > side_m)).any():
            raise UserError(f"scenario.users.spacing_m: {count} users {spacing_m:g} m apart do not fit in the area")
        return metres / self.scenario.cell_m

    def draw(self, generators: Sequence[Generator], pinned: Array = None, towns: Array = None) -> tuple[Array, Array]:
        """One episode's users from each generator.

        Args:
            pinned: (users, 2), where they start, in cells.
            towns: (episodes,), each one's `Town`, whose buildings they keep out of; or None for each, or for all.

        Returns:
            Their x and y in cells, (1 or steps + 1, 2, users, episodes), which are NaN while one is away; and a
            standard normal value for each one's shadowing, (users, episodes), or 0 where they have none of their own.
        """
        towns = np.full(len(generators), None) if towns is None else towns
        if self.given is None:
            positions = np.array(list(map(self._place, generators, towns))).transpose(1, 2, 0)[None]
        elif self.count < self.given.shape[-1]:
            chosen = [np.sort(g.choice(self.given.shape[-1], self.count, replace=False)) for g in generators]
            positions = self.given[..., np.transpose(chosen)]
        else:
            positions = self.given[..., None]
        if pinned is not None:
            positions = pinned.T[None, ..., None]
        tracks = np.empty((self.scenario.steps + 1 if self.moving else 1, 2, self.count, len(generators)))
        tracks[:] = positions
        if towns[0] and not (self.scenario.channel.file or self.scenario.connected):  # a mast may stand on a building
            self._move_outdoors(tracks[:1] if self.walking else tracks, towns)
        if self.walking:
            tracks = self._walk(tracks[0], generators, towns)
        shadowing = np.zeros((self.count, len(generators)))
        if self.scenario.channel.shadowing and not self.scenario.shadowing_in_space:
            shadowing = np.array([g.standard_normal(self.count) for g in generators]).T
        return tracks, shadowing

    def _place(self, generator: Generator, town: Town | None) -> Array:
        """(2, users), in cells."""
        members = None
        if self.settings.placement == "clustered":
            centres = self.grid * generator.random((2, self.settings.clusters))
            members = centres[:, generator.integers(self.settings.clusters, size=self.count)]
        cells, unplaced = np.empty((2, self.count)), np.arange(self.count)
        for _ in range(REDRAWS):
            if members is None:
                cells[:, unplaced] = self.grid * generator.random((2, len(unplaced)))
            else:
                spread = self.settings.cluster_spread_m / self.scenario.cell_m
                cells[:, unplaced] = _fold(generator.normal(members[:, unplaced], spread), self.grid)
            if not town or not (unplaced := unplaced[~town.outdoors(*cells[:, unplaced] * self.scenario.cell_m)]).size:
                break
        return cells

    def _move_outdoors(self, tracks: Array, towns: Array) -> None:
        """Put each indoor position of the tracks, (moments, 2, users, episodes), just outside the nearest wall."""
        for town, episodes in by_town(towns):
            x, y = tracks[:, 0][episodes], tracks[:, 1][episodes]
            x_m, y_m = x * self.scenario.cell_m, y * self.scenario.cell_m
            if (indoors := ~town.outdoors(x_m, y_m)).any():
                x[indoors], y[indoors] = town.nearest_outdoors(x_m[indoors], y_m[indoors]) / self.scenario.cell_m
                if self.settings.file or self.settings.positions_m:
                    warnings.warn(
                        "scenario.users: some of the given positions are in buildings; "
                        "each is moved to just outside the nearest wall",
                        stacklevel=1,
                    )

    def _walk(self, start: Array, generators: Sequence[Generator], towns: Array) -> Array:
        """(steps + 1, 2, users, episodes), from the start, (2, users, episodes)."""
        speed, heading = gauss_markov(self.settings, self.scenario.steps, self.count, generators)
        stride = speed * self.scenario.step_s / self.scenario.cell_m
        strides = np.stack([stride * np.cos(heading), stride * np.sin(heading)], axis=1)
        if not towns[0]:
            # Folding a free walk into the area reflects the position, heading and mean heading at each wall.
            return _fold(np.concatenate([start[None], start + strides.cumsum(axis=0)]), self.grid)
        tracks = np.empty((len(strides) + 1, *start.shape))
        for town, episodes in by_town(towns):
            tracks[episodes] = self._walk_streets(start[episodes], strides[episodes], town)
        return tracks

    def _walk_streets(self, start: Array, strides: Array, town: Town) -> Array:
        """A user whose stride would end indoors or beyond the area stays, and turns left by a right angle for good.

        Points are complex numbers here, x + iy, so that a turn is a product.
        """
        track, turn = [start[0] + 1j * start[1]], np.ones(start.shape[1:], complex)
        for stride in strides[:, 0] + 1j * strides[:, 1]:
            there = track[-1] + turn * stride
            cells = np.array([there.real, there.imag])
            free = ((cells >= 0) & (cells <= self.grid)).all(axis=0) & town.outdoors(*cells * self.scenario.cell_m)
            track.append(np.where(free, there, track[-1]))
            turn[~free] *= 1j
        return np.stack([np.real(track), np.imag(track)], axis=1)


def gauss_markov(users: Users, steps: int, count: int, generators: Sequence[Generator]) -> tuple[Array, Array]:
    """Speeds in m/s and headings in radians, each (steps, users, episodes), stationary from the start."""
    mean_heading = np.array([g.uniform(0, 2 * np.pi, count) for g in generators]).T
    noise = np.stack([g.standard_normal((steps, 2, count)) for g in generators], axis=-1)
    # nₜ = ρ nₜ₋₁ + √(1 − ρ²) εₜ
    for step in range(1, steps):
        noise[step] = users.correlation * noise[step - 1] + np.sqrt(1 - users.correlation**2) * noise[step]
    speed = users.speed_mps + users.speed_deviation_mps * noise[:, 0]
    return speed, mean_heading + users.heading_deviation_rad * noise[:, 1]


def _fold(position: Array, side: int) -> Array:
    """Reflected at the walls until it lies from 0 to `side`."""
    return np.where((position >= 0) & (position <= side), position, side - np.abs(position % (2 * side) - side))
