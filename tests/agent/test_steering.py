from functools import partial

import numpy as np
import pytest
import torch
from conftest import SMALL, UNCHECKED
from controlled import LAWS, Steered

from wd_lightning import evaluate, fit, load_policy
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.errors import UserError
from wd_lightning.structure import COMPASS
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


@pytest.mark.parametrize("law", ["capped", "compass"])
def test_gusts_do_not_hide_the_law(law):
    np.testing.assert_allclose(moves_found(law, gusts_m=2)[1], 25 * UNIT, atol=4)


def test_a_vehicle_that_cannot_be_steered_is_named_or_gets_the_general_agent():
    with pytest.raises(UserError, match=r"An acceleration .* --config general"):
        fit(AGENT, env=partial(Steered, "velocity", inertia=0.9))
    with pytest.warns(UserWarning, match="the general agent is used.*its 3 controls"):
        assert (
            new_settings([{"env.id": "controlled:Steered-v0", "env.kwargs": {"law": "powered"}}]).model.kind
            == "ensemble"
        )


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


def test_a_pretrained_policy_flies_velocities():
    scored = partial(evaluate, "default", episodes=2, baselines=(), **{"scenario.steps": 10})
    np.testing.assert_allclose(scored(**CONTINUOUS).returns()["agent"], scored().returns()["agent"])
