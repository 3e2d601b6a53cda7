"""Each part of the belief model, on a case with a known answer."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces
from made_up_rewards import reward_steps
from scipy import special, stats

from wd_lightning.agent.layout import Layout, Observation
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import LEAD, Links
from wd_lightning.agent.models.belief.rewards.lone import LoneReward
from wd_lightning.agent.models.belief.terms.path_loss import PathLoss
from wd_lightning.agent.models.belief.terms.weather import kalman
from wd_lightning.agent.models.belief.terms.weather.paths import Paths, ProbeTable
from wd_lightning.agent.models.belief.terms.weather.prior import LearnedPrior, Readings
from wd_lightning.agent.models.belief.terms.weather.site import SiteField
from wd_lightning.agent.models.belief.terms.weather.waves import lowest_frequencies, waves
from wd_lightning.agent.models.belief.window import Window
from wd_lightning.agent.models.belief.zones import Zones
from wd_lightning.agent.runtime import REMEMBERED_TIMES
from wd_lightning.agent.task import Task
from wd_lightning.agent.value_iteration import RewardMap, action_values
from wd_lightning.config.agent import ModelSettings
from wd_lightning.config.weather_prior import WeatherPrior
from wd_lightning.sim.airspace import PLANAR_MOVES
from wd_lightning.structure import Structure

MOVES = torch.tensor(PLANAR_MOVES).float()


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Flown:
    """Two readings at each of 12 steps, and the same as a Gaussian process that is written out in NumPy."""

    def __init__(self, isotropic):
        sky = LearnedPrior(9, WeatherPrior(evidence_kept=1, tracks=0 if isotropic else 64)).requires_grad_(False)
        for values in sky.parameters():
            values.normal_(0, 0.5)
        sky.learned["decay"] += 2
        self.prior = s = sky(torch.tensor(0.1), torch.tensor(0.3))
        self.time, self.places = torch.arange(1.0, 13)[:, None], torch.rand(12, 2) - 0.5
        self.offsets, self.value = torch.randn(12, 2, 2) / 3, torch.randn(12, 2) - 1
        links = Paths(self.places - self.time * s.wind, self.offsets)
        self.H = s.overhead * links.overhead(s.frequencies) + s.along * links.along(s.frequencies)

        self.rows, self.times = self.H.flatten(0, 1).double().numpy(), np.repeat(np.arange(1, 13), 2)
        self.noise = float(s.user_variance) * np.eye(24) + float(s.common_variance) * (
            self.times == self.times[:, None]
        )
        self.covariance = self.kernel(self.rows, self.times) + self.noise
        templates = np.array([self.template_effect(row, time) for row, time in zip(self.rows, self.times, strict=True)])
        self.misses = (self.value.flatten().numpy() - self.rows @ s.mean.numpy())[:, None] - templates

    def kernel(self, rows, times):
        lags = abs(times[:, None] - self.times)[..., None]
        power = self.prior.deviation.numpy() ** 2 * np.exp(-self.prior.decay.numpy() * lags)
        return (rows[:, None] * self.rows * power).sum(-1)

    def template_effect(self, row, time):
        """For each track. A field moves by c when its complex weights are multiplied by exp(i k·c)."""
        s = self.prior
        free = (s.starts + time * s.velocities).numpy()
        centres = free.clip(-0.5, 0.5) + float(s.onward) * (free - free.clip(-0.5, 0.5)) - time * s.wind.numpy()
        weights = (s.envelopes * s.template).numpy()
        weights = (weights[:, :9] + 1j * weights[:, 9:]) * np.exp(1j * centres @ s.frequencies.numpy())
        return weights.real @ row[:9] + weights.imag @ row[9:]


@pytest.mark.parametrize("isotropic", [False, True])
def test_the_likelihood_is_that_of_a_mixture_of_gaussian_processes(isotropic):
    flown = Flown(isotropic)
    s, still = flown.prior, Paths(flown.places, flown.offsets)
    parts = flown.value, torch.ones(12, 2), still.overhead(s.frequencies), still.along(s.frequencies), flown.time
    each_track = stats.multivariate_normal(cov=flown.covariance + float(s.offset_variance)).logpdf(flown.misses.T)
    expected = special.logsumexp(each_track + s.log_weights.numpy())
    assert float(s.log_likelihood(Readings(*(part[None] for part in parts)))) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("offset", [0, 6])
def test_the_filter_is_the_exact_posterior(offset):
    flown = Flown(isotropic=False)
    s, misses = flown.prior, flown.misses + offset
    belief = kalman.Filter(*(torch.zeros(1, *shape) for shape in kalman.shapes(18, len(s.starts)).values()))
    for time, H, value in zip(flown.time, flown.H, flown.value + offset, strict=True):
        reading = time, H, (value - H @ s.mean)[:, None], torch.ones(2, 1), torch.tensor(flown.noise[:2, :2]).float()
        belief = kalman.update(kalman.predict(belief, s, 1), s, *(part[None] for part in reading))
    posterior, probe = kalman.posterior(belief, s), waves(torch.tensor([[0.2, -0.1]]) @ s.frequencies)

    across, evidence, means = flown.kernel(probe.numpy(), np.array([12]))[0], [], []
    for chance, extra in (
        (1 - s.miscalibration_probability, 0),
        (s.miscalibration_probability, s.miscalibration_variance),
    ):
        covariance = flown.covariance + float(s.offset_variance) + extra
        evidence.append(
            np.log(chance) + s.log_weights.numpy() + stats.multivariate_normal(cov=covariance).logpdf(misses.T)
        )
        means.append(flown.template_effect(probe[0].numpy(), 12) + across @ np.linalg.solve(covariance, misses))
    chances = special.softmax(evidence)
    np.testing.assert_allclose(posterior.weights[0], chances.sum(0), atol=1e-3)
    sky = s.mean_template(posterior.weights, time[None]) + posterior.gaussian
    assert float((sky * probe).sum()) == pytest.approx((chances * means).sum(), abs=1e-3)

    prior = float((probe * s.deviation).square().sum())
    one_track = torch.eye(len(s.starts))[:1]
    expected = prior - across @ np.linalg.solve(flown.covariance, across)
    assert float(kalman.variance(belief, s, time[None], one_track, probe[None])) == pytest.approx(expected, abs=1e-3)


def test_a_probe_table_gives_the_effect_on_the_links_from_there():
    s = Flown(isotropic=False).prior
    paths, field = Paths(torch.rand(3, 2, 2), torch.randn(3, 2, 4, 2)), torch.randn(3, 2, 18)
    offset = torch.tensor([0.1, -0.3])
    table = ProbeTable(s, True, offset[None], torch.tensor([LEAD / 4]))
    there = Paths(paths.start + offset - LEAD / 4 * s.wind, paths.offsets - offset)
    lengths = there.offsets.norm(dim=-1, keepdim=True)
    effect = table.overhead_effect(paths, field) + table.along_effect(paths, field) * lengths
    H = s.overhead * there.overhead(s.frequencies) + s.along * there.along(s.frequencies)
    torch.testing.assert_close(effect, H @ field[:, 0].lerp(field[:, 1], 0.25)[:, None, :, None], atol=1e-4, rtol=0)


def test_the_channel_is_found_beneath_a_shared_loss_and_goes_on_as_a_power_law():
    def true_db(squared, height):
        return -60 - 12.5 * torch.log10(squared + (10 + 2 * height) ** 2)

    squared, height, heard = (60 * torch.rand(600, 6)) ** 2, torch.randint(-1, 2, (600, 1)), torch.rand(600, 6) > 0.2
    heard[:, 0] = True
    loss_db = 5 * torch.rand(600, 1) * (torch.rand(600, 1) < 0.3)
    structure = Structure((0, 0, -1), (64, 64, 1), signal_inputs=1)
    path_loss = PathLoss(Task(spaces.Box(-1, 1, (21,)), spaces.Discrete(9), structure), ModelSettings())

    def links(distance, height):
        users = torch.stack([distance, 0 * distance], -1)[:, None]
        return Links.of(torch.nn.functional.pad(height, (2, 0))[:, None], users, torch.ones_like(height))

    measured_db = (true_db(squared, height) - loss_db).where(heard, torch.nan)
    path_loss.fit(links(squared.sqrt(), height.float()), measured_db[:, None])
    for distance, tolerance in ((5, 0.3), (40, 0.3), (120, 0.6)):
        distance = torch.tensor([[float(distance)]])
        found_db = path_loss.mean(links(distance, torch.ones(1, 1)), {})
        assert float(found_db) == pytest.approx(float(true_db(distance**2, 1)), abs=tolerance)


def earned(reward, gain_db, present):
    """By a lone vehicle, from (n, users)."""
    users = torch.zeros(*gain_db.shape, 2).where(present[..., None], torch.nan)
    return reward(gain_db[:, None], Observation(None, users[:, None], None, None), None)[:, 0]


@pytest.mark.parametrize(
    "pool", [torch.nanmean, lambda rates, dim: rates.nan_to_num(9e9).amin(dim)], ids=["mean", "least"]
)
def test_the_reward_and_the_cost_of_moving_are_found(pool):
    signals, present = -110 + 4 * torch.randn(900, 2, 5), (torch.rand(900, 2, 5) > 0.2) | (torch.arange(5) == 0)
    move = torch.nn.functional.pad(MOVES[torch.randint(9, (900, 2))], (0, 1))
    level = pool(torch.log2(1 + 10 ** (signals / 10 + 11)).where(present, torch.nan), -1)
    reward = LoneReward()
    for _ in range(2):
        given = {"present": present[:, :, None].float(), "move": move[:, :, None]}
        reward.fit(reward_steps(signals[:, :, None], level - 0.1 * move.square().sum(-1), **given))
    assert (earned(reward, signals[:, 0], present[:, 0]) - level[:, 0]).abs().mean() < 0.01
    assert reward.cost(torch.tensor([[0.0, 0, 0], [1, 0, 0], [1, -1, 0]])).tolist() == pytest.approx(
        [0, -0.1, -0.2], abs=0.01
    )


@pytest.mark.parametrize("repeats", [True, False])
def test_a_site_keeps_only_what_repeats(repeats):
    frequencies, places, time = lowest_frequencies(9), torch.rand(8, 50, 2) - 0.5, torch.arange(50.0).repeat(8)[:, None]
    H, fields = waves(places @ frequencies), torch.randn(1 if repeats else 8, 18, 1)
    site, value = SiteField(9), (H @ fields).flatten()
    site.fit(frequencies, H.flatten(0, 1), time, value)
    torch.testing.assert_close((site(time) * H.flatten(0, 1)).sum(-1), value * repeats, atol=0.05, rtol=0)


def walled_area():
    """5 × 5 cells, of which (2, 0) to (2, 3) are closed. Only the masks to their west have been seen."""
    layout = Layout(Structure((0, 0), (4, 4), mask_size=9), 9, False)
    lattice, zones = Lattice(layout, MOVES), Zones(layout, 9)
    own = torch.tensor([[1.0, y] for y in range(5)])
    there = (own[:, None] + MOVES).clamp(0, 4)
    allowed = ((there[..., 0] != 2) | (there[..., 1] == 4)).float()
    hurried = torch.zeros(1, 2), torch.eye(9)[3:4]  # only the way home is allowed, which says nothing of the place
    own, allowed = torch.cat([own, hurried[0]]), torch.cat([allowed, hurried[1]])
    zones.update(lattice, Observation(own[:, None], None, None, allowed[:, None]), None)
    zones.refresh(lattice)
    return lattice, zones


def test_tracks_are_those_of_each_rows_time_and_few_are_kept():
    prior = LearnedPrior(9, WeatherPrior())(torch.tensor(0.1), torch.tensor(1.0))
    with torch.no_grad():
        for time in (torch.arange(rows)[:, None] + first for rows in (3, 150, 500) for first in (0.0, 1.0, 0.0, 2.0)):
            torch.testing.assert_close(prior.tracks(time)[-1:], prior.tracks(time[-1:]))
            assert sum(map(len, prior.track_table.results)) <= 2 * REMEMBERED_TIMES


def test_refusals_close_a_cell_from_every_side():
    closed = walled_area()[1].closed_at(torch.tensor([[3.0, 1], [3, 4], [0, 0]]))
    assert [row.nonzero().flatten().tolist() for row in closed] == [[6, 7, 8], [6], []]


def test_value_iteration_equals_brute_force(monkeypatch):
    (lattice, zones), costs, gamma = walled_area(), -0.1 * MOVES.square().sum(-1), 0.8
    window, own = Window(lattice, costs), torch.tensor([[1.0, 2], [4, 4]])
    now, later, going_on = torch.rand(3, 2, 25, generator=torch.Generator().manual_seed(0))
    corner, here = window.place(own)
    rewards = RewardMap(now, later, 2, window.destinations, window.costs(zones, corner), here, going_on)
    best = np.full((2, 9), -np.inf)
    for row, actions in itertools.product(range(2), itertools.product(range(9), repeat=3)):
        (x, y), total, weight = own[row].int().tolist(), 0.0, 1.0
        for move, action in enumerate(actions):
            x, y = x + PLANAR_MOVES[action][0], y + PLANAR_MOVES[action][1]
            if not (0 <= x < 5 and 0 <= y < 5) or (x == 2 and y < 4):
                break
            total += weight * float(now.lerp(later, min(1, move / 2))[row, 5 * x + y] + costs[action])
            weight *= gamma * float(going_on[row, 5 * x + y])
        else:
            total += weight * float(later[row, 5 * x + y]) / (1 - gamma)
            best[row, actions[0]] = max(best[row, actions[0]], total)
    assert np.isinf(best).sum(1).tolist() == [3, 5]
    for exporting in (False, True):
        monkeypatch.setattr("torch.compiler.is_exporting", lambda answer=exporting: answer)
        values = action_values(rewards, 3, gamma)
        np.testing.assert_allclose(values.where(values > -1e6, -torch.inf), best, atol=1e-4)


@pytest.mark.parametrize(("own", "corner"), [((50, 50), (34, 34)), ((3, 98), (0, 67))])
def test_the_window_stays_in_the_area_and_interpolates(own, corner):
    window = Window(Lattice(Layout(Structure((0, 0), (99, 99)), 9, False), MOVES), torch.zeros(9))
    found, here = window.place(torch.tensor([own]).float())
    assert found[0, :2].tolist() == list(corner) and (found[0, :2] + window.places[here[0]]).tolist() == list(own)
    knots, places = (points[:, 0] ** 2 - 3 * points[:, 1] for points in (window.knots, window.places))
    torch.testing.assert_close(window.interpolate(knots[None, None], here)[0], places, atol=1e-2, rtol=0)


@pytest.mark.parametrize("own", [(50, 50), (3, 98), (99, 10)])
def test_a_sharp_window_is_exact_near_the_vehicle_and_keeps_the_trend_farther_off(own):
    window = Window(Lattice(Layout(Structure((0, 0), (99, 99)), 9, False), MOVES), torch.zeros(9), sharp=True)
    corner, here = window.place(torch.tensor([own]).float())
    knots, places = (corner + window.to_knots[here])[:, :2] + window.knots, corner[:, :2] + window.places
    away = (places - torch.tensor(own)).abs().amax(-1)
    for reward, reach in [(lambda x, y: (x * y).sin(), 5), (lambda x, y: 2 * x - 3 * y, 20)]:
        found = window.interpolate(reward(*knots.T)[None, None], here)[0]
        torch.testing.assert_close(found[away <= reach], reward(*places.T)[away <= reach], atol=1e-3, rtol=0)


def test_an_offset_in_each_episode_does_not_flatten_the_reward():
    signals, episode = torch.randn(600, 2, 1) + torch.randn(600, 2, 4), torch.arange(600) // 100
    reward, measured = LoneReward(), signals + 4 * torch.randn(6)[episode, None, None]
    reward.fit(reward_steps(measured[:, :, None], signals.mean(-1)))
    low, high = earned(reward, torch.tensor([[-1.0], [1.0]]), torch.ones(2, 1, dtype=torch.bool))
    assert float(high - low) == pytest.approx(2, rel=0.2)
