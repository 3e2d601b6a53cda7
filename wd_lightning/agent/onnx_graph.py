"""The whole policy as one ONNX graph: scaling, memory, planner and the action's decoding."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
import torch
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
ROW = "_row"
"""It ends the names of the inputs and outputs of one row."""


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


class OneRow(Graph):
    """The same, for one observation and its memory, with no axis for the batch."""

    def forward(self, observation: Tensor, state: Tensor) -> tuple[Tensor, ...]:
        return tuple(part[0] for part in super().forward(observation[None], state[None]))


@log_level(logging.ERROR, "torch.onnx", "onnxscript")
def to_onnx(policy: Policy, observation_size: int) -> bytes:
    """An agent with no memory gets a state of one unused value, as runtimes differ on empty tensors.

    A filter and its planner are thousands of operations, which torch traces three times as fast with every size fixed.
    So an agent with a memory is traced for one row, and the file takes a batch's rows in turn.
    """
    memory_size = policy.memory_size(observation_size)
    example = torch.zeros(3, observation_size), torch.zeros(3, max(1, memory_size))
    inputs, outputs = ["observation", "state"], [*(part.name for part in policy.task.codec.parts), "next_state"]
    if memory_size:
        names = ([f"{name}{ROW}" for name in names] for names in (inputs, outputs))
        model = _over_rows(_traced(OneRow(policy), tuple(part[0] for part in example), *names))
    else:
        model = _traced(Graph(policy), example, inputs, outputs, ({0: torch.export.Dim("batch")},) * 2)
    return model.SerializeToString()


def _over_rows(model: Any) -> Any:
    """Put the graph of a model for one row inside ONNX's Scan."""
    helper, row = import_extra("onnx.helper", "export"), model.graph

    def with_batch(value: Any) -> Any:
        tensor = value.type.tensor_type
        shape = ["batch", *(axis.dim_value for axis in tensor.shape.dim)]
        return helper.make_tensor_value_info(value.name.removesuffix(ROW), tensor.elem_type, shape)

    inputs, outputs = [*map(with_batch, row.input)], [*map(with_batch, row.output)]
    names = ([value.name for value in values] for values in (inputs, outputs))
    scan = helper.make_node("Scan", *names, body=row, num_scan_inputs=len(inputs))
    model.graph.CopyFrom(helper.make_graph([scan], "policy", inputs, outputs))
    return model


def _gather(values: Any, dim: int, index: Any, sparse_grad: bool = False) -> Any:
    """torch's own translation first widens each index to 64 bits, which takes as long as the gathering."""
    return import_extra("onnxscript", "export").opset18.GatherElements(values, index, axis=dim)


@contextmanager
def _without_stack_traces() -> Iterator[None]:
    """torch would note where each operation came from, which is slow, and names the paths of the machine."""
    before, torch.fx.config.do_not_emit_stack_traces = torch.fx.config.do_not_emit_stack_traces, True
    try:
        yield
    finally:
        torch.fx.config.do_not_emit_stack_traces = before


def _traced(graph: Graph, example: tuple[Tensor, ...], inputs: list[str], outputs: list[str], axes: Any = None) -> Any:
    """An `onnx.ModelProto`. `axes` are those of the inputs whose sizes may vary."""
    optimizer, passes = (import_extra(name, "export") for name in ("onnxscript.optimizer", "onnx_ir.passes.common"))
    with warnings.catch_warnings(action="ignore"), torch.no_grad(), _without_stack_traces():
        program = torch.onnx.export(
            graph.eval(),
            example,
            input_names=inputs,
            output_names=outputs,
            dynamic_shapes=axes,
            opset_version=OPSET,
            custom_translation_table={torch.ops.aten.gather.default: _gather},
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
        node.metadata_props.clear()  # the exporter's notes are larger than the graph
    program.model.ir_version = IR_VERSION
    return program.model_proto
