"""A GIF of the first evaluation episode."""

import warnings
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO

import gymnasium as gym
import numpy as np
from PIL import Image

from wd_lightning.environments import Factory, FlatEnv
from wd_lightning.evaluation.flights import draw
from wd_lightning.evaluation.trials import Results
from wd_lightning.sim.fleet import take_off
from wd_lightning.sim.picture import render
from wd_lightning.sim.world import World

MAX_FRAMES = 250


def _flight_frames(world: World, seed: int, actions: np.ndarray, every: int) -> Iterator[np.ndarray]:
    flight = take_off(world, draw(world, [seed]).select(0))
    trail = [flight.place]
    for step, action in enumerate(actions):
        flight.advance(action)
        trail.append(flight.place)
        if step % every == 0:
            yield render(flight, trail=trail)


def _rendered_frames(make_env: Factory, seed: int, actions: np.ndarray, every: int) -> Iterator[np.ndarray]:
    with closing(FlatEnv(make_env())) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            return
        env.unwrapped.render_mode = "rgb_array"  # a factory need not take the argument
        env.reset(seed=seed)
        for step, action in enumerate(actions):
            _, _, terminated, truncated, _ = env.step(action)
            if step % every == 0:
                yield np.array(env.render())
            if terminated or truncated:
                return


def animation(results: Results) -> bytes | None:
    """None where the environment does not render."""
    agent = results.records["agent"]
    actions = agent.action[agent.flying[:, 0], 0]
    episode = results.seeds[0], actions, -(-len(actions) // MAX_FRAMES)
    if results.world:
        frames = _flight_frames(results.world, *episode)
    else:
        assert results.make_env
        frames = _rendered_frames(results.make_env, *episode)
    try:
        images = [Image.fromarray(frame).quantize(64, Image.Quantize.FASTOCTREE) for frame in frames]
    except gym.error.DependencyNotInstalled as error:
        warnings.warn(f"no video: {error}", stacklevel=1)
        return None
    if not images:
        return None
    data = BytesIO()
    images[0].save(data, "GIF", save_all=True, append_images=images[1:], duration=80, loop=0)
    return data.getvalue()
