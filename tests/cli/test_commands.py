"""What `fit`, `eval` and `export` show and write."""

import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from conftest import QUIET, SMALL, UNCHECKED, flags, load, logged_steps, process
from PIL import Image
from scipy import stats
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wd_lightning import WeatherAwareUAVEnv, evaluate, export, fit
from wd_lightning.cli.main import _warn_once
from wd_lightning.deployment.export import OnnxCheck
from wd_lightning.environments import Stream, episode_seeds
from wd_lightning.evaluation.agent import Forecasts
from wd_lightning.evaluation.baselines import BASELINES
from wd_lightning.evaluation.episode_set import EpisodeSet, draw
from wd_lightning.evaluation.measures import fly
from wd_lightning.evaluation.scores import reward_errors


def test_fit_then_the_commands_that_it_prints(cli):
    light = {"validation.episodes": 2, "imagination.starts": 8, "model.every": 30, "q.updates_per_step": 0.2}
    light |= {"scenario.steps": 35, "replay.learning_starts": 10, "loop.round_steps": 35, "logging.every_steps": 35}
    done = process("fit", "--episodes", 2, "--run_dir", "my rün", *flags(light))
    assert done.returncode == 0 and "left, return" in done.stderr and "gap closed" in done.stderr
    assert done.stdout.startswith("Trained in all: episodes 2,")
    assert {"config.yaml", "last.ckpt", "best.ckpt", "metrics.csv"} <= {path.name for path in Path("my rün").iterdir()}
    assert pd.read_csv("my rün/metrics.csv")[["episode", "env_steps"]].values.tolist() == [[1, 35], [2, 70]]
    steps = logged_steps("my rün")
    for tag in [
        "train/return",
        "train/epsilon",
        "train/steps_per_second",
        "q/loss",
        "q/mean",
        "q/imagined_share",
        "world_model/loss",
    ]:
        assert steps[tag] == [35, 70]
    assert steps["world_model/held_out_reward_error"] == steps["world_model/trust"] == [70]
    assert steps["validation/return"] == steps["validation/gap_closed"] == [70]
    tags = EventAccumulator("my rün").Reload().Tags()
    assert (
        tags["images"] == [f"validation/{name}" for name in ("flight", "reward_prediction", "dream")]
        and tags["tensors"]
    )
    scoring, resuming = (shlex.split(line)[4:] for line in done.stdout.splitlines() if "python -m" in line)
    assert "particle_filter" in cli(*scoring, "--episodes", 2).out
    assert "episodes 4, real steps 140" in cli(*resuming, "--logging.images", "false").out


def test_eval_json_and_files(cli):
    fit(SMALL, episodes=3, run_dir="run")
    summary = json.loads(cli("eval", "--ckpt_path", "run", "--episodes", 6, "--json", "--out", "out").out)
    episodes, steps = pd.read_csv("out/episodes.csv"), pd.read_csv("out/steps.csv")
    returns = episodes.pivot(index="episode", columns="policy", values="return")
    means = returns.mean()
    assert summary["baselines"] == pytest.approx(means.drop("agent").to_dict())
    assert {"random", "hover", "centroid", "circle", "storm_blind_greedy", "storm_aware_greedy"} < set(means.index)
    assert summary["gap_closed"] == pytest.approx((means.agent - means.random) / (means.optimum - means.random))
    assert summary["return_interval"] == pytest.approx(list(stats.ttest_1samp(returns.agent, 0).confidence_interval()))
    assert returns.le(returns.optimum + 1e-9, axis=0).all(axis=None)
    assert summary["reward_mae"]["one_step"] == pytest.approx(
        (steps.reward - steps.predicted_one_step).abs().mean(), rel=1e-4
    )
    assert steps.query("step in (1, 11)").pipe(lambda s: np.allclose(s.predicted_one_step, s.predicted_open_loop))
    env = WeatherAwareUAVEnv("run/config.yaml")
    env.reset(seed=int(episodes.seed[0]))
    rates = np.array([env.step(action)[4]["rates_mbps"] for action in steps.query("episode == 1").action])
    jain = (rates.sum(1) ** 2 / (10 * (rates**2).sum(1))).mean()
    assert episodes.loc[0, ["rate_mbps", "coverage", "fairness"]].tolist() == pytest.approx(
        [rates.mean(), (rates > 10).mean(), jain]
    )
    assert Image.open("out/flight.gif").n_frames == 14
    assert all(np.std(Image.open(f"out/{name}.png")) > 10 for name in ("flight", "reward_prediction"))


def test_eval_takes_another_scenario_and_reports_no_model_as_null():
    run = fit("paper_dqn", SMALL, episodes=1)
    summary = evaluate(run.folder, "fixed", episodes=1, baselines=()).summary()
    assert summary["baselines"]["optimum"] == pytest.approx(997.139, abs=1e-3) and summary["reward_mae"] is None
    assert np.ptp(evaluate(run.folder, "default", episodes=2, baselines=()).optimum) > 0


def test_reward_errors_by_hand():
    real, predicted = np.array([[1.0], [3.0], [9.0]]), np.array([[1.5], [1.5], [0.0]])
    errors = reward_errors(Forecasts(predicted, real), real, np.array([[True], [True], [False]]))
    assert errors["one_step"] == {"mean": 1, "deviation": 0.5, "largest": 1.5, "relative": 0.5, "r2": -0.25}


def test_the_particle_filter_sees_no_future():
    world, seeds = WeatherAwareUAVEnv({"steps": 30}).world, range(3)
    drawn, other = draw(world, seeds), draw(world, range(3, 6))
    changed = drawn._replace(weather=np.concatenate([drawn.weather[:11], other.weather[11:]]))
    first, second = (
        fly(world, each, BASELINES["particle_filter"].controller(world, seeds)).action for each in (drawn, changed)
    )
    assert (first[:11] == second[:11]).all() and (first != second).any()


def test_the_particle_filter_nearly_matches_hindsight():
    episodes = EpisodeSet(WeatherAwareUAVEnv().world, range(30))
    gain = {
        name: (record.returns - episodes.baselines()["random"].returns).mean()
        for name, record in episodes.baselines().items()
    }
    assert gain["storm_blind_greedy"] < 0.85 * gain["optimum"] < gain["particle_filter"] < gain["optimum"]


def test_streams_share_no_episode():
    seeds = [set(episode_seeds(0, stream, 2000)) for stream in (Stream.TRAINING, Stream.VALIDATION, Stream.EVALUATION)]
    assert len(set.union(*seeds)) == 6000


@pytest.mark.parametrize(
    ("name", "key", "least"),
    [
        ("default", "gap_closed", 0.9),
        ("noisy", "gap_closed", 0.7),
        ("fixed", "mean_return", 994),
        ("city", "gap_closed", 0.88),
        ("town", "gap_closed", 0.7),
        ("harvest", "gap_closed", 0.7),
        ("crossing", "gap_closed", 0.95),
    ],
)
def test_pretrained_policies_hold_their_scores(cli, name, key, least):
    from wd_lightning.checkpoint import pretrained

    episodes = {"city": 15, "town": 8, "harvest": 4, "crossing": 5}.get(name, 20)  # these are slow to score
    assert (
        json.loads(cli("eval", "--ckpt_path", name, "--episodes", episodes, "--json", "--baselines").out)[key] > least
    )
    assert pretrained()[name].stat().st_size < 1e6
    assert "--init_from" in cli("fit", "--ckpt_path", name, status=2).err


def test_fine_tuning_starts_from_the_weights(cli):
    cli(
        "fit",
        "--init_from",
        "default",
        "--config",
        "turbulent",
        "--scenario.users.count",
        4,
        "--steps",
        1,
        "--run_dir",
        "run",
        *flags(QUIET | {"validation.episodes": 0}),
    )
    assert evaluate("run", "default", episodes=10, baselines=()).summary()["gap_closed"] > 0.7
    assert load("run")["wd_lightning"]["steps"] == 1
    assert "q.hidden" in cli("fit", "--init_from", "default", "--q.hidden", "[8]", status=2).err


@pytest.mark.parametrize("source", ["city", "structured", "paper", "matching"])
def test_export_agrees(cli, source):
    import onnx
    import onnxruntime

    named = ["--env.id", "tasks:Matching-v0", "--env.kwargs.multi", "true"] * (source == "matching")
    if source != "city":
        cli("fit", *(named or ["--config", source]), "--steps", 100, "--run_dir", source, *flags(QUIET))
    gaps = ["--scenario.sensors.dropout", 0.3, "--planner.horizon", 2] * (source == "city")
    shown = cli("export", "--ckpt_path", source, "--out", "p.onnx", *named, *gaps)
    assert "% of a sample" in shown.out and "% |" in shown.err
    assert ("city.ckpt" if source == "city" else f"from {source}") in shown.out and ", of step " in shown.out
    session, model = onnxruntime.InferenceSession("p.onnx"), onnx.load("p.onnx")
    onnx.checker.check_model(model)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (8, [18])
    assert [port.name for port in (*session.get_inputs(), *session.get_outputs())] == [
        "observation",
        "state",
        "action",
        "next_state",
    ]
    action, _ = session.run(
        None, {port.name: np.zeros((1, port.shape[1]), np.float32) for port in session.get_inputs()}
    )
    assert action.shape == ((1, 2) if named else (1,)) and b"wd_lightning/" not in Path("p.onnx").read_bytes()


def test_export_refuses_a_file_that_disagrees(monkeypatch):
    from wd_lightning.agent.onnx_graph import Graph

    monkeypatch.setattr(Graph, "forward", lambda self, observation, state: ((observation[:, 0] * 0).long(), state + 0))
    with pytest.raises(ValueError, match="nothing was written"), pytest.warns(UserWarning, match="runs on the CPU"):
        export("fixed", "p.onnx", **{"trainer.accelerator": "gpu"})
    assert not Path("p.onnx").exists()


def test_one_disagreement_lengthens_the_check_of_an_export(monkeypatch):
    class OnceWrong(OnnxCheck):
        def __call__(self, observations):
            actions = super().__call__(observations)
            self.same[-1][0] &= bool(checked)
            checked.append(len(actions))
            return actions

    checked = []
    monkeypatch.setattr("wd_lightning.deployment.export.OnnxCheck", OnceWrong)
    run = fit("paper_dqn", UNCHECKED, steps=100)
    assert export(run.folder, "p.onnx") == pytest.approx(0.9999) and sum(checked) == 10_000


def test_gymnasiums_warnings_lose_their_colours(capsys):
    _warn_once("\x1b[33mWARN: the bounds are equal\x1b[0m")
    assert capsys.readouterr().err == "warning: the bounds are equal\n"
