"""The belief model of a fleet: one belief that all its vehicles feed, and the team's reward.

A state has a row for each vehicle, and a team's rows follow each other. So Q and the planner serve each vehicle as they
would a lone one, with the others where they are, and a decision's cost is in proportion to their number.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from wd_lightning.agent.layers import uniform
from wd_lightning.agent.layout import Vehicle
from wd_lightning.agent.models.belief import kalman
from wd_lightning.agent.models.belief.kalman import Belief
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.models.belief.outlook import Memory
from wd_lightning.agent.models.belief.radio import DrawnSky, Sight
from wd_lightning.agent.models.belief.team import Teammates, TeamReward
from wd_lightning.agent.records import AnyRecord, Episodes, State, Transitions, each
from wd_lightning.agent.trust import Errors
from wd_lightning.agent.value_iteration import Chart

LLOYD_STEPS = 4
SPREADING = 0.4
"""A fleet has spread out in about the time that it takes to fly this share of the area's side."""


def spread_out(centres: Tensor, users: Tensor, present: Tensor) -> Tensor:
    """(n, vehicles, 2), once each has moved a few times to the middle of the users who are nearest to it."""
    users, numbers = users.nan_to_num(), torch.arange(centres.shape[1], device=users.device)[:, None]
    for _ in range(LLOYD_STEPS):
        nearest = (centres[:, :, None] - users[:, None]).square().sum(-1).argmin(1, keepdim=True)
        own = present.float()[:, None] * (nearest == numbers)
        centres = (own @ users + 1e-3 * centres) / (own.sum(-1, keepdim=True) + 1e-3)
    return centres


class FleetModel(BeliefModel):
    reward: TeamReward
    reward_kind = TeamReward

    @property
    def vehicles(self) -> int:
        return self.task.vehicles

    def refresh(self) -> None:
        self.reward.refresh()
        super().refresh()

    def _teams(self, rows: AnyRecord) -> AnyRecord:
        return each(lambda part: part.unflatten(0, (-1, self.vehicles)), rows)

    def _one(self, rows: AnyRecord, vehicle: int = 0) -> AnyRecord:
        return each(lambda part: part[:, vehicle], self._teams(rows))

    def _shared(self, teams: AnyRecord) -> AnyRecord:
        return each(lambda part: part[:, None].expand(-1, self.vehicles, *part.shape[1:]).flatten(0, 1), teams)

    def _apart(self, batch: Episodes) -> Episodes:
        """A run for each vehicle."""
        observation = batch.observation.unflatten(-1, (self.vehicles, -1)).movedim(2, 1).flatten(0, 1)
        action = batch.action.movedim(2, 1).flatten(0, 1)
        return Episodes(observation, action, *(self._shared(part) for part in batch[2:]))

    # Acting.

    def observe(self, observation: Tensor, memory: Tensor) -> State:
        return super().observe(observation.unflatten(1, (self.vehicles, -1)).flatten(0, 1), self._shared(memory))

    def remember(self, state: State) -> Tensor:
        return kalman.pack(self._one(state.memory.belief))

    def level_at(self, memory: Memory) -> Callable[[Tensor, Tensor], Tensor]:
        return partial(self.reward.beside, memory.teammates)

    def chart(self, state: State, gamma: float) -> Chart:
        """Vehicles that start together would all make for one gap.

        So at first each plans as if the others had spread out over the users, and later with them where they are.
        """
        seen, (belief, _, sky, *_) = self.layout.vehicle(state.observation), state.memory
        centres = spread_out(self._teams(seen.position), self._one(seen.users), self._one(seen.present))
        early = (-(belief.time * self.radio.pace / SPREADING).square()).exp()
        spread = torch.cat([seen.position.lerp(centres.flatten(0, 1), early), seen.own[:, 2:]], -1)
        mates = self._teammates(
            self.radio.expected(self.radio.sight(seen._replace(own=spread), belief.time), sky.now), seen.signals
        )
        return self.outlook.chart(seen, state.memory, partial(self.reward.beside, mates), gamma)

    def _teammates(self, signals: Tensor, measured: Tensor) -> Teammates:
        """From the expected signals. A vehicle that has measured none is taken to have ended its flight."""
        signals = signals.masked_fill(measured.isnan().all(-1, keepdim=True), -1e4)
        return each(lambda part: part.flatten(0, 1), self.reward.teammates(self._teams(signals)))

    def _read(self, belief: Belief, sight: Sight, signals: Tensor) -> Memory:
        belief = self._one(belief)
        for vehicle in range(self.vehicles):
            belief = self.radio.read(belief, self._one(sight, vehicle), self._one(signals, vehicle))
        posterior = kalman.posterior(belief, self.radio.statistics)
        sky, chances = self._shared(self.radio.forecast(belief.time, posterior)), self._shared(posterior.chances)
        expected = self.radio.expected(sight, sky.now)
        mates = self._teammates(expected, signals)
        return Memory(self._shared(belief), chances, sky, self.reward.beside(mates, expected, sight.present), mates)

    # Imagining.

    def start(self, batch: Episodes, generator: torch.Generator) -> State:
        """`imagination.starts` counts vehicles, so a dream costs the same with any number of them."""
        teams = -(-len(batch.age) // self.vehicles)
        return super().start(self._apart(each(lambda part: part[:teams, :1], batch)), generator)

    def _for_teams(self, draw: Callable[[int], AnyRecord], rows: int) -> AnyRecord:
        return self._shared(draw(rows // self.vehicles))

    def _renewed(self, sky: DrawnSky, generator: torch.Generator) -> DrawnSky:
        return self._shared(self.radio.renewed(self._one(sky), generator))

    def _earned(
        self, memory: Memory, signals: Tensor, present: Tensor, cost: Tensor, spacing: int
    ) -> tuple[Memory, Tensor]:
        """A vehicle is credited with what its own move makes of the team's reward, had the others stayed."""

        def together(rows: Tensor) -> Tensor:
            return rows.unflatten(0, (-1, self.vehicles, spacing)).movedim(1, 2).flatten(0, 1)

        def apart(teams: Tensor) -> Tensor:
            return teams.unflatten(0, (-1, spacing)).movedim(2, 1).flatten(0, 2)

        mates = each(apart, self.reward.teammates(together(signals)))
        own, team = (self.reward.beside(others, signals, present) for others in (memory.teammates, mates))
        costs = apart(together(cost).sum(1, keepdim=True).expand(-1, self.vehicles))
        return memory._replace(level=own, teammates=mates, others=team + costs - own - cost), team + costs

    # Learning.

    def encode(self, batch: Episodes) -> tuple[State, State]:
        return super().encode(self._apart(batch))

    def recall(self, batch: Episodes, gamma: float) -> Transitions:
        return super().recall(self._apart(batch), gamma)

    def errors(self, batch: Episodes, steps: int) -> Errors:
        return super().errors(self._apart(batch), steps)

    def subsample(self, batch: Episodes, generator: torch.Generator) -> Episodes:
        """A vehicle's load is of all the users."""
        return batch

    def absorb(self, batch: Episodes) -> None:
        super().absorb(self._apart(batch))

    def solve(self, batch: Episodes) -> None:
        super().solve(self._apart(batch))

    def _fit_reward(self, batch: Episodes, after: Vehicle, moves: Tensor) -> None:
        last = each(lambda part: part[:, -1], after)
        signals, heard, moves = map(self._teams, (self.radio.denoised(last), last.heard, moves[:, -1]))
        present, run = self._one(last.present).float(), self._one(batch)
        if (telling := heard.any(-1).all(1) & (run.terminated[:, -1] == 0)).any():
            steps = signals, present, moves, run.reward[:, -1], run.episode[:, -1]
            self.reward.fit(*(part[telling] for part in steps))

    def loss(self, batch: Episodes, generator: torch.Generator) -> Tensor:
        """Each run's sky as one of its vehicles met it."""
        runs = torch.arange(len(batch.age), device=batch.age.device)
        chosen = self.vehicles * runs + (self.vehicles * uniform(generator, runs, len(runs))).long()
        return super().loss(
            super().subsample(each(lambda part: part[chosen], self._apart(batch)), generator), generator
        )

    def select(self, batch: Episodes, steps: int, generator: torch.Generator) -> None:
        super().select(super().subsample(self._apart(batch), generator), steps, generator)
