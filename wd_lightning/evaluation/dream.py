"""What the agent believes of the sky at moments of a flight, and the flights that it imagines from there."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from wd_lightning.agent.model_env import ModelEnv
from wd_lightning.agent.models.belief.forecast import sky_map
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.records import State, each

PIXELS = 48
LINKS_AT_ONCE = 20_000


class Dream(NamedTuple):
    """Places are in the observation's units, which on the UAV are cells. A fleet's have an axis for the UAVs."""

    loss_db: np.ndarray
    """[y, x], from edge to edge of the area: what the sky is believed to take from a signal now."""
    std_db: np.ndarray
    along: bool
    """Whether both are for each unit of a link's length there, and not for a vehicle that is there."""
    paths: np.ndarray
    """(flights, steps + 1, 2), from where the vehicle stands. Each is under a sky drawn from the belief."""
    actions: np.ndarray
    """(flights, steps)"""
    rewards: np.ndarray
    """(flights, steps); 0 after a flight's end."""
    paths_deg: np.ndarray | None = None
    """As latitude and longitude, where the area has a place on Earth."""


@torch.inference_mode()
def dreams(
    policy: Policy, observations: np.ndarray, moments: Sequence[int], flights: int, steps: int, seed: int = 0
) -> list[Dream]:
    """One for each of the `moments`, which index an episode's flat observations."""
    model, memory, states = policy.model, policy.blank_memory(1), {}
    assert isinstance(model, BeliefModel)
    for step, observation in enumerate(observations[: max(moments) + 1]):
        state = policy.observe(observation[None], memory)
        memory = model.remember(state)
        if step in moments:
            states[step] = state
    starts, generator = (
        [states[moment] for moment in moments for _ in range(flights)],
        torch.Generator().manual_seed(seed),
    )
    size = max(1, LINKS_AT_ONCE // observations.shape[1])
    flown = [_imagined(policy, model, starts[i : i + size], steps, generator) for i in range(0, len(starts), size)]
    paths, actions, rewards = (np.split(np.concatenate(parts), len(moments)) for parts in zip(*flown, strict=True))
    low, high = model.layout.low[:2], model.layout.high[:2]
    shares = torch.linspace(0, 1, PIXELS, device=low.device)
    places = low + (high - low) * torch.cartesian_prod(shares, shares).flip(1)
    maps = (sky_map(model, each(lambda part: part[:1], states[moment].memory), places) for moment in moments)
    return [
        Dream(_image(loss), _image(deviation), model.radio.along, *imagined)
        for (loss, deviation), *imagined in zip(maps, paths, actions, rewards, strict=True)
    ]


def _image(values: torch.Tensor) -> np.ndarray:
    return values.view(PIXELS, PIXELS).cpu().numpy()


def _imagined(
    policy: Policy, model: BeliefModel, starts: Sequence[State], steps: int, generator: torch.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    start, vehicles = model.suppose(each(lambda *parts: torch.cat(parts), *starts), generator), policy.task.vehicles
    places, actions, rewards = [model.layout.vehicle(start.observation).position], [], []
    for step in ModelEnv(model, start, generator).rollout(
        lambda now, _: policy.decide(now, policy.plans)[:, None], steps
    ):
        places.append(model.layout.vehicle(step.outcome.state.observation).position.where(step.alive > 0, places[-1]))
        actions.append(step.action[:, 0])
        rewards.append((step.alive * step.outcome.reward)[::vehicles, 0])
    own = (torch.stack(part, 1).unflatten(0, (-1, vehicles)).movedim(1, 2).squeeze(2) for part in (places, actions))
    return tuple(part.cpu().numpy() for part in (*own, torch.stack(rewards, 1)))  # type: ignore[return-value]
