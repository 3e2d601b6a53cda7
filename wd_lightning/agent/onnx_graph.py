"""The whole policy as one ONNX graph: scaling, memory, planner and the action's decoding."""

import logging
import warnings
from typing import cast
from unittest.mock import patch

import numpy as np
import torch
import torch.fx.config
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layout import Layout
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.errors import import_extra
from wd_lightning.missing import AWAY, FAINTEST_DB
from wd_lightning.process import log_level

OPSET, IR_VERSION = 18, 8
"""Those of onnxruntime 1.14, since the runtimes of edge boards are often years old."""


class Decoder(nn.Module):
    """`Task.decode` for one part of the actions, on tensors."""

    table: Tensor
    """A Box's low and high, (2, *shape); or what each of the agent's choices sets the part to, (choices, *shape)."""

    def __init__(self, task: Task, number: int) -> None:
        super().__init__()
        self.task, self.part = task, task.codec.parts[number]
        if not task.controls:
            table = task.codec.decode_parts(task.steer(np.arange(task.actions)))[number]
        elif self.part.continuous:
            table = np.stack([self.part.space.low, self.part.space.high])
        else:
            table = task.codec.chosen(self.part, np.arange(task.actions))
        self.register_buffer("table", torch.tensor(table, dtype=torch.float32 if self.part.continuous else torch.long))

    def forward(self, action: Tensor) -> Tensor:
        """(decisions, *shape), from the agent's actions."""
        if not self.task.controls:
            return self.table[action]
        if not self.part.continuous:
            return self.table[F.pad(action[:, self.task.controls :], (0, 1)).argmax(-1)]  # a lone choice has no flag
        (low, high), controls = self.table, action[:, self.part.columns].reshape(-1, *self.part.space.shape)
        return (low + (controls + 1) * ((high - low) / 2)).clamp(low, high)


class Graph(nn.Module):
    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy, self.learners, self.planned = policy, policy.modules(), policy.plans
        self.decoders = nn.ModuleList(Decoder(policy.task, number) for number in range(len(policy.task.codec.parts)))

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        """Each part of the actions, and the next memory. It takes flat observations and the memory, (batch, ...)."""
        model = self.policy.model
        if model.takes_missing:  # the file cannot refuse an input, and 10 log₁₀ 0 is a gain that was not heard
            observation = self._unmarked(observation.masked_fill(observation.isinf(), torch.nan))
        # A loop's body is traced apart, and would otherwise take every size for a variable, not only the batch's.
        with torch.compiler.config.patch(assume_static_by_default=True, automatic_dynamic_shapes=False):  # type: ignore[attr-defined]
            chosen, known = self.policy.choose(model.observe(observation, state), self.planned)
        parts = (decoder(chosen).unflatten(0, (-1, *self.policy.task.fleet_shape)) for decoder in self.decoders)
        return *parts, model.remember(known) if model.memory_size else state.clone()

    def _unmarked(self, observation: Tensor) -> Tensor:
        """`Task.unmarked` for a tensor, (batch, values): NaN in place of each marker of a missing signal or user."""
        layout = cast(Layout, self.policy.model.layout)
        seen = layout.split(observation)
        silent = seen.signals < FAINTEST_DB
        away = silent & (seen.users[..., 0] == AWAY) & (seen.users[..., 1] == AWAY)
        users, signals = seen.users.masked_fill(away[..., None], torch.nan), seen.signals.masked_fill(silent, torch.nan)
        return layout.join(seen._replace(users=users, signals=signals))


@log_level(logging.ERROR, "torch.onnx", "onnxscript")
def to_onnx(policy: Policy, observation_size: int) -> bytes:
    """An agent with no memory gets a state of one unused value, as runtimes differ on empty tensors."""
    optimizer, passes = (import_extra(name, "export") for name in ("onnxscript.optimizer", "onnx_ir.passes.common"))
    example = torch.zeros(3, observation_size), torch.zeros(3, max(1, policy.memory_size(observation_size)))
    batch = {0: torch.export.Dim("batch")}
    with (
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
        patch.object(torch.fx.config, "do_not_emit_stack_traces", True),
    ):
        program = torch.onnx.export(
            Graph(policy).eval(),
            example,
            input_names=["observation", "state"],
            output_names=[*(part.name for part in policy.task.codec.parts), "next_state"],
            dynamic_shapes=(batch, batch),
            opset_version=OPSET,
            optimize=False,  # its rewriting takes as long as the export, and a runtime does the same on loading
            verbose=False,
        )
    assert program
    optimizer.fold_constants(program.model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(program.model)
    passes.DeduplicateInitializersPass(size_limit=2**20)(program.model)
    passes.CommonSubexpressionEliminationPass()(program.model)  # what the policy's caches save outside an export
    optimizer.remove_unused_nodes(program.model)
    for loop in program.model.graph.subgraphs():  # a runtime would warn of each constant that is left unused in one
        for name in [name for name, value in loop.initializers.items() if not value.uses()]:
            del loop.initializers[name]
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the machine that exported
    program.model.ir_version = IR_VERSION
    return program.model_proto.SerializeToString()
