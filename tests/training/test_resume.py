"""Exactness: nothing but the seed and the settings decides a run."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from conftest import QUIET, SMALL, assert_same_run, flags, load, logged_steps
from lightning.pytorch import Callback

from wd_lightning import fit
from wd_lightning.training.new_run import new_settings
from wd_lightning.training.schedule import Clock, Round


@pytest.mark.usefixtures("unrendered")
def test_two_runs_agree_however_often_they_validate_log_and_save(cli):
    agent = flags(SMALL | {"replay.capacity": 30})
    cli("fit", *agent, "--episodes", 3, "--run_dir", "a")
    often = {"validation.every_episodes": 1, "logging": {"every_steps": 1, "checkpoint_s": 1e-6, "images": True}}
    cli("fit", *agent, *flags(often), "--episodes", 3, "--run_dir", "b")
    assert_same_run("a", "b")
    cli("fit", *agent, "--episodes", 1, "--run_dir", "c", "--seed", 1)
    assert pd.read_csv("c/metrics.csv")["return"][0] != pd.read_csv("a/metrics.csv")["return"][0]


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_resumes_equal_one_run(cli, preset):
    """Mid-episode, before learning, with the buffer part full, and wrapped."""
    agent = ["--config", preset, *flags(SMALL | {"replay.capacity": 50})]
    cli("fit", *agent, "--episodes", 7, "--run_dir", "whole")
    cli("fit", *agent, "--steps", 5, "--run_dir", "parts")
    for total in (1, 3, 3, 5):
        cli("fit", "--ckpt_path", "parts", "--episodes", total)
    cli("fit", "--ckpt_path", "parts/last.ckpt", "--episodes", 7)
    assert_same_run("whole", "parts")
    assert all(steps == sorted(set(steps)) for steps in logged_steps("parts").values())
    assert logged_steps("parts")["train/return"] == list(range(14, 99, 14))


def test_updates_that_wait_for_a_bout_are_made_after_a_resume(monkeypatch):
    monkeypatch.setattr("wd_lightning.training.schedule.EARLY_STEPS", 24)
    monkeypatch.setattr("wd_lightning.training.schedule.BOUT_STEPS", 50)
    agent = SMALL | {"replay.learning_starts": 8}
    fit(agent, episodes=4, run_dir="whole")
    fit(agent, episodes=2, run_dir="parts")
    q_weights = []
    for episodes in (3, 4):
        q_weights.append(load("parts")["state_dict"])
        fit(ckpt_path="parts", episodes=episodes)
    assert_same_run("whole", "parts")
    name = next(name for name in q_weights[0] if name.startswith("q_learner") and name.endswith("weight"))
    early, waiting, after = (weights[name] for weights in (*q_weights, load("parts")["state_dict"]))
    assert early.equal(waiting) and not waiting.equal(after)


@pytest.mark.parametrize("late", [{"replay.learning_starts": 500}, {"q.target_every": 500}, {"loop.unit": "episodes"}])
def test_a_q_that_starts_late_does_not_wait_for_a_bout(late):
    settings = new_settings([late])
    due = Round(settings, Clock(600, 6, 600), Clock(700, 7, 700)).q_updates()
    assert sum(updates for updates, _ in due) == 100 * settings.q.updates_per_step


def test_an_earlier_checkpoint_or_a_lone_one_goes_on_exactly_and_replaces_nothing(cli):
    fit("paper_dqn", SMALL, episodes=2, run_dir="whole")
    shutil.copy("whole/last.ckpt", "whole/early.ckpt")
    fit(ckpt_path="whole", episodes=3)
    before = {path: path.read_bytes() for path in Path("whole").iterdir()}
    cli("fit", "--ckpt_path", "whole/early.ckpt", "--episodes", 3)
    assert_same_run("whole", *Path("checkpoints").iterdir())
    assert "already holds a run" in cli("fit", "--ckpt_path", "whole/early.ckpt", "--run_dir", "whole", status=2).err
    assert before == {path: path.read_bytes() for path in Path("whole").iterdir()}

    Path("alone").mkdir()
    shutil.copy("whole/early.ckpt", "alone/last.ckpt")
    cli("fit", "--ckpt_path", "alone/last.ckpt", "--episodes", 3)
    assert_same_run("whole", "alone")


def test_resume_from_an_empty_buffer(cli):
    """It is what a kill in the first round leaves."""

    class Snapshot(Callback):
        def on_train_epoch_start(self, *_):
            shutil.copytree("whole", "parts")

    fit(SMALL, episodes=3, run_dir="whole", callbacks=[Snapshot()])
    assert load("parts")["training"]["replay"]["written"] == 0
    cli("fit", "--ckpt_path", "parts")
    assert_same_run("whole", "parts")


def test_resume_on_several_gymnasium_environments_with_a_scaled_loss(cli):
    task = {"env.id": "CartPole-v1", "env.count": 3, "replay.learning_starts": 40, "validation.episodes": 1}
    task |= QUIET | {"q.updates_per_step": 0.2, "model.every": 10, "trainer.precision": "16-mixed"}
    cli("fit", *flags(task), "--steps", 150, "--run_dir", "whole")
    cli("fit", *flags(task), "--steps", 70, "--run_dir", "parts")
    cli("fit", "--ckpt_path", "parts", "--steps", 150)
    assert_same_run("whole", "parts")


def test_a_setting_on_resume_takes_effect_or_is_refused(cli):
    cli("fit", "--config", "paper", *flags(SMALL), "--episodes", 3, "--run_dir", "run")
    changed = {"q.learning_rate": 0.02, "model.learning_rate": 0.03, "exploration.floor": 0.77}
    cli("fit", "--ckpt_path", "run", "--episodes", 4, *flags(changed))
    assert [o["param_groups"][0]["lr"] for o in load("run")["optimizer_states"]] == [0.02, 0.03]
    assert pd.read_csv("run/metrics.csv")["epsilon"].iloc[-1] == 0.77
    assert "0.77" in Path("run/config.yaml").read_text()
    refused = {
        "seed": 3,
        "q.hidden": [8],
        "q.gamma": 0.1,
        "replay.capacity": 99,
        "scenario.steps": 9,
        "env.count": 2,
        "episodes": 2,
    }
    for name, value in refused.items():
        assert f"error: {name}:" in cli("fit", "--ckpt_path", "run", *flags({name: value}), status=2).err


def test_resume_under_other_precisions(cli):
    cli("fit", *flags(SMALL), "--episodes", 2, "--run_dir", "run")
    for total, precision in enumerate(["16-mixed", "bf16-mixed", "16-mixed", "32-true"], 3):
        before = load("run")["optimizer_states"][0]["state"][0]["step"]
        cli("fit", "--ckpt_path", "run", "--episodes", total, "--trainer.precision", precision)
        assert ("scale" in load("run").get("MixedPrecision", {})) == (precision == "16-mixed")
        skipped = load("run").get("MixedPrecision", {}).get("scale", 2**16) < 2**16  # on an overflow
        assert skipped or load("run")["optimizer_states"][0]["state"][0]["step"] > before


def test_a_checkpoint_reproduces_its_validation_score(cli):
    cli("fit", *flags(SMALL), "--episodes", 6, "--run_dir", "run", "--seed", 4)
    logged = pd.read_csv("run/validation.csv", float_precision="round_trip", index_col="env_steps")["return"]
    for name in ("best", "last"):
        score = logged[load(f"run/{name}.ckpt")["wd_lightning"]["steps"]]
        shutil.copy(f"run/{name}.ckpt", "alone.ckpt")
        assert (
            json.loads(cli("eval", "--ckpt_path", "alone.ckpt", "--validation", "--json").out)["mean_return"] == score
        )
