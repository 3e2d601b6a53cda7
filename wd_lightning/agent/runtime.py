"""Operations whose quickest form differs between torch and an ONNX runtime. Both forms give the same values.

Only this file asks whether the policy is being exported, so that the mathematics elsewhere has one path.
"""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor

from wd_lightning.agent.records import AnyRecord, each

REMEMBERED_TIMES = 200


def has_values() -> bool:
    """Whether tensors hold numbers. During an export they hold only shapes."""
    return not torch.compiler.is_exporting()


def lookup(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, where both have one axis."""
    return table.index_select(0, index) if has_values() else table.gather(0, index)


def matmul(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`. Where a batch shares `right`, torch's einsum makes one product of it all. ONNX's is slow."""
    return torch.einsum("...ij,...jk->...ik", left, right) if has_values() else left @ right


def in_parts(function: Callable[[AnyRecord], Tensor], batch: AnyRecord, rows: int, size: int) -> Tensor:
    """`function(batch)` for a record with so many `rows`, taken `size` rows at a time so as to stay in the cache."""
    if not has_values() or rows <= size:
        return function(batch)
    parts = (each(itemgetter(slice(first, first + size)), batch) for first in range(0, rows, size))
    return torch.cat([function(part) for part in parts])


def repeat(advance: Callable[[AnyRecord], tuple[AnyRecord, Tensor]], first: AnyRecord) -> AnyRecord:
    """Apply `advance` to a record of tensors, once and then for as long as the flag that it also returns is true."""
    if has_values():
        now, again = advance(first)
        while again:
            now, again = advance(now)
        return now
    return _traced_loop(advance, first)


def _traced_loop(advance: Callable[[AnyRecord], tuple[AnyRecord, Tensor]], first: AnyRecord) -> AnyRecord:
    """ONNX's Loop, which takes flat and contiguous tensors, none of which is another's view."""

    def flat(record: AnyRecord) -> list[Tensor]:
        return [part.clone(memory_format=torch.contiguous_format) for part in _tensors(record)]

    def rebuilt(parts: Sequence[Tensor]) -> AnyRecord:
        rest = list(parts)
        return each(lambda _: rest.pop(0), first)

    def body(_: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        following, again = advance(rebuilt(parts))
        return again.clone(), *flat(following)

    return rebuilt(
        torch.while_loop(lambda again, *_: again.clone(), body, (torch.ones((), dtype=torch.bool), *flat(first)))[1:]
    )


def _tensors(record: Any) -> list[Tensor]:
    """Those in nested named tuples, in the order that `each` takes them."""
    return [part for item in record for part in _tensors(item)] if isinstance(record, tuple) else [record]


def unless(holds: Tensor, kept: AnyRecord, renew: Callable[[Any], AnyRecord], batch: Any, size: int) -> AnyRecord:
    """The rows of `kept` where `holds`, (n,), and of `renew(batch)` elsewhere, which takes `size` rows at a time."""
    if not has_values():
        return each(lambda old, new: torch.where(holds[(..., *(None,) * (old.ndim - 1))], old, new), kept, renew(batch))
    (due,) = (~holds).nonzero().T
    if not len(due):
        return kept
    parts = [renew(each(itemgetter(rows), batch)) for rows in due.split(size)]
    return each(lambda old, *new: old.index_copy(0, due, torch.cat(new)), kept, *parts)


class TimeTable:
    """A function of the time that keeps its recent results, and computes a time that a whole batch shares once."""

    def __init__(self) -> None:
        self.results: dict[tuple[float, ...], Tensor] = {}

    def __call__(self, function: Callable[[Tensor], Tensor], time: Tensor) -> Tensor:
        """`function(time)`, for times of shape (n, ..., 1). The result has one row where all n are alike."""
        if not (has_values() and time.is_cpu):
            return function(time)
        if len(time) > 1 and (time == time[:1]).all():
            time = time[:1]
        if time.ndim > 2 or torch.is_grad_enabled():
            return function(time)
        if len(time) > REMEMBERED_TIMES:
            distinct, rows = time[:, 0].unique(return_inverse=True)
            return function(distinct[:, None]).index_select(0, rows)
        key = tuple(row[0] for row in time.tolist())
        if key not in self.results:
            if sum(map(len, self.results)) > REMEMBERED_TIMES:
                self.results.clear()
            self.results[key] = function(time)
        return self.results[key]


class _BatchLast:
    """For torch, where following a move then copies whole rows. A batch of one has no axis."""

    def __init__(self, destinations: Tensor, costs: Tensor) -> None:
        self.destinations, self.costs = destinations.flatten(), self.arranged(costs)

    def arranged(self, values: Tensor) -> Tensor:
        return values.movedim(0, -1).squeeze(-1).contiguous()

    def restored(self, values: Tensor) -> Tensor:
        return values.view(len(values), -1).T

    def best(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.destinations).view_as(self.costs).add_(self.costs).amax(0)


class _BatchFirst:
    """For onnxruntime. It takes a maximum over the first long axis four times as slowly, so the nodes are grouped."""

    def __init__(self, destinations: Tensor, costs: Tensor) -> None:
        actions, nodes = destinations.shape
        groups = next((count for count in range(2, nodes) if nodes % count == 0), 1)
        self.shape = (-1, groups, actions, nodes // groups)
        grouped, self.costs = (part.unflatten(-1, (groups, -1)).transpose(-2, -3) for part in (destinations, costs))
        self.destinations = grouped.reshape(1, -1).expand(costs.shape[0], -1)

    def arranged(self, values: Tensor) -> Tensor:
        return values

    restored = arranged

    def best(self, values: Tensor) -> Tensor:
        return (values.gather(1, self.destinations).view(self.shape) + self.costs).amax(2).flatten(1)


def move_table(destinations: Tensor, costs: Tensor) -> _BatchLast | _BatchFirst:
    """The moves between nodes, for a maximum that is taken many times.

    Its `best(values)` is max over a of costs[a, s] + values[destinations[a, s]], for each node s. It works on values,
    (n, nodes), that were passed through its `arranged`, and its `restored` turns them back.

    Args:
        destinations: (actions, nodes), the node that each move leads to.
        costs: (n, actions, nodes).
    """
    return _BatchLast(destinations, costs) if has_values() else _BatchFirst(destinations, costs)
