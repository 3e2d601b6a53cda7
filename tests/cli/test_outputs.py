"""A command replaces or removes only what it wrote itself, never an input, and leaves nothing stale."""

import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random

import pandas as pd
import pytest
from conftest import SMALL, flags
from hypothesis import given, settings
from hypothesis import strategies as st

from wd_lightning import fit, outputs
from wd_lightning.errors import UserError
from wd_lightning.files import HIDDEN, digest
from wd_lightning.outputs import MANIFEST, check_outputs, growing_outputs, protect, write_outputs

OUT = Path("out")
TINY = SMALL | {"scenario.steps": 4, "validation.episodes": 1}
EVAL = ["eval", "--ckpt_path", "default", "--episodes", 1, "--baselines", "--scenario.steps", 3]
COMMANDS = {
    "fit": ["fit", *flags(TINY), "--episodes", 1, "--run_dir"],
    "eval": [*EVAL, "--out"],
    "compare": [
        "compare",
        "no_model",
        "hover",
        *flags(TINY),
        "--episodes",
        1,
        "--seeds",
        1,
        "--eval_episodes",
        1,
        "--out",
    ],
    "tune": [
        "tune",
        "--config",
        "no_model",
        "--space",
        "space.yaml",
        "--trials",
        1,
        *flags(TINY),
        "--episodes",
        1,
        "--out",
    ],
    "export": ["export", "--ckpt_path", "default", "--out"],
}


def contents(folder=OUT):
    """Every file but the product's hidden ones."""
    paths = (path for path in folder.rglob("*") if path.is_file() and not path.name.startswith(HIDDEN))
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def plant(path, data=b"the user's own\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


NAMES = st.sampled_from(["a.csv", "A.csv", "b.png", "logs/a.csv", "logs/deep/b.csv", ".lock", ".a.csv.partial"])
DATA = st.sampled_from([b"", b"1", b"2", b"3"])
PLANTS = st.tuples(
    st.just("user"), st.dictionaries(NAMES, st.sampled_from([b"mine", b"also mine"]), max_size=1), st.just([])
)
WRITES = st.tuples(
    st.sampled_from(["eval", "plan"]), st.dictionaries(NAMES, DATA, max_size=4), st.lists(NAMES, max_size=2)
)


@settings(max_examples=150)
@given(st.lists(PLANTS | WRITES, min_size=2, max_size=8))
def test_any_history_of_commands_and_edits_keeps_the_rule(history):
    with tempfile.TemporaryDirectory() as scratch:
        folder, owners = Path(scratch), {}
        for who, files, inputs in history:
            before = contents(folder)
            if who == "user":
                for name, data in files.items():
                    plant(folder / name, data)
                owners |= dict.fromkeys(files, who)
                continue
            safe = {name: data for name, data in before.items() if owners[name] != who or name in inputs}
            if any(safe.get(name, data) != data for name, data in files.items()):
                with pytest.raises(UserError, match="would be overwritten"):
                    write_outputs(folder, files, who, [folder / name for name in inputs])
                assert contents(folder) == before
            else:
                write_outputs(folder, files, who, [folder / name for name in inputs])
                assert contents(folder) == files | safe
                assert all(any(path.iterdir()) for path in folder.rglob("*") if path.is_dir())
                owners |= dict.fromkeys(files.keys() - safe.keys(), who)


@pytest.mark.parametrize("writes", range(5))
def test_the_run_after_a_kill_knows_its_files(writes, monkeypatch):
    write_outputs(OUT, {"a": b"old", "b": b"old", "gone/c": b"old"}, "eval")
    left, write = iter(range(writes)), outputs.write_atomically
    with monkeypatch.context() as patch, pytest.raises(StopIteration):
        patch.setattr(outputs, "write_atomically", lambda *given: (next(left), write(*given)))
        write_outputs(OUT, {"a": b"new", "b": b"new", "d": b"new"}, "eval")
    write_outputs(OUT, {"a": b"newest"}, "eval")
    assert contents() == {"a": b"newest"}


def test_a_growing_file_survives_a_kill_and_is_the_users_once_edited():
    with growing_outputs(OUT, ["table"], "fit"):
        plant(OUT / "table", b"1")
        shutil.copytree(OUT, "killed")
    check_outputs(Path("killed"), ["table"], "fit")
    check_outputs(OUT, ["table"], "fit")
    plant(OUT / "table", b"1, and a note")
    with pytest.raises(UserError, match="has been changed"):
        check_outputs(OUT, ["table"], "fit")


def test_commands_that_write_at_once_all_keep_their_record():
    groups = [f"plan {number}" for number in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda group: write_outputs(OUT, {group: b"1"}, group), groups))
    assert [outputs.written(OUT, group) for group in groups] == [[group] for group in groups]


def test_two_missions_may_share_a_picture_and_keep_their_own_files():
    write_outputs(OUT, {"a.plan": b"1", "a.png": b"1"}, "plan a.plan")
    write_outputs(OUT, {"a.geojson": b"2", "a.png": b"2"}, "plan a.geojson")
    assert contents() == {"a.plan": b"1", "a.geojson": b"2", "a.png": b"2"}


def test_links_and_folders_are_the_users():
    write_outputs(OUT, {"logs/a": b"1", "b": b"1", "c": b"1"}, "eval")
    (OUT / "logs").rename("kept")
    (OUT / "logs").symlink_to("../kept")
    (OUT / "dangling").symlink_to("nowhere")
    (OUT / "folder").mkdir()
    os.link(OUT / "b", "backup")
    os.link(OUT / "c", "input")
    for name in ("logs/a", "dangling", "folder", "b/within", "c", "../beside"):
        with pytest.raises(UserError):
            write_outputs(OUT, {name: b"2"}, "eval", [Path("input")])
    write_outputs(OUT, {"b": b"2"}, "eval")
    assert Path("kept/a").read_bytes() == Path("backup").read_bytes() == b"1" and not (OUT / "c").exists()


@pytest.mark.parametrize(
    "text", ["{", "[]", '{"eval": {"../photo": ["DIGEST"]}}', '{"eval": {"HERE/photo": ["DIGEST"]}}']
)
def test_a_damaged_manifest_is_refused_and_removes_nothing(text):
    plant(Path("photo"))
    plant(OUT / MANIFEST, text.replace("DIGEST", digest([Path("photo")])).replace("HERE", str(Path.cwd())).encode())
    with pytest.raises(UserError, match="Delete it"):
        write_outputs(OUT, {"a": b"1"}, "eval")
    assert Path("photo").exists() and not contents()


def test_what_a_run_learned_from_may_only_be_written_as_it_is():
    write_outputs(OUT, {"survey/a": b"1", "survey/b": b"1"}, "eval")
    protect([OUT / "survey/a"])
    check_outputs(OUT, ["survey/a"], "eval")
    write_outputs(OUT, {"survey/a": b"1"}, "eval")
    write_outputs(OUT, {}, "eval")
    with pytest.raises(UserError, match="a run has learned from it"):
        write_outputs(OUT, {"survey/a": b"2"}, "eval")
    assert contents() == {"survey/a": b"1"}


@pytest.fixture
def command(cli, unrendered, in_this_process, monkeypatch):
    """Runs a small instance of a real command into a folder. Tracing is slow, and other tests cover it."""
    monkeypatch.setattr("wd_lightning.deployment.export.to_onnx", lambda *_: b"a model")
    monkeypatch.setattr("wd_lightning.deployment.export.agreement", lambda *_: 1.0)
    Path("space.yaml").write_text("q.gamma: [0.5]")

    def run(name, folder, *more, status=0):
        return cli(*COMMANDS[name], folder / "policy.onnx" if name == "export" else folder, *more, status=status)

    return run


@pytest.mark.parametrize("name", COMMANDS)
def test_no_command_changes_a_file_that_it_did_not_write(name, command, monkeypatch):
    random = Random(0)
    folders = ["", "logs/", "figures/", "runs/no_model/seed-0/", "runs/hover/run-0/", "trial-0/"]
    usual = [".lock", ".last.ckpt.partial", ".report.html.partial", "flight_07.csv", "photo.png"]
    foreign = {folder + file: random.randbytes(9) for folder in folders for file in [*usual, random.randbytes(4).hex()]}
    for file, data in foreign.items():
        plant(OUT / file, data)
    command(name, OUT)
    assert foreign.items() < contents().items()

    # At the very names that the command writes, a file is refused before any work and with nothing written.
    own = sorted(file for file in contents().keys() - foreign.keys() if "events.out" not in file)
    for work in ("training.fit.Board", "evaluation.scorer.Scorer.score", "deployment.export.to_onnx"):
        monkeypatch.setattr(f"wd_lightning.{work}", lambda *_: pytest.fail("the work began"))
    early = [file for file in own if not file.startswith(("reward_prediction", "dream"))]  # only some policies predict
    for number, file in enumerate(random.sample(early, min(len(early), 6))):
        folder = Path(f"out-{number}")
        plant(folder / file)
        assert str((folder / file).parent) in command(name, folder, status=2).err
        assert contents(folder) == {file: b"the user's own\n"}


@pytest.mark.parametrize("name", ["compare", "tune"])
def test_an_experiment_resumes_without_its_record_but_spares_inputs_and_edits(name, command):
    command(name, OUT)
    for path in OUT.rglob(f"{HIDDEN}*"):
        path.unlink()
    pinned = next(OUT.rglob("settings.yaml"))
    pinned.write_text(pinned.read_text().replace("  accelerator: cpu\n", ""))  # as if the setting were a later one
    command(name, OUT, "--seeds" if name == "compare" else "--trials", 2)
    assert len(list(OUT.rglob("result.json"))) == (3 if name == "compare" else 2)
    if name == "tune":
        assert (
            "best.yaml is an input"
            in command(name, OUT, "--config", OUT / "best.yaml", "--q.gamma", 0.85, status=2).err
        )
    table = OUT / ("table.csv" if name == "compare" else "trials.csv")
    plant(table)
    before = contents()
    assert f"{table} would be overwritten" in command(name, OUT, status=2).err and contents() == before


def test_a_resume_spares_a_table_that_is_not_its_own_and_an_edited_config():
    fit(TINY, episodes=1, run_dir="run")
    plant(OUT / "metrics.csv", b"episode,env_steps,return,length,epsilon\n1,4,0.5,4,1.0\n")
    shutil.copy("run/last.ckpt", OUT)
    with pytest.raises(UserError, match=r"metrics\.csv would be overwritten"):
        fit(ckpt_path=OUT, episodes=2)
    with pytest.raises(UserError, match=r"config\.yaml is an input"):
        fit("run/config.yaml", ckpt_path="run", episodes=2)
    plant(Path("run/config.yaml"), b"# my notes")
    with pytest.raises(UserError, match=r"config\.yaml would be overwritten"):
        fit(ckpt_path="run", episodes=2)


def test_an_evaluation_removes_its_stale_files_but_not_what_a_run_needs(command, cli):
    command("eval", OUT, "--episodes", 2)
    data = {"scenario.users.file": str(OUT / "survey/flight_02.csv"), "scenario.steps": 3}
    fit(TINY, data, episodes=1, run_dir="run")
    cli("eval", "--policy", "random", "--env.id", "CartPole-v1", "--episodes", 1, "--out", OUT)
    assert contents().keys() == {
        "summary.json",
        "report.html",
        "episodes.csv",
        "steps.csv",
        "table.tex",
        "survey/flight_02.csv",
    }
    assert not (OUT / "logs").exists() and fit(ckpt_path="run", episodes=2).episodes == 2


@pytest.mark.usefixtures("unrendered")
def test_a_scored_log_stays_though_an_evaluation_wrote_it(cli, site_run, unrendered):
    log = pd.read_csv(site_run.parent / "0.csv").head(60).to_csv(index=False).encode()
    write_outputs(OUT, {"map.csv": log, "logs/flight_01.csv": log, "radio_map_2.png": b""}, "eval")
    scoring = ["eval", "--ckpt_path", site_run, "--out", OUT, "--logs"]
    assert "map.csv is an input" in cli(*scoring, OUT / "map.csv", status=2).err
    cli(*scoring, OUT / "logs")
    after = contents()
    assert after["logs/flight_01.csv"] == log != after["map.csv"] and "radio_map_2.png" not in after
