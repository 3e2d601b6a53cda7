"""How much a flight off the lattice can add to the optimum: `python benchmarks/off_lattice.py [PARTS [NAME...]]`.

Each cell and level is cut into so many parts, two by default. The best flight over those points, by backward induction,
is flown in the simulator with continuous actions, and scored like any policy.
"""

import sys
from itertools import product

import numpy as np
from peers import Scorer

from wd_lightning.sim.best_crossing import unfinished_cost

SCENARIOS = {
    "default": ["default"],
    "storm_front": ["storm_front"],
    "town": ["town"],
    "crossing": ["crossing"],
    "city": ["city", {"flight": {"battery_j": None}}],  # with its battery, the optimum is only a bound
}
EPISODES, POINTS_AT_ONCE = 5, 2000


class FineLattice:
    def __init__(self, world, parts):
        self.world, self.parts, air, steering = world, parts, world.airspace, world.steering
        self.shape = tuple(steering.last * parts + 1)
        self.points = np.indices(self.shape).reshape(3, -1) / parts
        self.places = steering.place_of(self.points)
        self.actions = np.array(list(product(np.linspace(-1, 1, 2 * parts + 1), repeat=steering.axes)))
        self.destination, self.cost = [], []
        for action in self.actions:
            there = steering.move(self.points[:, None], steering.velocities(action[None, None]))[0][:, 0]
            self.destination.append(self.number_of(there))
            self.cost.append(air.cost_of(there - self.points, air.energy_of(there - self.points)))
        self.destination, self.cost = np.array(self.destination), np.array(self.cost)

    def number_of(self, position):
        return np.ravel_multi_index(np.rint(position * self.parts).astype(int), self.shape)

    def rewards(self, drawn, step):
        """(points,): what a UAV earns there at a step."""
        world, users, parts = self.world, drawn.users_at(step).with_axes(1), []
        field = world.field(drawn.weather_at(step)[:, None])
        for x, y, level in np.array_split(self.points, 1 + self.points.shape[1] // POINTS_AT_ONCE, axis=1):
            where = x, y, world.airspace.altitude_at(level)
            losses = world.losses(users, field, *where, between=True)
            if world.scenario.connected:
                parts.append(world.crossing_reward(world.outage(users, losses, *where)))
            else:
                rates_mbps = world.allocation.rates_mbps(losses.gains()[:, None], users.present)
                parts.append(world.reward(rates_mbps, users.present)[0])
        return np.concatenate(parts)

    def best_velocities(self, drawn):
        """(steps, 1, axes), for one episode."""
        world, air = self.world, self.world.airspace
        values, rewards, choices = np.where(air.steps_home[self.places] == 0, 0, -np.inf), None, []
        at_goal = world.scenario.connected & (air.steps_to_goal[self.places] == 0)
        if world.scenario.connected:
            values = -unfinished_cost(world)[self.places]
        for step in range(world.scenario.steps, 0, -1):
            if rewards is None or world.crowd.moving or not world.clear_sky:
                rewards = self.rewards(drawn, step)
            action_values = (rewards + values)[self.destination] - self.cost
            choices.append(action_values.argmax(axis=0))
            values = np.where(at_goal, 0, action_values.max(axis=0))
        point, taken = self.number_of(air.position_of(drawn.start[0])), []
        for choice in reversed(choices):
            taken.append(choice[point])
            point = self.destination[taken[-1], point]
        return self.actions[taken, None]


def finer_optimum(scenario, parts=2):
    scorer = Scorer([*scenario, {"flight": {"actions": "continuous"}}], episodes=EPISODES)
    episodes = scorer.episodes
    lattice, drawn = FineLattice(episodes.world, parts), episodes.draw(episodes.seeds)
    record = episodes.replay_each([lattice.best_velocities(drawn.select(episode)) for episode in range(EPISODES)])
    return scorer.row(record.returns)


if __name__ == "__main__":
    for name in sys.argv[2:] or SCENARIOS:
        print(f"{name}: {finer_optimum(SCENARIOS[name], *map(int, sys.argv[1:2]))['gap_closed']:.1%}", flush=True)
