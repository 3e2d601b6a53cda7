"""What a belief expects of links that lie ahead, and of the sky and the reward at any place."""

import torch
from torch import Tensor

from wd_lightning.agent.layout import Vehicle
from wd_lightning.agent.models.belief import kalman
from wd_lightning.agent.models.belief.fleet import FleetModel, spread_out
from wd_lightning.agent.models.belief.kalman import Belief
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.models.belief.outlook import Memory
from wd_lightning.agent.models.belief.radio import SignalModel
from wd_lightning.agent.records import each

LINKS_AT_ONCE = 256
PROSPECT_LINKS = 20_000


def link_forecast(
    model: BeliefModel, flown: Vehicle, asked: Vehicle, time: Tensor, given: Tensor
) -> tuple[Tensor, Tensor]:
    """The mean and the variance of n measurements, each of one link.

    `flown` has a row for each step so far. A link is at its `time`, in steps from the first of those, and is given
    that many of them.
    """
    mean, variance, belief = torch.empty_like(time), torch.empty_like(time), model.blank(time.new_zeros(1, 1))
    for step in range(int(given.max()) + 1):
        if step:
            seen = each(lambda part: part[step - 1 : step], flown)  # noqa: B023
            belief = model.observe(model.layout.join(seen), kalman.pack(belief)).memory.belief
        for rows in filter(len, (given == step).nonzero()[:, 0].split(LINKS_AT_ONCE)):
            links = each(lambda part: part[rows], asked)  # noqa: B023
            mean[rows], variance[rows] = _ahead(model.radio, belief, links, time[rows, None] + 1)
    return mean, variance


def _ahead(radio: SignalModel, belief: Belief, asked: Vehicle, time: Tensor) -> tuple[Tensor, Tensor]:
    statistics, steps, sight = radio.statistics, (time - belief.time).clamp(min=0), radio.sight(asked, time)
    chances, gaussian, offset = kalman.posterior(belief, statistics)
    chances, later = chances.expand(len(time), -1), kalman.predict(belief, statistics, steps)._replace(time=time)
    sky = radio.sky_at(time, chances, gaussian * (-steps * statistics.renewal).exp())
    doubt = statistics.offset_variance / (1 + statistics.offset_variance * belief.precision)
    variance = kalman.variance(later, statistics, chances, sight.felt) + doubt
    variance = variance + statistics.user_variance + statistics.common_variance
    return (radio.expected(sight, sky) + radio.unit * offset)[:, 0], radio.unit**2 * variance[:, 0]


def sky_map(model: BeliefModel, memory: Memory, places: Tensor) -> tuple[Tensor, Tensor]:
    """The loss that one belief expects of the sky at (places, 2), and its deviation, in the signals' unit.

    Where the sky acts along the links, it is the loss for each unit of a link's length.
    """
    radio, statistics, belief = model.radio, model.radio.statistics, memory.belief
    felt = radio.links(places, places[:, None], belief.time[0]).overhead(statistics.frequencies)[:, 0]
    scale = radio.unit * (statistics.along / model.layout.side if radio.along else statistics.overhead)
    return -scale * felt @ memory.sky.now[0], scale * kalman.variance(belief, statistics, memory.chances, felt[None])[
        0
    ].sqrt()


def prospect(model: BeliefModel, own: Tensor, users: Tensor, starts: Tensor, open_places: Tensor) -> Tensor:
    """(vehicles, places): the reward that is expected before a flight, in its middle, for users at (users, 2).

    A fleet spreads out from its `starts`. Each vehicle in turn then takes its best open place, and its reward is the
    team's with the others at theirs.
    """
    radio, belief = model.radio, model.blank(model.ending.longest.view(1, 1) // 2)
    sky = radio.forecast(belief.time, kalman.posterior(belief, radio.statistics)).now
    present, parts = ~users.isnan().any(-1)[None], own.split(max(1, PROSPECT_LINKS // len(users)))

    def signals(at: Tensor) -> Tensor:
        return radio.expected(radio.sight(Vehicle(at, users.expand(len(at), -1, -1), at, at), belief.time), sky)

    if not isinstance(model, FleetModel):
        return torch.cat([model.reward.level(signals(part), present.float()) for part in parts])[None]
    goals = own[torch.cdist(spread_out(starts[None], users[None], present)[0], own[:, :2]).argmin(1)]
    maps = own.new_empty(len(goals), len(own))
    for vehicle in [*range(len(goals))] * 2:
        mates = each(lambda part: part[:, vehicle], model.reward.teammates(signals(goals)[None]))  # noqa: B023
        maps[vehicle] = torch.cat(
            [model.reward.beside(mates, signals(part).T[None], present.float())[0] for part in parts]
        )
        goals[vehicle] = own[maps[vehicle].where(open_places, -torch.inf).argmax()]
    return maps
