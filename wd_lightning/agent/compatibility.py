"""Whether an agent that was built for one task can act in another."""

from operator import attrgetter

from wd_lightning.agent.spaces import describe_space
from wd_lightning.agent.task import Task
from wd_lightning.errors import UserError


def require_like_actions(trained: Task, flown: Task) -> None:
    """Refuse an environment whose vehicles take other actions than in training."""
    if describe_space(trained.codec.space, bounds=True) == describe_space(flown.codec.space, bounds=True):
        return
    message = f"the checkpoint's action space is {trained.action_space}; the environment's is {flown.action_space}"
    if trained.structure and flown.structure and bool(trained.codec.controls) == bool(flown.codec.controls):
        message += ". Altitude levels add two actions, and need a run of their own"
    raise UserError(message)


def require_like(
    trained: Task, flown: Task, any_users: bool = False, any_user_values: bool = False, any_town: bool = False
) -> None:
    """Refuse an environment that the agent cannot act in.

    Args:
        trained: the task that the agent was built for.
        flown: the environment's.
        any_users: whether the number of users may differ. The next two count only if it may.
        any_user_values: whether the number of values for each user may.
        any_town: whether the buildings may, and with them the presence of a mask.
    """
    if (trained.vehicles > 1) != (flown.vehicles > 1):
        raise UserError(
            f"the checkpoint flies {'a fleet' if trained.vehicles > 1 else 'one vehicle'}, and cannot fly "
            f"{flown.vehicles}; train anew with that scenario.fleet.count, as the preset fleet does"
        )
    require_like_actions(trained, flown)
    if trained.info_mask and not flown.info_mask:
        raise UserError("the checkpoint was trained with info['action_mask'], which the environment does not give")
    if any_users and trained.structure and flown.structure:
        sizes = attrgetter("status_size", "signal_inputs", "mask_size")
        moved = trained.in_place_of(flown.structure) if any_town else trained
        fits = sizes(moved.structure) == sizes(flown.structure)
        fits &= any_user_values or trained.structure.user_values == flown.structure.user_values
    else:
        fits = describe_space(trained.observation_space) == describe_space(flown.observation_space)
    if not fits:
        raise UserError(
            f"the checkpoint's observation space ({_outline(trained)}) does not match the environment's "
            f"({_outline(flown)})"
        )


def _outline(task: Task) -> str:
    status = f", {task.structure.status_size} of them status" if task.structure else ""
    if task.structure and task.structure.user_values:
        status += f", and {task.structure.user_values} further for each user"
    return f"{type(task.observation_space).__name__} of {task.observation_size} values{status}"
