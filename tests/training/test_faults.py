"""Kills, signals, full disks and poisoned numbers."""

import gc
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
import weakref
from collections import Counter
from pathlib import Path

import pytest
import torch
from conftest import COMMAND, QUIET, ROOT, SMALL, assert_same_run, flags, load, logged_steps
from lightning.pytorch import Callback
from torchrl.data import ReplayBuffer

from wd_lightning import evaluate, fit
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError
from wd_lightning.files import hold
from wd_lightning.training.dyna import Dyna

FAULTY = QUIET | {"env.id": "tasks:Counting-v0", "steps": 100, "logging.checkpoint_s": 1e-6, "validation.episodes": 0}


def start_and_wait_for_progress(*words):
    """Starts a run in the folder `run`, and returns once it has saved twice."""
    child = subprocess.Popen([*COMMAND, "fit", *map(str, words)], stderr=subprocess.PIPE, text=True)
    last, seen = Path("run/last.ckpt"), set()
    while len(seen) < 4:
        assert child.poll() is None, child.stderr.read()
        seen.add(last.exists() and last.stat().st_mtime_ns)
        time.sleep(0.002)
    return child


def test_ctrl_c_and_a_kill_cost_nothing(cli):
    """It also shows that separate processes make the same run."""
    settings = flags(SMALL | {"logging.checkpoint_s": 1e-6})
    child = start_and_wait_for_progress(*settings, "--episodes", 1000, "--run_dir", "run")
    child.send_signal(signal.SIGINT)
    message = child.communicate()[1]
    assert child.returncode == 128 + signal.SIGINT
    assert "python -m wd_lightning fit --ckpt_path run" in message and "Traceback" not in message
    child = start_and_wait_for_progress("--ckpt_path", "run")
    time.sleep(0.1)
    child.kill()
    child.communicate()
    total = load("run")["wd_lightning"]["episodes"] + 3
    cli("fit", "--ckpt_path", "run", "--episodes", total)
    cli("fit", *flags(SMALL), "--episodes", total, "--run_dir", "whole")
    assert_same_run("whole", "run")
    assert logged_steps("run") == logged_steps("whole")


def test_sigterm_within_a_round_saves_at_its_end(cli, monkeypatch):
    settings, learn = ["--config", "paper", *flags(SMALL), "--episodes", 4], Dyna.learn

    def interrupted(dyna, flown):
        if flown.now.steps == 28:
            signal.raise_signal(signal.SIGTERM)
        learn(dyna, flown)

    with monkeypatch.context() as patch:
        patch.setattr(Dyna, "learn", interrupted)
        message = cli("fit", *settings, "--run_dir", "run", status=128 + signal.SIGTERM).err
    assert "saved at step 28" in message and "python -m wd_lightning fit --ckpt_path run" in message
    cli("fit", "--ckpt_path", "run")
    cli("fit", *settings, "--run_dir", "whole")
    assert_same_run("whole", "run")
    assert logged_steps("run") == logged_steps("whole")


def test_steps_logged_after_the_last_checkpoint_show_once():
    class Crash(Callback):
        def on_train_batch_end(self, trainer, dyna, *_):
            assert dyna.actor.episodes < 4

    fit(SMALL, episodes=2, run_dir="run")
    with pytest.raises(AssertionError):
        fit(ckpt_path="run", episodes=5, callbacks=[Crash()])
    fit(ckpt_path="run", episodes=5)
    fit(SMALL, episodes=5, run_dir="whole")
    assert_same_run("whole", "run")
    assert logged_steps("run") == logged_steps("whole")


def test_a_full_disk_leaves_the_previous_checkpoint(cli):
    cli("fit", *flags(SMALL), "--episodes", 2, "--run_dir", "run")
    before, limits = Path("run/last.ckpt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) // 2, limits[1]))
    try:
        message = cli("fit", "--ckpt_path", "run", "--episodes", 3, status=2).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "cannot write run/last.ckpt" in message
    assert Path("run/last.ckpt").read_bytes() == before and not list(Path("run").glob(".*partial"))


def test_an_unwritable_folder(cli):
    Path("file").touch()
    assert "cannot write file/run" in cli("fit", "--run_dir", "file/run", status=2).err


def test_runs_never_share_or_overwrite_a_folder(cli):
    first, second = (fit(SMALL, episodes=1).folder for _ in range(2))
    assert first != second
    assert "already holds a run" in cli("fit", "--run_dir", first, status=2).err
    with hold(first):
        assert "another run is writing" in cli("fit", "--ckpt_path", first, status=2).err


def test_a_run_that_fails_before_it_learns_makes_way_for_the_corrected_command():
    unsaved = FAULTY | {"logging.checkpoint_s": 1000, "steps": 50, "run_dir": "run"}
    with pytest.raises(RuntimeError, match="antenna"):
        fit(**unsaved, **{"env.kwargs.fault": "raise"})
    assert fit(**unsaved).steps == 50


@pytest.mark.parametrize("resumed", [False, True])
def test_a_failure_removes_nothing_of_a_run_that_has_learned_or_was_resumed(resumed):
    class Crash(Callback):
        def on_train_batch_end(self, trainer, dyna, *_):
            assert dyna.actor.steps < (8 if resumed else 28)

    settings = SMALL | {"validation.episodes": 0, "validation.every_episodes": 5, "logging.checkpoint_s": 1000}
    start = fit(settings, steps=4, run_dir="run").folder if resumed else None
    with pytest.raises(AssertionError):
        fit(settings, steps=40, run_dir="run", ckpt_path=start, callbacks=[Crash()])
    assert load("run")["wd_lightning"]["steps"] == (4 if resumed else 0) and Path("run/metrics.csv").exists()


@pytest.mark.parametrize("fault", ["observation", "reward"])
def test_a_poisoned_environment_stops_the_run(cli, fault):
    assert fault in cli("fit", *flags(FAULTY), "--env.kwargs.fault", fault, "--run_dir", "run", status=2).err
    assert load("run")["wd_lightning"]["steps"] == 25


def test_an_environments_exception_keeps_its_traceback():
    with pytest.raises(RuntimeError, match="antenna") as caught:
        fit(FAULTY, {"env.kwargs.fault": "raise"}, run_dir="run")
    assert caught.traceback[-1].path.name == "tasks.py"
    assert load("run")["wd_lightning"]["steps"] == 25


@pytest.mark.parametrize(
    ("hook", "message"), [("on_train_batch_start", "q loss became nan"), ("on_train_batch_end", "no longer finite")]
)
@pytest.mark.parametrize("agent", ["default", "paper"])
def test_nan_never_replaces_a_good_checkpoint(agent, hook, message):
    def poison(trainer, dyna, *_):
        if dyna.actor.steps == 32:
            next(dyna.q_learner.online.parameters()).data.fill_(torch.nan)

    callback = Callback()
    setattr(callback, hook, poison)
    settings = {"logging.checkpoint_s": 1e-6, "imagination.share": 0}
    with pytest.raises(UserError, match=message):
        fit(agent, SMALL, settings, episodes=4, run_dir="run", callbacks=[callback])
    assert load("run")["wd_lightning"]["steps"] >= 28
    assert all(values.isfinite().all() for values in load("run")["state_dict"].values())


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_unusable_checkpoints_each_get_one_message(cli):
    fit(SMALL, episodes=1, run_dir="run")
    data, saved = Path("run/last.ckpt").read_bytes(), load("run")
    weights = data.index(saved["state_dict"]["q_learner.online.body.0.weight"].numpy().tobytes()[:64])
    Path("truncated").write_bytes(data[: len(data) // 2])
    Path("flipped").write_bytes(data[:weights] + b"\1\2" + data[weights + 2 :])
    Path("pickle").write_bytes(pickle.dumps(Trap()))
    torch.save(saved | {"extra": Trap()}, "trap")
    torch.save({"state_dict": {}}, "foreign")
    torch.save(saved | {"wd_lightning": {"format": 99}}, "newer")
    torch.save(saved | {"state_dict": {}}, "hollow")
    expected = {"truncated": "truncated", "flipped": "damaged", "pickle": "not a checkpoint", "trap": "only tensors"}
    expected |= {"foreign": "not a wd_lightning", "newer": "format 99", "hollow": "incomplete", "absent": "no such"}
    for command in ("fit", "eval"):
        for name, message in expected.items():
            error = cli(command, "--ckpt_path", name, status=2).err
            assert message in error and error.count("\n") == 1
    assert not Path("sprung").exists() and not Path("checkpoints").exists()


def test_space_mismatches(cli):
    fit("paper", SMALL, episodes=1, run_dir="run")
    assert "observation space" in cli("eval", "--ckpt_path", "run", "--scenario.users.count", 5, status=2).err
    assert "action space" in cli("eval", "--ckpt_path", "run", "--config", "city", status=2).err


@pytest.mark.parametrize("setting", ["env.id", "scenario.weather.plugin", "scenario.channel.plugin"])
def test_a_checkpoint_imports_nothing(cli, monkeypatch, setting):
    Path("planted.py").write_text("")
    monkeypatch.syspath_prepend(Path.cwd())
    saved = load(fit(QUIET, steps=1, **{"validation.episodes": 0}).folder)
    *path, key = setting.split(".")
    section = saved["wd_lightning"]["settings"]
    for name in path:
        section = section[name]
    section[key] = "planted:Thing"
    torch.save(saved | {"hyper_parameters": {"class_path": "planted.Thing"}}, "gift.ckpt")
    for words in (["fit"], ["eval"], ["export", "--out", "p.onnx"]):
        assert f"name it again with --{setting}" in cli(*words, "--ckpt_path", "gift.ckpt", status=2).err
    assert "planted" not in sys.modules


@pytest.mark.parametrize("path", sorted((ROOT / "tests/data").glob("format-*.ckpt")), ids=lambda path: path.stem)
def test_released_checkpoints_still_open_whole(path):
    saved = load(path)
    header, score = saved["wd_lightning"], saved["callbacks"]["Validation"]["rows"][-1]["return"]
    assert {"torch", "lightning", "wd_lightning"} <= header["versions"].keys()
    assert evaluate(path, validation=True, baselines=()).summary()["mean_return"] == pytest.approx(score, rel=0.01)
    released = json.loads(path.with_name("released_actions.json").read_text())[path.stem]
    record = evaluate(path, episodes=2, baselines=()).records["agent"]
    assert [record.episode(number).action[:, 0].tolist() for number in range(2)] == released
    resumed = load(fit(ckpt_path=path, steps=header["steps"] + 30).folder)
    old, new = (contents["training"]["replay"]["rows"]["reward"] for contents in (saved, resumed))
    assert torch.equal(new[: len(old)], old) and len(new) == len(old) + 30
    assert resumed["optimizer_states"][0]["state"][0]["step"] > saved["optimizer_states"][0]["state"][0]["step"]


@pytest.mark.parametrize("path", sorted((ROOT / "tests/data").glob("format-1-*.ckpt")), ids=lambda path: path.stem)
def test_migration_loses_no_weight_or_moment(path):
    old, new = load(path), load(fit(ckpt_path=path).folder)
    for before, after in zip(old["optimizer_states"], new["optimizer_states"], strict=True):
        for moment in ("exp_avg", "exp_avg_sq"):
            assert torch.equal(
                before["state"][0][moment], torch.cat([s[moment].flatten() for s in after["state"].values()])
            )
    del old["state_dict"]["world_model.held_out"]
    kept = [values for name, values in new["state_dict"].items() if ".trust." not in name]
    if "world_model.change_scale.mean" not in old["state_dict"]:  # every `Model` now has one, which starts blank
        old["state_dict"] |= {name: values for name, values in new["state_dict"].items() if "change_scale" in name}
    assert sorted(v.flatten().tolist() for v in old["state_dict"].values()) == sorted(
        v.flatten().tolist() for v in kept
    )


@pytest.mark.parametrize("name", ["mid-episode-lone", "mid-episode-fleet"])
def test_a_belief_of_format_2_keeps_its_memory_and_its_moments(name):
    """These runs stopped in an episode in which no weight had changed, so filtering it again gives their memory."""
    path = ROOT / f"tests/data/{name}.ckpt"
    old, saved = load(path), Checkpoint(path)
    policy, training = saved.policy(), saved.contents["training"]
    memory = policy.blank_memory(1)
    for observation in training["replay"]["rows"]["observation"][-6:]:
        memory = policy.model.remember(policy.observe(observation[None].numpy(), memory))
    torch.testing.assert_close(training["actor"]["memory"], memory, atol=1e-3, rtol=1e-3)

    old["state_dict"]["world_model.model.radio.climate.isotropic.learned.wind"][0] += 1  # it was counted from (1, 0)
    trained = [values for name, values in old["state_dict"].items() if ".learned." in name or "ending.net" in name]
    before, after = (contents["optimizer_states"][1]["state"] for contents in (old, saved.contents))
    parameters = list(policy.world_model.parameters())
    assert len(after) == len(before) - 15 > 15  # less those of the prior that was behind
    for number, moments in after.items():
        twins = [i for i in before if torch.equal(trained[i], parameters[number])]
        assert any(torch.equal(before[i]["exp_avg"], moments["exp_avg"]) for i in twins)
    assert fit(ckpt_path=path, steps=42).steps == 42


def test_fine_tuning_from_a_slope_model_needs_no_flag():
    path = ROOT / "tests/data/format-1-default.ckpt"
    settings = load(path)["wd_lightning"]["settings"]
    shapes = {"q.hidden": settings["q"]["hidden"], "model.hidden": settings["model"]["hidden"]}
    run = fit(QUIET, shapes, {"validation.episodes": 0}, init_from=str(path), steps=1)
    assert run.settings.model.kind == "structured"


def test_runs_leave_no_handlers_behind_and_do_not_pile_up():
    class Spy(Callback):
        def on_train_start(self, trainer, dyna):
            replays.append(weakref.ref(dyna.replay))

    replays, before = [], [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    fit(SMALL, episodes=1)  # the libraries hold on to a process's first run
    fit(SMALL, episodes=1, callbacks=[Spy()])
    gc.collect()
    assert replays[0]() is None and before == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]


def test_a_damaged_best_does_not_block_a_resume():
    run = fit(SMALL, episodes=1)
    (run.folder / "best.ckpt").write_bytes(b"")
    assert fit(ckpt_path=run.folder, episodes=2).best["episode"] == 2


@pytest.mark.parametrize("agent", ["default", "paper"])
def test_no_tensors_pile_up_once_the_replay_is_full(agent):
    counts = []

    class Census(Callback):
        def on_train_batch_end(self, trainer, dyna, *_):
            if dyna.actor.steps in (84, 168):
                gc.collect()
                counts.append(Counter(map(type, gc.get_objects())))

    fit(agent, SMALL, {"replay.capacity": 50, "env.count": 2}, episodes=12, callbacks=[Census()])
    assert counts[1][ReplayBuffer] <= counts[0][ReplayBuffer]
    # Each environment caches a request for each action that it has taken.
    assert counts[1][torch.Tensor] <= counts[0][torch.Tensor] + 18
