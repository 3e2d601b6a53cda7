"""Rewards that no structure declares, false symmetries, and the warning of a model that does not fit."""

import warnings

import gymnasium as gym
import pytest
import torch
from conftest import UNCHECKED
from made_up_rewards import reward_steps
from tasks import Band

from wd_lightning import evaluate, fit
from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.rewards import network
from wd_lightning.agent.models.belief.rewards.learned import LearnedReward
from wd_lightning.structure import Structure, Symmetry

SAME, MIRROR_X, MIRROR_Y = (Symmetry(((x, 0), (0, y)), (0,)) for x, y in ((1, 1), (-1, 1), (1, -1)))


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(network, "UPDATES", 200)


def untrained(vehicles=1, symmetries=(SAME, MIRROR_X, MIRROR_Y)):
    return LearnedReward(Layout(Structure((0, 0), (100, 100), vehicles=vehicles, symmetries=symmetries), 1, True))


def drawn(seed, vehicles=1, side=100):
    """Gains, (600, 2, vehicles, 4), and places, (600, 2, vehicles, 2), which are within `side` of the corner."""
    generator = torch.Generator().manual_seed(seed)
    gain_db = -100 + 4 * torch.randn(600, 2, vehicles, 4, generator=generator)
    return gain_db, side * torch.rand(600, 2, vehicles, 2, generator=generator)


def rates(gain_db):
    return torch.log2(1 + 10 ** (gain_db / 10 + 11))


def relay(gain_db, own):
    """The gateway is in the middle of the west side."""
    backhaul = 6 - (own - torch.tensor([0, 50])).norm(dim=-1) / 20
    return rates(gain_db).mean(-1).minimum(backhaul).mean(-1)


def learned(rule, model, side=100):
    gain_db, own = drawn(0, model.layout.structure.vehicles, side)
    model.fit(reward_steps(gain_db, rule(gain_db, own), own=own))
    return model


def predicted(model, gain_db, own):
    return model(gain_db, Observation(own, torch.zeros(*gain_db.shape, 2), gain_db, own), model.team(gain_db, own))


def unexplained(model, rule):
    """The share of the reward's variance, on new steps, as the last vehicle has it."""
    gain_db, own = (part[:, 0] for part in drawn(1, model.layout.structure.vehicles))
    real = rule(gain_db, own)
    return float((predicted(model, gain_db, own)[:, -1] - real).square().mean() / real.var())


def test_a_relay_is_learned_and_only_its_false_symmetry_is_dropped_for_good():
    with pytest.warns(UserWarning, match="contradicts 1 of the structure's symmetries"):
        saved = learned(relay, untrained()).state_dict()
    model = untrained()
    model.load_state_dict(saved)
    model.refresh()
    assert unexplained(model, relay) < 0.01
    assert model.layout.matrices.diagonal(0, 1, 2).tolist() == [[1, 1], [1, -1]]


@pytest.mark.filterwarnings("error")
def test_a_true_symmetry_stays_though_its_images_were_never_flown_and_the_agent_hopes_for_more_there():
    def toll(gain_db, own):
        return (rates(gain_db).mean(-1) - (own - 50).norm(dim=-1) / 10).mean(-1)

    model = learned(toll, untrained(), side=50)
    assert model.chosen and len(model.layout.matrices) == 3
    gain_db, near = (part[:, 0] for part in drawn(1, side=50))
    sober = [predicted(model, gain_db, own) for own in (near, near + 50)]
    model.exploring = True
    flown, unknown = (predicted(model, gain_db, own) - mean for own, mean in zip((near, near + 50), sober, strict=True))
    assert unknown.mean() > 3 * flown.mean() > 0


def test_a_user_with_more_of_the_band_is_told_from_the_others():
    def worst(gain_db, own):
        return (rates(gain_db) * torch.tensor([2, 1, 1, 1])).amin(-1).mean(-1)

    assert unexplained(learned(worst, untrained()), worst) < 0.02


def test_a_fleet_learns_what_each_vehicles_place_costs():
    def tolled(gain_db, own):
        return rates(gain_db.amax(-2) - gain_db.amin(-2) - 110).mean(-1) - own[..., 0].sum(-1) / 30

    assert unexplained(learned(tolled, untrained(2, ())), tolled) < 0.01


@pytest.mark.parametrize("noise", [0, 0.5])
def test_the_curves_keep_a_reward_of_the_gains_alone(noise):
    def mean_rate(gain_db, own):
        return rates(gain_db).mean((-2, -1)) + noise * torch.randn(600, 2, generator=torch.Generator().manual_seed(2))

    assert not learned(mean_rate, untrained()).chosen


class Lottery(gym.RewardWrapper):
    def reward(self, reward):
        return self.np_random.normal()


class Bonus(gym.Wrapper):
    """The episode's end pays far more than any step, and by chance. The sky is clear."""

    def step(self, action):
        self.env.band = 1e4
        observation, reward, _, ended, info = self.env.step(action)
        return observation, reward + ended * self.np_random.normal(0, 100), ended, False, info


@pytest.mark.parametrize(("wrapper", "warned"), [(Lottery, 2), (Bonus, 0)])
def test_fit_and_eval_say_when_the_reward_is_predicted_no_better_than_by_its_mean(wrapper, warned):
    lean = {"model.terms": "path_loss", "planner.horizon": 1, "q.updates_per_step": 0, "exploration.floor": 1}
    lean |= {"env.count": 8, "loop.round_steps": 240}
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run = fit(UNCHECKED, lean, env=lambda: wrapper(Band()), steps=960)
        evaluate(run.folder, env=lambda: wrapper(Band()), episodes=15, baselines=())
    misfits = [str(warning.message) for warning in caught if "does not fit" in str(warning.message)]
    assert len(misfits) == warned and all("declare user_values and an objective" in text for text in misfits)
