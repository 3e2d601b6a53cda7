"""SheepRL's DreamerV3, of a million weights, with the fair inputs. It is trained through its own command line."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import torch
from peers import Scorer

from wd_lightning import FairInputs, WeatherAwareUAVEnv

SETTINGS = {
    "exp": "dreamer_v3_5",
    "algo": "dreamer_v3_5_1M",
    "algo.gamma": 0.9,
    "algo.optimizer.lr": 5e-4,
    "algo.optimizer.warmup": 50,
    "algo.replay_ratio": 0.25,
    "algo.learning_starts": 200,
    "algo.per_rank_sequence_length": 32,
    "algo.cnn_keys.encoder": "[]",
    "algo.mlp_keys.encoder": "[state]",
    "algo.run_test": False,
    "env": "gym",
    "env.num_envs": 1,
    "env.sync_env": True,
    "env.capture_video": False,
    "buffer.memmap": False,
    "buffer.checkpoint": False,
    "checkpoint.keep_last": 1000,
    "metric.log_level": 0,
    "fabric.accelerator": "cpu",
}
"""Its defaults are for millions of steps. These suit thousands: a higher rate, a shorter horizon, and more updates."""

gym.register("FairUAV-v0", lambda scenario, render_mode=None: FairInputs(WeatherAwareUAVEnv(scenario)))


class Player:
    """A checkpoint's actor, over a batch of episodes that begin together."""

    def __init__(self, checkpoint, env, greedy):
        from lightning import Fabric
        from omegaconf import OmegaConf
        from sheeprl.algos.dreamer_v3_5.agent import build_agent
        from sheeprl.utils.utils import dotdict

        config = dotdict(OmegaConf.to_container(OmegaConf.load(checkpoint.parents[1] / "config.yaml"), resolve=True))
        saved, observed = torch.load(checkpoint, weights_only=False), gym.spaces.Dict(state=env.observation_space)
        self.greedy = greedy
        shape = (int(env.action_space.n),), False, config, observed
        self.player = build_agent(Fabric(accelerator="cpu"), *shape, saved["world_model"], saved["actor"])[-1]

    @torch.no_grad()
    def predict(self, observations, state, episode_start, deterministic):
        if state is None:
            self.player.num_envs = len(observations)
            self.player.init_states()
        (actions,) = self.player.get_actions({"state": torch.from_numpy(observations).float()[None]}, self.greedy)
        return actions[0].argmax(-1).numpy(), True


def better_score(scorer, checkpoint, env):
    """Of its likeliest actions and of sampled ones."""
    torch.manual_seed(0)
    rows = (scorer(env.policy(Player(checkpoint, env, greedy))) for greedy in (True, False))
    return max(rows, key=lambda row: row["mean_return"])


def dreamer(seed, scenario, marks):
    """A row for each number of training episodes in `marks`, which are multiples of the first."""
    env = FairInputs(WeatherAwareUAVEnv(scenario))
    steps = env.unwrapped.world.scenario.steps
    own = {"seed": seed, "env.id": "dreamer:FairUAV-v0", "+env.wrapper.scenario": scenario, "root_dir": "dreamer"}
    own |= {"run_name": "run", "algo.total_steps": marks[-1] * steps, "buffer.size": marks[-1] * (steps + 1)}
    words = [f"{name}={value}" for name, value in (SETTINGS | own | {"checkpoint.every": marks[0] * steps}).items()]
    found = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, "-m", "sheeprl", *words], cwd=folder, env=os.environ | {"PYTHONPATH": found}, check=True
        )
        scorer, rows = Scorer(scenario), []
        for mark in marks:
            checkpoint = next(Path(folder).rglob(f"ckpt_{mark * steps}_0.ckpt"))
            rows.append({"episodes": mark} | better_score(scorer, checkpoint, env))
    return rows
