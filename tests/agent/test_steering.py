from copy import deepcopy
from functools import partial

import numpy as np
import pytest
import torch
from conftest import SMALL, UNCHECKED
from controlled import LAWS, Steered
from gymnasium import spaces

from wd_lightning import evaluate, fit, load_policy
from wd_lightning.agent.onnx_graph import Decoder
from wd_lightning.agent.steering import steered
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError
from wd_lightning.sim.env import WeatherAwareUAVEnv
from wd_lightning.structure import COMPASS, Structure
from wd_lightning.training.new_run import new_settings
from wd_lightning.training.sources.collector import Collector
from wd_lightning.training.sources.probe import probe

AGENT = {name: value for name, value in SMALL.items() if not name.startswith("scenario")} | UNCHECKED
AGENT.pop("validation.every_episodes")
CONTINUOUS = {"scenario.flight.actions": "continuous"}
UNIT = np.array(COMPASS) / np.hypot(*np.transpose(COMPASS)).clip(min=1)[:, None]


def moves_found(law, **options):
    steps = []
    task = probe(Collector(partial(Steered, law, **options), 1), lambda step, _: steps.append(step))
    assert steps[-1].done and len(steps) < 60
    return task, np.array([LAWS[law][1](task.decode(move)) for move in range(task.actions)])


@pytest.mark.parametrize("law", ["velocity", "capped", "compass", "scaled", "named", "heading"])
def test_each_law_of_motion_gives_the_compass_moves_at_full_speed(law):
    task, moves = moves_found(law)
    expected = {"velocity": np.array(COMPASS), "heading": UNIT[1:]}.get(law, UNIT)
    np.testing.assert_allclose(moves, 25 * expected, atol=0.3)
    np.testing.assert_allclose(moves[list(task.structure.symmetries[1].actions)], moves * [1, -1], atol=0.5)


def test_on_the_way_to_a_goal_the_moves_end_on_a_lattice():
    np.testing.assert_allclose(moves_found("compass", goal=(0, 1100))[1], 25 / 2**0.5 * np.array(COMPASS), atol=0.1)


@pytest.mark.parametrize("law", ["heading", "compass"])
def test_it_arrives_at_a_goal_by_a_heading(law):
    class Errand(Steered):
        def step(self, action):
            observation, _, _, late, info = super().step(action)
            return observation, -1.0, np.hypot(*(self.own - self.structure.goal)) < 25, late, info

    env = partial(Errand, law, goal=(160, 1060), objective="connected")
    quick = {"loop.round_steps": 40, "replay.learning_starts": 40, "model.terms": "path_loss", "model.every": 40}
    run = fit(UNCHECKED, quick, env=env, episodes=6)
    assert evaluate(run.folder, env=env, episodes=1, baselines=()).returns()["agent"] > -20  # it is late at −30


@pytest.mark.parametrize("law", ["capped", "compass"])
def test_gusts_do_not_hide_the_law(law):
    np.testing.assert_allclose(moves_found(law, gusts_m=2)[1], 25 * UNIT, atol=4)


def test_a_vehicle_that_cannot_be_steered_is_named_or_gets_the_general_agent():
    opened = []

    def make():
        opened.append(env := Steered("velocity", inertia=0.9))
        env.close = partial(opened.remove, env)
        return env

    with pytest.raises(UserError, match=r"An acceleration .* --config general"):
        fit(AGENT, env=make)
    assert not opened
    with pytest.warns(UserWarning, match="the general agent is used.*its 3 controls.*a climb only if.*signal_inputs"):
        assert (
            new_settings([{"env.id": "controlled:Steered-v0", "env.kwargs": {"law": "powered"}}]).model.kind
            == "ensemble"
        )


def test_a_power_beside_a_heading_is_refused_and_a_narrow_range_of_speeds_is_not():
    with pytest.raises(UserError, match=r"does not move the vehicle .* --config general"):
        moves_found("heading_and_power")
    np.testing.assert_allclose(moves_found("fixed_wing")[1], 25 * UNIT[1:], atol=0.3)


def test_a_climb_that_cannot_be_made_on_the_spot_is_refused():
    task = Task(spaces.Box(-1, 1, (6,)), spaces.Box(-1, 1, (3,)), Structure((0, 0, 0), (9, 9, 9), signal_inputs=1))
    controls = np.random.default_rng(0).uniform(-1, 1, (24, 3))
    heading, rise, throttle = controls.T

    def flown(speed, climb):
        return steered(task, controls, np.c_[speed * np.cos(np.pi * heading), speed * np.sin(np.pi * heading), climb])

    assert flown(1 + throttle, rise).actions == 11
    with pytest.raises(UserError, match="angle of elevation"):
        flown((1 + throttle) * np.cos(rise), (1 + throttle) * np.sin(rise))
    with pytest.raises(UserError, match="cannot hover"):
        flown(3 + throttle, rise)


def test_an_exported_move_is_decoded_to_its_controls():
    task, _ = moves_found("named")
    moves = np.arange(task.actions)
    for number, values in enumerate(task.decode(moves).values()):
        np.testing.assert_array_equal(Decoder(task, number)(torch.from_numpy(moves)), values)


def test_init_from_finds_the_controls_of_its_own_vehicle():
    """Both have a Box from −1 to 1, which is a velocity in one and a speed and a heading in the other."""
    start = str(fit(AGENT, env=partial(Steered, "capped"), steps=50).folder)
    task = Checkpoint(fit(AGENT, env=partial(Steered, "scaled"), init_from=start, steps=50).folder).task
    np.testing.assert_allclose([LAWS["scaled"][1](task.decode(move)) for move in range(9)], 25 * UNIT, atol=0.3)
    wing = Steered("scaled")
    wing.law = lambda action: LAWS["scaled"][1](action * [0.2, 1])
    with pytest.raises(UserError, match="only one of them can hover"):
        fit(AGENT, env=partial(deepcopy, wing), init_from=start)


def test_the_probe_counts_and_is_not_flown_again_on_an_exact_resume():
    env = partial(Steered, "compass")
    whole = fit(AGENT, env=env, steps=70)
    parts = fit(ckpt_path=fit(AGENT, env=env, steps=40).folder, env=env, steps=70)
    first, second = (Checkpoint(run.folder).contents for run in (whole, parts))
    assert whole.settings.model.kind == "belief" and first["training"]["actor"]["rows"][0][1] >= 24
    assert first["training"]["replay"]["written"] == 70 - first["training"]["actor"]["rows"][0][1]
    assert all(torch.equal(values, second["state_dict"][name]) for name, values in first["state_dict"].items())
    action, _ = load_policy(whole.folder).predict(env().reset(seed=0)[0])
    assert action in env().action_space
    assert np.isfinite(evaluate(whole.folder, env=env, episodes=2).returns()["agent"]).all()


@pytest.mark.parametrize("changes", [{}, {"scenario.flight.levels": 3}, {"scenario.fleet.count": 2}])
def test_in_the_simulator_it_finds_the_very_moves_and_flies_with_either_actions(changes):
    run = fit(SMALL, CONTINUOUS, changes, steps=70)
    steering = np.array(Checkpoint(run.folder).task.steering)
    assert steering[:9, :2].tolist() == np.array(COMPASS).tolist()
    assert steering[9:].tolist() == [[0, 0, 1], [0, 0, -1]] * ("scenario.flight.levels" in changes)
    scored = partial(evaluate, run.folder, episodes=2, baselines=())
    discrete = scored(**{"scenario.flight.actions": "discrete"})
    np.testing.assert_allclose(scored().returns()["agent"], discrete.returns()["agent"])
    env = WeatherAwareUAVEnv([{"scenario.grid_size": 16}, changes])
    assert load_policy(run.folder, env).predict(env.reset(seed=0)[0])[0] in env.action_space
    assert not Checkpoint(fit(SMALL, changes, UNCHECKED, init_from=str(run.folder), steps=1).folder).task.steering


def test_no_greatest_speed_is_made_up_where_walls_cut_the_fastest_steps_short():
    scenario = {"grid_size": 8, "flight": {"levels": 8, "start": "random", "actions": "continuous"}}
    task = probe(Collector(partial(WeatherAwareUAVEnv, scenario), 102), lambda *_: None)
    assert np.array(task.steering)[:9, :2].tolist() == np.array(COMPASS).tolist()


def test_a_pretrained_policy_is_scored_loaded_and_fine_tuned_with_velocities():
    scored = partial(evaluate, "default", episodes=2, baselines=(), **{"scenario.steps": 10})
    np.testing.assert_allclose(scored(**CONTINUOUS).returns()["agent"], scored().returns()["agent"])
    env = WeatherAwareUAVEnv(CONTINUOUS)
    observation, _ = env.reset(seed=0)
    tuned = fit(UNCHECKED, CONTINUOUS, init_from="default", steps=1).folder
    move = COMPASS[load_policy("default").predict(observation)[0]]
    assert any(move) and all(
        tuple(load_policy(name, env).predict(observation)[0]) == move for name in ("default", tuned)
    )
