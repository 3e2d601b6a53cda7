"""Real transitions in a TorchRL replay buffer, sampled with the history that a memory needs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from tensordict import TensorDict
from torch import Tensor
from torchrl.data import LazyTensorStorage, ReplayBuffer

from wd_lightning.agent.world_model import Experience
from wd_lightning.errors import UserError
from wd_lightning.training.collector import Step

MAX_BYTES = 8 * 2**30
FIELDS = {
    "observation": np.float32,
    "action": np.int64,
    "reward": np.float32,
    "next_observation": np.float32,
    "terminated": np.float32,
    "age": np.int64,
}


class Replay:
    """Rows are in the order flown, one for each environment in turn, so a row's past is `stride` rows back."""

    def __init__(
        self, capacity: int, observation_size: int, window: int, stride: int, generator: torch.Generator
    ) -> None:
        if (size := capacity * (8 * observation_size + 24)) > MAX_BYTES:
            raise UserError(
                f"replay.capacity: {capacity:,} transitions take {size / 2**30:,.1f} GiB; "
                f"the limit is {MAX_BYTES // 2**30} GiB"
            )
        self.capacity, self.window, self.stride = capacity, window, stride
        self.buffer = ReplayBuffer(storage=LazyTensorStorage(capacity, device="cpu"), generator=generator)
        self.written = 0

    def __len__(self) -> int:
        return min(self.written, self.capacity)

    def extend(self, steps: Sequence[Step]) -> None:
        if not steps:
            return
        columns = zip(FIELDS.items(), zip(*steps, strict=True), strict=False)
        rows = {name: torch.from_numpy(np.array(values, dtype)) for (name, dtype), values in columns}
        self.buffer.extend(TensorDict(rows, [len(steps)]))
        self.written += len(steps)

    def sample(self, count: int, device: torch.device) -> Experience:
        rows, info = self.buffer.sample(count, return_info=True)
        return self._experience(rows, info["index"], device)

    def newest(self, count: int, device: torch.device) -> Experience:
        index = torch.arange(self.written - min(count, len(self)), self.written, device="cpu") % self.capacity
        return self._experience(self.buffer.storage[index], index, device)

    def _experience(self, rows: TensorDict, index: Tensor, device: torch.device) -> Experience:
        age, past = rows["age"], rows["observation"][:, None]
        if self.window > 1:
            kept = (index - self.written) % self.capacity if self.written > self.capacity else index
            # The oldest rows' past has been overwritten, so their episode counts as starting there.
            age = torch.where(kept // self.stride < self.window, age.minimum(kept // self.stride), age)
            lags = torch.arange(self.window, device="cpu").minimum(age[:, None])
            past = self.buffer.storage[:]["observation"][(index[:, None] - lags * self.stride) % self.capacity]
        observations = torch.cat([rows["next_observation"][:, None], past], 1)
        parts = observations, age, rows["action"], rows["reward"], rows["terminated"]
        return Experience._make(parts if device.type == "cpu" else (part.to(device) for part in parts))

    def state_dict(self) -> dict[str, Any]:
        """The filled rows alone; TorchRL's own state would hold the whole capacity."""
        rows = self.buffer.storage[:].clone().to_dict() if self.written else {}
        return {"rows": rows, "written": self.written}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        if self.written:
            rows = TensorDict(state["rows"], [len(self)])
            self.buffer.extend(rows)
            if self.written > self.capacity and (cursor := self.written % self.capacity):
                self.buffer.extend(rows[:cursor])  # rewrites them as they are, and leaves the cursor there
