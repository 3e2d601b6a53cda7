"""The links from vehicles to users, along which each term of the belief is asked."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from wd_lightning.agent.layout import Observation

Result = TypeVar("Result")

LEAD = 16
"""Steps between the two moments at which the planner asks for the gains."""


class Gains(NamedTuple):
    """What is believed of some links. Both have their shape."""

    mean_db: Tensor
    deviation_db: Tensor | None
    """Of each link's own part, where a term gives its `moments`."""


class Links:
    """A batch of links, of shape (n, vehicles, users, ...). Every attribute broadcasts with that shape.

    Any further axes are of places: those that a vehicle might fly to, or the steps of a run. Lengths are in the
    observation's unit, which on the UAV is a cell.

    Attributes:
        vehicle: (n, vehicles, 1, ..., 2 + status): x, y and status, such as the altitude level.
        user: (n, vehicles, users, ..., 2): x and y. A user who is away is put beneath the vehicle, and never counts.
        time: (n, 1, 1, ...): the number of the episode's observation, from 1.
        measured_db: the gains that were measured, NaN where none was, on the links that a term learns from.
        episode: (n,): the number of each step's episode, on the links that a term is fitted to.
    """

    episode: Tensor | None = None
    grid = (1, 1)
    """See `Probes.grid`."""

    def __init__(self, vehicle: Tensor, user: Tensor, time: Tensor, measured_db: Tensor | None = None) -> None:
        self.vehicle, self.user, self.time, self.measured_db = vehicle, user, time, measured_db
        self._results: dict[Callable[..., Any], Any] = {}

    @staticmethod
    def of(own: Tensor, users: Tensor, time: Tensor) -> "Links":
        """From vehicles, (n, vehicles, 2 + status), to their users, (n, vehicles, users, 2), at the times, (n, 1)."""
        vehicle = own[:, :, None]
        return Links(vehicle, torch.where(users.isnan(), vehicle[..., :2], users), time[..., None])

    @staticmethod
    def measured(seen: Observation, time: Tensor, episode: Tensor | None = None) -> "Links":
        """With their gains, from observations, (n, vehicles, ...), at the times, (n, 1)."""
        links = Links.of(seen.own, seen.users, time)
        links.measured_db, links.episode = seen.measured, episode
        return links

    @staticmethod
    def along_runs(seen: Observation, time: Tensor) -> "Links":
        """(n, vehicles, users, steps), from observations, (n, steps, vehicles, ...), and their times, (n, steps)."""
        vehicle, users = seen.own.movedim(1, 2)[:, :, None], seen.users.movedim(1, 3)
        users = torch.where(users.isnan(), vehicle[..., :2], users)
        return Links(vehicle, users, time[:, None, None], seen.measured.movedim(1, 3))

    @property
    def shape(self) -> tuple[int, ...]:
        """(n, vehicles, users, ...)"""
        return (*self.user.shape[:3], *self.vehicle.shape[3:-1])

    @cached_property
    def offset(self) -> Tensor:
        """(..., 2): from the vehicle to the user, along the ground."""
        return self.user - self.vehicle[..., :2]

    @cached_property
    def east_north(self) -> tuple[Tensor, Tensor]:
        """The two parts of `offset`. Arithmetic on them is quicker than on a last axis of two."""
        return self.user[..., 0] - self.vehicle[..., 0], self.user[..., 1] - self.vehicle[..., 1]

    @cached_property
    def squared_distance(self) -> Tensor:
        """Along the ground."""
        east, north = self.east_north
        return torch.addcmul(east * east, north, north)

    def rows(self, index: Tensor | slice) -> "Links":
        """Those at an index along the first axis, without their gains."""
        return Links(self.vehicle[index], self.user[index], self.time[index])

    def per_user(self, values: Tensor) -> Tensor:
        """A value for each flight and user, (n, users), with axes added so that it broadcasts with the links."""
        return values[:, None, :, *(None,) * (len(self.shape) - 3)]

    def once(self, compute: Callable[["Links"], Result]) -> Result:
        """`compute(self)`, kept for later calls. One step asks about the same links several times."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]


@dataclass(frozen=True, eq=False)
class Probes:
    """Places at fixed offsets from a point, each some steps ahead. A term may tabulate what it needs of them."""

    east: Tensor
    """(...): the offsets along x."""
    north: Tensor
    leads: Tensor
    """(...): in steps."""
    grid: tuple[int, int] = (1, 1)
    """The last axis runs through grids of so many places along x and along y, and along y first."""

    @staticmethod
    def at(offsets: Tensor, leads: Tensor, grid: tuple[int, int] = (1, 1)) -> "Probes":
        """`offsets` is (..., 2), and `leads` (...)."""
        return Probes(offsets[..., 0].contiguous(), offsets[..., 1].contiguous(), leads, grid)


class ProbeLinks(Links):
    """The links that a vehicle would have at each of the `probes` around the one of `origin`."""

    def __init__(self, origin: Links, probes: Probes, there: Tensor) -> None:
        """`origin` has no axes of places. `there`, (n, vehicles, ..., 2 + status), is the vehicle at each probe."""
        self.origin, self.probes, self.grid = origin, probes, probes.grid
        self._over_places = (slice(None),) * 3 + (None,) * probes.leads.ndim
        time = origin.time[self._over_places] + probes.leads
        super().__init__(there[:, :, None], origin.user[self._over_places], time)

    @cached_property
    def east_north(self) -> tuple[Tensor, Tensor]:
        east, north = self.origin.offset[self._over_places].unbind(-1)
        return east - self.probes.east, north - self.probes.north
