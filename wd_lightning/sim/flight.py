"""Episodes in progress: one or a batch, with one UAV or a fleet."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from wd_lightning.sim.airspace import HOVER, ROUNDING_J
from wd_lightning.sim.arrays import NEPERS_PER_DB, Array
from wd_lightning.sim.formation import held_back
from wd_lightning.sim.observation import VehicleState
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World


class Outcome(NamedTuple):
    """Of one step, as in Gymnasium. Each is (...)."""

    reward: Array
    terminated: Array
    truncated: Array


class Flight:
    """The UAVs' state in the episodes of a `Realisation`. Below, `...` is (episodes,), or nothing for a single one."""

    def __init__(self, world: World, drawn: Realisation) -> None:
        self.world, self.scenario, self.airspace, self.drawn = world, world.scenario, world.airspace, drawn
        self.timed, vehicles = self.scenario.flight.timed, drawn.start.shape
        self.step: Array = np.empty(vehicles[1:], int)
        """(...): the steps taken."""
        self.live: Array = np.empty(vehicles[1:], bool)
        """(...): false once the episode has ended. It then stays as it is, and earns nothing."""
        self.user_values: Array = np.empty(drawn.user_values.shape)
        """(values, users, ...): what the objective keeps."""
        self.place: Array = np.empty(vehicles, int)
        """(UAVs, ...), as are all that follow."""
        self.steps_flown: Array = np.empty(vehicles, int)
        """It and the battery are kept up only where there is a mask."""
        self.battery_j: Array = np.empty(vehicles)
        self.moved: Array = np.zeros(vehicles, bool)
        """Whether it took part in the last step."""
        self.last_move: Array = np.full(vehicles, HOVER)
        """As it was really made, once walls, zones and the other UAVs had had their say."""
        self.held: Array = np.zeros(vehicles, bool)
        """Whether the last move was stopped, as it would have met another UAV."""
        self.aloft: Array = np.empty(vehicles, bool)
        """False once its battery or its time has ended a UAV's flight. It is then in no one's way."""
        self.serving: Array = np.empty(vehicles, bool)
        """Whether it flew the last step. One that did not serves no one, and hears nothing."""
        self.steered: Array = None
        """(3, UAVs, ...): the real x, y and level, once a velocity has been flown. Until then the places say all."""
        self.velocity: Array = None
        """(3, UAVs, ...): from then on, it stands for `last_move`."""
        self._begin(..., drawn)

    def restart(self, episodes: Array, drawn: Realisation) -> None:
        """Begin the episodes of `drawn` in place of those of the batch with these numbers."""
        for old, new in zip(self.drawn, drawn, strict=True):
            old[..., episodes] = new
        self._begin((..., episodes), drawn)

    def _begin(self, where: Any, drawn: Realisation) -> None:
        self.place[where], self.battery_j[where] = drawn.start, self.scenario.flight.full_j
        self.user_values[where] = drawn.user_values
        self.step[where] = self.steps_flown[where] = 0
        self.live[where] = self.aloft[where] = self.serving[where] = True
        if self.steered is not None:
            self.steered = np.where(self.step == 0, self.airspace.position_of(self.place), self.steered)
        self._locate_users()
        self._serve()
        self.allowed: Array = None
        """(actions, UAVs, ...): the mask, where there are zones, a battery or a landing site."""
        if self.airspace.constrained:
            self._mask(*self._allowed_alone())

    def advance(self, actions: Array) -> Outcome:
        """The UAVs move at once; then the users and the weather; then they earn.

        Args:
            actions: the moves' numbers, (..., UAVs); or with continuous actions floats too, (..., UAVs, 2 or 3).
        """
        world, live = self.world, self.live
        moved = self.aloft & live
        if actions.dtype.kind == "f" or self.steered is not None:
            self._steer(actions, moved)
        else:
            self._move(np.where(moved, actions.T, HOVER), moved)
        self.step, self.moved = self.step + live, moved
        stranded = self._keep_constraints() if self.airspace.constrained else 0
        if world.crowd.moving:
            self._locate_users()
        self._serve()

        # r = objective(rates) − Σ over the UAVs of their moves' costs − penalty · (UAVs stranded)
        earned, values = self._earn()
        reward = earned * live - self.scenario.reward.stranding_penalty * stranded
        if self.airspace.charges_moves:
            reward = reward - np.add.reduce(self._move_cost() * self.moved)
        if values.size:
            self.user_values = np.where(live, values, self.user_values)

        # Where the time left is observed, its end is part of the task and not a truncation.
        self.live = np.logical_or.reduce(self.aloft) if self.timed else self.step < self.scenario.steps
        terminal: Array = np.bool_(self.timed)
        if self.scenario.connected:
            terminal = self.arrived
            self.live = self.live & ~terminal
        ended = live & ~self.live
        if world.battery_binds and (ended & (earned < 0) & (self.step < self.scenario.steps)).any():
            warnings.warn(
                "scenario.flight.battery_j ended an episode early while the objective's reward was negative, "
                "so wasting energy raises the return; give a battery that lasts, or fewer steps",
                stacklevel=1,
            )
        return Outcome(reward, ended & terminal, ended & ~terminal)

    def _earn(self) -> tuple[Array, Array]:
        """The objective's reward where the UAVs now are, (...), and the users' values after it."""
        world = self.world
        if self.scenario.connected:
            return world.crossing_reward(self.outage), self.user_values
        if world.scheduled:
            return world.earn(world.link_mbps(self.gains), self.users.present, self.user_values)
        return world.reward(self.rates_mbps, self.users.present, self.user_values)

    def _move(self, actions: Array, moved: Array) -> None:
        """The arguments are (UAVs, ...)."""
        formation = self.world.formation
        if formation.count > 1:
            wanted, _ = formation.move(actions, self.place)
            self.held = held_back(self.place, wanted, moved)
            actions = np.where(self.held, HOVER, actions)
        self.place, self.last_move = formation.move(actions, self.place)

    def _steer(self, actions: Array, moved: Array) -> None:
        """`actions` is as `advance` takes it, and `moved` (UAVs, ...)."""
        steering, here = self.world.steering, self.position
        if actions.dtype.kind != "f":
            actions = steering.whole_moves(actions)
        actions = np.where(moved.T[..., None], actions.reshape(*moved.T.shape, steering.axes), 0)
        there, _ = steering.move(here, steering.velocities(actions))
        if self.world.formation.count > 1:
            self.held = held_back(self.place, steering.place_of(there), moved)
            there = np.where(self.held, here, there)
        self.steered, self.velocity, self.place = there, there - here, steering.place_of(there)

    def _move_cost(self) -> Array:
        """(UAVs, ...): what the last move takes from the reward."""
        air = self.airspace
        return air.cost[self.last_move] if self.steered is None else air.cost_of(self.velocity, self.energy_j)

    def _keep_constraints(self) -> Array:
        """Charge the last move to the time and the batteries, and renew the mask. Returns how many UAVs it stranded."""
        self.steps_flown, self.battery_j = self.steps_flown + self.moved, self.battery_j - self.energy_j
        allowed, blocked = self._allowed_alone()
        stranded = self._end_flights(allowed) if self.timed else 0
        self._mask(allowed, blocked)
        return stranded

    def _allowed_alone(self) -> tuple[Array, Array]:
        """(actions, UAVs, ...) each: what each UAV may do, were it alone; and off the lattice, what is blocked."""
        if self.steered is None:
            return self.world.formation.allowed(self.place, self.steps_flown, self.battery_j), False
        return self.world.steering.allowed(self.steered, self.steps_flown, self.battery_j)

    def _end_flights(self, allowed: Array) -> Array:
        """Take down the UAVs that are out of time or of energy. Returns how many are not safely home, (...)."""
        self.serving = np.where(self.live, self.aloft, self.serving)
        out_of_moves = ~np.logical_or.reduce(allowed)  # as every UAV is after the last step, or once it is overdrawn
        if not np.count_nonzero(out_of_moves):
            return 0
        at_home, overdrawn = self.world.formation.at_home(self.place), self.battery_j < -ROUNDING_J
        ended = self.moved & ((self.step >= self.scenario.steps) | overdrawn | (out_of_moves & at_home))
        self.aloft = self.aloft & ~ended
        return (ended & (overdrawn | ~at_home)).sum(axis=0)

    def _mask(self, allowed: Array, blocked: Array) -> None:
        formation = self.world.formation
        if formation.shares_site:
            allowed = formation.allowed_in_traffic(allowed, self.place, self.aloft, blocked)
        self.allowed = allowed

    def _locate_users(self) -> None:
        self.users = self.drawn.users_at(self.step)
        self._link_ends = self.users.with_axes(1)

    def _serve(self) -> None:
        """Work out every link, and each user's rate, where the UAVs now are."""
        world, air, between = self.world, self.airspace, self.steered is not None
        if between:
            self.x, self.y, self.altitude_m = self.steered[0], self.steered[1], air.altitude_at(self.steered[2])
        else:
            self.x, self.y, self.altitude_m = air.x[self.place], air.y[self.place], air.altitude_m[self.place]
        self.weather = self.drawn.weather_at(self.step)
        field = world.field(self.weather[:, None])
        self.losses = world.losses(self._link_ends, field, self.x, self.y, self.altitude_m, between)
        self.gains_db = self.losses.gains_db()
        """(users, UAVs, ...)"""
        self.gains = np.exp(NEPERS_PER_DB * self.gains_db)
        """Linear, and 0 from a UAV that is not serving."""
        if self.timed:
            self.gains *= self.serving
        self.rates_mbps = world.allocation.rates_mbps(self.gains, self.users.present)
        """(users, ...), and NaN for a user who is away."""
        if self.scenario.connected:
            self.outage = world.outage(self._link_ends, self.losses, self.x, self.y, self.altitude_m)[0]
            """(...): the chance that the masts fail the UAV where it is."""

    @property
    def position(self) -> Array:
        """(3, UAVs, ...): x and y in cells, and the level."""
        return self.airspace.position_of(self.place) if self.steered is None else self.steered

    @property
    def arrived(self) -> Array:
        """(...): whether the UAV is at the goal. It has a meaning only where there is one."""
        return self.airspace.steps_to_goal[self.place[0]] == 0

    @property
    def energy_j(self) -> Array:
        """(UAVs, ...): what the last step took from each battery."""
        air = self.airspace
        return (air.energy_j[self.last_move] if self.steered is None else air.energy_of(self.velocity)) * self.moved

    @property
    def landed(self) -> Array:
        """(UAVs, ...): over its pad, within its battery. It has a meaning only where there is a landing site."""
        return self.world.formation.at_home(self.place) & (self.battery_j >= -ROUNDING_J)

    @property
    def covered(self) -> Array:
        """(users, ...): whether each one's rate is above `reward.coverage_mbps`."""
        return self.rates_mbps > self.scenario.reward.coverage_mbps

    @property
    def mean_weather(self) -> Array:
        """(...): W at the UAVs that are serving."""
        return (self.losses.weather * self.serving).sum(axis=0) / np.maximum(self.serving.sum(axis=0), 1)

    def observation(self) -> Array:
        """(..., UAVs, values), in float32: what each UAV's sensors report, as `Structure.columns` lays it out."""
        world, columns, key = self.world, self.world.columns, self.drawn.sensor_key
        observation = np.empty((*self.place.shape[::-1], columns.allowed.stop), np.float32)
        rows = observation.T
        position, users = rows[columns.position], rows[columns.users]
        position[0], position[1] = self.x, self.y
        users[::2], users[1::2] = world.sensors.positions(self._link_ends.x, self._link_ends.y, key, self.step)
        gains_db = world.sensors.gains_db(self.gains_db, key, self.step)
        rows[columns.signals] = np.where(self.serving, gains_db, np.nan) if self.timed else gains_db
        if self.user_values.size:
            rows[columns.user_values] = self.user_values.reshape(-1, 1, *self.place.shape[1:])
        if world.statuses:
            vehicles = self._vehicle_state()
            for row, status in enumerate(world.statuses, columns.status.start):
                rows[row] = status.read(vehicles)
        if self.allowed is not None:
            rows[columns.allowed] = self.allowed
        return observation

    def _vehicle_state(self) -> VehicleState:
        pad_dx = pad_dy = None
        if (formation := self.world.formation).pads:
            pad_dx, pad_dy = formation.nearest_pads(self.place) - (self.x, self.y)
        level = self.airspace.level[self.place] if self.steered is None else self.steered[2]
        return VehicleState(level, self.steps_flown, self.battery_j, pad_dx, pad_dy)
