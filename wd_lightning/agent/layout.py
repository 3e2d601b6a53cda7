"""Reading an observation by the structure that its environment declares."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from wd_lightning.structure import Structure


class Parts(NamedTuple):
    own: Tensor
    """(..., 2 + status): the vehicle's x, y and status."""
    users: Tensor
    """(..., users, 2)"""
    signals: Tensor
    """(..., users)"""
    allowed: Tensor


class Layout(nn.Module):
    low: Tensor
    high: Tensor
    middle: Tensor
    half_range: Tensor
    matrices: Tensor
    action_images: Tensor

    def __init__(self, structure: Structure, actions: int, symmetry: bool) -> None:
        super().__init__()
        self.structure = structure
        symmetries = structure.symmetries if symmetry else ()
        low, high = torch.tensor([structure.low, structure.high], dtype=torch.float32)
        for name, value in {
            "low": low,
            "high": high,
            "middle": (low + high) / 2,
            "half_range": (high - low) / 2,
            "matrices": torch.tensor([s.matrix for s in symmetries] or [((1, 0), (0, 1))]).float(),
            "action_images": torch.tensor([s.actions for s in symmetries] or [tuple(range(actions))]),
        }.items():
            self.register_buffer(name, value, persistent=False)

    def split(self, observation: Tensor) -> Parts:
        status_size, mask_size = self.structure.status_size, self.structure.mask_size
        count = (observation.shape[-1] - 2 - status_size - mask_size) // 3
        sizes = [2, 2 * count, count, status_size, mask_size]
        position, users, signals, status, allowed = observation.split(sizes, -1)
        own = torch.cat([position, status], -1) if status_size else position
        return Parts(own, users.unflatten(-1, (count, 2)), signals, allowed)

    def join(self, parts: Parts) -> Tensor:
        own, users, signals, allowed = parts
        return torch.cat([own[..., :2], users.flatten(-2), signals, own[..., 2:], allowed], -1)

    def scaled(self, own: Tensor) -> Tensor:
        """From −1 to 1."""
        return (own - self.middle) / self.half_range

    def offsets(self, own: Tensor, users: Tensor) -> Tensor:
        """(..., users, 3): each user's scaled offset from the vehicle, and its length."""
        offset = (users - own[..., None, :2]) / self.half_range[:2]
        return torch.cat([offset, torch.linalg.vector_norm(offset, dim=-1, keepdim=True)], -1)

    def keep_users(self, observations: Tensor, chosen: Tensor) -> Tensor:
        """n runs of observations, (n, length, observation), with only the `chosen` users, (n, fewer)."""
        own, users, signals, allowed = self.split(observations)
        index = chosen[:, None].expand(-1, observations.shape[1], -1)
        return self.join(
            Parts(own, users.gather(2, index[..., None].expand(-1, -1, -1, 2)), signals.gather(2, index), allowed)
        )

    def reflect(self, observations: Tensor, action: Tensor, symmetry: Tensor) -> tuple[Tensor, Tensor]:
        """The images of n runs of observations, (n, length, observation), and of n actions."""
        own, users, signals, allowed = self.split(observations)
        middle, images = self.middle[:2], self.action_images[symmetry]
        points = torch.cat([own[..., None, :2], users], -2) - middle
        points = (points.flatten(1, 2) @ self.matrices[symmetry].mT).view_as(points) + middle
        own = torch.cat([points[..., 0, :], own[..., 2:]], -1)
        if self.structure.mask_size:
            allowed = allowed.scatter(-1, images[:, None].expand_as(allowed), allowed)
        return self.join(Parts(own, points[..., 1:, :], signals, allowed)), images.gather(1, action[:, None])[:, 0]
