"""Starting or resuming a run, with Lightning's Trainer."""

import itertools
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.plugins import MixedPrecision

from wd_lightning.agent.compatibility import require_like
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.history import Row
from wd_lightning.config.names import in_full
from wd_lightning.config.run import MAX_SCORED_STEPS, Settings
from wd_lightning.config.sources import Source, stack
from wd_lightning.devices import computing, device_of, devices
from wd_lightning.environments import FACTORY_ID, Factory, env_factory, factory_source
from wd_lightning.errors import Interrupted, UserError
from wd_lightning.files import command_line
from wd_lightning.inputs import input_files
from wd_lightning.process import log_level
from wd_lightning.training.best import inherit_best
from wd_lightning.training.callbacks.board import Board
from wd_lightning.training.callbacks.journal import Journal
from wd_lightning.training.callbacks.progress import Progress
from wd_lightning.training.callbacks.saving import SafeIO, Saver
from wd_lightning.training.callbacks.stopping import Stopper
from wd_lightning.training.callbacks.validation import Validation
from wd_lightning.training.dyna import Dyna
from wd_lightning.training.init_from import start_from
from wd_lightning.training.new_run import new_settings
from wd_lightning.training.replay import MAX_BYTES
from wd_lightning.training.resume import resumed_settings
from wd_lightning.training.run_folder import claim

if TYPE_CHECKING:
    from wd_lightning.field.survey.site import Site


@dataclass(frozen=True)
class Run:
    """What `fit` returns."""

    folder: Path
    settings: Settings
    episodes: int
    steps: int
    """Of training, as `episodes` is."""
    validations: list[Row]
    best: Row | None
    """The validation of best.ckpt, which is the policy that the folder gives. None if it gives last.ckpt."""
    site: "Site | None" = None
    validation_steps: int | None = 0
    """The real steps that validation spent. None in a run that version 0.2 validated, which did not count them."""

    @property
    def validation_episodes(self) -> int:
        """The real episodes that validation spent, besides those of training."""
        return len(self.validations) * self.settings.validation.episodes

    def command(self, name: str) -> str:
        """A command line on this run, with the user's modules named again."""
        named = [word for key, module in self.settings.imports().items() for word in (f"--{key}", module)]
        return command_line("python", "-m", "wd_lightning", name, "--ckpt_path", self.folder, *named)


def fit(
    *configs: Source,
    run_dir: str | Path | None = None,
    ckpt_path: str | Path | None = None,
    env: Factory | None = None,
    stop_if: Callable[[Row], bool] | None = None,
    callbacks: Sequence[Callback] = (),
    **overrides: Any,
) -> Run:
    """Train, or resume from `ckpt_path`.

    Args:
        configs: Presets, YAML files or mappings of settings, of which the later ones win.
        run_dir: The run's folder. The default is a new one in checkpoints/, or that of the run which is resumed.
        ckpt_path: A checkpoint, or a run's folder, to resume.
        env: A function that makes your own environment.
        stop_if: It is given each validation's row, and ends the run by returning true.
        callbacks: Lightning's, which are called between rounds and around each update.
        overrides: Settings by their dotted names or the ends of those, which win over the `configs`.
    """
    sources = [*configs, in_full(overrides), factory_source(env)]
    saved = None if ckpt_path is None else Checkpoint(ckpt_path, resuming=True)
    settings = resumed_settings(saved, sources) if saved else new_settings(sources, env)
    device = device_of(settings.trainer)
    source = saved or (Checkpoint(settings.init_from) if settings.init_from else None)
    make_env = env_factory(settings, env, source.task if source else None)
    with ExitStack() as opened:
        opened.enter_context(computing(settings.trainer.threads))
        opened.enter_context(_quiet_libraries())
        dyna = Dyna(settings, make_env, saved.task if saved else None)
        opened.callback(dyna.actor.close)
        if saved:
            require_like(saved.task, dyna.policy.task)
            saved.restore_weights(dyna.policy)  # refuses a damaged file before anything is written
        else:
            _check_sizes(dyna)
            if source:
                start_from(source, dyna.policy, stack(sources))
            dyna.actor.prepare(dyna.policy)
        if settings.validation.episodes and not settings.uav:
            make_env().close()  # one that cannot have a twin is refused now, and not at the first validation
        # A resume does not read the weights that the run began with.
        inputs = input_files([*configs, settings.tree(), {"init_from": None} if saved else {}])
        folder = opened.enter_context(claim(run_dir, _name(configs, settings), saved, settings, inputs))
        inherited = inherit_best(saved, folder) if saved else None
        board = opened.enter_context(closing(Board(folder, saved.steps if saved else None)))
        validation, stopper = Validation(settings, make_env, board, stop_if), Stopper()
        opened.callback(stopper.restore)
        shown = [opened.enter_context(closing(Progress(validation)))] if settings.logging.progress else []
        hooks = [stopper, validation, Journal(folder, board, validation), *shown, *callbacks]
        saver = Saver(folder, board, validation, inherited)
        trainer = _trainer(settings, device, saved, [*hooks, saver])
        # The loader only counts rounds: Lightning would fetch real data one batch ahead of the policy.
        trainer.fit(dyna, itertools.count(), ckpt_path=saved.path.resolve() if saved else None, weights_only=True)
    actor = dyna.actor
    run = Run(folder, settings, actor.episodes, actor.steps, validation.rows, saver.best, actor.site, validation.steps)
    if stopper.signal:
        raise Interrupted(
            f"Stopped and saved at step {run.steps:,}. Resume with:\n  {run.command('fit')}", stopper.signal
        )
    if reason := _why_nothing_was_learned(dyna, saved):
        warnings.warn(reason, stacklevel=2)
    if not settings.logs.files:  # logs have a report of their own, on the gains
        dyna.held_out.judge(dyna.policy, run.steps)
    return run


def _why_nothing_was_learned(dyna: Dyna, saved: Checkpoint | None) -> str | None:
    """Of a run that has ended, and that resumed `saved` if that is given. None if it did learn."""
    settings, steps = dyna.settings, dyna.actor.steps
    if steps < settings.replay.learning_starts:
        return f"nothing was learned: {steps} steps is under replay.learning_starts, {settings.replay.learning_starts}"
    if steps >= settings.loop.round_steps and dyna.policy.uses_q and not dyna.descents["q"].optimizer.state:
        return f"Q was never updated: {steps} steps at q.updates_per_step {settings.q.updates_per_step:g} earn none"
    if not dyna.learned.steps:
        return f"nothing was learned: {steps} steps is under loop.round_steps, {settings.loop.round_steps}"
    if saved and steps == saved.steps:
        return "the run had already spent its budget; raise --episodes or --steps to go on"
    return None


def _trainer(settings: Settings, device: torch.device, saved: Checkpoint | None, callbacks: list[Callback]) -> Trainer:
    precision = settings.trainer.precision
    # A run is one process, also inside a Slurm job, where Lightning would otherwise look for its peers.
    plugins: list[Any] = [SafeIO(saved), LightningEnvironment()]
    if precision != "32-true":
        # Left to itself, Lightning swaps 16-mixed for bf16-mixed on a CPU.
        scaler = torch.amp.GradScaler(device.type) if precision == "16-mixed" else None
        plugins.append(MixedPrecision(precision, device.type, scaler))
        if saved and saved.settings.trainer.precision != precision:
            saved.contents.pop(MixedPrecision.__qualname__, None)
    return Trainer(
        accelerator=settings.trainer.accelerator,
        devices=devices(settings.trainer),
        plugins=plugins,
        callbacks=callbacks,
        max_epochs=-1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def _check_sizes(dyna: Dyna) -> None:
    """Of a new run. One that was begun under other limits may go on."""
    settings = dyna.settings
    if dyna.replay.bytes > MAX_BYTES:
        raise UserError(
            f"replay.capacity: {dyna.replay.capacity:,} transitions take {dyna.replay.bytes / 2**30:,.1f} GiB; "
            f"the limit is {MAX_BYTES / 2**30:g} GiB"
        )
    if settings.uav and settings.validation.episodes * settings.longest_episode > MAX_SCORED_STEPS:
        raise UserError(f"validation.episodes × an episode's steps is over the limit of {MAX_SCORED_STEPS:,}")


def _name(configs: Sequence[Source], settings: Settings) -> str:
    if named := "+".join(Path(config).stem for config in configs if not isinstance(config, Mapping)):
        return named
    if settings.logs.files:
        return "logs"
    if settings.uav:
        return "default"
    return "env" if settings.env.id == FACTORY_ID else settings.env.id


@contextmanager
def _quiet_libraries() -> Iterator[None]:
    """Their notes are about features that a run does not use, and TorchRL's go to standard output."""
    with log_level(logging.WARNING, "lightning.pytorch", "lightning.fabric", "torchrl"), warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", module="lightning")
        yield
