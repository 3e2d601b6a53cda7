"""All settings of a run, and the rules among them."""

from math import inf
from operator import attrgetter
from pathlib import Path
from typing import Literal, Self

from pydantic import JsonValue, model_validator

from wd_lightning.config.agent import Exploration, Imagination, ModelSettings, Planner, Q, Unit
from wd_lightning.config.fields import Count, Natural, Positive, Section, setting
from wd_lightning.config.logs import Logs
from wd_lightning.config.mission import MissionSettings
from wd_lightning.config.scenario import Scenario
from wd_lightning.config.sources import DATA_FILES, Tree
from wd_lightning.config.trace import TraceSettings
from wd_lightning.files import digest, matching
from wd_lightning.shapefiles import with_sidecars

UAV_ID = "wd_lightning/WeatherAwareUAV-v0"
FIXED_ID = "wd_lightning/WeatherAwareUAVFixed-v0"
MODEL_PLUGINS = ("model.plugin", "model.terms")
MAX_IMAGINED = 65_536
MAX_SCORED_STEPS = 2_000_000
"""The steps that one validation or evaluation holds for each policy. The simulator's episodes must all fit."""
MAX_SCORED_EPISODES = 1_000_000
"""Of one evaluation in any other environment, where the episodes that do not fit leave only their returns."""


class Env(Section):
    id: str = setting(UAV_ID, "a Gymnasium id, or module:id to import a module first")
    kwargs: dict[str, JsonValue] = setting({}, "keyword arguments of your environment")
    count: Count = setting(1, "environments stepped side by side", le=256)

    @property
    def uav(self) -> bool:
        """Whether it is our simulator."""
        return self.id in (UAV_ID, FIXED_ID)


class ReplaySettings(Section):
    capacity: Count = setting(16_000, "real transitions kept")
    learning_starts: Count = setting(64, "real steps before the first update")
    cutoff_episodes: Count | None = setting(None, "keep no transitions after this episode, and go on learning")


class Loop(Section):
    round_steps: Count = setting(100, "real steps flown between rounds of updates", le=10_000)
    unit: Unit = setting("steps", "what model.every and q.target_every count")


class ValidationSettings(Section):
    every_episodes: Natural = setting(5, "training episodes between validations; 0: none by episodes")
    every_steps: Natural = setting(0, "real steps between validations; 0: none by steps")
    episodes: Natural = setting(20, "greedy episodes in a validation; 0 turns validation off", le=10_000)
    max_steps: Count = setting(10_000, "where an episode of your environment counts as endless, and scoring cuts it")


class Logging(Section):
    every_steps: Count = setting(100, "real steps between TensorBoard's losses and rates")
    images: bool = setting(True, "draw the flight and the predicted reward at some validations")
    progress: bool = setting(True, "show a progress bar")
    checkpoint_s: Positive = setting(20.0, "seconds between writes of last.ckpt")


class Trainer(Section):
    accelerator: Literal["cpu", "gpu", "cuda", "mps", "auto"] = setting("cpu", "Lightning's accelerator")
    devices: Count | tuple[Natural, ...] = setting(1, "1, or a list of one device's index")
    precision: Literal["32-true", "bf16-mixed", "16-mixed"] = setting("32-true", "Lightning's precision")
    threads: Count = setting(1, "torch's CPU threads; the networks are too small to gain from more", le=256)

    @model_validator(mode="after")
    def _one_device(self) -> Self:
        if (self.devices if isinstance(self.devices, int) else len(self.devices)) != 1:
            raise ValueError(
                "devices must be one: a run has a single replay and stream of real episodes, which several "
                "processes would split and not save. Run seeds in parallel with `compare --workers`"
            )
        return self


class Settings(Section):
    """All that decides a run. Each dotted flag is the path to one of its fields."""

    seed: Natural = setting(0, "fixes the whole run", lt=2**63)
    episodes: Count | None = setting(20, "the run's total of real episodes, those before a resume included")
    steps: Count | None = setting(None, "the run's total of real steps; it ends at whichever comes first")
    init_from: str | None = setting(None, "start a new run from this checkpoint's weights")
    env: Env = Env()
    scenario: Scenario = Scenario()
    logs: Logs = Logs()
    mission: MissionSettings = MissionSettings()
    trace: TraceSettings = TraceSettings()
    q: Q = Q()
    model: ModelSettings = ModelSettings()
    imagination: Imagination = Imagination()
    planner: Planner = Planner()
    exploration: Exploration = Exploration()
    replay: ReplaySettings = ReplaySettings()
    loop: Loop = Loop()
    validation: ValidationSettings = ValidationSettings()
    logging: Logging = Logging()
    trainer: Trainer = Trainer()

    @property
    def uav(self) -> bool:
        """Whether the environment is our simulator."""
        return self.env.uav

    @property
    def longest_episode(self) -> int:
        """In steps. In an environment of the user's, it is where scoring cuts an episode."""
        return self.scenario.steps if self.uav else self.validation.max_steps

    @property
    def uses_model(self) -> bool:
        """Whether the world model imagines or plans."""
        return self.imagination.share > 0 or self.planner.kind != "none"

    @property
    def uses_trust(self) -> bool:
        """Whether the trust in the model gates its use, or paces the target network."""
        gated = self.uses_model and (self.imagination.gated or self.planner.least_trust > 0)
        return gated or self.q.untrusted_pace < 1

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.episodes is None and self.steps is None:
            raise ValueError("episodes and steps are both null: the run would never end")
        if self.model.kind == "none" and (self.uses_model or self.uses_trust):
            raise ValueError("model.kind none needs imagination.share 0, planner.kind none and q.untrusted_pace 1")
        if self.q.gamma == 1 and self.uav and not (self.scenario.flight.timed or self.scenario.connected):
            raise ValueError("q.gamma 1 is for tasks that end, and this scenario's flights are only cut off in time")
        if self.scenario.fleet.count > 1 and (not self.model.keeps_map or self.logs.files):
            raise ValueError("scenario.fleet.count: a fleet needs model.kind belief, and cannot learn from logs")
        if self.logs.files and (not self.model.keeps_map or self.env != Env()):
            raise ValueError("logs take the place of the environment: they need model.kind belief, and no env settings")
        if self.planner.kind == "value_iteration" and not self.model.keeps_map:
            raise ValueError(
                "planner.kind value_iteration needs a map, which only model.kind belief has; use lookahead"
            )
        if self.scenario.sensors.dropout and not self.model.keeps_map:
            raise ValueError(
                f"scenario.sensors.dropout makes gains NaN, which model.kind {self.model.kind} cannot take"
            )
        if not self.uav and self.env.id.startswith("wd_lightning/"):
            raise ValueError(f"env.id {self.env.id} should be {UAV_ID} or {FIXED_ID}")
        if self.uav and self.env.kwargs:
            raise ValueError("env.kwargs is for your own environments; the UAV's settings are under scenario")
        # An environment of the user's may declare an objective, which reads these.
        of_objective = self.scenario.reward.model_dump(include={"plugin", "coverage_mbps", "update_mbit"})
        if not self.uav and self.scenario != Scenario.model_validate({"reward": of_objective}):
            raise ValueError(f"scenario settings are the UAV's and would not apply to {self.env.id}")
        if self.replay.capacity < self.loop.round_steps + self.env.count - 1:
            raise ValueError("replay.capacity must hold a round: loop.round_steps + env.count − 1 transitions")
        if (size := self.imagination.starts * self.imagination.horizon) > MAX_IMAGINED:
            raise ValueError(f"imagination.starts × horizon is {size:,}; the limit is {MAX_IMAGINED:,}")
        return self

    def spent(self, episodes: int, steps: int) -> bool:
        """Whether a run that has come this far has used its budget."""
        return episodes >= (self.episodes or inf) or steps >= (self.steps or inf)

    def tree(self) -> Tree:
        """As nested dicts of plain values, which config.yaml and a checkpoint hold."""
        return self.model_dump(mode="json")

    def _given(self, *names: str) -> dict[str, str]:
        return {name: value for name in names if (value := attrgetter(name)(self))}

    def agent_imports(self) -> dict[str, str]:
        """The settings that name a plug-in which is part of the trained agent, each as it would be typed."""
        modules = self._given("model.plugin", "scenario.reward.plugin")
        if self.model.keeps_map and any(":" in name for name in self.model.terms):
            modules["model.terms"] = ",".join(self.model.terms)
        return modules

    def imports(self) -> dict[str, str]:
        """The settings that make Python import a module, each as it would be typed."""
        modules = self._given("scenario.weather.plugin", "scenario.channel.plugin") | self.agent_imports()
        return modules | (self._given("env.id") if ":" in self.env.id else {})

    def data_files(self) -> dict[str, list[Path]]:
        """By the name of their setting."""
        files = {name: with_sidecars(matching(given, name)) for name, given in self._given(*DATA_FILES).items()}
        if "logs.files" in files:  # the other end's position often lies in the same folder
            others = files.get("scenario.users.file", ())
            files["logs.files"] = [path for path in dict.fromkeys(files["logs.files"]) if path not in others]
        return files

    def digests(self) -> dict[str, str]:
        """The SHA-256 of the data files, by the name of their setting."""
        return {name: digest(paths) for name, paths in self.data_files().items()}
