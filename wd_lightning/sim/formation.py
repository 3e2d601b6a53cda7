"""Where the UAVs start and land, and how they keep apart."""

from contextlib import suppress

import numpy as np
from scipy import ndimage

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.airspace import Airspace
from wd_lightning.sim.arrays import Array, leading

SPACING = 2
"""Cells from one start, or one pad, to the next."""
SPARE_STEPS = 2
"""For each UAV of a fleet, all are due at their pads so many steps early, since they may be held back on the way."""
Cell = tuple[int, int]


class Formation:
    """Each UAV's airspace. They differ only in a fleet with a landing site, where a UAV's pad is closed to the others.

    Every `place` below is (UAVs, ...).
    """

    def __init__(self, scenario: Scenario, airspace: Airspace) -> None:
        self.scenario, self.shared, self.count = scenario, airspace, scenario.fleet.count
        self.airspaces = [airspace] * self.count
        self.pads: list[Cell] = []
        """Where each UAV lands, if it must. On a picture, they have such a set of pads in each blue patch."""
        site = scenario.flight.landing
        self.on_marks = bool(site and airspace.marked[site])
        if site:
            self.pads = self._marked_pads() if self.on_marks else _cells(around(airspace.free, site, self.count))
        self.shares_site = bool(site) and self.count > 1
        if self.shares_site:
            self.airspaces = [self._airspace_around(self.pads[own :: self.count]) for own in range(self.count)]

    def _marked_pads(self) -> list[Cell]:
        """A pad for each UAV in each blue patch that has room for all."""
        patches, count = ndimage.label(self.shared.marked)
        pads = []
        for patch in (patches == number + 1 for number in range(count)):
            with suppress(UserError):
                pads += _cells(around(patch, np.argwhere(patch)[0], self.count))
        if not pads:
            raise UserError(
                f"scenario.fleet.count: no blue patch of {self.scenario.buildings.file} has room for {self.count} "
                f"UAVs, {SPACING} cells apart"
            )
        return pads

    def _airspace_around(self, pads: list[Cell]) -> Airspace:
        flight = self.scenario.flight.model_copy(update={"landing": pads[0], "start": "random"})
        others = [other for other in self.pads if other not in pads]
        scenario = self.scenario.model_copy(update={"flight": flight})
        return Airspace(scenario, others, SPARE_STEPS * self.count, pads=pads)

    def nearest_pads(self, place: Array) -> Array:
        """(2, UAVs, ...): the x and y of each UAV's own pad, or of the nearest if it has several."""
        return np.array([air.nearest_pad[:, place[own]] for own, air in enumerate(self.airspaces)]).swapaxes(0, 1)

    def starts(self, centres: Array) -> Array:
        """(UAVs, episodes): the places to start from, given the scenario's start in each episode, (episodes,)."""
        if self.count == 1:
            return centres[None]
        distinct, which = np.unique(centres, return_inverse=True)
        return np.array([self._starts_around(centre) for centre in distinct])[which].T

    def _starts_around(self, centre: int) -> list[int]:
        air, flight = self.shared, self.scenario.flight
        if self.on_marks and air.marked[air.x[centre], air.y[centre]]:
            x, y = self.nearest_pads(np.full(self.count, centre))
            return np.ravel_multi_index((x, y, 0), air.shape).tolist()
        cells = _cells(around(air.free, (air.x[centre], air.y[centre]), self.count))
        if self.pads:  # a start that is a pad goes to that pad's UAV
            spare = (cell for cell in list(cells) if cell not in self.pads)
            cells = [pad if pad in cells else next(spare) for pad in self.pads[: self.count]]
        places = np.ravel_multi_index((*np.transpose(cells), 0), air.shape)
        in_reach = all(own.can_return(at, 0, flight.full_j) for own, at in zip(self.airspaces, places, strict=True))
        if flight.start == "random" and not in_reach:
            cells = self.pads[: self.count]  # a lone UAV would get home from there, but a fleet needs more time
        return [own.start_place(at, "scenario.flight.start") for own, at in zip(self.airspaces, cells, strict=True)]

    def move(self, actions: Array, place: Array) -> tuple[Array, Array]:
        """Where actions lead, and the moves really made, once walls and zones have had their say: (UAVs, ...) each."""
        if not self.shares_site:
            return self.shared.destination[actions, place], self.shared.made[actions, place]
        each = list(zip(self.airspaces, actions, place, strict=True))
        there = [air.destination[action, at] for air, action, at in each]
        return np.array(there), np.array([air.made[action, at] for air, action, at in each])

    def destinations(self, place: Array) -> Array:
        """(actions, UAVs, ...): where each action leads."""
        each = [air.destination[:, at] for air, at in zip(self.airspaces, place, strict=True)]
        return np.array(each).swapaxes(0, 1)

    def at_home(self, place: Array) -> Array:
        """(UAVs, ...): whether each is over its pad, on the lowest level. With no landing site, any place will do."""
        return np.array([air.steps_home[place[own]] == 0 for own, air in enumerate(self.airspaces)])

    def allowed(self, place: Array, step: Array, battery_j: Array) -> Array:
        """(actions, UAVs, ...): what `Airspace.allowed` lets each do, were it alone. The arguments are (UAVs, ...)."""
        each = [air.allowed(place[own], step[own], battery_j[own]) for own, air in enumerate(self.airspaces)]
        return np.array(each).swapaxes(0, 1)

    def allowed_in_traffic(self, allowed: Array, place: Array, aloft: Array, blocked: Array = False) -> Array:
        """(actions, UAVs, ...): the moves of `allowed` that still bring home UAVs that share a landing site.

        None may move onto another that is `aloft`. One that is left with no move may take the quickest way that is
        free; and if its way home is barred by a UAV before it in number, it must give way. `blocked` has any moves
        that are open from a cell's centre, but not from where the UAV is.
        """
        masks = []
        for own, air in enumerate(self.airspaces):
            there, steps_home = air.destination[:, place[own]], air.steps_home_after(place[own])
            onto, stays = (there[:, None] == place) & aloft, there == place[own]
            taken = onto.any(axis=1) & ~stays
            if blocked is not False:
                taken |= blocked[:, own]
            gives_way = (onto[:, :own].any(axis=1) & (steps_home < air.steps_home[place[own]])).any(axis=0)
            steps_home = np.where(taken, np.inf, steps_home + 1e3 * (stays & gives_way))
            free = allowed[:, own] & ~taken
            masks.append(np.where(free.any(axis=0), free, steps_home == steps_home.min(axis=0)))
        return np.stack(masks, axis=1)


def _cells(points: Array) -> list[Cell]:
    return [(x, y) for x, y in points.tolist()]


def around(free: Array, cell: Array, count: int) -> Array:
    """(count, 2): open cells with one between them, from a cell and the nearest to it, north and south first.

    `free`, (x, y), says which cells are open.
    """
    regions, _ = ndimage.label(free)  # a UAV cannot fly between them
    cells = np.argwhere(regions == regions[tuple(cell)])
    offsets = cells - cell
    spaced = (offsets % SPACING == 0).all(1)
    cells, offsets = cells[spaced], offsets[spaced]
    if len(cells) < count:
        raise UserError(f"scenario.fleet.count: the area has room for {len(cells)} UAVs, {SPACING} cells apart")
    nearest = np.lexsort((offsets[:, 1], abs(offsets[:, 0]), (offsets**2).sum(1)))[:count]
    return cells[np.sort(nearest)]


def held_back(here: Array, wanted: Array, flying: Array) -> Array:
    """Which UAVs must stay, so that no two end in one place or swap places. All are (UAVs, ...).

    Of those who want one place, the one who stays there keeps it, and otherwise the first gets it.
    """
    ranks: Array = leading(np.arange(len(here)), here)
    rivals = flying[:, None] & flying & (ranks[:, None] != ranks)
    held = (rivals & (wanted[:, None] == here) & (here[:, None] == wanted)).any(1)
    while True:
        there: Array = np.where(held, here, wanted)
        outranked = (there == here) | (ranks < ranks[:, None])
        more = (rivals & (there[:, None] == there) & outranked).any(1) & (there != here)
        if not more.any():
            return held
        held = held | more
