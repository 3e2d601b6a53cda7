"""What the agent knows of the way to a declared goal."""

from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.goal.approach import (
    CLOSED_COST,
    REACH,
    STEP_CHARGES,
    TRAIL,
    Approach,
    Routes,
    extended,
)
from wd_lightning.agent.models.belief.goal.routes import Graph, MoveCosts
from wd_lightning.agent.models.belief.goal.steps import COLUMNS, RewardForm, Steps, from_signals, summary
from wd_lightning.agent.models.belief.goal.survey import interest
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import SNAP, Grid, PlaceMap
from wd_lightning.agent.records import Episodes, each

MOST_STEPS = 65_536
"""The newest real steps that are kept."""
OPTIMISM = 1.0
"""While it trains, the agent takes each place's reward to be so many deviations over the map's mean."""
LEAST_COST = 0.01
"""Of any step, in those of a usual one, so that no loop pays."""
KNOWN_ENOUGH = 0.1
"""Surveys end when the deviations along a flight's route add up to this share of its cost."""
STEADY_DRAIN = 0.8
"""A status value drains steadily if the share of the moves that take it one way, less the other way's, is this."""
LASTING_SHARE = 0.05
"""Flights differ if what they do not share lasts from step to step, with this share of the reward's variance."""


class Goal(nn.Module):
    """Call `refresh` before use, and after any change."""

    steps: Tensor
    """The packed `Steps`."""
    effects: Tensor
    """(actions, 3)"""
    scales: Tensor
    """(actions,): this, `extras` and `progress` are the `RewardForm`'s."""
    extras: Tensor
    progress: Tensor
    best_reward: Tensor
    """That a place is known to have. No place is taken to be better."""
    closed: Tensor
    """(nodes,): over the map's grid."""
    starts: Tensor
    """(n, 3): where the flights began that the map was fitted to."""
    radius: Tensor
    time_limit: Tensor
    """In steps. It is 0 while unknown."""
    plans_route: bool
    """Whether its plan flies the vehicle. Where staying aloft pays, it only keeps the time to arrive."""

    def __init__(self, layout: Layout, actions: int) -> None:
        super().__init__()
        self.layout, self.map = layout, PlaceMap()
        shapes: dict[str, tuple[int, ...]] = {
            "steps": (0, COLUMNS + actions),
            "effects": (actions, 3),
            "scales": (actions,),
            "extras": (actions,),
        }
        shapes |= {"starts": (0, 3)} | dict.fromkeys(("progress", "best_reward", "radius", "time_limit"), ())
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))
        self.register_buffer("closed", torch.zeros(1, dtype=torch.bool))
        self.trail_shape = (layout.structure.vehicles, TRAIL, 4 + actions)
        self.forget()
        self.register_load_state_dict_pre_hook(Goal._make_room)
        self.register_load_state_dict_post_hook(lambda module, _: module._find_routes())

    def _make_room(self, weights: dict[str, Tensor], prefix: str, *_: Any) -> None:
        """These sizes are known only from the weights."""
        for name in ("steps", "closed", "starts"):
            own = self.get_buffer(name)
            setattr(self, name, own.new_zeros(weights.get(prefix + name, own).shape))

    def forget(self) -> None:
        """All that belongs to the site. A flight then takes the shortest way."""
        self.map.forget()
        self.steps, self.starts, self.closed = self.steps[:0], self.starts[:0], self.closed.new_zeros(1)
        self.scales.fill_(1)
        self.extras.zero_()
        self.best_reward.zero_()
        self._find_routes()

    def refresh(self) -> None:
        """Bring the routes, which are found on the CPU, to the model's device."""
        routes, device = self.routes, self.effects.device
        grid = Grid(routes.grid.corner.to(device), routes.grid.pitch.to(device), routes.grid.shape)
        tensors = {name: getattr(routes, name) for name in ("tables", "interest", "moves", "goal")}
        self.lattice = Lattice(self.layout, self.effects)
        self.approach = Approach(
            self.lattice, routes._replace(grid=grid, **each(lambda part: part.to(device), tensors))
        )

    def _distance(self, places: Tensor) -> Tensor:
        return (places[..., :2] - places.new_tensor(self.layout.structure.goal)).norm(dim=-1)

    def _allowed(self, seen: Observation) -> Tensor:
        """(..., actions): 1 or 0."""
        if self.layout.structure.mask_size:
            return (seen.allowed > 0.5).float()
        return torch.ones_like(seen.own[..., :1]).expand(*seen.own.shape[:-1], len(self.effects))

    def extend(self, trail: Tensor, seen: Observation) -> Tensor:
        """The vehicles' trails, (n, *trail_shape), after one more observation."""
        return extended(trail, self.lattice.coordinates(seen.own), self._allowed(seen))

    def place_reward(self, own: Tensor) -> Tensor:
        """(...): the expected reward of a vehicle at an x, y and status, (..., 2 + status), before its move's part."""
        return self.map(self.lattice.coordinates(own))[0]

    def move_reward(self, before: Tensor, after: Tensor, action: Tensor) -> Tensor:
        """(...): what an action, (...), that leads from `before` to `after`, (..., 2 + status), adds to that."""
        progress = self.progress * (self._distance(before) - self._distance(after))
        return (self.scales[action] - 1) * self.place_reward(after) + self.extras[action] + progress

    def record(self, batch: Episodes) -> None:
        """Keep each run's last step, which is new. A fleet's vehicles are each given the team's reward."""
        seen = self.layout.split(batch.observation[:, -2:])
        places = self.lattice.coordinates(seen.own)
        (before, after), distances = places.unbind(1), self._distance(places).mT
        action, allowed = batch.action[:, -1].view(before.shape[:2]), self._allowed(seen)[:, 0]
        reward, terminated, number, episode = (
            part[:, -1:].expand_as(action) for part in (batch.reward, batch.terminated, batch.age + 1, batch.episode)
        )
        signals, spent = summary(seen.measured[:, 1]), self._is_spent(seen.own)
        new = Steps(before, after, distances, signals, action, reward, terminated, spent, number, episode, allowed)
        self.steps = torch.cat([self.steps, each(lambda part: part.flatten(0, 1), new).packed()])[-MOST_STEPS:].clone()

    def _is_spent(self, own: Tensor) -> Tensor:
        """(n, vehicles): `Steps.spent`, from `own`, (n, 2, vehicles, 2 + status), before and after a step."""
        before, after = self.layout.scaled(own)[..., self.lattice.axes :].unbind(1)
        way, moved = (after - before).sign(), (own[:, 1, :, :2] != own[:, 0, :, :2]).any(-1)
        # A clock or a battery drains in nearly every move, and a count of the steps in outage does not.
        steady = way * way[moved].sum(0) >= STEADY_DRAIN * moved.sum()
        return (steady & ((2 * after - before) * way > 1)).any(-1)

    def flights_differ(self) -> bool:
        """Whether a place's reward differs from flight to flight by more than noise, which one map cannot follow."""
        steps = Steps.unpacked(self.steps.to(self.effects.device))
        steps = steps.where(~steps.terminated & (steps.number != self.time_limit))
        form = RewardForm(self.scales, self.extras, float(self.progress))
        missed = steps.place_rewards(form) - self.map(steps.after)[0]
        nodes, vehicles = self.map.grid.nearest(steps.after), self.layout.structure.vehicles
        # A fleet's vehicles share one reward, which depends on where the others are.
        return vehicles == 1 and steps.lasting_share(missed, nodes) > LASTING_SHARE

    def fit(self) -> None:
        """Learn the moves, the ends, the obstacles and the rewards from the recorded steps, and find the routes."""
        device = self.effects.device
        with torch.device("cpu"):
            steps = Steps.unpacked(self.steps.cpu())
            self.effects.copy_(steps.effects())
            lattice, starts = self._lattice_on_cpu(), steps.before[steps.number == steps.number.min()]
            grid = Grid.over(lattice, self._usual_node(starts, lattice))

            arrived = steps.arrived(float(lattice.effects[:, :2].abs().max()))
            self.radius.fill_(steps.radius())
            self.time_limit.fill_(steps.time_limit(arrived))
            # An episode's last reward may hold a penalty for being late, and that of a stopped move one for the bump.
            timely = steps.number != float(self.time_limit)
            missed = (steps.after - steps.before - lattice.effects[steps.action]) / lattice.strides
            usable = timely & ~steps.terminated & (missed.abs().amax(1) < 0.5)
            if usable.any():
                crashed = steps.terminated & ~(arrived | steps.spent) & (steps.number < steps.number.max())
                self.closed = steps.closed(grid, lattice, crashed).to(device)
                self.starts = starts.to(device)
                self._fit_rewards(steps.where(usable), steps.where(arrived), grid, lattice)
        self._find_routes()

    def _lattice_on_cpu(self) -> Lattice:
        return Lattice(Layout(self.layout.structure, len(self.effects), False), self.effects.cpu())

    def _usual_node(self, starts: Tensor, lattice: Lattice) -> Tensor:
        """(3,): a place on the lattice that the flights keep to, such as a cell's centre; or else the goal."""
        offsets = (starts - starts[-1]) / lattice.strides
        on_lattice = ((offsets - offsets.round()).abs() < SNAP).float().mean(0) > 0.8
        return starts[-1].where(on_lattice, torch.cat([torch.tensor(self.layout.structure.goal), starts[-1, 2:]]))

    def _fit_rewards(self, steps: Steps, arrivals: Steps, grid: Grid, lattice: Lattice) -> None:
        form = steps.reward_form(grid, lattice)
        rewards, last = steps.place_rewards(form), arrivals.place_rewards(form)
        if len(last):
            # A bonus on arrival is taken to be what the last steps earn over those to the places nearest to them.
            nearest = torch.cdist(arrivals.after[-100:], steps.after).argmin(1)
            last = last - (last[-100:] - rewards[nearest]).mean()
        read, values = each(lambda *parts: torch.cat(parts), steps, arrivals), torch.cat([rewards, last])
        self.map.fit(read.after, values, grid, from_signals(read.signals, values))
        mean, deviation = self.map(steps.after.to(self.effects.device))
        self.best_reward.copy_((mean - deviation).max().clamp(max=float(rewards.max())))
        self.scales.copy_(form.scales)
        self.extras.copy_(form.extras)
        self.progress.fill_(form.progress)

    def _find_routes(self) -> None:
        """They follow from the saved tensors and the structure, so another goal gets its own."""
        with torch.device("cpu"):
            lattice, radius, time_limit = self._lattice_on_cpu(), float(self.radius), float(self.time_limit)
            grid = Grid.over(lattice, self.map.corner.cpu())
            places, distance = grid.places().to(self.effects.device), self._distance(grid.places())
            mean, deviation = (part.cpu() for part in self.map(places))
            objective = self.layout.structure.objective
            self.plans_route = objective == "connected" or (
                not objective and float(mean.mean() + self.extras.mean()) <= 0
            )

            # A place costs what its reward falls short of the best, in the cost of a usual step.
            best, scales, moving = float(self.best_reward), self.scales.cpu().clone(), lattice.steps.any(1)
            extras = -(scales * best + self.extras.cpu())
            usual = float((best - mean).clamp(min=0).mean() + extras.clamp(min=0).mean()) or 1.0
            costs = (best - mean) / usual + CLOSED_COST * self.closed[self.map.grid.nearest(places)].cpu()
            extras = extras / usual + (LEAST_COST - extras.where(moving, torch.inf).min() / usual).clamp(min=0)
            moves = MoveCosts(scales, extras.where(moving, CLOSED_COST))

            ends = distance <= distance.min().clamp(min=radius) + SNAP * lattice.strides[:2].min()
            graph, deviations = Graph(grid, lattice, moves, ends), deviation / usual
            tables = [
                torch.cat([believed[:, None], graph.to_go(believed, charge)], 1)
                for believed in (costs.clamp(min=0), (costs - OPTIMISM * deviations).clamp(min=0))
                for charge in (STEP_CHARGES if time_limit else STEP_CHARGES[:1])
            ]
            self.routes = Routes(
                grid,
                torch.stack(tables).unflatten(0, (2, -1)),
                self._interest(graph, grid, costs, deviations, tables[0][:, 1]),
                moves,
                torch.tensor(self.layout.structure.goal),
                radius,
                time_limit,
                max(self.map.fine_length, 1) * float(grid.pitch[:2].min()) / 2,
            )

    def _interest(self, graph: Graph, grid: Grid, costs: Tensor, deviations: Tensor, to_go: Tensor) -> Tensor:
        """(nodes, 2), as `Routes` has it."""
        starts, nothing = self.starts.cpu(), torch.zeros(len(costs), 2)
        if not len(starts):
            return nothing
        worth = interest(graph, grid, costs, deviations, starts, np.random.default_rng(len(starts)))
        if worth.sum() <= KNOWN_ENOUGH * to_go[grid.nearest(starts)].mean():
            return nothing
        nearby = gaussian_filter(worth.view(grid.shape).numpy(), (REACH / 2, REACH / 2, 0))
        return torch.stack([worth, torch.from_numpy(nearby).flatten()], 1) / worth.max()
