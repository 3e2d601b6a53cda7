"""Training and scoring one run of an experiment."""

import warnings
from typing import Any

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.evaluation.evaluate import evaluate
from wd_lightning.evaluation.trials import Results
from wd_lightning.experiments.jobs import Job
from wd_lightning.files import write_files
from wd_lightning.training.fit import fit
from wd_lightning.training.run_folder import LAST


def train_and_score(job: Job) -> dict[str, Any]:
    """All that a report needs, as primitives."""
    overrides = job.overrides
    if job.settings:
        resumed = job.folder if (job.folder / LAST).exists() else None
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "the run had already spent")  # it may lack only its score
            fit(job.settings.tree(), run_dir=job.folder, ckpt_path=resumed)
        overrides = job.settings.imports()
    saved = Checkpoint(job.source or job.folder)
    with saved.whole():
        callbacks = saved.contents["callbacks"]
        result = {
            "settings": saved.settings.tree(),
            "steps": saved.steps,
            "seconds": callbacks["Journal"]["seconds"],
            "training": [row[:3] for row in saved.contents["training"]["actor"]["rows"]],
            "validation": callbacks["Validation"]["rows"],
            "eval_episodes": job.eval_episodes,
        }
    if not job.evaluated:
        return result
    scored = evaluate(saved.path, episodes=job.eval_episodes, baselines=["random"], **overrides)
    assert isinstance(scored, Results)
    if job.pictures:
        from wd_lightning.reports.flight_figures import episode_figures
        from wd_lightning.reports.style import encodings

        write_files(job.folder, encodings(episode_figures(scored)))
    return result | {"evaluation": scored.summary()}
