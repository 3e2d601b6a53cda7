"""Finding the simulator inside a user's wrappers."""

import warnings
from collections.abc import Sequence
from contextlib import closing
from functools import partial

import numpy as np

from wd_lightning.environments import Factory, FlatEnv
from wd_lightning.evaluation.playing import at_random, play
from wd_lightning.evaluation.sample import Sample
from wd_lightning.sim.env import WeatherAwareUAVEnv
from wd_lightning.sim.world import Layouts, World


def simulator_in(make_env: Factory) -> World | None:
    with closing(make_env()) as env:
        return env.unwrapped.world if isinstance(env.unwrapped, WeatherAwareUAVEnv) else None


def scored_env(make_env: Factory) -> FlatEnv:
    """With the rewards as they are, should `FairInputs` scale them for learning."""
    env = make_env()
    env.set_wrapper_attr("scale_reward", False, force=False)
    return FlatEnv(env)


def sample_within(make_env: Factory, world: World, seeds: Sequence[int], max_steps: int) -> Sample | None:
    """The episodes that the wrappers draw, if a random flight through them earns what it does in the simulator.

    Episodes that are all cut short, as by a time limit, are those of a shorter scenario.
    """
    with closing(scored_env(make_env)) as env:
        played = play([env], seeds[:1], at_random(env, np.random.default_rng(0)), max_steps)
        flown, ended = env.unwrapped.flown, env.unwrapped.ended  # type: ignore[attr-defined]
    if flown and (ended or not world.observer.timed):
        world = world if ended else world.until(len(flown))
        layouts = partial(_layouts, make_env, world.scenario.steps)
        replayed = Sample(world, seeds[:1], layouts).replay_flown([flown])
        if np.allclose(replayed.returns, played.reward.sum(0)):
            return Sample(world, seeds, layouts)
    warn_of_other_rewards()
    return None


def warn_of_other_rewards() -> None:
    warnings.warn(
        "a wrapper changes the simulator's rewards, ignores reset's seed, or cuts short an episode that has a battery "
        "or a landing site; so there is no gap closed, and no baseline but random",
        stacklevel=1,
    )


def _layouts(make_env: Factory, steps: int, seeds: Sequence[int]) -> Layouts:
    each = []
    with closing(make_env()) as env:
        for seed in seeds:
            env.reset(seed=seed)
            each.append(env.unwrapped.flight.layouts)  # type: ignore[attr-defined]
    users, weather, *rest = (np.stack(parts, -1) for parts in zip(*each, strict=True))
    return Layouts(users[: steps + 1], weather[: steps + 1], *rest)
