"""What each action does to the vehicle, learned as its mean effect."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from wd_lightning.agent.layout import Layout
from wd_lightning.agent.records import Episodes

AT_BOUND = 2.0**-7
"""The weight of a step that ends at a bound, beside 1 for a free one."""


class Moves(nn.Module):
    """`own` is the number of a vehicle's own values: x, y and its status. Effects that are `known` are not learned."""

    sums: Tensor
    """(2, actions, own): the total change, and the number of steps that tell of it."""
    effects: Tensor
    """(actions, own)"""

    def __init__(self, actions: int, own_size: int, known: Sequence[Sequence[int]] = ()) -> None:
        super().__init__()
        self.register_buffer("sums", torch.zeros(2, actions, own_size))
        self.register_buffer("effects", torch.tensor(known).float() if known else torch.zeros(actions, own_size))
        self.known = bool(known)

    def forward(self, layout: Layout, own: Tensor, action: Tensor) -> Tensor:
        """Where each action leads. `own` broadcasts with (*action.shape, own)."""
        return torch.clamp(own + self.effects[action], layout.low, layout.high)

    @property
    def stride(self) -> Tensor:
        """The longest move along x or y."""
        return self.effects[:, :2].abs().max().clamp(min=1e-6)

    def relative(self, change: Tensor) -> Tensor:
        """A move, with each value's largest change as its unit."""
        return change / self.effects.abs().amax(0).clamp(min=1e-6)

    def update(self, layout: Layout, batch: Episodes) -> None:
        """Learn from each vehicle's last step in each run, and from its images under the symmetries."""
        if self.known:
            return
        last = batch._replace(observation=batch.observation[:, -2:], action=batch.action[:, -1:])
        seen = layout.split(last.observation)
        silent, moved = seen.silent[:, 0], seen.position.diff(dim=1)[:, 0].any(-1)
        flying = (moved | ~silent | (layout.structure.vehicles == 1)).flatten()
        for symmetry in range(len(layout.matrices)):
            image = layout.reflect(last, torch.full_like(last.age[:, 0], symmetry))
            before, after = layout.split(image.observation).own.movedim(1, 0).flatten(1, 2)
            # A value that ends at its bound may have been stopped short, and one that stays there says nothing.
            weight = torch.where((after > layout.low) & (after < layout.high), 1.0, AT_BOUND * (after != before))
            # Nor does a vehicle that has landed, or one that a wall or a teammate has held back.
            meant = self.effects[image.action.flatten(), :2].abs().amax(-1) > self.stride / 2
            stayed, action = (after == before)[:, :2].all(-1), image.action.flatten()
            if layout.structure.goal:  # its lattice must be right from the first round, when no effect is known yet
                meant |= torch.isin(action, action[~stayed])
            stood = meant & stayed
            weight = weight * (flying & ~stood)[:, None]
            sums = torch.stack([(after - before) * weight, weight]).cpu()  # a GPU would add in no fixed order
            self.sums.copy_(self.sums.cpu().index_add(1, image.action.flatten().cpu(), sums))
        self.effects.copy_(self.sums[0] / self.sums[1].clamp(min=AT_BOUND))
        self._warn_unless_fixed(layout, last, flying & ~stood)

    def _warn_unless_fixed(self, layout: Layout, last: Episodes, free: Tensor) -> None:
        """Warn if many of these single steps end far from where the effects lead. Only those that are `free` count."""
        before, after = layout.split(last.observation).own.movedim(1, 0).flatten(1, 2)
        error = (self(layout, before, last.action.flatten()) - after)[:, :2].abs().amax(-1)
        missed = error[free] > self.stride / 4
        if len(missed) >= 20 and missed.float().mean() > 0.4:
            message = "the vehicle does not move by a fixed amount for each action, as the agent assumes"
            if layout.symmetric:
                message += "; check what each action becomes in the structure's symmetries"
            warnings.warn(message, stacklevel=1)
