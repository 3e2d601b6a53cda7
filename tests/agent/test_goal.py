"""Flying to a declared goal."""

import pytest
from conftest import UNCHECKED, assert_same_run
from made_up_crossing import SIDE, Crossing

from wd_lightning import fit, load_policy

QUICK = UNCHECKED | {"env.id": "made_up_crossing:Crossing-v0", "loop.round_steps": 40, "replay.learning_starts": 40}
QUICK |= {"model.terms": "path_loss", "model.every": 40}


def flown(policy, env):
    """The return, the number of steps, and whether it arrived."""
    (observation, _), state, total, arrived, late = env.reset(), None, 0.0, False, False
    while not (arrived or late):
        action, state = policy.predict(observation, state)
        observation, reward, arrived, late, _ = env.step(action)
        total += reward
    return total, env.steps, arrived


@pytest.fixture(scope="module")
def crossed(tmp_path_factory):
    kwargs = {"mask": True, "bonus": 100}
    return fit(QUICK, {"env.kwargs": kwargs}, episodes=12, run_dir=tmp_path_factory.mktemp("crossed")).folder


def test_the_agent_finds_the_gap_in_a_band_of_outage(crossed):
    """The straight way takes 8 steps and meets the outage, which costs 40. That through the gap takes 20."""
    env = Crossing(mask=True, bonus=100)
    assert flown(load_policy(crossed, env), env) == (100 - 20, 20, True)


def test_a_trained_policy_flies_to_another_goal(crossed):
    env = Crossing(mask=True, goal=(1, 8))
    assert flown(load_policy(crossed, env), env) == (-8, 8, True)


def test_a_flight_feels_its_way_round_a_wall_that_training_never_met(crossed):
    env = Crossing(mask=True, goal=(3, 1), wall=[(2, y) for y in range(SIDE - 3)])
    assert flown(load_policy(crossed, env), env)[2]


def test_where_staying_aloft_pays_the_agent_stays_and_still_arrives():
    kwargs = {"moves": 9, "objective": None, "step_reward": 50}
    lean = {"q.updates_per_step": 0.1, "imagination.horizon": 3}
    run, env = fit(QUICK, lean, {"env.kwargs": kwargs}, episodes=3, run_dir="run"), Crossing(**kwargs)
    _, steps, arrived = flown(load_policy(run.folder, env), env)
    assert arrived and steps > 30


def test_a_crossing_resumes_exactly():
    fit(QUICK, steps=130, episodes=None, run_dir="whole")
    fit(QUICK, steps=90, episodes=None, run_dir="parts")
    fit(QUICK, steps=130, episodes=None, ckpt_path="parts")
    assert_same_run("whole", "parts")
