"""Whole flights in the model. Each follows a `Tactic` from user to user, and is home in time."""

from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent import runtime
from wd_lightning.agent.models.belief.rewards.declared import DeclaredReward
from wd_lightning.agent.models.belief.tours.ground import Ground

STEP = 64
"""The cost of a step in which a user gives nothing."""
HORIZON = 120
"""The most steps that are imagined."""
DISCOUNT = 0.997
"""Of two flights that earn the same, the quicker has more room for what the model has wrong."""
KEPT_STEPS = 8
"""So many steps of the best flight are flown before the next search, if all goes as imagined."""
NEED_LEVELS = 8
"""A user's need is rounded to so many parts of the usual one, so that sums of costs stay exact."""
TAKEN, IDLE, LATE = 1e4, 1e5, 2**12 * STEP
"""These put last a user whom a teammate makes for, one who is not waiting, and a move that leaves no way home."""


class Tactic(NamedTuple):
    """How a flight picks its next user: the one with the least bias + time served + steps away. All are in steps.

    So with no bias it takes the nearest of those who have waited longest, and with large ones it keeps a fixed order.
    """

    bias: Tensor
    """(..., users, vehicles)"""
    served: Tensor
    """(..., users): when each last needed no visit, or was left."""
    leave_early: Tensor
    """(..., users): one who still waits is left so many steps short of its best place, or, if negative, later."""
    bend: Tensor
    """(..., users): on the way to each, the weight of the way to the user who would come next. It cuts corners."""


class Maps(NamedTuple):
    """What is believed of the area in n episodes."""

    rates: Tensor
    """(n, nodes, users): what each link would give."""
    best_rates: Tensor
    """(n, users): the most that each could."""
    lures: Tensor
    """(n, nodes, users): what each is expected to be worth, in the units of `ways`, for a user whose need is usual."""
    ways: Tensor
    """(n, users + 1, nodes): the cost of the way to each user's best place, and then home, in units of 1 / STEP."""
    needed: Tensor
    """(n, nodes, actions): the steps that a move needs, with the way home after it. FAR or more if it is barred."""


class Start(NamedTuple):
    """Where n episodes are."""

    node: Tensor
    """(n, vehicles)"""
    steps_left: Tensor
    """(n, vehicles): 0 for one that is down."""
    refused: Tensor
    """(n, vehicles, actions): FAR for the first moves that cannot be made."""
    values: Tensor
    """(n, users, user_values)"""
    present: Tensor
    """(n, users)"""
    time: Tensor
    """(n, 1)"""


class Track(NamedTuple):
    """The first KEPT_STEPS steps of imagined flights."""

    action: Tensor
    """(..., vehicles, KEPT_STEPS), as is `node`, from which it is taken."""
    node: Tensor
    waiting: Tensor
    """(..., users, KEPT_STEPS): 1 for those who wait before each step."""
    served: Tensor
    """(..., users, KEPT_STEPS): `Tactic.served` after each."""


class _Flying(NamedTuple):
    """n × k flights after some steps."""

    step: Tensor
    node: Tensor
    stayed: Tensor
    values: Tensor
    waiting: Tensor
    served: Tensor
    total: Tensor
    going: Tensor


class Flights:
    """k flights from each of n starts. A `Tactic` for each is (n, k, ...)."""

    def __init__(self, ground: Ground, reward: DeclaredReward, maps: Maps, start: Start, tactic: Tactic) -> None:
        self.ground, self.reward, self.maps, self.start, self.tactic = ground, reward, maps, start, tactic
        self.users, self.present = start.present.shape[1], start.present[:, None]
        self.best_rates = maps.best_rates[:, None]
        self.first_row = (torch.arange(start.node.shape[0], device=start.node.device) * ground.size)[:, None, None]
        self.steps_away = (maps.ways[:, :-1] / STEP).clamp(max=TAKEN / 2).mT.contiguous()
        self.bias = tactic.bias.mT.clone(memory_format=torch.contiguous_format)
        actions = ground.lattice.steps
        # Of equally good moves a stay comes first, so that a vehicle does not wander over a plateau.
        self.tie = torch.linspace(-0.125, 0.125, len(actions), device=actions.device)
        self.moving, self.move_rewards = 0.5 * actions.any(-1), reward.cost(actions.float())

    def _at(self, table: Tensor, node: Tensor) -> Tensor:
        """(n, k, vehicles, columns): the rows of a table, (n, nodes, columns), at the nodes."""
        rows = table.flatten(0, 1).index_select(0, (self.first_row + node).flatten())
        return rows.view(-1, *node.shape[1:], table.shape[-1])

    def _begin(self) -> _Flying:
        def each_flight(part: Tensor) -> Tensor:
            return part[:, None].expand(-1, self.bias.shape[1], *part.shape[1:]).clone()

        node, values, served = each_flight(self.start.node), each_flight(self.start.values), self.tactic.served.clone()
        total, waiting = torch.zeros_like(served[..., 0]), self.reward.waiting(values) & self.present
        return _Flying(
            total.new_zeros(()), node, torch.zeros_like(node).float(), values, waiting, served, total, total + 1
        )

    def _targets(self, now: _Flying, flying: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each vehicle's user, (n, k, vehicles); the same one-hot; and its next. Home is the number after the last."""
        turn, away, targets, marks = now.served + IDLE * ~now.waiting, self._at(self.steps_away, now.node), [], []
        users = torch.arange(self.users, device=turn.device)
        away = away + self.bias
        for vehicle in range(self.bias.shape[2]):
            least, target = (turn + away[:, :, vehicle]).min(-1)
            targets.append(target.masked_fill((least > IDLE / 2) | ~flying[..., vehicle], self.users))
            marks.append(targets[-1][..., None] == users)
            turn = turn + TAKEN * marks[-1]
        least, following = (turn[:, :, None] + away).min(-1)
        return torch.stack(targets, -1), torch.stack(marks, 2), following.masked_fill(least > TAKEN * 0.75, self.users)

    def _way(self, target: Tensor, there: Tensor) -> Tensor:
        """(n, k, vehicles, actions): the cost of the way to each target, from the nodes `there`."""
        index = (target[..., None] * self.ground.size + there).flatten(1)
        return self.maps.ways.flatten(1).gather(1, index).view_as(there).clamp(max=LATE / 4)

    def _lure(self, now: _Flying, there: Tensor) -> Tensor:
        """(n, k, vehicles, actions): of the nodes `there`, summed over the users, each weighted by its present need.

        A link that is less likely than not earns an imagined flight nothing, but a real one may well pick it up.
        """
        best, present = (part.expand_as(now.waiting).flatten(0, 1) for part in (self.best_rates, self.present))
        need = (
            self.reward.benefits(best[..., None], now.values.flatten(0, 1), present).view_as(now.served) * now.waiting
        )
        usual = need.sum(-1, keepdim=True) / now.waiting.sum(-1, keepdim=True).clamp(min=1)
        need = (NEED_LEVELS * need / usual.clamp(min=1e-20) + 0.45).floor() / NEED_LEVELS
        return (self._at(self.maps.lures, there.flatten(2)) @ need[..., None]).view_as(there)

    def _step(self, now: _Flying) -> tuple[_Flying, Tensor]:
        """The flights a step later, and the actions that took them there."""
        start, tactic, ground = self.start, self.tactic, self.ground
        steps_left = start.steps_left[:, None] - now.step
        flying = steps_left > 0
        target, is_target, following = self._targets(now, flying)
        user = target.clamp(max=self.users - 1)

        # Each takes the cheapest way to its target, of those that leave a way home.
        there = ground.destinations[now.node]
        cost = self._way(target, there)
        needed = self._at(self.maps.needed, now.node) + (now.step == 0) * start.refused[:, None]
        late = (needed - steps_left[..., None].clamp(min=1)).clamp(min=0)
        late = late - late.amin(-1, keepdim=True)
        ties = self.moving + self.tie + tactic.bend.gather(2, user)[..., None] * self._way(following, there)
        action = (LATE * late + cost + ties - self._lure(now, there)).argmin(-1, keepdim=True)
        node, steps_away = there.gather(-1, action)[..., 0], cost.gather(-1, action)[..., 0] / STEP

        links = self._at(self.maps.rates, node) * flying[..., None]
        earned, values = self.reward.step_of_links(links, now.values, self.present)
        earned = earned + (self.move_rewards[action[..., 0]] * flying).sum(-1)
        waiting = self.reward.waiting(values) & self.present

        stayed = (now.stayed + 1) * (steps_away < 1)
        leaves = stayed - steps_away + tactic.leave_early.gather(2, user) > 0
        done = (is_target & leaves[..., None]).any(2) | ~waiting
        served = torch.where(done, start.time[..., None] + now.step + ground.side, now.served)

        total = now.total + now.going * DISCOUNT**now.step * earned
        going = now.going * ((waiting | now.waiting).any(-1) & (steps_left > 1).any(-1))
        return _Flying(now.step + 1, node, stayed * ~leaves, values, waiting, served, total, going), action[..., 0]

    def returns(self) -> Tensor:
        """(n, k): the discounted rewards, until no one waits or no vehicle flies."""

        def advance(now: _Flying) -> tuple[_Flying, Tensor]:
            after, _ = self._step(now)
            return after, (after.going.max() > 0) & (after.step < HORIZON)

        return runtime.repeat(advance, self._begin()).total

    def track(self) -> Track:
        now, steps = self._begin(), torch.arange(KEPT_STEPS, device=self.bias.device)
        blank = (
            torch.zeros_like(part).float()[..., None] + 0 * steps for part in (now.node, now.node, *[now.served] * 2)
        )

        def advance(both: _Recording) -> tuple[_Recording, Tensor]:
            now, track = both
            after, action = self._step(now)
            parts = zip(track, (action, now.node, now.waiting, after.served), strict=True)
            track = Track(*(torch.where(steps == now.step, new[..., None].float(), old) for old, new in parts))
            return _Recording(after, track), after.step < KEPT_STEPS

        return runtime.repeat(advance, _Recording(now, Track(*blank))).track


class _Recording(NamedTuple):
    now: _Flying
    track: Track
