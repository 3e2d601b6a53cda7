"""The dynamics of a `Model`: its state is the observation, and an imagined step is one call of `predict`."""

import torch
from torch import Tensor

from wd_lightning.agent.layers import RunningScale
from wd_lightning.agent.models.base import Model, Prediction, Steps
from wd_lightning.agent.models.dynamics import Dynamics
from wd_lightning.agent.plugin_guard import PluginGuard, seeded
from wd_lightning.agent.records import Episodes, FeatureShape, Outcome, State
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import OBSERVATION_TOLERANCE, Errors
from wd_lightning.config.agent import ModelSettings
from wd_lightning.errors import UserError
from wd_lightning.plugins import load_class

FAR_ASTRAY = 1e3
"""In deviations from the real observations. A long rollout may diverge, and a model owes nothing finite out there."""


def last_steps(batch: Episodes) -> Steps:
    """The last step of each run."""
    before, after = batch.observation[:, -2], batch.observation[:, -1]
    return Steps(before, batch.action[:, -1], batch.reward[:, -1], after, batch.terminated[:, -1])


class SingleStepDynamics(Dynamics):
    """Gives the loop and the planners what they ask of a `Dynamics`, from a `Model`'s `predict` and `loss`."""

    def __init__(self, predictor: Model) -> None:
        super().__init__(predictor.task, predictor.settings)
        self.predictor, self.feature_shape = predictor, FeatureShape(predictor.observation_size)
        self._features = predictor.features  # finding a submodule at each real step would slow a plain DQN
        if predictor.judged_on == "observations":
            self.tolerance = OBSERVATION_TOLERANCE

    @property
    def reward_scale(self) -> RunningScale:  # type: ignore[override]
        return self.predictor.reward_scale

    def features(self, state: State) -> Tensor:
        return self._features(state.observation)

    def _predict(self, observation: Tensor, action: Tensor, generator: torch.Generator | None) -> Prediction:
        return Prediction(*self.predictor.predict(observation, action))

    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        """One call of `predict`, with a row for each action of each state."""
        observation, shape = state.observation, action.shape[:2]
        if action.shape[1] > 1:
            observation = observation[:, None].expand(-1, action.shape[1], -1).flatten(0, 1)
        predicted = self._predict(observation, action.flatten(0, 1), generator)
        following, reward = State(predicted.next_observation), predicted.reward.reshape(shape)
        trust = torch.ones_like(reward) if predicted.confidence is None else predicted.confidence.view_as(reward)
        if predicted.termination is None:
            return Outcome(following, reward, torch.zeros_like(reward), trust)
        # A rare end costs far more than any reward, so a faint probability of one must count as none.
        return Outcome(following, reward, predicted.termination.view_as(reward).round(), trust)

    def update_statistics(self, batch: Episodes) -> None:
        """Update the model's three scales, unless `model.normalise` is off."""
        if self.settings.normalise:
            self.predictor.reward_scale.update(batch.reward[:, -1:])
            self.predictor.observation_scale.update(batch.observation[:, -2:].flatten(0, 1))
            self.predictor.change_scale.update(batch.observation[:, -1] - batch.observation[:, -2])

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        return self.predictor.loss(last_steps(batch))

    def errors(self, batch: Episodes, steps: int) -> Errors:
        """Rewards are often constant or rare, so this is mainly of the observation, in units of its usual change."""
        model, real = self.predictor, last_steps(batch)
        if model.judged_on == "rewards":
            return super().errors(batch, steps)
        predicted = self.imagine(State(real.observation), real.action[:, None])
        reward_error = predicted.reward[:, 0] - real.reward
        observation_error = (predicted.state.observation - real.next_observation) / model.change_scale.deviation
        squared = observation_error.square().mean(-1) + (reward_error / model.reward_scale.deviation).square()
        # A mean of bounded errors, so that one surprise, such as the first goal reached, is only one.
        error = squared.clamp(max=1).sqrt().mean() ** 2
        return Errors(reward_error, error, torch.ones_like(error), real.reward, real.terminated > 0)


class PluginDynamics(SingleStepDynamics):
    """For the `Model` that `model.plugin` names. Its faults are named, and its random draws are seeded."""

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        assert settings.plugin
        guard = PluginGuard("model.plugin", settings.plugin)
        predictor = guard.call(load_class("model.plugin", settings.plugin, Model), task, settings)
        if not hasattr(predictor, "observation_scale"):
            raise UserError(f"{guard.label}: its __init__ must first call super().__init__(task, settings)")
        super().__init__(predictor)
        self.guard = guard

    def _require(self, what: str, value: Tensor, shape: torch.Size, observation: Tensor) -> Tensor:
        """What the plug-in gave for these observations, in float32, if it has the shape and is finite."""
        astray = ~(self.predictor.observation_scale(observation).abs() < FAR_ASTRAY).all(-1)
        self.guard.require_shape(what, value, shape)
        self.guard.require_finite(what, value.movedim(0, -1).masked_fill(astray, 0))
        return value.float().contiguous()

    def features(self, state: State) -> Tensor:
        """Q's loss does not train the plug-in, and its layers, such as a BatchNorm, learn nothing from this call."""
        observation = state.observation
        with seeded(None, observation.device), torch.no_grad():
            features = self.guard.call(self.predictor.eval().features, observation.clone())
        return self._require("features", features, observation.shape, observation)

    def _predict(self, observation: Tensor, action: Tensor, generator: torch.Generator | None) -> Prediction:
        with seeded(generator, observation.device):
            # The copy lets a plug-in write to its argument.
            result = self.guard.call(self.predictor.eval().predict, observation.clone(), action)
        if not (isinstance(result, tuple) and 2 <= len(result) <= len(Prediction._fields)):
            raise UserError(f"{self.guard.label}: predict should return (next_observation, reward[, termination])")
        checked = {}
        for name, value in Prediction(*result)._asdict().items():
            if value is None and name in Prediction._field_defaults:
                continue
            shape = observation.shape if name == "next_observation" else action.shape[:1]
            checked[name] = self._require(f"predict's {name}", value, shape, observation)
        return Prediction(**checked)

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        with seeded(generator, batch.reward.device):
            loss = self.guard.call(self.predictor.train().loss, last_steps(batch))
        self.guard.require_shape("the loss", loss, ())
        self.guard.require_finite("the loss", loss)
        if not loss.requires_grad:
            raise UserError(f"{self.guard.label}: the loss depends on none of its parameters")
        return loss
