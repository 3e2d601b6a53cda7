"""Reading an observation by the structure that its environment declares."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from wd_lightning.agent.layers import uniform
from wd_lightning.agent.records import Episodes
from wd_lightning.structure import Columns, Structure


class Observation(NamedTuple):
    """The named parts of what a vehicle observes."""

    own: Tensor
    """(..., 2 + status): its x, y and status."""
    users: Tensor
    """(..., users, 2), NaN for one who is away."""
    signals: Tensor
    """(..., users), in dB. NaN where one is missing."""
    allowed: Tensor
    """(..., actions), or empty where the environment has no mask."""
    values: Tensor | None = None
    """(..., users, user_values), where users have values, such as their data left."""

    @property
    def position(self) -> Tensor:
        """(..., 2)"""
        return self.own[..., :2]

    @property
    def present(self) -> Tensor:
        """(..., users): true for those who are there."""
        return ~self.users.sum(-1).isnan()

    @property
    def silent(self) -> Tensor:
        """(...): true where the vehicle has no user's signal."""
        return self.signals.isnan().all(-1)

    @property
    def measured(self) -> Tensor:
        """(..., users): the signals, with NaN also for those who are away."""
        return self.signals.where(self.present, torch.nan)


class Layout(nn.Module):
    """Splits and joins observations, and maps them by the declared symmetries."""

    low: Tensor
    """(2 + status,): the least x, y and status values. `high`, `middle` and `half_range` are alike."""
    high: Tensor
    middle: Tensor
    half_range: Tensor
    matrices: Tensor
    """(symmetries, 2, 2), of those in use."""
    action_images: Tensor
    """(symmetries, actions): the action that each action becomes."""
    declared_matrices: Tensor
    """Likewise, with any that have been dropped."""
    declared_images: Tensor

    def __init__(self, structure: Structure, actions: int, symmetry: bool) -> None:
        super().__init__()
        self.structure = structure
        self._columns: dict[int, Columns] = {}
        self.side = float(max(structure.high[axis] - structure.low[axis] for axis in (0, 1)))
        """The area's longer side, in the unit of x."""
        symmetries = structure.symmetries if symmetry else ()
        low, high = torch.tensor([structure.low, structure.high], dtype=torch.float32)
        matrices = torch.tensor([s.matrix for s in symmetries] or [((1, 0), (0, 1))]).float()
        images = torch.tensor([s.actions for s in symmetries] or [tuple(range(actions))])
        for name, value in {
            "low": low,
            "high": high,
            "middle": (low + high) / 2,
            "half_range": (high - low) / 2,
            "matrices": matrices,
            "action_images": images,
            "declared_matrices": matrices,
            "declared_images": images,
        }.items():
            self.register_buffer(name, value, persistent=False)

    @property
    def symmetric(self) -> bool:
        """Whether it has a symmetry other than the identity."""
        return len(self.matrices) > 1

    def drop_symmetries(self, dropped: Tensor) -> None:
        """Use all the declared ones but those that are `dropped`, (symmetries,). The identity stays, listed or not."""
        self.matrices, self.action_images = self.declared_matrices[~dropped], self.declared_images[~dropped]
        if not len(self.matrices):
            self.matrices = torch.eye(2, device=dropped.device)[None]
            self.action_images = self.declared_images[:1].sort().values

    def split_row(self, row: Tensor) -> Observation:
        """The parts of what one vehicle observes, (..., its values)."""
        structure, size = self.structure, row.shape[-1]
        if size not in self._columns:
            self._columns[size] = structure.columns_of(size)
        columns = self._columns[size]
        own, users, values = row[..., columns.position], row[..., columns.users].unflatten(-1, (-1, 2)), None
        if structure.status_size:
            own = torch.cat([own, row[..., columns.status]], -1)
        if structure.user_values:
            values = row[..., columns.user_values].unflatten(-1, (structure.user_values, -1)).mT
        return Observation(own, users, row[..., columns.signals], row[..., columns.allowed], values)

    def join_row(self, seen: Observation) -> Tensor:
        """The inverse of `split_row`."""
        parts = {
            "position": seen.position,
            "users": seen.users.flatten(-2),
            "signals": seen.signals,
            "status": seen.own[..., 2:],
            "allowed": seen.allowed,
        }
        if seen.values is not None:
            parts["user_values"] = seen.values.mT.flatten(-2)
        return torch.cat([parts[name] for name in Columns._fields if name in parts], -1)

    def split(self, observation: Tensor) -> Observation:
        """The parts of flat observations, (..., values). Each has an axis for the vehicles: (..., vehicles, ...)."""
        return self.split_row(observation.unflatten(-1, (self.structure.vehicles, -1)))

    def join(self, seen: Observation) -> Tensor:
        """The inverse of `split`."""
        return self.join_row(seen).flatten(-2)

    def scaled(self, own: Tensor) -> Tensor:
        """A vehicle's x, y and status, (..., 2 + status), each from −1 to 1."""
        return (own - self.middle) / self.half_range

    def signal_inputs(self, own: Tensor) -> Tensor:
        """(..., signal_inputs): the scaled status values that can bear on a signal."""
        return self.scaled(own)[..., 2 : 2 + self.structure.signal_inputs]

    def extent(self, points: Tensor) -> Tensor:
        """How far any of the points, (..., 2), lies from the area's low corner along x or y, in sides of the area."""
        return ((points - self.low[:2]) / (2 * self.half_range[:2])).nan_to_num().max()

    def sample_users(self, batch: Episodes, most: int, generator: torch.Generator) -> Episodes:
        """Each run with at `most` so many of its users, those who are there coming first."""
        seen = self.split(batch.observation)
        runs, length, vehicles, count = seen.signals.shape
        if count <= most:
            return batch
        priority = uniform(generator, seen.signals, runs, count) + seen.present.flatten(1, 2).any(1)
        chosen = priority.topk(most).indices[:, None, None].expand(-1, length, vehicles, -1)

        def of_chosen(part: Tensor) -> Tensor:
            return part.gather(3, chosen[..., None].expand(-1, -1, -1, -1, part.shape[-1]))

        values = None if seen.values is None else of_chosen(seen.values)
        fewer = seen._replace(users=of_chosen(seen.users), signals=seen.signals.gather(3, chosen), values=values)
        return batch._replace(observation=self.join(fewer))

    def reflect(self, batch: Episodes, symmetry: Tensor) -> Episodes:
        """Each run's image under one of the symmetries, whose numbers are (n,)."""
        seen, middle, images = self.split(batch.observation), self.middle[:2], self.action_images[symmetry]
        # p′ = middle + M (p − middle), for the vehicle and its users
        points = torch.cat([seen.position[..., None, :], seen.users], -2) - middle
        points = (points.flatten(1, -2) @ self.matrices[symmetry].mT).view_as(points) + middle
        seen = seen._replace(own=torch.cat([points[..., 0, :], seen.own[..., 2:]], -1), users=points[..., 1:, :])
        if self.structure.mask_size:
            allowed = seen.allowed
            seen = seen._replace(allowed=allowed.scatter(-1, images[:, None, None].expand_as(allowed), allowed))
        action = images.gather(1, batch.action.flatten(1)).view_as(batch.action)
        return batch._replace(observation=self.join(seen), action=action)

    def reflect_at_random(self, batch: Episodes, generator: torch.Generator) -> Episodes:
        """Each run's image under a symmetry that is drawn for it."""
        if not self.symmetric:
            return batch
        symmetry = torch.randint(len(self.matrices), (len(batch.action),), generator=generator, device="cpu")
        return self.reflect(batch, symmetry.to(batch.action.device))
