"""Data harvesting by the rules of Bayerlein, Theile, Caccamo and Gesbert (2021), apart from our own simulator.

A picture is the map, with a pixel for each cell of 10 m. Red closes a cell to flight, green blocks signals, and blue
marks where flights start and land. The agent knows the task through `Structure` alone.
"""

from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from PIL import Image
from scipy import ndimage

from wd_lightning.structure import Structure


class Rules(NamedTuple):
    budget: tuple[int, int]
    """The least and the most steps that a UAV may have."""
    devices: tuple[int, int]
    edge_snr_db: float
    """With line of sight, at half the map's diagonal."""


RULES = {"manhattan32": Rules((50, 150), (3, 10), -25.0), "urban50": Rules((100, 200), (5, 10), -30.0)}
MOVES = np.array([[0, 1], [1, 0], [0, -1], [-1, 0], [0, 0], [0, 0]])
HOVER, LAND = 4, 5
SLOTS = np.arange(1, 5)[:, None] / 4
EXPONENTS, SHADOWING_DB = np.array([2.27, 3.64]), np.sqrt([2.0, 5.0])
"""With line of sight, and without."""
DATA = 5.0, 20.0
STEP_PENALTY, REFUSAL_PENALTY, CRASH_PENALTY = 0.1, 1.0, 250.0
FIRST_SCORED_SEED = 5_000_000


class Town:
    """Its arrays are [x, y], with y to the north. Lengths are in cells, and the UAVs fly one cell high."""

    def __init__(self, path):
        colours = np.array(Image.open(path).convert("RGB"))[::-1].transpose(2, 1, 0) > 127
        (self.closed, self.opaque, self.pads), self.rules = colours, RULES[Path(path).stem]
        self.side = len(self.closed)
        self.snr_at_one_cell_db = self.rules.edge_snr_db + 10 * EXPONENTS[0] * np.log10(self.side / np.sqrt(2))
        self.steps_home, reached = np.where(self.pads, 0.0, np.inf), self.pads
        for steps in range(1, self.side**2):
            new = ndimage.binary_dilation(reached, mask=~self.closed) & ~reached
            self.steps_home[new], reached = steps, reached | new
        self.blocked_from = lru_cache(None)(self._blocked_from)

    def _blocked_from(self, x, y):
        """[x, y]: a cell is in sight of a device if a line of cells towards the border reaches it before a building."""
        border = np.argwhere(np.pad(np.zeros((self.side - 2,) * 2), 1, constant_values=1)) - [x, y]
        lengths, done, clear = abs(border), np.zeros_like(border), np.ones(len(border), bool)
        blocked = np.ones_like(self.opaque)
        while clear.any():
            cells = np.clip([x, y] + done * np.sign(border), 0, self.side - 1)
            clear &= ~self.opaque[*cells.T]
            blocked[*cells[clear].T] = False
            clear &= (done < lengths).any(1)
            eastward = (2 * done[:, 0] + 1) * lengths[:, 1] < (2 * done[:, 1] + 1) * lengths[:, 0]
            done += np.stack([eastward, ~eastward], 1)
        return blocked


town_of = cache(Town)


class Harvest(gym.Env):
    """Between 1 and `most_uavs` fly in an episode. One that does not, or has landed, hears nothing.

    The mask is the paper's safety controller. With `way_home` it also forbids the moves that leave no way to land.
    """

    def __init__(self, path, most_uavs=3, way_home=False):
        self.town, self.most_uavs, self.way_home = town_of(path), most_uavs, way_home
        last, rules = self.town.side - 1, self.town.rules
        self.structure = Structure(
            low=(-0.5, -0.5, 0),
            high=(last + 0.5, last + 0.5, rules.budget[1]),
            mask_size=len(MOVES),
            vehicles=most_uavs,
            user_values=1,
            objective="collect",
            buildings=np.where(self.town.opaque, np.nan, 0),
            altitude=1,
        )
        fleet = (most_uavs,) if most_uavs > 1 else ()
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (*fleet, 3 + 4 * rules.devices[1] + len(MOVES)))
        self.action_space = gym.spaces.MultiDiscrete([len(MOVES)] * most_uavs) if fleet else gym.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        town, random = self.town, self.np_random
        count = random.integers(*town.rules.devices, endpoint=True)
        self.devices = random.choice(np.argwhere(~town.opaque & ~town.pads), count, replace=False)
        self.blocked = np.array([town.blocked_from(*device) for device in self.devices.tolist()], int)
        self.data = random.uniform(*DATA, count)
        self.total, self.crashed = self.data.sum(), False
        self.cells = random.choice(np.argwhere(town.pads), self.most_uavs, replace=False)
        self.flying = np.arange(self.most_uavs) < random.integers(1, self.most_uavs, endpoint=True)
        self.budget = random.integers(*town.rules.budget, self.most_uavs, endpoint=True) * self.flying
        return self._observation(self._snr_db(self.cells)), {}

    def _snr_db(self, places):
        """(places, devices), with shadowing that is drawn anew."""
        blocked = self.blocked[:, *places.round().astype(int).T].T
        squares = np.square(places[:, None] - self.devices).sum(-1) + 1
        # The exponents apply to metres, so a blocked link loses 13.7 dB more at 10 m.
        loss_db = 5 * EXPONENTS[blocked] * np.log10(100 * squares) - 10 * EXPONENTS[0]
        return (
            self.town.snr_at_one_cell_db - loss_db + SHADOWING_DB[blocked] * self.np_random.normal(size=blocked.shape)
        )

    def _is_free(self, uav):
        """(actions,): whether each leads to an open cell with no other UAV."""
        there = self.cells[uav] + MOVES
        inside = np.clip(there, 0, self.town.side - 1)
        others = self.cells[self.flying & (np.arange(self.most_uavs) != uav)]
        return (there == inside).all(1) & ~self.town.closed[*inside.T] & (there[:, None] != others).any(-1).all(-1)

    def _allowed(self, uav):
        if not self.flying[uav]:
            return np.arange(len(MOVES)) == HOVER
        allowed = self._is_free(uav)
        allowed[LAND] = self.town.pads[*self.cells[uav]]
        if self.way_home:
            needed = self.town.steps_home[*np.clip(self.cells[uav] + MOVES, 0, self.town.side - 1).T] + 2
            needed[LAND] = 1
            allowed &= needed <= max(self.budget[uav], needed[allowed].min())
        return allowed

    def step(self, action):
        reward, heard_db = 0.0, np.full((self.most_uavs, len(self.devices)), np.nan)
        for uav in np.flatnonzero(self.flying):
            move, before = np.ravel(action)[uav], self.cells[uav].copy()
            free = self._is_free(uav)[move]
            self.cells[uav] += MOVES[move] * free
            self.budget[uav] -= 1
            reward -= STEP_PENALTY + REFUSAL_PENALTY * (not free)
            landed = move == LAND and self.town.pads[*before]
            if landed or not self.budget[uav]:
                self.flying[uav], self.crashed = False, self.crashed or not landed
                reward -= CRASH_PENALTY * (not landed)
                continue
            for snr_db in self._snr_db(before + SLOTS * (self.cells[uav] - before)):
                device = np.where(self.data > 0, snr_db, -np.inf).argmax()
                taken = min(self.data[device], np.log2(1 + 10 ** (snr_db[device] / 10)))
                self.data[device] -= taken
                reward += taken
            heard_db[uav] = snr_db
        ended = not self.flying.any()
        info = {"collected": 1 - self.data.sum() / self.total, "landed": ended and not self.crashed}
        return self._observation(heard_db), reward, ended, False, info

    def _observation(self, heard_db):
        absent = self.town.rules.devices[1] - len(self.devices)
        places, data = np.r_[self.devices.ravel(), [np.nan] * 2 * absent], np.r_[self.data, [0] * absent]
        heard_db = np.hstack(
            [np.where(self.flying[:, None], heard_db, np.nan), np.full((len(heard_db), absent), np.nan)]
        )
        rows = [
            np.concatenate([self.cells[uav], places, heard_db[uav], data, [self.budget[uav]], self._allowed(uav)])
            for uav in range(self.most_uavs)
        ]
        return np.array(rows, np.float32).reshape(self.observation_space.shape)


def score(policy, make, episodes, first_seed=FIRST_SCORED_SEED, at_once=250):
    """The paper's measure, in percent: the share collected, counted only if all land. `policy` has SB3's `predict`."""
    results = []
    for first in range(0, episodes, at_once):
        envs = [make() for _ in range(min(at_once, episodes - first))]
        seen, state = [env.reset(seed=first_seed + first + number)[0] for number, env in enumerate(envs)], None
        while envs:
            actions, state = policy.predict(np.array(seen), state)
            steps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
            results += [(info["collected"], info["landed"]) for _, _, ended, _, info in steps if ended]
            going = [number for number, step in enumerate(steps) if not step[2]]
            envs, seen, state = [envs[i] for i in going], [steps[i][0] for i in going], state[going]
    collected, landed = 100 * np.array(results, float).T
    shares = {"share": collected * landed / 100, "collected": collected, "landed": landed}
    return {name: float(values.mean()) for name, values in shares.items()}
