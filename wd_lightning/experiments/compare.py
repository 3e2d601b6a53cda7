"""Arms × seeds: train what is missing, score all on the same episodes, and report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from wd_lightning.errors import UserError
from wd_lightning.evaluation.entrants import kind_of
from wd_lightning.experiments.arms import Arm
from wd_lightning.experiments.executors import executor
from wd_lightning.experiments.jobs import RESULT, Job, read_result
from wd_lightning.experiments.pinning import identity, pin
from wd_lightning.files import hold

MAX_RUNS = 10_000


@dataclass(frozen=True)
class Comparison:
    text: str
    """The tables, as Markdown; empty if no run finished."""
    failures: dict[str, str]


def _jobs(arm: Arm, folder: Path, seeds: int, pictured: bool, **options: Any) -> list[Job]:
    """An external policy has a worker of its own, so that a slow one keeps no other waiting."""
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
    """A run that was there before the comparison may have been trained further, so it is scored anew."""
    result = read_result(job.folder) if job.settings else None
    return bool(result and result["eval_episodes"] == job.eval_episodes and "returns" in result)


def _label(arm: str, job: Job) -> str:
    if job.scoring and (isinstance(job.scoring.policy, str) or str(job.scoring.policy) in arm):
        return arm
    return f"{arm}, {job.scoring.policy if job.scoring else job.folder.name}"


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
    if len(arms) * seeds > MAX_RUNS:
        raise UserError(f"seeds: {len(arms) * seeds:,} runs; the limit is {MAX_RUNS:,}")
    options, jobs = {"eval_episodes": eval_episodes, "patience_s": patience_s}, {}
    for arm in arms:  # drawing takes as long as scoring, so a swept policy is drawn at the first value only
        pictured = not (arm.sweep and arms[0].sweep) or arm.sweep.value == arms[0].sweep.value
        jobs[arm.name] = _jobs(arm, out / "runs" / arm.slug, seeds, pictured, **options)
    labels = {job.folder: _label(name, job) for name in jobs for job in jobs[name]}
    failures = {}
    with executor(workers, scheduler) as pool, hold(out):
        pin({out / "runs" / arm.slug: identity(arm.settings) for arm in arms if arm.settings})
        pending = [job for group in jobs.values() for job in group if not _finished(job)]
        for job in pending:
            (job.folder / RESULT).unlink(missing_ok=True)
        done = len(labels) - len(pending)
        for job, failure in tqdm(pool.run(pending), "runs", len(labels), initial=done, unit="run"):
            if failure:
                failures[labels[job.folder]] = failure

        from wd_lightning.reports.comparison import write_comparison
        from wd_lightning.reports.seed_statistics import ArmRuns

        finished = []
        for arm in arms:
            if results := [result for job in jobs[arm.name] if (result := read_result(job.folder))]:
                pictures = {
                    path.name: path.read_bytes() for path in sorted(jobs[arm.name][0].folder.glob("*.p[nd][gf]"))
                }
                finished.append(ArmRuns(arm.name, arm.slug, results, pictures, arm.sweep, bool(arm.settings)))
        return Comparison(write_comparison(finished, failures, threshold, out) if finished else "", failures)
