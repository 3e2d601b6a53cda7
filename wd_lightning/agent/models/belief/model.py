"""The belief model: it maps the sky as it flies, and dreams whole episodes under skies that it draws."""

from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from wd_lightning.agent.layers import full_precision, normal, uniform
from wd_lightning.agent.layout import Vehicle
from wd_lightning.agent.models.base import ViewShape
from wd_lightning.agent.models.belief import kalman
from wd_lightning.agent.models.belief.ending import Ending
from wd_lightning.agent.models.belief.kalman import Belief
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import LEAD
from wd_lightning.agent.models.belief.outlook import VIEW_SIZE, Level, Memory, Outlook
from wd_lightning.agent.models.belief.radio import DrawnSky, Sight, SignalModel
from wd_lightning.agent.models.belief.reward import Reward
from wd_lightning.agent.models.belief.sky import Readings
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.models.vehicle import VehicleModel
from wd_lightning.agent.records import AnyRecord, Episodes, Outcome, State, Transitions, each
from wd_lightning.agent.task import Task
from wd_lightning.agent.trust import Errors
from wd_lightning.agent.value_iteration import Chart
from wd_lightning.config.agent import ModelSettings

SCORED_STEPS = 56
"""The likelihood of a run is taken at this many of its steps, as its cost grows with their cube."""
CROWD_SHIFT = 0.08
"""In a world with no landmarks, a dream's users are moved together by about this share of the area's side."""


class BeliefModel(VehicleModel):
    window = 100
    recurrent = any_area = takes_missing = True
    reward_kind = Reward

    def __init__(self, task: Task, settings: ModelSettings) -> None:
        super().__init__(task, settings)
        self.radio, self.reward = SignalModel(self.layout, settings.waves, task.stations), self.reward_kind()
        self.zones, self.ending = Zones(self.layout, task.actions), Ending(self.layout, settings.hidden)
        self.register_buffer("crowd_reach", torch.ones(()))
        self.memory_size, self.view_shape = sum(kalman.sizes(self.radio.weights)), ViewShape(VIEW_SIZE, per_action=True)
        self.refresh()
        self.register_load_state_dict_post_hook(lambda module, _: module.refresh())

    @torch.no_grad()
    def refresh(self) -> None:
        self.radio.refresh(self.moves.stride)
        self.lattice = Lattice(self.layout, self.moves.effects)
        self.zones.refresh(self.lattice)
        parts = self.radio, self.reward, self.zones, self.ending, self.lattice
        self.outlook = Outlook(*parts, self.moves.effects, self.reward_scale.deviation)

    # Acting.

    def observe(self, observation: Tensor, memory: Tensor) -> State:
        return self._observe(observation, kalman.unpack(memory, self.radio.weights))

    def remember(self, state: State) -> Tensor:
        return kalman.pack(state.memory.belief)

    def wait(self, memory: Tensor, steps: int) -> Tensor:
        return kalman.pack(kalman.predict(kalman.unpack(memory, self.radio.weights), self.radio.statistics, steps))

    def view(self, state: State) -> Tensor:
        return self.outlook.view(self.layout.vehicle(state.observation), state.memory, self.level_at(state.memory))

    def level_at(self, memory: Memory) -> Level:
        return self.reward.level

    def chart(self, state: State, gamma: float) -> Chart:
        return self.outlook.chart(
            self.layout.vehicle(state.observation), state.memory, self.level_at(state.memory), gamma
        )

    def allowed(self, state: State) -> Tensor:
        """A move out of the area is left out too, unless the environment allows no other."""
        inside = self.lattice.contains(self.layout.vehicle(state.observation).own[:, None] + self.moves.effects)
        if (declared := super().allowed(state)) is None:
            return inside
        return declared & (inside | ~(declared & inside).any(-1, keepdim=True))

    def blank(self, time: Tensor) -> Belief:
        """With nothing known at these times, (n, 1)."""
        return kalman.unpack(time.new_zeros(len(time), self.memory_size), self.radio.weights)._replace(time=time)

    def _predict(self, belief: Belief) -> Belief:
        if not self.settings.memory:
            belief = each(torch.zeros_like, belief)._replace(time=belief.time)
        return kalman.predict(belief, self.radio.statistics)

    def _observe(self, observation: Tensor, belief: Belief) -> State:
        seen, belief = self.layout.vehicle(observation), self._predict(belief)
        return State(observation, self._read(belief, self.radio.sight(seen, belief.time), seen.signals))

    def _read(self, belief: Belief, sight: Sight, signals: Tensor) -> Memory:
        belief = self.radio.read(belief, sight, signals)
        posterior = kalman.posterior(belief, self.radio.statistics)
        sky = self.radio.forecast(belief.time, posterior)
        level = self.reward.level(self.radio.expected(sight, sky.now), sight.present)
        return Memory(belief, posterior.chances, sky, level)

    # Imagining.

    def start(self, batch: Episodes, generator: torch.Generator) -> State:
        """Where each run began, with nothing known, under a sky that is drawn anew."""
        first = self.layout.reflect_at_random(batch._replace(observation=batch.observation[:, :1]), generator)
        seen, count = self.layout.vehicle(first.observation[:, 0]), len(batch.age)
        if self.layout.symmetric:
            shift = self._for_teams(lambda teams: normal(generator, seen.own, teams, 1, 2), count)
            seen = seen._replace(users=seen.users + CROWD_SHIFT * self.layout.side * shift)
        belief = self._predict(self.blank(batch.age[:, :1].float()))
        sky = self._for_teams(lambda teams: self.radio.draw_sky(teams, generator), count)
        return self._dream(seen, self.radio.sight(seen, belief.time), belief, sky, generator)

    def suppose(self, state: State, generator: torch.Generator) -> State:
        """The same states, each under a sky that is drawn from what it believes."""
        return state._replace(hidden=DrawnSky(*kalman.sample(state.memory.belief, self.radio.statistics, generator)))

    def _for_teams(self, draw: Callable[[int], AnyRecord], rows: int) -> AnyRecord:
        """Something drawn for each row, which teammates share."""
        return draw(rows)

    def imagine(self, state: State, action: Tensor, generator: torch.Generator | None = None) -> Outcome:
        if (branches := action.shape[1]) > 1:
            state = each(lambda part: part[:, None].expand(-1, branches, *part.shape[1:]).flatten(0, 1), state)
        seen, sight, memory, reward = self._expect(state, action.flatten())
        belief = self._predict(memory.belief)
        if generator:
            following = self._dream(seen, sight, belief, state.hidden, generator)
        else:
            following = State(self.layout.join(seen), memory._replace(belief=belief))
        terminated = (self.ending(seen.own) > 0).float().view_as(action)
        trust, level = torch.ones_like(terminated), memory.level.view_as(action)
        reward = reward.view_as(action) + terminated * self.ending.prize
        return Outcome(following, reward, terminated, trust, level=level, others=_others(memory))

    def _expect(self, state: State, action: Tensor, spacing: int = 1) -> tuple[Vehicle, Sight, Memory, Tensor]:
        """What a move leads to, and earns, before any signal is read. The memory's belief is left as it was.

        Teammates are `spacing` rows apart.
        """
        seen, memory = self.layout.vehicle(state.observation), state.memory
        moved = seen._replace(own=self.moves(self.layout, seen.own, action))
        if self.zones.declared:
            moved = moved._replace(allowed=1 - self.zones.closed_at(moved.position).float())
        sight = self.radio.sight(moved, memory.belief.time + 1)
        sky = memory.sky._replace(now=memory.sky.now.lerp(memory.sky.later, 1 / LEAD))
        signals = self.radio.expected(sight, sky.now)
        cost = self.reward.cost(self.lattice.in_strides(moved.own - seen.own))
        memory, reward = self._earned(memory._replace(sky=sky), signals, sight.present, cost, spacing)
        return moved._replace(signals=signals), sight, memory, reward

    def _earned(
        self, memory: Memory, signals: Tensor, present: Tensor, cost: Tensor, spacing: int
    ) -> tuple[Memory, Tensor]:
        level = self.reward.level(signals, present)
        return memory._replace(level=level), level + cost

    def _dream(self, seen: Vehicle, sight: Sight, belief: Belief, sky: DrawnSky, generator: torch.Generator) -> State:
        sky = self._renewed(sky, generator)
        signals = self.radio.draw_signals(sight, belief.time, sky, generator)
        return State(self.layout.join(seen._replace(signals=signals)), self._read(belief, sight, signals), sky)

    def _renewed(self, sky: DrawnSky, generator: torch.Generator) -> DrawnSky:
        return self.radio.renewed(sky, generator)

    def potential(self, state: State, gamma: float) -> Tensor:
        """The worth of the believed reward, for ever. It is most of any value, and no action changes it."""
        return state.memory.level / (1 - gamma)

    def shaped(self, state: State, outcome: Outcome, gamma: float) -> Tensor:
        """r + γΦ′ − Φ, with Φ′ as expected before the next signals are read: they only add noise to it.

        An early end forfeits the part of Φ′ that the rest of the episode would have earned.
        """
        assert outcome.level is not None
        lost = outcome.terminated * self.ending.forfeit(outcome.level, state.memory.belief.time, gamma)
        own = outcome.reward - outcome.others
        return own + gamma * outcome.level / (1 - gamma) - lost - self.potential(state, gamma)[:, None]

    # Learning.

    def _follow(self, batch: Episodes) -> Iterator[State]:
        """The state at each observation of the runs, which begin with nothing known."""
        belief, seen = self.blank(_start_time(batch)), self.layout.vehicle(batch.observation)
        real = F.pad(batch.valid, (0, 1)) | F.pad(batch.valid, (1, 0))
        observations = self.layout.join(seen._replace(signals=seen.signals.masked_fill(~real[..., None], torch.nan)))
        for observation in observations.unbind(1):
            yield (state := self._observe(observation, belief))
            belief = state.memory.belief

    def _expect_along(self, batch: Episodes) -> tuple[State, Outcome]:
        """The states of the runs, flat over (n, steps + 1), and what is expected of the action taken in each."""
        states = each(lambda *parts: torch.stack(parts, 1).flatten(0, 1), *self._follow(batch))
        _, _, memory, reward = self._expect(states, F.pad(batch.action, (0, 1)).flatten(), batch.observation.shape[1])
        terminated = F.pad(batch.terminated, (0, 1)).view(-1, 1)
        return states, Outcome(
            states,
            reward[:, None],
            terminated,
            torch.ones_like(terminated),
            level=memory.level[:, None],
            others=_others(memory),
        )

    def encode(self, batch: Episodes) -> tuple[State, State]:
        before, after = deque(self._follow(batch), 2)
        return before, after

    def recall(self, batch: Episodes, gamma: float) -> Transitions:
        states, expected = self._expect_along(batch)
        reward = self.shaped(states, expected._replace(reward=F.pad(batch.reward, (0, 1)).view(-1, 1)), gamma)
        view, allowed, reward = (
            part.unflatten(0, (len(batch.age), -1)) for part in (self.view(states), self.allowed(states), reward)
        )
        action, terminated, weight = (part[..., None] for part in (batch.action, batch.terminated, batch.valid.float()))
        return Transitions(
            view[:, :-1], action, reward[:, :-1], view[:, 1:, None], allowed[:, 1:, None], terminated, weight
        )

    def errors(self, batch: Episodes, steps: int) -> Errors:
        """Persistence is given the last reward, so the model is too: it forecasts the change from it."""
        states, expected = self._expect_along(batch)
        assert expected.level is not None
        reward, cost, before = (
            part.view(len(batch.age), -1)[:, :-1]
            for part in (expected.reward, expected.reward - expected.level - expected.others, states.memory.level)
        )
        guess, change = reward[:, 1:] - before[:, 1:] - cost[:, :-1], batch.reward.diff()
        new = batch.valid[:, :-1].clone()
        new[:, :-steps] = False
        return Errors((reward - batch.reward)[:, 1:][new], (guess - change)[new].square(), change[new].square())

    def absorb(self, batch: Episodes) -> None:
        super().absorb(batch)
        self.ending.longest.clamp_(min=batch.age.max() + 1)
        users = self.layout.vehicle(batch.observation[:, -1]).users
        self.crowd_reach.clamp_(min=self.layout.reach(users))

    def solve(self, batch: Episodes) -> None:
        runs, age = self.layout.vehicle(batch.observation), batch.age[:, -1]
        self.zones.absorb(self.lattice, each(lambda part: part[:, -2], runs), age < self.ending.longest / 2)
        after, moves = each(lambda part: part[:, 1:], runs), self.lattice.in_strides(runs.own.diff(dim=1))
        if (last := after.heard[:, -1].any(-1)).any():
            self.radio.fit(each(lambda part: part[last, -1], after), age[last, None] + 2.0)
            self.refresh()
        self._fit_reward(batch, after, moves)

    def _fit_reward(self, batch: Episodes, after: Vehicle, moves: Tensor) -> None:
        heard, age = after.heard.any(-1), batch.age[:, -1]
        steps = self.radio.denoised(after), after.present.float(), moves, batch.reward
        # An episode's last reward may hold a prize or a penalty that the signals do not explain.
        if (telling := (heard & batch.valid & (batch.terminated == 0)).all(1)).any():
            self.reward.fit(*(part[telling] for part in (*steps, batch.episode[:, -1])))
        signals, present, _, reward = (part[:, -1] for part in steps)
        self.ending.fit(reward - self.reward.level(signals, present), batch.terminated[:, -1], age)

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        """The skies' negative log posteriors for a reading, and the cross-entropy of the episode's end."""
        radio, own = self.radio, self.layout.vehicle(batch.observation[:, 1:]).own
        with full_precision(own):
            runs = (self.reward_scale.count / self.ending.longest.clamp(1, self.window)).clamp(min=1)
            skies = radio.climate.loss(radio.pace, radio.scatter, self._readings(batch, generator), runs, generator)
        return skies + self.ending.loss(own, batch.terminated, batch.valid)

    def select(self, batch: Episodes, steps: int, generator: torch.Generator) -> None:
        new = batch._replace(observation=batch.observation[:, -steps - 1 :])
        new = new._replace(**{name: getattr(batch, name)[:, -steps:] for name in Episodes._fields[1:]})
        self.radio.climate.judge(
            self.radio.pace, self.radio.scatter, self._readings(self.subsample(new, generator), generator)
        )

    def _readings(self, batch: Episodes, generator: torch.Generator) -> Readings:
        steps = uniform(generator, batch.reward, batch.age.shape[1]).argsort()[:SCORED_STEPS].sort().values
        seen = self.layout.vehicle(batch.observation[:, steps + 1])
        seen = seen._replace(signals=seen.signals.masked_fill(~batch.valid[:, steps, None], torch.nan))
        return self.radio.readings(seen, (_start_time(batch) + steps + 2)[..., None], generator)

    @torch.no_grad()
    def after_update(self) -> None:
        self.radio.climate.average()


def _others(memory: Memory) -> Tensor | float:
    return 0.0 if memory.others is None else memory.others[:, None]


def _start_time(batch: Episodes) -> Tensor:
    """(n, 1): observations of the episode before each run's first. Padding counts as steps before that."""
    return (batch.age[:, :1] - (batch.valid.cumsum(1) == 0).sum(1, keepdim=True)).float()
