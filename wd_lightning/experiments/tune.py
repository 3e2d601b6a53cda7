"""Searching settings with Optuna, on validation episodes alone.

A trial trains in stages, each a resume of the last, and may be pruned between them. Trials are proposed
a batch at a time and judged in order, so the search does not depend on which worker ends first.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Source, Tree, dump_yaml
from wd_lightning.errors import UserError, import_extra
from wd_lightning.experiments.arms import QUIET
from wd_lightning.experiments.executors import DIED, Executor, executor
from wd_lightning.experiments.job_spec import Job
from wd_lightning.experiments.jobs import check_job, read_result
from wd_lightning.experiments.pinning import check_pin, identity, pin
from wd_lightning.experiments.space import Space
from wd_lightning.files import LAST, hold, write_atomically
from wd_lightning.inputs import input_files
from wd_lightning.outputs import adopt, growing_outputs, has_record, write_outputs
from wd_lightning.training.new_run import new_settings

STAGES = 3
SEED = 1000
"""Apart from the seeds that `compare` reports, which count from 0."""
STATES = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
STUDY, TRIALS, BEST = "study.log", "trials.csv", "best.yaml"
STUDY_GROUP, RESULTS_GROUP = "tune study", "tune"


@dataclass(frozen=True)
class Tuned:
    """What `tune` returns: the best trial's settings, its validation return, and the count of trials in each state."""

    best: Tree
    score: float
    states: dict[str, int]


def tune(
    configs: Sequence[Source],
    space_file: Path,
    out: Path,
    trials: int,
    batch: int = 4,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Tuned:
    """Search for the settings with the best validation return, and write trials.csv and best.yaml.

    Args:
        configs: The presets, files and mappings that every trial starts from.
        space_file: The YAML search space; see `Space`.
        out: The search's folder. A search that it already holds is continued.
        trials: How many trials to reach, earlier ones included.
        batch: How many trials are proposed at a time.
        workers: How many local processes to use. The default is one for each core.
        scheduler: The address of a Dask scheduler to run on instead.
    """
    base = [{"seed": SEED}, *configs, QUIET]
    settings, space = new_settings(base), Space(space_file, base)
    if not settings.validation.episodes:
        raise UserError("validation.episodes: trials are scored on them, so there must be some")
    optuna = import_extra("optuna", "tune")
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    inputs = [space_file, *input_files(base)]
    pinned = identity(settings) | {"seed": settings.seed, "space": space.tree}
    with executor(workers, scheduler) as pool, hold(out), ExitStack() as stack:
        if has_record(out, STUDY_GROUP) and _is_journal(out / STUDY):  # Optuna's own tools may have added to it
            adopt(out, [STUDY], STUDY_GROUP)
        check_pin(out, pinned, inputs, {STUDY_GROUP: [STUDY], RESULTS_GROUP: [TRIALS, BEST]})
        for number in range(trials):
            if not (_folder(out, number) / LAST).is_file():  # those that have begun may have ended too
                check_job(Job(_folder(out, number), settings), inputs)
        pin(out, pinned)
        stack.enter_context(growing_outputs(out, [STUDY], STUDY_GROUP, inputs))
        storage = _storage(optuna, out / STUDY)
        pruner = optuna.pruners.MedianPruner(n_startup_trials=3)
        study = optuna.create_study(
            storage=storage, pruner=pruner, study_name="tune", direction="maximize", load_if_exists=True
        )
        id_of = partial(storage.get_trial_id_from_study_id_trial_number, storage.get_study_id_from_name("tune"))
        while True:
            known = study.trials
            study.sampler = optuna.samplers.TPESampler(seed=len(known), n_startup_trials=8, constant_liar=True)
            running = [optuna.Trial(study, id_of(t.number)) for t in known if not t.state.is_finished()]
            if not running:
                running = [study.ask() for _ in range(min(batch, trials - len(known)))]
            if not running:
                break
            for trial in running:
                check_job(Job(_folder(out, trial.number), settings), inputs)
                trial.set_user_attr("settings", space.propose(trial))
            _run_batch(study, running, base, pool, out)
        table = {TRIALS: _table(study.trials)}
        states = Counter(STATES[trial.state.name] for trial in study.trials)
        if not states["complete"]:
            write_outputs(out, table, RESULTS_GROUP, inputs)
            raise UserError("no trial ran to its end; the messages above say why")
        best = study.best_trial.user_attrs["settings"]
        chosen = new_settings([*configs, best]).tree()
        config = dump_yaml({name: value for name, value in chosen.items() if name != "seed"})
        write_outputs(out, table | {BEST: config.encode()}, RESULTS_GROUP, inputs)
    return Tuned(best, study.best_value, dict(states))


def _folder(out: Path, trial: int) -> Path:
    return out / f"trial-{trial}"


class _Held:
    """A lock for Optuna that does nothing, since the search has locked its folder already.

    Optuna's own lock is a link, which a kill leaves and Windows refuses.
    """

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def _is_journal(path: Path) -> bool:
    """Return whether a file holds Optuna's records and nothing else. The last may be cut short."""
    opening = b'{"op_code"'
    return path.is_file() and all(opening.startswith(line[: len(opening)]) for line in path.read_bytes().splitlines())


def _storage(optuna: Any, path: Path) -> Any:
    if path.exists():  # a kill may have torn the last line, and a backup may be a hard link that appending would change
        log = path.read_bytes()
        write_atomically(path, log[: log.rfind(b"\n") + 1])
    return optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(path), _Held()))


def _table(trials: Sequence[Any]) -> bytes:
    import pandas as pd

    rows = [
        {"trial": t.number, "state": STATES[t.state.name], "return": t.value, **t.user_attrs["settings"]}
        for t in trials
    ]
    return pd.DataFrame(rows).to_csv(index=False).encode()


def _until(settings: Settings, stage: int) -> Settings:
    """Return the settings with their budget cut to `stage` of the `STAGES` equal parts, rounded up."""
    budgets = {name: getattr(settings, name) for name in ("episodes", "steps")}
    return settings.model_copy(update={name: total and -(-total * stage // STAGES) for name, total in budgets.items()})


def _run_batch(study: Any, running: list[Any], base: Sequence[Source], pool: Executor, out: Path) -> None:
    """Train the `running` trials stage by stage, and tell the study of each that fails, is pruned or ends."""
    state = import_extra("optuna", "tune").trial.TrialState
    for stage in range(1, STAGES + 1):
        jobs, failures = {}, {}
        for trial in (t for t in running if stage > t.user_attrs.get("stage", 0)):
            try:
                settings = _until(new_settings([*base, trial.user_attrs["settings"]]), stage)
                jobs[trial] = Job(_folder(out, trial.number), settings, evaluated=False)
            except UserError as error:  # settings that are each valid can clash
                failures[trial] = str(error)
        ended = {job.folder: failure for job, failure in pool.run(list(jobs.values()))}
        if DIED in ended.values():
            raise UserError(f"a trial stopped short: {DIED}")
        failures |= {trial: failure for trial, job in jobs.items() if (failure := ended[job.folder])}
        for trial in [t for t in running if t in jobs or t in failures]:
            if trial in failures:
                study.tell(trial, state=state.FAIL)
                news = f"failed: {failures[trial]}"
            else:
                result = read_result(jobs[trial].folder) or {}
                for message in result["warnings"]:
                    warnings.warn(message, stacklevel=1)
                score = (result["best"] or result["validation"][-1])["return"]  # of the policy that its folder gives
                trial.report(score, stage)
                if stage < STAGES and not trial.should_prune():
                    trial.set_user_attr("stage", stage)
                    continue
                if stage == STAGES:
                    study.tell(trial, score)
                    news = f"return {score:.2f}"
                else:
                    study.tell(trial, None, state.PRUNED)
                    news = f"pruned at return {score:.2f}"
            running.remove(trial)
            print(f"trial {trial.number}: {news}", file=sys.stderr)
