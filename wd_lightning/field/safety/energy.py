"""What the climb and the descent cost the simulator's airframe, at ArduCopter's default speeds."""

import math

import numpy as np

from wd_lightning.config.run import Settings
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.propulsion import energy_j

CLIMB_MPS, DESCENT_MPS = 2.5, 1.5
LANDING_MPS, LANDING_M = 0.5, 10.0
"""The last metres of a descent are slower."""


def climb_j(height_m: float) -> float:
    """From the ground to this height."""
    return float(energy_j(0, height_m, height_m / CLIMB_MPS)) if height_m > 0 else 0.0


def descent_j(height_m: Array) -> Array:
    """From these heights to the ground. A descent costs as much as hovering for as long."""
    slow_m = np.clip(height_m, 0, LANDING_M)
    return energy_j(0, 0, 1.0) * (slow_m / LANDING_MPS + np.maximum(height_m - slow_m, 0) / DESCENT_MPS)


def reserve_j(settings: Settings) -> float:
    """What is to be left after landing."""
    full_j = settings.scenario.flight.full_j
    return settings.mission.reserve * full_j if math.isfinite(full_j) else 0.0
