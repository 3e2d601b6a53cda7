"""The default world model: users as a set, and one hidden disturbance that they share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.layers import RunningScale, full_precision, mlp
from wd_lightning.agent.layout import Layout, Parts
from wd_lightning.agent.task import Task
from wd_lightning.agent.trend import Slopes, Trend
from wd_lightning.agent.world_model import Experience, Imagined, WorldModel
from wd_lightning.config.agent import Model
from wd_lightning.errors import UserError

MARK = 4
"""What the memory keeps of a step: x, y, the disturbance, and the step's number from 1 (0: no such step)."""
SMALL = 0.02
"""A typical step's change of the disturbance, as a share of the signals' spread."""


def squash(change: Tensor) -> Tensor:
    """Changes span three orders of magnitude; this keeps small ones apart and large ones in range."""
    return torch.asinh(change / SMALL)


class StructuredModel(WorldModel):
    """signal = channel(the user's offset) + disturbance + whatever persists for that user."""

    move_sums: Tensor
    moves: Tensor

    def __init__(self, task: Task, settings: Model) -> None:
        super().__init__(task, settings)
        if not (structure := task.structure):
            raise UserError("model.kind: structured needs an environment that declares its structure")
        del self.observation_scale  # its size would tie the weights to one number of users
        own, wide, fits = len(structure.low), settings.hidden, Trend.fits
        narrow = (wide + 1) // 2
        self.window, self.memory_size = settings.memory + 1, (settings.memory + 1) * MARK
        self.view_size = self.set_start = own + 2 + 5 * fits
        self.layout = Layout(structure, task.actions, settings.symmetry)
        self.signal_scale, self.trend = RunningScale(1), Trend(settings.memory)
        self.channel_net = mlp([3 + structure.signal_inputs, narrow, narrow, 1], nn.SiLU)
        self.disturbance_net = mlp([2 * own + 2 + 4 * fits, wide, wide, 2 * fits + 2], nn.SiLU)
        self.user_net = mlp([3, narrow, narrow, 2], nn.SiLU)
        self.reward_net = nn.Linear(2 + own + 1, 1)
        self.limits_net = mlp([own, wide, wide, 1 + self.mask_size], nn.SiLU)
        self.register_buffer("move_sums", torch.zeros(2, task.actions, own))
        self.register_buffer("moves", torch.zeros(task.actions, own))

    # The parts of the model. Signals and the disturbance are in units of the signals' spread.

    def move(self, own: Tensor, action: Tensor) -> Tensor:
        """(n, k, own): where each action leads."""
        return torch.clamp(own[:, None] + self.moves[action], self.layout.low, self.layout.high)

    def channel(self, own: Tensor, users: Tensor) -> Tensor:
        """(..., users): each user's signal under the usual disturbance."""
        inputs = self.layout.offsets(own, users)
        if count := self.layout.structure.signal_inputs:
            status = self.layout.scaled(own)[..., None, 2 : 2 + count]
            inputs = torch.cat([inputs, status.expand(*inputs.shape[:-1], -1)], -1)
        return self.channel_net(inputs).float()[..., 0]

    def slopes(self, marks: Tensor) -> Slopes:
        with full_precision(marks):
            x, y, change, one = (marks[:, :-1] - marks[:, 1:]).unbind(-1)
            stride = self._stride()
            return self.trend(torch.stack([x / stride, y / stride, one, change], -1) * marks[:, 1:, 3:].sign())

    def disturbance(self, own: Tensor, moved: Tensor, marks: Tensor) -> tuple[Tensor, Tensor]:
        """(n, k) each: the disturbance's expected change on moving to `moved`, and the expected error."""
        slopes, step = self.slopes(marks), self._step(own[:, None], moved)
        x, y, time, xx, xy, yy = (value[:, None] for value in slopes)
        dx, dy = step[..., :1], step[..., 1:2]
        guesses = torch.cat([x * dx + y * dy, time.expand(-1, step.shape[1], -1)], -1)
        doubt = xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy
        steepness = (slopes.x**2 + slopes.y**2 + 1e-10).sqrt()
        context = torch.cat([self._context(own, marks), squash(steepness)], -1)[:, None]
        inputs = torch.cat([squash(guesses), doubt, step, context.expand(-1, step.shape[1], -1)], -1)
        outputs = self.disturbance_net(inputs).float()
        change = (guesses * (outputs[..., 2:] + 1 / Trend.fits)).sum(-1) + SMALL * outputs[..., 0]
        return change, SMALL * (F.softplus(outputs[..., 1]) + 0.05)

    def reward(self, signals: Tensor, users: Tensor, step: Tensor) -> Tensor:
        """The scaled reward, from the mean and the least of what each user contributes, and from the move."""
        places = (users - self.layout.middle[:2]) / self.layout.half_range[:2]
        if len(self.layout.matrices) > 1:
            places = places * 0  # a symmetric world has no landmarks, and places would only be memorised
        each = self.user_net(torch.cat([signals[..., None], places.expand(*signals.shape, 2)], -1)).float()
        effort = step[..., :2].square().sum(-1, keepdim=True)
        pooled = torch.cat([each[..., :1].mean(-2), each[..., 1:].amin(-2), step.abs(), effort], -1)
        return self.reward_net(pooled).float()[..., 0]

    def _stride(self) -> Tensor:
        return self.moves[:, :2].abs().max().clamp(min=1e-6)

    def _step(self, own: Tensor, moved: Tensor) -> Tensor:
        """A move, with each value's largest change as its unit."""
        return (moved - own) / self.moves.abs().amax(0).clamp(min=1e-6)

    def _context(self, own: Tensor, marks: Tensor) -> Tensor:
        level, number = marks[:, 0, 2:3], marks[:, 0, 3:]
        return torch.cat([self.layout.scaled(own), level, (number - 30) / (number + 30)], -1)

    # The latent state.

    def _mark(self, observation: Tensor, number: Tensor) -> Tensor:
        own, users, signals, _ = self.layout.split(observation)
        level = (self.signal_scale(signals) - self.channel(own, users)).mean(-1, keepdim=True)
        return torch.cat([own[..., :2], level, number], -1)

    def _unpack(self, latent: Tensor) -> tuple[Parts, Tensor]:
        marks = self.memory(latent).unflatten(-1, (self.window, MARK))
        return self.layout.split(latent[..., : -self.memory_size]), marks

    def observe(self, observation: Tensor, memory: Tensor) -> Tensor:
        mark = self._mark(observation, memory[:, MARK - 1 : MARK] + 1)
        return torch.cat([observation, mark, memory[:, :-MARK]], -1)

    @torch.no_grad()
    def encode(self, batch: Experience) -> tuple[Tensor, Tensor]:
        lags = torch.arange(self.window + 1, device=batch.age.device)
        number = (batch.age[:, None] + 2 - lags).clamp(min=0).float()[..., None]
        with full_precision(number):
            marks = (self._mark(batch.observations, number) * number.sign()).flatten(1)
        latent = torch.cat([batch.observations[:, 1], marks[:, MARK:]], -1)
        return latent, torch.cat([batch.observations[:, 0], marks[:, :-MARK]], -1)

    def view(self, latent: Tensor) -> Tensor:
        (own, users, signals, _), marks = self._unpack(latent)
        x, y, time, xx, _, yy = self.slopes(marks)
        each = torch.cat([self.layout.offsets(own, users), self.signal_scale(signals)[..., None]], -1)
        trend = squash(torch.cat([x, y, time], -1))
        return torch.cat([self._context(own, marks), trend, xx, yy, each.flatten(1)], -1)

    def thin(self, batch: Experience, generator: torch.Generator) -> Experience:
        count, most = self.layout.split(batch.observations).signals.shape[-1], self.settings.batch_users
        if count > most:
            chosen = torch.rand(len(batch.age), count, generator=generator, device="cpu").topk(most).indices
            batch = batch._replace(observations=self.layout.keep_users(batch.observations, chosen.to(self.device)))
        return batch

    def turn(self, batch: Experience, generator: torch.Generator) -> Experience:
        if len(self.layout.matrices) == 1:
            return batch
        symmetry = torch.randint(len(self.layout.matrices), batch.action.shape, generator=generator, device="cpu")
        observations, action = self.layout.reflect(batch.observations, batch.action, symmetry.to(self.device))
        return batch._replace(observations=observations, action=action)

    # Imagining and learning.

    def imagine(self, latent: Tensor, action: Tensor) -> Imagined:
        (own, users, signals, _), marks = self._unpack(latent)
        moved, users = self.move(own, action), users[:, None]
        change, error = self.disturbance(own, moved, marks)
        clear = self.channel(torch.cat([own[:, None], moved], 1), users)
        signals = self.signal_scale(signals)[:, None] + clear[:, 1:] - clear[:, :1] + change[..., None]
        reward = self.reward_scale.restore(self.reward(signals, users, self._step(own[:, None], moved)))
        limits = self._limits(moved)
        each = (-1, action.shape[1], -1)
        mark = torch.cat([moved[..., :2], marks[:, :1, 2:] + torch.stack([change, torch.ones_like(change)], -1)], -1)
        parts = Parts(moved, users.expand(*each, 2), self.signal_scale.restore(signals), limits[..., 1:].sigmoid())
        following = torch.cat([self.layout.join(parts), mark, marks[:, None, :-1].flatten(2).expand(each)], -1)
        trust, surprise = 1 / (1 + (error / (5 * SMALL)) ** 2), error * self.reward_scale.deviation
        return Imagined(following, reward, limits[..., 0].sigmoid().round(), trust, surprise)

    def _limits(self, own: Tensor) -> Tensor:
        """Logits: of the episode's end, then of each action being allowed."""
        if not (self.mask_size or self.layout.structure.status_size):
            return torch.full_like(own[..., :1], -20.0)
        return self.limits_net(self.layout.scaled(own)).float()

    def loss(self, batch: Experience) -> Tensor:
        latent, following = self.encode(batch)
        (before, marks), (after, next_marks) = self._unpack(latent), self._unpack(following)
        signals = self.signal_scale(after.signals)
        # Differences between users are free of the disturbance, so they alone show the channel's shape.
        # Their common level counts a little, which fixes the offset and serves a single user.
        residual = signals - self.channel(after.own, after.users)
        common = residual.mean(-1, keepdim=True)
        channel = (residual - common).square().mean() + 0.002 * common.square().mean()
        change, error = self.disturbance(before.own, after.own[:, None], marks)
        miss = (next_marks[:, :1, 2] - marks[:, :1, 2] - change).abs()
        disturbance = miss.mean() / SMALL + F.mse_loss(error / SMALL, miss.detach() / SMALL)
        predicted = self.reward(signals, after.users, self._step(before.own, after.own))
        reward = F.mse_loss(predicted, self.reward_scale(batch.reward))
        facts = torch.cat([batch.terminated[:, None], after.allowed], -1)
        limits = F.binary_cross_entropy_with_logits(self._limits(after.own), facts)
        return (channel + 1e-6).sqrt() + 0.1 * disturbance + (reward + 1e-6).sqrt() + limits

    def absorb(self, batch: Experience) -> None:
        """Also learns the moves, as each action's mean effect."""
        if self.settings.normalise:
            self.signal_scale.absorb(self.layout.split(batch.observations[:, 0]).signals.reshape(-1, 1))
            self.reward_scale.absorb(batch.reward[:, None])
        for symmetry in range(len(self.layout.matrices)):
            pairs, action = self.layout.reflect(
                batch.observations[:, :2], batch.action, torch.full_like(batch.action, symmetry)
            )
            after, before = self.layout.split(pairs).own.unbind(1)
            # A value that stays at its bound may have been stopped there, and says nothing.
            telling = (after != before) | ((after > self.layout.low) & (after < self.layout.high))
            self.move_sums.index_add_(1, action, torch.stack([after - before, telling.float()]))
        self.moves.copy_(self.move_sums[0] / self.move_sums[1].clamp(min=1))
