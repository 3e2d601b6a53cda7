"""The belief about each link, and the map of buildings as its prior."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import shapely
import torch
from conftest import SMALL, UNCHECKED, assert_same_run
from scipy.spatial.distance import cdist

from wd_lightning import WeatherAwareUAVEnv, export, fit, load_pilot, load_policy
from wd_lightning.agent.declarations import check_first_observation
from wd_lightning.agent.layout import Observation
from wd_lightning.agent.models.belief.lattice import Lattice
from wd_lightning.agent.models.belief.links import Gains, Links
from wd_lightning.agent.models.belief.rewards.lone import LoneReward
from wd_lightning.agent.models.belief.terms.base import Motion
from wd_lightning.agent.models.belief.terms.buildings.term import Buildings
from wd_lightning.agent.models.belief.terms.each_link import process, split
from wd_lightning.agent.models.belief.terms.each_link.masts import MastMaps
from wd_lightning.agent.models.belief.terms.each_link.term import EachLink
from wd_lightning.agent.task import Task
from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.agent import ModelSettings
from wd_lightning.config.loading import settings_over
from wd_lightning.config.names import in_full
from wd_lightning.errors import UserError
from wd_lightning.evaluation.conditions import warn_of_unsensed_changes
from wd_lightning.structure import Structure

ONE = torch.ones(1)


def conditioned(points, values, noise, slots):
    known = process.Readings(*(torch.zeros(1, *shape) for shape in process.shapes(slots, points.shape[1]).values()))
    for point, value in zip(points, values, strict=True):
        known = process.add(known, point[None], value.nan_to_num()[None], noise * ONE, ~value.isnan()[None])
    return known


def exact(points, values, noise, asked):
    points, values, asked = (np.asarray(part, float) for part in (points, values, asked))
    K = 0.3 + 1 / (1 + cdist(points, points)) + np.eye(len(points)) * np.asarray(noise)
    k = 0.3 + 1 / (1 + cdist(points, asked))
    return np.array([values @ np.linalg.solve(K, k), 1.3 - (k * np.linalg.solve(K, k)).sum(0)])


def predicted(known, asked):
    return torch.cat(process.predict(process.posterior(known, torch.tensor(0.3)), asked[None])).numpy()


def test_the_process_is_exact_with_missing_and_repeated_readings():
    generator = torch.Generator().manual_seed(0)
    points, asked = torch.randn(2, 12, 3, generator=generator)
    points, values = points[[*range(12), 3, 3, 7]], torch.randn(15, generator=generator)
    values[5] = torch.nan
    measured = ~values.isnan()
    expected = exact(points[measured], values[measured], 0.2, asked)
    assert predicted(conditioned(points, values, 0.2, slots=11), asked) == pytest.approx(expected, abs=2e-3)


def test_after_a_long_flight_the_process_is_exact_for_the_readings_that_it_kept():
    generator = torch.Generator().manual_seed(0)
    points = (0.1 * torch.randn(1500, 2, generator=generator)).cumsum(0)
    known = conditioned(points, points.sum(1).sin(), 0.02, slots=16)
    asked = points[::50]
    expected = exact(known.points[0], known.values[0], 1 / known.weights[0], asked)
    assert predicted(known, asked) == pytest.approx(expected, abs=0.01)
    assert np.corrcoef(expected[0], asked.sum(1).sin())[0, 1] > 0.9  # it has not only kept the newest


@pytest.mark.parametrize(
    ("own_db", "shared_db", "rain_db", "share"), [(6, 0, 0, 0), (0, 3, 0, 1), (3, 3, 0, 8 / 9), (0, 0, 40, None)]
)
def test_the_variance_is_split_between_the_links_and_the_weather(own_db, shared_db, rain_db, share):
    generator = torch.Generator().manual_seed(0)
    slow = torch.randn(400, 1, 11, generator=generator).repeat_interleave(20, 0)
    users = torch.rand(400, 1, 8, 2, generator=generator).repeat_interleave(20, 0)
    links = Links.of(torch.full((8000, 1, 2), 0.5), users, torch.ones(8000, 1))
    links.episode = torch.arange(8000) // 200
    # Rain that grows evenly across the area costs a link its length times the rain at its middle.
    rain = links.squared_distance.sqrt() * (1 + (links.offset * slow[:, :, None, 9:]).sum(-1))
    residual_db = own_db * slow[..., 1:9] + shared_db * slow[..., :1] - rain_db * rain
    found = split.split(links, residual_db + 2 * torch.randn(8000, 1, 8, generator=generator), side=1)
    assert found.own_variance**0.5 == pytest.approx(own_db, abs=1.2)
    assert share is None or found.weather_share == pytest.approx(share, abs=0.05)


def task_with(users=1, **declared):
    structure = Structure((0, 0), (32, 32), altitude=6, **declared)
    return Task(gym.spaces.Box(-1, 1, (2 + 3 * users,)), gym.spaces.Discrete(9), structure)


def test_dreams_are_drawn_from_what_is_believed():
    term, generator = EachLink(task_with(), ModelSettings()), torch.Generator().manual_seed(0)
    term.deviation_curve.fill_(8)
    term.requires_grad_(False).refresh(Motion(torch.eye(2), ONE, ()))

    def link(x, y):
        return Links.of(torch.tensor([x, y]).expand(4000, 1, 2), torch.full((4000, 1, 1, 2), 16.0), torch.ones(4000, 1))

    prior = {name: torch.zeros(4000, *shape) for name, shape in term.state_shapes(1).items()}
    state = term.update(prior, link(26.0, 16.0), torch.full((4000, 1, 1), -15.0))
    for given, believed in ((None, prior), (state, state)):
        for asked in (link(28.0, 17.0), link(6.0, 16.0)):
            gain_db, _ = term.sample(term.draw(asked, given, generator), asked, generator)
            mean_db, variance = term.forecast(asked, believed, ONE)
            assert gain_db.mean() == pytest.approx(mean_db[0].item(), abs=0.5)
            assert gain_db.var() == pytest.approx(variance[0].item(), rel=0.1)
    # A shadow is a wedge: it goes on behind the reading, and not on the user's other side.
    assert term.mean(link(30.0, 16.0), state)[0] < -9 and term.mean(link(6.0, 16.0), state)[0] > -4.5


BLOCKS = [(x, y, x + 3, y + 3) for x in range(1, 30, 6) for y in range(2, 30, 7)]
BUILT, ROOF = shapely.union_all([shapely.box(*block) for block in BLOCKS]), 2


def roofs_of(blocks, height=ROOF):
    roofs = np.zeros((128, 128))
    for west, south, east, north in blocks:
        roofs[4 * west : 4 * east, 4 * south : 4 * north] = height
    return roofs


def is_blocked(vehicle, users):
    """A link from a height of 6 is under the roofs for the first third of its way."""
    low_parts = shapely.linestrings(np.stack([users, users + (vehicle - users) * ROOF / 6], -2))
    return shapely.intersects(low_parts, BUILT)


def outdoors(generator, count):
    points = generator.uniform(0, 32, (4 * count + 20, 2))
    return points[~shapely.dwithin(shapely.points(points), BUILT, 0.3)][:count]


@pytest.mark.parametrize(
    ("roofs", "least", "most"),
    [(roofs_of(BLOCKS), 0.65, 1), (roofs_of(BLOCKS, np.nan), 0.65, 1), (roofs_of(BLOCKS)[::-1, ::-1].T, -0.03, 0.2)],
    ids=["heights", "footprints", "another town's"],
)
def test_a_map_is_trusted_as_far_as_it_explains_the_gains(roofs, least, most):
    generator, term = np.random.default_rng(0), Buildings(task_with(6, buildings=roofs), ModelSettings())

    def flown():
        vehicle, users = generator.uniform(0, 32, (500, 1, 2)), outdoors(generator, 3000).reshape(500, 1, 6, 2)
        loss_db = 20.0 * is_blocked(vehicle[:, :, None], users)
        links = Links.of(torch.tensor(vehicle).float(), torch.tensor(users).float(), torch.ones(500, 1))
        ring = links.squared_distance.sqrt().div(2).long().numpy()
        by_range_db = np.bincount(ring.ravel(), loss_db.ravel()) / np.bincount(ring.ravel()).clip(1)
        return links, torch.tensor(by_range_db[ring] - loss_db).float()

    term.fit(*flown())
    links, residual_db = flown()
    assert least < 1 - (residual_db - term.mean(links, {})).var() / residual_db.var() < most


@pytest.mark.parametrize("buildings", [np.zeros(5), [[0, -1], [0, 0]], [["a", "b"], ["c", "d"]]], ids=str)
def test_a_wrong_map_is_refused(buildings):
    with pytest.raises(UserError, match="structure: buildings"):
        Structure((0, 0), (1, 1), buildings=buildings)


class Blocks(gym.Env):
    """Four users among the BLOCKS, each of which costs a link 20 dB."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (14,)), gym.spaces.Discrete(9)
    MOVES = 2 * np.array([(x, y) for x in (0, -1, 1) for y in (0, -1, 1)])
    structure = Structure((0, 0), (32, 32), altitude=6)

    def gains_db(self, place):
        return 25 - 10 * np.log10(36 + np.square(self.users - place).sum(-1)) - 20 * is_blocked(place, self.users)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.users, self.place, self.steps = outdoors(self.np_random, 4), np.array([16, 16]), -1
        return self.step(0)[0], {}

    def step(self, action):
        self.place, self.steps = np.clip(self.place + self.MOVES[action], 0, 32), self.steps + 1
        gain_db = self.gains_db(self.place)
        observation = np.r_[self.place, self.users.ravel(), gain_db + self.np_random.normal(0, 1, 4)]
        return observation.astype(np.float32), np.log2(1 + 10 ** (gain_db / 10)).mean(), False, self.steps == 25, {}


def mean_return(policy, episodes=50):
    envs, state, total = [Blocks() for _ in range(episodes)], None, 0
    observations = [env.reset(seed=1000 + number)[0] for number, env in enumerate(envs)]
    for _ in range(25):
        actions, state = policy.predict(np.array(observations), state)
        observations, rewards, *_ = zip(*map(Blocks.step, envs, actions), strict=True)
        total += np.mean(rewards)
    return total


def test_it_learns_to_find_the_clear_links():
    quick = UNCHECKED | {"q.updates_per_step": 0.04, "imagination.starts": 8, "model.every": 25, "model.waves": 9}
    runs = [
        fit(quick, {"model.terms": terms}, env=Blocks, episodes=12, run_dir=terms)
        for terms in ("path_loss", "path_loss,buildings,links,weather")
    ]
    blind, seeing = (load_policy(run.folder) for run in runs)
    assert list(seeing.model.gains.in_flight) == ["links"]  # there is no weather, so that term costs nothing
    assert mean_return(seeing) > mean_return(blind) + 1.5  # being at the best place from the start would add 6

    # A forecast carries what was read of a user's link to that user, and not to a stranger elsewhere.
    users, own = torch.tensor([[[4.0, 4], [28, 28]]]), torch.tensor([[16.0, 16]])
    flown = Observation(own, users, torch.tensor([[-25.0, 0]]), own[:, :0])
    asked = Observation(own.expand(3, 2), torch.tensor([[[4.0, 4]], [[28, 28]], [[4, 28]]]), own[:0], own[:0])
    with torch.no_grad():
        mean_db, variance = seeing.radio_map.forecast(flown, asked, torch.ones(3), torch.ones(3).long())
    assert mean_db[:2].tolist() == pytest.approx([-25, 0], abs=3) and variance[2] > 3 * variance[0]


class Masts(Blocks):
    """The users stand in the same places in every episode, and the vehicle starts anywhere."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.users, self.steps = outdoors(np.random.default_rng(1), 4), -1
        self.place = 2 * self.np_random.integers(17, size=2)
        return self.step(0)[0], {}


def test_a_mast_keeps_its_map_from_flight_to_flight():
    surveys = {"exploration.floor": 1, "q.updates_per_step": 0.01, "imagination.starts": 8, "model.every": 50}
    policy, env = load_policy(fit(UNCHECKED, surveys, env=Masts, episodes=24).folder), Masts()
    observation, _ = env.reset(seed=0)
    observation[10:] = np.nan  # this flight has measured nothing
    places = np.array([(x, y) for x in range(0, 33, 2) for y in range(0, 33, 2)])

    def error_db(observation):
        state = policy.observe(observation[None], policy.blank_memory(1))
        believed_db = policy.radio_map.gains(state, torch.tensor(places).float())[0].numpy()
        return np.sqrt(np.square(believed_db - [env.gains_db(place) for place in places]).mean())

    known_db = error_db(observation)
    observation[2:10] += 0.15  # as if they were strangers
    assert known_db < 0.45 * error_db(observation)


@pytest.mark.parametrize("persists", [True, False])
def test_a_mast_has_a_map_of_its_lobes_only_if_they_persist(persists):
    generator, masts = torch.Generator().manual_seed(0), MastMaps()
    lattice = Lattice(EachLink(task_with(1), ModelSettings()).layout, torch.eye(2))

    def flown(turns):
        """Ten flights of 40 steps, each under three lobes that are turned by its own angle."""
        vehicle, episode = 32 * torch.rand(400, 1, 2, generator=generator), torch.arange(400) // 40
        links = Links.of(vehicle, torch.full((400, 1, 1, 2), 12.0), torch.arange(400.0)[:, None] % 40)
        links.episode = episode
        return links, 2**0.5 * (3 * torch.atan2(*links.east_north) + turns[episode, None, None]).cos()

    links, values = flown(torch.zeros(10) if persists else torch.arange(10) * torch.pi / 5)
    with torch.device("meta"):  # a tensor that is made without a device then fails, as it would on a GPU
        masts.fit(links, values, 1.0, 3.0, lattice)
    assert masts.places.tolist() == ([[12, 12]] if persists else [])
    if persists:
        links, values = flown(torch.zeros(10))
        mean, share = masts(links, lattice)
        assert (mean - values).std() < 0.3 and ((mean - values).abs() < 1.645 * share).float().mean() > 0.85
        assert share.mean() < 0.5


def test_links_that_do_not_differ_get_no_belief_and_no_memory():
    policies = [
        load_policy(fit(SMALL, UNCHECKED, {"scenario.sensors.gain_noise_db": 4}, terms, steps=60).folder)
        for terms in ({}, {"model.terms": "path_loss,weather"})
    ]
    assert list(policies[0].model.gains.in_flight) == ["weather"]
    assert policies[0].model.memory_size == policies[1].model.memory_size


@pytest.fixture(scope="module")
def town_policy():
    return load_policy("town")


def test_users_may_join_and_leave_and_each_keeps_its_own_belief(town_policy):
    users, gains_db = np.array([[10.0, 10], [30, 12], [20, 40]]), np.array([-120.0, -80, -100])
    model, state = town_policy.model, None
    for x in (20, 21, 22):
        _, state = town_policy.predict(np.r_[x, 20, users[:2].ravel(), gains_db[:2]], state)
    _, joined = town_policy.predict(np.r_[23, 20, users.ravel(), gains_db], state)
    _, left = town_policy.predict(np.r_[23, 20, users[0], gains_db[0]], joined)

    def readings(memory):
        memory = torch.as_tensor(memory)
        return model.gains.unpack(memory, model.gains.users_in(memory))[1]["links"]["weights"].gt(0).sum(-1)[0].tolist()

    assert readings(joined) == [4, 4, 1] and readings(left) == [1] and left[0, -1] == 5
    assert readings(town_policy.reseat(torch.tensor(joined), [2, -1, 0])) == [1, 0, 4]
    with pytest.raises(UserError, match="state has shape"):
        town_policy.predict(np.r_[23, 20, users.ravel(), gains_db], joined[:, 1:])


def test_the_pilot_keeps_each_belief_with_its_user():
    here = {"scenario.origin_deg": [45, 7], "scenario.buildings.surroundings": None, "known": "nothing"}
    users, gains_db = {"a": (45.001, 7.001), "b": (45.003, 7.004)}, {"a": -120, "b": -80}
    pilots = [load_pilot("town", **here) for _ in range(2)]
    for pilot, first in zip(pilots, ("ab", "ba"), strict=True):
        for step, order in enumerate((first, "ab")):
            pilot.step(step, (45.002, 7.002 + step / 5000, 60), {name: users[name] for name in order}, gains_db)
    assert torch.allclose(pilots[0].memory, pilots[1].memory)


@pytest.mark.parametrize(
    ("name", "change"), [("default", {"shadowing": True}), ("town", {"storms": 1})], ids=["shadowing", "storms"]
)
def test_a_world_that_needs_a_term_which_was_never_learned_is_named(name, change):
    trained = Checkpoint(name).settings
    with pytest.warns(UserWarning, match=f"{next(iter(change))}.*cannot sense"):
        model = {"scenario.channel.model": "line_of_sight"} if name == "default" else {}
        warn_of_unsensed_changes(trained, settings_over(trained.tree(), in_full(change) | model))


@pytest.mark.parametrize("curve", ["mean_curve", "least_curve"])
def test_the_expected_reward_is_that_of_independent_doubts(curve):
    reward, generator = LoneReward(), torch.Generator().manual_seed(0)
    reward._spread_knots(torch.tensor([-25.0, 45]))
    getattr(reward, curve).copy_((1 + 10 ** (torch.linspace(-25, 45, 16) / 10)).log2())
    reward.refresh()
    mean_db, seen = torch.full((1, 1, 10), 10.0), Observation(None, torch.zeros(1, 1, 10, 2), None, None)
    drawn = reward(mean_db[..., None] + 8 * torch.randn(1, 1, 10, 20_000, generator=generator), seen, None)
    mean, deviation = reward.expected(Gains(mean_db, torch.full_like(mean_db, 8)), seen, None)
    assert mean.item() == pytest.approx(drawn.mean().item(), abs=0.15)
    assert 1 / 3 < deviation / drawn.std() < 1.3  # six draws give it roughly


def test_a_map_of_a_long_area_in_other_units_is_read_by_its_own_pixels():
    roofs = np.zeros((64, 64))
    roofs[32:36] = 30  # a wall across the area, from x = 0 to 62
    structure = Structure((-500, -100), (500, 100), altitude=60, buildings=roofs)
    term = Buildings(Task(gym.spaces.Box(-1, 1, (8,)), gym.spaces.Discrete(9), structure), ModelSettings())
    links = Links.of(torch.tensor([[[200.0, 0]]]), torch.tensor([[[[-40.0, 0], [100, 0]]]]), torch.ones(1, 1))
    behind_the_wall, in_the_open = term._position(links)[0, 0, :, 0]
    assert behind_the_wall > 0.3 and in_the_open == -1


def test_a_town_with_levels_and_walkers_resumes_exactly():
    world = {"users.count": 5, "users.mobility": "gauss_markov", "flight.levels": 2, "sensors.dropout": 0.1}
    town = "town", SMALL, UNCHECKED, {"scenario": world, "model.links.slots": 6}
    whole, broken = fit(*town, steps=44), fit(*town, steps=26)
    assert_same_run(whole.folder, fit(ckpt_path=broken.folder, steps=44).folder)
    assert "links" in load_policy(whole.folder).model.gains.in_flight


def test_the_belief_about_links_and_the_map_are_exported():
    assert export("town", "policy.onnx", **{"planner.kind": "none", "scenario.steps": 40}) > 0.99


def test_a_flight_feels_its_way_round_a_wall_that_training_never_met():
    users = [[420, 230 + 4 * number] for number in range(4)]
    world = {"users.positions_m": users, "flight.no_fly_m": [[200, 150, 220, 320]], "flight.start": [15, 23]}
    env = WeatherAwareUAVEnv({"include": "town", "steps": 70} | world)
    policy, (observation, _), state = load_policy("town", env), env.reset(seed=0), None
    for _ in range(70):
        action, state = policy.predict(observation, state)
        observation = env.step(action)[0]
    assert observation[0] > 30


def test_fine_tuning_without_the_preset_says_that_the_world_is_another():
    with pytest.warns(UserWarning, match="not its world.*scenario.cell_m"):
        fit(UNCHECKED, init_from="town", steps=1)


def test_lengths_in_another_unit_are_named(town_policy):
    with pytest.warns(UserWarning, match="10 times"):
        town_policy.in_area_of(replace(town_policy.task, structure=Structure((0, 0), (470, 470), altitude=60)))


@pytest.mark.parametrize(
    ("roofs", "message"),
    [(np.ones((8, 4)), "no open ground"), (np.eye(4, 8), r"as if \[y, x\]"), (1 - np.eye(8, 4), "under the roofs")],
)
@pytest.mark.filterwarnings("error")
def test_the_usual_mistakes_in_a_map_are_named(roofs, message):
    observation = np.r_[5, 5, [70, 10] * 4, [-80] * 4]
    with pytest.raises((UserError, UserWarning), match=message):
        check_first_observation(Structure((0, 0), (80, 40), buildings=roofs), observation)
