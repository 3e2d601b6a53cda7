"""Where the UAV can go, what each move costs, and the way home."""

from functools import cached_property, lru_cache

import numpy as np
from scipy import ndimage

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.geofence import Geofence, closed_cells, geofence_of
from wd_lightning.sim.propulsion import energy_j
from wd_lightning.sim.town import Town, fixed_town
from wd_lightning.sim.town.painted import picture_of
from wd_lightning.structure import COMPASS

PLANAR_MOVES = COMPASS
HOVER = 0
MAX_PLACES = 2048**2
ROUNDING_J = 1e-6
"""A battery may be overdrawn by this much."""


def moves_of(scenario: Scenario) -> Array:
    """(actions, 3): each one's change of x, y and level."""
    vertical = [(0, 0, 1), (0, 0, -1)] if scenario.flight.levels > 1 else []
    return np.array([(dx, dy, 0) for dx, dy in PLANAR_MOVES] + vertical)


def goal_cell(scenario: Scenario) -> tuple[int, int] | None:
    """The cell in which an episode ends, if there is one."""
    if not (scenario.connected and scenario.flight.goal_m):
        return None
    x, y = (min(round(metres / scenario.cell_m), scenario.grid_size - 1) for metres in scenario.flight.goal_m)
    return x, y


def places_by_roofs(scenario: Scenario) -> Array:
    """(x, y, level): the places that are closed, as by a zone, by a roof which the UAV would not clear there."""
    flight, town = scenario.flight, fixed_town(scenario)
    closed = np.zeros((scenario.grid_size, scenario.grid_size, flight.levels), bool)
    if town:
        clearance_m = flight.clearance_m or 0.0
        for level, altitude_m in enumerate(flight.altitudes_m):
            closed[..., level] = closed_cells(town.in_the_way(altitude_m, clearance_m), scenario, clearance_m)
    return closed


class Airspace:
    """Tables over (action, place). A place is a flat index of (x, y, level)."""

    def __init__(
        self, scenario: Scenario, taken: Array = (), spare_steps: int = 0, closed: Array = False, pads: Array = ()
    ) -> None:
        """
        Args:
            scenario: with the grid, the levels, the zones, the buildings, the battery and the landing site.
            taken: (cells, 2), other UAVs' pads.
            spare_steps: the way home is reckoned with so many to spare.
            closed: (x, y, level), the places that are closed beside those of the scenario's zones and roofs.
            pads: (cells, 2), where this UAV of a fleet may land, in place of the scenario's site.
        """
        self.scenario, flight = scenario, scenario.flight
        self.shape = (scenario.grid_size, scenario.grid_size, flight.levels)
        if (places := scenario.grid_size**2 * flight.levels) > MAX_PLACES:
            raise UserError(f"scenario.grid_size² × flight.levels is {places:,}; the limit is {MAX_PLACES:,}")
        self.moves = moves_of(scenario)
        self.x, self.y, self.level = np.indices(self.shape).reshape(3, -1)
        self.altitude_m = np.array(flight.altitudes_m)[self.level]
        in_zones = closed_cells(geofence_of(scenario).closed, scenario, flight.clearance_m or 0.0)
        self.by_roofs = places_by_roofs(scenario)
        """(x, y, level): the places that a building closes."""
        self.open = ~(in_zones[..., None] | self.by_roofs | closed)
        self.fenced = flight.fenced or bool(in_zones.any() or self.by_roofs.any())
        """Whether zones, an allowed area or roofs close some of it."""
        self.free = self.open[..., 0]
        """(x, y): the cells that are open on the lowest level."""
        picture = picture_of(scenario)
        self.marked = self.free & (picture.marked if picture else False)
        """(x, y): those of them that are blue in a picture."""
        self.taken = np.zeros_like(self.free)
        for x, y in taken:
            self.taken[x, y] = True
        self.destination = np.empty((len(self.moves), self.x.size), np.int32)
        """Where each action leads from each place."""
        self.blocked = np.empty(self.destination.shape, bool)
        self.made = np.empty(self.destination.shape, np.int8)
        """The move really made, once walls and zones have had their say."""
        for action in range(len(self.moves)):
            self._tabulate(action)
        self.energy_j = self.energy_of(self.moves.T)
        """(moves,), as is `cost`: what a move takes from the battery, and from the reward."""
        self.cost = self.cost_of(self.moves.T, self.energy_j)
        self.charges_moves = bool(self.cost.any())
        self.constrained = self.fenced or flight.timed
        """Whether some moves can be forbidden, so that there is a mask."""
        self.most_energy_j = self._most_energy_j()
        self.sure_steps = int((self.most_energy_j <= flight.full_j).sum())
        """How many steps the battery pays for, whatever they are."""
        self.battery_binds = self.sure_steps < scenario.steps
        self.site = self._site(pads)
        """(pads,): the places at which a flight may end. None if it may end anywhere."""
        self.steps_home, self.energy_home_j = self.ways_to(self.site)
        away = self.steps_home > 0
        self.steps_home[away] += spare_steps
        self.energy_home_j[away] += spare_steps * self.energy_j.max()
        self.goal = goal_cell(scenario)
        self.steps_to_goal, _ = self.ways_to(self._goal_places())
        """(places,): by the quickest way. It is 0 everywhere if there is no goal."""
        self.starts = self._starts()

    def energy_of(self, move: Array) -> Array:
        """(...): the joules of a step that makes these changes of x, y and level, (3, ...)."""
        scenario, cells = self.scenario, np.sqrt(move[0] ** 2 + move[1] ** 2)
        return energy_j(cells * scenario.cell_m, move[2] * scenario.flight.level_m, scenario.step_s)

    def cost_of(self, move: Array, move_j: Array) -> Array:
        """(...): what such a step, which takes so many joules, takes from the reward."""
        reward = self.scenario.reward
        return reward.move_penalty * (move[0] ** 2 + move[1] ** 2) + reward.energy_price_per_kj * move_j / 1000

    def position_of(self, place: Array) -> Array:
        """(3, ...): the x, y and level of places."""
        return np.array([self.x[place], self.y[place], self.level[place]])

    def altitude_at(self, level: Array) -> Array:
        """In metres, at a level that need not be whole."""
        return self.scenario.flight.altitude_m + self.scenario.flight.level_m * level

    def _site(self, pads: Array) -> Array:
        """A landing site on one of a picture's blue cells is all of them."""
        if (landing := self.scenario.flight.landing) is None:
            return None
        self._free_place(landing, "flight.landing")
        if not len(pads):
            pads = np.argwhere(self.marked) if self.marked[landing] else [landing]
        x, y = np.transpose(pads)
        return np.ravel_multi_index((x, y, 0), self.shape)

    @cached_property
    def nearest_pad(self) -> Array:
        """(2, places): the x and y of the site's nearest cell."""
        off_site = np.ones(self.free.shape, bool)
        off_site[self.x[self.site], self.y[self.site]] = False
        return ndimage.distance_transform_edt(off_site, return_distances=False, return_indices=True)[:, self.x, self.y]

    def _goal_places(self) -> Array:
        """Any level of the goal's cell will do."""
        if self.goal is None:
            return None
        return self._free_place(self.goal, "scenario.flight.goal_m") + np.flatnonzero(self.open[self.goal])

    def _most_energy_j(self) -> Array:
        """That a flight can have used after each step. Once at the ceiling, each climb needs a descent."""
        steps, level_j = np.arange(self.scenario.steps) + 1, self.energy_j[: len(PLANAR_MOVES)].max()
        climbs = np.minimum(steps, self.shape[2] - 1)
        climb_j, descent_j = self.energy_j[len(PLANAR_MOVES) :] if self.shape[2] > 1 else (0, 0)
        return climbs * max(climb_j, level_j) + (steps - climbs) * max((climb_j + descent_j) / 2, level_j)

    def _tabulate(self, action: int) -> None:
        here = np.array([self.x, self.y, self.level])
        there = np.clip(here + self.moves[action][:, None], 0, np.array(self.shape)[:, None] - 1)
        x, y, level = there
        passable = self.open[x, y, level] & self.open[x, self.y, level] & self.open[self.x, y, level]
        self.blocked[action] = ~passable | self.taken[x, y]
        there = np.where(self.blocked[action], here, there)
        self.destination[action] = np.ravel_multi_index(tuple(there), self.shape)
        move_of = np.zeros((3, 3, 3), np.int8)
        move_of[tuple(self.moves.T)] = np.arange(len(self.moves))
        self.made[action] = move_of[tuple(there - here)]

    def _free_place(self, cell: Array, name: str) -> int:
        if self.by_roofs[(*cell, 0)]:
            raise UserError(
                f"{name}: cell {[int(v) for v in cell]} is in a building, or within flight.clearance_m of one, "
                f"at {self.scenario.flight.altitude_m:g} m"
            )
        if not self.free[tuple(cell)]:
            raise UserError(
                f"{name}: cell {[int(v) for v in cell]} is inside a no-fly zone, or in other airspace that is closed"
            )
        return int(np.ravel_multi_index((*cell, 0), self.shape))

    def ways_to(self, site: Array) -> tuple[Array, Array]:
        """Steps and joules of the quickest way to a site, (places,) each; of equally quick ways, the cheapest.

        `site` is a place, or an array of places of which any will do, or None.
        """
        if site is None:
            return np.zeros(self.x.size), np.zeros(self.x.size)
        steps, energy = np.full((2, self.x.size), np.inf)
        steps[site] = energy[site] = 0
        frontier, count = np.ravel(site), 0
        while frontier.size:
            count += 1
            neighbours = np.unique(self.destination[:, frontier])  # every move can be flown backwards
            frontier = neighbours[np.isinf(steps[neighbours])]
            onward = energy[self.destination[:, frontier]] + self.energy_j[self.made[:, frontier]]
            steps[frontier], energy[frontier] = count, onward.min(axis=0, initial=np.inf)
        return steps, energy

    def _starts(self) -> Array:
        start: Array = self.scenario.flight.start
        cells = self._cells_to_start_from()
        if start == "centre":
            middle = self.shape[0] // 2
            start = middle, middle
            if self.by_roofs[..., 0].any() and cells.any():  # the centre may be in a tower, or walled in
                open_cells = np.argwhere(cells)
                start = open_cells[np.square(open_cells - middle).sum(axis=1).argmin()]
        if not isinstance(start, str):
            return np.array([self.start_place(start, "scenario.flight.start")])
        if self.marked.any():
            cells = self.marked
        places = np.flatnonzero((self.level == 0) & cells[self.x, self.y])
        places = places[self.can_return(places, 0, self.scenario.flight.full_j)]
        if self.goal:
            places = places[(self.steps_to_goal[places] > 0) & np.isfinite(self.steps_to_goal[places])]
        if not places.size:
            raise UserError("scenario.flight: zones, roofs, the area and clearance_m leave no cell to start from")
        return places

    def _cells_to_start_from(self) -> Array:
        """(x, y): the open cells of the lowest level. Among roofs, only those of the largest region, not courtyards."""
        if not (self.by_roofs.any() and self.free.any()):
            return self.free
        regions, _ = ndimage.label(self.free)
        return regions == np.bincount(regions[self.free]).argmax()

    def start_place(self, cell: Array, name: str) -> int:
        """The place of a cell (x, y) on the lowest level, if a flight can start there. An error says `name`."""
        place, flight = self._free_place(cell, name), self.scenario.flight
        if not self.can_return(place, 0, flight.full_j):
            steps = self.steps_home[place]
            way = f"it takes {steps:.0f} steps and {self.energy_home_j[place]:.0f} J"
            raise UserError(
                f"scenario.flight.landing: cell {list(flight.landing or ())} cannot be reached from the start "
                f"{[int(v) for v in cell]}: {'no-fly zones or buildings cut it off' if np.isinf(steps) else way}"
            )
        if self.goal and not 0 < self.steps_to_goal[place] < np.inf:
            fault = "is cut off from" if self.steps_to_goal[place] else "is the cell of"
            raise UserError(f"{name}: cell {[int(v) for v in cell]} {fault} scenario.flight.goal_m")
        return place

    def can_return(self, place: Array, step: Array, battery_j: Array) -> Array:
        """Whether the quickest way home fits the time and the energy that are left. The arguments broadcast."""
        in_time = self.steps_home.take(place) <= self.scenario.steps - step
        return in_time & (self.energy_home_j.take(place) <= battery_j + ROUNDING_J)

    def places_along(self, start: int, actions: list[int]) -> Array:
        """(steps,): where the actions lead. A flight that ends early stays at its last place."""
        places = [start]
        for action in actions:
            places.append(self.destination[action, places[-1]])
        return np.pad(places, (0, self.scenario.steps - len(actions)), "edge")[1:]

    def actions_along(self, start: int, places: Array) -> list[int]:
        """The actions that lead through these places, (steps,), each a move from the last."""
        made = self.made[:, before := np.r_[start, places[:-1]]]
        return made[(self.destination[:, before] == places).argmax(axis=0), np.arange(len(places))].tolist()

    def steps_home_after(self, place: Array) -> Array:
        """(actions, ...): from where each move leads. Infinite for one that is blocked."""
        return np.where(self.blocked[:, place], np.inf, self.steps_home[self.destination[:, place]])

    def allowed(self, place: Array, step: Array, battery_j: Array) -> Array:
        """(actions, ...): moves that enter no zone, that the battery pays for, and that leave a way home."""
        there, made, blocked = self.destination.take(place, 1), self.made.take(place, 1), self.blocked.take(place, 1)
        return ~blocked & self.can_return(there, step + 1, battery_j - self.energy_j.take(made))


def airspace_of(scenario: Scenario) -> Airspace:
    """The tables are large, so a run's environments share them for as long as its files are unchanged."""
    return _airspace(scenario, geofence_of(scenario), fixed_town(scenario))


@lru_cache(maxsize=1)
def _airspace(scenario: Scenario, _geofence: Geofence, _town: Town | None) -> Airspace:
    return Airspace(scenario)
