"""A reward of the signals, the place and the status, as a few small networks whose spread is their uncertainty."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.records import each

MEMBERS, WIDTH = 4, 24
KNOTS = 48
"""Of the curve u. They are close enough for it to show a threshold."""
SEATS = 64
"""The first so many users of the observation may each count differently, as one with more of the band does."""
SUMMARIES = 4
"""The inputs that are made of the signals."""
UPDATES, BATCH, LEARNING_RATE = 600, 256, 0.03
OWN_RATES = {"log_rises": 0.1, "seat_shifts": 0.005, "seat_log_weights": 0.003}
"""The curve must find a threshold before the seats move, or one user is shifted far past it and stays there."""
BATCH_LINKS = 8000
"""A large crowd gets a smaller batch."""
SEAT_PENALTY, WEIGHT_PENALTY = 1e-3, 1e-6
AWAY = 1e3
"""Added to the level of a user who is away, who is then never the least."""


class Situation(NamedTuple):
    """What a reward may depend on, in n steps, with one vehicle at each of some places and any others at rest."""

    level_db: Tensor
    """(n, users, places): each user's gain, or in a fleet its SINR."""
    present: Tensor
    """(n, users, 1): 1 or 0."""
    own: Tensor
    """(n, vehicles, places, 2 + status): every vehicle's x, y and status, each from −1 to 1."""
    log_load: Tensor | None = None
    """(n, users, places): in a fleet, the log of the number of users that each one's server has."""
    served: Tensor | None = None
    """(n, vehicles, users, places): in a fleet, 1 for the vehicle that serves each user."""


class Weights(NamedTuple):
    """All that is learned by gradient descent. The members share the first four."""

    log_rises: Tensor
    """(KNOTS − 1,): of u, from each knot to the next, so that it never falls."""
    seat_shifts: Tensor
    """(SEATS,): b, in half the range of the levels."""
    seat_log_weights: Tensor
    """(SEATS,): ln w."""
    sharing: Tensor
    """(2,): γ and β."""
    first: Tensor
    """(MEMBERS, inputs + 1, WIDTH). Each layer's last row is its bias."""
    second: Tensor
    """(MEMBERS, WIDTH + 1, WIDTH)"""
    last: Tensor
    """(MEMBERS, WIDTH + 1, 1)"""
    direct: Tensor
    """(MEMBERS, SUMMARIES, 1): a linear path from the signals, which carries on where there were no data."""


def _initial_weights(own_size: int, generator: torch.Generator) -> Weights:
    def layer(inputs: int, outputs: int, gain: float) -> Tensor:
        return gain * torch.randn(MEMBERS, inputs + 1, outputs, generator=generator, device="cpu") / inputs**0.5

    shared = (torch.zeros(size, device="cpu") for size in (KNOTS - 1, SEATS, SEATS, 2))
    layers = layer(SUMMARIES + own_size, WIDTH, 1), layer(WIDTH, WIDTH, 1), layer(WIDTH, 1, 0.1)
    return Weights._make([*shared, *layers, layer(SUMMARIES - 1, 1, 0)])


class RewardNetwork(nn.Module):
    """r = mean over vehicles of f(mean of q, the vehicle's part of that mean, least of g + b, ln users, x, y, status).

    Here q = w u(g + b) / load^γ + β ln load is what a user is worth, with g its gain or its SINR, and u a rising
    curve. The shift b and the weight w belong to the user's seat in the observation. Each member has its own
    perceptron f, and is kept from a different part of the steps, on which it can therefore be judged.
    """

    level_range_db: Tensor
    """(2,): the middle of the levels that were met, and half their range."""
    reward_scale: Tensor
    """(2,): the mean and the deviation of the rewards."""
    usual_log_users: Tensor

    def __init__(self, own_size: int) -> None:
        super().__init__()
        self.own_size = own_size
        for name, values in _initial_weights(own_size, torch.Generator())._asdict().items():
            self.register_buffer(name, torch.zeros(values.shape))
        self.register_buffer("level_range_db", torch.tensor([0.0, 1.0]))
        self.register_buffer("reward_scale", torch.tensor([0.0, 1.0]))
        self.register_buffer("usual_log_users", torch.zeros(()))

    def forward(self, situation: Situation) -> Tensor:
        """(MEMBERS, n, places): the reward by each member."""
        weights = Weights(*(getattr(self, name) for name in Weights._fields))
        return self.reward_scale[0] + self.reward_scale[1] * self._scaled_reward(weights, situation)

    def _scaled_reward(self, weights: Weights, situation: Situation) -> Tensor:
        summaries = self._summaries(weights, situation)
        inputs = torch.cat([summaries, situation.own], -1).flatten(0, 2).expand(MEMBERS, -1, -1)
        hidden = F.relu(_affine(F.relu(_affine(inputs, weights.first)), weights.second))
        reward = _affine(hidden, weights.last) + inputs[..., :SUMMARIES] @ weights.direct
        return reward.unflatten(1, (-1, *summaries.shape[1:3])).mean(2)[..., 0]

    def _summaries(self, weights: Weights, situation: Situation) -> Tensor:
        """(n, vehicles, places, SUMMARIES), each about 1 in size."""
        level_db, present, own, log_load, served = situation
        users, count = level_db.shape[1], present.sum(1).clamp(min=1)
        shift, log_weight = (
            F.pad(part, (0, users))[:users, None] for part in (weights.seat_shifts, weights.seat_log_weights)
        )
        level = (level_db - self.level_range_db[0]) / self.level_range_db[1] + shift
        curve = F.pad(weights.log_rises.softmax(0).cumsum(0), (1, 0))
        worth = curves.read(curve, *curves.locate((level + 1) * (KNOTS - 1) / 2, KNOTS)) * log_weight.exp()
        if log_load is not None:
            # Loads are relative to an even split of the users.
            log_load = log_load - (count[:, None] / own.shape[1]).log()
            worth = worth * (-weights.sharing[0] * log_load).exp() + weights.sharing[1] * log_load / 10
        worth = worth * (present / count[:, None])
        mean = worth.sum(1)[:, None]
        part = mean if served is None else own.shape[1] * (served * worth[:, None]).sum(2)
        least = (level + AWAY * (1 - present)).amin(1) * present.amax(1)
        parts = 4 * mean - 2, 4 * part - 2, 2 * least[:, None], (count.log() - self.usual_log_users)[:, None]
        return torch.stack([each_part.expand_as(part) for each_part in parts], -1)

    def fit(self, situation: Situation, reward: Tensor, fold: Tensor) -> None:
        """Learn anew, by Adam, from n steps with one place each. It and they must be on the CPU.

        Args:
            situation: of the steps.
            reward: (n,), less the cost of the moves.
            fold: (n,), the member that is kept from each step.
        """
        low, high = situation.level_db[situation.present > 0].aminmax()
        self.level_range_db.copy_(torch.stack([(low + high) / 2, ((high - low) / 2).clamp(min=1e-3)]))
        self.reward_scale.copy_(torch.stack([reward.mean(), reward.std()]))
        self.usual_log_users.copy_(situation.present.sum(1).clamp(min=1).log().mean())
        target = (reward - reward.mean()) / reward.std()
        taught = fold != torch.arange(MEMBERS)[:, None]
        size = max(16, min(BATCH, BATCH_LINKS // situation.level_db.shape[1]))

        generator = torch.Generator().manual_seed(0)
        weights = Weights(*(part.requires_grad_() for part in _initial_weights(self.own_size, generator)))
        groups = [{"params": [getattr(weights, name)], "lr": rate} for name, rate in OWN_RATES.items()]
        groups.append({"params": [part for name, part in weights._asdict().items() if name not in OWN_RATES]})
        optimizer = torch.optim.Adam(groups, LEARNING_RATE, betas=(0.9, 0.99), fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, UPDATES)
        with torch.enable_grad():
            for rows in torch.randint(len(reward), (UPDATES, size), generator=generator):
                predicted = self._scaled_reward(weights, each(lambda part: part[rows], situation))  # noqa: B023
                misfit = ((predicted[..., 0] - target[rows]).square() * taught[:, rows]).mean()
                optimizer.zero_grad()
                (misfit + _penalty(weights)).backward()
                optimizer.step()
                schedule.step()
        for name, values in weights._asdict().items():
            getattr(self, name).copy_(values.detach())

    def held_out(self, situation: Situation, fold: Tensor) -> Tensor:
        """(n,): the reward of each step of a `fit`, by the member that was kept from it."""
        return self(situation)[..., 0].gather(0, fold[None])[0]


def _affine(inputs: Tensor, layer: Tensor) -> Tensor:
    return torch.baddbmm(layer[:, -1:], inputs, layer[:, :-1])


def _penalty(weights: Weights) -> Tensor:
    """Users count alike, and the perceptrons are smooth, unless the rewards say otherwise."""
    seats = weights.seat_shifts.square().sum() + weights.seat_log_weights.square().sum()
    return SEAT_PENALTY * seats + WEIGHT_PENALTY * (weights.first.square().sum() + weights.second.square().sum())
