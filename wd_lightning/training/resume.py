"""The settings of a resumed run. Each one given takes effect or is refused by name."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.checkpoint.settings import require_same_files, settings_with
from wd_lightning.config.fields import differences
from wd_lightning.config.run import Settings
from wd_lightning.config.sources import Source
from wd_lightning.environments import FACTORY_ID
from wd_lightning.errors import UserError

if TYPE_CHECKING:
    from wd_lightning.field.survey.site import Site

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
    "model.terms",
    "model.links.bearing_rad",
    "model.links.log_range",
    "model.links.constant_share",
    "model.links.noise_db",
    "model.weather.template_size",
    "model.weather.template_depth",
    "model.weather.correlation_length",
    "model.weather.lifetime_steps",
    "model.weather.wind_speed",
)
FROZEN = {
    "it shapes the saved networks": SHAPES,
    "the saved replay was gathered with it": ("seed", "env.", "scenario.", "logs.", "replay.capacity", "init_from"),
    "the saved Q-values are scaled by it": ("q.gamma",),
    "best.ckpt was chosen by it": ("validation.episodes",),
}
KEPT_FROM_ANY_VERSION = ("logs.files", "logs.objective", "logs.max_gap_s", "logs.reward_column")
"""The other logs.* settings say how to read the files. A run from version 0.2 may need them to read its own again."""
SAME_PLACE_M, SAME_HEIGHT_M = 0.01, 2.0


def resumed_settings(saved: Checkpoint, sources: Sequence[Source]) -> Settings:
    """The checkpoint's settings under the user's `sources`. A change that the saved state cannot take is refused."""
    if "training" not in saved.contents:
        raise UserError(f"{saved.path} holds a policy without its replay; start from it with --init_from")
    settings = settings_with(saved, sources)
    read_by_0_2 = bool(saved.settings.logs.files and saved.site and not saved.site.columns)
    for name, (old, new) in differences(saved.settings.tree(), settings.tree()).items():
        moved_file = name in (*saved.files, "init_from") and old and new
        named_anew = name == "env.id" and FACTORY_ID in (old, new) and not saved.settings.uav
        rereading = read_by_0_2 and name.startswith("logs.") and name not in KEPT_FROM_ANY_VERSION
        for reason, names in FROZEN.items():
            if name.startswith(names) and not (moved_file or named_anew or rereading or name == "logs.hole_db"):
                raise UserError(f"{name}: cannot change on resume, from {old} to {new}, as {reason}")
    require_same_files(saved, settings, saved.files)
    for name, total, done in (("episodes", settings.episodes, saved.episodes), ("steps", settings.steps, saved.steps)):
        if total is not None and total < done and total != getattr(saved.settings, name):
            raise UserError(f"{name}: {total} is the run's total, and it already has {done}")
    if settings.logs.files and saved.site:
        from wd_lightning.field.survey.survey import read_survey

        _require_same_site(saved.site, read_survey(settings).site)
    return settings


def _require_same_site(saved: "Site", now: "Site") -> None:
    """The stations' maps and the replay were made from the logs as they were read when the run began."""
    assert saved.sample is not None and now.sample is not None
    advice = (
        "Begin a new run with `fit --logs`. If the earlier reading was right, give the settings that restore it, such "
        "as logs.user_column, signal_column, signal_is_loss, alt_column, alt_above or alt_unit"
    )
    before, after = (np.reshape(list(site.stations.values()), (-1, 3)) for site in (saved, now))
    if before.shape != after.shape or not np.allclose(before, after, rtol=0, atol=SAME_PLACE_M):
        was, are = (", ".join(name or "one with no name" for name in site.stations) or "none" for site in (saved, now))
        problem = f"the logs now give other stations, or other places for them ({are}), than the run has ({was})"
        raise UserError(f"logs.files: {problem}. {advice}")
    was_m, is_m = (sample["z"].quantile([0.5, 0.9]).to_numpy() for sample in (saved.sample, now.sample))
    if not np.allclose(was_m, is_m, rtol=0, atol=SAME_HEIGHT_M):
        problem = f"the logs now give a usual height of {is_m[0]:.0f} m, and the run has {was_m[0]:.0f} m"
        raise UserError(f"logs.files: {problem}, or they differ higher up. {advice}")
    if saved.sample["level_db"].mean() * now.sample["level_db"].mean() < 0:
        raise UserError(f"logs.files: the signals now have another sign or other codes than the run had. {advice}")
    if list(saved.stations) != list(now.stations):
        warnings.warn(f"the stations {', '.join(saved.stations)} are now named {', '.join(now.stations)}", stacklevel=1)
    if not np.array_equal(np.sort(saved.sample["level_db"]), np.sort(now.sample["level_db"])):
        warnings.warn("some of the logs' signals are now read otherwise; only a new run learns from that", stacklevel=1)
