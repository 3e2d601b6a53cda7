"""Gaussian storm cells that drift and bounce off the walls."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from wd_lightning.config.scenario import Scenario
from wd_lightning.sim.arrays import Array, leading
from wd_lightning.sim.noise import hashed_normal


class Storms:
    """W = Σ I · exp(−|p − c|² / 2σ²), plus speckle, blurred, and clipped to [0, 1].

    The state is each storm's x and y, then a key that fixes the step's speckle.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.settings = weather = scenario.weather
        self.grid, self.steps = scenario.grid_size, scenario.steps
        self.falloff = -0.5 / (weather.sigma_cells or self.grid / 5) ** 2
        self.radius = int(4 * weather.blur_cells + 0.5)
        offsets = np.arange(-self.radius, self.radius + 1)
        kernel = np.exp(-0.5 * (offsets / (weather.blur_cells or 1)) ** 2)
        self.kernel = kernel / kernel.sum()
        self.on_cells = bool(self.radius or weather.speckle)
        """Whether the field exists on whole cells only, as a blurred or a speckled one does."""
        self.reflected = np.pad(np.arange(self.grid), self.radius, mode="symmetric")
        self.taps = self.reflected[np.arange(self.grid) + self.radius + offsets[:, None]].astype(float)

    def draw(self, generators: Sequence[Generator], centres: Array = None) -> Array:
        """States of whole episodes, (steps + 1, 2 · storms + 1, episodes). `centres`, (storms, 2), pins the start."""
        weather, size = self.settings, 2 * self.settings.storms
        states = np.zeros((self.steps + 1, size + 1, len(generators)))
        states[0, :-1] = self.grid * np.array([g.random(size) for g in generators]).T
        if (centres := weather.centres if centres is None else centres) is not None:
            states[0, :-1] = np.reshape(centres, (size, 1))
        jitter, gusts = (self._noise(generators, sd) for sd in (weather.jitter_cells, weather.gust_cells))
        velocity = np.tile(self.wind(self._turns(generators)), (weather.storms, 1))
        centre = states[0, :-1].copy()
        for step in range(self.steps):
            self.drift(centre, velocity, jitter[step], gusts[step])
            states[step + 1, :-1] = centre
        if weather.speckle:
            states[:, -1] = np.array([g.integers(2**52, size=self.steps + 1) for g in generators]).T
        return states

    def _turns(self, generators: Sequence[Generator]) -> Array:
        """(episodes,): from −1 to 1, as `wind` takes them. A steady wind takes nothing from the generators."""
        if not self.settings.wind_spread_deg:
            return np.zeros(len(generators))
        return np.array([g.uniform(-1, 1) for g in generators])

    def wind(self, turn: Array) -> Array:
        """(2, ...): the storms' first velocity in cells a step, turned anticlockwise by `turn` × `wind_spread_deg`."""
        velocity = complex(*self.settings.drift_cells) * np.exp(1j * turn * np.radians(self.settings.wind_spread_deg))
        return np.array([velocity.real, velocity.imag])

    def _noise(self, generators: Sequence[Generator], deviation: float) -> Array:
        if not deviation:
            return np.zeros(self.steps)
        draws = [g.standard_normal((self.steps, 2 * self.settings.storms)) for g in generators]
        return deviation * np.array(draws).transpose(1, 2, 0)

    def drift(self, centre: Array, velocity: Array, jitter: Array, gust: Array) -> None:
        """Move centres one step, in place, and bounce them off the walls. All are in cells, and broadcast."""
        velocity += gust
        centre += velocity + jitter
        if np.count_nonzero(centre // self.grid):
            low, high = centre < 0, centre >= self.grid
            centre[low], velocity[low] = 0, np.abs(velocity[low])
            centre[high], velocity[high] = self.grid - 1, -np.abs(velocity[high])

    def intensity(self, state: Array, x: Array, y: Array) -> Array:
        """W at (x, y), in cells. A field that is `on_cells` gives that of the nearest."""
        if self.on_cells and x.dtype.kind == "f":
            x, y = (np.clip(np.rint(v), 0, self.grid - 1).astype(int) for v in (x, y))
        field = self._speckle(state[-1], x, y) if self.settings.speckle else 0.0
        for i in range(0, len(state) - 1, 2):
            field = field + self.settings.intensity * self._profile(x, state[i]) * self._profile(y, state[i + 1])
        overflows = self.settings.speckle or self.settings.storms != 1
        return np.clip(field, 0.0, 1.0) if overflows else field

    def _profile(self, position: Array, centre: Array) -> Array:
        """One axis of the separable field, so that no step needs the whole map."""
        if not self.radius:
            return np.exp(self.falloff * (position - centre) ** 2)
        # Σ over the kernel's taps of wⱼ exp(−(pⱼ − c)² / 2σ²)
        offset = self.taps.take(position, axis=1) - centre
        return np.dot(np.exp(self.falloff * offset * offset).T, self.kernel).T.astype(centre.dtype, copy=False)

    def _speckle(self, key: Array, x: Array, y: Array) -> Array:
        """Blurred white noise, made only in the box around the cells asked for with each key."""
        rank = max(np.ndim(key), np.ndim(x))
        key = np.reshape(key, (1,) * (rank - np.ndim(key)) + np.shape(key)).astype(np.uint64)
        shared = tuple(axis for axis in range(rank) if key.shape[axis] == 1)
        cells, inside = [], []
        for position in (x, y):
            corner = np.min(position, axis=shared, keepdims=True)
            inside.append(position - corner)
            box = np.arange(np.max(inside[-1]) + 2 * self.radius + 1)
            cells.append(self.reflected.take(corner + leading(box, corner[None]), mode="clip"))
        noise = hashed_normal(key + (cells[0][:, None] * self.grid + cells[1][None]).astype(np.uint64))
        for axis in (0, 1):
            noise = np.lib.stride_tricks.sliding_window_view(noise, len(self.kernel), axis) @ self.kernel
        return self.settings.speckle * noise[(*inside, *np.indices(noise.shape[2:], sparse=True))]
