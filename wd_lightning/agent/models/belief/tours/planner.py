"""The planner for rewards that have a state. No map of the next reward says in which order to visit the users."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent import runtime
from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.gains import GainModel, States
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.refusals import Refusals
from wd_lightning.agent.models.belief.rewards.declared import DeclaredReward
from wd_lightning.agent.models.belief.tours.flights import KEPT_STEPS, STEP, Flights, Maps, Start, Tactic, Track
from wd_lightning.agent.models.belief.tours.ground import FAR, Ground
from wd_lightning.agent.models.belief.tours.landing import Landing
from wd_lightning.agent.models.belief.tours.search import PATIENT, USUAL_BEND, search
from wd_lightning.agent.models.belief.zones import Zones, past_corners
from wd_lightning.agent.records import each

MAX_SIDE = 256
"""Over a lattice with more nodes along a side, no flights are imagined."""
FIRST_ROUNDS, LATER_ROUNDS = 12, 4
"""Of the search, at an episode's start and whenever it goes on."""
SPARE_STEPS = 2
"""A vehicle that has ever crashed keeps so many in hand, for walls that it has not met and for teammates in its way."""
QUANTILES = (-1.28, -0.52, 0.0, 0.52, 1.28)
"""The middles of a normal distribution's fifths, at which an uncertain gain is tried."""
MARGIN = 0.25
"""Gains are taken so many deviations low, since a search picks out the links that the belief has too high."""
RATE_WEIGHT = 0.1
"""Among places that would bring a user the same, one with a better rate is preferred by so much."""
MAPPED_LINKS = 500_000
"""Episodes are planned in parts of about so many nodes × users."""


class Plan(NamedTuple):
    """What n episodes remember of the last search. All zeros is none."""

    bias: Tensor
    """This, `leave_early` and `bend` are the best `Tactic`'s."""
    leave_early: Tensor
    bend: Tensor
    action: Tensor
    """This and the next three are its `Track`."""
    node: Tensor
    waiting: Tensor
    served: Tensor
    time: Tensor
    """(n, 1): when it was made."""

    @staticmethod
    def shapes(users: int, vehicles: int) -> dict[str, tuple[int, ...]]:
        """Of one episode's parts."""
        tracks = [(vehicles, KEPT_STEPS)] * 2 + [(users, KEPT_STEPS)] * 2
        return dict(zip(Plan._fields, [(users, vehicles), (users,), (users,), *tracks, (1,)], strict=True))


class Known(NamedTuple):
    """What n episodes know now."""

    seen: Observation
    time: Tensor
    terms: States
    refused: Tensor
    """The flights' maps of `Refusals`."""
    plan: Plan


class _Due(NamedTuple):
    """The episodes whose plans no longer hold."""

    known: Known
    start: Start
    corner: Tensor


class Tours:
    """It imagines whole flights of all vehicles, with the objective's own `step`, and flies the best for a few steps.

    It holds tables that are made from the model's weights, and is made anew when those change.
    """

    def __init__(
        self,
        ground: Ground,
        gains: GainModel,
        reward: DeclaredReward,
        zones: Zones,
        refusals: Refusals,
        landing: Landing,
        goal_radius: float | None,
    ) -> None:
        """`goal_radius` is how near a declared goal the episode ends, and None with no goal."""
        self.goal_radius = goal_radius
        self.ground, self.gains, self.reward = ground, gains, reward
        self.zones, self.refusals, self.landing = zones, refusals, landing
        self.lattice, self.pads = ground.lattice, landing.known_pads()
        self.last_steps = float(landing.lands.any()) + SPARE_STEPS * float(landing.has_crashed)

    def choose(self, known: Known, allowed: Tensor, flights: int) -> tuple[Tensor, Known]:
        """The actions, (n, vehicles), of those `allowed`, (n, vehicles, actions), and what is known with their plan."""
        seen, users = known.seen, known.seen.signals.shape[2]
        corner = self.ground.corner(seen.position[:, :1])
        start = self._start(known, corner, allowed)
        if not self.zones.declared:
            known = known._replace(refused=self._with_walls_met(known, start))

        # The plan holds while the vehicles are where it says, its moves are free, and the same users wait.
        action, node, waiting = self._now(known.plan, known.time)
        holds = (node == start.node) & (start.refused.gather(2, action[..., None])[..., 0] < FAR / 2)
        holds = (holds | (start.steps_left <= 0)).all(1) & (waiting == self._waiting(start.values, start)).all(1)
        holds = holds & ((known.plan.time > 0) & (known.time < known.plan.time + KEPT_STEPS))[:, 0]
        size = max(1, MAPPED_LINKS // (self.ground.size * users))
        # An ONNX file searches in every episode at every step, so those whose plan holds are given nothing to fly.
        due = _Due(known, start._replace(steps_left=start.steps_left * ~holds[:, None]), corner)
        plan = runtime.unless(holds, known.plan, partial(self._search, flights), due, size)

        wanted = self._now(plan, known.time)[0][..., None] == torch.arange(allowed.shape[2], device=allowed.device)
        lands = self.landing.lands * self._may_land(start, corner)[..., None]
        # Of the allowed actions: to land if it is time, or else the planned one, or else any that does not land.
        preference = 4 * allowed + 2 * lands + wanted - 0.5 * self.landing.lands
        return preference.argmax(-1), known._replace(plan=plan)

    def _with_walls_met(self, known: Known, start: Start) -> Tensor:
        """The flights' `Refusals`, with the cells into which the last planned moves did not get."""
        action, node, _ = self._now(known.plan, known.time - 1)
        there, seen = self.ground.destinations[node, action], known.seen
        stopped = (node == start.node) & (there != node) & (there[..., None] != start.node[:, None]).all(-1)
        stopped = (
            stopped & (known.plan.time > 0) & (known.time <= known.plan.time + KEPT_STEPS) & (start.steps_left > 0)
        )
        return self.refusals.with_walls(known.refused, seen.position + self.lattice.effects[action, :2], stopped)

    @staticmethod
    def _now(plan: Plan, time: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The plan's actions, nodes and waiting users at this time."""
        action, node, waiting = (_at_step(part, time - plan.time) for part in (plan.action, plan.node, plan.waiting))
        return action.long(), node.long(), waiting > 0

    def _waiting(self, values: Tensor, start: Start) -> Tensor:
        return self.reward.waiting(values) & start.present

    def _start(self, known: Known, corner: Tensor, allowed: Tensor) -> Start:
        seen, ground = known.seen, self.ground
        assert seen.values is not None
        flying, node = self.landing.is_flying(seen, self.lattice), ground.node(seen.position, corner)

        # None may move onto a teammate. Where two are in each other's way, the later one must step aside.
        numbers, there = torch.arange(node.shape[1], device=node.device), ground.destinations[node]
        onto = (there[..., None] == node[:, None, None]) & flying[:, None, None] & (there != node[..., None])[..., None]
        onto = onto & ~self.landing.shares_cells
        planned, planned_node, _ = self._now(known.plan, known.time)
        meant = (planned[..., None] == torch.arange(there.shape[2], device=node.device))[..., None] & onto
        yields = (meant.any(2) & (numbers < numbers[:, None])).any(-1) & (planned_node == node)
        in_the_way = onto.any(-1) | (yields[..., None] & (there == node[..., None]))
        refused = FAR * (4 * ~allowed + 2 * in_the_way).float()
        steps_left = self.landing.steps_left(seen.own, known.time).clamp(min=1) * flying
        return Start(node, steps_left, refused, seen.values[:, 0].nan_to_num(), seen.present[:, 0], known.time)

    def _may_land(self, start: Start, corner: Tensor) -> Tensor:
        """(n, vehicles): over a pad, with no time left or with no one who will wait again."""
        at_pad = (start.node[..., None] == self.ground.node(self.pads[None], corner)[:, None]).any(-1)
        silence = torch.zeros_like(start.values[:, None, :, 0])
        _, later = self.reward.step_of_links(silence, start.values, start.present)
        finished = ~self._waiting(later, start).any(-1, keepdim=True)
        return at_pad & (finished | (start.steps_left <= self.last_steps))

    def _search(self, flights: int, due: _Due) -> Plan:
        known, start, corner = due
        ground, old, maps = self.ground, known.plan, self._maps(known, start, corner)
        is_first = old.time == 0
        served = _at_step(old.served, known.time - old.time - 1)
        tactic = Tactic(
            old.bias, served, old.leave_early.where(old.bend != 0, PATIENT), old.bend.where(old.bend != 0, USUAL_BEND)
        )
        places = (ground.cells[ground.node(known.seen.users[:, 0].nan_to_num(), corner)] - ground.last / 2).float()

        def returns(tried: Tactic) -> Tensor:
            return Flights(ground, self.reward, maps, start, tried).returns()

        rounds = torch.where(is_first, FIRST_ROUNDS, LATER_ROUNDS)
        best = search(tactic, returns, places, known.time, rounds, flights, ground.side)
        track = Flights(ground, self.reward, maps, start, each(lambda part: part[:, None], best)).track()
        return Plan(best.bias, best.leave_early, best.bend, *Track(*(part[:, 0] for part in track)), known.time)

    def _maps(self, known: Known, start: Start, corner: Tensor) -> Maps:
        ground = self.ground
        places = corner + ground.cells * self.lattice.strides[:2]
        closed = ground.impossible | self.landing.lands | ~self.lattice.contains(places)[:, ground.destinations]
        if self.zones.declared:
            closed = closed | self.zones.closed_at(places)
        if not self.zones.told:
            enters = (self.refusals.at(known.refused, places[:, None])[:, 0] > 0)[:, ground.destinations]
            closed = closed | enters | past_corners(enters, self.zones.flanks)
        stays = ~self.lattice.steps.any(-1) & ~self.landing.lands
        barred = FAR * (closed & ~stays).float()

        starts = (ground.marked(start.node) & (start.steps_left > 0)[..., None]).any(1, keepdim=True)
        reached = ground.costs_to(starts, places.new_ones(()), barred, backwards=True) < FAR / 2
        rates, expected, share = self._links(known, start, places, reached)

        # A step on the way to a user costs the share of the most that it could give there, and does not.
        missed = ((STEP - 1) * (1 - share) + 0.5).floor()
        pads = ground.marked(ground.node(self.pads[None], corner)).any(1, keepdim=True) & reached
        if self.goal_radius is not None:  # to pass within it would end the episode
            pads = pads | (((places - self.pads).norm(dim=-1) <= 1.001 * self.goal_radius)[:, None] & reached)
            missed = missed + FAR * pads
        goals = torch.cat([(missed == 0) | ~start.present[..., None], pads | ~pads.any(-1, keepdim=True)], 1)
        ways = ground.costs_to(goals, torch.cat([missed + 1, torch.full_like(missed[:, :1], STEP)], 1), barred)
        needed = 1 + self.last_steps + (ways[:, -1] / STEP)[:, ground.destinations]
        # To pass the best place of a user whose need is the usual one is worth a whole step of a way's cost.
        lures = (STEP * expected + 0.5).floor()
        return Maps(rates.mT.contiguous(), (rates * reached).amax(-1), lures.mT.contiguous(), ways, needed + barred)

    def _links(self, known: Known, start: Start, places: Tensor, reached: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each link's likely rate, its expected benefit, and its merit as the end of a way: (n, users, nodes) each.

        The last two are shares of the user's best.
        """
        seen, nodes = known.seen, self.ground.size
        own = torch.cat([places, seen.own[:, :1, 2:].expand(-1, nodes, -1)], -1)
        links = Links.of(own, seen.users[:, :1].expand(-1, nodes, -1, -1), known.time)  # each node as a vehicle
        mean_db, deviation_db = each(lambda part: part.mT, self.gains.moments(links, known.terms))
        gains_db = [mean_db] if deviation_db is None else [mean_db + (z - MARGIN) * deviation_db for z in QUANTILES]
        likely = [self.reward.link_rates(gain_db, start.present) for gain_db in gains_db]
        benefits = torch.stack([self.reward.benefits(rates, start.values, start.present) for rates in likely]).sum(0)

        def of_best(values: Tensor) -> Tensor:
            return values * reached / (values * reached).amax(-1, keepdim=True).clamp(min=1e-20)

        rates = likely[len(likely) // 2]
        finishes = self.reward.finishes(likely[0], start.values, start.present) & reached
        expected = of_best(benefits)
        return rates, expected, of_best(expected + RATE_WEIGHT * of_best(rates)).masked_fill(finishes, 1)


def _at_step(track: Tensor, step: Tensor) -> Tensor:
    """(n, rows): a part of a `Track`, (n, rows, KEPT_STEPS), at the steps, (n, 1), or the nearest that it has."""
    return track.gather(2, step.clamp(0, KEPT_STEPS - 1).long()[..., None].expand(-1, track.shape[1], 1))[..., 0]
