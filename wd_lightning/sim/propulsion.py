"""Power of a rotary-wing UAV, from Zeng, Xu and Zhang (2019)."""

import numpy as np

from wd_lightning.sim.arrays import Array

WEIGHT_N = 20.0
AIR_KG_M3 = 1.225
ROTOR_RADIUS_M = 0.4
DISC_M2 = 0.503
ROTOR_RAD_S = 300.0
SOLIDITY = 0.05
FUSELAGE_DRAG = 0.6
PROFILE_DRAG = 0.012
INDUCED_CORRECTION = 0.1
INDUCED_MPS = 4.03


def power_w(speed_mps: Array) -> Array:
    """Watts in level flight at these speeds, in their shape: the blade profile, induced and parasite powers."""
    tip_mps, blades = ROTOR_RAD_S * ROTOR_RADIUS_M, AIR_KG_M3 * SOLIDITY * DISC_M2
    # P = P₀ (1 + 3 V² / U²) + Pᵢ √(√(1 + V⁴ / 4v₀⁴) − V² / 2v₀²) + d₀ ρ s A V³ / 2
    profile = PROFILE_DRAG / 8 * blades * tip_mps**3 * (1 + 3 * (speed_mps / tip_mps) ** 2)
    hover = (1 + INDUCED_CORRECTION) * WEIGHT_N**1.5 / np.sqrt(2 * AIR_KG_M3 * DISC_M2)
    ratio = (speed_mps / INDUCED_MPS) ** 2 / 2
    induced = hover * np.sqrt(np.sqrt(1 + ratio**2) - ratio)
    return profile + induced + FUSELAGE_DRAG / 2 * blades * speed_mps**3


def energy_j(distance_m: Array, climb_m: Array, duration_s: float) -> Array:
    """Joules of steps over these ground distances and climbs, which broadcast. A descent returns no energy."""
    # E = P(d / T) · T + weight · climb
    return power_w(distance_m / duration_s) * duration_s + WEIGHT_N * np.maximum(climb_m, 0)
