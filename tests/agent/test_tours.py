"""The planner for rewards that have a state, in a world that it knows through `Structure` alone."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from conftest import assert_same_run
from scipy.sparse import csgraph

from wd_lightning import fit, load_policy
from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.tours.ground import FAR, Ground
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import settings_over
from wd_lightning.errors import UserError
from wd_lightning.structure import Structure

MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [0, 0]])
LAND, STEPS = 5, 30
QUICK = {"logging.progress": False, "logging.images": False, "validation.episodes": 0}
QUICK |= {"planner.flights": 24, "model.terms": "path_loss", "model.every": 100}


class Field(gym.Env):
    """Three sensors on 13 × 4 cells of 20 m, with data in bits, a wall, and a pad on which the UAV must choose to land.

    It flies over the cells' middles, and earns the share of the data that it takes. Its mask knows no way home.
    """

    structure = Structure((0, 0, 0), (260, 80, 1), mask_size=6, user_values=1, objective="collect")
    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (21,)), gym.spaces.Discrete(6)
    pad, wall = (3, 0), ((6, 0), (6, 1))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sensors = np.array((options or {}).get("sensors", self.np_random.integers((13, 4), size=(3, 2))))
        self.bits = np.array((options or {}).get("bits", self.np_random.uniform(2e6, 6e6, 3)))
        self.cell, self.left, self.total = np.array(self.pad), (options or {}).get("steps", STEPS), self.bits.sum()
        return self._observation(), {}

    def _snr(self):
        return 8 / (1 + np.square(self.sensors - self.cell).sum(1)) ** 3

    def _allowed(self):
        free = [0 <= x < 13 and 0 <= y < 4 and (x, y) not in self.wall for x, y in (self.cell + MOVES).tolist()]
        return [*free[:LAND], tuple(self.cell) == self.pad]

    def _observation(self):
        places = 20 * np.r_[self.cell, self.sensors.ravel()] + 10
        return np.r_[places, 10 * np.log10(self._snr()), self.bits, self.left / STEPS, self._allowed()].astype("f")

    def step(self, action):
        assert self._allowed()[action]
        self.cell, self.left = self.cell + MOVES[action], self.left - 1
        if action == LAND or not self.left:
            return self._observation(), 0.0 if action == LAND else -5.0, True, False, {}
        sensor = (self._snr() * (self.bits > 0)).argmax()
        taken = min(self.bits[sensor], 1e6 * np.log2(1 + self._snr()[sensor]))
        self.bits[sensor] -= taken
        return self._observation(), taken / self.total, False, False, {}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("field")
    fit(QUICK, env=Field, seed=0, steps=300, run_dir=folder)
    return folder


def fly(policy, **options):
    """The share that was collected, and the actions."""
    env, state, actions, ended = Field(), None, [], False
    observation, _ = env.reset(seed=0, options=options)
    while not ended:
        action, state = policy.predict(observation, state)
        observation, _, ended, _, _ = env.step(action)
        actions.append(int(action))
    return 1 - env.bits.sum() / env.total, actions


def test_it_learns_the_clock_the_pad_and_the_action_that_lands(run):
    landing = load_policy(run, Field()).model.landing
    assert landing.drain.tolist() == pytest.approx([-1 / STEPS], rel=1e-3)
    assert landing.known_pads().tolist() == [[70, 10]]
    assert landing.lands.nonzero().tolist() == [[LAND]]


def test_it_passes_by_a_near_crumb_to_have_time_for_the_far_data(run):
    far = {"sensors": [(0, 3), (8, 2), (9, 2)], "bits": [2e6, 6e6, 6e6], "steps": 22}
    share, actions = fly(load_policy(run, Field()), **far)
    assert share > 0.8
    assert actions[-1] == LAND

    saved = Checkpoint(run)
    greedy = saved.policy(settings_over(saved.settings.tree(), {"planner.flights": 1}))
    assert fly(greedy, **far)[0] < share - 0.2


def test_it_lands_as_soon_as_nothing_is_left(run):
    share, actions = fly(load_policy(run, Field()), sensors=[(3, 1), (2, 0), (3, 0)], bits=[2e6] * 3)
    assert share == 1
    assert actions[-1] == LAND
    assert len(actions) <= 8


@pytest.mark.parametrize("seed", range(3))
def test_the_cheapest_ways_are_dijkstras(seed):
    moves = torch.tensor([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [1, 1]]).float()
    ground = Ground(Lattice(Layout(Structure((0, 0), (8, 5)), len(moves), False), moves))
    random = np.random.default_rng(seed)
    closed = ground.impossible | torch.tensor(random.random((ground.size, len(moves))) < 0.3)
    step_costs, goal = random.integers(1, 9, ground.size), int(random.integers(ground.size))
    graph = np.zeros((ground.size,) * 2)
    for node, action in (~closed).nonzero().tolist():
        graph[node, ground.destinations[node, action]] = step_costs[node]

    goals, barred = ground.marked(torch.tensor([[goal]])), FAR * closed[None].float()
    found = ground.costs_to(goals, torch.tensor(step_costs).float(), barred)[0, 0]
    assert found.tolist() == csgraph.dijkstra(graph.T, indices=goal).clip(max=FAR).tolist()
    found = ground.costs_to(goals, torch.ones(()), barred, backwards=True)[0, 0]
    assert found.tolist() == csgraph.dijkstra(graph, indices=goal, unweighted=True).clip(max=FAR).tolist()


class Yard(gym.Env):
    """Four meters on 9 × 9 cells, with no mask and no action that lands. The keywords vary its rules."""

    def __init__(
        self, uavs=1, away_penalty=0, left_penalty=0, truncates=False, deaf_db=-np.inf, wall=False, radius=None
    ):
        self.__dict__ |= {name: value for name, value in locals().items() if name != "self"}
        goal = None if radius is None else (4, 4)
        self.structure = Structure((0, 0, 0), (8, 8, 60), user_values=1, objective="collect", vehicles=uavs, goal=goal)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (uavs, 19) if uavs > 1 else (19,))
        self.action_space = gym.spaces.MultiDiscrete([5] * uavs) if uavs > 1 else gym.spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cells, self.steps = np.zeros((self.uavs, 2), int), 0
        self.meters, self.data = self.np_random.uniform(0, 8, (4, 2)), self.np_random.uniform(2, 5, 4)
        self.total = self.data.sum()
        return self._observation(), {}

    def _snr(self):
        return (4 / (np.square(self.meters - self.cells[:, None]).sum(-1) + 2)) ** 3

    def _observation(self):
        """The battery outlasts the episode's 24 steps."""
        heard_db = np.where((gain_db := 10 * np.log10(self._snr())) > self.deaf_db, gain_db, np.nan)
        rows = [
            np.r_[cell, self.meters.ravel(), heard, self.data, 60 - self.steps]
            for cell, heard in zip(self.cells, heard_db, strict=True)
        ]
        return np.array(rows, "f").reshape(self.observation_space.shape)

    def step(self, action):
        there, reward = np.clip(self.cells + MOVES[np.ravel(action)], 0, 8), 0.0
        if not (self.wall and there[0, 0] == 2 and there[0, 1] < 3):
            self.cells = there
        self.steps += 1
        for snr in self._snr():
            meter = (snr * (self.data > 0)).argmax()
            taken = min(self.data[meter], np.log2(1 + snr[meter]))
            self.data[meter] -= taken
            reward += taken
        ended = self.steps == 24 or (self.radius is not None and np.hypot(*(self.cells[0] - 4)) <= self.radius)
        if ended:
            reward -= self.away_penalty * self.cells.any() + self.left_penalty * self.data.sum()
        return self._observation(), float(reward), ended and not self.truncates, ended and self.truncates, {}


@pytest.mark.parametrize(
    ("world", "least_share", "home"),
    [
        ({"uavs": 2, "away_penalty": 30, "truncates": True, "deaf_db": -12}, 0.8, True),
        ({"left_penalty": 3, "wall": True}, 0.9, False),
        ({"radius": 2}, 0.8, False),
    ],
    ids=["a deaf fleet that shares a pad", "a wall with no mask, and a fine on what is left", "a goal with a radius"],
)
def test_it_collects_however_the_episodes_end(world, least_share, home):
    make = partial(Yard, **world)
    policy = load_policy(
        fit(QUICK, {"planner.flights": 12, "exploration.hold_steps": 3}, env=make, seed=0, steps=200).folder, make()
    )
    envs, state, ended = [make() for _ in range(6)], None, np.zeros(6, bool)
    observations = np.array([env.reset(seed=seed)[0] for seed, env in enumerate(envs)])
    while not ended.all():
        actions, state = policy.predict(observations, state)
        for number in np.flatnonzero(~ended):
            observations[number], _, *ends, _ = envs[number].step(actions[number])
            ended[number] = any(ends)
    assert np.mean([1 - env.data.sum() / env.total for env in envs]) > least_share
    assert all(not env.cells.any() for env in envs) == home


def test_a_resume_in_the_middle_of_a_plan_is_exact():
    short = QUICK | {"planner.flights": 4, "loop.round_steps": 20, "replay.learning_starts": 20, "model.every": 20}
    whole, halves = (fit(short, env=Yard, seed=0, steps=steps).folder for steps in (62, 53))
    fit(ckpt_path=halves, env=Yard, steps=62)
    assert_same_run(whole, halves)


def test_an_environment_of_the_users_flies_by_an_objective_of_the_users():
    def make():
        env = Yard()
        env.structure = replace(env.structure, objective="mine")
        return env

    with pytest.raises(UserError, match=r"not mean_rate, .*collect, .* scenario.reward.plugin"):
        fit(QUICK, env=make, steps=1)
    named = {"scenario.reward.plugin": "own_objectives:Collect"}
    assert load_policy(fit(QUICK, named, env=make, steps=100).folder, make(), **named).tours


@pytest.mark.parametrize(
    ("declared", "message"), [({"objective": "connected"}, "needs a goal"), ({"user_values": 5}, "none is negative")]
)
def test_half_a_declaration_is_refused(declared, message):
    env = Yard()
    env.structure = replace(env.structure, **declared)
    with pytest.raises(UserError, match=message):
        Task.of(env)
