"""Where a run's real episodes come from."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.config.run import Settings

if TYPE_CHECKING:
    from wd_lightning.field.survey.site import Site

COLUMNS = ("episode", "env_steps", "return", "length", "epsilon")


class RealStep(NamedTuple):
    """One transition, as the replay stores it."""

    observation: np.ndarray
    """(values,)"""
    action: Any
    """A number, a list of one for each vehicle, or the values of a vector."""
    reward: float
    next_observation: np.ndarray
    """The episode's true last observation, where it ends."""
    terminated: bool
    age: int
    """Steps of the episode before this one."""
    episode: int
    done: bool


class EpisodeSource(ABC):
    """Real steps within the run's budget, from environments or from logs. The Dyna loop does not know which."""

    def __init__(self, settings: Settings, task: Task, site: "Site | None") -> None:
        """`task` has the spaces of the steps, and `site` says where on Earth they are flown, if that is known."""
        self.settings, self.task, self.site = settings, task, site
        self.steps = 0
        self.rows: list[tuple[Any, ...]] = []
        """The `COLUMNS` of each finished episode."""

    @property
    def episodes(self) -> int:
        """How many have ended."""
        return len(self.rows)

    @property
    def spent(self) -> bool:
        """Whether the run's budget of episodes or steps is used up."""
        return self.settings.spent(self.episodes, self.steps)

    @property
    def epsilon(self) -> float | None:
        """The share of random actions, where the agent is the one that acts."""
        return None

    def collect(self, policy: Policy, until_step: int) -> list[RealStep]:
        """Go on until the run has taken so many steps, or its budget ends. Returns the steps for the replay."""
        kept: list[RealStep] = []
        while self.steps < until_step and not self.spent:
            kept += self._advance(policy)
        return kept

    @abstractmethod
    def _advance(self, policy: Policy) -> list[RealStep]:
        """Take a step in each episode under way, and `_count` it. Returns those that the replay is to keep."""

    def _count(self, step: RealStep, episode_return: float, epsilon: float | None) -> None:
        self.steps += 1
        if step.done:
            self.rows.append((self.episodes + 1, self.steps, episode_return, step.age + 1, epsilon))

    def prepare(self, policy: Policy) -> None:  # noqa: B027 (a source need not)
        """Give a new policy what is known before the first step."""

    def close(self) -> None:  # noqa: B027
        """Release what the source holds open."""

    def state_dict(self) -> dict[str, Any]:
        return {"steps": self.steps, "rows": self.rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps, self.rows = state["steps"], state["rows"]
