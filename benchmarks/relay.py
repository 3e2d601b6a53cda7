"""Rewards that the agent is not told of: a wrapper pays for the users' rate together with the place or the altitude.

The wrapper keeps the simulator's structure, and with it symmetries that may now be false. `learning.py` runs these as
the arms `relay*`. A score is the share of the gap from hovering to the best flight in hindsight, on unseen episodes.
"""

import tempfile
import time
import warnings

import gymnasium as gym
import numpy as np

from wd_lightning import WeatherAwareUAVEnv, evaluate, fit
from wd_lightning.sim.optimum import Hindsight, places_in, reachable_box
from wd_lightning.sim.reward_maps import RewardMaps

GATEWAY_M = (0.0, 40.0)


def backhaul_mbps(x_m, y_m):
    """Shannon's rate in 4 MHz to a gateway on the west edge. In the middle it is about two thirds of the users'."""
    distance_m = np.sqrt((x_m - GATEWAY_M[0]) ** 2 + (y_m - GATEWAY_M[1]) ** 2 + 60**2)
    return 4 * np.log2(1 + (220 / distance_m) ** 2.5)


def relay(rate_mbps, x_m, y_m, level):
    """The users get no more than the backhaul carries."""
    return np.minimum(rate_mbps, backhaul_mbps(x_m, y_m))


def quiet_zone(rate_mbps, x_m, y_m, level):
    """A fine for flying near a hospital, which stands close to the middle."""
    return rate_mbps - 3 * np.exp(-((x_m - 140) ** 2 + (y_m - 110) ** 2) / (2 * 40**2))


def altitude(rate_mbps, x_m, y_m, level):
    """The backhaul clears a ridge only from higher up, where the users are further away. It is symmetric."""
    return np.minimum(rate_mbps, 3 + 2 * level)


def interference(rate_mbps, x_m, y_m, level):
    """A share of the slots is lost to two other networks. This one played no part in the agent's design."""
    heard = sum(1 / (1 + ((x_m - x) ** 2 + (y_m - y) ** 2) / 50**2) for x, y in ((150, 150), (60, 110)))
    return rate_mbps * (1 - 0.5 * heard)


RULES = {rule.__name__: rule for rule in (relay, quiet_zone, altitude, interference)}


class Repaid(gym.Wrapper):
    """The simulator, with a rule's reward in place of the mean rate. A fleet earns the mean over its UAVs' places."""

    def __init__(self, rule, scenario=None):
        super().__init__(WeatherAwareUAVEnv(scenario))
        self.rule, self.world = RULES[rule], self.env.world

    def paid(self, rate_mbps, places):
        air, scenario = self.world.airspace, self.world.scenario
        level = (air.altitude_m[places] - scenario.flight.altitude_m) / scenario.flight.level_m
        return self.rule(rate_mbps, scenario.cell_m * air.x[places], scenario.cell_m * air.y[places], level)

    def step(self, action):
        observation, rate_mbps, *rest = self.env.step(action)
        return observation, float(self.paid(rate_mbps, self.env.flight.place).mean()), *rest

    def hovering_and_best(self, seed):
        """The returns of one UAV that stays at its start, and of its best flight in hindsight."""
        self.reset(seed=seed)
        air, drawn = self.world.airspace, self.env.flight.drawn
        start = int(drawn.start[0])
        box = reachable_box(air, start)
        places = places_in(air, box)
        rewards = self.paid(RewardMaps(self.world).rewards(drawn, box), places)
        return rewards[:, places == start].sum(), Hindsight(air, start, rewards).best_return


def learned(seed, rule, scenario=None, episodes=20, scored=100, **settings):
    """One row: the returns after so many `episodes` of training, on `scored` others, and what the run warned of."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        began, quiet = time.process_time(), {"logging.progress": False, "validation.episodes": 0}
        run = fit(quiet, settings, env=lambda: Repaid(rule, scenario), seed=seed, episodes=episodes, run_dir=folder)
        row = {"episodes": run.episodes, "steps": run.steps, "seconds": time.process_time() - began}
        row["warnings"] = [str(warning.message) for warning in caught]
        results = evaluate(folder, env=lambda: Repaid(rule, scenario), episodes=scored, seed=seed, baselines=())
    summary, env = results.summary(), Repaid(rule, scenario)
    row |= {"mean_return": summary["mean_return"], "reward_r2": summary["reward_error"]["one_step"]["r2"]}
    if env.world.formation.count == 1:
        hovering, best = np.mean([env.hovering_and_best(episode) for episode in results.seeds], axis=0).tolist()
        row |= {"hovering": hovering, "best": best, "gap_closed": (row["mean_return"] - hovering) / (best - hovering)}
    return [row]
