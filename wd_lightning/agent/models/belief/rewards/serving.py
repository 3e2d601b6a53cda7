"""Who serves whom in a fleet: each user is served by the vehicle that it hears best, and the others interfere."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.records import each

NEPERS_PER_DB = math.log(10) / 10
TIE_DB = 0.5
"""Expected gains this close may be either way round. It also smooths the map that is planned on."""
EXACT_TIE_DB = 1e-3
"""For gains that were measured."""
LLOYD_STEPS = 4
LANDED_DB = -1e4
"""The gain of a vehicle that is down."""


class Teammates(NamedTuple):
    """What each user receives of the vehicles other than one. Powers are relative to the knee."""

    best: Tensor
    """(n, vehicles, users): from the strongest of them."""
    rest: Tensor
    """(n, vehicles, users): the sum from all but that."""
    server: Tensor
    """(n, vehicles, users, vehicles): one-hot, for the strongest."""
    each: Tensor
    """(n, vehicles, users, vehicles): from each of them, and 0 from the one."""
    own: Tensor | None = None
    """(n, vehicles, vehicles, 2 + status): their x, y and status, with NaN for the one itself. See `placed`."""


def relative_power(gain_db: Tensor, knee_db: Tensor) -> Tensor:
    """Gains as powers over the knee, which is the gain at which interference matters as much as noise."""
    return (NEPERS_PER_DB * (gain_db - knee_db)).clamp(-30, 30).exp()


def teammates_of(power: Tensor) -> Teammates:
    """From each vehicle's power at each user, (n, vehicles, users)."""
    numbers = torch.arange(power.shape[1], device=power.device)
    others = power.mT[:, None] * (numbers[:, None, None] != numbers)
    best, server = others.max(-1)
    return Teammates(best, others.sum(-1) - best, (server[..., None] == numbers).float(), others)


def placed(teammates: Teammates, own: Tensor) -> Teammates:
    """With where they are, from each vehicle's x, y and status, (n, vehicles, 2 + status)."""
    numbers = torch.arange(own.shape[1], device=own.device)
    return teammates._replace(own=torch.where((numbers[:, None] == numbers)[..., None], torch.nan, own[:, None]))


def first_vehicle(teammates: Teammates) -> Teammates:
    """Those of vehicle 0 alone, with its axis kept."""
    return each(lambda part: part[:, :1], teammates)


def share_taken(power: Tensor, teammates: Teammates, tie_db: float) -> Tensor:
    """From 0 to 1: whether each user goes to the one vehicle. The arguments and the shape are those of `service`."""
    return ((power / teammates.best[..., None]).log() / (NEPERS_PER_DB * tie_db)).sigmoid()


def service(power: Tensor, present: Tensor, teammates: Teammates, tie_db: float) -> tuple[Tensor, Tensor]:
    """Each user's log SINR, up to a constant, and the log of its server's load, with one vehicle at each place.

    Args:
        power: (n, vehicles, users, places), of that vehicle. The results have this shape too.
        present: (n, vehicles, users, 1), 1 or 0.
        teammates: of the others.
        tie_db: a user whose two best gains are about this close is shared between them.
    """
    best, taken = teammates.best[..., None], share_taken(power, teammates, tie_db)
    own_load = (present * taken).sum(2, keepdim=True).clamp(min=1).log()
    their_load = teammates.server @ (teammates.server.mT @ (present * (1 - taken))).clamp(min=1).log()
    # SINR ∝ the strongest power / (1 + the sum of the others)
    sinr = power.maximum(best) / (1 + teammates.rest[..., None] + power.minimum(best))
    return sinr.log(), their_load + taken * (own_load - their_load)


def spread_out(centres: Tensor, users: Tensor, present: Tensor) -> Tensor:
    """Vehicles, (n, vehicles, 2), after a few steps of k-means on their users, (n, users, 2), who are `present`."""
    users, numbers = users.nan_to_num(), torch.arange(centres.shape[1], device=users.device)[:, None]
    for _ in range(LLOYD_STEPS):
        nearest = (centres[:, :, None] - users[:, None]).square().sum(-1).argmin(1, keepdim=True)
        own = present.float()[:, None] * (nearest == numbers)
        centres = (own @ users + 1e-3 * centres) / (own.sum(-1, keepdim=True) + 1e-3)
    return centres
