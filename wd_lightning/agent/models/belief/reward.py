"""The reward, as learned curves of the users' signals, less a learned cost of the move."""

import torch
from torch import Tensor, nn

from wd_lightning.agent.models.belief import curves

KNOTS = 16
SLACK = 0.15
"""Noisy signals flatten a curve's ends, which fits them a little better and misleads a plan: so prefer a smooth one."""
BETWEEN_WEIGHT = 0.1
UNUSED = 1e4
"""A ridge that turns a curve off."""


class Reward(nn.Module):
    """r = mean of f(signal) + g(least signal) + b ln(users present) + cost(move)."""

    curves: Tensor
    span: Tensor
    """The signal at the first knot, and the knots in one unit of signal."""
    crowd_weight: Tensor
    move_weights: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("curves", torch.zeros(2, KNOTS))
        self.register_buffer("span", torch.zeros(2))
        self.register_buffer("crowd_weight", torch.zeros(()))
        self.register_buffer("move_weights", torch.zeros(3))

    def _places(self, signals: Tensor, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of each user and of the worst off, in knots; and the number of users. Users lie along axis 1."""
        places = (signals - self.span[0]) * self.span[1]
        count = present.sum(1)
        return places, (places + 1e4 * (1 - present)).amin(1) * count.clamp(max=1), count.clamp(min=1)

    def level(self, signals: Tensor, present: Tensor) -> Tensor:
        """The reward before the move's cost. Users lie along axis 1, and `present` is 1 or 0 for each."""
        places, least, count = self._places(signals, present)
        mean = (curves.read(self.curves[0], *curves.locate(places, KNOTS)) * present).sum(1) / count
        return mean + curves.read(self.curves[1], *curves.locate(least, KNOTS)) + self.crowd_weight * count.log()

    def cost(self, move: Tensor) -> Tensor:
        """What a move adds to the reward. `move` is (..., 3): along x, y and the levels, each from −1 to 1."""
        return (efforts(move) * self.move_weights).sum(-1)

    def fit(self, signals: Tensor, present: Tensor, move: Tensor, reward: Tensor, episode: Tensor) -> None:
        """From pairs of steps that follow each other, along axis 1.

        The moves' costs are taken from the differences within the pairs. A vehicle moves more where its reward is
        poor, and with noisy signals one regression would take that for a cost.
        """
        self._fit_level(signals[:, 1], present[:, 1], reward[:, 1] - self.cost(move[:, 1]), episode)
        unexplained = (reward - self.level(signals.mT, present.mT)).diff()[:, 0]
        ridges = [weight * torch.eye(len(self.move_weights), device="cpu") for weight in curves.SMOOTHINGS]
        self.move_weights.copy_(curves.least_squares(efforts(move).diff(dim=1)[:, 0], unexplained, ridges)[0])

    def _fit_level(self, signals: Tensor, present: Tensor, level: Tensor, episode: Tensor) -> None:
        """Mainly from differences within each episode, in which an offset of its signals cancels."""
        self._spread_knots(signals[present > 0])
        places, least, count = self._places(signals, present)
        mean = (curves.basis(places, KNOTS) * present[..., None]).sum(1) / count[:, None]
        design = torch.cat([mean, curves.basis(least, KNOTS), count.log()[:, None]], -1)
        bending, identity = curves.bending(KNOTS), torch.eye(KNOTS, device="cpu")
        penalties = [
            torch.block_diag(
                weight * bending + first * identity, weight * bending + second * identity, 1e-4 * identity[:1, :1]
            )
            for weight in curves.SMOOTHINGS[2:]
            for first, second in ((UNUSED, 0), (0, UNUSED))
        ]
        rows = within_episodes(torch.cat([design, level[:, None]], -1), episode)
        fitted, _ = curves.least_squares(rows[:, :-1], rows[:, -1], penalties, SLACK)
        self.curves.copy_(fitted[:-1].view_as(self.curves))
        self.crowd_weight.copy_(fitted[-1])
        self.curves[1] += (level - self.level(signals, present)).mean()

    def _spread_knots(self, values: Tensor) -> None:
        low, high = values.aminmax()
        self.span.copy_(torch.stack([low, (KNOTS - 1) / (high - low).clamp(min=1e-3)]))


def within_episodes(rows: Tensor, episode: Tensor) -> Tensor:
    """Less most of their own episode's mean. It is summed on the CPU, since a GPU would add in no fixed order."""
    _, group, sizes = episode.cpu().unique(return_inverse=True, return_counts=True)
    sums = torch.zeros(len(sizes), rows.shape[1], device="cpu").index_add(0, group, rows.cpu())
    return rows - (sums / sizes[:, None])[group].to(rows).lerp(rows.mean(0), BETWEEN_WEIGHT)


def efforts(move: Tensor) -> Tensor:
    """Moving at all, the squared length along the ground, and climbing."""
    ground = move[..., :2].square().sum(-1)
    return torch.stack([ground.clamp(max=1), ground, move[..., 2].clamp(min=0)], -1)
