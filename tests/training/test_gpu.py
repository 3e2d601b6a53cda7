"""Training, resuming and scoring on a CUDA device, and checkpoints that move between it and the CPU."""

import json
import os
from pathlib import Path

import pytest
import torch
from conftest import FROM_LOGS, QUIET, SMALL, assert_same_run, flags, load, process
from made_up_site import flight

from wd_lightning import evaluate, fit, load_policy

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

GPU, CPU = ({"trainer.accelerator": name} for name in ("gpu", "cpu"))
GENERAL = QUIET | {"replay.learning_starts": 20, "validation.episodes": 2, "q.updates_per_step": 0.5}
GENERAL |= {"model.every": 10, "loop.round_steps": 10, "imagination.gated": False}
AGENTS = {
    "default": [SMALL],
    "noisy": ["noisy", SMALL, {"scenario.sensors.dropout": 0.2, "env.count": 2}],
    "city": ["city", SMALL, {"scenario.grid_size": 32}],
    "storm_front": ["storm_front", SMALL],
    "fleet": ["fleet", SMALL],
    "logs": [FROM_LOGS, {"logs.files": "flight.csv", "scenario.steps": 15}],
    "paper": ["paper", SMALL, {"planner.kind": "shooting"}],
    "paper_dqn": ["paper_dqn", SMALL],
    "structured": ["structured", SMALL],
    "cartpole": [GENERAL, {"env.id": "CartPole-v1"}],
    "taxi": [GENERAL, {"env.id": "Taxi-v4"}],
}
PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


@pytest.fixture(params=AGENTS)
def agent(request):
    flight(0, seconds=60).to_csv("flight.csv", index=False)
    return AGENTS[request.param]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_resume_on_the_gpu_equals_one_run(agent, precision):
    given = *agent, GPU, {"trainer.precision": precision}
    fit(*given, {"logging.images": precision == "32-true"}, steps=100, run_dir="whole")
    fit(*given, steps=47, run_dir="parts")
    fit(ckpt_path="parts", steps=100)
    (q_optimizer, *_) = load("whole")["optimizer_states"]
    assert q_optimizer["state"][0]["exp_avg"].is_cuda and q_optimizer["state"][0]["exp_avg"].any()
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_run_moves_between_devices(agent, precision):
    fit(*agent, {"trainer.precision": precision}, steps=60, run_dir="run")
    for steps, device in ((100, GPU), (140, CPU), (180, GPU)):
        updates = load("run")["optimizer_states"][0]["state"].get(0, {"step": 0})["step"]
        fit(device, ckpt_path="run", steps=steps)
        moments = load("run")["optimizer_states"][0]["state"][0]
        assert moments["step"] > updates and moments["exp_avg"].is_cuda == (device is GPU)
    world = ["noisy"] if "logs.files" in agent[-1] else []
    on_gpu, on_cpu = (evaluate("run", *world, episodes=3, baselines=(), **device).summary() for device in (GPU, CPU))
    assert on_gpu["mean_return"] == pytest.approx(on_cpu["mean_return"], rel=0.02)


@pytest.mark.parametrize("name", ["default", "noisy", "city", "fleet", "fixed", "town", "harvest", "crossing"])
def test_a_pretrained_policy_scores_the_same_on_both(name):
    on_gpu, on_cpu = (evaluate(name, episodes=10, baselines=(), **device).summary() for device in (GPU, CPU))
    assert on_gpu["gap_closed"] == pytest.approx(on_cpu["gap_closed"], abs=0.02)


def test_a_gpu_run_is_used_where_there_is_none():
    fit(SMALL, GPU, {"trainer.precision": "16-mixed"}, steps=60, run_dir="run")
    without = {"env": os.environ | {"CUDA_VISIBLE_DEVICES": ""}}
    refused = process("fit", "--ckpt_path", "run", "--steps", 80, **without)
    assert refused.returncode == 2 and "trainer.accelerator" in refused.stderr
    resumed = process("fit", "--ckpt_path", "run", "--steps", 80, *flags(CPU), **without)
    assert resumed.returncode == 0, resumed.stderr
    assert load("run")["wd_lightning"]["steps"] >= 80


@pytest.mark.parametrize("name", ["default", "city", "fleet"])
def test_the_report_of_a_gpu_evaluation(cli, name):
    given = "eval", "--ckpt_path", name, "--episodes", 2, "--json", "--baselines"
    on_gpu, on_cpu = (json.loads(cli(*given, *more).out) for more in ([*flags(GPU), "--out", "out"], []))
    assert on_gpu["mean_return"] == pytest.approx(on_cpu["mean_return"], rel=0.02)
    assert Path("out/dream.gif").exists()


def test_a_loaded_policy_stays_on_its_device():
    evaluate(policy := load_policy("default"), episodes=1, baselines=(), **GPU)
    assert policy.q_learner.unit.is_cpu
