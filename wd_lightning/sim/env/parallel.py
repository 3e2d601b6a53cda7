"""The PettingZoo environment: each UAV is an agent, and all earn the team's reward."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.error import ResetNeeded

from wd_lightning.config.loading import ScenarioSource
from wd_lightning.errors import UserError, import_extra
from wd_lightning.missing import with_markers
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.env.single import WeatherAwareUAVEnv
from wd_lightning.sim.env.views import action_space, marked_space

ParallelEnv: Any = import_extra("pettingzoo", "fleet").ParallelEnv
OF_EACH = ("action_mask", "battery_j", "landed", "held")
"""The entries of an info of which each agent gets its own."""


class FleetEnv(ParallelEnv):
    """An agent observes what a lone UAV would, and then where the others are. `state()` has all their observations.

    All are finite, even with one UAV: what is missing is shown by the markers of `wd_lightning.missing`.
    """

    def __init__(self, scenario: ScenarioSource = "fleet", render_mode: str | None = None) -> None:
        self.env, self.render_mode = WeatherAwareUAVEnv(scenario, render_mode), render_mode
        self.metadata = self.env.metadata | {"name": "wd_lightning_fleet_v0"}
        self.count, rows = self.env.structure.vehicles, marked_space(self.env.world)
        shape = self.env.observation_space.shape or ()
        self.state_space = spaces.Box(rows.low.reshape(shape), rows.high.reshape(shape))
        self.possible_agents = [f"uav_{number}" for number in range(self.count)]
        self.agents: list[str] = []
        self.joint: Array = None
        structure, columns = self.env.structure, self.env.world.columns
        self.place_columns = np.r_[columns.position, columns.status][: 2 + structure.signal_inputs]
        low, high = (self._by_agent(bound) for bound in (self.state_space.low, self.state_space.high))
        self.observation_spaces = {agent: spaces.Box(low[agent], high[agent]) for agent in self.possible_agents}
        self.action_spaces = {agent: action_space(self.env.world) for agent in self.possible_agents}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def _by_agent(self, joint: Array) -> dict[str, Array]:
        """Each UAV's own row of the joint observation, and then the others' places, from the next in number."""
        rows = joint.reshape(self.count, -1)
        places = rows[:, self.place_columns]
        return {
            agent: np.concatenate([rows[own], np.roll(places, -own, axis=0)[1:].ravel()])
            for own, agent in enumerate(self.possible_agents)
        }

    def _observations_and_infos(self, joint: Array, info: dict[str, Any]) -> tuple[dict[str, Array], dict[str, dict]]:
        self.joint = with_markers(joint, self.env.structure)
        seen, infos = self._by_agent(self.joint), {}
        if self.env.continuous:  # PettingZoo would sample the Box with it. The observation still has it.
            info.pop("action_mask", None)
        for agent in self.agents:
            index = self.possible_agents.index(agent) if self.count > 1 else ()
            own = {name: np.asarray(info[name])[index] for name in OF_EACH if name in info}
            mask = {"action_mask": own["action_mask"].astype(np.int8)} if "action_mask" in own else {}
            infos[agent] = info | own | mask
        return {agent: seen[agent] for agent in self.agents}, infos

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict[str, Array], dict[str, dict]]:
        """`options` may pin `users`, `storm` and `start`. PettingZoo asks that others be ignored."""
        self.agents = list(self.possible_agents)
        pins = {name: value for name, value in (options or {}).items() if name in ("users", "storm", "start")}
        return self._observations_and_infos(*self.env.reset(seed=seed, options=pins))

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        """Once every agent is done, a step with no actions gives five empty dicts, as wrappers expect."""
        if self.joint is not None and not self.agents and not actions:
            return {}, {}, {}, {}, {}
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise UserError(f"actions: there is none for {', '.join(missing)}")
        hover = np.zeros(self.action_spaces["uav_0"].shape or (), int)
        joint = [actions.get(agent, hover) for agent in self.possible_agents]
        observation, reward, terminated, truncated, info = self.env.step(joint if self.count > 1 else joint[0])
        (seen, infos), agents = self._observations_and_infos(observation, info), self.agents
        aloft = dict(zip(self.possible_agents, info.get("aloft", [not terminated]), strict=True))
        self.agents = [agent for agent in agents if aloft[agent] and not truncated]
        ended = {agent: not aloft[agent] for agent in agents}
        return seen, dict.fromkeys(agents, reward), ended, dict.fromkeys(agents, truncated), infos

    def state(self) -> Array:
        """(UAVs, values), or (values,) for one: the observation that `WeatherAwareUAVEnv` gives, with no NaN."""
        if self.joint is None:
            raise ResetNeeded("there is no state before the first episode: call reset()")
        return self.joint

    def render(self) -> Array:
        return self.env.render()


def parallel_env(scenario: ScenarioSource = "fleet", render_mode: str | None = None) -> FleetEnv:
    """The PettingZoo environment of a scenario, which is given as `WeatherAwareUAVEnv` takes it."""
    return FleetEnv(scenario, render_mode)
