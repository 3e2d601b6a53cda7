"""The weather's belief on days that are unlike its training."""

import math

import pytest
import torch

from wd_lightning import WeatherAwareUAVEnv, evaluate
from wd_lightning.agent.models.belief.links import Links
from wd_lightning.agent.models.belief.terms.weather import kalman
from wd_lightning.agent.models.belief.terms.weather.learning import PriorLearner
from wd_lightning.agent.models.belief.terms.weather.prior import Readings
from wd_lightning.agent.models.belief.terms.weather.waves import waves
from wd_lightning.agent.policy import Policy
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.loading import load_settings
from wd_lightning.config.weather_prior import WeatherPrior
from wd_lightning.errors import UserError

FLIGHTS, STEPS, USERS = 24, 80, 4
EAST, WEST = torch.tensor([0.3, 0.0]), torch.tensor([-0.3, 0.0])
"""Winds, in cells for each step."""
SCALES = torch.tensor(1 / 63), torch.tensor(0.1)
"""The vehicle's speed and the scatter, as a prior takes them."""


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def taught(**settings):
    """The weather term of an agent that has only met one storm cell under an east wind, and little noise."""
    model = Policy(Task.of(WeatherAwareUAVEnv()), load_settings([{"model.weather": settings}])).model
    weather = model.gains.terms["weather"]
    learned = {"wind": [1.5, 0], "wind_share": [2, 2], "along": [-5], "noise": [0, -1, -1], "gaussian_deviation": [-2]}
    learned |= {"template_depth": [-3], "track_spread": [-2, 0], "edge": [3]}
    for name, values in learned.items():
        weather.learner.averaged.learned[name].copy_(torch.tensor(values))
    weather.scatter.zero_()  # as when it is given only what the users share
    model.moves.effects[1, 1] = 1
    model.refresh()
    return weather


def fly(weather, wind, noise=0.064, offset=0.0):
    """Circle under the prior's own cell, drifting with this wind. Gives the last state, and the map's mean error."""
    prior, generator = weather.prior, torch.Generator().manual_seed(1)
    state = {name: torch.zeros(FLIGHTS, *shape) for name, shape in weather.state_shapes(USERS).items()}
    starts = 20 + 24 * torch.rand(FLIGHTS, 2, generator=generator) - STEPS / 2 * wind
    cell = prior.template * prior.envelopes[0]

    def truth(place, step):
        return waves((place - starts - step * wind) / 63 @ prior.frequencies) @ cell

    def links(place, step):
        place = place.expand(FLIGHTS, 1, 2)
        return Links.of(place, place[:, :, None].expand(-1, -1, USERS, -1) + 1, torch.full((FLIGHTS, 1), float(step)))

    errors = []
    for step in range(1, STEPS + 1):
        arm = 10 * torch.tensor([math.cos(step / 10), math.sin(step / 10)])
        reading = truth(32 + arm, step) + offset + noise * torch.randn(FLIGHTS, generator=generator)
        residual_db = reading[:, None, None].expand(-1, 1, USERS)
        state = weather.update(weather.advance(state, 1), links(32 + arm, step), residual_db)
        errors.append(weather.mean(links(32 - arm, step), state)[:, 0, 0] - truth(32 - arm, step))
    return state, float(torch.stack(errors[STEPS // 2 :]).square().mean().sqrt())


def noise_factor(weather, state):
    return kalman.noise_factor(kalman.Filter(*(state[name] for name in kalman.Filter._fields)), weather.prior)


def test_a_reversed_wind_is_found_and_the_usual_one_costs_little():
    hedged, committed = taught(), taught(turned_tracks=0, surprise_rate=0)
    for wind in (EAST, WEST):
        (state, error), (_, committed_error) = fly(hedged, wind), fly(committed, wind)
        believed = (state["weights"] @ hedged.prior.velocities).mean(0)
        assert torch.cosine_similarity(believed, wind, 0) > 0.9
        assert error < (0.75 * committed_error if wind is WEST else 0.6)  # the cell is about 5 deep


def test_a_flight_measures_its_own_noise():
    weather = taught()
    usual = float(weather.prior.common_variance + weather.prior.user_variance / USERS)
    state, error = fly(weather, EAST, noise=1.0)
    assert float(noise_factor(weather, state).mean()) * usual == pytest.approx(1.0, rel=0.25)
    assert error < 0.6 * fly(taught(surprise_rate=0), EAST, noise=1.0)[1]


@pytest.mark.parametrize("offset", [0.0, 6.0])
def test_a_usual_day_raises_no_alarm_even_with_an_uncalibrated_sensor(offset):
    weather = taught()
    state, _ = fly(weather, EAST, offset=offset)
    assert (noise_factor(weather, state) == 1).float().mean() > 0.9


def test_a_step_with_no_reading_leaves_the_estimate_of_the_noise():
    weather = taught()
    state, _ = fly(weather, EAST, noise=1.0)
    place = torch.zeros(FLIGHTS, 1, 2)
    links = Links.of(place, place[:, :, None] + 1, torch.full((FLIGHTS, 1), STEPS + 1.0))
    after = weather.update(weather.advance(state, 1), links, torch.full((FLIGHTS, 1, 1), torch.nan))
    assert torch.equal(after["surprise"], state["surprise"]) and not after["discredited"].any()


def flights_on(prior, tracks):
    """The readings of a circling flight under the template alone, on each of these tracks."""
    time = torch.arange(0.0, 60, 2)[None, :, None]
    places = 0.25 * waves(time / 5)
    H, moving = (waves(where @ prior.frequencies)[:, :, None] for where in (places, places - time * prior.wind))
    values = (prior.overhead * prior.template_readings(moving, time))[0, ..., tracks].movedim(-1, 0).detach()
    parts = (part.expand(len(tracks), *part.shape[1:]) for part in (H, 0 * H, time))
    return Readings(values, torch.ones_like(values), *parts)


def learner_with(wind):
    learner = PriorLearner(9, WeatherPrior(tracks=64, turned_tracks=64))
    for prior in (learner.trained, learner.averaged):
        prior.learned["wind"].data = torch.tensor(wind)
        prior.learned["template_depth"].data -= 6
    return learner


@pytest.mark.parametrize("steady", [True, False])
def test_flights_teach_whether_a_wind_prevails(steady):
    learned = learner_with([4.0, 0]).trained
    prior = learned(*SCALES)
    prior.log_likelihood(flights_on(prior, torch.arange(32) + (0 if steady else 64))).sum().backward()
    assert bool(learned.learned["wind_share"].grad[0] > 0) is steady


@pytest.mark.parametrize("begun", [[4.0, 0], [-4.0, 0], [-2, 12**0.5]])
def test_new_flights_turn_a_wrong_wind_and_leave_a_right_one(begun):
    learner, truth = learner_with(begun), learner_with([4.0, 0])(*SCALES)
    learner.averaged.learned["wind_share"].fill_(-2)  # it has given up on a prevailing wind
    with torch.no_grad():
        for tracks in torch.arange(24).chunk(6):
            learner.try_headings(*SCALES, flights_on(truth, tracks))
    assert learner.trained.learned["wind"].tolist() == pytest.approx([4, 0], abs=1e-3)


@pytest.mark.parametrize("drifts", [True, False])
def test_the_gaussian_part_drifts_only_if_new_flights_bear_it_out(drifts):
    learner = learner_with([4.0, 0])
    learner.averaged.learned["template_depth"].fill_(2)  # no template
    learner.averaged.learned["noise"].fill_(-2)
    prior = learner(*SCALES)
    readings = flights_on(prior, torch.arange(4))
    places = 0.25 * waves(readings.time / 5) - drifts * readings.time * prior.wind
    values = prior.overhead * waves(places @ prior.frequencies) @ (prior.deviation * torch.randn(4, 18))[..., None]
    with torch.no_grad():
        learner.try_headings(*SCALES, readings._replace(value=values))
    assert bool(learner(*SCALES).wind.any()) is drifts


@pytest.mark.parametrize(
    ("lifetime_steps", "lead", "drifts"), [(150, 4.0, True), (20, 4.0, False), (20, 30.0, True), (150, -1.0, False)]
)
def test_a_drift_of_short_lived_weather_needs_strong_evidence(lifetime_steps, lead, drifts):
    learner = PriorLearner(9, WeatherPrior(lifetime_steps=lifetime_steps))
    learner.averaged.learned["wind"].fill_(2)
    learner.stillness.fill_(-lead)
    prior = learner(*SCALES)
    assert bool(prior.wind.any()) is drifts
    assert bool((prior.decay > learner.averaged(*SCALES).decay).all()) is (lifetime_steps == 20 and not drifts)


def test_an_agent_from_a_calm_sky_beats_a_random_flight_in_a_turbulent_one(tmp_path):
    saved = Checkpoint("default")
    saved.contents["wd_lightning"]["settings"]["model"]["weather"] = {}  # today's settings, whenever it was trained
    saved.save_policy(tmp_path / "calm.ckpt")
    returns = evaluate(tmp_path / "calm.ckpt", "turbulent", episodes=12, baselines=()).returns()
    assert returns["agent"].mean() > 0.8 * returns["random"].mean() + 0.2 * returns["optimum"].mean()


def test_a_prior_needs_some_track():
    with pytest.raises(UserError, match="cannot both be 0"):
        load_settings([{"model.weather": {"tracks": 0, "turned_tracks": 0}}])
