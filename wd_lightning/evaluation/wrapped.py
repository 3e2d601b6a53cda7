"""Finding the simulator inside a user's wrappers."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np

from wd_lightning.environments import Factory, FlatEnv
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.gym_batch import GymBatch, at_random
from wd_lightning.evaluation.rollout import rollout
from wd_lightning.sim.env import WeatherAwareUAVEnv
from wd_lightning.sim.env.views import info_of
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World


def simulator_in(make_env: Factory) -> World | None:
    """The world of the environments that a factory makes, if they are ours under any wrappers."""
    with closing(make_env()) as env:
        return env.unwrapped.world if isinstance(env.unwrapped, WeatherAwareUAVEnv) else None


def simulator_of(env: gym.Env) -> WeatherAwareUAVEnv:
    """Under the wrappers of an environment that is known to be ours."""
    assert isinstance(env.unwrapped, WeatherAwareUAVEnv)
    return env.unwrapped


def simulators_keys(env: FlatEnv) -> set[str]:
    """The keys of `info` that are the simulator's, and no wrapper's. Our own measures already tell what they do."""
    return set(info_of(simulator_of(env).flight))


def scored_env(make_env: Factory) -> FlatEnv:
    """With the rewards as they are, should `FairInputs` scale them for learning."""
    env = make_env()
    env.set_wrapper_attr("scale_reward", False, force=False)
    return FlatEnv(env)


def episodes_within(make_env: Factory, world: World, seeds: Sequence[int], max_steps: int) -> EpisodeSet | None:
    """The episodes that the wrappers draw, if a random flight through them earns what it does in the simulator.

    Episodes that are all cut short, as by a time limit, are those of a shorter scenario.
    """
    with closing(scored_env(make_env)) as env:
        record = rollout(GymBatch([env], seeds[:1]), at_random(env, np.random.default_rng(0)), max_steps)
        actions, ended = simulator_of(env).actions_taken, simulator_of(env).ended
    if actions and (ended or not world.scenario.flight.timed):
        world = world if ended else world.until(len(actions))
        draw = partial(_drawn_through_wrappers, make_env, world.scenario.steps)
        if np.allclose(EpisodeSet(world, seeds[:1], draw).replay_each([actions]).reward.sum(), record.returns):
            return EpisodeSet(world, seeds, draw)
    warn_of_other_rewards()
    return None


def warn_of_other_rewards() -> None:
    """Say why a wrapped simulator is scored as any other environment."""
    warnings.warn(
        "a wrapper changes the simulator's rewards, ignores reset's seed, or cuts short an episode that has a battery "
        "or a landing site; so there is no gap closed, and no baseline but random",
        stacklevel=1,
    )


def _drawn_through_wrappers(make_env: Factory, steps: int, seeds: Sequence[int]) -> Realisation:
    episodes = []
    with closing(make_env()) as env:
        for seed in seeds:
            env.reset(seed=seed)
            episodes.append(simulator_of(env).flight.drawn)
    return Realisation.stack(episodes).until(steps)
