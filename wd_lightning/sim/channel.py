"""Losses on the links from the UAV to its users, and the link budget."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.arrays import Array, log10, power
from wd_lightning.sim.rain import RainAttenuation

WeatherField = Callable[[Array, Array], Array]
"""The weather W at (x, y), in cells."""

SIGMOIDS = {"suburban": (4.88, 0.43), "urban": (9.61, 0.16), "dense_urban": (12.08, 0.11), "high_rise": (27.23, 0.08)}


class Links(NamedTuple):
    """The geometry of every link. Values of the users have them along the first axis."""

    x: Array
    """The UAV's cell."""
    y: Array
    altitude_m: Array
    dx: Array
    """From the UAV to each user, in cells."""
    dy: Array
    ground_m2: Array
    """Squared distance along the ground."""
    shadow: Array
    """A standard normal value for each user, constant through an episode; 0 with shadowing off."""
    weather: Array
    """W at the UAV."""


class Channel(Protocol):
    def path_loss_db(self, links: Links) -> Array:
        """The loss under a clear sky."""

    def weather_loss_db(self, links: Links, field: WeatherField) -> Array:
        """What the weather adds."""

    def budget_db(self, share: Array) -> Array:
        """The signal-to-noise ratio at no loss, of users with these positive shares of the subcarriers."""


class PaperChannel:
    """PL = 60 + 25 log10(d) + 10 W(UAV's cell), from arXiv:2506.00417."""

    def __init__(self, scenario: Scenario) -> None:
        self.settings = scenario.channel

    def path_loss_db(self, links: Links) -> Array:
        distance_m2 = links.ground_m2 + links.altitude_m**2
        return self.settings.reference_loss_db + 5 * self.settings.exponent * log10(distance_m2)

    def weather_loss_db(self, links: Links, field: WeatherField) -> Array:
        return self.settings.weather_loss_db * links.weather

    def budget_db(self, share: Array) -> Array:
        return self.settings.power_dbm + 10 * np.log10(share) - self.settings.noise_dbm


def line_of_sight_probability(elevation_deg: Array, surroundings: str) -> Array:
    """Al-Hourani, Kandeepan and Lardner (2014)."""
    a, b = SIGMOIDS[surroundings]
    return 1 / (1 + a * np.exp(-b * (elevation_deg - a)))


def losses_at_28_ghz_db(distance_m: Array, shadow: Array = 0.0) -> tuple[Array, Array]:
    """With and without line of sight, from Akdeniz et al. (2014)."""
    decades = log10(distance_m)
    return 61.4 + 20 * decades + 5.8 * shadow, 72.0 + 29.2 * decades + 8.7 * shadow


class LineOfSightChannel:
    """The two 28 GHz losses, weighted by the chance of line of sight, and rain along each link."""

    RAIN_SAMPLES = 4

    def __init__(self, scenario: Scenario) -> None:
        self.settings, self.rain_mm_h = scenario.channel, scenario.weather.rain_mm_h
        if not 24e9 <= self.settings.frequency_hz <= 32e9:
            raise UserError(
                "scenario.channel.frequency_hz: line_of_sight uses losses measured at 28 GHz and takes "
                "24e9 to 32e9; another band needs a channel plugin"
            )
        self.rain = RainAttenuation(self.settings.frequency_hz, self.settings.tilt_deg)
        self.band_db = 20 * float(np.log10(self.settings.frequency_hz / 28e9))

    def path_loss_db(self, links: Links) -> Array:
        distance_m, elevation_rad = _slant(links)
        chance = line_of_sight_probability(np.degrees(elevation_rad), self.settings.surroundings)
        clear, blocked = losses_at_28_ghz_db(distance_m, links.shadow)
        return blocked + chance * (clear - blocked) + self.band_db

    def weather_loss_db(self, links: Links, field: WeatherField) -> Array:
        distance_m, elevation_rad = _slant(links)
        k, alpha = self.rain.coefficients(elevation_rad)
        total = 0.0
        for along in ((i + 0.5) / self.RAIN_SAMPLES for i in range(self.RAIN_SAMPLES)):
            rain_mm_h = self.rain_mm_h * field(links.x + along * links.dx, links.y + along * links.dy)
            total = total + power(rain_mm_h, alpha)
        return total * (k * distance_m / 1000 / self.RAIN_SAMPLES)

    def budget_db(self, share: Array) -> Array:
        radio = self.settings
        noise_dbm = -174 + radio.noise_figure_db + 10 * np.log10(share * radio.bandwidth_hz)
        return radio.power_dbm + 10 * np.log10(share) + radio.antenna_gain_db - noise_dbm


def _slant(links: Links) -> tuple[Array, Array]:
    """Each link's length and elevation."""
    distance_m = np.sqrt(links.ground_m2 + links.altitude_m**2)
    return distance_m, np.arctan2(links.altitude_m, np.sqrt(links.ground_m2))
