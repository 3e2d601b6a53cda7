"""What the agent knows of the way to a declared goal, and its plan along it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.goal.routes import costs_to_go
from wd_lightning.agent.models.belief.goal.steps import RewardForm, Steps
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import SNAP, Grid, PlaceMap
from wd_lightning.agent.models.belief.window import BARRED, Window
from wd_lightning.agent.records import Episodes, each
from wd_lightning.agent.value_iteration import RewardMap, action_values

MOST_STEPS = 65_536
"""The newest real steps that are kept."""
OPTIMISM = 1.0
"""While it trains, the agent takes each place's reward to be so many deviations over the map's mean."""
HASTES = (0.0, 0.1, 0.4, 30.0)
"""Routes are found with each of these added to a step's cost. A flight takes the first that it has the time for."""
LEAST_COST, CLOSED_COST = 0.01, 3000.0
"""Of any step, so that no loop pays; and of one into a closed place. All costs are in those of a usual step."""
SPARE_SHARE, SPARE_STEPS = 0.05, 1
"""A flight has the time for a route if it would still have so much left."""
REACH, MOST_MOVES = 10, 30
"""The plan around the vehicle ends at the goal or so many nodes away, within so many moves."""
TIE = 1e-3
TRAIL = 48
"""A flight remembers so many of its last steps."""


class Goal(nn.Module):
    """Call `refresh` before use, and after a change of device."""

    steps: Tensor
    """The packed `Steps`."""
    effects: Tensor
    """(actions, 3)"""
    scales: Tensor
    """(actions,): this and `extras` are the `RewardForm`'s."""
    extras: Tensor
    best_reward: Tensor
    """That a place is known to have. No place is taken to be better."""
    closed: Tensor
    """(nodes,): over the map's grid."""
    radius: Tensor
    time_limit: Tensor
    """In steps. It is 0 while unknown."""
    place: Tensor
    """(2,): the goal's x and y."""
    tables: Tensor
    """(2 × HASTES × nodes, 3): each node's cost, cost-to-go and steps to go. The second half is optimistic."""

    def __init__(self, layout: Layout, actions: int) -> None:
        super().__init__()
        self.layout, self.map = layout, PlaceMap()
        shapes = {"steps": (0, 13 + actions), "effects": (actions, 3), "scales": (actions,), "extras": (actions,)}
        for name, shape in (shapes | {"best_reward": (), "radius": (), "time_limit": ()}).items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("closed", torch.zeros(1, dtype=torch.bool))
        dither = np.random.default_rng(0).random((101, actions), np.float32)
        self.register_buffer("dither", torch.tensor(dither), persistent=False)
        self.register_buffer("place", torch.tensor(layout.structure.goal), persistent=False)
        for name in ("tables", "corner", "pitch", "move_scales", "move_extras"):
            self.register_buffer(name, torch.zeros(()), persistent=False)
        self.trail_shape = (layout.structure.vehicles, TRAIL, 4 + actions)
        self.forget()
        self.register_load_state_dict_pre_hook(Goal._make_room)
        self.register_load_state_dict_post_hook(lambda module, _: module._find_routes())

    def _make_room(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """These sizes are known only from the weights."""
        for name in ("steps", "closed"):
            own = self.get_buffer(name)
            setattr(self, name, own.new_zeros(weights.get(prefix + name, own).shape))

    def forget(self) -> None:
        """All that belongs to the site. A flight then takes the shortest way."""
        self.map.forget()
        self.steps, self.closed = self.steps[:0], self.closed.new_zeros(1)
        self.scales.fill_(1)
        self.extras.zero_()
        self.best_reward.zero_()
        self._find_routes()

    def refresh(self) -> None:
        self.lattice = Lattice(self.layout, self.effects)
        self.window = Window(self.lattice, torch.zeros_like(self.scales), sharp=True)

    def _distance(self, places: Tensor) -> Tensor:
        return (places[..., :2] - self.place).square().sum(-1).sqrt()

    # Learning.

    def record(self, batch: Episodes) -> None:
        """Keep each run's last step, which is new. A fleet's vehicles are each given the team's reward."""
        seen = self.layout.split(batch.observation[:, -2:])
        before, after = self.lattice.coordinates(seen.own).unbind(1)
        parts = batch.reward, batch.terminated, batch.age + 1, batch.episode
        shared = [part[:, -1:].expand(before.shape[:2]) for part in parts]
        new = Steps._make(
            (
                before,
                after,
                torch.stack([self._distance(before), self._distance(after)], -1),
                batch.action[:, -1].view(before.shape[:2]),
                *shared,
                self._allowed(seen)[:, 0],
            )
        )
        self.steps = torch.cat([self.steps, each(lambda part: part.flatten(0, 1), new).packed()])[-MOST_STEPS:].clone()

    def _allowed(self, seen: Observation) -> Tensor:
        """(..., actions): 1 or 0."""
        if self.layout.structure.mask_size:
            return (seen.allowed > 0.5).float()
        return torch.ones_like(seen.own[..., :1]).expand(*seen.own.shape[:-1], len(self.effects))

    def fit(self) -> None:
        """Learn the moves, the ends, the obstacles and the rewards from the recorded steps, and find the routes."""
        with torch.device("cpu"):
            steps = Steps.unpacked(self.steps.cpu())
            self.effects.copy_(steps.effects())
            lattice = self._lattice_on_cpu()
            grid = Grid.over(lattice, self._usual_node(steps, lattice))

            arrived = steps.arrived(float(lattice.effects[:, :2].abs().max()))
            self.radius.fill_(steps.radius())
            self.time_limit.fill_(steps.time_limit(arrived))
            # An episode's last reward may hold a penalty for being late, and that of a stopped move one for the bump.
            timely = steps.number != float(self.time_limit)
            missed = (steps.after - steps.before - lattice.effects[steps.action]) / lattice.strides
            usable = timely & ~steps.terminated & (missed.abs().amax(1) < 0.5)
            if usable.any():
                self.closed = steps.closed(grid, lattice, steps.terminated & timely & ~arrived).to(self.closed.device)
                self._fit_rewards(steps.where(usable), steps.where(arrived), grid, lattice)
        self._find_routes()

    def _lattice_on_cpu(self) -> Lattice:
        return Lattice(Layout(self.layout.structure, len(self.effects), False), self.effects.cpu())

    def _usual_node(self, steps: Steps, lattice: Lattice) -> Tensor:
        """(3,): a place on the lattice that the flights keep to, such as a cell's centre; or else the goal."""
        goal = torch.cat([self.place.cpu(), steps.after[-1, 2:]])
        starts = steps.before[steps.number == 1] if (steps.number == 1).any() else steps.before[:1]
        offsets = (starts - starts[-1]) / lattice.strides
        on_lattice = ((offsets - offsets.round()).abs() < SNAP).float().mean(0) > 0.8
        return starts[-1].where(on_lattice, goal)

    def _fit_rewards(self, steps: Steps, arrivals: Steps, grid: Grid, lattice: Lattice) -> None:
        form: RewardForm = steps.reward_form(grid, lattice)
        rewards, last = steps.place_rewards(form), arrivals.place_rewards(form)
        if len(last):
            # A bonus on arrival is taken to be what the last steps earn over those to the places nearest to them.
            nearest = torch.cdist(arrivals.after[-100:], steps.after).argmin(1)
            last = last - (last[-100:] - rewards[nearest]).mean()
        self.map.fit(torch.cat([steps.after, arrivals.after]), torch.cat([rewards, last]), grid)
        mean, deviation = self.map(steps.after.to(self.place.device))
        self.best_reward.copy_((mean - deviation).max().clamp(max=float(rewards.max())))
        self.scales.copy_(form.scales)
        self.extras.copy_(form.extras)

    def _find_routes(self) -> None:
        """Make the `tables`. They follow from the saved tensors and the goal, so another goal gets its own."""
        device = self.place.device
        with torch.device("cpu"):
            lattice = self._lattice_on_cpu()
            grid = Grid.over(lattice, self.map.corner.cpu())
            places = grid.places().to(device)
            mean, deviation = (part.cpu() for part in self.map(places))
            closed, distance = self.closed[self.map.grid.nearest(places)].cpu(), self._distance(places).cpu()
            ends = distance <= distance.min().clamp(min=float(self.radius)) + SNAP * lattice.strides[:2].min()

            # A step costs scale × (the best place's reward − this place's) + extra, in the cost of a usual step.
            best, scales = float(self.best_reward), self.scales.cpu()
            shortfalls = [(best - mean - optimism * deviation).clamp(min=0) for optimism in (0, OPTIMISM)]
            extras, moving = -(scales * best + self.extras.cpu()), lattice.steps.any(1)
            usual = float(shortfalls[0].mean() + extras.clamp(min=0).mean()) or 1.0
            extras = extras / usual + (LEAST_COST - extras.where(moving, torch.inf).min() / usual).clamp(min=0)

            # An edge of the grid may be shorter or longer than a move, as where diagonals are no longer than others.
            spans = (lattice.steps * grid.pitch).norm(dim=1) / lattice.effects.norm(dim=1).clamp(min=1e-12)
            distinct = {tuple(lattice.steps[action].tolist()): action for action in moving.nonzero()[:, 0].tolist()}
            moves, tables = torch.tensor(list(distinct.values()), dtype=torch.long), []
            for shortfall in shortfalls:
                here = shortfall / usual + CLOSED_COST * closed
                for haste in HASTES if self.time_limit else HASTES[:1]:
                    costs = spans[:, None] * (scales[:, None] * here + extras[:, None] + haste)
                    to_go = costs_to_go(grid, lattice.steps[moves], costs[moves], spans[moves], ends)
                    tables.append(torch.cat([here[:, None], to_go], 1))
        self.tables, self.shape, self.hastes = torch.cat(tables).to(device), grid.shape, len(tables) // 2
        self.corner, self.pitch = grid.corner.to(device), grid.pitch.to(device)
        self.move_scales, self.move_extras = scales.to(device), extras.where(moving, CLOSED_COST).to(device)
        objective = self.layout.structure.objective
        self.leads = objective == "connected" or (objective is None and float(mean.mean() + self.extras.mean()) <= 0)
        """Whether its plan flies the vehicle. Where staying aloft pays, it only keeps the time to arrive."""

    # Acting.

    def _read(self, places: Tensor, table: Tensor | int) -> Tensor:
        """(..., 3): the table with this number, which broadcasts with (...), at the places, (..., 3)."""
        nodes = len(self.tables) // (2 * self.hastes)
        return Grid(self.corner, self.pitch, self.shape).read(self.tables, places, table * nodes)

    def _in_time(self, steps: Tensor, time: Tensor) -> Tensor:
        """Whether so many steps can be spared after so many observations."""
        return (1 + SPARE_SHARE) * steps + SPARE_STEPS <= self.time_limit + 1 - time

    def keep_time(self, own: Tensor, time: Tensor, allowed: Tensor) -> Tensor:
        """Those of the `allowed` moves, (n, vehicles, actions), that leave the time to arrive; or else the quickest."""
        if self.hastes == 1:
            return allowed
        steps = 1 + self._read(self.lattice.coordinates(own)[:, :, None] + self.effects, self.hastes - 1)[..., 2]
        steps = steps.masked_fill(~allowed, -BARRED)
        return allowed & (self._in_time(steps, time[..., None]) | (steps <= steps.amin(-1, keepdim=True) + SNAP))

    def extend(self, trail: Tensor, seen: Observation) -> Tensor:
        """A flight's trail, (n, *trail_shape), after one more observation. A row is 1, the place and the mask."""
        place = self.lattice.coordinates(seen.own)
        newest = torch.cat([torch.ones_like(place[..., :1]), place, self._allowed(seen)], -1)
        return torch.cat([newest[:, :, None], trail[:, :, :-1]], 2)

    def action_values(self, own: Tensor, time: Tensor, trail: Tensor | None, exploring: bool) -> Tensor:
        """(n × vehicles, actions): minus the cost of the best route that begins with each action.

        Near the vehicle the route is found anew, round the places that this flight has been refused. The
        cost-to-go ends it.

        Args:
            own: (n, vehicles, 2 + status).
            time: (n, 1), the number of observations so far.
            trail: as from `extend`, or None in a dream.
            exploring: whether to be optimistic.
        """
        window, lattice = self.window, self.lattice
        trail = own.new_zeros(own.shape[0], *self.trail_shape) if trail is None else trail
        time, own, trail = time.expand(own.shape[:2]).reshape(-1, 1), own.flatten(0, 1), trail.flatten(0, 1)
        place, first = lattice.coordinates(own)[:, None], self.hastes * exploring
        slow = ~self._in_time(self._read(place, first + torch.arange(self.hastes, device=own.device))[..., 2], time)
        choice = (slow.long().cumsum(1) > torch.arange(self.hastes, device=own.device)).sum(1, keepdim=True)
        choice = choice.clamp(max=self.hastes - 1)

        corner, here = window.place(own)
        nodes = lattice.coordinates(window.at(own, corner, window.places).flatten(1, 2))
        cost, to_go, _ = self._read(nodes, first + choice).unbind(-1)
        room = self.layout.half_range[:2] + SNAP * lattice.strides[:2]
        outside = ((nodes[..., :2] - self.layout.middle[:2]).abs() > room).any(-1)
        cost = cost + CLOSED_COST * (outside.float() + self._refused(trail, corner, cost))
        haste = own.new_tensor(HASTES)[choice][..., None]
        costs = self.move_scales[:, None] * cost[:, window.destinations] + self.move_extras[:, None] + haste
        # The window's moves are whole strides, which a real one may not be.
        spans = (lattice.steps * lattice.strides).norm(dim=1) / self.effects.norm(dim=1).clamp(min=1e-12)
        costs = window.move_costs - spans.where(spans > 0, 1.0)[:, None] * costs

        distance = self._distance(nodes) - BARRED * outside.float()
        far = ((nodes - place)[..., :2] / lattice.strides[:2]).abs().amax(-1) > REACH - 0.5
        arrived = distance <= distance.amin(1, keepdim=True).maximum(self.radius) + SNAP * lattice.strides[:2].min()
        ends = (far | (arrived & (distance < self.radius + lattice.strides[:2].norm()))).float()
        worth = to_go.gather(1, here[:, None]) - to_go * (1 - (ends * ~far))
        rewards = RewardMap(
            ends * worth, ends * worth, 1, window.destinations, costs, here, 1 - ends, worth - CLOSED_COST / 2
        )

        # A flight that comes to one place for the third time is caught, by an obstacle that no mask shows or by
        # rounding. Its choice is then dithered.
        same = ((trail[..., 1:4] - place) / lattice.strides).abs().amax(-1) < 0.4
        caught = ((trail[..., 0] * same).sum(1, keepdim=True) - 2).clamp(0, 4)
        dither = self.get_buffer("dither")
        return action_values(rewards, MOST_MOVES, 1.0) + (4**caught - 1) * dither[time[:, 0].long() % len(dither)]

    def _refused(self, trail: Tensor, corner: Tensor, like: Tensor) -> Tensor:
        """(n, nodes), as `like` is: 1 at the window's nodes into which the trail's moves were all refused."""
        window, lattice = self.window, self.lattice
        if not self.layout.structure.mask_size:
            return torch.zeros_like(like)
        cells = ((trail[:, :, None, 1:4] + self.effects - corner[:, None, None]) / lattice.strides).round()
        known = trail[..., :1] * (((cells >= 0) & (cells <= window.last)).all(-1) & lattice.steps.any(-1))
        nodes = (cells.long() * window.numbering).sum(-1).clamp(0, like.shape[1] - 1).flatten(1)
        tried = torch.zeros_like(like).scatter_add(1, nodes, known.flatten(1))
        allowed = torch.zeros_like(like).scatter_add(1, nodes, (known * trail[..., 4:]).flatten(1))
        return ((tried > 0) & (allowed == 0)).float()


def first_best(values: Tensor) -> Tensor:
    """(n,): the first action within TIE of the best, (n, actions). Rounding would pick otherwise in each runtime."""
    return values.minimum(values.amax(-1, keepdim=True) - TIE).argmax(-1)
