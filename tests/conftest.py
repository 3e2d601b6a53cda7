import gc
import json
import os
import subprocess
import sys
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import settings
from PIL import Image
from remembered import remember_slow_calls

from wd_lightning.cli.main import run
from wd_lightning.experiments.jobs import perform

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
gc.set_threshold(50_000)
remember_slow_calls()
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["PYTHONPATH"] = str(Path(__file__).parent)  # so that subprocesses find `tasks`
os.environ["SDL_VIDEODRIVER"] = "dummy"

ROOT = Path(__file__).parents[1]
COMMAND = [sys.executable, "-m", "wd_lightning"]
QUIET = {"logging.progress": False, "logging.images": False}
UNCHECKED = QUIET | {"validation.episodes": 0}
SMALL = QUIET | {
    "scenario.steps": 14,
    "scenario.grid_size": 16,
    "replay.learning_starts": 20,
    "loop.round_steps": 4,
    "validation.episodes": 3,
    "validation.every_episodes": 2,
    "logging.every_steps": 42,
    "q.updates_per_step": 0.5,
    "q.target_every": 6,
    "model.every": 8,
    "q.batch_size": 32,
    "imagination.starts": 32,
    "exploration.decay": 0.9,
    "imagination.horizon": 3,
    "model.waves": 9,
}
"""A run of a second or so. Its rounds, target copies and episodes all end at different steps."""
FROM_LOGS = QUIET | {name: SMALL[name] for name in ("replay.learning_starts", "q.batch_size", "model.waves")}
FROM_LOGS |= {"loop.round_steps": 20, "imagination.starts": 8, "imagination.horizon": 3, "model.every": 10}


def flags(settings):
    return [word for name, value in settings.items() for word in (f"--{name}", json.dumps(value).strip('"'))]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(autouse=True, scope="module")
def libraries_left_out_of_collections():
    """They are millions of lasting objects, which the garbage collector would scan again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def short_export_check(monkeypatch):
    monkeypatch.setattr("wd_lightning.deployment.export.FLAWLESS_STEPS", 600)


@pytest.fixture
def cli(capsys):
    """The real command line, without the seconds that a new process spends on imports."""

    def call(*words, status=0):
        capsys.readouterr()
        outcome = Outcome(run([str(word) for word in words]), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        return outcome

    return call


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are built but not rendered, which is most of their time. Other tests look at them."""
    blank = BytesIO()
    Image.new("RGB", (1, 1)).save(blank, "PNG")
    monkeypatch.setattr("wd_lightning.reports.style.encode", lambda *_, **__: blank.getvalue())
    monkeypatch.setattr("wd_lightning.reports.style.pixels", lambda *_, **__: np.zeros((1, 1, 3), np.uint8))
    monkeypatch.setattr("wd_lightning.reports.evaluation.files.animations", lambda *_: {})


@pytest.fixture
def in_this_process(monkeypatch):
    """Saves each command the seconds that new workers spend on imports."""
    monkeypatch.setattr(
        "wd_lightning.experiments.executors.LocalExecutor.run", lambda _, jobs: ((j, perform(j)) for j in jobs)
    )


@pytest.fixture(scope="session")
def site_run(tmp_path_factory):
    """Learned from four flights over the made-up site, whose levels differ by several dB."""
    from made_up_site import MAST, MAST_DEG, flight

    from wd_lightning import fit

    folder = tmp_path_factory.mktemp("site")
    for number, offset_db in enumerate((-3, 3, -1, 1)):
        flight(number, offset_db).to_csv(folder / f"{number}.csv", index=False)
    (folder / "mast.csv").write_text("lat,lon,alt_m\n{},{},{}\n".format(*MAST_DEG, MAST[2]))
    given = {"scenario.users.file": folder / "mast.csv", "loop.round_steps": 100, "q.updates_per_step": 0.1}
    return fit(FROM_LOGS, given, logs=folder, steps=200, run_dir=folder / "run").folder


def process(*words, **options):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, timeout=200, **options)


def load(path):
    path = Path(path)
    with (path / "last.ckpt" if path.is_dir() else path).open("rb") as file:
        return torch.load(file, weights_only=True)


def assert_same(a, b, where=""):
    if isinstance(a, dict):
        assert a.keys() == b.keys(), where
        for key in a:
            assert_same(a[key], b[key], f"{where}.{key}")
    elif isinstance(a, list | tuple):
        for i, pair in enumerate(zip(a, b, strict=True)):
            assert_same(*pair, f"{where}[{i}]")
    elif isinstance(a, torch.Tensor):
        assert a.shape == b.shape and ((a == b) | (a.isnan() & b.isnan())).all(), where  # NaN is a missing gain
    else:
        assert a == b, where


def assert_same_run(a, b):
    """Bit for bit: weights, optimizers, loss scale, replay, random states and metrics.csv."""
    first, second = load(a), load(b)
    for key in ("state_dict", "optimizer_states", "training", *{"MixedPrecision"} & first.keys()):
        assert_same(first[key], second[key], key)
    assert Path(a, "metrics.csv").read_bytes() == Path(b, "metrics.csv").read_bytes()


def logged(folder):
    """Each TensorBoard scalar's events, as TensorBoard's own reader shows them."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}


def logged_steps(folder):
    return {tag: [event.step for event in events] for tag, events in logged(folder).items()}
