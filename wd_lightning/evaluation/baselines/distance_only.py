"""The best plan on distance alone: the optimum's planner, on what a link of each length is expected to earn here.

It knows the users' tracks, the weather, the airspace, and the distribution of the path loss at each distance and level.
It does not know which links are blocked, or their shadowing. So what it leaves is what knowing each link is worth.
"""

from collections.abc import Sequence
from copy import copy
from functools import lru_cache

import numpy as np

from wd_lightning.evaluation.baselines.simple import planned
from wd_lightning.evaluation.rollout import Controller, playback
from wd_lightning.sim.channel import Links
from wd_lightning.sim.optimum import Hindsight, reachable_box
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.reward_maps import over_box, takes_float32
from wd_lightning.sim.world import World

STRATA = 16
"""A distribution of losses is kept as the means of so many equally likely parts."""
BANDS, TABLED_DISTANCES = 24, 2048
"""It is measured in so many bands of distance, and interpolated to so many distances."""
SURVEYED_USERS, LINKS_EACH = 1000, 200
SURVEY_SEED = 36777


def has_own_links(world: World) -> bool:
    """Whether links of one length differ by their places."""
    return bool(world.scenario.buildings.present or world.scenario.channel.file)


def distance_only(world: World, seeds: Sequence[int]) -> Controller:
    """It plans each episode at its first step."""
    return planned(lambda drawn: np.array(plan(world, drawn))[:, None], playback)


def plan(world: World, drawn: Realisation) -> list[int]:
    """One episode's actions with the best expected return, if each user's loss were drawn by its distance.

    The expectation is over STRATA made-up episodes, in which each user takes each stratum once, in an order of its own.
    That is exact for a mean over the users, and a Latin hypercube sample for another objective.
    """
    air, start, users = world.airspace, int(drawn.start[0]), np.arange(world.crowd.count)
    made_up = np.random.default_rng(0).permuted(np.indices((STRATA, len(users)))[0], axis=0)

    def expected_reward(gains: np.ndarray, present: np.ndarray) -> np.ndarray:
        """The gains are (STRATA, users, ...)."""
        rates_mbps = (world.allocation.rates_mbps(gains[strata, users, None], present) for strata in made_up)
        return np.mean([world.reward(rates, present)[0] for rates in rates_mbps], axis=0)

    unshadowed = without_shadow_waves(drawn)
    dtype = np.float32 if takes_float32(world.scenario) else np.float64
    rewards = over_box(blind_world(world), unshadowed, reachable_box(air, start), expected_reward, dtype)
    return Hindsight(air, start, rewards.astype(float)).actions()


def without_shadow_waves(drawn: Realisation) -> Realisation:
    """The same episode, without the shadowing that varies from place to place."""
    return drawn._replace(shadow_waves=drawn.shadow_waves[:, :0])


@lru_cache(maxsize=1)
def blind_world(world: World) -> World:
    """The same world, with no building in any link, and path losses by distance."""
    blind = copy(world)
    blind.channel, blind.obstructed = LossByDistance(world), False
    return blind


class LossByDistance:
    """A channel that gives each link all the losses that it might have. They are surveyed in other episodes."""

    def __init__(self, world: World) -> None:
        self.weather_loss_db, self.budget_db = world.channel.weather_loss_db, world.channel.budget_db
        distances_m, self.spacing_m = np.linspace(0, 1.5 * world.scenario.side_m, TABLED_DISTANCES, retstep=True)
        self.levels = np.arange(world.scenario.flight.levels)
        surveys = [_strata_by_distance(*_survey(world, level)) for level in self.levels.tolist()]
        tables = [[np.interp(distances_m, bands_m, losses) for losses in strata_db] for bands_m, strata_db in surveys]
        self.loss_db = np.hstack(tables).astype(np.float32)
        """(STRATA, levels × TABLED_DISTANCES)"""

    def path_loss_db(self, links: Links) -> np.ndarray:
        """(STRATA, users, steps, levels, x, y), for links that are laid out as `over_box` does."""
        distance = np.rint(np.sqrt(links.ground_m2) / self.spacing_m).astype(int)
        return self.loss_db.take(TABLED_DISTANCES * self.levels[:, None, None] + distance, axis=1)


def _survey(world: World, level: int) -> tuple[np.ndarray, np.ndarray]:
    """The ground distances in metres and the path losses in dB, (links,) each, from users to open places of a level.

    Half of the places are anywhere, and half are near a user, since short links are rare and earn the most.
    """
    air, generator, found = world.airspace, np.random.default_rng(SURVEY_SEED), []
    for _ in range(-(-SURVEYED_USERS // world.crowd.count)):
        users = world.draw(generator.spawn(1)).select(0).users_at(generator.integers(world.scenario.steps + 1))
        users = users.select(np.flatnonzero(users.present)[:SURVEYED_USERS]).with_axes(1)
        anywhere = generator.integers(air.shape[0], size=(2, len(users.x), LINKS_EACH))
        # Points between a user and a random place lie in the area too.
        along = np.minimum(generator.uniform(0, 2, anywhere.shape[1:]), 1)
        ends = np.array([users.x, users.y])
        x, y = np.rint(ends + along * (anywhere - ends)).astype(int).clip(0, air.shape[0] - 1)
        loss_db = world.losses(users, None, x, y, np.full(x.shape, air.altitude_m[level])).path_db
        ground_m = np.hypot(users.x - x, users.y - y) * world.scenario.cell_m
        found.append(np.array([ground_m, loss_db])[:, air.open[x, y, level]])
    ground_m, loss_db = np.hstack(found)
    return ground_m, loss_db


def _strata_by_distance(ground_m: np.ndarray, loss_db: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean distance of each band, (bands,), and the means of its losses from the least up, (STRATA, bands).

    The bands widen with the distance, as the loss then changes more slowly.
    """
    band = (BANDS * np.sqrt(ground_m / (ground_m.max() + 1))).astype(int)
    bands = [band == number for number in np.unique(band)]
    # With each loss repeated, any number of them splits evenly.
    strata_db = [np.sort(loss_db[own]).repeat(STRATA).reshape(STRATA, -1).mean(axis=1) for own in bands]
    return np.array([ground_m[own].mean() for own in bands]), np.transpose(strata_db)
