"""Real transitions in a TorchRL replay buffer, read back as runs of steps."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import LazyTensorStorage, ReplayBuffer, SliceSampler

from wd_lightning.agent.records import Episodes, each
from wd_lightning.training.sources.base import RealStep

MAX_BYTES = 2**30
"""A checkpoint is written from a copy, through a buffer, so a full replay takes three times its size."""
FIELDS = {
    "observation": np.float32,
    "action": np.int64,
    "reward": np.float32,
    "next_observation": np.float32,
    "terminated": np.float32,
    "age": np.int64,
    "episode": np.int64,
}


class Replay:
    """Rows are in the order flown, one for each environment in turn, so a row's past is `stride` rows back."""

    def __init__(
        self, capacity: int, observation_size: int, stride: int, generator: torch.Generator, action_size: int = 0
    ) -> None:
        """`action_size` is the length of an action's vector, or 0 where actions are numbers."""
        self.bytes = capacity * (8 * observation_size + 4 * action_size + 32)
        self.fields = FIELDS | ({"action": np.float32} if action_size else {})
        self.capacity, self.stride, self.generator = capacity, stride, generator
        self.buffer = ReplayBuffer(storage=LazyTensorStorage(capacity, device="cpu"), generator=generator)
        self.slices = ReplayBuffer(storage=self.buffer.storage, generator=generator)
        """The same rows, with a sampler of runs. A storage keeps every buffer that was ever made over it."""
        self.samplers: dict[int, SliceSampler] = {}
        self.rows: dict[str, Tensor] = {}
        """Views of the filled part. Reading them takes half as long as indexing the buffer."""
        self.written = 0

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def extend(self, steps: Sequence[RealStep]) -> None:
        """Store new steps. Once it is full, they take the places of the oldest."""
        if not steps:
            return
        columns = zip(self.fields.items(), zip(*steps, strict=True), strict=False)
        rows = {name: torch.from_numpy(np.array(values, dtype)) for (name, dtype), values in columns}
        self._store(TensorDict(rows, [len(steps)]))
        self.written += len(steps)

    def _store(self, rows: TensorDict) -> None:
        self.buffer.extend(rows)
        if len(self.rows.get("age", ())) < self.capacity:
            self.rows = self.buffer.storage[:].to_dict()
        self.samplers.clear()  # a sampler that was kept would order the episodes otherwise than one after a resume

    def sample_episodes(self, count: int, length: int, device: torch.device) -> Episodes:
        """Runs from anywhere in an episode, or whole episodes where those are shorter."""
        if length not in self.samplers:
            self.samplers[length] = SliceSampler(
                slice_len=length,
                traj_key="episode",
                step_key="age",
                fragmented=self.stride > 1,
                cache_values=self.stride == 1,
                strict_length=False,
                output_layout="batch_time",
                truncated_key=None,
                init_key=None,
            )
        self.slices.set_sampler(self.samplers[length])
        self.slices.set_rng(self.generator)
        with torch.device("cpu"):
            rows, info = self.slices.sample(count * length, return_info=True)
        valid = info["collector", "mask"]
        flown = int(valid.sum(1).max())
        return _episodes(rows[:, :flown], valid[:, :flown], device)

    def sample_steps(self, count: int, length: int, device: torch.device) -> Episodes:
        """Steps drawn evenly, each at the end of a run that holds its past."""
        index, _ = self.buffer.sampler.sample(self.buffer.storage, count)
        if length == 1:
            return _episodes(self._at(index[:, None]), torch.ones(count, 1, dtype=torch.bool, device="cpu"), device)
        return self._ending_at(index, length, device)

    def newest(self, count: int, length: int, device: torch.device, most: int | None = None) -> Episodes:
        """The newest steps, or at `most` so many that are spread over them, each with its past."""
        count = min(count, len(self))
        kept = min(count, most or count)
        index = (self.written - count + torch.arange(kept, device="cpu") * count // kept) % self.capacity
        return self._ending_at(index, length, device)

    def _ending_at(self, index: Tensor, length: int, device: torch.device) -> Episodes:
        older = (index - self.written) % self.capacity if self.written > self.capacity else index
        # The oldest rows' past has been overwritten.
        past = self.rows["age"][index].minimum(older // self.stride)[:, None]
        lags = torch.arange(length - 1, -1, -1, device="cpu")
        rows = self._at((index[:, None] - lags.minimum(past) * self.stride) % self.capacity)
        return _episodes(rows, lags <= past, device)

    def _at(self, index: Tensor) -> dict[str, Tensor]:
        flat = index.flatten()
        return {name: rows.index_select(0, flat).view(index.shape + rows.shape[1:]) for name, rows in self.rows.items()}

    def state_dict(self) -> dict[str, Any]:
        """The filled rows alone; TorchRL's own state would hold the whole capacity."""
        return {"rows": {name: rows.clone() for name, rows in self.rows.items()}, "written": self.written}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        if self.written:
            rows = TensorDict(state["rows"], [len(self)])
            self._store(rows)
            if self.written > self.capacity and (cursor := self.written % self.capacity):
                self._store(rows[:cursor])  # rewrites them as they are, and leaves the cursor there


def _episodes(rows: TensorDict | dict[str, Tensor], valid: Tensor, device: torch.device) -> Episodes:
    before, after = rows["observation"], rows["next_observation"]
    if valid.shape[1] > 1:  # padding at the start repeats the first observation, and not the one after it
        after = torch.where((valid.cumsum(1) > 0)[..., None], after, before)
    observation = torch.cat([before[:, :1], after], 1)
    batch = Episodes(observation, valid=valid, **{name: rows[name] for name in Episodes._fields[1:-1]})
    return batch if device.type == "cpu" else each(lambda part: part.to(device), batch)
