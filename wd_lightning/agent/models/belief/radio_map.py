"""`RadioMap`: what code outside the agent may ask of a world model that maps the gains."""

from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.links import Gains, Links
from wd_lightning.agent.models.belief.lookahead import Belief
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.models.belief.rewards.serving import first_vehicle, spread_out
from wd_lightning.agent.models.belief.terms.base import Term
from wd_lightning.agent.models.belief.terms.stations import Stations
from wd_lightning.agent.models.belief.terms.weather.term import Weather
from wd_lightning.agent.records import State, each

FORECAST_LINKS, MAPPED_LINKS = 256, 20_000
"""So many are computed at a time."""
SAME_USER, RECENT_STEPS = 0.02, 10
"""A forecast's user is the one who was nearest to its place in so many steps, if within this share of a side."""


class WeatherMap(NamedTuple):
    loss_db: Tensor
    """(places,): what the weather is believed to take from a gain now."""
    std_db: Tensor
    along: bool
    """Whether both are for each unit of a link's length there, and not for a vehicle that is there."""


class RadioMap:
    """`Policy.radio_map` gives it. Lengths are in the observation's unit, which on the UAV is a cell."""

    def __init__(self, model: BeliefModel) -> None:
        self._model, self.layout = model, model.layout

    @property
    def terms(self) -> dict[str, Term]:
        """The terms of a gain, by their names in `model.terms`. A plug-in goes by the name of its class."""
        return {name: term for name, term in self._model.gains.terms.items() if isinstance(term, Term)}

    @property
    def stations(self) -> Stations | None:
        """The maps of the users that stand in one place in all the logs, if there are any and the term is on."""
        return next((term for term in self._model.gains.plain if isinstance(term, Stations)), None)

    def tell_closed_moves(self, closed: Tensor) -> None:
        """Plan by a known map of closed moves, (x, y, actions) by the cell, in place of the one that was learned."""
        self._model.zones.tell(closed)

    def draw_world(self, state: State, generator: torch.Generator) -> State:
        """The same states, each in a world that is drawn from what it believes, and from which it can dream."""
        return self._model.draw_world(state, generator)

    def weather(self, state: State, places: Tensor) -> WeatherMap:
        """What one state believes of the weather at (places, 2). With that term off, it believes in none."""
        for name, term in self._model.gains.in_flight.items():
            if isinstance(term, Weather):
                return WeatherMap(*term.loss_map(state.memory.terms[name], state.memory.time, places), term.along)
        return WeatherMap(places.new_zeros(len(places)), places.new_zeros(len(places)), along=False)

    def gains(self, state: State, own: Tensor) -> tuple[Tensor, Tensor]:
        """What one state believes of each user's gain from each of the places `own`, (places, 2 + status).

        Returns the mean and the deviation of the link's own part, in dB, each (places, users).
        """
        mean_db, deviation_db = self._gains_at(own, self.layout.split(state.observation).users[0, 0], state.memory)
        return mean_db[0, 0].T, (torch.zeros_like(mean_db) if deviation_db is None else deviation_db)[0, 0].T

    def rewards(self, state: State, own: Tensor) -> Tensor:
        """(places,): the reward that one state expects with its first vehicle at each of the places `own`."""
        seen, teammates = each(lambda part: part[:, :1], self.layout.split(state.observation)), state.memory.teammates
        gains, seen = self._gains_at(own, seen.users[0, 0], state.memory), seen._replace(own=own[None, None])
        return self._model.reward.expected(gains, seen, teammates and first_vehicle(teammates))[0][0, 0]

    def route_rewards(self, own: Tensor) -> tuple[Tensor, Tensor] | None:
        """The mean and the deviation of the reward at each of the places `own`, if it flies to a goal by such a map."""
        goal = self._model.goal
        return goal.map(goal.lattice.coordinates(own)) if goal and goal.plans_route else None

    def _gains_at(self, own: Tensor, users: Tensor, belief: Belief) -> Gains:
        """(1, 1, users, places). The places are asked about as if they were the vehicles of that one flight."""
        parts = own.split(max(1, MAPPED_LINKS // len(users)))
        links = (Links.of(part[None], users.expand(1, len(part), -1, -1), belief.time) for part in parts)
        gains = (self._model.gains.moments(part, belief.terms) for part in links)
        return each(lambda *parts: torch.cat(parts, 1).mT[:, None], *gains)

    def forecast(self, flown: Observation, asked: Observation, time: Tensor, given: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, in dB, and the variance, in dB², of m measurements by a lone vehicle, each (m,).

        Args:
            flown: the flight so far, with a row for each step and no axis for vehicles.
            asked: the links, likewise, each to one user. Their signals are not read.
            time: (m,), of each link, in steps from the first of `flown`.
            given: (m,), how many steps of `flown` each forecast may use.
        """
        model, mean_db, variance = self._model, torch.empty_like(time), torch.empty_like(time)
        memory = time.new_zeros(1, model.memory_size)
        now, states = memory[:, -1:], model.blank(memory[:, -1:], flown.users.shape[1])
        for step in range(int(given.max()) + 1):
            if step > 0:
                state = model.observe(self.layout.join_row(each(lambda part: part[step - 1 : step], flown)), memory)  # noqa: B023
                memory, now, states = model.remember(state), state.memory.time, state.memory.terms
            for rows in filter(len, (given == step).nonzero()[:, 0].split(FORECAST_LINKS)):
                then = time[rows, None] + 1
                links = Links.of(asked.own[rows, None], asked.users[rows, None], then)
                user = _nearest(asked.users[rows, 0], flown.users[:step], SAME_USER * self.layout.side)
                moments = model.gains.forecast(links, states, (then - now).clamp(min=0), user)
                mean_db[rows], variance[rows] = (part.flatten() for part in moments)
        return mean_db, variance

    def expected_rewards(self, own: Tensor, users: Tensor, starts: Tensor, open_places: Tensor) -> Tensor:
        """(vehicles, places): the reward that is expected before a flight, in its middle.

        A fleet spreads out from its starts. Each vehicle in turn then takes its best open place, and its reward is the
        team's with the others at theirs.

        Args:
            own: (places, 2 + status), a vehicle's x, y and status at each place.
            users: (users, 2).
            starts: (vehicles, 2).
            open_places: (places,), true where a vehicle may stay.
        """
        reward, gains = self._model.reward, self._prior_gains(own, users)
        gain_db = gains.mean_db[0, 0].T
        seen = Observation(own, users[None, None], gain_db, own, self._model.first_values(len(users)))
        goals = torch.cdist(spread_out(starts[None], users[None], seen.present[0])[0], own[:, :2]).argmin(1)
        size, maps = max(1, MAPPED_LINKS // len(users)), own.new_empty(len(goals), len(own))
        chunks = [slice(first, first + size) for first in range(0, len(own), size)]
        parts = [(each(itemgetter((..., chunk)), gains), seen._replace(own=own[None, None, chunk])) for chunk in chunks]
        for _ in range(min(2, len(goals))):
            for vehicle in range(len(goals)):
                team = reward.team(gain_db[goals][None], own[goals][None])
                others = each(itemgetter((slice(None), vehicle, None)), team)
                maps[vehicle] = torch.cat([reward.expected(*part, others)[0][0, 0] for part in parts])
                goals[vehicle] = maps[vehicle].where(open_places, -torch.inf).argmax()
        return maps

    def _prior_gains(self, own: Tensor, users: Tensor) -> Gains:
        """(1, 1, users, places): in the middle of a flight that has read nothing."""
        model = self._model
        time = model.termination.longest.view(1, 1) // 2
        first = Links.of(own[None, :1], users[None, None], time)
        states, _ = model.gains.update(model.blank(time, len(users)), first, users.new_full(first.shape, torch.nan))
        return self._gains_at(own, users, Belief(time, states, time, None))


def _nearest(places: Tensor, tracks: Tensor, reach: float) -> Tensor:
    """(m,): whose track, (steps, users, 2), comes nearest to each place, (m, 2). −1 if none comes within `reach`."""
    if not len(tracks):
        return torch.full((len(places),), -1, device=places.device)
    distance, user = (places[:, None, None] - tracks[-RECENT_STEPS:]).norm(dim=-1).nan_to_num(torch.inf).amin(1).min(1)
    return user.where(distance < reach, -1)
