"""The agent as a policy: observations and memory in, actions and memory out."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wd_lightning.agent.compatibility import require_like
from wd_lightning.agent.exploration import GREEDY, Explorer
from wd_lightning.agent.models.belief.model import BeliefModel
from wd_lightning.agent.models.belief.radio_map import RadioMap
from wd_lightning.agent.models.dynamics import Recurrent
from wd_lightning.agent.planners import plan
from wd_lightning.agent.q_learner import QLearner
from wd_lightning.agent.raw import flat_batch
from wd_lightning.agent.records import State
from wd_lightning.agent.task import Task
from wd_lightning.agent.world_model import WorldModel
from wd_lightning.config.run import Settings
from wd_lightning.errors import UserError
from wd_lightning.structure import Structure

AREA_MARGIN = 0.2
"""Users may stand this share further out than in training, before the area is taken to be a larger one."""

REMEMBERED_AT_ONCE = 2_000_000
"""`predict` takes a batch in parts whose memories hold about so many values."""


class Policy:
    """The one policy that trains, is scored, is loaded and is exported."""

    def __init__(self, task: Task, settings: Settings) -> None:
        self.task, self.settings = task, settings
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(settings.seed)
            self.world_model = WorldModel(task, settings)
            self.model = self.world_model.model
            self.q_learner = QLearner(self.model.feature_shape, task, settings.q)
        self._require_usable_settings()
        self.area_known = False
        """Whether it was told the area in which it flies. Until then `predict` guesses that from the users' places."""
        self.elsewhere: dict[Structure | None, Policy] = {}
        """Its copies for other areas and fleets."""
        self.generator = np.random.default_rng(settings.seed)

    def _require_usable_settings(self) -> None:
        settings = self.settings
        tries_each_action = settings.planner.kind in ("lookahead", "shooting") or settings.imagination.all_actions
        if self.task.vehicles > 1 and tries_each_action:
            raise UserError("a fleet takes planner.kind value_iteration or none, and not imagination.all_actions")
        if settings.q.gamma == 1 and isinstance(self.model, BeliefModel) and not self._may_plan_to_the_end():
            raise UserError(
                "q.gamma 1: the default agent's Q corrects a plan over the next few steps, and needs a discount. It "
                "plans to the end, with none, where a goal or users' values are declared. Or use --config general"
            )

    def _may_plan_to_the_end(self) -> bool:
        structure, planner = self.task.structure, self.settings.planner
        whole = structure and (structure.goal or (structure.user_values and planner.flights))
        return bool(whole) and planner.kind == "value_iteration"

    def modules(self) -> nn.ModuleDict:
        """Both learners, under the names that they have in a checkpoint."""
        return nn.ModuleDict({"q_learner": self.q_learner, "world_model": self.world_model})

    @property
    def radio_map(self) -> RadioMap | None:
        """The world model's map of the gains, if it keeps one."""
        return RadioMap(self.model) if isinstance(self.model, BeliefModel) else None

    def to(self, device: torch.device) -> None:
        """Move both learners, in place."""
        for module in self.modules().values():  # only a LightningModule's own `to` updates its `device`
            module.to(device)
        self.world_model.refresh()

    def copy(self, task: Task, settings: Settings) -> "Policy":
        """The same weights, on the CPU."""
        with torch.inference_mode(False):
            policy = Policy(task, settings)
            policy.modules().load_state_dict(self.modules().state_dict())
        return policy

    def require_able_in(self, task: Task) -> None:
        """Refuse an environment's task that it cannot act in."""
        require_like(self.task, task, self.model.any_users, any_town=bool(self.radio_map))

    def in_area_of(self, task: Task) -> "Policy":
        """The same weights over the task's area and buildings, and with its number of vehicles, if the model allows."""
        if not (isinstance(self.model, BeliefModel) and task.structure):
            return self
        moved = self.task.in_place_of(task.structure).with_vehicles(task.vehicles)
        if moved.structure == self.task.structure:
            return self
        if moved.structure not in self.elsewhere:
            _warn_of_other_unit(self.task.structure, task.structure)
            self.elsewhere[moved.structure] = policy = self.copy(moved, self.settings)
            with torch.inference_mode(False):
                if isinstance(policy.model, BeliefModel) and not task.structure.has_map_of(self.task.structure):
                    policy.model.forget_site()
                policy.to(self.world_model.device)
        return self.elsewhere[moved.structure]

    def _covering(self, observations: np.ndarray) -> "Policy":
        """Unless it was told the area, `predict` widens it where users stand much further out than in training."""
        if self.area_known or not (isinstance(self.model, BeliefModel) and (structure := self.task.structure)):
            return self
        if structure.buildings is not None:  # a map says what the area is
            return self
        observations = self.task.rows(observations)
        columns, low = structure.columns_of(observations.shape[1]), np.array(structure.low[:2])
        points = np.hstack([observations[:, columns.position], observations[:, columns.users]]).reshape(-1, 2)
        side = np.array(structure.high[:2]) - low
        extent = np.nanmax((points - low) / side) / float(self.model.crowd_extent)
        if extent < 1 + AREA_MARGIN:
            return self
        sides = np.ceil(2 * extent - 0.1) / 2
        return self.in_area_of(self.task.in_area(low.tolist(), (low + sides * side).tolist()))

    @property
    def plans(self) -> bool:
        """A plan is only as good as the model, so one that has lost trust leaves the choice to Q."""
        planner = self.settings.planner
        return planner.kind != "none" and (
            not planner.least_trust or self.world_model.trust.value >= planner.least_trust
        )

    @property
    def routed(self) -> bool:
        """Whether the plan runs all the way to a goal."""
        goal = self.model.goal if isinstance(self.model, BeliefModel) else None
        return goal is not None and goal.plans_route and self.plans and self.settings.planner.kind == "value_iteration"

    @property
    def tours(self) -> bool:
        """Whether it plans whole flights from user to user, as it does where the reward has a state."""
        planner, can = self.settings.planner, isinstance(self.model, BeliefModel) and self.model.tours is not None
        return can and self.plans and planner.kind == "value_iteration" and planner.flights > 0

    @property
    def uses_q(self) -> bool:
        """A plan to the episode's end leaves Q nothing to add, and Q is then not trained either."""
        return not (self.routed or self.tours)

    def decide(self, state: State, planned: bool, allowed: Tensor | None = None) -> Tensor:
        """(decisions,): the best of the `allowed` actions, (decisions, actions), or of those that the model allows."""
        return self.choose(state, planned, allowed)[0]

    def choose(
        self, state: State, planned: bool, allowed: Tensor | None = None, learning: bool = False
    ) -> tuple[Tensor, State]:
        """What `decide` gives, and the state to be remembered, which holds any plan that the actions belong to."""
        model, planner = self.model, self.settings.planner
        allowed = model.allowed(state) if allowed is None else allowed
        if not planned:
            return self.q_learner.greedy(model.features(state), allowed)[:, 0], state
        if self.routed:
            assert isinstance(model, BeliefModel) and allowed is not None
            return model.route(state, allowed, learning), state
        if self.tours:
            assert isinstance(model, BeliefModel) and allowed is not None
            return model.tour(state, allowed, planner.flights)
        return plan(model, self.q_learner, state, planner, allowed), state

    def observe(self, observations: np.ndarray, memory: Tensor) -> State:
        """The model's state, from flat observations, (n, values), and the memory, (n, memory_size)."""
        if not self.model.takes_missing and np.count_nonzero(np.isnan(observations)):
            kind = self.settings.model.kind
            raise UserError(f"an observation has NaN for a missing gain or user, which model.kind {kind} cannot take")
        return self.model.observe(torch.from_numpy(observations).to(memory.device), memory)

    def act(
        self, observations: np.ndarray, memory: Tensor, forced: Sequence[int] = (GREEDY,), learning: bool = False
    ) -> tuple[np.ndarray, State]:
        """Choose actions in the agent's own form. Call it without gradients.

        Args:
            observations: (n, values), flat.
            memory: (n, memory_size), from the step before.
            forced: (n × vehicles,), a choice in place of each greedy one, or `GREEDY`.
            learning: whether the flight is one of training, in which a flight to a goal also surveys.

        Returns:
            The actions: (n,), or (n, vehicles) for a fleet, or (n, action_size) with controls. And the states that they
            were chosen in.
        """
        state, actions = self.observe(observations, memory), np.array(forced)
        if self.task.controls:  # a choice that is forced still needs its controls
            forbidden = (actions[:, None] != GREEDY) & (actions[:, None] != np.arange(self.task.actions))
            allowed = torch.from_numpy(self.task.allowed(observations) & ~forbidden).to(memory.device)
            return self.decide(state, self.plans, allowed).cpu().numpy(), state
        if learning and self.routed and isinstance(self.model, BeliefModel):
            harmless = self.model.harmless(state).cpu().numpy()
            actions = np.where(harmless[np.arange(len(harmless)), actions], actions, GREEDY)
            forced = actions.tolist()
        if GREEDY in forced:
            chosen, state = self.choose(state, self.plans, learning=learning)
            greedy = chosen.cpu().numpy()
            actions = greedy if max(forced) == GREEDY else np.where(actions == GREEDY, greedy, actions)
        return actions.reshape(len(observations), *self.task.fleet_shape), state

    def memory_size(self, observation_size: int) -> int:
        """With observations of this length. It depends on that only where a term keeps a state for each user."""
        model = self.model
        return model.memory_size_for(observation_size) if isinstance(model, Recurrent) else model.memory_size

    def blank_memory(self, count: int) -> Tensor:
        """(count, memory_size): that of episodes that have not begun."""
        return torch.zeros(count, self.model.memory_size, device=self.world_model.device)

    def _is_memory(self, memory: Tensor) -> bool:
        """Whether it has the size of one, with any number of users."""
        if isinstance(self.model, BeliefModel):
            return self.model.gains.users_in(memory) is not None
        return memory.shape[1] == self.model.memory_size

    def reseat(self, memory: Tensor, earlier: list[int]) -> Tensor:
        """The memory when users have come, gone or changed places: `earlier` is the number that each had, or −1."""
        return self.model.reseat(memory, earlier) if isinstance(self.model, BeliefModel) else memory

    def wait(self, memory: Tensor, steps: int) -> Tensor:
        """The memory after some steps with no observation. A model that cannot tell time begins afresh."""
        return self.model.wait(memory, steps) if isinstance(self.model, Recurrent) else torch.zeros_like(memory)

    @torch.inference_mode()
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
        action_masks: Any = None,
    ) -> tuple[Any, np.ndarray]:
        """Stable-Baselines3's `predict`, for one raw observation or a batch.

        `state` is the whole memory: pass back the one returned. It is cleared where `episode_start` is
        true. Unless `deterministic`, actions are random as often as at the end of training. `action_masks` is
        `info["action_mask"]`, for an agent that was trained with it.
        """
        policy, observations, batched = self.fitted_to(observation, action_masks)
        memory = policy._memory_from(state, episode_start, observations)
        exploration = self.settings.exploration.model_copy(update={"hold_steps": 1})
        explorer = None if deterministic else Explorer(policy.task, len(memory), exploration, self.generator)
        forced = explorer.draw(observations, exploration.floor) if explorer else None
        actions, state = policy._act_in_parts(observations, memory, forced)
        actions = explorer.vary(actions) if explorer else actions
        return self.task.decode(actions if batched else actions[0]), state

    def _act_in_parts(
        self, observations: np.ndarray, memory: Tensor, forced: list[int] | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The actions and the next memory, for a batch of any size. A part at a time stays in the CPU's cache."""
        size, vehicles = max(1, REMEMBERED_AT_ONCE // max(1, memory.shape[1])), self.task.vehicles
        actions, states = [], np.empty((len(memory), self.memory_size(observations.shape[1])), np.float32)
        for first in range(0, len(memory), size):
            rows = slice(first, first + size)
            explored = forced[first * vehicles : (first + size) * vehicles] if forced else (GREEDY,)
            chosen, known = self.act(observations[rows], memory[rows], explored)
            actions.append(chosen)
            states[rows] = self.model.remember(known).cpu().numpy()
        return np.concatenate(actions), states

    def _memory_from(self, state: Any, episode_start: Any, observations: np.ndarray) -> Tensor:
        """(n, memory_size), from what `predict` was given beside flat observations, (n, values)."""
        needed, device = (len(observations), self.memory_size(observations.shape[1])), self.world_model.device
        if state is None:
            return torch.zeros(needed, device=device)
        memory = torch.tensor(state, dtype=torch.float32, device=device)
        if memory.ndim != 2 or len(memory) != len(observations) or not self._is_memory(memory):
            raise UserError(f"state has shape {np.shape(state)}; these observations need {needed}")
        if episode_start is not None:
            memory[np.broadcast_to(episode_start, len(memory)).astype(bool)] = 0
        return memory

    def fitted_to(self, observation: Any, action_masks: Any = None) -> tuple["Policy", np.ndarray, bool]:
        """The policy for raw observations' area and fleet; those as a flat batch; and whether they came as one."""
        policy = self
        if self.task.vehicles > 1 and np.ndim(observation) > 1:
            if (count := np.shape(observation)[-2]) == 1:
                raise UserError("a fleet's policy flies two or more vehicles")
            policy = self.in_area_of(self.task.with_vehicles(count))
            policy.area_known = self.area_known
        observations, batched = flat_batch(policy.task, observation, self.model.any_users)
        if self.task.info_mask:
            allowed = np.broadcast_to(
                1 if action_masks is None else action_masks, (len(observations), self.task.actions)
            )
            observations = np.hstack([observations, allowed], dtype=np.float32)
        elif action_masks is not None:
            raise UserError("action_masks: this agent was trained with none, or reads it from the observation")
        policy.task.require_usable(observations)
        if self.model.takes_missing:
            observations = policy.task.unmarked(observations)
        return policy._covering(observations), observations, batched


def _warn_of_other_unit(trained: Structure | None, flown: Structure) -> None:
    """An area and an altitude that have both grown or shrunk severalfold are likely given in another unit."""
    if not (trained and trained.altitude and flown.altitude):
        return
    ratios = flown.altitude / trained.altitude, (flown.high[0] - flown.low[0]) / (trained.high[0] - trained.low[0])
    if min(ratios) > 3 or max(ratios) < 1 / 3:
        warnings.warn(
            f"the environment's lengths are about {ratios[0]:.2g} times those that the policy learned in, so its moves "
            "and distances will be wrong. Use the unit of training, which in our scenarios is a cell",
            stacklevel=1,
        )
