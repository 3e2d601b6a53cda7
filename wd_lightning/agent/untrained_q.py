"""Telling the user of a planner's setting that would act on a Q which training left out."""

import warnings

from wd_lightning.agent.policy import Policy


def warn_of_untrained_q(trained: Policy, replanned: Policy) -> None:
    """Both have the same weights. The first has the settings of training, and the second is about to act."""
    planner = replanned.settings.planner
    ignores_q = planner.kind == "shooting" or (planner.kind == "value_iteration" and not planner.q_weight)
    if trained.uses_q or not replanned.uses_q or (replanned.plans and ignores_q):
        return
    before = dict(trained.settings.planner)
    changed = ", ".join(f"planner.{name} {value}" for name, value in planner if value != before[name])
    warnings.warn(
        f"{changed}: the agent then acts on Q, which was not trained, since the run planned whole "
        f"{'routes to its goal' if trained.routed else 'flights'}. For a fair score, train with that setting",
        stacklevel=1,
    )
