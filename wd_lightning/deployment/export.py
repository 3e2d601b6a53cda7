"""Exporting a policy, and checking that the file flies as the checkpoint does."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from wd_lightning.agent.onnx_graph import to_onnx
from wd_lightning.agent.policy import Policy
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.names import in_full
from wd_lightning.devices import computing
from wd_lightning.either_actions import with_actions_of
from wd_lightning.environments import Factory, FlatEnv, Stream, env_factory, episode_seeds, factory_source
from wd_lightning.errors import UserError, import_extra
from wd_lightning.evaluation.agent import Agent
from wd_lightning.evaluation.conditions import evaluation_settings, task_for, warn_of_unsensed_changes
from wd_lightning.evaluation.gym_batch import GymBatch
from wd_lightning.evaluation.progress import Tick, progress_bar
from wd_lightning.evaluation.rollout import Observing, rollout
from wd_lightning.files import expand
from wd_lightning.inputs import input_files
from wd_lightning.outputs import check_outputs, write_outputs

REQUIRED_AGREEMENT = 0.999
CONTROL_TOLERANCE = 1e-3
"""Two values of a Box agree if they differ by less than this share of its range."""
FLAWLESS_STEPS, SAMPLE_STEPS = 1000, 10_000
"""The check ends after the first number of steps if all have agreed, and otherwise goes on to the second."""
CHECKED_AT_ONCE, CHECKED_STEPS = 10, 500
"""So many episodes are flown side by side, each for at most so many steps."""
RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")
"""The names of ONNX's operators that draw random numbers begin with these."""


class OnnxCheck:
    """Acts by the policy, and notes whether the ONNX model, with its own memory, would have done the same."""

    def __init__(self, session: Any, policy: Policy, episodes: int) -> None:
        self.session, self.task, self.agent = session, policy.task, Agent(policy, episodes)
        self.state = np.zeros((episodes, session.get_inputs()[1].shape[1]), np.float32)
        self.same: list[np.ndarray] = []

    def __call__(self, observations: np.ndarray) -> np.ndarray:
        with ThreadPoolExecutor(1) as other_core:
            running = other_core.submit(self.session.run, None, {"observation": observations, "state": self.state})
            actions = self.agent(observations)
        *exported, self.state = running.result()
        same, codec = np.ones(len(actions), bool), self.task.codec
        for part, theirs, ours in zip(codec.parts, exported, codec.decode_parts(actions), strict=True):
            slack = CONTROL_TOLERANCE * (part.space.high - part.space.low) if part.continuous else 0
            same &= (np.abs(theirs - ours) <= slack).reshape(len(actions), -1).all(axis=1)
        self.same.append(same)
        return actions


def agreement(model: bytes, policy: Policy, make_env: Factory, tick: Tick) -> float:
    """The share of real steps at which the ONNX model picks the policy's action."""
    runtime = import_extra("onnxruntime", "export")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1  # the operations are too small to share, and idle threads would spin
    session = runtime.InferenceSession(model, options)
    envs, matches = [FlatEnv(make_env()) for _ in range(CHECKED_AT_ONCE)], np.zeros(0, bool)
    while len(matches) < (FLAWLESS_STEPS if matches.all() else SAMPLE_STEPS):
        check = OnnxCheck(session, policy, len(envs))
        seeds = episode_seeds(len(matches), Stream.EVALUATION, len(envs))
        on_step = partial(tick, "checking the file")
        record = rollout(GymBatch(envs, seeds), Observing(check), CHECKED_STEPS, on_step=on_step)
        matches = np.append(matches, np.array(check.same)[record.live])
    for env in envs:
        env.close()
    return float(matches.mean())


def _traced(policy: Policy, observation_size: int) -> bytes:
    """The ONNX model. If a plug-in is what keeps it from being made, or from being deterministic, that is named."""
    plugins = ", ".join(f"{setting} {name}" for setting, name in policy.settings.agent_imports().items())
    if not plugins:
        return to_onnx(policy, observation_size)
    try:
        model = to_onnx(policy, observation_size)
    except torch.onnx.OnnxExporterError as error:
        cause = " ".join(str(error.__cause__ or error).split())
        raise UserError(
            f"{plugins}: ONNX takes only tensor operations, with no branch on their values: {cause:.300}"
        ) from error
    graph = import_extra("onnx_ir", "export").from_proto(import_extra("onnx", "export").load_from_string(model)).graph
    if any(node.op_type.startswith(RANDOM_OPERATORS) for node in graph.all_nodes()):
        raise UserError(
            f"{plugins}: it draws random numbers while the agent decides, and an ONNX runtime would draw others. Make "
            "`predict`, `features` or a term's `mean` deterministic; nothing was written"
        )
    return model


def export(
    ckpt_path: str | Path, out: str | Path, env: Factory | None = None, progress: bool = False, **overrides: Any
) -> float:
    """Write the ONNX file if it agrees with the checkpoint, and return the agreement."""
    saved = Checkpoint(ckpt_path)
    if Path(out).suffix.lower() != ".onnx":
        raise UserError(f"out: {out} should end in .onnx")
    settings = evaluation_settings(saved, [], in_full(overrides) | factory_source(env))
    path, inputs = expand(out), input_files([settings.tree()], [saved.path])
    group = f"export {path.name}"
    check_outputs(path.parent, [path.name], group, inputs)
    warn_of_unsensed_changes(saved.settings, settings)
    if settings.trainer.accelerator not in ("cpu", "auto"):
        warnings.warn("trainer.accelerator has no effect on export, which runs on the CPU", stacklevel=2)
    make_env, policy = env_factory(settings, env, saved.task), with_actions_of(settings, saved.policy(settings))
    task = task_for(policy, make_env)
    policy = policy.in_area_of(task)
    with computing(settings.trainer.threads):
        model = _traced(policy, task.observation_size)
        with progress_bar(FLAWLESS_STEPS, progress) as tick:
            share = agreement(model, policy, make_env, tick)
    if share < REQUIRED_AGREEMENT:
        raise UserError(
            f"the ONNX model picks the checkpoint's action on {share:.2%} of steps, "
            f"under the {REQUIRED_AGREEMENT:.1%} required; nothing was written"
        )
    write_outputs(path.parent, {path.name: model}, group, inputs)
    return share
