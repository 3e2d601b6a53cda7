"""The plan around the vehicle. The cost-to-go ends it, so it is that of the whole way to the goal."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wd_lightning.agent.models.belief.goal.routes import MoveCosts, spans
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import SNAP, Grid
from wd_lightning.agent.models.belief.window import BARRED, Window
from wd_lightning.agent.value_iteration import RewardMap, action_values

STEP_CHARGES = (0.0, 0.1, 0.4, 30.0)
"""Routes are found with each of these added to a step's cost. A flight takes the first that it has the time for."""
CLOSED_COST = 3000.0
"""Of a step into a closed place. All costs are in those of a usual step."""
SPARE_SHARE, SPARE_STEPS = 0.05, 1
"""A flight has the time for a route if it would still have so much left."""
REACH, MOST_MOVES = 10, 30
"""The plan ends at the goal or so many nodes away, within so many moves."""
TIE = 1e-3
"""Actions within this of the best count as equal. Rounding would pick among them otherwise in each runtime."""
TRAIL = 48
"""A flight remembers so many of its last steps."""
SURVEY_MOVES, SURVEY_DISCOUNT = 12, 0.8
"""Of the plan over what readings are worth."""
SURVEY_SIDES, WANDERING_SIDES = 3, 10
"""A training flight surveys, and makes random moves, no longer than it takes to cross the area so many times."""
DETOUR_STEPS = 2
"""What one step out of the way adds to a flight."""
DITHERS = 101


class Routes(NamedTuple):
    """What is known of the way to the goal, over a grid."""

    grid: Grid
    tables: Tensor
    """(2, charges, nodes, 3): each node's cost, its cost-to-go and its steps to go; as expected, and with optimism."""
    interest: Tensor
    """(nodes, 2): what a reading at each node is worth, and the mean of that around it. The most is 1, or else 0."""
    moves: MoveCosts
    goal: Tensor
    """(2,)"""
    radius: float
    time_limit: float
    """In steps. It is 0 while unknown, and there is then only one step charge."""
    familiar: float
    """A reading tells of the places within about this distance."""


class Around(NamedTuple):
    """The windows of n vehicles."""

    here: Tensor
    """(n,): the vehicle's node."""
    places: Tensor
    """(n, nodes, 3)"""
    shut: Tensor
    """(n, nodes): 1 outside the area, and where this flight has been refused."""
    arrived: Tensor
    """(n, nodes): 1 where the flight would end."""


class Approach:
    """It holds tables that are made from the model's weights, and is made anew when those change."""

    def __init__(self, lattice: Lattice, routes: Routes) -> None:
        self.lattice, self.routes, like = lattice, routes, lattice.effects
        self.window = Window(lattice, torch.zeros_like(routes.moves.scales))
        self.charges, self.spans = (
            like.new_tensor(STEP_CHARGES[: routes.tables.shape[1]]),
            spans(lattice, lattice.strides),
        )
        self.dither = like.new_tensor(np.random.default_rng(0).random((DITHERS, len(like))))
        self.surveys = bool(routes.interest.any())
        # Random moves must not keep a flight from its goal for ever, where episodes have no limit.
        unlimited = WANDERING_SIDES * max(lattice.nodes) if max(lattice.nodes) > 1 else np.inf
        self.wandering_steps = routes.time_limit or unlimited
        self.survey_steps = min(routes.time_limit or np.inf, SURVEY_SIDES * max(lattice.nodes))

    def _read(self, places: Tensor, table: Tensor | int) -> Tensor:
        """(..., 3): the table with this number, which broadcasts with (...), at the places, (..., 3)."""
        tables = self.routes.tables
        return self.routes.grid.read(tables.flatten(0, 2), places, table * tables.shape[2])

    def keep_time(self, own: Tensor, time: Tensor, allowed: Tensor) -> Tensor:
        """Those of the `allowed` moves, (n, vehicles, actions), that leave the time to arrive; or else the quickest."""
        if not self.routes.time_limit:
            return allowed
        there = self.lattice.coordinates(own)[:, :, None] + self.lattice.effects
        steps = (1 + self._read(there, len(self.charges) - 1)[..., 2]).masked_fill(~allowed, -BARRED)
        quickest = steps <= steps.amin(-1, keepdim=True) + SNAP
        return allowed & (_in_time(steps, time[..., None], self.routes.time_limit) | quickest)

    def harmless(self, own: Tensor, time: Tensor) -> Tensor:
        """(n, vehicles, actions): true for the moves that a training flight can make at random, and still arrive."""
        place = self.lattice.coordinates(own)[:, :, None]
        there, steps = place + self.lattice.effects, self._read(place, len(self.charges))[..., 2]
        spare = _in_time(steps + DETOUR_STEPS, time[..., None], self.wandering_steps)
        return spare & ~self._outside(there)

    def _outside(self, places: Tensor) -> Tensor:
        layout = self.lattice.layout
        room = layout.half_range[:2] + SNAP * self.lattice.strides[:2]
        return ((places[..., :2] - layout.middle[:2]).abs() > room).any(-1)

    def choose(self, own: Tensor, time: Tensor, trail: Tensor, allowed: Tensor, learning: bool) -> Tensor:
        """(n,): each vehicle's action.

        Args:
            own: (n, 2 + status).
            time: (n, 1), the number of observations so far.
            trail: (n, TRAIL, 4 + actions), as from `extended`.
            allowed: (n, actions).
            learning: if so, a flight surveys while it has the time, and then takes the optimistic route.
        """
        lattice, around = self.lattice, self._around(own, trail)
        place, first = lattice.coordinates(own)[:, None], len(self.charges) * learning
        numbers = torch.arange(len(self.charges), device=own.device)
        steps = self._read(place, first + numbers)[..., 2]
        too_slow = ~_in_time(steps, time, self.routes.time_limit) & (numbers < len(self.charges) - 1)
        chosen = (too_slow.long().cumsum(1) > numbers).sum(1, keepdim=True)
        values = self._route_values(around, place, first + chosen, self.charges[chosen])
        if learning and self.surveys:
            values = values.where(
                ~_in_time(steps[:, :1] + DETOUR_STEPS, time, self.survey_steps), self._survey(around, trail)
            )

        # A flight that comes to one place for the third time is caught, by an obstacle that no mask shows or by
        # rounding. Its choice is then dithered.
        same = ((trail[..., 1:4] - place) / lattice.strides).abs().amax(-1) < 0.4
        caught = ((trail[..., 0] * same).sum(1, keepdim=True) - 2).clamp(0, 4)
        values = (values + (4**caught - 1) * self.dither[time[:, 0].long() % DITHERS]).masked_fill(~allowed, -torch.inf)
        return values.minimum(values.amax(-1, keepdim=True) - TIE).argmax(-1)

    def _around(self, own: Tensor, trail: Tensor) -> Around:
        window, lattice, layout, radius = self.window, self.lattice, self.lattice.layout, self.routes.radius
        corner, here = window.place(own)
        places = lattice.coordinates(window.at(own, corner, window.places).flatten(1, 2))
        outside = self._outside(places).float()
        distance = (places[..., :2] - self.routes.goal).square().sum(-1).sqrt() - BARRED * outside
        # If no node lies within the radius, the nearest one stands for the goal.
        nearest = distance.amin(1, keepdim=True).minimum(lattice.strides[:2].norm())
        arrived = distance <= nearest.clamp(min=radius) + SNAP * lattice.strides[:2].min()
        shut = outside.maximum(self._refused(trail, corner, outside)) if layout.structure.mask_size else outside
        return Around(here, places, shut, arrived.float())

    def _refused(self, trail: Tensor, corner: Tensor, like: Tensor) -> Tensor:
        """(n, nodes), as `like` is: 1 at the window's nodes into which the trail's moves were all refused."""
        window, lattice = self.window, self.lattice
        cells = ((trail[:, :, None, 1:4] + lattice.effects - corner[:, None, None]) / lattice.strides).round()
        known = trail[..., :1] * (((cells >= 0) & (cells <= window.last)).all(-1) & lattice.steps.any(-1))
        nodes = (cells.long() * window.numbering).sum(-1).clamp(0, like.shape[1] - 1).flatten(1)
        tried = torch.zeros_like(like).scatter_add(1, nodes, known.flatten(1))
        allowed = torch.zeros_like(like).scatter_add(1, nodes, (known * trail[..., 4:]).flatten(1))
        return ((tried > 0) & (allowed == 0)).float()

    def _route_values(self, around: Around, place: Tensor, table: Tensor, charge: Tensor) -> Tensor:
        """(n, actions): minus the cost of the best route that begins with each action, over that of the table's."""
        window, (scales, extras) = self.window, self.routes.moves
        cost, to_go, _ = self._read(around.places, table).unbind(-1)
        entering = (cost + CLOSED_COST * around.shut)[:, window.destinations]
        costs = window.move_costs - self.spans[:, None] * (
            scales[:, None] * entering + extras[:, None] + charge[..., None]
        )
        # Only a plan that gets away from the vehicle may end at the cost-to-go, or it could wait out its moves.
        far = ((around.places - place)[..., :2] / self.lattice.strides[:2]).abs().amax(-1) > REACH - 0.5
        ends = around.arrived.maximum(far.float())
        worth = to_go.gather(1, around.here[:, None]) - to_go * (1 - around.arrived)
        ending, cut_short = ends * worth, worth - CLOSED_COST / 2
        plan = RewardMap(ending, ending, 1, window.destinations, costs, around.here, 1 - ends, cut_short)
        return action_values(plan, MOST_MOVES, 1.0)

    def _survey(self, around: Around, trail: Tensor) -> Tensor:
        """(n, actions): the worth of the readings along the best path that begins with each action."""
        window, grid = self.window, self.routes.grid
        worth, nearby = grid.read(self.routes.interest, around.places).unbind(-1)
        # The map has not yet taken in the flight's last readings.
        read = torch.cdist(around.places, trail[..., 1:4]) - BARRED * (1 - trail[:, None, :, 0])
        worth = worth * (1 - (-read.amin(-1) / self.routes.familiar).exp())
        closed = self._read(around.places, 0)[..., 0] > CLOSED_COST / 2
        worth = worth - CLOSED_COST * (around.shut + around.arrived + closed)
        costs = window.move_costs - CLOSED_COST * ~self.lattice.steps.any(1, keepdim=True)
        costs, final = costs.expand(len(worth), -1, -1), nearby / (1 - SURVEY_DISCOUNT)
        plan = RewardMap(worth, worth, 1, window.destinations, costs, around.here, None, final)
        values = action_values(plan, SURVEY_MOVES, SURVEY_DISCOUNT)
        return values / values.amax(1, keepdim=True).clamp(1e-9, 1)


def extended(trail: Tensor, place: Tensor, allowed: Tensor) -> Tensor:
    """A trail, (..., TRAIL, 4 + actions), after one more step. A row is 1, the place and the mask."""
    newest = torch.cat([torch.ones_like(place[..., :1]), place, allowed], -1)
    return torch.cat([newest[..., None, :], trail[..., :-1, :]], -2)


def _in_time(steps: Tensor, time: Tensor, limit: float) -> Tensor:
    """Whether a flight that has had so many observations can take so many more steps, and have some to spare."""
    return (1 + SPARE_SHARE) * steps + SPARE_STEPS <= limit + 1 - time
