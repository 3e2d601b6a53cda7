"""What a belief promises away from the vehicle: along each heading for Q, and over a window for the planner."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.gains import GainModel, States
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import LEAD, Links, ProbeLinks, Probes
from wd_lightning.agent.models.belief.rewards.base import RewardModel
from wd_lightning.agent.models.belief.rewards.serving import Teammates
from wd_lightning.agent.models.belief.termination import Termination
from wd_lightning.agent.models.belief.window import Window
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.value_iteration import RewardMap

RANGES = (1, 3, 6, 11, 18, 28)
"""Q sees the expected reward after holding each action for these numbers of steps."""
DOUBT_RANGE = 2
"""At the one of those with this index, it also sees the reward's deviation."""
STAY_STEPS = 7
"""The model's own estimate of an action's worth is the next move's gain in reward, kept for this many steps."""
FADING_CROSSINGS = 2
"""A plan's optimism fades once the time left would no longer take the vehicle across the area so many times."""
EARLY_STEPS = 15
"""Q is told whether the episode is in about its first this many steps, when little is known."""


class Belief(NamedTuple):
    """What is believed in n flights."""

    time: Tensor
    """(n, 1): the number of observations taken in."""
    terms: States
    reward_here: Tensor
    """(n, vehicles): the expected reward of staying, before the cost of a move."""
    teammates: Teammates | None


class ActionFeatures(NamedTuple):
    """Q's input for one action. Each is (n, vehicles, actions, 1) or as noted, and about 1 in size."""

    estimate: Tensor
    """Of the action's worth, in the reward's deviation. Q adds its own correction to this."""
    reward_changes: Tensor
    """(n, vehicles, actions, RANGES): after holding the action for each of those numbers of steps."""
    term_deviation: Tensor
    """This, `term_change` and `term_here` are from the `TermFeatures`."""
    term_change: Tensor
    inside: Tensor
    """The share of the RANGES that stay in the area."""
    move_length: Tensor
    move_cost: Tensor
    term_here: Tensor
    earliness: Tensor
    """It falls from 1 as the episode goes on."""


FEATURES = len(ActionFeatures._fields) - 1 + len(RANGES)
"""For each action."""


class Lookahead:
    """It holds tables that are made from the model's weights, and is made anew when those change."""

    def __init__(
        self,
        gains: GainModel,
        reward: RewardModel,
        zones: Zones,
        termination: Termination,
        lattice: Lattice,
        reward_deviation: Tensor,
        optimism: float,
    ) -> None:
        self.optimism, self.episode_steps = optimism, termination.longest
        self.fading_steps = FADING_CROSSINGS * max(lattice.nodes[:2])
        self.gains, self.reward, self.zones, self.lattice = gains, reward, zones, lattice
        # A mask is the environment's word on what is safe. Without one, early ends must be steered clear of, or for.
        self.termination = termination if termination.early_ends and not zones.declared else None
        effects, moves = lattice.effects, lattice.steps.float()
        costs, self.reward_deviation = reward.cost(moves), reward_deviation
        self.costs, self.lengths = costs[:, None] / reward_deviation, moves[:, :2].norm(dim=-1, keepdim=True)

        ranges = effects.new_tensor(RANGES)
        self.displacements = F.pad((effects[:, None] * ranges[:, None]).flatten(0, 1), (0, 0, 0, 1))
        """(actions × RANGES + 1, 2 + status). The last stays put."""
        self.rays = Probes.at(self.displacements[:, :2], F.pad(ranges.repeat(len(moves)), (0, 1)))
        self.range_scales = 8 * ranges**-0.7  # changes grow less than in proportion, and this brings them to about 1

        self.window = Window(lattice, costs, gains.sharp or reward.sharp)
        leads = effects.new_tensor([1, 1 + LEAD] if gains.drifts else [1])
        self.knot_offsets = self.window.knots.repeat(len(leads), 1)
        """Each of the window's knots after the next move, and then, if gains drift, each LEAD moves after that."""
        leads = leads.repeat_interleave(len(self.window.knots))
        self.knots = Probes.at(self.knot_offsets[None], leads[None], self.window.grid)  # with an axis for levels

    def features(self, seen: Observation, belief: Belief) -> Tensor:
        """(n, vehicles, actions, FEATURES). All is relative to the vehicle, and to the reward where it is."""
        here, there = Links.of(seen.own, seen.users, belief.time), seen.own[:, :, None] + self.displacements
        rewards, deviations = self._rewards(ProbeLinks(here, self.rays, there), seen, belief)
        inside = self.lattice.contains(there[:, :, :-1]).float().unflatten(-1, (-1, len(RANGES)))
        changes = ((rewards[..., :-1] - rewards[..., -1:]) / self.reward_deviation).view_as(inside) * inside

        estimate = STAY_STEPS * changes[..., :1] + self.costs
        if self.termination:
            ending = self._value_of_ending(seen.own[:, :, None] + self.lattice.effects, belief, 1 - 1 / STAY_STEPS)
            estimate = estimate + ending[..., None] / self.reward_deviation
        told = self.gains.features(here, belief.terms)
        if deviations is not None:
            ahead = deviations[..., :-1].view_as(inside)[..., DOUBT_RANGE] / self.reward_deviation
            told = told._replace(change_variance=told.change_variance + ahead.square())
        features = ActionFeatures(
            estimate=estimate,
            reward_changes=(changes * self.range_scales).asinh(),
            term_deviation=2 * (told.change_variance[..., None] + 1e-8).sqrt(),
            term_change=(2 * told.change[..., None]).asinh(),
            inside=inside.mean(-1, keepdim=True),
            move_length=self.lengths,
            move_cost=10 * self.costs,
            term_here=told.here[..., None],
            earliness=(-belief.time[..., None, None] / EARLY_STEPS).exp(),
        )
        return torch.cat([part.expand(*estimate.shape[:-1], -1) for part in features], -1)

    def reward_map(
        self, seen: Observation, belief: Belief, gamma: float, refused_at: Callable[[Tensor], Tensor] | None = None
    ) -> RewardMap:
        """Over the window around each vehicle, relative to the reward where it is. It has a row for each vehicle.

        `refused_at` gives 1 for the positions, (n, vehicles, places, 2), that this flight has found closed.
        """
        window = self.window
        corner, here = window.place(seen.own)
        first = corner + window.to_knots[here]
        origin = Links.of(torch.cat([first[..., :2], seen.own[..., 2:]], -1), seen.users, belief.time)
        links = ProbeLinks(origin, self.knots, window.at(seen.own, first, self.knot_offsets))
        rewards, deviations = self._rewards(links, seen, belief)
        if deviations is not None:
            # A doubtful place may turn out better, which is worth the more the longer there is left to stay there.
            time_left = ((self.episode_steps - belief.time) / self.fading_steps).clamp(0, 1)
            rewards = rewards + self.optimism * time_left[..., None, None] * deviations
        at_knots = (rewards - belief.reward_here[..., None, None]).split(len(window.knots), -1)
        at_nodes = [window.interpolate(part, here) for part in at_knots]
        continuation = None
        if self.termination:
            own = window.at(seen.own, corner, window.places).flatten(2, 3)
            ending = self._value_of_ending(own, belief, gamma)
            at_nodes, continuation = (
                [part + ending for part in at_nodes],
                (-self.termination(own)).sigmoid().flatten(0, 1),
            )
        costs = window.costs(self.zones, corner.flatten(0, 1))
        if refused_at:
            refused = refused_at(corner[:, :, None, :2] + window.places).flatten(0, 1)
            costs = costs + window.costs_of_entering(refused, self.zones.flanks)
        maps = [part.flatten(0, 1) for part in at_nodes]
        return RewardMap(maps[0], maps[-1], LEAD, window.destinations, costs, here.flatten(), continuation)

    def _rewards(self, links: Links, seen: Observation, belief: Belief) -> tuple[Tensor, Tensor | None]:
        """(n, vehicles, ...): the expected reward at each of the links' places, and its deviation if it has one."""
        there = seen._replace(own=links.vehicle[:, :, 0])
        return self.reward.expected(self.gains.moments(links, belief.terms), there, belief.teammates)

    def _value_of_ending(self, own: Tensor, belief: Belief, gamma: float) -> Tensor:
        """(n, vehicles, places): what a possible end adds to the reward of arriving at each of the places `own`."""
        assert self.termination
        # P(end) × (the terminal reward − the return that is given up)
        lost = self.termination.lost_return(belief.reward_here, belief.time, gamma)[..., None]
        return self.termination(own).sigmoid() * (self.termination.terminal_reward - lost)
