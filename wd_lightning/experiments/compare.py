"""Arms × seeds: train what is missing, score all on the same episodes, and report."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from wd_lightning.errors import UserError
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


def _jobs(arm: Arm, folder: Path, seeds: int, eval_episodes: int | None) -> list[Job]:
    if arm.settings is None:
        return [
            Job(folder / f"run-{i}", None, run, arm.overrides, eval_episodes=eval_episodes, pictures=i == 0)
            for i, run in enumerate(arm.runs)
        ]
    first = arm.settings.seed
    return [
        Job(
            folder / f"seed-{seed}",
            arm.settings.model_copy(update={"seed": seed}),
            eval_episodes=eval_episodes,
            pictures=seed == first,
        )
        for seed in range(first, first + seeds)
    ]


def _finished(job: Job) -> bool:
    """A run that was there before the comparison may have been trained further, so it is scored anew."""
    result = read_result(job.folder) if job.settings else None
    return bool(result and result["eval_episodes"] == job.eval_episodes)


def compare(
    arms: Sequence[Arm],
    out: Path,
    seeds: int = 5,
    eval_episodes: int | None = None,
    threshold: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Comparison:
    if len(arms) * seeds > MAX_RUNS:
        raise UserError(f"seeds: {len(arms) * seeds:,} runs; the limit is {MAX_RUNS:,}")
    jobs = {arm.name: _jobs(arm, out / "runs" / arm.slug, seeds, eval_episodes) for arm in arms}
    labels = {job.folder: f"{name}, {job.source or job.folder.name}" for name in jobs for job in jobs[name]}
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
                finished.append(ArmRuns(arm.name, arm.slug, results, pictures, arm.sweep))
        return Comparison(write_comparison(finished, failures, threshold, out) if finished else "", failures)
