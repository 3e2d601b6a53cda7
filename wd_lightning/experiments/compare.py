"""Arms × seeds: train what is missing, score all on the same episodes, and report."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wd_lightning.errors import UserError
from wd_lightning.evaluation.policy_names import kind_of
from wd_lightning.experiments.arms import Arm
from wd_lightning.experiments.executors import executor
from wd_lightning.experiments.job_spec import Job
from wd_lightning.experiments.jobs import (
    PICTURES,
    RESULT,
    RESULT_GROUP,
    adopt_result,
    check_job,
    has_unrecorded_result,
    read_pictures,
    read_result,
)
from wd_lightning.experiments.pinning import check_pin, identity, pin
from wd_lightning.files import LAST, hold
from wd_lightning.outputs import adopt, check_outputs, has_record, write_outputs
from wd_lightning.reports.words import MEASURES

MAX_RUNS = 10_000
GROUP = "compare"
REPORT = ("table.csv", "seeds.csv", "table.md", "table.tex", "report.html")


@dataclass(frozen=True)
class Comparison:
    """What `compare` returns. `failures` says what went wrong, by the run's name."""

    text: str
    """The tables, as Markdown; empty if no run finished."""
    failures: dict[str, str]


def _jobs(arm: Arm, folder: Path, seeds: int, pictured: bool, **options: Any) -> list[Job]:
    """Make a job for each of an arm's seeds or scorings.

    An external policy has a worker of its own, so that a slow one keeps no other waiting.
    """
    if arm.settings is None:
        shared = arm.sweep and not (isinstance(given := arm.scorings[0].policy, str) and kind_of(given) == "external")
        group = str(arm.sweep.value) if arm.sweep and shared else None
        return [
            Job(folder / f"run-{i}", None, scoring, pictures=pictured and i == 0, group=group, **options)
            for i, scoring in enumerate(arm.scorings)
        ]
    first = arm.settings.seed
    return [
        Job(folder / f"seed-{seed}", arm.settings.model_copy(update={"seed": seed}), pictures=seed == first, **options)
        for seed in range(first, first + seeds)
    ]


def _finished(job: Job) -> bool:
    """Return whether a job's result can be reused.

    A run that the user gave may have changed, and is scored anew. So is one whose result does not say which policy it
    is of, as version 0.2 scored last.ckpt.
    """
    result = read_result(job.folder) if job.settings else None
    return bool(result and result["eval_episodes"] == job.eval_episodes and {"returns", "origin"} <= result.keys())


def _label(arm: str, job: Job) -> str:
    if job.scoring and (isinstance(job.scoring.policy, str) or str(job.scoring.policy) in arm):
        return arm
    return f"{arm}, {job.scoring.policy if job.scoring else job.folder.name}"


def _figure_files(curves: Sequence[str], slugs: Sequence[str]) -> list[str]:
    """Return the names of these curves' files, and of the pictures of the arms with these slugs."""
    files = [f"figures/{curve}.{kind}" for curve in curves for kind in ("png", "pdf")]
    return files + [f"figures/{slug}_{name}" for slug in slugs for name in PICTURES]


def _adopt_unrecorded(out: Path) -> None:
    """Take over a comparison that has no record of its files. Its runs' results show that it is one."""
    folders = [path.parent for path in out.glob(f"runs/*/*/{RESULT}") if has_unrecorded_result(path.parent)]
    if folders and not has_record(out, GROUP) and all((out / name).is_file() for name in REPORT):
        curves = ["training", "validation", "rate_cdf", "sweep", *(f"sweep_{key}" for key in MEASURES)]
        adopt(out, [*REPORT, *_figure_files(curves, [folder.parent.name for folder in folders])], GROUP)
    for folder in folders:
        adopt_result(folder)


def _prepare(arms: Sequence[Arm], jobs: dict[str, list[Job]], out: Path, inputs: Sequence[Path]) -> list[Job]:
    """Check every folder before any is written to, and return the jobs that are still to do."""
    _adopt_unrecorded(out)
    pins = {out / "runs" / arm.slug: identity(arm.settings) for arm in arms if arm.settings}
    curves = ["sweep"] if arms[0].sweep else ["rate_cdf", "measures"]
    if pins:
        curves += ["training", "validation"]
    pictured = [arm.slug for arm in arms if jobs[arm.name][0].pictures]
    check_outputs(out, [*REPORT, *_figure_files(curves, pictured)], GROUP, inputs)
    for folder, tree in pins.items():
        check_pin(folder, tree, inputs, beside={})
    pending = [job for group in jobs.values() for job in group if not _finished(job)]
    for job in pending:
        check_job(job, inputs)

    for folder, tree in pins.items():
        pin(folder, tree)
    for job in pending:
        if read_result(job.folder):  # should the job fail now, its earlier result must not stand in
            write_outputs(job.folder, {}, RESULT_GROUP, inputs)
    return pending


def _left_over(out: Path, jobs: dict[str, list[Job]]) -> list[str]:
    """Return a note that names the runs of an earlier comparison. They took time to make, and so are not removed."""
    earlier = {path.parent for name in (LAST, RESULT) for path in out.glob(f"runs/*/*/{name}")}
    current = {job.folder for group in jobs.values() for job in group}
    names = sorted(str(folder.relative_to(out)) for folder in earlier - current)
    return [f"{', '.join(names)}: kept from an earlier comparison, and not trained or scored here"] if names else []


def compare(
    arms: Sequence[Arm],
    out: Path,
    seeds: int = 5,
    eval_episodes: int | None = None,
    threshold: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    patience_s: float | None = None,
) -> Comparison:
    """Train and score every arm, and write the tables, the figures and the report.

    Runs that `out` already holds are reused or resumed. A run that fails does not stop the others.

    Args:
        arms: What to compare, from `parse_arms`.
        out: The folder for the runs and the report.
        seeds: How many runs to train for each arm that is trained.
        eval_episodes: How many episodes each run is scored on. The default is that of `eval`.
        threshold: The gap closed, or a task's return, up to which training episodes are counted.
        workers: How many local processes to use. The default is one for each core.
        scheduler: The address of a Dask scheduler to run on instead.
        patience_s: How far, in seconds, a user's own policy may fall behind its time allowance.
    """
    if len(arms) * seeds > MAX_RUNS:
        raise UserError(f"seeds: {len(arms) * seeds:,} runs; the limit is {MAX_RUNS:,}")
    options, jobs = {"eval_episodes": eval_episodes, "patience_s": patience_s}, {}
    for arm in arms:  # drawing takes as long as scoring, so a swept policy is drawn at the first value only
        pictured = not (arm.sweep and arms[0].sweep) or arm.sweep.value == arms[0].sweep.value
        jobs[arm.name] = _jobs(arm, out / "runs" / arm.slug, seeds, pictured, **options)
    labels = {job.folder: _label(name, job) for name in jobs for job in jobs[name]}
    failures = {}
    inputs = list(dict.fromkeys(path for arm in arms for path in arm.inputs))
    with executor(workers, scheduler) as pool, hold(out):
        pending = _prepare(arms, jobs, out, inputs)
        done = len(labels) - len(pending)
        for job, failure in tqdm(pool.run(pending), "runs", len(labels), initial=done, unit="run"):
            if failure:
                failures[labels[job.folder]] = failure

        from wd_lightning.reports.comparison.files import comparison_files, warnings_of
        from wd_lightning.reports.comparison.seed_statistics import ArmRuns

        finished = []
        for arm in arms:
            if results := [result for job in jobs[arm.name] if (result := read_result(job.folder))]:
                pictures = read_pictures(jobs[arm.name][0].folder)
                finished.append(ArmRuns(arm.name, arm.slug, results, pictures, arm.sweep, bool(arm.settings)))
        notes = warnings_of(finished) + _left_over(out, jobs)
        for note in notes:
            warnings.warn(note, stacklevel=2)
        files = comparison_files(finished, failures, threshold, notes) if finished else {}
        write_outputs(out, files, GROUP, inputs)
        return Comparison(files.get("table.md", b"").decode(), failures)
