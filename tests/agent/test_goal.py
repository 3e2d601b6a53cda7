"""Flying to a declared goal."""

import pytest
import torch
from conftest import UNCHECKED, assert_same_run
from made_up_crossing import MOVES, SIDE, Crossing
from torch.nn import functional as F

from wd_lightning import fit, load_policy
from wd_lightning.agent.layout import Layout
from wd_lightning.agent.models.belief.goal.steps import COLUMNS, Steps
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.place_map import Grid
from wd_lightning.structure import Structure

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
    return fit(QUICK, {"env.kwargs": kwargs}, episodes=7, run_dir=tmp_path_factory.mktemp("crossed")).folder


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
    fit(QUICK, steps=125, episodes=None, run_dir="whole")
    fit(QUICK, steps=90, episodes=None, run_dir="parts")
    fit(QUICK, steps=125, episodes=None, ckpt_path="parts")
    assert_same_run("whole", "parts")


def steps_of(*episodes, **fields):
    """Of episodes with these lengths, far from the goal, with zeros for the fields that are not given."""
    number = torch.cat([torch.arange(1.0, length + 1) for length in episodes])
    blank = Steps.unpacked(torch.zeros(len(number), COLUMNS + len(MOVES)))
    return blank._replace(number=number, episode=(number == 1).cumsum(0), **fields)


def test_a_time_limit_is_learned_only_from_an_episode_that_ran_out_of_it():
    none = torch.zeros(12, dtype=torch.bool)
    fifth, last = none.index_fill(0, torch.tensor(4), True), none.index_fill(0, torch.tensor(11), True)
    assert steps_of(5, 4, 3).time_limit(none) == 5
    assert steps_of(4, 8).time_limit(none) == 0  # it is still under way
    assert steps_of(5, 4, 3, terminated=fifth).time_limit(none) == 0  # it may have crashed
    assert steps_of(5, 7, terminated=fifth | last, spent=fifth).time_limit(last) == 5


@pytest.mark.parametrize("by_length", [False, True])
def test_the_reward_of_a_move_is_told_from_that_of_the_place(by_length):
    generator, effects = torch.Generator().manual_seed(0), F.pad(torch.tensor(MOVES).float(), (0, 1))
    lattice = Lattice(Layout(Structure((0, 0), (4, 4)), len(MOVES), False), effects)
    after = F.pad(torch.randint(5, (300, 2), generator=generator).float(), (0, 1))
    action, of_place = torch.randint(len(MOVES), (300,), generator=generator), -1 - 10 * after[:, 0]
    distances = torch.stack([(after - effects[action]).norm(dim=1), after.norm(dim=1)], 1)
    lengths = effects[action].norm(dim=1)
    reward = of_place * lengths.clamp(min=1) if by_length else of_place - 2 * (lengths > 0)
    steps = steps_of(300, after=after, action=action, distances=distances, reward=reward - 3 * distances.diff()[:, 0])
    form = steps.reward_form(Grid.over(lattice, after[0]), lattice)
    assert form.progress == pytest.approx(3, abs=1e-3)
    torch.testing.assert_close(steps.place_rewards(form), of_place, atol=1e-2, rtol=0)
