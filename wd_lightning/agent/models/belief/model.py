"""The belief model: it maps the links' gains as it flies, and dreams whole episodes in worlds that it draws.

`filter.py` has the first of those, and `dreams.py` the second. Here is what Q and the planners read from a belief, and
how real flights train it. Q and the planner serve each vehicle with the others where they are, so a decision's cost is
in proportion to their number.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.dreams import DreamingFilter, Expected
from wd_lightning.agent.models.belief.filter import PLAN, REFUSED, TRAIL, start_time
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.lookahead import Belief
from wd_lightning.agent.models.belief.rewards.base import RewardSteps
from wd_lightning.agent.models.belief.rewards.scheduled import ScheduledReward
from wd_lightning.agent.models.belief.rewards.serving import LANDED_DB, Teammates, spread_out
from wd_lightning.agent.models.belief.tours.planner import Known, Plan
from wd_lightning.agent.models.dynamics import MapsRewards
from wd_lightning.agent.records import Episodes, State, Transitions, each
from wd_lightning.agent.trust import Errors
from wd_lightning.agent.value_iteration import RewardMap

SPREADING = 0.4
"""A fleet has spread out in about the time that it takes to fly this share of the area's side."""


class BeliefModel(DreamingFilter, MapsRewards):
    """The default agent's world model."""

    # Deciding.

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

    def route(self, state: State, allowed: Tensor, learning: bool) -> Tensor:
        """(decisions,): of the `allowed` actions, that which begins the best route to the goal."""
        assert self.goal
        (name, part), belief = TRAIL, state.memory
        own = self.layout.split(state.observation).own
        trail = belief.terms[name][part] if name in belief.terms else own.new_zeros(len(own), *self.goal.trail_shape)
        time = belief.time.expand(own.shape[:2]).reshape(-1, 1)
        return self.goal.approach.choose(own.flatten(0, 1), time, trail.flatten(0, 1), allowed, learning)

    def harmless(self, state: State) -> Tensor:
        """(decisions, actions): true for the random moves that leave a training flight able to reach the goal."""
        assert self.goal
        return self.goal.approach.harmless(self.layout.split(state.observation).own, state.memory.time).flatten(0, 1)

    # Real runs, through the filter again.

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
        steps = each(lambda part: part[:, 1:].flatten(0, 1), runs)
        gain_db = self.gains.denoised(Links.measured(steps, batch.age.reshape(-1, 1) + 2.0)).unflatten(0, (-1, 2))
        self._fit_reward(batch, runs, moves, gain_db)
        if self.goal:
            self.goal.fit()
        if self.vehicles == 1:  # a fleet's episode ends with its last vehicle's flight, and so at no one place
            self._fit_termination(batch, runs, gain_db[:, -1])

    def _fit_reward(self, batch: Episodes, runs: Observation, moves: Tensor, gain_db: Tensor) -> None:
        """`runs` are the batch's observations, (n, 3, vehicles, ...). The `moves` between them led to `gain_db`."""
        after = each(lambda part: part[:, 1:], runs)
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

    def _fit_termination(self, batch: Episodes, runs: Observation, gain_db: Tensor) -> None:
        """To what each run's last step, which had these gains, earned beyond its usual reward."""
        last = each(lambda part: part[:, -1], runs)
        if self.goal and self.goal.plans_route:
            move = self.goal.move_reward(runs.own[:, -2], last.own, self._actions(batch)[:, -1])
            usual = self.goal.place_reward(last.own) + move
        else:
            usual = self.reward(
                gain_db, last._replace(values=None if runs.values is None else runs.values[:, -2]), None
            )
        self.termination.fit(batch.reward[:, -1] - usual[:, 0], batch.terminated[:, -1], batch.age[:, -1])

    def _measured_links(self, batch: Episodes, generator: torch.Generator) -> Links:
        """(n, vehicles, users, steps): after each step of the runs, to at most `model.batch_users` users."""
        seen = self.layout.split(
            self.layout.sample_users(batch, self.settings.batch_users, generator).observation[:, 1:]
        )
        seen = seen._replace(signals=seen.signals.masked_fill(~batch.valid[..., None, None], torch.nan))
        steps = torch.arange(batch.age.shape[1], device=batch.age.device)
        return Links.along_runs(seen, start_time(batch) + steps + 2)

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
