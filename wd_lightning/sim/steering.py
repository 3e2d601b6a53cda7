"""Flight by velocities: where one leads from a real position, and the mask there.

A position is (3, UAVs, ...): x and y in cells, and the level, all real. It lies in the place of the nearest cell, on
the level at or below it. Pads, the goal and the other UAVs are met by places, just as on the lattice.
"""

import numpy as np

from wd_lightning.errors import UserError
from wd_lightning.sim.airspace import HOVER, PLANAR_MOVES
from wd_lightning.sim.arrays import Array, leading
from wd_lightning.sim.formation import Formation


class Steering:
    """The rules of the lattice, extended to all positions. From a cell's centre, a whole move is that of `Airspace`."""

    def __init__(self, formation: Formation) -> None:
        self.formation, self.air, scenario = formation, formation.shared, formation.scenario
        self.axes = 3 if scenario.flight.levels > 1 else 2
        """Of a velocity: east and north, and with levels up."""
        self.last = np.array(self.air.shape) - 1
        self.margin = min((scenario.flight.clearance_m or 0.0) / scenario.cell_m, 0.5) if self.air.fenced else 0.0
        """Cells to keep from a closed cell's square. On the lattice, half a cell of the clearance comes for free."""
        if self.air.fenced:
            self.closed_sums = np.pad(~self.air.open, ((1, 0), (1, 0), (0, 0))).cumsum(0).cumsum(1)
            """[x, y, level]: how many cells are closed west of x and south of y."""

    @property
    def most_energy_j(self) -> float:
        """That an episode can take. Unlike a move, a velocity may climb at full speed."""
        steps, level_j = self.air.scenario.steps, self.air.energy_j[: len(PLANAR_MOVES)]
        climbed = min(steps, (steps + self.last[2]) / 2) if self.axes == 3 else 0
        return steps * level_j.max() + self.air.energy_of((0, 0, climbed)) - level_j[HOVER]

    def velocities(self, actions: Array) -> Array:
        """(3, UAVs, ...), in cells and levels a step, from actions, (..., UAVs, axes). They are clipped to ±1."""
        if not np.isfinite(actions).all():
            raise UserError(f"action: a velocity should be finite, and has {actions[~np.isfinite(actions)][0]}")
        velocity = np.zeros((3, *actions.shape[-2::-1]))
        velocity[: self.axes] = actions.T.clip(-1, 1).astype(np.float32)  # as a record holds them, so replays agree
        return velocity

    def whole_moves(self, actions: Array) -> Array:
        """(..., axes): the velocities of the moves with these numbers."""
        return self.air.moves[actions, : self.axes].astype(np.float32)

    def place_of(self, position: Array) -> Array:
        """(UAVs, ...)"""
        return np.ravel_multi_index((*_cell(position[:2]), position[2].astype(int)), self.air.shape)

    def move(self, position: Array, velocity: Array) -> tuple[Array, Array]:
        """Where velocities lead, (3, UAVs, ...), and whether each is blocked, (UAVs, ...).

        A UAV slides along the area's walls, its floor and its ceiling. One that is blocked stays where it is.
        """
        there = position + velocity
        there = np.minimum(np.maximum(there, 0), leading(self.last, there))
        blocked = self._meets_closed(position, there) if self.air.fenced else np.zeros(there.shape[1:], bool)
        if self.formation.shares_site:
            for own, air in enumerate(self.formation.airspaces):
                blocked[own] |= air.taken[tuple(_cell(there[:2, own]))]
        return np.where(blocked, position, there), blocked

    def _meets_closed(self, here: Array, there: Array) -> Array:
        """Whether a closed cell lies in the box around a move and its margin, so that no corner can be cut.

        What a roof closes on one level it closes on those below, so the lowest level of the move decides.
        """
        low, high = np.minimum(here, there), np.maximum(here, there)
        west, south = _cell(low[:2] - self.margin)
        east, north = 1 + np.maximum(_cell(high[:2]), -_cell(-high[:2] - self.margin))  # to touch a square is allowed
        sums, level = self.closed_sums, low[2].astype(int)
        return sums[east, north, level] + sums[west, south, level] > sums[west, north, level] + sums[east, south, level]

    def allowed(self, position: Array, step: Array, battery_j: Array) -> tuple[Array, Array]:
        """Of the whole moves from a position, (actions, UAVs, ...) each: those that `Airspace.allowed` would allow,
        and those that are blocked. `step` and `battery_j` are (UAVs, ...)."""
        here = position[:, :, None]
        moves = self.air.moves.T.reshape(3, 1, -1, *[1] * (position.ndim - 2))
        there, blocked = self.move(here, moves)
        place = self.place_of(there)
        spare_steps, spare_j = self._spare(there, place)
        step = step[:, None] + 1 + spare_steps
        battery_j = battery_j[:, None] - self.air.energy_of(there - here) - spare_j
        each = [air.can_return(place[i], step[i], battery_j[i]) for i, air in enumerate(self.formation.airspaces)]
        return (np.array(each) & ~blocked).swapaxes(0, 1), blocked.swapaxes(0, 1)

    def _spare(self, position: Array, place: Array) -> tuple[Array, Array]:
        """The steps and joules that the way home from a position may take beyond that from its cell's centre."""
        off_centre = (position[:2] % 1 != 0).sum(axis=0) * ~self.formation.at_home(place)
        level_j = self.air.energy_j[: len(PLANAR_MOVES)]
        if self.margin:  # a step to the centre, since a gap may be too narrow elsewhere
            return off_centre > 0, (off_centre > 0) * level_j.max()
        return 0, off_centre * np.ptp(level_j)  # on each axis, a wall may cut one move short


def _cell(coordinate: Array) -> Array:
    """The nearest. Unlike `np.rint` it breaks all ties one way, so that a whole move always leads one cell on."""
    return np.floor(coordinate + 0.5).astype(int)
