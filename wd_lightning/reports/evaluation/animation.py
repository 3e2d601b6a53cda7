"""GIFs of the first evaluation episode."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing
from io import BytesIO

import gymnasium as gym
import numpy as np
from PIL import Image

from wd_lightning.environments import Factory, FlatEnv
from wd_lightning.evaluation.gym_batch import GymBatch
from wd_lightning.evaluation.results import Results
from wd_lightning.reports.evaluation.dream import dream_frames
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.sim.picture import render

MAX_FRAMES = 250


def _flight_frames(scene: Scene, name: str, every: int) -> Iterator[np.ndarray]:
    """Replay a policy's flight in the simulator, and yield a picture at every `every`th step."""
    trail = []
    for step, flight in enumerate(scene.replay(name)):
        trail.append(flight.position)
        if step and (step - 1) % every == 0:
            yield render(flight, trail=trail)


def _rendered_frames(make_env: Factory, seed: int, actions: np.ndarray, every: int) -> Iterator[np.ndarray]:
    """Replay the actions in a user's environment, and yield its own pictures, if it renders any."""
    with closing(FlatEnv(make_env())) as env:
        if "rgb_array" not in env.metadata.get("render_modes", ()):
            return
        env.unwrapped.render_mode = "rgb_array"  # a factory need not take the argument
        batch = GymBatch([env], [seed])
        for step, action in enumerate(actions):
            batch.advance(action[None])
            if step % every == 0:
                yield np.array(env.render())
            if not batch.live.any():
                return


def _gif(frames: Iterable[np.ndarray], frame_ms: int) -> bytes:
    if not (images := [Image.fromarray(frame).quantize(200, Image.Quantize.FASTOCTREE) for frame in frames]):
        return b""
    data = BytesIO()
    images[0].save(data, "GIF", save_all=True, append_images=images[1:], duration=frame_ms, loop=0)
    return data.getvalue()


def animations(results: Results, scene: Scene | None) -> dict[str, bytes]:
    """Make GIFs of the first episode, by file name. An environment that does not render has none.

    `scene` is that episode, if it is the simulator's.
    """
    shown = results.records[results.shown]
    actions = shown.action[shown.live[:, 0], 0]
    every, gifs = -(-len(actions) // MAX_FRAMES), {}
    if scene:
        gifs["flight.gif"] = _gif(_flight_frames(scene, results.shown, every), 80)
        gifs["dream.gif"] = _gif(dream_frames(scene), 160)
    else:
        try:
            gifs["episode.gif"] = _gif(_rendered_frames(results.make_env, results.seeds[0], actions, every), 80)
        except gym.error.DependencyNotInstalled as error:
            warnings.warn(f"no video: {error}", stacklevel=1)
    return {name: data for name, data in gifs.items() if data}
