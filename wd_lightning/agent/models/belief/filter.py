"""The belief's parts, and the filter that takes a flight's observations in.

Its tensors have an axis for the vehicles, (n, vehicles, ...), and one vehicle is a fleet of one. All of a fleet feed
one belief.
"""

import warnings
from collections import deque
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.gains import GainModel, States
from wd_lightning.agent.models.belief.goal.goal import Goal
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Gains, Links
from wd_lightning.agent.models.belief.lookahead import FEATURES, Belief, Lookahead
from wd_lightning.agent.models.belief.refusals import Refusals
from wd_lightning.agent.models.belief.rewards.base import RewardModel
from wd_lightning.agent.models.belief.rewards.declared import DeclaredReward
from wd_lightning.agent.models.belief.rewards.learned import LearnedReward
from wd_lightning.agent.models.belief.rewards.scheduled import ScheduledReward
from wd_lightning.agent.models.belief.rewards.serving import LANDED_DB, Teammates
from wd_lightning.agent.models.belief.termination import Termination
from wd_lightning.agent.models.belief.terms.base import Motion
from wd_lightning.agent.models.belief.terms.buildings.term import Buildings
from wd_lightning.agent.models.belief.terms.each_link.term import EachLink
from wd_lightning.agent.models.belief.tours.ground import Ground
from wd_lightning.agent.models.belief.tours.landing import Landing
from wd_lightning.agent.models.belief.tours.planner import MAX_SIDE, Plan, Tours
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.models.dynamics import Derived, Recurrent
from wd_lightning.agent.models.vehicle import VehicleModel
from wd_lightning.agent.records import Episodes, FeatureShape, State
from wd_lightning.agent.task import Task
from wd_lightning.config.agent import ModelSettings
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.objectives import BUILT_IN, objective_of
from wd_lightning.objectives.scheduled import Scheduled

REFUSED = "refusals", "cells"
"""The names under which a flight's `Refusals` lie among the terms' states."""
PLAN = "plan"
"""Likewise of its `Plan`."""
TRAIL = "goal", "trail"
"""Likewise, of its last steps on the way to a goal."""


class BeliefFilter(VehicleModel, Recurrent, Derived):
    """The first of three layers. `DreamingFilter` adds imagination, and `BeliefModel` decisions and learning."""

    window = 100
    takes_missing = True
    crowd_extent: Tensor
    """How far users have stood from the area's low corner, in flanks of it, and at least 1."""

    def __init__(self, task: Task, settings: ModelSettings, reward: RewardSettings) -> None:
        """`reward` names the objective, and is read only if the task's structure declares one."""
        super().__init__(task, settings)
        self.gains, self.reward = GainModel(task, settings), _reward_model(task, reward, self.layout)
        self.zones, self.termination = Zones(self.layout, task.actions), Termination(self.layout, settings.hidden)
        has_state = isinstance(self.reward, DeclaredReward) and self.layout.structure.user_values
        self.landing = Landing(self.layout, task.actions) if has_state else None
        self.goal = Goal(self.layout, task.actions) if self.layout.structure.goal else None
        self.register_buffer("crowd_extent", torch.ones(()))
        self.feature_shape = FeatureShape(FEATURES, per_action=True)
        self.refresh()
        self.register_load_state_dict_post_hook(lambda module, _: module.refresh())

    @torch.no_grad()
    def refresh(self) -> None:
        """Rebuild the lattice, the closed moves, Q's and the planner's probes, and the terms' tables."""
        self.reward.refresh()
        self.gains.choose_terms()
        self.lattice = Lattice(self.layout, self.moves.effects)
        self.zones.refresh(self.lattice)
        meets_walls = (self.zones.declared and self.gains.sharp) or self.landing
        self.refusals = refusals = Refusals(self.lattice, self.zones.flanks) if meets_walls else None
        if refusals:
            self.gains.also_carry(REFUSED[0], lambda _: {REFUSED[1]: (refusals.size,)})
        self.tours = self._tours()
        if self.tours:
            self.gains.also_carry(PLAN, partial(Plan.shapes, vehicles=self.vehicles))
        if goal := self.goal:
            goal.refresh()
            self.gains.also_carry(TRAIL[0], lambda _: {TRAIL[1]: goal.trail_shape})
        parts = self.gains, self.reward, self.zones, self.termination, self.lattice
        self.lookahead = Lookahead(*parts, self.reward_scale.deviation, self.settings.links.optimism)
        self.gains.refresh(Motion(self.moves.effects, self.moves.stride, (self.lookahead.rays, self.lookahead.knots)))
        self.memory_size = self.memory_size_for(self.task.observation_size)

    def _tours(self) -> Tours | None:
        """The planner for a reward that has a state, once the moves are known."""
        if not (self.landing and isinstance(self.reward, DeclaredReward)) or min(self.lattice.nodes[:2]) == 1:
            return None
        if max(self.lattice.nodes[:2]) > MAX_SIDE:
            warnings.warn(
                f"the area is over {MAX_SIDE} moves wide, so the agent plans on the next reward alone, and not the "
                "order of its visits. Longer moves would let it",
                stacklevel=1,
            )
            return None
        assert self.refusals
        radius = float(self.goal.radius) if self.goal else None
        return Tours(Ground(self.lattice), self.gains, self.reward, self.zones, self.refusals, self.landing, radius)

    # The memory of a flight.

    def _users(self, observation_size: int) -> int:
        return self.layout.structure.users(observation_size // self.vehicles) or 0

    def memory_size_for(self, observation_size: int) -> int:
        return self.gains.state_size(self._users(observation_size)) + 1

    def blank(self, time: Tensor, users: int) -> States:
        """The terms' states where nothing has been read, with a row for each of the times, (n, 1)."""
        return self.gains.unpack(time.new_zeros(time.shape[0], self.gains.state_size(users) + 1), users)[1]

    def remember(self, state: State) -> Tensor:
        """(n, memory_size): the flight terms' states, and then the time."""
        return self.gains.pack(state.memory.time, state.memory.terms, self._users(state.observation.shape[1]))

    def reseat(self, memory: Tensor, earlier: list[int]) -> Tensor:
        """The memory for other users: `earlier` is the number that each had, or −1 for a newcomer.

        What all users share is kept. A memory from before other terms became active keeps only the time.
        """
        time, known = memory[:, -1:], self.gains.users_in(memory)
        if known is None:
            return self.gains.pack(time, self.blank(time, len(earlier)), len(earlier))
        states = self.gains.reseated(self.gains.unpack(memory, known)[1], memory.new_tensor(earlier).long())
        return self.gains.pack(time, states, len(earlier))

    def wait(self, memory: Tensor, steps: int) -> Tensor:
        """The time update alone, over so many steps."""
        users = self.gains.users_in(memory) or 0
        time, states = self.gains.unpack(memory, users)
        return self.gains.pack(time + steps, states | self.gains.advance(states, steps), users)

    def first_values(self, users: int) -> Tensor | None:
        """(1, 1, users, user_values): those that the objective might start an episode with, if it keeps any."""
        if not (isinstance(self.reward, DeclaredReward) and self.layout.structure.user_values):
            return None
        return self.layout.low.new_tensor(self.reward.objective.reset(users, np.random.default_rng(0)))[None, None]

    # Observing.

    def observe(self, observation: Tensor, memory: Tensor) -> State:
        """The filter's time update and then its measurement update, on observations, (n, values)."""
        users = self._users(observation.shape[1])
        if memory.shape[1] != self.memory_size_for(observation.shape[1]):
            # Users who join are taken to come last. Of fewer, it is not known who has left, so all begin afresh.
            known = self.gains.users_in(memory) or 0
            memory = self.reseat(memory, [user if user < known <= users else -1 for user in range(users)])
        time, states = self.gains.unpack(memory, users)
        state = self._observe(observation, time, states)
        if self.refusals:  # only real flights keep this, since only they plan
            name, part = REFUSED
            state.memory.terms[name] = {part: self.refusals.update(states[name][part], self.layout.split(observation))}
        if self.tours:
            state.memory.terms[PLAN] = states[PLAN]
        if self.goal:
            name, part = TRAIL
            state.memory.terms[name] = {part: self.goal.extend(states[name][part], self.layout.split(observation))}
        return state

    def _advance(self, states: States, seen: Observation) -> States:
        """The time update, by one step. With `model.memory` 0, it also forgets all that was read."""
        if not self.settings.memory:
            states = self.gains.forgotten(states, seen.signals.shape[2])
        return self.gains.advance(states, 1)

    def _observe(self, observation: Tensor, time: Tensor, states: States) -> State:
        seen = self.layout.split(observation)
        links = Links.of(seen.own, seen.users, time + 1)
        return State(observation, self._update(seen, links, self._advance(states, seen)))

    def _update(self, seen: Observation, links: Links, states: States) -> Belief:
        """The measurement update, from the gains that are `seen` along the links."""
        states, gains = self.gains.update(states, links, seen.measured)
        teammates = self._teammates(gains.mean_db, seen)
        return Belief(links.time[:, 0], states, self._reward_at(gains, seen, teammates), teammates)

    def _reward_at(self, gains: Gains, seen: Observation, teammates: Teammates | None) -> Tensor:
        """(n, vehicles): as expected before the cost of a move. On the way to a goal it is read from that one's map."""
        if self.goal and self.goal.plans_route:
            return self.goal.place_reward(seen.own)
        return self.reward.expected(gains, seen, teammates)[0]

    def _teammates(self, gain_db: Tensor, seen: Observation) -> Teammates | None:
        """From the expected gains. A vehicle that has measured none is taken to have landed."""
        if self.vehicles == 1:
            return None
        return self.reward.team(gain_db.masked_fill(seen.silent[..., None], LANDED_DB), seen.own)

    def _follow(self, batch: Episodes) -> Iterator[State]:
        """The state at each observation of the runs, which begin with nothing known."""
        seen, time = self.layout.split(batch.observation), start_time(batch)
        states = self.blank(time, seen.signals.shape[-1])
        padding = ~(F.pad(batch.valid, (0, 1)) | F.pad(batch.valid, (1, 0)))
        seen = seen._replace(signals=seen.signals.masked_fill(padding[..., None, None], torch.nan))
        for observation in self.layout.join(seen).unbind(1):
            state = self._observe(observation, time, states)
            yield state
            time, states = state.memory.time, state.memory.terms

    def encode(self, batch: Episodes) -> tuple[State, State]:
        """By filtering each run from its start."""
        before, after = deque(self._follow(batch), 2)
        return before, after

    def forget_site(self) -> None:
        """What was learned of places among some buildings says nothing of others."""
        self.zones.forget()
        if self.landing:
            self.landing.forget()
        if self.goal:
            self.goal.forget()
        for term in self.gains.terms.values():
            if isinstance(term, EachLink):
                term.masts.forget()
            elif isinstance(term, Buildings):
                term.roofs.forget()


def _reward_model(task: Task, settings: RewardSettings, layout: Layout) -> RewardModel:
    """The objective that the task declares, or else one that is learned."""
    assert task.structure
    name, user_values = task.structure.objective, task.structure.user_values
    if name in (None, "connected"):
        return LearnedReward(layout)
    if name in BUILT_IN:
        settings = settings.model_copy(update={"objective": name, "plugin": None})
    elif not settings.plugin:
        raise UserError(
            f"the environment's structure declares the objective {name}, which is not {', '.join(BUILT_IN)}. "
            "If it is your own, name its module:Class in scenario.reward.plugin"
        )
    objective = objective_of(settings, task.structure.users(task.row_size), torch.as_tensor)
    if objective.user_values != user_values:
        raise UserError(
            f"the objective {settings.plugin or name} keeps {objective.user_values} values for each user, "
            f"but the agent observes {user_values}; see user_values in the structure"
        )
    return ScheduledReward(objective) if isinstance(objective, Scheduled) else DeclaredReward(objective)


def start_time(batch: Episodes) -> Tensor:
    """(n, 1): observations of the episode before each run's first. Padding counts as steps before that."""
    return (batch.age[:, :1] - (batch.valid.cumsum(1) == 0).sum(1, keepdim=True)).float()
