"""A fleet's reward, as a learned curve of each user's best signal over the others', and of its vehicle's load."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.reward import KNOTS, SLACK, Reward, efforts, within_episodes

NEPERS = math.log(10) / 10
DOUBT_DB = 0.5
"""Expected signals this close may be either way round. It also smooths the map that is planned on."""
KNEES_DB = tuple(range(-24, 25, 8))
"""The knee is sought this far from the usual best signal, and then halfway to its neighbours, twice."""


class Teammates(NamedTuple):
    """What the other vehicles mean to each user of one. Powers are relative to the knee. Each is (n, users)."""

    best: Tensor
    rest: Tensor
    """The sum of all but the best."""
    server: Tensor
    """(n, users, vehicles): one-hot, for the best."""


class TeamReward(Reward):
    """r = mean of f(q) + b ln(load), or of f(q) / load; plus the moves' costs.

    q is the log of a user's best signal, less that of 1 + the others' sum over a knee. The load is the number of
    users who hear that vehicle best. Nothing depends on the number of vehicles.
    """

    knee_db: Tensor
    divided: Tensor
    """1 for the second form."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("knee_db", torch.zeros(()))
        self.register_buffer("divided", torch.zeros(()))

    def refresh(self) -> None:
        self.divides = bool(self.divided)

    def _power(self, signals: Tensor) -> Tensor:
        return (NEPERS * (signals - self.knee_db)).clamp(-30, 30).exp()

    def teammates(self, signals: Tensor) -> Teammates:
        """For each vehicle, from (n, vehicles, users). Its parts are (n, vehicles, users, ...)."""
        numbers = torch.arange(signals.shape[1], device=signals.device)
        others = self._power(signals).mT[:, None] * (numbers[:, None, None] != numbers)
        best, server = others.max(-1)
        return Teammates(best, others.sum(-1) - best, (server[..., None] == numbers).float())

    def _links(self, signals: Tensor, present: Tensor, mates: Teammates, doubt_db: float) -> tuple[Tensor, Tensor]:
        """q and ln(load), (n, users, places), with one vehicle at each place. Near a tie, a user is shared."""
        power, best = self._power(signals), mates.best[..., None]
        taken = ((power / best).log() / (NEPERS * doubt_db)).sigmoid()
        theirs = mates.server @ (mates.server.mT @ (present * (1 - taken))).clamp(min=1).log()
        own = (present * taken).sum(1, keepdim=True).clamp(min=1).log()
        return (power.maximum(best) / (1 + mates.rest[..., None] + power.minimum(best))).log(), theirs + taken * (
            own - theirs
        )

    def beside(self, mates: Teammates, signals: Tensor, present: Tensor) -> Tensor:
        """The reward before the moves' costs, where one vehicle has these signals, (n, users, ...)."""
        present = present.flatten(1)[..., None]
        quality, load = self._links(signals.reshape(*signals.shape[:2], -1), present, mates, DOUBT_DB)
        worth = curves.read(self.curves[0], *curves.locate((quality - self.span[0]) * self.span[1], KNOTS))
        worth = worth / load.exp() if self.divides else torch.addcmul(worth, self.crowd_weight, load)
        level = (worth * present).sum(1) / present.sum(1).clamp(min=1) + self.curves[1, 0]
        return level.reshape(-1, *signals.shape[2:])

    def fit(self, signals: Tensor, present: Tensor, move: Tensor, reward: Tensor, episode: Tensor) -> None:
        """From single steps. `signals` is (steps, vehicles, users), and `move` (steps, vehicles, 3)."""
        shares = present / present.sum(1, keepdim=True).clamp(min=1)
        ridge = 1e-4 * torch.eye(4, device="cpu")
        penalties = [torch.block_diag(weight * curves.bending(KNOTS), ridge) for weight in curves.SMOOTHINGS[1:]]

        def solve(knee_db: float, divided: bool) -> tuple[float, Tensor]:
            self.knee_db.fill_(knee_db)
            mates = Teammates(*(part[:, 0] for part in self.teammates(signals)))
            quality, load = (
                part[..., 0] for part in self._links(signals[:, 0, :, None], present[..., None], mates, 1e-3)
            )
            self._spread_knots(quality[present > 0])
            basis = curves.basis((quality - self.span[0]) * self.span[1], KNOTS)
            mean = ((shares / load.exp() if divided else shares)[:, None] @ basis)[:, 0]
            crowding = (shares * load).sum(1, keepdim=True) * (not divided)
            rows = torch.cat([mean, crowding, efforts(move).sum(1), reward[:, None]], 1)
            centred = within_episodes(rows, episode)
            fitted, error = curves.least_squares(centred[:, :-1], centred[:, -1], penalties, SLACK)
            return error, torch.cat([fitted, (rows[:, -1] - rows[:, :-1] @ fitted).mean()[None]])

        usual_db = float(signals.amax(1)[present > 0].median())
        errors = {
            (usual_db + shift, form): solve(usual_db + shift, form)[0] for shift in KNEES_DB for form in (False, True)
        }
        for shift_db in (4, 2):
            knee_db, divided = min(errors, key=errors.__getitem__)
            errors |= {(near, divided): solve(near, divided)[0] for near in (knee_db - shift_db, knee_db + shift_db)}
        knee_db, divided = min(errors, key=errors.__getitem__)
        curve, crowding, costs, constant = solve(knee_db, divided)[1].split([KNOTS, 1, 3, 1])
        self.curves.copy_(torch.stack([curve, constant.expand(KNOTS)]))
        self.crowd_weight.copy_(crowding[0])
        self.move_weights.copy_(costs)
        self.divided.fill_(divided)
