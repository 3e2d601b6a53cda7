"""The belief model: it maps the links' gains as it flies, and dreams whole episodes in worlds that it draws.

Its tensors have an axis for the vehicles, (n, vehicles, ...), and one vehicle is a fleet of one. All of a fleet feed
one belief. Q and the planner serve each vehicle with the others where they are, so a decision's cost is in proportion
to their number.
"""

import warnings
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layers import normal
from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.gains import GainModel, States
from wd_lightning.agent.models.belief.goal.goal import Goal
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Gains, Links
from wd_lightning.agent.models.belief.lookahead import FEATURES, Belief, Lookahead
from wd_lightning.agent.models.belief.refusals import Refusals
from wd_lightning.agent.models.belief.rewards.base import RewardModel, RewardSteps
from wd_lightning.agent.models.belief.rewards.declared import DeclaredReward
from wd_lightning.agent.models.belief.rewards.learned import LearnedReward
from wd_lightning.agent.models.belief.rewards.scheduled import ScheduledReward
from wd_lightning.agent.models.belief.rewards.serving import LANDED_DB, Teammates, spread_out
from wd_lightning.agent.models.belief.termination import Termination
from wd_lightning.agent.models.belief.terms.base import Motion
from wd_lightning.agent.models.belief.terms.each_link.term import EachLink
from wd_lightning.agent.models.belief.tours.ground import Ground
from wd_lightning.agent.models.belief.tours.landing import Landing
from wd_lightning.agent.models.belief.tours.planner import MAX_SIDE, Known, Plan, Tours
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.models.dynamics import Derived, MapsRewards, Recurrent, Shaping
from wd_lightning.agent.models.vehicle import VehicleModel
from wd_lightning.agent.records import Episodes, FeatureShape, Outcome, State, Transitions, each
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Errors
from wd_lightning.agent.value_iteration import RewardMap
from wd_lightning.config.agent import ModelSettings
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.objectives import BUILT_IN, objective_of
from wd_lightning.objectives.scheduled import Scheduled

CROWD_SHIFT = 0.08
"""In a world with no landmarks, a dream's users are moved together by about this share of the area's side."""
SPREADING = 0.4
"""A fleet has spread out in about the time that it takes to fly this share of the area's side."""
REFUSED = "refusals", "cells"
"""The names under which a flight's `Refusals` lie among the terms' states."""
PLAN = "plan"
"""Likewise of its `Plan`."""
TRAIL = "goal", "trail"
"""Likewise, of its last steps on the way to a goal."""


class Expected(NamedTuple):
    """What a move of each vehicle leads to, before any gain is read. The tensors are (n, vehicles)."""

    seen: Observation
    links: Links
    belief: Belief
    reward: Tensor
    """The team's."""
    cost: Tensor
    """The part of it that is the cost of the vehicle's own move."""
    teammates_share: Tensor
    """The part of it that is due to the other vehicles' moves."""


class BeliefModel(VehicleModel, Recurrent, Derived, Shaping, MapsRewards):
    window = 100
    takes_missing = True
    crowd_extent: Tensor
    """How far users have stood from the area's low corner, in sides of it, and at least 1."""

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
        self.refusals = refusals = Refusals(self.lattice) if meets_walls else None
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

    # Acting.

    def _users(self, observation_size: int) -> int:
        return self.layout.structure.users(observation_size // self.vehicles) or 0

    def memory_size_for(self, observation_size: int) -> int:
        return self.gains.state_size(self._users(observation_size)) + 1

    def blank(self, time: Tensor, users: int) -> States:
        """The terms' states where nothing has been read, with a row for each of the times, (n, 1)."""
        return self.gains.unpack(time.new_zeros(time.shape[0], self.gains.state_size(users) + 1), users)[1]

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

    def tour(self, state: State, allowed: Tensor, flights: int) -> tuple[Tensor, State]:
        """The actions, (decisions,), by `Tours`, and the state with its plan. A dream begins with none."""
        assert self.tours
        seen, belief = self.layout.split(state.observation), state.memory
        terms = belief.terms if PLAN in belief.terms else self.blank(belief.time, seen.signals.shape[2]) | belief.terms
        in_flight, (name, part) = {name: terms[name] for name in self.gains.in_flight}, REFUSED
        known = Known(seen, belief.time, in_flight, terms[name][part], Plan(**terms[PLAN]))
        actions, known = self.tours.choose(known, allowed.unflatten(0, (-1, self.vehicles)), flights)
        terms = terms | {name: {part: known.refused}, PLAN: known.plan._asdict()}
        return actions.flatten(), state._replace(memory=belief._replace(terms=terms))

    def reseat(self, memory: Tensor, earlier: list[int]) -> Tensor:
        """The memory for other users: `earlier` is the number that each had, or −1 for a newcomer.

        What all users share is kept. A memory from before other terms became active keeps only the time.
        """
        time, known = memory[:, -1:], self.gains.users_in(memory)
        if known is None:
            return self.gains.pack(time, self.blank(time, len(earlier)), len(earlier))
        states = self.gains.reseated(self.gains.unpack(memory, known)[1], memory.new_tensor(earlier).long())
        return self.gains.pack(time, states, len(earlier))

    def remember(self, state: State) -> Tensor:
        """(n, memory_size): the flight terms' states, and then the time."""
        return self.gains.pack(state.memory.time, state.memory.terms, self._users(state.observation.shape[1]))

    def wait(self, memory: Tensor, steps: int) -> Tensor:
        """The time update alone, over so many steps."""
        users = self.gains.users_in(memory) or 0
        time, states = self.gains.unpack(memory, users)
        return self.gains.pack(time + steps, states | self.gains.advance(states, steps), users)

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

    def features(self, state: State) -> Tensor:
        """(decisions, actions × FEATURES): the `ActionFeatures` of each action in turn."""
        return self.lookahead.features(self.layout.split(state.observation), state.memory).flatten(2).flatten(0, 1)

    def allowed(self, state: State) -> Tensor:
        """A move out of the area is left out too, unless the environment allows no other."""
        seen = self.layout.split(state.observation)
        allowed = self.lattice.contains(seen.own[:, :, None] + self.moves.effects)
        if self.zones.declared:
            declared = seen.allowed > 0.5
            allowed = declared & (allowed | ~(declared & allowed).any(-1, keepdim=True))
        if self.goal and not self.goal.plans_route:
            allowed = self.goal.approach.keep_time(seen.own, state.memory.time, allowed)
        return allowed.flatten(0, 1)

    def harmless(self, state: State) -> Tensor:
        """(decisions, actions): true for the random moves that leave a training flight able to reach the goal."""
        assert self.goal
        return self.goal.approach.harmless(self.layout.split(state.observation).own, state.memory.time).flatten(0, 1)

    def route(self, state: State, allowed: Tensor, learning: bool) -> Tensor:
        """(decisions,): of the `allowed` actions, that which begins the best route to the goal."""
        assert self.goal
        (name, part), belief = TRAIL, state.memory
        own = self.layout.split(state.observation).own
        trail = belief.terms[name][part] if name in belief.terms else own.new_zeros(len(own), *self.goal.trail_shape)
        time = belief.time.expand(own.shape[:2]).reshape(-1, 1)
        return self.goal.approach.choose(own.flatten(0, 1), time, trail.flatten(0, 1), allowed, learning)

    def reward_map(self, state: State, gamma: float) -> RewardMap:
        """Over the window around each vehicle, with the others taken to stay."""
        seen, belief = self.layout.split(state.observation), state.memory
        if belief.teammates is not None:
            belief = belief._replace(teammates=self._teammates_once_spread(seen, belief))
        name, part = REFUSED
        if self.refusals and name in belief.terms and not self.zones.told:
            return self.lookahead.reward_map(seen, belief, gamma, partial(self.refusals.at, belief.terms[name][part]))
        return self.lookahead.reward_map(seen, belief, gamma)

    def _teammates_once_spread(self, seen: Observation, belief: Belief) -> Teammates | None:
        """Vehicles that start together would all make for one gap.

        So at first each plans as if the others had spread out over the users, and later with them where they are.
        """
        centres = spread_out(seen.position, seen.users[:, 0], seen.present[:, 0])
        earliness = (-(belief.time * (self.moves.stride / self.layout.side) / SPREADING).square()).exp()
        own = torch.cat([seen.position.lerp(centres, earliness[..., None]), seen.own[..., 2:]], -1)
        gain_db = self.gains.mean(Links.of(own, seen.users, belief.time), belief.terms)
        return self._teammates(gain_db, seen._replace(own=own))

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

    def first_values(self, users: int) -> Tensor | None:
        """(1, 1, users, user_values): those that the objective might start an episode with, if it keeps any."""
        if not (isinstance(self.reward, DeclaredReward) and self.layout.structure.user_values):
            return None
        return self.layout.low.new_tensor(self.reward.objective.reset(users, np.random.default_rng(0)))[None, None]

    # Imagining.

    def dream_start(self, batch: Episodes, generator: torch.Generator) -> State:
        """Where each run began, with nothing known. A fleet takes fewer runs, so that its dreams cost the same."""
        runs = -(-len(batch.age) // self.vehicles)
        first = self.layout.reflect_at_random(each(lambda part: part[:runs, :1], batch), generator)
        seen, time = self.layout.split(first.observation[:, 0]), first.age.float()
        if self.layout.symmetric:
            shift = CROWD_SHIFT * self.layout.side * normal(generator, seen.own, runs, 1, 1, 2)
            seen = seen._replace(users=seen.users + shift)
        links, states = Links.of(seen.own, seen.users, time + 1), self.blank(time, seen.signals.shape[2])
        truths = self.gains.draw(links, None, generator)
        return self._dream(seen, links, self._advance(states, seen), truths, generator)

    def draw_world(self, state: State, generator: torch.Generator) -> State:
        """The same states, each in a world that is drawn from what it believes, and from which it can dream."""
        seen = self.layout.split(state.observation)
        links = Links.of(seen.own, seen.users, state.memory.time)
        return state._replace(hidden=self.gains.draw(links, state.memory.terms, generator))

    def _dream(
        self, seen: Observation, links: Links, states: States, truths: States, generator: torch.Generator
    ) -> State:
        """Draw the gains that the links would measure, and read them."""
        gain_db, truths = self.gains.sample(truths, links, generator)
        seen = seen._replace(signals=gain_db)
        return State(self.layout.join(seen), self._update(seen, links, states), truths)

    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        """Only a lone vehicle may try several actions."""
        if (branches := action.shape[1]) > 1:
            state = each(lambda part: part[:, None].expand(-1, branches, *part.shape[1:]).flatten(0, 1), state)
        expected = self._expect(state, action.reshape(-1, self.vehicles))
        if generator:
            following = self._dream(expected.seen, expected.links, expected.belief.terms, state.hidden, generator)
        else:
            following = State(self.layout.join(expected.seen), expected.belief)
        terminated = (self.termination(expected.seen.own) > 0).float()
        reward = expected.reward + terminated * self.termination.terminal_reward
        return self._outcome(following, expected, reward, terminated, branches)

    @staticmethod
    def _outcome(following: State, expected: Expected, reward: Tensor, terminated: Tensor, branches: int) -> Outcome:
        """With (n, vehicles) tensors turned into (decisions, branches) ones."""
        parts = reward, terminated, expected.belief.reward_here, expected.teammates_share
        reward, terminated, reward_there, share = (part.reshape(-1, branches) for part in parts)
        trust = torch.ones_like(reward)
        return Outcome(following, reward, terminated, trust, reward_there=reward_there, teammates_share=share)

    def _expect(self, state: State, action: Tensor) -> Expected:
        """`action` is (n, vehicles)."""
        before, belief = self.layout.split(state.observation), state.memory
        seen = before._replace(own=self.moves(self.layout, before.own, action))
        if self.zones.declared:
            seen = seen._replace(allowed=1 - self.zones.closed_at(seen.position).float())
        links, states = Links.of(seen.own, seen.users, belief.time + 1), self._advance(belief.terms, seen)
        gains = self.gains.moments(links, states)
        gain_db, own_cost = gains.mean_db, self.reward.cost(self.lattice.in_strides(seen.own - before.own))
        if self.goal and self.goal.plans_route:
            own_cost = self.goal.move_reward(before.own, seen.own, action)
        cost = own_cost.sum(1, keepdim=True).expand_as(own_cost)

        # A vehicle is credited with what its own move makes of the team's reward, had the others stayed.
        alone = together = self._reward_at(gains, seen, belief.teammates)
        if (teammates := self._teammates(gain_db, before._replace(own=seen.own))) is not None:
            together = self._reward_at(gains, seen, teammates)
        teammates_share = (together + cost) - (alone + own_cost)

        reward_there = alone
        if seen.values is not None:
            seen = seen._replace(values=self.reward.next_values(gain_db, seen, teammates))
            reward_there = self._reward_at(gains, seen, belief.teammates)
        belief = Belief(belief.time + 1, states, reward_there, teammates)
        return Expected(seen._replace(signals=gain_db), links, belief, together + cost, own_cost, teammates_share)

    def potential(self, state: State, gamma: float) -> Tensor:
        """Φ is the worth of the believed reward here, for ever. It is most of any value, and no action changes it."""
        return state.memory.reward_here.flatten() / (1 - gamma)

    def shaped_reward(self, state: State, outcome: Outcome, gamma: float) -> Tensor:
        """Φ′ is as expected before the next gains are read, since they only add noise to it."""
        assert outcome.reward_there is not None and outcome.teammates_share is not None
        time = state.memory.time.expand_as(state.memory.reward_here).reshape(-1, 1)
        # r + γ Φ′ − Φ, less the part of γ Φ′ that an early end gives up
        lost = outcome.terminated * self.termination.lost_return(outcome.reward_there, time, gamma)
        own = outcome.reward - outcome.teammates_share
        return own + gamma * outcome.reward_there / (1 - gamma) - lost - self.potential(state, gamma)[:, None]

    # Real runs, through the filter again.

    def _follow(self, batch: Episodes) -> Iterator[State]:
        """The state at each observation of the runs, which begin with nothing known."""
        seen, time = self.layout.split(batch.observation), _start_time(batch)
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

    def _expect_along(self, batch: Episodes) -> tuple[State, Expected]:
        """The states of the runs, flat over (n, steps + 1), and what is expected of the action taken in each."""
        states = each(lambda *parts: torch.stack(parts, 1).flatten(0, 1), *self._follow(batch))
        return states, self._expect(states, F.pad(self._actions(batch), (0, 0, 0, 1)).flatten(0, 1))

    def _actions(self, batch: Episodes) -> Tensor:
        """(n, steps, vehicles)"""
        return batch.action.reshape(*batch.age.shape, self.vehicles)

    def real_transitions(self, batch: Episodes, gamma: float) -> Transitions:
        """Every step of the runs, with a run for each vehicle."""
        states, expected = self._expect_along(batch)
        reward, terminated = (
            F.pad(part, (0, 1)).view(-1, 1).expand(-1, self.vehicles) for part in (batch.reward, batch.terminated)
        )
        shaped = self.shaped_reward(states, self._outcome(states, expected, reward, terminated, 1), gamma)

        def by_vehicle(decisions: Tensor) -> Tensor:
            """From rows over (n, steps, vehicles) to (n × vehicles, steps, ...)."""
            return decisions.unflatten(0, (len(batch.age), -1, self.vehicles)).movedim(2, 1).flatten(0, 1)

        features, allowed, shaped = map(by_vehicle, (self.features(states), self.allowed(states), shaped))
        terminated, weight = (
            part.repeat_interleave(self.vehicles, 0)[..., None] for part in (batch.terminated, batch.valid.float())
        )
        action = by_vehicle(batch.action.reshape(-1, 1))
        return Transitions(
            features[:, :-1], action, shaped[:, :-1], features[:, 1:, None], allowed[:, 1:, None], terminated, weight
        )

    def errors(self, batch: Episodes, steps: int) -> Errors:
        """Persistence is given the last reward, so the model is too: it forecasts the change from it."""
        states, expected = self._expect_along(batch)
        predicted, cost, reward_before = (
            part.reshape(len(batch.age), -1, self.vehicles)[:, :-1]
            for part in (expected.reward, expected.cost, states.memory.reward_here)
        )
        real = batch.reward[..., None].expand_as(predicted)
        predicted_change, change = predicted[:, 1:] - (reward_before[:, 1:] + cost[:, :-1]), real.diff(dim=1)
        new = batch.valid[:, :-1].clone()
        new[:, :-steps] = False
        parts = (predicted - real)[:, 1:], (predicted_change - change).square(), change.square()
        ended = (batch.terminated[..., None] > 0).expand_as(real)
        return Errors(*(part[new].flatten() for part in (*parts, real[:, 1:], ended[:, 1:])))

    # Learning.

    def training_runs(self, batch: Episodes, reflected: bool, generator: torch.Generator) -> Episodes:
        """They are never reflected, since the weather may have a prevailing direction. Only dreams' starts are."""
        return batch if self.reward.needs_all_users else super().training_runs(batch, False, generator)

    def update_statistics(self, batch: Episodes) -> None:
        """Also of the longest episode, and of how far out users stand."""
        super().update_statistics(batch)
        if self.goal:
            self.goal.record(batch)
        self.termination.longest.clamp_(min=batch.age.max() + 1)
        self.crowd_extent.clamp_(min=self.layout.extent(self.layout.split(batch.observation[:, -1]).users))

    def fit(self, batch: Episodes) -> None:
        """The zones, then the gains' terms, and then the reward and the episodes' ends."""
        runs, age = self.layout.split(batch.observation), batch.age[:, -1]
        before, after = each(lambda part: part[:, -2], runs), each(lambda part: part[:, -1], runs)
        if self.landing:
            self.landing.fit(batch, self.lattice, self.termination.longest)
        spare = self.landing.has_time_to_spare(before, age[:, None] + 1, self.lattice) if self.landing else None
        self.zones.update(self.lattice, before, age[:, None] < self.termination.longest / 2, spare)
        moves = self.lattice.in_strides(runs.own.diff(dim=1))
        if (heard := ~after.measured.isnan().flatten(1).all(1)).any():
            time, episode = age[heard, None] + 2.0, batch.episode[heard, -1]
            links = Links.measured(each(lambda part: part[heard], after), time, episode)
            self.gains.fit(links, after.present[heard])
            self.refresh()
        self._fit_reward(batch, runs, moves)
        if self.goal:
            self.goal.fit()

    def _fit_reward(self, batch: Episodes, runs: Observation, moves: Tensor) -> None:
        """`runs` are the batch's observations, (n, 3, vehicles, ...), and `moves` those between them."""
        after = each(lambda part: part[:, 1:], runs)
        links = Links.measured(each(lambda part: part.flatten(0, 1), after), batch.age.reshape(-1, 1) + 2.0)
        gain_db = self.gains.denoised(links).view_as(after.signals)
        # An episode's last reward may hold a bonus or a penalty that the gains do not explain.
        heard = (~runs.measured.isnan()).any(-1)
        usable = heard[:, 1:].all(-1)
        if self.vehicles > 1 and isinstance(self.reward, ScheduledReward):  # some may be down, if none has just landed
            usable = heard[:, 1:].any(-1) & (heard[:, 1:] == heard[:, :-1]).all(-1)
            gain_db = gain_db.masked_fill(~heard[:, 1:, :, None], LANDED_DB)
        usable = usable & batch.valid & (batch.terminated == 0)
        if self.landing:  # or a penalty for not having landed when it is cut off
            usable = usable & (batch.age + 1 < self.termination.longest)
        values = None if after.values is None else after.values[:, :, 0]
        present, episode = after.present.float(), batch.episode[:, -1]
        own = None if self.goal and self.goal.plans_route else after.own  # the goal's map then has the places' rewards
        self.reward.fit(RewardSteps(gain_db, present, moves, batch.reward, usable, episode, values, own))
        if self.vehicles == 1:  # a fleet's episode ends with its last vehicle's flight, and so at no one place
            last = each(lambda part: part[:, -1], runs)
            last = last._replace(values=None if runs.values is None else runs.values[:, -2])
            unexplained = batch.reward[:, -1] - self.reward(gain_db[:, -1], last, None)[:, 0]
            self.termination.fit(unexplained, batch.terminated[:, -1], batch.age[:, -1])

    def _measured_links(self, batch: Episodes, generator: torch.Generator) -> Links:
        """(n, vehicles, users, steps): after each step of the runs, to at most `model.batch_users` users."""
        seen = self.layout.split(
            self.layout.sample_users(batch, self.settings.batch_users, generator).observation[:, 1:]
        )
        seen = seen._replace(signals=seen.signals.masked_fill(~batch.valid[..., None, None], torch.nan))
        steps = torch.arange(batch.age.shape[1], device=batch.age.device)
        return Links.along_runs(seen, _start_time(batch) + steps + 2)

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        """The terms' losses, and the cross-entropy of the episode's end."""
        flights = (self.reward_scale.count / self.termination.longest.clamp(1, self.window)).clamp(min=1)
        terms = self.gains.loss(self._measured_links(batch, generator), flights, generator)
        own = self.layout.split(batch.observation[:, 1:]).own
        return terms + self.termination.loss(own, batch.terminated, batch.valid)

    def select(self, batch: Episodes, steps: int, generator: torch.Generator) -> None:
        """Show the terms the steps that are new."""
        new = each(lambda part: part[:, -steps:], batch)._replace(observation=batch.observation[:, -steps - 1 :])
        self.gains.examine(self._measured_links(new, generator), generator)

    @torch.no_grad()
    def after_update(self) -> None:
        self.gains.after_update()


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


def _start_time(batch: Episodes) -> Tensor:
    """(n, 1): observations of the episode before each run's first. Padding counts as steps before that."""
    return (batch.age[:, :1] - (batch.valid.cumsum(1) == 0).sum(1, keepdim=True)).float()
