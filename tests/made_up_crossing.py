"""A small crossing that is not our simulator's. A band of outage lies across the way, with one gap."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from wd_lightning.structure import Structure

MOVES = np.array([[1, 0], [-1, 0], [0, 1], [0, -1], [1, 1], [1, -1], [-1, 1], [-1, -1], [0, 0]])
SIDE, CELL_M, BAND_X, GAP_Y = 9, 50, 4, 7


class Crossing(gym.Env):
    """Places are the cells' centres, in metres. A move out of the area, or into the `wall`, is not made."""

    def __init__(self, moves=4, goal=(8, 1), wall=(), mask=False, objective="connected", step_reward=-1, bonus=0):
        self.moves, self.goal, self.wall = MOVES[:moves], tuple(goal), set(map(tuple, wall))
        self.mask, self.step_reward, self.bonus = mask, step_reward, bonus
        goal_m, area = CELL_M * (np.array(goal) + 0.5), ((0, 0), (SIDE * CELL_M,) * 2)
        self.structure = Structure(*area, mask_size=moves * mask, objective=objective, goal=goal_m)
        self.observation_space = spaces.Box(-np.inf, np.inf, (5 + moves * mask,))
        self.action_space = spaces.Discrete(moves)

    def _open(self, cell):
        return cell.min() >= 0 and cell.max() < SIDE and tuple(cell) not in self.wall

    def _observe(self):
        place, allowed = CELL_M * (self.cell + 0.5), [self._open(self.cell + move) for move in self.moves]
        return np.r_[place, 200, 200, -60 - np.hypot(*(place - 200)) / 20, allowed * self.mask].astype(np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell, self.steps = np.array([0, 1]), 0
        return self._observe(), {}

    def step(self, action):
        self.steps += 1
        if self._open(self.cell + self.moves[action]):
            self.cell = self.cell + self.moves[action]
        outage, arrived = self.cell[0] == BAND_X and self.cell[1] != GAP_Y, tuple(self.cell) == self.goal
        reward = float(self.step_reward - 40 * outage + self.bonus * arrived)
        return self._observe(), reward, arrived, self.steps == 40 and not arrived, {}


gym.register("Crossing-v0", Crossing, disable_env_checker=True)
