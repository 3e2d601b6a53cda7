"""Exporting a policy, and checking that the file flies as the checkpoint does."""

from pathlib import Path
from typing import Any

import numpy as np

from wd_lightning.agent.onnx_graph import to_onnx
from wd_lightning.agent.policy import Policy
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.devices import threads
from wd_lightning.environments import Factory, FlatEnv, Stream, env_factory, episode_seeds, factory_source
from wd_lightning.errors import UserError, import_extra
from wd_lightning.evaluation.agent import Agent
from wd_lightning.evaluation.evaluate import evaluation_settings, task_for
from wd_lightning.evaluation.trials import ENVS_AT_ONCE, play
from wd_lightning.files import write_atomically

REQUIRED_AGREEMENT = 0.999
SAMPLE_STEPS = 4000


def agreement(model: bytes, policy: Policy, make_env: Factory, steps: int = SAMPLE_STEPS) -> float:
    """The share of real steps at which the ONNX model, with its own memory, picks the policy's action."""
    session = import_extra("onnxruntime", "export").InferenceSession(model)
    envs, matches = [FlatEnv(make_env()) for _ in range(ENVS_AT_ONCE)], np.zeros(0, bool)
    while len(matches) < steps:
        agent, same = Agent(policy, len(envs)), []
        feed = {"state": np.zeros((len(envs), session.get_inputs()[1].shape[1]), np.float32)}

        def choose(
            observations: np.ndarray, agent: Agent = agent, feed: dict = feed, same: list = same
        ) -> np.ndarray:
            actions = agent(observations)
            exported, feed["state"] = session.run(None, feed | {"observation": observations})
            same.append((exported == policy.task.decode(actions)).reshape(len(envs), -1).all(axis=1))
            return actions

        played = play(envs, episode_seeds(len(matches), Stream.EVALUATION, len(envs)), choose, steps // 10)
        matches = np.append(matches, np.array(same)[played.flying])
    for env in envs:
        env.close()
    return float(matches.mean())


def export(ckpt_path: str | Path, out: str | Path, env: Factory | None = None, **overrides: Any) -> float:
    """Write the ONNX file if it agrees with the checkpoint, and return the agreement."""
    saved = Checkpoint(ckpt_path)
    if Path(out).suffix.lower() != ".onnx":
        raise UserError(f"out: {out} should end in .onnx")
    settings = evaluation_settings(saved, [], overrides | factory_source(env))
    make_env, policy = env_factory(settings, env), saved.policy(settings)
    task = task_for(policy, make_env)
    with threads(settings.trainer.threads):
        model = to_onnx(policy, task.observation_size)
        share = agreement(model, policy, make_env)
    if share < REQUIRED_AGREEMENT:
        raise UserError(
            f"the ONNX model picks the checkpoint's action on {share:.2%} of steps, "
            f"under the {REQUIRED_AGREEMENT:.1%} required; nothing was written"
        )
    write_atomically(Path(out), model)
    return share
