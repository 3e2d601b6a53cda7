"""What a belief promises away from the vehicle: along each heading for Q, and over a window for the planner."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layout import Vehicle
from wd_lightning.agent.models.belief import kalman
from wd_lightning.agent.models.belief.airspace import Airspace
from wd_lightning.agent.models.belief.kalman import Belief
from wd_lightning.agent.models.belief.links import LEAD, Forecast, Probes
from wd_lightning.agent.models.belief.radio import Radio
from wd_lightning.agent.models.belief.reward import Reward
from wd_lightning.agent.models.belief.waves import rotate, waves
from wd_lightning.agent.models.belief.window import Window
from wd_lightning.agent.value_iteration import Chart

RANGES = (1, 3, 6, 11, 18, 28)
"""Q sees the expected reward after holding each action for these numbers of steps."""
DOUBT_RANGE = 6
"""And the sky's expected change, with its deviation, after this many."""
VIEW_SIZE = len(RANGES) + 8
"""For each action."""


class Memory(NamedTuple):
    """A belief, and what follows from it."""

    belief: Belief
    chances: Tensor
    """(n, tracks)"""
    sky: Forecast
    level: Tensor
    """(n,): the expected reward where the vehicle is, before the cost of a move."""


class Outlook:
    """Tables that are made from the model's weights, and hold until those change."""

    def __init__(self, radio: Radio, reward: Reward, airspace: Airspace, effects: Tensor, reward_unit: Tensor) -> None:
        self.radio, self.reward, self.airspace, self.layout = radio, reward, airspace, radio.layout
        statistics, side, moves = radio.statistics, self.layout.side, airspace.steps.float()
        self.reward_unit, costs = reward_unit, reward.cost(moves)
        self.costs, self.lengths = costs[:, None] / reward_unit, moves[:, :2].norm(dim=-1, keepdim=True)

        ranges = effects.new_tensor(RANGES)
        self.reach = F.pad((effects[:, None] * ranges[:, None]).flatten(0, 1), (0, 0, 0, 1))  # the last stays put
        self.rays = Probes(statistics, radio.along, self.reach[:, :2] / side, F.pad(ranges.repeat(len(moves)), (0, 1)))
        self.far_turns = waves(-DOUBT_RANGE * (effects[:, :2] / side - statistics.wind) @ statistics.frequencies)
        self.range_scales = 8 * ranges**-0.7  # gains grow less than in proportion, and this brings them to about 1

        self.window = Window(airspace, costs)
        leads = effects.new_tensor([1, 1 + LEAD]).repeat_interleave(len(self.window.knots))
        self.knots = Probes(statistics, radio.along, self.window.knots.repeat(2, 1) / side, leads)

    def view(self, seen: Vehicle, memory: Memory) -> Tensor:
        """(n, actions × VIEW_SIZE). All is relative to the vehicle, and to the reward where it is."""
        radio, statistics, (belief, chances, sky, _) = self.radio, self.radio.statistics, memory
        links, there = radio.links(seen.position, seen.users, belief.time), seen.own[:, None] + self.reach
        squared, effect = self.rays(links, sky)
        signals = radio.clear(squared, self.layout.signal_inputs(there).clamp(-1, 1)[:, None]) + radio.unit * effect
        levels = self.reward.level(signals, seen.present.float()[..., None])
        inside = self.airspace.contains(there[:, :-1]).float().unflatten(1, (-1, len(RANGES)))
        gains = ((levels[:, :-1] - levels[:, -1:]) / self.reward_unit).view_as(inside) * inside

        overhead = links.overhead(statistics.frequencies)
        change = rotate(overhead, self.far_turns) - overhead
        doubt = (kalman.variance(belief, statistics, chances, change)[..., None] + 1e-8).sqrt()
        relief = (change * sky.now[:, None]).sum(-1, keepdim=True)
        common = (overhead * sky.now[:, None]).sum(-1, keepdim=True), (-belief.time[..., None] / 15).exp()

        guess = 7 * gains[..., :1] + self.costs
        ahead = (gains * self.range_scales).asinh(), 2 * doubt, (2 * relief).asinh()
        alike = (part.expand_as(guess) for part in (self.lengths, 10 * self.costs, *common))
        return torch.cat([guess, *ahead, inside.mean(-1, keepdim=True), *alike], -1).flatten(1)

    def chart(self, seen: Vehicle, memory: Memory) -> Chart:
        radio, window = self.radio, self.window
        corner, here = window.place(seen.own)
        squared, effect = self.knots(radio.links(corner[:, :2], seen.users, memory.belief.time), memory.sky)
        inputs = self.layout.signal_inputs(window.on_each_level(seen.own, corner))[:, None, :, None]
        signals = radio.clear(squared[:, :, None], inputs) + radio.unit * effect[:, :, None]
        levels = self.reward.level(signals, seen.present.float()[..., None, None]) - memory.level[:, None, None]
        now, later = map(window.fill, levels.chunk(2, -1))
        return Chart(now, later, LEAD, window.destinations, window.costs(corner), here)
