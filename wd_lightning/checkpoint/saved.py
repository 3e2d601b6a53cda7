"""An opened checkpoint: its settings, its policy and its place on Earth."""

import warnings
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym
import torch

from wd_lightning.agent.models.belief.radio_map import RadioMap
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.agent.untrained_q import warn_of_untrained_q
from wd_lightning.checkpoint.consent import named_again, never_imports
from wd_lightning.checkpoint.format import KEY, blaming, encoded, read
from wd_lightning.checkpoint.history import History
from wd_lightning.config.fields import flatten
from wd_lightning.config.names import in_full
from wd_lightning.config.run import MODEL_PLUGINS, Settings
from wd_lightning.config.sources import Tree, bundled, lookup, merge, stack, validate
from wd_lightning.either_actions import with_actions_in
from wd_lightning.errors import UserError
from wd_lightning.files import BEST, LAST, expand, policy_file
from wd_lightning.outputs import write_outputs

if TYPE_CHECKING:
    from wd_lightning.field.survey.site import Site


def pretrained() -> dict[str, Path]:
    """The file of each bundled policy, by its name."""
    return {path.stem: path for path in sorted(bundled("checkpoints").glob("*.ckpt"))}


def locate(name: str | Path, resuming: bool = False) -> Path:
    """The file that a path, a run folder or a pretrained policy's name stands for."""
    path = expand(name)
    if path.is_dir():
        path = path / LAST if resuming else policy_file(path)
    if not path.is_file() and str(name) not in pretrained():
        runs = sorted(str(found.parent) for found in Path(name).glob(f"*/{LAST}"))[:5]
        hint = f"runs inside: {', '.join(runs)}" if runs else f"the pretrained ones are {', '.join(pretrained())}"
        raise UserError(f"{path}: no such checkpoint; {hint}")
    return path if path.is_file() else pretrained()[str(name)]


class Checkpoint:
    """A checkpoint file, a run folder's, or a pretrained policy by name.

    A folder gives its best.ckpt where it has one, and otherwise its last.ckpt. When `resuming` it gives last.ckpt.
    """

    def __init__(self, name: str | Path, resuming: bool = False) -> None:
        self.path = locate(name, resuming)
        self.from_folder = self.path.parent == expand(name)
        is_best = self.from_folder and self.path.name == BEST
        try:
            self.contents = read(self.path, resuming)
        except UserError as error:
            if not is_best:
                raise
            raise UserError(f"{error}. For the newest policy, give {self.path.with_name(LAST)}") from error
        with self.whole():
            saved = self.contents[KEY]
            self.settings, self.task = validate(Settings, saved["settings"]), Task.rebuild(saved["task"])
            self.episodes, self.steps = int(saved["episodes"]), int(saved["steps"])
            self.files = dict(saved["files"])
            self.site = None
            if saved.get("site"):
                from wd_lightning.field.survey.site import Site  # it brings the readers of logs, which are slow to load

                self.site = Site.rebuild(saved["site"])
            self.history = History.of(self.contents, self.settings)
            """Up to this checkpoint or, where a folder was given, up to its newest."""
        if is_best:
            self._follow_run()
        self.unnamed = self.settings.agent_imports()
        """The plug-ins that its agent needs, and that the user has not yet named again."""

    def _follow_run(self) -> None:
        """Take the history from the last.ckpt beside it, and the places to which a resume has moved its inputs."""
        newest = None
        with suppress(UserError):  # best.ckpt is whole without it
            newest = Checkpoint(self.path.with_name(LAST))
        if newest:
            newest.require_same_run(self)
            self.history, tree = newest.history, newest.settings.tree()
            moved = {name: lookup(tree, name) for name in (*self.files, "env.id")}
            self.settings = validate(Settings, merge([self.settings.tree(), moved]))

    def require_same_run(self, best: "Checkpoint") -> None:
        """Refuse a best.ckpt that another run has left beside this checkpoint."""
        if not (self.history.includes(best.history) or self.history.leads_to(best.history)):
            raise UserError(f"{best.path} is not of the same run as {self.path}. Move one of them away")

    def origin(self) -> dict[str, Any]:
        """Which policy this is: its `file`, the `step` and `episode` of its training, and `why` it is this one."""
        run = self.history
        if not self.from_folder:
            why = "as named"
        elif self.path.name == LAST:
            lack = f"there is no {BEST}" if run.settings.validation.episodes else "validation is off"
            why = f"the newest, as {lack}"
        elif self.steps >= run.steps:
            why = "the newest, and chosen by validation"
        elif run.validations and run.validations[-1]["env_steps"] > self.steps:
            why = f"chosen by validation over later ones, up to step {run.validations[-1]['env_steps']:,}"
        else:
            why = f"chosen by the last validation; the run went on to step {run.steps:,}"
        return {"file": str(self.path), "step": self.steps, "episode": self.episodes, "why": why}

    def whole(self) -> AbstractContextManager[None]:
        """Report missing or misshapen contents as a fault of the file."""
        return blaming(self.path)

    def name_plugins(self, given: Tree) -> None:
        """Take its agent's plug-ins from the user's settings, or refuse. Their modules may have moved."""
        if named := named_again(self.path, self.unnamed, given):
            self.settings = validate(Settings, merge([self.settings.tree(), named]))
        self.unnamed = {}

    def restore_weights(self, policy: Policy, weights: dict[str, torch.Tensor] | None = None) -> None:
        """Load its weights into a policy, or else the `weights` that were made from them."""
        with self.whole():
            try:
                policy.modules().load_state_dict(weights or self.contents["state_dict"])
            except RuntimeError as error:
                plugins = [name for name in MODEL_PLUGINS if name in self.settings.agent_imports()]
                if not plugins:
                    raise
                fault = " ".join(str(error).split())
                raise UserError(
                    f"{plugins[0]}: the class has changed since {self.path} was saved: {fault:.400}"
                ) from error

    def policy(self, settings: Settings | None = None) -> Policy:
        """Its agent. One with plug-ins is refused until `name_plugins` has been told them."""
        if self.unnamed:
            raise never_imports(self.path, *next(iter(self.unnamed.items())))
        policy = Policy(self.task, settings or self.settings)
        self.restore_weights(policy)
        if policy.settings.planner != self.settings.planner and policy.radio_map:
            warn_of_untrained_q(self.policy(), policy)
        return policy

    def radio_map_of(self, policy: Policy, purpose: str = "of the signal") -> RadioMap:
        """The map that its `policy` keeps. One that keeps none is refused."""
        if not (radio_map := policy.radio_map):
            raise UserError(f"{self.path}: model.kind {self.settings.model.kind} has no map {purpose}")
        return radio_map

    def warn_if_untrained(self) -> None:
        """Warn if its run ended before the first update."""
        if self.steps < max(self.settings.loop.round_steps, self.settings.replay.learning_starts):
            warnings.warn(f"{self.path}: its {self.steps} steps were too few to learn from; resume it", stacklevel=1)

    def site_of(self, settings: Settings) -> "Site":
        """Where on Earth it flies under these settings."""
        ours, theirs = (
            (s.scenario.origin_deg, s.scenario.users, s.scenario.grid_size) for s in (self.settings, settings)
        )
        if self.site and (self.settings.logs.files or ours == theirs):
            return self.site
        from wd_lightning.field.survey.site import simulated_site

        if site := simulated_site(settings.scenario):
            return site
        raise UserError(f"{self.path}: its area has no place on Earth; give scenario.origin_deg, the south-west corner")

    def save_policy(self, path: str | Path, station_names: bool = False) -> None:
        """Write a copy for sharing, which can be evaluated, flown, exported and fine-tuned, but not resumed.

        It has no replay, no optimizers and no folders' names. Of a run from logs, it has no users' names, and of the
        users who are not stations only the places of masts. With `station_names` the stations keep theirs,
        as a network's cells may. An agent with a goal keeps the steps that its map is fitted to.
        """
        from wd_lightning.sharing import shared_header

        contents = {key: self.contents[key] for key in ("state_dict", "pytorch-lightning_version")}
        contents[KEY] = shared_header(self.contents[KEY], station_names)
        path = expand(path)
        write_outputs(path.parent, {path.name: encoded(contents).getvalue()}, f"share {path.name}", [self.path])


def load_policy(path: str | Path, env: gym.Env | None = None, **overrides: Any) -> Policy:
    """The policy of a checkpoint, of a run folder, or a pretrained one by name. It needs no simulator.

    Given the `env` that it is to fly in, it checks that it can, and takes the area from it, and in the simulator the
    kind of actions. The `overrides` name again the plug-ins that it was trained with, as in
    `**{"model.plugin": "mine:Model"}`.
    """
    saved, given = Checkpoint(path), stack([in_full(overrides)])
    saved.name_plugins(given)
    if others := sorted(flatten(given).keys() - saved.settings.agent_imports().keys()):
        raise UserError(f"{others[0]}: load_policy takes only the plug-ins that {saved.path} was trained with")
    policy = saved.policy()
    if env is not None:
        if not isinstance(env, gym.Env):
            raise UserError(f"env: should be one Gymnasium environment, not a {type(env).__name__}")
        policy = with_actions_in(env, policy)
        policy.require_able_in(task := Task.of(env))
        policy = policy.in_area_of(task)
        policy.area_known = True
    return policy
