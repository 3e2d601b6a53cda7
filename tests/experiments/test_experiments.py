import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import QUIET, SMALL, assert_same_run, flags
from distributed import Future, LocalCluster
from distributed.comm import CommClosedError
from dying import perform_or_die
from scipy import stats

from wd_lightning import fit
from wd_lightning.config.loading import load_settings
from wd_lightning.experiments.arms import parse_arms
from wd_lightning.experiments.compare import compare
from wd_lightning.reports.comparison.seed_statistics import ArmRuns, chance_to_beat, estimate
from wd_lightning.reports.markup import as_latex

SETTINGS = [*flags(SMALL), "--episodes", 3, "--eval_episodes", 4]
IN_THIS_PROCESS = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
NASTY = "=1&<img src=x onerror=alert(1)>$_%.yaml"


def stamps(pattern):
    return {path: path.stat().st_mtime_ns for path in Path().glob(pattern)}


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_compare_reports_then_skips_resumes_extends_and_refuses(cli):
    Path(NASTY).write_text("include: no_model")
    command = ["compare", "default", NASTY, "--out", "out", *SETTINGS]
    text = cli(*command, "--seeds", 2, "--threshold", 1.5).out
    assert "chance that" in text and "too few seeds" in text and "never reached" in text
    finished = stamps("out/runs/*/*/last.ckpt")
    fit(SMALL, episodes=1, seed=2, run_dir="out/runs/default/seed-2")  # as if it had been cut short
    cli(*command, "--seeds", 3)
    assert finished.items() < stamps("out/runs/*/*/last.ckpt").items()
    fit(SMALL, episodes=3, seed=2, run_dir="whole")
    assert_same_run("whole", "out/runs/default/seed-2")

    table, seeds = pd.read_csv("out/table.csv"), pd.read_csv("out/seeds.csv")
    assert table["arm"].tolist() == ["default", f"'{NASTY}"]
    assert table["return"][0] == pytest.approx(stats.trim_mean(seeds["return"][:3], 0.25))
    assert (table["return_low"] <= table["return"]).all() and (table["return"] <= table["return_high"]).all()
    page = Path("out/report.html").read_text()
    assert "<img src=x" not in page and "&lt;img src=x" in page and page.count('src="data:image/png') == 6
    assert r"=1\&\ensuremath{<}img" in Path("out/table.tex").read_text()
    assert r"\<img" in Path("out/table.md").read_text()
    assert {"training.pdf", "validation.png", "default_flight.pdf"} < {
        path.name for path in Path("out/figures").iterdir()
    }
    assert "q.gamma 0.85, not 0.1" in cli(*command, "--q.gamma", 0.1, status=2).err

    before = stamps("out/runs/**/*")
    text = cli("compare", "out/runs/default", "whole", "--out", "again", "--seed", 7, *SETTINGS).out
    assert "chance that" not in text and "beats whole" in pd.read_csv("again/table.csv")  # `whole` has one seed
    assert pd.read_csv("again/table.csv")["return"].tolist() == [table["return"][0], seeds["return"][2]]
    assert before == stamps("out/runs/**/*")


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_a_sweep_trains_an_arm_for_each_value(cli):
    text = cli("compare", "paper_dqn", "--sweep", "users=2,5", "--seeds", 1, "--out", "out", *SETTINGS).out
    runs = {n: load_settings([f"out/runs/paper_dqn+users={n}/seed-0/config.yaml"]) for n in (2, 5)}
    assert all(settings.scenario.users.count == count for count, settings in runs.items())
    assert Path("out/figures/sweep.pdf").exists() and "chance" not in text


@pytest.mark.usefixtures("unrendered")
def test_failed_and_crashed_runs_stop_no_other(cli, monkeypatch):
    monkeypatch.setattr("wd_lightning.experiments.executors.perform", perform_or_die)
    arms = [f"env.kwargs.fault={fault}" for fault in ("crash", "raise", "none")]
    task = flags(QUIET | {"env.id": "tasks:Counting-v0", "steps": 50})
    outcome = cli("compare", *arms, "--seeds", 1, "--workers", 1, "--out", "out", *task, status=1)
    assert "the antenna fell off" in outcome.err and "its process died" in outcome.err
    assert pd.read_csv("out/table.csv")["arm"].tolist() == arms[2:]
    assert "the antenna fell off" in Path("out/report.html").read_text()


def test_statistics_by_hand():
    assert estimate([0, 1, 2, 100])[0] == 1.5 and estimate([1, 2])[1:] == (None, None)
    assert estimate([5, 5, 5]) == (5, 5, 5)
    assert chance_to_beat([1, 3], [1, 2]) == 2.5 / 4
    assert r"{[}a]" in as_latex([["arm"], ["[a]"]])


@pytest.mark.usefixtures("in_this_process")
def test_tune_prunes_resumes_and_writes_a_config(cli):
    Path("space.yaml").write_text(
        "q:\n  learning_rate: {low: 1e-6, high: 1e-2, log: true}\n  hidden: [[8], [8, 8]]\n"
        "model.memory: {low: 0, high: 4}"
    )
    command = [
        "tune",
        "--config",
        "structured",
        "--config",
        "no_model",
        "--space",
        "space.yaml",
        "--out",
        "out",
        "--batch",
        3,
        "--episodes",
        6,
        *flags(SMALL | {"scenario.steps": 8, "loop.round_steps": 8, "replay.learning_starts": 8}),
    ]
    cli(*command, "--trials", 3)
    finished = stamps("out/*/last.ckpt")
    Path("out/study.log.lock").symlink_to("out/study.log")  # a kill can leave Optuna's lock, and half a line
    with Path("out/study.log").open("a") as log:
        log.write('{"op_code": 4, "wor')
    cli(*command, "--trials", 9)
    assert finished.items() < stamps("out/*/last.ckpt").items()
    trials, best = pd.read_csv("out/trials.csv"), load_settings(["out/best.yaml"])
    assert len(trials) == 9 and set(trials["state"]) == {"complete", "pruned"}
    winner = trials.query("state == 'complete'").nlargest(1, "return").iloc[0]
    assert best.q.learning_rate == pytest.approx(winner["q.learning_rate"]) and best.imagination.share == 0
    pruned = trials.index[trials["state"] == "pruned"][0]
    assert len(pd.read_csv(f"out/trial-{pruned}/metrics.csv")) < 6
    for text, message in [
        ("q.gamma: [0.1]", "choose another --out"),
        ("q.gama: [0.1]", "q.gamma?"),
        ("q.gamma: {low: 0, high: 2}", "q.gamma"),
        ("seed: [1]", "cannot be searched"),
    ]:
        Path("space.yaml").write_text(text)
        assert message in cli(*command, "--trials", 9, status=2).err


@pytest.mark.usefixtures("in_this_process")
def test_a_lost_cluster_stops_a_search_that_then_resumes(cli, monkeypatch):
    def lost(*_):
        raise CommClosedError

    Path("space.yaml").write_text("q.gamma: [0.5]")
    command = "tune", "--space", "space.yaml", "--out", "out", "--trials", 1, "--episodes", 1, *flags(SMALL)
    with monkeypatch.context() as patch, LocalCluster(**IN_THIS_PROCESS, n_workers=1) as cluster:
        patch.setattr(Future, "result", lost)
        assert "resumes it" in cli(*command, "--scheduler", cluster.scheduler_address, status=2).err
    assert "1 complete" in cli(*command).out


def until(condition, seconds=100):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def test_a_cluster_survives_a_killed_worker_and_agrees_with_local_runs(in_this_process, unrendered):
    Path("users.csv").write_text("x,y\n10,20\n30,40\n")
    arms = parse_arms(["structured"], None, SMALL | {"episodes": 3, "scenario.users.file": "users.csv"})
    with LocalCluster(**IN_THIS_PROCESS, n_workers=0, threads_per_worker=1) as cluster, ThreadPoolExecutor() as threads:
        address, options = cluster.scheduler_address, ["--host", "127.0.0.1", "--no-dashboard", "--no-nanny"]
        options += ["--preload", "import gc; gc.set_threshold(50_000)"]
        command = [sys.executable, "-m", "dask", "worker", address, "--nthreads", "1", *options]
        with subprocess.Popen([*command, "--dashboard-address", "127.0.0.1:0"], stderr=subprocess.DEVNULL) as worker:
            try:
                outcome = threads.submit(compare, arms, Path("far"), 3, 4, scheduler=address)
                finished = until(lambda: stamps("far/runs/*/*/result.json"))
            finally:
                worker.kill()
                cluster.scale(1)  # a worker in this process takes over
        assert not outcome.result(100).failures
    assert finished.items() < stamps("far/runs/*/*/result.json").items()
    assert load_settings(["far/runs/structured/seed-0/config.yaml"]) == arms[0].settings
    compare(arms, Path("near"), 2, 4)
    near, far = (pd.read_csv(f"{out}/seeds.csv")["return"] for out in ("near", "far"))
    assert len(far) == 3 and np.array_equal(near, far[:2])
    for seed in (0, 1):
        assert_same_run(f"near/runs/structured/seed-{seed}", f"far/runs/structured/seed-{seed}")


def test_a_paired_interval_counts_the_seeds_where_all_episodes_are_alike():
    def arm(*means, trained=True):
        return ArmRuns(
            "", "", [{"returns": [m] * 4, "evaluation": {"mean_return": m}} for m in means], {}, None, trained
        )

    reach = 4.303 * 2 / 3**0.5  # Student's t for three seeds
    assert arm(10.0, 12.0, 14.0).less(arm(5.0, trained=False)) == pytest.approx((7, 7 - reach, 7 + reach), abs=0.01)
    assert arm(12.0, trained=False).less(arm(5.0, trained=False)) == (7, 7, 7)
    assert arm(12.0).less(arm(5.0, trained=False)) == (7, None, None)


@pytest.mark.usefixtures("in_this_process", "unrendered")
def test_every_table_says_when_the_worlds_differ_and_a_later_report_has_no_stale_figure(cli):
    Path("noisy").mkdir()  # as `eval --out noisy` leaves one
    options = "--out", "out", "--eval_episodes", 2, "--scenario.steps", 3
    text = cli("compare", "policy=default", "policy=noisy", *options).out
    assert text.count("world (they differ)") == 2 and "gain_noise_db=" in text.replace("\\", "")
    assert Path("out/table.tex").read_text().count("they differ") == 2
    assert Path("out/report.html").read_text().count("they differ") == 2
    assert [pd.read_csv(f"out/{name}.csv")["world"].nunique() for name in ("table", "seeds")] == [2, 2]

    with pytest.warns(UserWarning, match="cannot sense|runs/noisy/run-0: kept") as caught:
        text = cli("compare", "policy=default", "--sweep", "altitude_m=60,100", *options).out
    page = Path("out/report.html").read_text()
    assert "default (altitude_m=60): scenario.flight.altitude_m: the policy cannot sense" in page
    assert len(caught) == 2 and "kept from an earlier comparison" in page and "they differ" not in text + page
    assert not list(Path("out/figures").glob("noisy*")) and not Path("out/figures/rate_cdf.png").exists()
