"""What `eval --out` makes of a user's own environment: its routes, its learned map and the numbers in its `info`."""

import json
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
import torch
from conftest import QUIET, logged
from controlled import Tuning
from policies import Answering
from tasks import Band, Counting

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit
from wd_lightning.reports.evaluation.files import write_evaluation
from wd_lightning.reports.evaluation.own_figures import routes_figure
from wd_lightning.reports.evaluation.sheets import episode_table, step_table
from wd_lightning.reports.words import cell

FORMULA = "=1+<img src=x>\x1b"


class Telling(gym.Wrapper):
    """Adds to `info` whatever `tell` makes of the step's number and its reward."""

    def __init__(self, env, tell):
        super().__init__(env)
        self.tell = tell

    def reset(self, **options):
        self.steps = 0
        return self.env.reset(**options)

    def step(self, action):
        *outcome, info = self.env.step(action)
        self.steps += 1
        return *outcome, info | self.tell(self.steps, outcome[1])


def awkward(step, reward):
    endless = {}
    endless["again"] = endless
    return {
        "reward": np.float32(2 * step),
        "info.reward": 7,
        "late": np.bool_(step > 1),
        "gaps": [1, np.inf, np.nan][step - 1],
        "never": np.nan,
        "link": {"snr": torch.tensor(0.5, requires_grad=True), 3: np.array([step])},
        "pair": (step, -step),
        FORMULA: 1,
        "left out": ["text", None, np.zeros(17), 1j, 10**400, endless, b"x", [[1], [1, 2]]][step],
        "nor these": dict(enumerate(["3", 1j, 10**400, endless, b"x", [[1], [1, 2]], np.array(["4"])])),
    } | ({"once": 5} if step == 2 else {})


@pytest.mark.usefixtures("unrendered")
def test_any_info_is_written_and_its_keys_stay_text():
    results = evaluate(Answering(lambda: (0, None)), env=lambda: Telling(Counting(), awkward), episodes=2)
    write_evaluation(results, Path("out"))
    steps, shown = pd.read_csv("out/steps.csv")[:3], "=1+<img src=x> "
    expected = {
        "reward": [1, 2, 3],
        "info.info.reward": [2, 4, 6],
        "info.reward": [7, 7, 7],
        "late": [0, 1, 1],
        "gaps": [1, np.inf, np.nan],
        "never": [np.nan] * 3,
        "link.snr": [0.5] * 3,
        "link.3": [1, 2, 3],
        "pair_1": [1, 2, 3],
        "pair_2": [-1, -2, -3],
        f"'{shown}": [1, 1, 1],
        "once": [np.nan, 5, np.nan],
    }
    np.testing.assert_equal(steps.iloc[:, 3:].to_dict("list"), expected)
    summary = json.loads(Path("out/summary.json").read_text(), parse_constant=pytest.fail)
    info = {key: (own["mean"], own["last"]) for key, own in summary["info"].items()}
    assert [info[key] for key in ("reward", "gaps", "never", "once")] == [(4, 6), (1, 1), (None, None), (5, 5)]
    assert summary["policies"]["random"]["info"] == summary["info"]
    episodes, page = pd.read_csv("out/episodes.csv"), Path("out/report.html").read_text()
    assert episodes["reward_last"].tolist() == [6] * 4 and f"'{shown}_mean" in episodes
    assert "<img src=x" not in page and "&lt;img src=x&gt;, last" in page


def test_info_counts_in_episodes_whose_steps_are_not_kept_and_its_keys_are_limited(monkeypatch):
    class Rare(Counting):
        def step(self, action):
            return *super().step(action)[:4], {f"key {self.np_random.integers(10**9)}": 1, "total": self.total}

    monkeypatch.setattr("wd_lightning.evaluation.scorer.MAX_SCORED_STEPS", 100)
    with pytest.warns(UserWarning, match="over 200 numbers"):
        results = evaluate("random", env=Rare, episodes=80)
    assert step_table(results)["episode"].max() == 20 and len(results.summary()["info"]) == 200
    assert episode_table(results)["total_last"].tolist() == np.repeat([3, 6, 9, 12], 20).tolist()


def test_a_wrappers_info_is_kept_for_the_baselines_too():
    def make():
        return Telling(WeatherAwareUAVEnv({"grid_size": 8, "steps": 4}), lambda _, reward: {"twice": 2 * reward})

    results = evaluate(Answering(lambda: (1, None)), env=make, episodes=21, baselines=["centroid"])
    rows = results.summary()["policies"]
    assert {"centroid", "optimum"} < rows.keys()
    assert all(list(row["info"]) == ["twice"] for row in rows.values())
    assert all(row["info"]["twice"]["mean"] == pytest.approx(row["mean_return"] / 2) for row in rows.values())
    steps = step_table(results)
    assert steps["twice"].tolist() == pytest.approx(2 * steps["reward"]) and "altitude_m" in steps


class BuiltUp(Band):
    ROOFS = np.zeros((5, 4))
    ROOFS[4, 0] = 20
    structure = replace(Band.structure, buildings=ROOFS, altitude=200, goal=(200, 1300))


def test_the_routes_are_drawn_in_the_environments_units_among_what_it_declares():
    results = evaluate(Answering(lambda: (0, None)), env=BuiltUp, episodes=1)
    env = BuiltUp()
    observed = np.array([env.reset(seed=results.seeds[0])[0], *(env.step(0)[0] for _ in range(30))])
    assert (step_table(results)[["x", "y"]] == observed[1:, :2]).all(axis=None)
    axes = routes_figure(results.tracks).axes[0]
    lines = {line.get_label(): line.get_xydata() for line in axes.lines}
    assert any(np.array_equal(points, observed[:, :2]) for points in lines.values())
    np.testing.assert_array_equal(lines["users"], observed[-1, 2:14].reshape(6, 2))
    assert len(lines["user who has left"]) == env.away.sum() > 0 and lines["goal"].tolist() == [[200, 1300]]
    roofs = axes.images[0]
    assert roofs.origin == "lower" and list(roofs.get_extent()) == [-250, 250, 1000, 1400]
    assert np.argwhere(roofs.get_array()[..., 3]).tolist() == [[0, 4]]


def test_a_fleet_under_other_rewards_has_numbered_routes():
    def make():
        fleet = WeatherAwareUAVEnv({"grid_size": 8, "steps": 3, "fleet.count": 2})
        return gym.wrappers.TransformReward(fleet, lambda reward: reward + 1)

    with pytest.warns(UserWarning, match="no gap closed"):
        results = evaluate("random", env=make, episodes=1)
    last, numbers = step_table(results).iloc[-1], routes_figure(results.tracks).axes[0].texts
    assert {text.get_text(): tuple(text.xy) for text in numbers} == {n: (last[f"x_{n}"], last[f"y_{n}"]) for n in "12"}
    assert "covered_users" in last


@pytest.mark.usefixtures("unrendered")
def test_the_learned_map_is_strongest_at_the_users():
    world = {"steps": 3, "users.count": 2, "weather.storms": 0}
    with pytest.warns(UserWarning, match="no gap closed"):
        results = evaluate("default", env=lambda: gym.wrappers.ClipReward(WeatherAwareUAVEnv(world), 0, 1), episodes=1)
    assert {"flight.png", "learned_map.png"} < set(write_evaluation(results, Path("out")))
    believed, users = pd.read_csv("out/learned_map.csv").query("step == 0"), results.tracks["agent"].users[0]
    nearest_m = np.linalg.norm(believed[["x", "y"]].to_numpy()[..., None] - users, axis=1).min(axis=1)
    assert np.corrcoef(nearest_m, believed["strongest_gain_db"])[0, 1] < -0.5 and np.ptp(believed["reward"]) > 0


def test_tensorboard_has_the_info_of_validation():
    settings = {"validation.episodes": 1, "replay.learning_starts": 3, "loop.round_steps": 3}
    run = fit(QUIET, settings, env=lambda: Telling(Counting(), lambda step, _: {"step": step}), steps=6)
    assert [logged(run.folder)[f"validation/info/step_{kind}"][-1].value for kind in ("mean", "last")] == [2, 3]


def test_a_cell_keeps_its_columns_digits_and_zero_has_no_sign():
    assert [cell(0.047, ".4f"), cell(0.0047, ".2f"), cell(-1e-4, ".0%")] == ["0.0470", "0.0047", "0%"]


class Idle(Tuning):
    def __init__(self, space):
        self.action_space = space

    def step(self, action):
        return self.cue, 0.0, True, False, {}


@pytest.mark.parametrize(
    ("space", "action", "columns"),
    [
        (gym.spaces.Discrete(2, start=3), 4, {"action": 4}),
        (gym.spaces.MultiDiscrete([2, 3]), [1, 2], {"action_1": 1, "action_2": 2}),
        (gym.spaces.Box(0, 360, (2,)), [90, 180], {"action_1": 90, "action_2": 180}),
        (
            gym.spaces.Dict(power=gym.spaces.Box(10, 30, ()), user=gym.spaces.Discrete(5)),
            {"power": 25, "user": 3},
            {"action.power": 25, "action.user": 3},
        ),
    ],
    ids=str,
)
def test_the_steps_have_the_actions_that_the_environment_took(space, action, columns):
    steps = step_table(evaluate(Answering(lambda: (action, None)), env=lambda: Idle(space), episodes=2))
    assert steps.filter(like="action").to_dict("records") == [columns] * 2
