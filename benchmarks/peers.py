"""Stable-Baselines3's agents, set up as fairly as we know how, and scored on the episodes that `eval` uses."""

import ast
import time
from importlib.metadata import distribution

import gymnasium as gym
import numpy as np
from sb3_contrib import TQC, CrossQ, MaskablePPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import DummyVecEnv

from wd_lightning import FairInputs, WeatherAwareUAVEnv
from wd_lightning.config.loading import load_scenario
from wd_lightning.config.sources import parse_yaml
from wd_lightning.environments import Stream, episode_seeds
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.scores import gap_closed
from wd_lightning.sim.world import World

ALGORITHMS = {"dqn": DQN, "ppo": PPO, "sac": SAC, "tqc": TQC, "crossq": CrossQ}
PPO_BASE = {"gamma": 0.9, "n_steps": 128, "gae_lambda": 0.8, "learning_rate": 5e-4, "batch_size": 128, "ent_coef": 0.01}
DQN_PLAIN = {"batch_size": 64, "train_freq": 1, "learning_starts": 64, "policy_kwargs": {"net_arch": [128, 128]}}


class Scoring(BaseCallback):
    """Calls `score` at given steps, off the CPU's clock, until it returns a row that `enough` accepts."""

    def __init__(self, steps, score, enough=None):
        super().__init__()
        self.steps, self.score, self.enough = list(steps), score, enough
        self.rows, self.seconds, self.since = [], 0.0, time.process_time()

    def _on_step(self):
        if self.num_timesteps < self.steps[0]:
            return True
        self.seconds += time.process_time() - self.since
        self.rows.append({"steps": self.steps.pop(0), "seconds": self.seconds} | self.score())
        self.since = time.process_time()
        return bool(self.steps) and not (self.enough and self.enough(self.rows[-1]))


class Scorer:
    """Scores a policy that takes batches on `eval`'s episodes, all at once."""

    def __init__(self, scenario, seed=0, episodes=200):
        self.episodes = EpisodeSet(World(load_scenario(scenario)), episode_seeds(seed, Stream.EVALUATION, episodes))
        self.random = self.episodes.baselines(())["random"].returns

    def __call__(self, policy):
        def controller(_):
            state = None

            def choose(flight):
                nonlocal state
                actions, state = policy.predict(flight.observation()[:, 0], state)
                return actions

            return choose

        return self.row(self.episodes.fly(controller).returns)

    def row(self, returns):
        return {
            "mean_return": float(returns.mean()),
            "gap_closed": gap_closed(returns, self.random, self.episodes.best_returns)[0],
        }


def fair_ppo(seed, scenario, moves=6, users="offsets", envs=8, **changes):
    """It is MaskablePPO where there is a mask."""
    vector = DummyVecEnv([lambda: FairInputs(WeatherAwareUAVEnv(scenario), moves, users)] * envs)
    masked = vector.envs[0].unwrapped.world.airspace.constrained
    return (MaskablePPO if masked else PPO)("MlpPolicy", vector, seed=seed, **PPO_BASE | changes)


def uav_peer(seed, scenario, marks, scored_seed=0, **changes):
    """A row for each number of training episodes in `marks`."""
    scorer, model = Scorer(scenario, scored_seed), fair_ppo(seed, scenario, **changes)
    policy, steps = model.env.envs[0].policy(model), scorer.episodes.world.scenario.steps
    scoring = Scoring(
        [mark * steps for mark in marks], lambda: {"episodes": model.num_timesteps // steps} | scorer(policy)
    )
    model.learn(marks[-1] * steps, scoring)
    return scoring.rows


def zoo_settings(algorithm, env_id):
    """What rl_zoo3 ships for an algorithm on a task, or else as its default, and the budget."""
    path = distribution("rl_zoo3").locate_file(f"rl_zoo3/hyperparams/{algorithm}.yml")
    tasks = parse_yaml(path.read_bytes(), str(path))
    settings = dict(tasks.get(env_id) or tasks["default"])
    if "policy_kwargs" in settings:
        call = ast.parse(settings["policy_kwargs"], mode="eval").body
        settings["policy_kwargs"] = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
    return settings, int(settings.pop("n_timesteps"))


def gym_peer(seed, env_id, algorithm="dqn", steps=None, every=1000, goal=None, episodes=20, **changes):
    """At the zoo's settings but for the `changes`, until it reaches `goal` or has taken so many `steps`."""
    settings, budget = zoo_settings(algorithm, env_id) if algorithm != "ppo" else ({"policy": "MlpPolicy"}, steps)
    model, budget = ALGORITHMS[algorithm](env=gym.make(env_id), seed=seed, **settings | changes), steps or budget
    envs = [gym.make(env_id) for _ in range(episodes)]

    def score():
        seeds = episode_seeds(0, Stream.EVALUATION, episodes)
        live, total = {env: env.reset(seed=s)[0] for env, s in zip(envs, seeds, strict=True)}, 0.0
        while live:
            actions = model.predict(np.array(list(live.values())), deterministic=True)[0]
            outcomes = {env: env.step(action) for env, action in zip(live, actions, strict=True)}
            total += sum(float(outcome[1]) for outcome in outcomes.values())
            live = {env: outcome[0] for env, outcome in outcomes.items() if not any(outcome[2:4])}
        return {"mean_return": total / episodes}

    scoring = Scoring(range(every, budget + 1, every), score, goal and (lambda row: row["mean_return"] >= goal))
    model.learn(budget, scoring)
    return scoring.rows
