"""A lone UAV's simulated flights as the logs that a real one would leave."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from wd_lightning.evaluation.baselines.simple import towards
from wd_lightning.evaluation.rollout import Controller, rollout
from wd_lightning.formats.projection import LocalMap
from wd_lightning.formats.users import origin_of
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.realisation import Realisation
from wd_lightning.sim.world import World

AT_SEA_DEG = 30.0, -40.0
"""The origin of a scenario that has none."""


def survey_controller(world: World, seeds: Sequence[int]) -> Controller:
    """Straight from one random place to the next, on a random level. It knows nothing of the signals."""
    air, steps, episodes = world.airspace, world.scenario.steps, np.arange(len(seeds))
    goals = np.array([np.random.default_rng([seed, 2]).integers(air.x.size, size=steps + 1) for seed in seeds]).T
    leg, leg_began = np.zeros((2, len(seeds)), int)

    def controller(flight: Flight) -> np.ndarray:
        done = (flight.place[0] == goals[leg, episodes]) | (flight.step - leg_began > air.shape[0])
        leg[done], leg_began[done] = leg[done] + 1, flight.step[done]
        goal = goals[leg, episodes]
        return towards(flight, air.x[goal], air.y[goal], air.level[goal])

    return controller


def logs_of(world: World, drawn: Realisation, controller: Controller) -> list[pd.DataFrame]:
    """For each episode, a row for each user at each step, with what the sensors read and the reward of arriving there.

    A real log has no objective's values, so these have none.
    """

    def sensed(flight: Flight, *_: object) -> dict[str, np.ndarray]:
        return {"observation": flight.observation()[:, 0], "altitude_m": flight.altitude_m[0]}

    flight, scenario, columns, count = Flight(world, drawn), world.scenario, world.columns, world.crowd.count
    at_start, record = sensed(flight), rollout(flight, controller, scenario.steps, sensed)
    ground, logs = LocalMap(origin_of(scenario) or AT_SEA_DEG), []
    for episode in range(record.live.shape[1]):
        own = record.episode(episode)
        seen = np.vstack([at_start["observation"][episode], own.measures["observation"]]).astype(float)
        lat, lon = ground.degrees(*seen[:, columns.position].T * scenario.cell_m)
        track = {
            "time_s": scenario.step_s * np.arange(len(seen)),
            "lat": lat,
            "lon": lon,
            "alt_rel_m": np.r_[at_start["altitude_m"][episode], own.measures["altitude_m"]],
            "reward": np.r_[np.nan, own.reward].round(5),
        }
        log = pd.DataFrame({name: values.repeat(count) for name, values in track.items()})
        log["user"] = np.tile(np.arange(count) + 1, len(seen))
        log["gain_db"] = seen[:, columns.signals].ravel().round(3)
        log["user_lat"], log["user_lon"] = ground.degrees(*seen[:, columns.users].reshape(-1, 2).T * scenario.cell_m)
        logs.append(log.dropna(subset="user_lat").round(8))
    return logs
