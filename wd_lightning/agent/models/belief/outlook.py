"""What a belief promises away from the vehicle: along each heading for Q, and over a window for the planner."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layout import Vehicle
from wd_lightning.agent.models.belief import kalman
from wd_lightning.agent.models.belief.ending import Ending
from wd_lightning.agent.models.belief.kalman import Belief
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import LEAD, Forecast, Probes
from wd_lightning.agent.models.belief.radio import SignalModel
from wd_lightning.agent.models.belief.reward import Reward
from wd_lightning.agent.models.belief.waves import rotate, waves
from wd_lightning.agent.models.belief.window import Window
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.value_iteration import Chart

RANGES = (1, 3, 6, 11, 18, 28)
"""Q sees the expected reward after holding each action for these numbers of steps."""
DOUBT_RANGE = 6
"""And the sky's expected change, with its deviation, after this many."""
VIEW_SIZE = len(RANGES) + 8
"""For each action."""
STAY_STEPS = 7
"""The first of those is the model's guess of the action's worth: the next move's gain, kept for this many steps."""
EARLY_STEPS = 15
"""Q is told whether the episode is in about its first this many steps, when little is known."""

Level = Callable[[Tensor, Tensor], Tensor]
"""The reward, from the signals and who is present."""


class Memory(NamedTuple):
    """A belief, and what follows from it."""

    belief: Belief
    chances: Tensor
    """(n, tracks)"""
    sky: Forecast
    level: Tensor
    """(n,): the expected reward where the vehicle is, before the cost of a move."""
    teammates: Any = None
    others: Tensor | None = None
    """(n,): the part of the last step's expected reward that was due to the teammates' moves."""


class Outlook:
    """Tables that are made from the model's weights, and hold until those change."""

    def __init__(
        self,
        radio: SignalModel,
        reward: Reward,
        zones: Zones,
        ending: Ending,
        lattice: Lattice,
        effects: Tensor,
        unit: Tensor,
    ) -> None:
        """`effects` are the actions', and `unit` is the reward's spread."""
        self.radio, self.zones, self.lattice, self.layout = radio, zones, lattice, radio.layout
        # A mask is the environment's word on what is safe. Without one, early ends must be steered clear of, or for.
        self.ending = ending if ending.early_ends and not zones.declared else None
        statistics, side, moves = radio.statistics, self.layout.side, lattice.steps.float()
        self.effects, self.reward_unit, costs = effects, unit, reward.cost(moves)
        self.costs, self.lengths = costs[:, None] / unit, moves[:, :2].norm(dim=-1, keepdim=True)

        ranges = effects.new_tensor(RANGES)
        self.reach = F.pad((effects[:, None] * ranges[:, None]).flatten(0, 1), (0, 0, 0, 1))  # the last stays put
        self.rays = Probes(statistics, radio.along, self.reach[:, :2] / side, F.pad(ranges.repeat(len(moves)), (0, 1)))
        self.far_turns = waves(-DOUBT_RANGE * (effects[:, :2] / side - statistics.wind) @ statistics.frequencies)
        self.range_scales = 8 * ranges**-0.7  # gains grow less than in proportion, and this brings them to about 1

        self.window = Window(lattice, costs)
        leads = effects.new_tensor([1, 1 + LEAD]).repeat_interleave(len(self.window.knots))
        self.knots = Probes(statistics, radio.along, self.window.knots.repeat(2, 1) / side, leads)

    def view(self, seen: Vehicle, memory: Memory, level_at: Level) -> Tensor:
        """(n, actions × VIEW_SIZE). All is relative to the vehicle, and to the reward where it is."""
        radio, statistics, (belief, chances, sky, *_) = self.radio, self.radio.statistics, memory
        links, there = radio.links(seen.position, seen.users, belief.time), seen.own[:, None] + self.reach
        squared, effect = self.rays(links, sky)
        signals = radio.under(radio.clear(squared, seen.users[:, :, None], there[:, None]), effect)
        levels = level_at(signals, seen.present.float()[..., None])
        inside = self.lattice.contains(there[:, :-1]).float().unflatten(1, (-1, len(RANGES)))
        gains = ((levels[:, :-1] - levels[:, -1:]) / self.reward_unit).view_as(inside) * inside

        overhead = links.overhead(statistics.frequencies)
        change = rotate(overhead, self.far_turns) - overhead
        doubt = (kalman.variance(belief, statistics, chances, change)[..., None] + 1e-8).sqrt()
        relief = (change * sky.now[:, None]).sum(-1, keepdim=True)
        common = (overhead * sky.now[:, None]).sum(-1, keepdim=True), (-belief.time[..., None] / EARLY_STEPS).exp()

        guess = STAY_STEPS * gains[..., :1] + self.costs
        if self.ending:
            stakes = self._stakes(self.ending, seen.own[:, None] + self.effects, memory, 1 - 1 / STAY_STEPS)
            guess = guess + stakes[..., None] / self.reward_unit
        ahead = (gains * self.range_scales).asinh(), 2 * doubt, (2 * relief).asinh()
        alike = (part.expand_as(guess) for part in (self.lengths, 10 * self.costs, *common))
        return torch.cat([guess, *ahead, inside.mean(-1, keepdim=True), *alike], -1).flatten(1)

    def chart(self, seen: Vehicle, memory: Memory, level_at: Level, gamma: float) -> Chart:
        radio, window = self.radio, self.window
        corner, here = window.place(seen.own)
        squared, effect = self.knots(radio.links(corner[:, :2], seen.users, memory.belief.time), memory.sky)
        knots = window.at(seen.own, corner, window.knots.repeat(2, 1))[:, None]
        signals = radio.under(radio.clear(squared[:, :, None], seen.users[:, :, None, None], knots), effect[:, :, None])
        levels = level_at(signals, seen.present.float()[..., None, None]) - memory.level[:, None, None]
        now, later = map(window.fill, levels.chunk(2, -1))
        chart = Chart(now, later, LEAD, window.destinations, window.costs(self.zones, corner), here)
        if not self.ending:
            return chart
        own = window.at(seen.own, corner, window.places).flatten(1, 2)
        stakes = self._stakes(self.ending, own, memory, gamma)
        return chart._replace(now=now + stakes, later=later + stakes, going_on=(-self.ending(own)).sigmoid())

    @staticmethod
    def _stakes(ending: Ending, own: Tensor, memory: Memory, gamma: float) -> Tensor:
        """(n, places): what the chance of an end adds to the reward of arriving at each."""
        return ending(own).sigmoid() * (ending.prize - ending.forfeit(memory.level[:, None], memory.belief.time, gamma))
