"""What the agent believes of the weather and the coverage at moments of a flight, and the flights it imagines."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.models.belief.radio_map import RadioMap
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State, each

PIXELS = 48
LINKS_AT_ONCE = 20_000


class Dream(NamedTuple):
    """Places are in the observation's units, which on the UAV are cells. A fleet's have an axis for the UAVs."""

    loss_db: np.ndarray
    """[y, x], from edge to edge of the area: what the weather is believed to take from a signal now."""
    std_db: np.ndarray
    along: bool
    """Whether both are for each unit of a link's length there, and not for a vehicle that is there."""
    paths: np.ndarray
    """(flights, steps + 1, 2), from where the vehicle stands. Each is under weather that is drawn from the belief."""
    actions: np.ndarray
    """(flights, steps)"""
    rewards: np.ndarray
    """(flights, steps); 0 after a flight's end."""
    paths_deg: np.ndarray | None = None
    """As latitude and longitude, where the area has a place on Earth."""
    coverage: np.ndarray | None = None
    """[y, x]: the reward that it expects with the vehicle there, or a fleet's first, at its present altitude."""
    link_std_db: np.ndarray | None = None
    """[y, x]: the deviation of a link's gain from there, as a mean over the users."""


class BelievedMap(NamedTuple):
    """What is expected with the vehicle, or a fleet's first, at each place. Each is [y, x], from edge to edge."""

    reward: np.ndarray
    strongest_gain_db: np.ndarray
    """The greatest of the users' gains, and NaN while no user is there."""
    link_std_db: np.ndarray
    """The deviation of a link's gain, as a mean over the users."""
    reward_std: np.ndarray
    """The deviation of the reward, where that is learned over place on the way to a goal. Elsewhere it is 0."""


@torch.inference_mode()
def dreams(
    policy: Policy,
    observations: np.ndarray,
    moments: Sequence[int],
    flights: int,
    steps: int,
    seed: int = 0,
    with_coverage: bool = False,
) -> list[Dream]:
    """Return the believed weather, and flights that the policy imagines, at each of some moments of an episode.

    Args:
        policy: One that keeps a radio map.
        observations: (steps, values), flat, from the episode's start.
        moments: Indices of those.
        flights: How many are imagined from each moment.
        steps: The length of each.
        seed: Of the weather that is drawn for them.
        with_coverage: Whether to map the expected reward too.
    """
    radio_map, states = policy.radio_map, _states_at(policy, observations, moments)
    assert radio_map
    starts, generator = [state for state in states for _ in range(flights)], torch.Generator().manual_seed(seed)
    size = max(1, LINKS_AT_ONCE // observations.shape[1])
    flown = [_imagined(policy, radio_map, starts[i : i + size], steps, generator) for i in range(0, len(starts), size)]
    paths, actions, rewards = (np.split(np.concatenate(parts), len(moments)) for parts in zip(*flown, strict=True))
    found, places = [], _pixels(radio_map)
    for state, *imagined in zip(states, paths, actions, rewards, strict=True):
        weather = radio_map.weather(state, places)
        dream = Dream(_image(weather.loss_db), _image(weather.std_db), weather.along, *imagined)
        if with_coverage:
            believed = _believed_map(radio_map, state)
            dream = dream._replace(coverage=believed.reward, link_std_db=believed.link_std_db)
        found.append(dream)
    return found


@torch.inference_mode()
def believed_maps(policy: Policy, observations: np.ndarray, moments: Sequence[int]) -> list[BelievedMap]:
    """Return the expected rewards and gains at the `moments`, which index the `observations`, (steps, values)."""
    assert policy.radio_map
    return [_believed_map(policy.radio_map, state) for state in _states_at(policy, observations, moments)]


def _believed_map(radio_map: RadioMap, state: State) -> BelievedMap:
    own, present = _vehicle_at_pixels(radio_map, state), radio_map.layout.split(state.observation).present[0, 0]
    gain_db, std_db = (part[:, present] for part in radio_map.gains(state, own))
    strongest_db = gain_db.amax(1) if present.any() else own.new_full([len(own)], torch.nan)
    reward, reward_std = radio_map.route_rewards(own) or (radio_map.rewards(state, own), own.new_zeros(len(own)))
    return BelievedMap(*map(_image, (reward, strongest_db, std_db.nanmean(1).nan_to_num(), reward_std)))


def _states_at(policy: Policy, observations: np.ndarray, moments: Sequence[int]) -> list[State]:
    """What the policy believes at each moment, having observed the episode until then."""
    memory, states = policy.blank_memory(1), {}
    for step, observation in enumerate(observations[: max(moments) + 1]):
        state = policy.observe(observation[None], memory)
        memory = policy.model.remember(state)
        if step in moments:
            states[step] = state
    return [states[moment] for moment in moments]


def _pixels(radio_map: RadioMap) -> torch.Tensor:
    """(PIXELS², 2): x and y over the area, a row at a time."""
    low, high = radio_map.layout.low[:2], radio_map.layout.high[:2]
    shares = torch.linspace(0, 1, PIXELS, device=low.device)
    return low + (high - low) * torch.cartesian_prod(shares, shares).flip(1)


def _vehicle_at_pixels(radio_map: RadioMap, state: State) -> torch.Tensor:
    """(PIXELS², 2 + status): the first vehicle at each pixel, with the status that it has now."""
    places, status = _pixels(radio_map), radio_map.layout.split(state.observation).own[0, 0, 2:]
    return torch.cat([places, status.expand(len(places), -1)], 1)


def _image(values: torch.Tensor) -> np.ndarray:
    return values.view(PIXELS, PIXELS).cpu().numpy()


def _imagined(
    policy: Policy, radio_map: RadioMap, starts: Sequence[State], steps: int, generator: torch.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The paths, the actions and the rewards of a flight from each start, as `Dream` has them."""
    start, layout = radio_map.draw_world(each(lambda *parts: torch.cat(parts), *starts), generator), radio_map.layout
    by_vehicle, env = (len(starts), policy.task.vehicles), ModelEnv(policy.model, start, generator)
    places, actions, rewards = [layout.split(start.observation).position], [], []
    for step in env.rollout(lambda now, _: policy.decide(now, policy.plans)[:, None], steps):
        flying = step.alive.view(*by_vehicle, 1) > 0
        places.append(layout.split(step.outcome.state.observation).position.where(flying, places[-1]))
        actions.append(step.action.reshape(by_vehicle))
        rewards.append((step.alive * step.outcome.reward).view(by_vehicle)[:, 0])
    paths, taken, earned = (torch.stack(part, 1).cpu().numpy() for part in (places, actions, rewards))
    shape = (len(starts), -1, *policy.task.fleet_shape)
    return paths.reshape(*shape, 2), taken.reshape(shape), earned
