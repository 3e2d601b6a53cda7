"""The settings of a resumed run. Each one given takes effect or is refused by name."""

from collections.abc import Sequence

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.fields import differences
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Source
from wd_lightning.environments import FACTORY_ID
from wd_lightning.errors import UserError

SHAPES = (
    "model.kind",
    "q.hidden",
    "q.duelling",
    "q.layer_norm",
    "q.averaging",
    "model.normalise",
    "model.hidden",
    "model.latent",
    "model.members",
    "model.memory",
    "model.waves",
)
FROZEN = {
    "it shapes the saved networks": SHAPES,
    "the saved replay was gathered with it": ("seed", "env.", "scenario.", "logs.", "replay.capacity", "init_from"),
    "the saved Q-values are scaled by it": ("q.gamma",),
    "best.ckpt was chosen by it": ("validation.episodes",),
}


def resumed_settings(saved: Checkpoint, sources: Sequence[Source]) -> Settings:
    if "training" not in saved.contents:
        raise UserError(f"{saved.path} holds a policy without its replay; start from it with --init_from")
    settings = saved.settings_with(sources)
    for name, (old, new) in differences(saved.settings.tree(), settings.tree()).items():
        moved_file = name in (*saved.files, "init_from") and old and new
        named_anew = name == "env.id" and FACTORY_ID in (old, new) and not saved.settings.uav
        for reason, names in FROZEN.items():
            if name.startswith(names) and not (moved_file or named_anew):
                raise UserError(f"{name}: cannot change on resume, from {old} to {new}, as {reason}")
    saved.require_same_files(settings, saved.files)
    for name, total, done in (("episodes", settings.episodes, saved.episodes), ("steps", settings.steps, saved.steps)):
        if total is not None and total < done and total != getattr(saved.settings, name):
            raise UserError(f"{name}: {total} is the run's total, and it already has {done}")
    return settings
