"""Training and scoring one run of an experiment."""

import warnings
from pathlib import Path
from typing import Any

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError
from wd_lightning.evaluation.evaluate import Evaluation
from wd_lightning.evaluation.external import PATIENCE_S
from wd_lightning.evaluation.policy_names import AGENT
from wd_lightning.experiments.job_spec import Files, Job, Scoring
from wd_lightning.files import LAST


def train_and_score(job: Job) -> tuple[dict[str, Any], Files]:
    """Train a job's run if it has settings, and score it.

    Returns:
        The result, as plain values for JSON: the settings, the history of training, the evaluation's summary, each
        episode's return and the quantiles of the users' rates. And the pictures, by their file names.
    """
    if job.settings:
        from wd_lightning.training.fit import fit

        resumed = job.folder if (job.folder / LAST).exists() else None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the run had already spent")  # it may lack only its score
            fit(job.settings.tree(), run_dir=job.folder, ckpt_path=resumed)
        scoring = Scoring(AGENT, job.folder, job.folder, (), job.settings.imports())
    else:
        assert job.scoring
        scoring = job.scoring
    saved, trained = Checkpoint(scoring.world) if scoring.world else None, isinstance(scoring.policy, Path)
    result = _history(saved if trained else None) | {"eval_episodes": job.eval_episodes}
    if not job.evaluated:
        return result, {}
    evaluation = Evaluation(saved, scoring.configs, scoring.overrides, episodes=job.eval_episodes)
    name, given = scoring.name, saved if trained else scoring.policy
    forecast = job.pictures or job.settings is not None  # a sweep that only scores has no use for it
    scored = evaluation.score({name: given}, ["random"], job.patience_s or PATIENCE_S, forecast)
    if scored.failures:
        raise UserError(scored.failures[name])
    scored.chosen, rates = (), scored.rate_quantiles()  # random gives the scale, and its route is not drawn
    pictures = {}
    if job.pictures and scored.shown == name:
        from wd_lightning.reports.evaluation.flight_figures import episode_figures
        from wd_lightning.reports.style import encodings

        pictures = encodings(episode_figures(scored))
    result = (
        {"settings": evaluation.settings.tree()}
        | result
        | {
            "scenario": evaluation.settings.scenario.model_dump(mode="json"),
            "evaluation": scored.summary(),
            "returns": scored.returns()[name].tolist(),
            "rates": rates[name].tolist() if name in rates else None,
        }
    )
    return result, pictures


def _history(saved: Checkpoint | None) -> dict[str, Any]:
    """Return the curves and totals of a run's training and validation, and which of its policies is scored.

    A policy that was not trained here has none, and a pretrained one has only its totals.
    """
    if not saved:
        return {"seconds": None, "training": [], "validation": [], "steps": None, "episodes": None}
    run = saved.history
    return {
        "settings": run.settings.tree(),
        "seconds": run.seconds,
        "training": run.training,
        "validation": run.validations,
        "steps": run.steps,
        "episodes": run.episodes,
        "validation_steps": run.validation_steps,
        "validation_episodes": run.validation_episodes,
        "best": run.best,
        "origin": saved.origin(),
    }
