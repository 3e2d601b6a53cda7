"""The arms of learning.py for `crossing`, and its DQN's search: `python benchmarks/crossing.py [CANDIDATE...]`.

The search's seed and its scored episodes are not those of any reported figure. Its results are in crossing_search.csv.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # before NumPy and torch load

import resource
import sys
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3 import DQN

from wd_lightning import fit, load_policy
from wd_lightning.config.loading import load_scenario
from wd_lightning.environments import Stream, episode_seeds
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.scores import gap_closed
from wd_lightning.sim.best_crossing import outage_map
from wd_lightning.sim.world import World

RECORD = Path(__file__).with_name("crossing_search.csv")
REWARD_UNIT = 40
BASE = {"waves": 64, "guess": 0.6, "n_steps": 3, "learning_rate": 1e-3, "gamma": 1.0, "epsilon": 0.1, "target": 250}
BASE |= {"haste": 0.0}
CANDIDATES = {
    "base": {},
    "plain_place": {"waves": 0},
    "slow_target": {"n_steps": 1, "target": 1500, "epsilon": 0.4},
    "no_waiting": {"n_steps": 1, "target": 1500, "epsilon": 0.4, "learning_rate": 5e-4, "haste": 0.1},
    "discounted": {"n_steps": 1, "gamma": 0.99, "guess": 0.15, "target": 100},
    "discounted_plain_place": {"waves": 0, "gamma": 0.99, "guess": 0.15, "target": 100},
}
"""`waves` is the number of random Fourier features of the place, and `guess` the cost of a step that Q starts from.
`haste` is added to the cost of each step, and ten times over to that of staying, since Q's errors favour loops."""
SEARCH_MARKS = (100, 200, 400)


class Scorer:
    """Scores policies on `eval`'s episodes, from the straight way to the best."""

    def __init__(self, changes, seed=0, episodes=200):
        self.world = World(load_scenario({"include": "crossing", **changes}))
        self.episodes = EpisodeSet(self.world, episode_seeds(seed, Stream.EVALUATION, episodes))
        self.straight = self.episodes.baselines(())["straight"].returns

    def __call__(self, make_controller):
        record = self.episodes.fly(make_controller)
        return {
            "mean_return": float(record.returns.mean()),
            "gap_closed": gap_closed(record.returns, self.straight, self.episodes.best_returns)[0],
            "arrived": float(record.measures["arrived"][-1].mean()),
        }


def ours(seed, marks, episodes=200, **changes):
    """A row for each budget in `marks`. A resume is exact, so the stages are one run."""
    scorer, rows, seconds = Scorer(changes, episodes=episodes), [], 0.0
    settings = {"seed": seed, "validation.episodes": 0, "logging.progress": False, "scenario": changes}

    def controller(_):
        policy, state = load_policy(folder), None

        def choose(flight):
            nonlocal state
            actions, state = policy.predict(flight.observation()[:, 0], state)
            return actions

        return choose

    with tempfile.TemporaryDirectory() as folder:
        for mark in marks:
            began = time.process_time()
            run = fit("crossing", settings, run_dir=folder, ckpt_path=folder if rows else None, episodes=mark)
            seconds += time.process_time() - began
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            spent = {"episodes": run.episodes, "steps": run.steps, "cpu_seconds": seconds, "peak_mb": megabytes}
            rows.append(spent | scorer(controller))
    return rows


class PlaceOnly(gym.Env):
    """`crossing` from a table of its rewards. As in the paper, the agent observes its place alone.

    The reward is shaped by the steps to the goal, which is the same as starting Q from that distance (Wiewiora 2003).
    """

    def __init__(self, world, waves, guess, gamma, haste):
        air, users = world.airspace, world.draw([np.random.default_rng(0)]).select(0).users_at(0)
        self.air, self.limit, self.gamma, self.episodes = air, world.scenario.steps, gamma, 0
        self.rewards = world.crossing_reward(outage_map(world, users, np.arange(air.x.size))) / REWARD_UNIT
        self.haste, self.potential = haste, -guess * air.steps_to_goal
        places = np.c_[air.x, air.y] / air.x.max() * 2 - 1
        phases = places @ np.random.default_rng(0).normal(0, 10, (2, waves))
        self.inputs = np.c_[places, np.cos(phases), np.sin(phases)].astype(np.float32)
        self.observation_space = gym.spaces.Box(-1, 1, self.inputs.shape[1:])
        self.action_space = gym.spaces.Discrete(len(air.destination))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.steps = self.np_random.choice(np.flatnonzero(self.air.steps_to_goal)), 0
        return self.inputs[self.place], {}

    def step(self, action):
        before, self.place, self.steps = self.place, self.air.destination[action, self.place], self.steps + 1
        arrived, late = self.air.steps_to_goal[self.place] == 0, self.steps == self.limit
        self.episodes += bool(arrived or late)
        reward = self.rewards[self.place] + self.gamma * self.potential[self.place] - self.potential[before]
        reward -= self.haste * (10 if self.place == before else 1)
        return self.inputs[self.place], float(reward), bool(arrived), late and not arrived, {}


def dqn(seed, marks, candidate=None, scorer=None, enough=np.inf):
    """A row for each number of episodes in `marks`, until the gap closed is `enough`."""
    scorer, rows = scorer or Scorer({}), []
    candidate = candidate or pd.read_csv(RECORD).groupby("candidate")["gap_closed"].mean().idxmax()
    chosen = BASE | CANDIDATES[candidate]
    env = PlaceOnly(scorer.world, chosen["waves"], chosen["guess"], chosen["gamma"], chosen["haste"])
    model = DQN(
        "MlpPolicy",
        env,
        seed=seed,
        batch_size=64,
        train_freq=1,
        learning_starts=200,
        buffer_size=100_000,
        exploration_initial_eps=chosen["epsilon"],
        exploration_final_eps=chosen["epsilon"],
        target_update_interval=chosen["target"],
        policy_kwargs={"net_arch": [128, 128], "optimizer_kwargs": {"fused": True}},
        **{name: chosen[name] for name in ("n_steps", "learning_rate", "gamma")},
    )
    for mark in marks:
        model.learn(10**9, lambda *_, mark=mark: env.episodes < mark, reset_num_timesteps=False)
        model.set_env(model.env)  # the stop left the last observation stale, so the next stage begins with a reset
        actions = model.predict(env.inputs, deterministic=True)[0]
        score = scorer(lambda _, actions=actions: lambda flight: actions[flight.place[0]])
        rows.append({"episodes": mark, "steps": model.num_timesteps} | score)
        if score["gap_closed"] >= enough:
            break
    return rows


def q_table(seed, marks, guess=0.025):
    """Q-learning with an entry for each cell and move, which replays all its steps to convergence after each episode.

    It has none of a network's errors, and starts from an optimistic `guess`. But it does not generalise.
    """
    scorer, rows = Scorer({}), []
    env = PlaceOnly(scorer.world, 0, guess, 1.0, 0.0)
    Q = np.zeros(env.air.destination.shape)
    tried, rewards, following = np.zeros(Q.shape, bool), np.zeros(Q.shape), np.zeros(Q.shape, int)
    env.reset(seed=seed)
    for mark in marks:
        while env.episodes < mark:
            env.reset()
            ended = False
            while not ended:
                place = env.place
                step = (Q[:, place] + 1e-6 * env.np_random.random(len(Q))).argmax(), place
                _, rewards[step], *ends, _ = env.step(step[0])
                tried[step], following[step], ended = True, env.place, any(ends)
                Q[step] = rewards[step] + Q[:, env.place].max()
            before = np.inf
            while np.abs(Q - before).max() > 1e-4:
                before, Q = Q, np.where(tried, rewards + Q.max(0)[following], 0)
        # It is scored on the best routes of the moves that it has tried, without the optimism.
        known = np.full(Q.shape, -1e3)
        for _ in range(env.limit):
            known = np.where(tried, rewards + (known.max(0) * (env.air.steps_to_goal > 0))[following], -1e3)
        actions = known.argmax(0)
        rows.append({"episodes": mark} | scorer(lambda _, actions=actions: lambda flight: actions[flight.place[0]]))
    return rows


if __name__ == "__main__":
    tuning = Scorer({}, seed=100, episodes=50)
    for name in sys.argv[1:] or CANDIDATES:
        found = pd.DataFrame(dqn(100, SEARCH_MARKS, name, tuning)).assign(candidate=name)
        earlier = [pd.read_csv(RECORD)] if RECORD.exists() else []
        record = pd.concat([*earlier, found[["candidate", "episodes", "gap_closed", "arrived"]]])
        record.drop_duplicates(["candidate", "episodes"], keep="last").round(3).to_csv(RECORD, index=False)
        print(name, *found["gap_closed"].round(3), *found["steps"], flush=True)
