"""Which policy a run's folder gives."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from conftest import QUIET, ROOT, SMALL, assert_same, flags, load
from hypothesis import given, strategies
from lightning.pytorch import Callback

from wd_lightning import evaluate, fit, load_policy
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import load_settings
from wd_lightning.errors import UserError
from wd_lightning.training.best import keeps_up
from wd_lightning.training.callbacks.saving import SafeIO

RELEASED = ROOT / "tests/data/format-2-general.ckpt"
TASK = {"env.id": "tasks:Counting-v0"}
UNTAUGHT = QUIET | TASK | {"planner.kind": "none", "q.duelling": False, "model.hidden": 4, "loop.round_steps": 6}
UNTAUGHT |= {"validation.episodes": 1, "validation.every_steps": 12}
GOOD, POOR = 36, 6


class Collapse(Callback):
    """Has Q prefer the better action up to a step, and the worse one after it."""

    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, dyna, *_):
        for values in dyna.q_learner.state_dict().values():
            if values.shape == (2,):
                values.copy_(torch.tensor([0, 1e3 if dyna.actor.steps < self.step else -1e3]))


def collapsing(steps, run_dir="run", **options):
    return fit(UNTAUGHT, steps=steps, run_dir=run_dir, callbacks=[Collapse(24)], **options)


def score(path):
    return evaluate(path, episodes=1, baselines=(), **TASK).summary()["mean_return"]


@pytest.mark.parametrize(
    ("returns", "highest", "taken"),
    [
        ([5], [5], True),
        ([4.999], [5], False),
        ([0, 1, 1, 0, 0], [1, 0, 1, 1, 0], True),  # luck
        ([1, 1, 1, 0], [1, 1, 1, 1], False),
        ([-1500, -199, -199], [-200, -200, -200], False),  # within the usual standard error, which the failure makes
        ([9, 12], [11], False),
        ([9, 13], [11], True),
    ],
)
def test_the_rule_by_hand(returns, highest, taken):
    assert keeps_up(returns, highest) == taken


@given(strategies.lists(strategies.tuples(*[strategies.integers(-500, 500)] * 2), min_size=1, max_size=20))
def test_a_policy_that_is_taken_loses_little_more_than_it_wins(pairs):
    returns, highest = np.array(pairs).T
    lead = returns - highest
    assert keeps_up(returns, highest) or lead.sum() < 0
    assert not keeps_up(returns, highest) or -lead.clip(max=0).sum() <= 2.5 * lead.clip(min=0).sum()


def test_a_folder_gives_the_policy_from_before_a_collapse(cli):
    run = collapsing(48)
    assert [row["return"] for row in run.validations] == [GOOD, GOOD, POOR, POOR] and run.best == run.validations[1]
    assert (run.validation_episodes, run.validation_steps) == (4, 12)
    assert (score("run"), score("run/last.ckpt")) == (GOOD, POOR)
    assert load_policy("run").predict(np.zeros(1))[0] == 1
    assert fit(UNTAUGHT, init_from="run", steps=1).best["return"] == GOOD
    cli("share", "--ckpt_path", "run", "--out", "shared.ckpt")
    assert score("shared.ckpt") == GOOD

    printed = cli("fit", "--ckpt_path", "run", "--steps", 60, *flags(TASK)).out
    which = "best.ckpt, of step 24 and episode 8: chosen by validation over later ones, up to step 60"
    assert "real steps 60\nValidation, besides: episodes 5, real steps 15\n" in printed and which in printed
    command = shlex.split(next(line for line in printed.splitlines() if line.startswith("Evaluate:")))[4:]
    assert which in cli(*command).out
    summary = json.loads(cli(*command, "--json", "--policy", "newest=run/last.ckpt").out)
    assert summary["mean_return"] == GOOD
    assert {name: own["step"] for name, own in summary["setup"]["origins"].items()} == {"agent": 24, "newest": 60}


def test_a_slow_slide_is_measured_from_the_highest(monkeypatch):
    """Each is within the margin of the one before, and the run is resumed between any two."""
    scripted = iter([[10.0, 10.0], [12.0, 6.0], [14.0, 0.0], [12.0, 7.0]])
    monkeypatch.setattr(
        "wd_lightning.evaluation.results.Results.returns", lambda _: {"agent": np.array(next(scripted))}
    )
    settings = UNTAUGHT | {"validation.episodes": 2}
    runs = [fit(settings, steps=n, run_dir="run", ckpt_path="run" if n > 1 else None) for n in (1, 2, 3, 4)]
    assert [run.best["env_steps"] for run in runs] == [1, 2, 2, 4]


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_compare_scores_the_chosen_policy_and_counts_the_whole_run(cli):
    collapsing(48)
    assert "16 + 4" in cli("compare", "run", "--out", "out", "--eval_episodes", 1, *flags(TASK)).out
    row = pd.read_csv("out/seeds.csv").iloc[0]
    assert row[["return", "env_steps", "validation_steps", "policy_step"]].tolist() == [GOOD, 48, 12, 24]


def test_a_kill_between_the_two_files_is_mended_by_the_resume(monkeypatch):
    save = SafeIO.save_checkpoint

    def killed(io, contents, path, **_):
        assert (Path(path).name, contents["wd_lightning"]["steps"]) != ("best.ckpt", 24)
        save(io, contents, path)

    with monkeypatch.context() as patch, pytest.raises(AssertionError):
        patch.setattr(SafeIO, "save_checkpoint", killed)
        collapsing(48)
    assert Checkpoint("run").steps == 12
    collapsing(48, ckpt_path="run")
    collapsing(48, "whole")
    for key in ("state_dict", "training"):
        assert_same(load("run/best.ckpt")[key], load("whole/best.ckpt")[key])


def test_a_resume_elsewhere_brings_only_the_best_of_its_own_past():
    collapsing(12)
    shutil.copy("run/last.ckpt", "run/early.ckpt")
    collapsing(36, ckpt_path="run")
    assert collapsing(48, "moved", ckpt_path="run").best["env_steps"] == 24 and score("moved") == GOOD
    again = fit(TASK, ckpt_path="run/early.ckpt", steps=18, callbacks=[Collapse(0)])
    assert again.best["env_steps"] == Checkpoint(again.folder).steps == 12


def test_a_run_that_stops_between_validations_says_so():
    class Stop(Callback):
        def on_train_batch_end(self, trainer, dyna, *_):
            trainer.should_stop = dyna.actor.steps in (6, 18)

    fit(UNTAUGHT, steps=48, run_dir="run", callbacks=[Stop()])
    assert Checkpoint("run").origin()["why"] == "the newest, as there is no best.ckpt"
    fit(TASK, ckpt_path="run", callbacks=[Stop()])
    assert Checkpoint("run").origin()["why"] == "chosen by the last validation; the run went on to step 18"
    run = collapsing(48, ckpt_path="run", stop_if=lambda row: row["return"] == POOR)
    assert run.steps == 36 and score("run") == GOOD


def test_a_damaged_best_or_another_runs_is_never_used_in_silence():
    collapsing(36)
    collapsing(12, "other", seed=1)
    shutil.copy("run/last.ckpt", "other/last.ckpt")
    for use in (score, lambda path: fit(TASK, ckpt_path=path)):
        with pytest.raises(UserError, match="not of the same run"):
            use("other")

    Path("run/best.ckpt").write_bytes(b"")
    with pytest.raises(UserError, match=r"best.ckpt: truncated.* give run.last.ckpt"):
        score("run")
    with pytest.warns(UserWarning, match="chosen at step 24, so validation chooses afresh"):
        assert collapsing(48, ckpt_path="run").best["env_steps"] == 48


def test_an_earlier_best_follows_the_runs_files_when_they_move(monkeypatch):
    Path("users.csv").write_text("x,y\n10,20\n30,40\n")
    fit("paper_dqn", SMALL, {"scenario.users.file": "users.csv"}, steps=1, run_dir="run")
    Path("users.csv").rename("moved.csv")
    monkeypatch.setattr("wd_lightning.training.callbacks.saving.keeps_up", lambda *_: False)
    fit({"scenario.users.file": "moved.csv"}, ckpt_path="run", steps=2)
    assert evaluate("run", episodes=1, baselines=()).setup["origins"]["agent"]["step"] == 1


def test_a_released_run_gives_its_kept_policy_and_resumes_from_its_newest():
    Path("run").mkdir()
    shutil.copy(RELEASED, "run/last.ckpt")
    old, name = load(RELEASED), "q_learner.online.body.0.weight"
    kept, newest = old["state_dict"][f"kept.learners.{name}"], old["state_dict"][name]
    assert not torch.equal(kept, newest)
    run = fit(ckpt_path="run")
    assert torch.equal(load("run")["state_dict"][name], newest)
    assert_same(*(contents["optimizer_states"][0]["state"] for contents in (old, load("run"))))
    assert torch.equal(load_policy("run").modules().state_dict()[name], kept)
    assert run.best == run.validations[0] and (run.validation_episodes, run.validation_steps) == (2, None)

    old["wd_lightning"]["settings"]["q"]["trial_every"] = 0
    torch.save(old, "no-trials.ckpt")
    assert torch.equal(Checkpoint("no-trials.ckpt").contents["state_dict"][name], newest)


def test_a_config_with_trials_is_told_to_drop_them():
    Path("config.yaml").write_text("q:\n  trial_every: 0\n  gamma: 0.5\n")
    with pytest.warns(UserWarning, match=r"q.trial_every has no effect.*remove it"):
        assert load_settings(["config.yaml"]).q.gamma == 0.5
