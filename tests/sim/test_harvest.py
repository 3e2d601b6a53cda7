"""Collecting data and keeping it fresh, with their baselines."""

from itertools import permutations

import numpy as np
import own_objectives
import pytest
import torch
from conftest import SMALL, assert_same, load

from wd_lightning import Scheduled, WeatherAwareUAVEnv, fit
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.evaluation.baselines.visits import search
from wd_lightning.evaluation.baselines.visits.rounds import rounds, shortest_round
from wd_lightning.evaluation.baselines.visits.tours import TourSimulator
from wd_lightning.evaluation.baselines.ways import NO_WAY, Ways
from wd_lightning.evaluation.episode_set import EpisodeSet
from wd_lightning.evaluation.measures import episode_measures
from wd_lightning.objectives import array_namespace, objective_of

LITTLE = ["harvest", {"grid_size": 14, "steps": 24, "users.count": 6, "sensors.gain_noise_db": 0}]
FRESH = {"reward.objective": "freshness", "reward.update_mbit": 2}
# Two users on a line with the start, under a law by which only a UAV overhead gets anything: 4 Mbit a step.
LINE = {
    "grid_size": 8,
    "cell_m": 100,
    "steps": 8,
    "weather.storms": 0,
    "users.positions_m": [[100, 0], [600, 0]],
    "flight": {"start": [3, 0], "altitude_m": 1},
    "channel": {"exponent": 8, "bandwidth_hz": 4e6, "power_dbm": -34},
}


class Largest(Scheduled):
    """Each user's value is the most that any link has carried for it."""

    def serve(self, link_mbit, values, present):
        xp = array_namespace(link_mbit)
        best = xp.maximum(values[..., 0], xp.max(link_mbit, axis=-2))
        return xp.sum(best - values[..., 0], axis=-1), best[..., None]

    def waiting(self, values):
        return values[..., 0] < 1


def plugged(monkeypatch, **methods):
    monkeypatch.setattr(own_objectives, "Largest", type("Largest", (Largest,), methods), raising=False)
    return {"reward.plugin": "own_objectives:Largest"}


@pytest.mark.parametrize(("count", "step_s"), [(1, 1), (3, 0.5)])
def test_each_uav_takes_what_the_whole_band_carries_from_its_strongest_user_with_data(count, step_s):
    env = WeatherAwareUAVEnv([*LITTLE, {"fleet.count": count, "step_s": step_s, "reward.data_mbit": [1, 4]}])
    columns, generator = env.structure.columns(6), np.random.default_rng(0)
    assert (env.structure.objective, env.structure.user_values) == ("collect", 1)
    first = np.atleast_2d(env.reset(seed=2)[0])[0, columns.user_values]
    left, done = first.astype(float), False
    while not done:
        actions = (generator.random((count, 9)) * env.action_masks().reshape(count, 9)).argmax(axis=1)
        observation, reward, done, _, info = env.step(actions if count > 1 else actions[0])
        before = left.sum()
        for row in np.atleast_2d(observation):
            mbit = step_s * np.log2(1 + 10 ** ((row[columns.signals] - 30 + 174 - 7 - 60) / 10)) * (left > 1e-3)
            left[mbit.argmax()] -= min(mbit.max(), left[mbit.argmax()])
        assert reward == pytest.approx(before - left.sum(), abs=1e-4)
        assert info["collected"] == pytest.approx(1 - left.sum() / first.sum(), abs=1e-4)
        assert info["collected_landed"] == info["collected"] * done
    assert left.min() == 0 and np.all(info["landed"])


def test_nothing_counts_as_collected_and_landed_if_a_uav_is_stranded():
    episodes = EpisodeSet(WeatherAwareUAVEnv([*LITTLE, {"steps": 3}]).world, [2])
    measures = episode_measures(episodes.replay_each([[1, 1, 1]]))
    assert measures["collected"] > 0 and measures["collected_landed"] == 0


def test_ages_grow_until_a_uav_is_in_reach():
    episodes = EpisodeSet(WeatherAwareUAVEnv(LINE | FRESH).world, [0])
    record = episodes.replay_each([[7, 7, 0, 3, 3, 3, 3, 3]])
    ages = np.array([[1, 0, 0, 1, 2, 3, 4, 5], [1, 2, 3, 4, 5, 6, 7, 0]])
    assert record.reward[:, 0].tolist() == (-ages.mean(axis=0)).tolist()
    assert (episode_measures(record)["mean_age"], episode_measures(record)["peak_age"]) == (ages.mean(), 7)


def test_the_baselines_earn_what_is_worked_out_by_hand():
    """The near user has 4 Mbit, and the far one 24, which take six steps from the third."""
    world = WeatherAwareUAVEnv(LINE | {"reward.objective": "collect"}).world
    drawn = world.draw([np.random.default_rng(0)])._replace(user_values=np.array([[[4.0], [24.0]]]))
    returns = {name: record.returns[0] for name, record in EpisodeSet(world, [0], lambda _: drawn).baselines().items()}
    del returns["random"]
    expected = {"hover": 0, "nearest": 4 + 8, "best_cell": 24, "tsp_round": 24, "best_response": 24}
    assert returns == pytest.approx(expected, abs=1e-3)


def test_a_fleet_divides_the_users():
    world = WeatherAwareUAVEnv(LINE | FRESH | {"fleet.count": 2}).world
    records = EpisodeSet(world, [0]).baselines()
    for name in ("estimated_round", "oldest_first", "max_weight", "tsp_round", "best_response"):
        assert records[name].measures["peak_age"][-1, 0] == 0, name


@pytest.mark.parametrize("changes", [{}, FRESH, {"flight.battery_j": 2500, "users.mobility": "gauss_markov"}])
def test_a_tried_tour_earns_what_the_simulator_pays_and_the_search_improves_on_the_heuristics(changes, monkeypatch):
    monkeypatch.setattr(search, "GENERATIONS", 3)
    episodes = EpisodeSet(WeatherAwareUAVEnv([*LITTLE, changes]).world, range(2))
    records = episodes.baselines()
    trial = TourSimulator(episodes.world, episodes.draw([1]).select(0))
    assert records["tsp_round"].returns[1] == pytest.approx(trial.fly(rounds(trial))[0].max(), rel=1e-5)
    assert all(episode_measures(record)["landed"].all() for record in records.values())
    reference = records.pop("best_response").returns
    others = np.array([record.returns for record in records.values()])
    assert (reference >= others).all() and reference.sum() > others.max(axis=0).sum()
    assert (others[2:].sum(axis=1) > others[:2].sum(axis=1).max()).all()


def test_the_round_is_nearly_the_shortest():
    points = np.random.default_rng(0).random((7, 2))
    steps = np.linalg.norm(points[:, None] - points, axis=-1)
    orders = np.array([shortest_round(steps), *((0, *rest) for rest in permutations(range(1, 7)))])
    lengths = steps[orders, np.roll(orders, 1, axis=1)].sum(axis=1)
    assert sorted(orders[0]) == list(range(7)) and lengths[0] < 1.02 * lengths.min()


def test_ways_go_round_the_roofs_even_when_their_table_is_begun_anew(monkeypatch):
    monkeypatch.setattr("wd_lightning.evaluation.baselines.ways.KEPT_VALUES", 2 * 32**2)
    air = WeatherAwareUAVEnv("harvest").world.airspace
    ways, places = Ways(air), np.flatnonzero(air.free)
    for goal in places[[0, 300, 600, 0]]:
        expected = air.ways_to(goal)[0][places].clip(max=NO_WAY)
        np.testing.assert_array_equal(np.floor(ways.steps(goal, places)), expected)


@pytest.mark.parametrize(("changes", "name"), [({}, "max_weight"), ({}, "k_means"), (FRESH, "nearest"), ({}, "mpc")])
def test_a_baseline_of_another_task_is_refused_by_name(changes, name):
    with pytest.raises(UserError, match=f"no {name} here; there are random, hover"):
        EpisodeSet(WeatherAwareUAVEnv([*LITTLE, changes]).world, [0]).baselines([name])


def test_a_scheduled_plugin_is_given_every_uavs_links_and_has_a_reference(monkeypatch):
    world = WeatherAwareUAVEnv(LINE | plugged(monkeypatch) | {"fleet.count": 2, "steps": 4}).world
    assert world.objective.waiting(np.array([[0.0], [2.0]])).tolist() == [True, False]
    assert EpisodeSet(world, [0]).best_returns == pytest.approx([8])


@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"serve": lambda _, links, values, present: links["a"]}, "`serve` raised IndexError"),
        (
            {"serve": lambda _, links, values, present: (links.sum(-1), values)},
            r"`serve` gave a reward of shape \(1,\)",
        ),
        ({"serve": lambda _, links, values, present: (links.sum((-1, -2)), values * np.nan)}, "`serve` gave .* NaN"),
        ({"user_values": 0}, "a Scheduled objective keeps values"),
        ({"waiting": lambda _, values: values > 0}, "`waiting` gave flags of shape"),
        ({"waiting": lambda _, values: values[..., 0]}, "`waiting` gave float64"),
        ({"waiting": lambda _, values: values[..., 0].astype(bool)}, "`waiting` raised .* works for NumPy"),
    ],
)
def test_a_faulty_scheduled_plugin_is_named_at_the_start(methods, message, monkeypatch):
    with pytest.raises(UserError, match=f"own_objectives:Largest: {message}"):
        objective_of(RewardSettings(plugin=plugged(monkeypatch, **methods)["reward.plugin"]), 5, torch.as_tensor)


@pytest.mark.parametrize("method", ["serve", "waiting"])
def test_the_last_checkpoint_stands_when_a_plugin_fails_later(method, monkeypatch):
    named = {"scenario": plugged(monkeypatch)}
    little = {"scenario": {"grid_size": 6, "steps": 4, "users.count": 2}, "replay.learning_starts": 4}
    fit(SMALL, little, named, {"validation.episodes": 0}, episodes=2, run_dir="run")
    saved = load("run")
    monkeypatch.setattr(own_objectives.Largest, method, lambda *_: 1 / 0)
    monkeypatch.setattr("wd_lightning.objectives.CheckedObjective.try_out", lambda *_: None)
    with pytest.raises(UserError, match=f"own_objectives:Largest: `{method}` raised ZeroDivisionError"):
        fit(named, ckpt_path="run", episodes=4)
    assert_same(*((each["state_dict"], each["training"]) for each in (load("run"), saved)))


def test_a_battery_that_can_run_out_is_refused_where_ending_early_would_pay(monkeypatch):
    def costly(_, link_mbit, values, present):
        return -(values[..., 0] > 2).sum(-1) * 1.0, values + 1

    for objective in (FRESH, plugged(monkeypatch, serve=costly)):
        with pytest.raises(UserError, match=r"flight.battery_j: can run out .* at least \d+ J") as refusal:
            WeatherAwareUAVEnv([*LITTLE, objective, {"flight.battery_j": 2500}])
    enough_j = int(str(refusal.value).split("at least ")[1].split()[0])
    assert not WeatherAwareUAVEnv([*LITTLE, FRESH, {"flight.battery_j": enough_j}]).world.airspace.battery_binds


def test_an_early_end_is_warned_of_only_if_the_rates_earn_less_than_nothing(recwarn):
    for power_dbm, warned in ((30, 0), (-40, 1)):
        scenario = {"grid_size": 4, "steps": 9, "flight.battery_j": 500, "reward.objective": "proportional_fair"}
        episodes = EpisodeSet(WeatherAwareUAVEnv(scenario | {"channel.power_dbm": power_dbm}).world, [0])
        assert len(episodes.replay_each([[0] * 9]).live) < 9
        assert sum("wasting energy" in str(warning.message) for warning in recwarn) == warned
