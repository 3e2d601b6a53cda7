"""Imagined steps: in worlds that are drawn from the belief, or as it expects them."""

from typing import NamedTuple

import torch
from torch import Tensor

from wd_lightning.agent.layers import normal
from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.filter import BeliefFilter
from wd_lightning.agent.models.belief.gains import States
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.lookahead import Belief
from wd_lightning.agent.models.dynamics import Shaping
from wd_lightning.agent.records import Episodes, Outcome, State, each

CROWD_SHIFT = 0.08
"""In a world with no landmarks, a dream's users are moved together by about this share of the area's side."""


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


class DreamingFilter(BeliefFilter, Shaping):
    """A dream's gains go through the same filter as real ones."""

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
