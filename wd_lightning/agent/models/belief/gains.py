"""A link's gain as the sum of the terms that `model.terms` lists."""

from collections.abc import Callable, Iterable, Iterator
from math import prod

import torch
from torch import Tensor, nn

from wd_lightning.agent.layers import uniform, zero_nan
from wd_lightning.agent.models.belief.links import Gains, Links
from wd_lightning.agent.models.belief.terms.base import FlightTerm, Motion, Term, TermFeatures, TermState
from wd_lightning.agent.models.belief.terms.buildings.term import Buildings
from wd_lightning.agent.models.belief.terms.each_link.term import EachLink
from wd_lightning.agent.models.belief.terms.path_loss import PathLoss
from wd_lightning.agent.models.belief.terms.plugin import users_term
from wd_lightning.agent.models.belief.terms.stations import Stations
from wd_lightning.agent.models.belief.terms.weather.term import Weather
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings, term_key

BUILT_IN: dict[str, type[Term]] = {
    "path_loss": PathLoss,
    "stations": Stations,
    "buildings": Buildings,
    "links": EachLink,
    "weather": Weather,
}

States = dict[str, TermState]
"""Of each flight term, by its name."""


class GainModel(nn.Module):
    """gain = Σ plain terms + Σ flight terms, in dB. Call `choose_terms` and `refresh` after any change."""

    missing: Tensor
    """The share of gains that the sensor misses."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__()
        terms = {term_key(name): term for name in settings.terms if (term := _build(name, task, settings))}
        self.terms = nn.ModuleDict(terms)
        self.all_terms = dict(sorted(terms.items(), key=lambda item: isinstance(item[1], FlightTerm)))
        for term in terms.values():
            if isinstance(term, EachLink):
                term.spread_by_plain_terms = self._spread
        self.register_buffer("missing", torch.zeros(()))
        self.choose_terms()

    def choose_terms(self) -> None:
        """Keep those that are active. Where each link has a belief, the weather may have nothing left to explain."""
        terms = {name: term for name, term in self.all_terms.items() if term.is_active()}
        each_link = next((term for term in terms.values() if isinstance(term, EachLink)), None)
        if each_link and not each_link.weather_share:
            terms = {name: term for name, term in terms.items() if not isinstance(term, Weather)}
        self.plain = [term for term in terms.values() if not isinstance(term, FlightTerm)]
        self.in_flight = {name: term for name, term in terms.items() if isinstance(term, FlightTerm)}
        self.sharp = each_link is not None
        """Whether gains may change much from one cell to the next, as at a shadow's edge."""
        self.drifts = not self.sharp or len(self.in_flight) > 1
        """Whether gains may change with the time alone."""
        self._shapes: dict[int, list[tuple[str, str, tuple[int, ...]]]] = {}
        self._others: dict[str, Callable[[int], dict[str, tuple[int, ...]]]] = {}

    def also_carry(self, name: str, shapes: Callable[[int], dict[str, tuple[int, ...]]]) -> None:
        """Pack a state that is no term's with theirs, until the next `choose_terms`. See `FlightTerm.state_shapes`."""
        self._others[name] = shapes
        self._shapes.clear()

    @property
    def _each_link(self) -> EachLink | None:
        return next((term for term in self.in_flight.values() if isinstance(term, EachLink)), None)

    def refresh(self, motion: Motion) -> None:
        """See `Term.refresh`."""
        for term in self.all_terms.values():
            term.refresh(motion)

    def _plain_gain(self, links: Links) -> Tensor:
        gain_db = links.time.new_zeros(())
        for term in self.plain:
            gain_db = term.add_to(gain_db, links, {})
        return gain_db.expand(links.shape)

    def _spread(self, links: Links) -> Tensor | float:
        spread: Tensor | float = 1.0
        for term in self.plain:
            spread = spread * term.spread(links)
        return spread

    def mean(self, links: Links, states: States) -> Tensor:
        """The expected gains in dB, of the links' shape."""
        return self.moments(links, states).mean_db

    def moments(self, links: Links, states: States) -> Gains:
        """The expected gains, and their doubt."""
        gains = Gains(links.once(self._plain_gain), None)
        for name, term in self.in_flight.items():
            gains = _with_term(gains, term, links, states[name])
        return gains

    def _residual_for(self, term: Term, residual_db: Tensor, of_plain_db: Tensor) -> Tensor:
        """The residual of the terms before it, except that the links and the weather divide that of the plain ones."""
        each_link = self._each_link
        if each_link and isinstance(term, Weather):
            return each_link.weather_part(of_plain_db)
        return of_plain_db if term is each_link else residual_db

    # The belief in flight.

    def state_size(self, users: int) -> int:
        """The number of values that one flight carries."""
        return sum(prod(shape) for _, _, shape in self._carried(users))

    def _carried(self, users: int) -> list[tuple[str, str, tuple[int, ...]]]:
        """The term, the name and the shape of each tensor that one flight carries."""
        if users not in self._shapes:
            shapes = {name: term.state_shapes for name, term in self.in_flight.items()} | self._others
            self._shapes[users] = [
                (name, *part) for name, shapes_of in shapes.items() for part in shapes_of(users).items()
            ]
        return self._shapes[users]

    def pack(self, time: Tensor, states: States, users: int) -> Tensor:
        """(n, state_size + 1): the states, and then the time, (n, 1), as one memory."""
        parts = [states[name][part].reshape(time.shape[0], prod(shape)) for name, part, shape in self._carried(users)]
        return torch.cat([*parts, time], 1)

    def unpack(self, memory: Tensor, users: int) -> tuple[Tensor, States]:
        """The inverse of `pack`."""
        carried = self._carried(users)
        *parts, time = memory.split([prod(shape) for _, _, shape in carried] + [1], 1)
        states: States = {name: {} for name in self.in_flight}
        for (name, part, shape), values in zip(carried, parts, strict=True):
            states.setdefault(name, {})[part] = values.reshape(memory.shape[0], *shape)
        return time, states

    def users_in(self, memory: Tensor) -> int | None:
        """For how many users a memory, (n, size), was packed: 0 if no term keeps a state for each. None if not ours."""
        shared = self.state_size(0) + 1
        each = self.state_size(1) + 1 - shared
        users, rest = divmod(memory.shape[1] - shared, each) if each else (0, memory.shape[1] - shared)
        return users if users >= 0 and not rest else None

    def reseated(self, states: States, earlier: Tensor) -> States:
        """The states for other users. `earlier`, (users,), is the number that each had, or −1 for a newcomer."""
        states = {name: dict(state) for name, state in states.items()}
        for (name, part, one), (_, _, two) in zip(self._carried(1), self._carried(2), strict=True):
            if one != two:  # its first axis is for the users
                values = states[name][part]
                states[name][part] = torch.cat([values, values.new_zeros(len(values), *one)], 1)[:, earlier]
        return states

    def forgotten(self, states: States, users: int) -> States:
        """The states with nothing carried over."""
        states = {name: dict(state) for name, state in states.items()}
        for name, part, _ in self._carried(users):
            if name in states:
                states[name][part] = torch.zeros_like(states[name][part])
        return states

    def advance(self, states: States, steps: int) -> States:
        """Some steps later, with no reading."""
        return {name: term.advance(states[name], steps) for name, term in self.in_flight.items()}

    def update(self, states: States, links: Links, measured_db: Tensor) -> tuple[States, Gains]:
        """The states after one step's gains, (n, vehicles, users), NaN where missing; and the gains then expected."""
        gains, updated = Gains(links.once(self._plain_gain), None), {}
        of_plain_db = measured_db - gains.mean_db
        for name, term in self.in_flight.items():
            residual_db = self._residual_for(term, measured_db - gains.mean_db, of_plain_db)
            updated[name] = term.update(states[name], links, residual_db)
            gains = _with_term(gains, term, links, updated[name])
        return updated, gains

    def features(self, links: Links, states: States) -> TermFeatures:
        """The sums of what the terms tell Q. Each broadcasts with (n, vehicles, actions)."""
        told = [features for name, term in self.in_flight.items() if (features := term.features(links, states[name]))]
        if not told:
            return TermFeatures(*links.time.new_zeros(3, 1, 1, 1))
        return TermFeatures(*(sum(parts[1:], parts[0]) for parts in zip(*told, strict=True)))

    def forecast(self, links: Links, states: States, steps: Tensor, user: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, in dB, and the variance, in dB², of measurements ahead. See `FlightTerm.forecast`.

        `user`, (m,), is the number that each link's user has in the one flight's states, or −1 for a stranger.
        """
        mean_db = links.once(self._plain_gain)
        variance = torch.zeros_like(mean_db)
        for name, term in self.in_flight.items():
            state, shapes = states[name], term.state_shapes(1)
            if own_parts := [part for part in shapes if shapes[part] != term.state_shapes(2)[part]]:
                seated = self.reseated(states, user)[name]
                state = {part: values.expand(len(user), *values.shape[1:]) for part, values in state.items()}
                state |= {part: seated[part].transpose(0, 1) for part in own_parts}
            own_mean_db, own_variance = term.forecast(links, state, steps)
            mean_db, variance = mean_db + own_mean_db, variance + own_variance
        return mean_db, variance

    # Dreams.

    def draw(self, links: Links, states: States | None, generator: torch.Generator) -> States:
        """The hidden truths of dreams: from the posterior, or with no states from the prior."""
        return {
            name: term.draw(links, None if states is None else states[name], generator)
            for name, term in self.in_flight.items()
        }

    def sample(self, truths: States, links: Links, generator: torch.Generator) -> tuple[Tensor, States]:
        """One step of a dream: what the sensor reads, (n, vehicles, users) in dB, and the truths then."""
        gain_db, following = links.once(self._plain_gain), {}
        for name, term in self.in_flight.items():
            own_db, following[name] = term.sample(truths[name], links, generator)
            gain_db = gain_db + own_db
        return gain_db.masked_fill(uniform(generator, gain_db, *gain_db.shape) < self.missing, torch.nan), following

    # Learning. The links carry their measured gains.

    def _residuals(self, links: Links, terms: Iterable[Term]) -> Iterator[tuple[Term, Tensor]]:
        """Each term, with what the plain terms before it leave. A term is asked after the caller has fitted it."""
        assert links.measured_db is not None
        gain_db = links.time.new_zeros(())
        for term in terms:
            residual_db = links.measured_db - gain_db
            yield term, self._residual_for(term, residual_db, residual_db)
            if term in self.plain:
                with torch.no_grad():
                    gain_db = term.add_to(gain_db, links, {})

    @property
    def _in_use(self) -> tuple[Term, ...]:
        return (*self.plain, *self.in_flight.values())

    def fit(self, links: Links, present: Tensor) -> None:
        """Fit the closed forms to single steps, in the order flown. `present` is (steps, vehicles, users)."""
        # Each term's fit may make it active. But the links' fit decides that for the weather, which so comes last.
        terms = sorted(self.all_terms.values(), key=lambda term: isinstance(term, Weather))
        for term, residual_db in self._residuals(links, terms):
            if term in self._in_use or not isinstance(term, Weather):
                term.fit(links, residual_db)
                self.choose_terms()
        assert links.measured_db is not None
        measured = ~links.measured_db.isnan()
        self.missing.copy_(1 - measured.sum() / present[measured.any(-1)].sum())

    def loss(self, links: Links, flights: Tensor, generator: torch.Generator) -> Tensor:
        """The sum over the terms that have parameters. See `Term.loss`."""
        total = torch.zeros_like(flights)
        for term, residual_db in self._residuals(links, self._in_use):
            if any(parameter.requires_grad for parameter in term.parameters()):
                total = total + term.loss(links, residual_db, flights, generator)
        return total

    def examine(self, links: Links, generator: torch.Generator) -> None:
        """See `Term.examine`."""
        for term, residual_db in self._residuals(links, self._in_use):
            term.examine(links, residual_db, generator)

    def after_update(self) -> None:
        """See `Term.after_update`."""
        for term in self._in_use:
            term.after_update()

    def denoised(self, links: Links) -> Tensor:
        """The measured gains, (n, vehicles, users), with the missing ones filled in.

        The differences between the users' residuals are shrunk by the share of them that is noise.
        """
        assert links.measured_db is not None
        plain_db, measured = links.once(self._plain_gain), ~links.measured_db.isnan()
        residual_db = zero_nan(links.measured_db - plain_db)
        shared_db = residual_db.sum(-1, keepdim=True) / measured.sum(-1, keepdim=True).clamp(min=1)
        judges = [self._each_link] if self._each_link else self.in_flight.values()
        noise_share = max((float(term.noise_share) for term in judges), default=0.0)
        return plain_db + shared_db + (1 - noise_share) * measured * (residual_db - shared_db)


def _with_term(gains: Gains, term: FlightTerm, links: Links, state: TermState) -> Gains:
    if (moments := term.moments(links, state)) is None:
        return gains._replace(mean_db=term.add_to(gains.mean_db, links, state))
    mean_db, variance = moments
    if gains.deviation_db is not None:
        variance = variance + gains.deviation_db.square()
    return Gains(gains.mean_db + mean_db, variance.sqrt())


def _build(name: str, task: Task, settings: ModelSettings) -> Term | None:
    """The term that an entry of `model.terms` names, or None if the task has no use for it."""
    if name not in BUILT_IN:
        return users_term(name, task, settings)
    return BUILT_IN[name](task, settings) if BUILT_IN[name].applies_to(task) else None
