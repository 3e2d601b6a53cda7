"""Random numbers that can be had in any order, so that only those needed are made."""

import numpy as np

from wd_lightning.sim.arrays import Array


def hashed_normal(counter: Array) -> Array:
    """A standard normal value for each counter: SplitMix64, then Box-Muller on its two halves."""
    bits = counter * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> 31
    radius = np.sqrt(-2 * np.log(((bits >> 32) + 0.5) / 2**32))
    return radius * np.cos(bits.astype(np.uint32).astype(np.float32) * np.float32(2 * np.pi / 2**32))
