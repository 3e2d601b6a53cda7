"""A scenario's parts, and its physics: from the users, the weather and the UAVs' places to losses and rewards."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.objectives import Scheduled, objective_of
from wd_lightning.objectives.connected import Connected
from wd_lightning.sim.airspace import airspace_of
from wd_lightning.sim.allocation import Allocation, WholeBand, allocation_of
from wd_lightning.sim.arrays import NEPERS_PER_DB, Array, interpolated
from wd_lightning.sim.channel import Links, WeatherField, channel_of
from wd_lightning.sim.channel.masts import MastChannel
from wd_lightning.sim.channel.shadowing import draw_waves, shadow_of
from wd_lightning.sim.channel.table import TableChannel
from wd_lightning.sim.crossing import require_crossing, require_time_to_arrive
from wd_lightning.sim.formation import Formation
from wd_lightning.sim.observation import statuses, structure_of
from wd_lightning.sim.realisation import Realisation, UserState
from wd_lightning.sim.sensors import Sensors
from wd_lightning.sim.steering import Steering
from wd_lightning.sim.town import Town, Towns, by_town
from wd_lightning.sim.users import Crowd
from wd_lightning.sim.weather import Storms, weather_of

MAX_DRAWN_VALUES = 100_000_000


class Losses(NamedTuple):
    """Of every link. They broadcast together."""

    path_db: Array
    """(users, ...), and NaN for a user who is away."""
    weather_db: Array
    weather: Array
    """(...): W at the UAV."""
    find_blocked: Callable[[], Array]
    """It is called only if a picture asks, since a table of gains needs no line of sight."""

    @property
    def blocked(self) -> Array:
        """(users, ...): whether a building stands in the way; or one False, where there are no buildings."""
        return self.find_blocked()

    def gains_db(self) -> Array:
        """(users, ...): minus the sum of both losses."""
        return -self.weather_db - self.path_db

    def gains(self) -> Array:
        """Linear, in the path loss's precision."""
        # Two factors, since over a map the first is the same at all times and the second often for all users.
        weather_db = np.asarray(self.weather_db, self.path_db.dtype)
        return np.exp(-NEPERS_PER_DB * self.path_db) * np.exp(-NEPERS_PER_DB * weather_db)


class World:
    """All that a scenario's episodes have in common. It holds no episode's state."""

    def __init__(self, scenario: Scenario) -> None:
        if scenario.connected:
            require_crossing(scenario)
        self.scenario, self.towns, self.airspace = scenario, Towns(scenario), airspace_of(scenario)
        self.obstructed = bool(self.towns.fixed or self.towns.renewed)
        """Whether buildings can stand in a link."""
        self.formation = Formation(scenario, self.airspace)
        self.crowd, self.sensors = Crowd(scenario), Sensors(scenario)
        self.weather, self.channel = weather_of(scenario), channel_of(scenario)
        self.clear_sky = isinstance(self.weather, Storms) and not (scenario.weather.storms or scenario.weather.speckle)
        self.objective = objective_of(scenario.reward, self.crowd.count)
        self.scheduled = isinstance(self.objective, Scheduled)
        """Whether each UAV hears one user at a time, so that the reward is `earn`'s."""
        self.serves_all = not (self.scheduled or scenario.connected)
        """Whether the UAVs serve all users at once, so that the users' rates are what counts."""
        self.allocation: Allocation = (
            allocation_of(scenario, self.channel, self.crowd) if self.serves_all else WholeBand(scenario, self.channel)
        )
        if scenario.connected:
            require_time_to_arrive(self.airspace, self.crowd)
        flight = scenario.flight
        self.most_energy_j = self.steering.most_energy_j if flight.continuous else self.airspace.most_energy_j[-1]
        """That any flight takes. With velocities it may be more than on the lattice."""
        self.battery_binds = bool(self.most_energy_j > flight.full_j)
        if self.scheduled and self.battery_binds:
            self._require_no_gain_from_ending()
        self.structure = structure_of(self.airspace, self.objective.user_values, self.towns.known_map())
        self.statuses = statuses(scenario)
        self.columns = self.structure.columns(self.crowd.count)
        self.check_size(1)

    def _require_no_gain_from_ending(self) -> None:
        """An episode ends with its batteries, and so would end the charges for the users who are left waiting."""
        users, reward = self.crowd.count, self.scenario.reward
        values = self.objective.reset(users, np.random.default_rng(0)).T
        for _ in range(self.scenario.steps):
            earned, values = self.earn(np.zeros((users, self.formation.count)), np.ones(users, bool), values)
            if earned < 0:
                raise UserError(
                    f"scenario.flight.battery_j: can run out before the last step, and under "
                    f"{reward.plugin or reward.objective}, whose rewards are negative, that would pay; give at least "
                    f"{np.ceil(self.most_energy_j):.0f} J, fewer steps, or reward.energy_price_per_kj "
                    "in its place"
                )

    @cached_property
    def steering(self) -> Steering:
        """How velocities are flown."""
        if not self.scenario.flight.continuous:
            raise UserError("scenario.flight.actions: is discrete, so an action is a move's number, not a velocity")
        return Steering(self.formation)

    def until(self, steps: int) -> "World":
        """The same physics, for episodes that were drawn here and cut after so many steps."""
        world = copy(self)
        world.scenario = self.scenario.model_copy(update={"steps": steps})
        world.airspace, world.statuses = airspace_of(world.scenario), statuses(world.scenario)
        world.formation = Formation(world.scenario, world.airspace)
        vars(world).pop("steering", None)
        return world

    def check_size(self, episodes: int) -> None:
        """Refuse to hold so many episodes at once, if they would not fit in memory."""
        steps = self.scenario.steps + 1
        users = 3 * self.crowd.count * (steps if self.crowd.moving else 1)
        weather = steps * (2 * self.scenario.weather.storms + 1)
        if (size := episodes * (users + weather + self.towns.values_per_episode)) > MAX_DRAWN_VALUES:
            raise UserError(
                f"{episodes:,} episodes of this scenario hold {size:,} values at once; "
                f"the limit is {MAX_DRAWN_VALUES:,}"
            )

    def draw(self, generators: Sequence[Generator], pins: Mapping[str, Any] | None = None) -> Realisation:
        """A batch with one episode from each generator. `pins` may fix `users`, `storm` and `start`, in cells."""
        pinned, (sensor_key, user_values) = self._checked(pins or {}), self._draw_from_children(generators)
        if self.scenario.layout_seed is None:
            layout = self._draw_layout(generators, pinned)
        else:
            one = self._draw_layout([np.random.default_rng(self.scenario.layout_seed)], pinned)
            layout = {name: part.repeat(len(generators), axis=-1) for name, part in one.items()}
        return Realisation(**layout, sensor_key=sensor_key, user_values=user_values)

    def _draw_from_children(self, generators: Sequence[Generator]) -> tuple[Array, Array]:
        """The sensors' keys and the users' values. They take nothing from the generators, and so change no layout."""
        if self.sensors.perfect and not self.objective.user_values:
            return np.zeros(len(generators), np.uint64), np.zeros((0, self.crowd.count, len(generators)))
        children = [generator.spawn(1)[0] for generator in generators]
        keys = np.array([child.integers(2**62) for child in children], np.uint64)
        return keys, np.array([self.objective.reset(self.crowd.count, child) for child in children]).T

    def _draw_layout(self, generators: Sequence[Generator], pinned: Mapping[str, Array]) -> dict[str, Array]:
        towns = self.towns.draw(generators)
        positions, shadowing = self.crowd.draw(generators, pinned.get("users"), towns)
        if isinstance(self.weather, Storms):
            weather = self.weather.draw(generators, pinned.get("storm"))
        else:
            weather = self.weather.draw(generators)
        starts = self.airspace.starts
        if "start" in pinned:
            starts = [self.airspace.start_place(pinned["start"][0].astype(int), "options['start']")]
        centres = np.array([starts[g.integers(len(starts)) if len(starts) > 1 else 0] for g in generators])
        start = self.formation.starts(centres)
        layout = {"positions": positions, "shadowing": shadowing, "weather": weather, "start": start}
        return layout | {"town": towns, "shadow_waves": draw_waves(self.scenario, generators)}

    def _checked(self, pins: Mapping[str, Any]) -> dict[str, Array]:
        storms = self.scenario.weather.storms if isinstance(self.weather, Storms) else 0
        counts, grid = {"users": self.crowd.count, "storm": storms, "start": 1}, self.scenario.grid_size
        checked = {}
        for name, value in pins.items():
            if name not in counts:
                raise UserError(f"options[{name!r}]: no such option; there are {', '.join(counts)}")
            checked[name] = points = np.atleast_2d(np.asarray(value, float))
            if points.shape != (counts[name], 2):
                raise UserError(f"options[{name!r}]: this scenario takes {counts[name]} [x, y] pairs")
            if not ((points >= 0) & (points < grid)).all() or (name == "start" and (points % 1).any()):
                raise UserError(f"options[{name!r}]: {value} is not on the grid of {grid} cells")
        return checked

    def town_of(self, drawn: Realisation, episode: int = 0) -> Town | None:
        """The buildings of a single episode, or of the one with this number in a batch. None if there are none."""
        return drawn.town.flat[episode]

    def blocked(self, users: UserState, x: Array, y: Array, altitude_m: Array) -> Array:
        """(users, ...): whether a building stands in each link. The arguments are as for `losses`, and so in cells.

        With no buildings it is one False for all. The links of a flight's last step are in `flight.losses.blocked`.
        """
        if not self.obstructed:
            return np.False_
        ends = self._in_metres(users, x, y, altitude_m)
        if self.towns.fixed:
            return self.towns.fixed.blocked(*ends, antenna_m=self.towns.antenna_m)
        blocked = np.empty(np.broadcast(*ends).shape, bool)
        for town, episodes in by_town(users.town):
            blocked[episodes] = town.blocked(*(end[episodes] for end in ends), antenna_m=self.towns.antenna_m)
        return blocked

    def _in_metres(self, users: UserState, x: Array, y: Array, altitude_m: Array) -> tuple[Array, ...]:
        cell_m = self.scenario.cell_m
        return users.x * cell_m, users.y * cell_m, x * cell_m, y * cell_m, altitude_m

    def field(self, weather: Array) -> WeatherField | None:
        """W over the area, for the weather's state, (state, ...). None under a sky that is always clear."""
        return None if self.clear_sky else partial(self.weather.intensity, weather)

    def losses(
        self, users: UserState, field: WeatherField | None, x: Array, y: Array, altitude_m: Array, between: bool = False
    ) -> Losses:
        """Of the links from UAVs to all users.

        Args:
            users: (users, ...), with as many axes after the first as x has.
            field: the weather, or None for a clear sky.
            x: (...), the UAVs' cells. It broadcasts with `y` and `altitude_m`.
            between: whether a table of gains, and W where it exists on whole cells only, are interpolated at the UAVs.
        """
        if self.crowd.come_and_go:  # no model is given a NaN
            users = users._replace(x=np.nan_to_num(users.x), y=np.nan_to_num(users.y))
        if field is None:
            weather = np.zeros(x.shape)
        elif between and isinstance(self.weather, Storms) and self.weather.on_cells:
            weather = interpolated(field, x, y)
        else:
            weather = field(x, y)
        dx, dy = users.x - x, users.y - y
        ground_m2 = (dx * dx + dy * dy) * self.scenario.cell_m**2
        find_blocked = partial(self.blocked, users, x, y, altitude_m)
        blocked, shadow = np.False_ if self.scenario.channel.file else find_blocked(), users.shadowing
        if users.shadow_waves.size:
            shadow = shadow_of(users.shadow_waves, self._in_metres(users, x, y, altitude_m), blocked)
        links = Links(x, y, altitude_m, dx, dy, ground_m2, shadow, weather, blocked, users.x, users.y)
        if between and isinstance(self.channel, TableChannel):
            path_db = self.channel.path_loss_between_db(links)
        else:
            path_db = self.channel.path_loss_db(links)
        if self.crowd.come_and_go:
            path_db = np.where(users.present, path_db, np.nan)
        weather_db = 0.0 if field is None else self.channel.weather_loss_db(links, field)
        return Losses(path_db, weather_db, weather, find_blocked)

    def reward(self, rates_mbps: Array, present: Array, values: Array = None) -> tuple[Array, Array]:
        """What a step earns before the costs of flying, (...), and the users' values after it, (values, users, ...).

        Args:
            rates_mbps: (users, ...), and NaN for a user who is away.
            present: (users, ...), or axes of length 1 in place of those.
            values: (values, users, ...), likewise, from before the step. An objective that keeps none needs none.
        """
        if values is None:
            values = np.empty((0, *rates_mbps.shape))
        if self.crowd.come_and_go:
            rates_mbps = np.where(present, rates_mbps, 0)
        if self.scheduled:
            return self.earn(rates_mbps[:, None], present, values)
        reward, values = self.objective.step(rates_mbps.T, values.T, present.T)  # an objective has the users last
        return reward.T, values.T

    def earn(self, link_mbps: Array, present: Array, values: Array) -> tuple[Array, Array]:
        """As `reward`, under a `Scheduled` objective, from what each link would carry, (users, UAVs, ...)."""
        assert isinstance(self.objective, Scheduled)
        if self.crowd.come_and_go:
            link_mbps = np.nan_to_num(link_mbps)
        reward, values = self.objective.serve(self.scenario.step_s * link_mbps.T, values.T, present.T)
        return reward.T, values.T

    def link_mbps(self, gains: Array) -> Array:
        """What links with these linear gains would carry with the whole band, in the gains' shape."""
        assert isinstance(self.allocation, WholeBand)
        return self.allocation.link_mbps(gains)

    def needed_gain_db(self, mbit: float) -> float:
        """The gain at which a link with the whole band carries so much in a step."""
        assert isinstance(self.allocation, WholeBand)
        nats = mbit / self.scenario.step_s / self.allocation.share.mbps_per_nat
        # ln SNR = ln(eⁿ − 1), in a form that cannot overflow
        return float((nats + np.log(-np.expm1(-nats) / self.allocation.share.budget)) / NEPERS_PER_DB)

    def outage(self, users: UserState, losses: Losses, x: Array, y: Array, altitude_m: Array) -> Array:
        """(...): the chance that the masts fail a UAV. `losses` are those of the other arguments."""
        assert isinstance(self.channel, MastChannel)
        return self.channel.outage(losses.gains(), losses.blocked, users.x - x, users.y - y, altitude_m)

    def crossing_reward(self, outage: Array) -> Array:
        """What a step with this outage earns under the objective `connected`, before the costs of flying."""
        assert isinstance(self.objective, Connected)
        return self.objective.reward(outage)

    def mean(self, values: Array, present: Array) -> Array:
        """(...): the mean of (users, ...) values over the users who are `present`. 0 if there is none."""
        if not self.crowd.come_and_go:
            return np.add.reduce(values, axis=0) / len(values)
        return np.add.reduce(values, axis=0, where=present) / np.maximum(present.sum(axis=0), 1)
