"""Worlds that one map of the way to a goal does not describe, and what the user is told of them."""

import warnings

import pytest
import torch
from conftest import UNCHECKED
from made_up_crossing import Crossing
from torch.nn import functional as F

from wd_lightning import evaluate, fit, load_policy
from wd_lightning.agent.layout import Layout
from wd_lightning.agent.misfit import HeldOutRewards, warn_of_misfit
from wd_lightning.agent.models.belief.goal.goal import Goal
from wd_lightning.agent.models.belief.goal.steps import COLUMNS, Steps
from wd_lightning.agent.models.belief.rewards import learned
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.structure import Structure

QUICK = UNCHECKED | {"loop.round_steps": 40, "replay.learning_starts": 40, "model.terms": "path_loss"}
QUICK |= {"model.every": 40, "q.updates_per_step": 0}


def warnings_of(call, *arguments, **named):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call(*arguments, **named)
    return " ".join(str(warning.message) for warning in caught)


@pytest.fixture(scope="module")
def shipped():
    return load_policy("crossing")


def test_eval_says_that_the_map_is_of_another_town():
    town = {"scenario.buildings.seed": 5, "scenario.flight.start": [2, 2]}
    said = warnings_of(evaluate, "crossing", episodes=12, baselines=(), **town)
    assert "buildings.seed: the policy cannot sense" in said and "does not fit" in said and "all flights" in said


def test_the_reward_of_arriving_is_forecast():
    results = evaluate("crossing", episodes=12, baselines=())
    record = results.records["agent"]
    arrival = record.live.sum(0) - 1, range(12)
    assert abs(results.forecasts.one_step[arrival] - record.reward[arrival]).mean() < 2


def test_noise_along_a_good_route_is_no_misfit_and_a_shortfall_is(shipped):
    real = -4 + 10 * torch.randn(1000, generator=torch.Generator().manual_seed(0))
    assert not warnings_of(warn_of_misfit, shipped, -4 - real, real, "", 1000)
    assert "does not fit" in warnings_of(warn_of_misfit, shipped, 1 - real, real, "", 1000)


@pytest.mark.parametrize("lasting", [True, False])
def test_fit_says_when_places_pay_differently_in_each_flight_and_not_when_they_are_noisy(lasting):
    policy = load_policy("crossing")
    goal, generator = policy.model.goal, torch.Generator().manual_seed(0)
    steps = Steps.unpacked(goal.steps)
    draws = 10 * torch.randn(len(steps.reward), generator=generator)
    changed = steps._replace(reward=steps.reward + (draws[steps.episode] if lasting else draws))
    goal.steps = changed.packed()
    assert ("from flight to flight" in warnings_of(HeldOutRewards().judge, policy, len(draws))) == lasting


def test_a_score_of_a_q_that_was_never_trained_is_warned_of(shipped):
    brief = {"episodes": 1, "baselines": (), "scenario.flight.start": [27, 31], "scenario.steps": 3}
    for policy in ("crossing", shipped):
        said = warnings_of(evaluate, policy, "crossing", **brief, **{"planner.kind": "none"})
        assert "planner.kind none: the agent then acts on Q, which was not trained" in said
    saved = Checkpoint("default")
    alone = saved.settings.model_copy(update={"planner": saved.settings.planner.model_copy(update={"kind": "none"})})
    assert not warnings_of(saved.policy, alone)


def test_init_from_keeps_the_site_only_where_the_settings_show_it_to_be_the_same():
    named = {"env.id": "made_up_crossing:Crossing-v0", "env.kwargs": {"mask": True}}
    for world, env, same in ((named, None, True), ({}, lambda: Crossing(mask=True), False)):
        first = fit(QUICK, world, env=env, steps=40)
        model = load_policy(fit(QUICK, world, env=env, init_from=str(first.folder), steps=1).folder).model
        assert len(model.goal.steps) == 40 * same
    for change, same in (({}, True), ({"scenario.flight.no_fly_m": [[8, 8, 20, 20]]}, False)):
        run = fit("city", UNCHECKED, change, init_from="city", steps=1)
        assert bool(load_policy(run.folder).model.zones.evidence.any()) == same


def test_a_count_of_the_steps_in_outage_is_not_taken_for_the_time():
    def spent(status):
        own = torch.stack([torch.arange(11.0), torch.zeros(11), torch.tensor(status).float()], 1)
        goal = Goal(Layout(Structure((0, 0, 0), (10, 10, 10), goal=(10, 10)), 4, True), 4)
        goal.refresh()
        return goal._is_spent(torch.stack([own[:-1], own[1:]], 1)[:, :, None])[:, 0].tolist()

    assert spent(range(10, -1, -1))[-1] and not any(spent([0, 0, 0, 5, 0, 0, 0, 0, 0, 5, 10]))


def test_an_end_that_another_episode_has_far_outlasted_is_no_time_limit():
    number = torch.cat([torch.arange(1.0, 4), torch.arange(1.0, 10)])
    third = F.one_hot(torch.tensor(2), 12).bool()
    steps = Steps.unpacked(torch.zeros(12, COLUMNS + 4))._replace(number=number, episode=(number == 1).cumsum(0))
    assert steps._replace(terminated=third, spent=third).time_limit(torch.zeros_like(third)) == 0


@pytest.mark.filterwarnings("ignore:Q was never updated")
@pytest.mark.parametrize(("step_reward", "contested"), [(50, True), (-1, False)])
def test_the_reward_of_place_is_learned_by_the_networks_unless_the_goals_map_flies(step_reward, contested, monkeypatch):
    contests = []
    monkeypatch.setattr(learned, "LEAST_STEPS", 50)
    monkeypatch.setattr(learned.LearnedReward, "_hold_contest", lambda _, steps: contests.append(steps))
    fit(QUICK, env=lambda: Crossing(objective=None, step_reward=step_reward), steps=80)
    assert bool(contests) == contested
