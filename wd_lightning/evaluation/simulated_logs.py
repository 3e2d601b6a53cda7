"""Simulated flights as the logs that a real one would leave."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wd_lightning.evaluation.baselines import towards
from wd_lightning.evaluation.flights import Controller, fly
from wd_lightning.formats.projection import LocalMap
from wd_lightning.formats.users import origin_of
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.world import Layouts, World

COLUMNS = ("time_s", "lat", "lon", "alt_rel_m", "reward", "user", "gain_db", "user_lat", "user_lon")
AT_SEA_DEG = 30.0, -40.0
"""The origin of a scenario that has none."""


def survey_pilot(world: World, seeds: Sequence[int]) -> Controller:
    """Straight from one random place to the next, on a random level. It knows nothing of the signals."""
    air, steps = world.airspace, world.scenario.steps
    goals = np.array([np.random.default_rng([seed, 2]).integers(air.x.size, size=steps + 1) for seed in seeds]).T
    reached, since = np.zeros((2, len(seeds)), int)

    def pilot(flight: Flight) -> np.ndarray:
        done = (flight.place == goals[reached, range(len(seeds))]) | (flight.step - since > air.shape[0])
        reached[done], since[done] = reached[done] + 1, flight.step[done]
        goal = goals[reached, range(len(seeds))]
        return towards(flight, air.x[goal], air.y[goal], air.level[goal])

    return pilot


def logs_of(world: World, layouts: Layouts, pilot: Controller) -> list[pd.DataFrame]:
    """A row for each user at each step, with what the sensors read. The reward is that of arriving there."""
    flight, observations, places = Flight(world, layouts), [], []
    record, scenario, columns = fly(world, flight.layouts, pilot), world.scenario, world.observer.columns
    for step in range(scenario.steps + 1):
        observations.append(flight.observation())
        places.append(flight.place)
        if step < scenario.steps:
            flight.advance(record.action[step], record.flying[step])
    ground, count, logs = LocalMap(origin_of(scenario) or AT_SEA_DEG), world.crowd.count, []
    for episode, steps in enumerate(record.flying.sum(0)):
        seen = np.array(observations[: steps + 1])[:, episode].astype(float)
        lat, lon = ground.degrees(*seen[:, columns.position].T * scenario.cell_m)
        track = {
            "time_s": scenario.step_s * np.arange(steps + 1),
            "lat": lat,
            "lon": lon,
            "alt_rel_m": world.airspace.altitude_m[np.array(places)[: steps + 1, episode]],
            "reward": np.r_[np.nan, record.reward[:steps, episode]].round(5),
        }
        log = pd.DataFrame({name: values.repeat(count) for name, values in track.items()})
        log["user"], log["gain_db"] = (
            np.tile(np.arange(count) + 1, steps + 1),
            seen[:, columns.signals].ravel().round(3),
        )
        log["user_lat"], log["user_lon"] = ground.degrees(*seen[:, columns.users].reshape(-1, 2).T * scenario.cell_m)
        logs.append(log[list(COLUMNS)].dropna(subset="user_lat").round(8))
    return logs
