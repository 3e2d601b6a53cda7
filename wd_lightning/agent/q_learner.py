"""The Q-learner: its targets and its loss."""

from copy import deepcopy

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional as F

from wd_lightning.agent.actor_critic import ActorCritic
from wd_lightning.agent.layers import RunningScale, restrict, spread
from wd_lightning.agent.q_networks import QNetwork, SharedQNetwork
from wd_lightning.agent.records import FeatureShape, Targets, Transitions, each
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import Q
from wd_lightning.errors import UserError

UNDISCOUNTED_STEPS = 100
"""With no discount, Q is scaled as for a horizon of so many steps. That changes no target."""


class QLearner(LightningModule):
    """Q = offset + unit × the network's output.

    The offset is the value of the mean reward for ever, r̄ / (1 − γ), or 0 where the model's potential takes its place.
    """

    offset: Tensor
    unit: Tensor

    def __init__(self, shape: FeatureShape, task: Task, settings: Q) -> None:
        super().__init__()
        self.settings, self.relative = settings, shape.per_action
        self.inverse_horizon = 1 - settings.gamma if settings.gamma < 1 else 1 / UNDISCOUNTED_STEPS
        """1 − γ, as it sets Q's scale and the target network's τ."""
        network = ActorCritic if task.controls else SharedQNetwork if shape.per_action else QNetwork
        self.online = network(shape, task, settings)
        self.target = deepcopy(self.online).requires_grad_(False)
        self.average = deepcopy(self.target) if settings.averaging else None
        networks = filter(None, (self.online, self.target, self.average))
        self.counterparts = list(zip(*(network.parameters() for network in networks), strict=True))
        """Each parameter with its copies. Finding them takes longer than moving them."""
        self.outcome_scale = RunningScale(2)
        self.register_buffer("offset", torch.zeros(()))
        self.register_buffer("unit", torch.ones(()))

    def update_statistics(self, reward: Tensor, terminated: Tensor) -> None:
        """Count new real steps, each (n,), in the statistics that `rescale` and `copy_to_target` read."""
        self.outcome_scale.update(torch.stack([reward, terminated], -1))

    @property
    def ending_share(self) -> float:
        """Of the real steps, those that terminated."""
        return float(self.outcome_scale.mean[1])

    def rescale(self) -> None:
        """Set the offset and the unit from the statistics."""
        mean, (reward_variance, end_variance) = self.outcome_scale.mean[0], self.outcome_scale.variance
        if not self.relative:
            # An actor needs the finer scale that short episodes allow. Among choices, a cruder one explores.
            ending = self.ending_share if isinstance(self.online, ActorCritic) else 0
            self.offset.copy_(mean / (self.inverse_horizon + (1 - self.inverse_horizon) * ending))
        # An episode's end gives up the offset, so it spreads the targets just as a reward does.
        self.unit.copy_(spread(reward_variance + self.offset**2 * end_variance, mean))

    def forward(self, features: Tensor) -> Tensor:
        """(..., actions), in the reward's units, from a model's features, (..., features)."""
        return self.offset + self.unit * self.acting(features)

    @property
    def acting(self) -> nn.Module:
        """The network that chooses actions."""
        return self.average or self.online

    def actions_for(self, features: Tensor, choice: Tensor, network: nn.Module | None = None) -> Tensor:
        """The actions that make the choices, (..., k). With controls they are the actor's, (..., k, size)."""
        if not isinstance(network := network or self.acting, ActorCritic):
            return choice
        return network.proposals(features).gather(-2, choice[..., None].expand(*choice.shape, network.size))

    def greedy(self, features: Tensor, allowed: Tensor | None) -> Tensor:
        """The best of the `allowed` actions, (..., choices), in each state: (..., 1), or (..., 1, size)."""
        if isinstance(self.acting, ActorCritic) and self.acting.choices == 1:
            return self.acting.proposals(features)
        return self.actions_for(features, restrict(self.acting(features), allowed).argmax(-1, keepdim=True))

    def _bootstrap(self, batch: Transitions) -> tuple[Tensor, Tensor | None]:
        """The target network's output for the best next action, (n, steps, k).

        With a trace, also that for the next action that was taken, (n, steps − 1).
        """
        features, allowed, followed = batch.next_features, batch.next_allowed, batch.action[:, 1:, :1]
        if isinstance(self.target, ActorCritic):
            # The critics take a row for each choice, so in as many parts the memory is that of a Box alone.
            later = torch.cat([self.target(part) for part in features.chunk(self.target.choices)])
            best = restrict(later, allowed).amax(-1)
            return best, self.target.mean_value(features[:, :-1, 0], followed)[..., 0] if self.settings.trace else None
        later = self.target(features)
        if self.settings.double:
            best = later.gather(-1, self.greedy(features, allowed))[..., 0]
        else:
            best = restrict(later, allowed).amax(-1)
        return best, later[:, :-1, 0].gather(-1, followed)[..., 0] if self.settings.trace else None

    def targets(self, batch: Transitions) -> Targets:
        """r + γ · max Q_target(s′, ·), with a row for each step of each run.

        Only termination stops the bootstrap; truncation does not. With a trace λ, a target also gains γλ times
        the amount by which the next step's target exceeds Q (Q*(λ), Harutyunyan et al. 2016).
        """
        if self.relative and self.settings.gamma == 1:  # the potential is a reward for ever, r / (1 − γ)
            raise UserError(
                "q.gamma 1: the default agent does not plan to the end of this task, as where staying aloft pays. Its "
                "Q then needs a discount, so begin a run with q.gamma under 1"
            )
        best, taken = self._bootstrap(batch)
        discount = self.settings.gamma * (1 - batch.terminated)
        value = batch.reward + discount * (self.offset + self.unit * best)
        if taken is not None:
            taken = self.offset + self.unit * taken
            carried = self.settings.trace * discount[:, :-1, 0]
            if batch.weight is not None:
                carried = carried * (batch.weight[:, 1:, 0] > 0)
            for step in reversed(range(taken.shape[1])):
                value[:, step, 0] += carried[:, step] * (value[:, step + 1, 0] - taken[:, step])
        targets = Targets(batch.features, batch.action, (value - self.offset) / self.unit, batch.weight)
        return each(lambda part: part.flatten(0, 1), targets)

    def loss(self, targets: Targets) -> Tensor:
        """The weighted mean of (Q(s, a) − target)², in the network's own units."""
        if isinstance(self.online, ActorCritic):
            critics = self._squared_error(self.online.critic_values(targets.features, targets.action), targets)
            return critics + self.online.actor_loss(targets.features, targets.action[:, 0])
        return self._squared_error(self.online(targets.features).gather(-1, targets.action), targets)

    def _squared_error(self, values: Tensor, targets: Targets) -> Tensor:
        """Of values, (n, k), or of several critics', (critics, n, k)."""
        if targets.weight is None:
            return F.mse_loss(values, targets.value.expand_as(values))
        error, weight = values - targets.value, targets.weight
        squared = error.square()
        if error.shape[-1] > 1:
            # A move changes the reward by about 1%: what Q must get right is the difference between actions.
            mean_error = (weight * error).sum(-1, keepdim=True) / weight.sum(-1, keepdim=True).clamp(min=1e-6)
            squared = squared + self.settings.difference_weight * (error - mean_error).square()
        return (weight * squared).mean()

    def _least_tau(self) -> float:
        """Quick bootstrapping compounds the maximum's bias on a noisy task, which is one the model cannot predict.

        The bias grows with the root of τ, and with the horizon, which ends of episodes shorten.
        """
        shortening = 1 + self.settings.gamma * self.ending_share / self.inverse_horizon
        return min(1.0, self.settings.untrusted_pace * shortening**2)

    @torch.no_grad()
    def copy_to_target(self, trust: float) -> None:
        """Move the target network, and any average, towards Q: the further, the more the model is trusted."""
        # Polyak averaging: θ_target ← θ_target + τ (θ − θ_target), where τ = 1 is a hard copy
        tau = 1 - (1 - self._least_tau()) * (1 - trust)
        for online, target, *averages in self.counterparts:
            target.lerp_(online, tau)
            for average in averages:
                average.lerp_(online, 1 - self.settings.averaging)

    def configure_optimizers(self, fused: bool = True) -> torch.optim.Optimizer:
        """Adam, over the online network."""
        return torch.optim.Adam(self.online.parameters(), self.settings.learning_rate, fused=fused)
