"""Scoring the greedy policy on the run's validation episodes. It touches nothing that training uses."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from lightning.pytorch import Trainer

from wd_lightning.checkpoint.history import Row
from wd_lightning.config.run import Settings
from wd_lightning.environments import Factory, Stream, episode_seeds
from wd_lightning.evaluation.info import over_episodes
from wd_lightning.evaluation.policy_names import AGENT
from wd_lightning.evaluation.scorer import Scorer
from wd_lightning.evaluation.scores import gap_closed
from wd_lightning.training.callbacks.base import RoundCallback
from wd_lightning.training.callbacks.board import Board

COLUMNS = ("episode", "env_steps", "return", "gap_closed")
PICTURED = {8**power for power in range(8)}
"""Drawing takes longer than validating, so only these validations are drawn, and the last."""


class Validation(RoundCallback):
    def __init__(
        self, settings: Settings, make_env: Factory, board: Board, stop_if: Callable[[Row], bool] | None
    ) -> None:
        self.settings, self.make_env, self.board, self.stop_if = settings, make_env, board, stop_if
        self.rows: list[Row] = []
        self.steps: int | None = 0
        """The real steps that all validations have spent. None in a run that version 0.2 validated."""
        self.returns: list[float] | None = None
        """Each episode's, if the round that has just ended was validated."""

    @cached_property
    def scorer(self) -> Scorer:
        seeds = episode_seeds(self.settings.seed, Stream.VALIDATION, self.settings.validation.episodes)
        return Scorer(self.settings, self.make_env, seeds)

    def on_train_batch_end(self, trainer: Trainer, dyna: Any, *_: Any) -> None:
        actor, schedule = dyna.actor, self.settings.validation
        self.returns = None
        last = self.rows[-1] if self.rows else {"episode": 0, "env_steps": 0}
        clocks = (
            (schedule.every_episodes, actor.episodes, last["episode"]),
            (schedule.every_steps, actor.steps, last["env_steps"]),
        )
        due = actor.spent or any(every and now // every > then // every for every, now, then in clocks)
        if actor.spent and self.settings.logs.files and self.settings.logging.images:
            self._draw_map(dyna)
        if not (due and schedule.episodes and actor.steps > last["env_steps"]):
            return
        drawn = self.settings.logging.images and (actor.spent or len(self.rows) + 1 in PICTURED)
        results = self.scorer.score({AGENT: dyna.policy}, forecast=drawn)
        returns, best = results.returns(), results.optimum
        gap = gap_closed(returns[AGENT], returns[results.floor], best)[0] if best is not None else None
        row = dict(zip(COLUMNS, (actor.episodes, actor.steps, float(returns[AGENT].mean()), gap), strict=True))
        self.rows.append(row)
        self.returns = returns[AGENT].tolist()
        if self.steps is not None:  # the record of millions of steps has only the first episodes, which stand for all
            self.steps += round(float(results.records[AGENT].live.sum(axis=0).mean()) * schedule.episodes)
        self.board.scalars({"validation/return": row["return"], "validation/gap_closed": gap}, actor.steps)
        measures: dict[str, float | None] = {
            key: float(values.mean()) for key, values in results.measures(AGENT).items()
        }
        for key, summaries in over_episodes(results.info.get(AGENT, {})).items():
            measures |= {f"info/{key}_{kind}": value for kind, value in summaries.items()}
        self.board.scalars({f"validation/{key}": value for key, value in measures.items()}, actor.steps)
        if drawn:
            from wd_lightning.reports.evaluation.dream import dream_still
            from wd_lightning.reports.evaluation.flight_figures import episode_figures
            from wd_lightning.reports.evaluation.own_figures import learned_map
            from wd_lightning.reports.evaluation.scene import Scene

            figures = episode_figures(results) | {"dream": dream_still(Scene(results)) if results.simulated else None}
            if learned := learned_map(results):
                figures["learned_map"] = learned.figure()
            for name, figure in figures.items():
                if figure:
                    self._show(f"validation/{name}", figure, actor.steps)
        if self.stop_if and self.stop_if(row):
            trainer.should_stop = True

    def _draw_map(self, dyna: Any) -> None:
        """Logs give no flights to score, so the map is shown in their place."""
        from wd_lightning.field.radio_map.site_model import SiteModel
        from wd_lightning.reports.site.figures import learned_map

        policy = dyna.policy.copy(dyna.policy.task, self.settings)
        figure = learned_map(SiteModel(policy.radio_map, dyna.actor.site, self.settings))
        self._show("world_model/radio_map", figure, dyna.actor.steps)

    def _show(self, tag: str, figure: Any, step: int) -> None:
        from wd_lightning.reports.style import pixels

        self.board.image(tag, pixels(figure, dpi=130), step)

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "steps": self.steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]
        self.steps = state_dict.get("steps", None if self.rows else 0)
