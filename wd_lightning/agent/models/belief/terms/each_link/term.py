"""Each link's own loss as a term of the belief."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import full_precision, normal, uniform, zero_nan
from wd_lightning.agent.models.belief import curves
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.base import FlightTerm, Motion, TermState
from wd_lightning.agent.models.belief.terms.each_link import process, split
from wd_lightning.agent.models.belief.terms.each_link.masts import MastMaps
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings

KNOTS, KNOTS_PER_LOG = 8, 2.0
"""Of the curves of ln(1 + range / r₀)."""
DIMENSIONS = 6
"""Of a link's point: two for the bearing, the range, the level, and the user's x and y."""
LEAST_VARIANCE = 0.05
"""No range is believed to have less than this share of the mean variance."""
LEAST_OWN_SHARE = 0.25
"""With less of the differences between users their own, the weather along their links is the better belief."""
USEFUL_MAP = 0.8
"""A map has proved to be of use if it leaves less than this share of the variance."""
SCORED_STEPS, SCORED_LINKS = 40, 40
"""The likelihood is taken at so many steps of so many links."""
DREAM_WAVES = 48
"""A dream's shadows are a sum of this many random waves for each user (Rahimi and Recht 2007)."""


class EachLink(FlightTerm):
    """m(d) + s(x) × (b + f(x)) in dB, where b + f is a Gaussian process of each user's own, drawn anew in each flight.

    Shadows are wedges that start at the user. So x is the bearing from the user and the log of the range d, in which a
    reading tells of much ground. x also has the level and the user's place, for one who walks. The prior's deviation
    s is a curve of the range, times the `spread` that a map gives. The constant b is a loss that stays with the user.
    A user who stands in one place in every episode keeps a map from flight to flight.

    Its state is each user's `process.Readings`. It is active only where links do differ, and otherwise costs nothing.
    """

    in_use: Tensor
    weather_share: Tensor
    """See `split.Split`."""
    mean_curve: Tensor
    """(KNOTS,): m, in dB."""
    deviation_curve: Tensor
    """(KNOTS,): s, in dB, where the spread is 1."""
    near: Tensor
    """r₀. It is saved, so that the curves hold in an area of another size."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        altitude = self.layout.structure.altitude
        self.register_buffer("near", torch.tensor(altitude / 2 if altitude else self.layout.side / 16))
        self.register_buffer("in_use", torch.tensor(False))
        self.register_buffer("weather_share", torch.zeros(()))
        self.register_buffer("mean_curve", torch.zeros(KNOTS))
        self.register_buffer("deviation_curve", torch.ones(KNOTS))
        # Each is the log of a factor on its setting, with a Gaussian prior about 0.
        self.learned = nn.ParameterDict({"lengths": torch.zeros(4), "sizes": torch.zeros(2), "noise": torch.zeros(2)})
        self.masts = MastMaps()
        self.spread_by_plain_terms: Callable[[Links], Tensor | float] = self.spread
        """The product of their `spread`s. `GainModel` sets it."""

    def is_active(self) -> bool:
        return bool(self.in_use)

    def refresh(self, motion: Motion) -> None:
        self._set_kernel()
        self.lattice = Lattice(self.layout, motion.effects)
        self.noise_share = (self.sensor_variance / self.deviation_curve.square().mean()).clamp(max=1)

    def _set_kernel(self) -> None:
        """From the parameters. All variances but the sensor's are in units of that of f."""
        prior, learned = self.settings.links, self.learned
        bearing, log_range, level, walk = (learned["lengths"] / 2).exp()
        bearing, walk = prior.bearing_rad * bearing, self.near * walk
        self.lengths = torch.stack([bearing, bearing, prior.log_range * log_range, 3 * level, walk, walk])
        constant, field = learned["sizes"].exp()
        constant, field = constant * prior.constant_share, field * (1 - prior.constant_share)
        self.field_size, self.constant_variance = field.sqrt(), constant / field
        sensor, fine = learned["noise"].exp()
        self.sensor_variance, self.fine_variance = prior.noise_db**2 * sensor, 0.03 * fine

    # A link's place in the process.

    def _log_range(self, links: Links) -> Tensor:
        return (1 + links.squared_distance.sqrt() / self.near).log()

    def _knot_position(self, links: Links) -> Tensor:
        return (KNOTS_PER_LOG * links.once(self._log_range)).clamp(max=KNOTS - 1)

    def _prior(self, links: Links) -> tuple[Tensor, Tensor]:
        """The mean before a flight, and the deviation of f, both in dB. A mast has those that earlier flights leave."""
        mean_db, deviation_db = self._stranger(links)
        if not len(self.masts.places):
            return mean_db, deviation_db
        mean, share = self.masts(links, self.lattice)
        return mean_db + deviation_db * mean, deviation_db * share

    def _stranger(self, links: Links) -> tuple[Tensor, Tensor]:
        """Those of a user who has not been met before."""
        position = curves.locate(self._knot_position(links), KNOTS)
        deviation_db = curves.read(self.deviation_curve, *position) * self.spread_by_plain_terms(links)
        return curves.read(self.mean_curve, *position), self.field_size * deviation_db

    def _points(self, links: Links) -> Tensor:
        """(n × users, vehicles × places, DIMENSIONS), in correlation lengths."""
        # Overhead the bearing means nothing, so its circle shrinks to a point there.
        inverse = (links.squared_distance + (self.near / 3) ** 2).rsqrt()
        east, north = (part * inverse for part in links.east_north)
        level = F.pad(self.layout.signal_inputs(links.vehicle)[..., :1], (0, 1))[..., 0]
        parts = east, north, links.once(self._log_range), level, *links.user.unbind(-1)
        scaled = [
            _by_user((part / length).expand(links.shape)) for part, length in zip(parts, self.lengths, strict=True)
        ]
        return torch.stack(scaled, 1).mT

    def _noise(self, deviation_db: Tensor) -> Tensor:
        """Of a reading, in units of f: the sensor's, and detail that is finer than the process."""
        return self.sensor_variance / deviation_db.square() + self.fine_variance + process.LEAST_NOISE

    # Sharing with the weather.

    def weather_part(self, residual_db: Tensor) -> Tensor:
        """The part of the residuals, (n, vehicles, users, ...), that is left to the weather. NaN stays NaN."""
        return self.weather_share * split.mean_over_users(residual_db) + 0 * residual_db

    def _own_part(self, residual_db: Tensor) -> Tensor:
        return residual_db - self.weather_part(residual_db)

    # The belief in flight.

    def state_shapes(self, users: int) -> dict[str, tuple[int, ...]]:
        return {name: (users, *shape) for name, shape in process.shapes(self.settings.links.slots, DIMENSIONS).items()}

    def update(self, state: TermState, links: Links, residual_db: Tensor) -> TermState:
        """Condition each user's process on each vehicle's reading in turn."""
        mean_db, deviation_db = links.once(self._prior)
        values = (self._own_part(residual_db) - mean_db) / deviation_db
        values, noise, points = _by_user(values), _by_user(self._noise(deviation_db)), links.once(self._points)
        known = _readings(state)
        for vehicle in range(links.shape[1]):
            value = values[:, vehicle]
            known = process.add(known, points[:, vehicle], zero_nan(value), noise[:, vehicle], ~value.isnan())
        return {name: part.unflatten(0, (-1, links.shape[2])) for name, part in known._asdict().items()}

    def moments(self, links: Links, state: TermState) -> tuple[Tensor, Tensor]:
        mean_db, deviation_db = links.once(self._prior)
        belief = process.posterior(_readings(state), self.constant_variance)
        mean, variance = (_by_link(part, links) for part in process.predict(belief, links.once(self._points)))
        return torch.addcmul(mean_db, deviation_db, mean), deviation_db.square() * variance

    def mean(self, links: Links, state: TermState) -> Tensor:
        return self.moments(links, state)[0]

    def forecast(self, links: Links, state: TermState, steps: Tensor) -> tuple[Tensor, Tensor]:
        mean_db, variance = self.moments(links, state)
        deviation_db = links.once(self._prior)[1]
        return mean_db, variance + deviation_db.square() * self._noise(deviation_db)

    # Dreams.

    def draw(self, links: Links, state: TermState | None, generator: torch.Generator) -> TermState:
        """Random waves from the kernel's spectrum. Given a state, they are bent to fit its readings."""
        like, shape = self.near, (links.shape[0], links.shape[2])
        # The kernel is the mean of e^−t|x| over t ~ Exp(1), whose spectrum is t × a normal vector / a normal number.
        t = -(1 - uniform(generator, like, *shape, 1, DREAM_WAVES)).log()
        factor = t / normal(generator, like, *shape, 1, DREAM_WAVES).abs().clamp(min=1e-3)
        truth = {
            "frequencies": normal(generator, like, *shape, DIMENSIONS, DREAM_WAVES) * factor,
            "phases": 2 * math.pi * uniform(generator, like, *shape, 1, DREAM_WAVES),
            "constant": self.constant_variance.sqrt() * normal(generator, like, *shape, 1),
        }
        if state is None:
            return truth
        # Matheron's rule: a draw from the posterior is one from the prior, plus the posterior mean of its errors.
        known = _readings(state)
        noise = known.weights.clamp(min=1e-9).rsqrt() * normal(generator, like, *known.values.shape)
        errors = (known.values - _waves(truth, known.points) - noise) * (known.weights > 0)
        return truth | state | {"values": errors.view_as(state["values"])}

    def sample(self, truth: TermState, links: Links, generator: torch.Generator) -> tuple[Tensor, TermState]:
        (mean_db, deviation_db), points = links.once(self._prior), links.once(self._points)
        value = _waves(truth, points)
        if "values" in truth:
            value = value + process.predict(process.posterior(_readings(truth), self.constant_variance), points)[0]
        noise = self._noise(deviation_db).sqrt() * normal(generator, value, *links.shape)
        return mean_db + deviation_db * (_by_link(value, links) + noise), truth

    # Learning.

    def fit(self, links: Links, residual_db: Tensor) -> None:
        """Decide whether links differ enough to be worth a belief each. If so, fit m, s and the masts' maps."""
        found, least_db = split.split(links, residual_db, self.layout.side), self.settings.links.least_db
        spread = torch.ones_like(residual_db) * self.spread_by_plain_terms(links)
        if spread.square().mean() < USEFUL_MAP:  # it may have explained most, but its shadows are sharp and unsure
            least_db = least_db / 4
        elif residual_db.shape[2] == 1:  # without that sign, one user's loss cannot be told from the weather
            least_db = math.inf
        ease = 0.5 if self.in_use else 1.0  # so that it does not go on and off by chance
        self.in_use.fill_(found.own_variance >= ease * least_db**2 and found.own_share >= ease * LEAST_OWN_SHARE)
        self.weather_share.fill_(found.weather_share)
        if self.in_use:
            own_db = self._own_part(residual_db)
            measured = ~own_db.isnan()
            basis, own_db = curves.basis(self._knot_position(links), KNOTS)[measured], own_db[measured]
            self.mean_curve.copy_(curves.smooth_curve(basis, own_db))
            squares = ((own_db - basis @ self.mean_curve) / spread[measured]).square()
            variance = curves.smooth_curve(basis, squares).clamp(min=LEAST_VARIANCE * squares.mean())
            self.deviation_curve.copy_(variance.sqrt().clamp(min=0.01))

            mean_db, deviation_db = self._stranger(links)
            values = (self._own_part(residual_db) - mean_db) / deviation_db
            self.masts.fit(links, values, 1 + float(self.constant_variance), float(self.near), self.lattice)

    def loss(self, links: Links, residual_db: Tensor, flights: Tensor, generator: torch.Generator) -> Tensor:
        """The negative log posterior of the kernel's parameters, for one reading."""
        with full_precision(flights):
            self._set_kernel()
            mean_db, deviation_db = self._stranger(links)
            values = (zero_nan(self._own_part(residual_db)) - mean_db) / deviation_db
            parts = self._points(links), *map(_by_user, (values, self._noise(deviation_db), ~residual_db.isnan()))
            rows, steps = _scored(len(parts[0]), parts[0].shape[1], flights, generator)
            points, values, noise, measured = (part[rows, steps] for part in parts)
            likelihood = process.log_likelihood(points, values, noise, measured, self.constant_variance).sum()
            # The values were divided by the size of f, which their density must make up for.
            likelihood = likelihood - measured.sum() * self.field_size.log()
            penalty = sum(logs.square().sum() for logs in self.learned.values()) / 8
            return (penalty / flights - likelihood) / measured.sum().clamp(min=1)


def _scored(links: int, steps: int, like: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Random links, (SCORED_LINKS, 1), and steps, (SCORED_STEPS,).

    Half of the steps follow each other, which tells noise from detail, and half are spread out.
    """
    priority, first = uniform(generator, like, steps), int(steps * uniform(generator, like, 1))
    priority[first : first + SCORED_STEPS // 2] = -1
    return uniform(generator, like, links).argsort()[:SCORED_LINKS, None], priority.argsort(stable=True)[:SCORED_STEPS]


def _readings(state: TermState) -> process.Readings:
    """With a row for each user of each flight."""
    return process.Readings(*(state[name].flatten(0, 1) for name in process.Readings._fields))


def _by_user(values: Tensor) -> Tensor:
    """From the links' shape, (n, vehicles, users, ...), to (n × users, vehicles × places)."""
    return values.transpose(1, 2).flatten(0, 1).flatten(1)


def _by_link(values: Tensor, links: Links) -> Tensor:
    """The inverse of `_by_user`."""
    _, vehicles, users, *places = links.shape
    return values.reshape(-1, users, vehicles, *places).transpose(1, 2)


def _waves(truth: TermState, points: Tensor) -> Tensor:
    """(n × users, places): b + √(2 / waves) Σ cos(ω · x + φ), at points of shape (n × users, places, DIMENSIONS)."""
    frequencies, phases, constant = (truth[name].flatten(0, 1) for name in ("frequencies", "phases", "constant"))
    return constant + (2 / DREAM_WAVES) ** 0.5 * torch.baddbmm(phases, points, frequencies).cos().sum(-1)
