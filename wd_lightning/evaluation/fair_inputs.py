"""What a researcher would give a model-free agent on the UAV task: relative positions, a short memory, and scales."""

import inspect
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import gymnasium as gym
import numpy as np

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.evaluation.episode_set import batches, draw
from wd_lightning.evaluation.normalisation import normaliser
from wd_lightning.sim.env import WeatherAwareUAVEnv
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import World
from wd_lightning.structure import Structure

WANDERERS, WANDERED_VALUES = 100, 20_000_000
TURN_CHANCE = 0.15


class Inputs(NamedTuple):
    """Makes the inputs that `FairInputs` describes, before they are scaled."""

    structure: Structure
    steps: int
    moves: int
    users: str

    def blank(self, count: int) -> np.ndarray:
        """(count, size): the memory at an episode's start, of a step, a place, a mean gain, and five values a move."""
        return np.zeros((count, 4 + 5 * self.moves), np.float32)

    def __call__(self, observations: np.ndarray, memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inputs for (episodes, values) observations, with NaN for what is missing; and the next memory."""
        columns, count = self.structure.columns_of(observations.shape[1]), len(observations)
        position, gains = observations[:, columns.position], observations[:, columns.signals]
        offsets = observations[:, columns.users].reshape(count, -1, 2) - position[:, None]
        step, last_position, last_gain, history = memory[:, :1], memory[:, 1:3], memory[:, 3:4], memory[:, 4:]
        gain = _mean(gains)[:, None]
        move, change = (step > 0) * (position - last_position), (step > 0) * (gain - last_gain)
        history = np.concatenate([move, change, move * change, history], -1)[:, : 5 * self.moves]
        parts = [_mean(offsets), gain, position, observations[:, columns.status], step / self.steps, history]
        kept = observations[:, columns.user_values].reshape(count, self.structure.user_values, gains.shape[1])
        kept = kept.swapaxes(1, 2)
        if self.structure.user_values:  # each one's mean, and the side on which it is greater
            parts += [_mean(kept), _mean(kept[..., None] * offsets[:, :, None]).reshape(count, -1)]
        if self.users != "mean":
            nearest_first = np.arange(count)[:, None], (offsets * offsets).sum(-1).argsort(-1)
            parts += [offsets[nearest_first].reshape(count, -1), kept[nearest_first].reshape(count, -1)]
            if self.users == "gains":
                parts.append(gains[nearest_first] - gain)
        return np.concatenate(parts, -1), np.concatenate([step + 1, position, gain, history], -1)


def _mean(values: np.ndarray) -> np.ndarray:
    """Over the users who are known."""
    mean = values.mean(1)
    return np.ma.masked_invalid(values).mean(1).filled(np.nan).astype(values.dtype) if np.isnan(mean).any() else mean


class Scales(NamedTuple):
    """The inputs' means and standard deviations, (inputs,) each, and the reward's. A missing input becomes 0."""

    mean: np.ndarray
    deviation: np.ndarray
    reward_mean: float
    reward_deviation: float

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        scaled = (inputs - self.mean) / self.deviation
        scaled[np.isnan(scaled)] = 0
        return scaled


@lru_cache(maxsize=4)
def _scales(scenario: Scenario, inputs: Inputs) -> Scales:
    """From flights that wander."""
    world, seen, generator = World(scenario), [], np.random.default_rng(0)
    most = max(2, WANDERED_VALUES // (3 * world.crowd.count * scenario.steps))
    seeds = batches(world, range(min(WANDERERS, most)))[0]
    preference, memory = generator.random((len(world.airspace.moves), len(seeds))), inputs.blank(len(seeds))
    flight, earned = Flight(world, draw(world, seeds)), []
    for _ in range(scenario.steps):
        values, memory = inputs(flight.observation()[:, 0], memory)
        seen.append(values)
        turning, live = generator.random(len(seeds)) < TURN_CHANCE, flight.live
        preference[:, turning] = generator.random((len(preference), turning.sum()))
        scores = preference if flight.allowed is None else preference * flight.allowed[:, 0]
        earned.append(flight.advance(scores.argmax(axis=0)[:, None]).reward[live])
    rewards, known = np.concatenate(earned), np.ma.masked_invalid(np.concatenate(seen))
    mean, deviation = (part.filled(0).astype(np.float32) for part in (known.mean(0), known.std(0)))
    return Scales(mean, np.where(deviation > 1e-3, deviation, 1), rewards.mean(), rewards.std() or 1.0)


class FairInputs(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """The UAV environment as a model-free agent learns it best. All inputs, and the reward, are standardised.

    The inputs are the users' mean offset, the mean gain, the UAV's place and status, the time, and the last `moves`
    moves, each with the change of the mean gain and their product. `users` adds each one's "offsets", nearest first,
    or those and their "gains", or with "mean" nothing, which serves any number of users. An objective's values are
    added as their means and their mean products with the offsets, and with the offsets each user's own.
    """

    def __init__(
        self,
        env: gym.Env,
        moves: int = 6,
        users: Literal["mean", "offsets", "gains"] = "offsets",
        scale_reward: bool = True,
    ) -> None:
        inner = env.unwrapped if isinstance(env, gym.Env) else None
        if not isinstance(inner, WeatherAwareUAVEnv) or inner.observation_space.shape != env.observation_space.shape:
            raise UserError("FairInputs wraps one UAV environment, whose observations keep their layout")
        if inner.structure.vehicles > 1:
            raise UserError("FairInputs is for one UAV, and not for a fleet")
        if users not in ("mean", "offsets", "gains") or not 0 <= moves <= 1000:
            raise UserError(f"users should be mean, offsets or gains, and moves 0 to 1,000 (given: {users!r}, {moves})")
        gym.utils.RecordConstructorArgs.__init__(self, moves=moves, users=users, scale_reward=scale_reward)
        gym.Wrapper.__init__(self, env)
        self.inputs = Inputs(inner.structure, inner.world.scenario.steps, moves, users)
        self.scales, self.scale_reward = _scales(inner.world.scenario, self.inputs), scale_reward
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, self.scales.mean.shape)
        self.action_masks, self.structure = inner.action_masks, None
        self.memory: np.ndarray = self.inputs.blank(1)

    def _seen(self, observation: np.ndarray) -> np.ndarray:
        values, self.memory = self.inputs(observation[None], self.memory)
        return self.scales(values)[0]

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        (observation, info), self.memory = self.env.reset(seed=seed, options=options), self.inputs.blank(1)
        return self._seen(observation), info

    def step(self, action: Any) -> tuple[np.ndarray, Any, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if self.scale_reward:
            reward = (float(reward) - self.scales.reward_mean) / self.scales.reward_deviation
        return self._seen(observation), reward, terminated, truncated, info

    def policy(self, model: Any) -> "FairPolicy":
        """A model that was trained through this wrapper, as a policy of the plain environment."""
        return FairPolicy(model, self.inputs, self.scales)


class FairPolicy:
    """Turns the plain environment's observations into the inputs that a model has learned on."""

    def __init__(self, model: Any, inputs: Inputs, scales: Scales) -> None:
        self.model, self.inputs, self.scales = model, inputs, scales
        self.normalise = normaliser(model, "FairInputs.policy's model")
        self.maskable = "action_masks" in inspect.signature(model.predict).parameters

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> Any:
        """Stable-Baselines3's, for one observation or a batch. `state` has the inputs' memory and the model's."""
        rows = np.atleast_2d(np.asarray(observation, np.float32))
        memory, own = (self.inputs.blank(len(rows)), None) if state is None else state
        values, memory = self.inputs(
            rows, memory if episode_start is None else np.where(np.reshape(episode_start, (-1, 1)), 0, memory)
        )
        if values.shape[1:] != self.scales.mean.shape:
            raise UserError("FairInputs: these inputs are of another number of users; users='mean' serves any")
        allowed = rows[:, self.inputs.structure.columns_of(rows.shape[1]).allowed] > 0.5
        masks = {"action_masks": allowed} if self.maskable and allowed.size else {}
        seen = self.normalise(self.scales(values))
        actions, own = self.model.predict(seen, own, episode_start, deterministic, **masks)
        return actions if np.ndim(observation) > 1 else actions[0], (memory, own)
