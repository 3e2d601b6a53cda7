"""The channel from masts with sectors up to a UAV: the urban macro cell for aerial vehicles of 3GPP TR 36.777."""

import numpy as np

from wd_lightning.config.scenario import Scenario
from wd_lightning.sim.arrays import NEPERS_PER_DB, Array
from wd_lightning.sim.channel.base import Links
from wd_lightning.sim.channel.fading import outage_probability
from wd_lightning.sim.channel.radio import Radio

LOWEST_M, HIGHEST_M = 22.5, 300.0
"""The altitudes between which the standard's aerial losses hold."""
ELEMENT_DBI, BEAMWIDTH_DEG, BACK_LOBE_DB = 8.0, 65.0, 30.0
"""Of one antenna element, as in 3GPP TR 38.901, table 7.3-1."""
DEEPEST_NULL = 1e-6
"""Keeps an array's gain finite in dB."""


def aerial_losses_db(distance_m: Array, altitude_m: Array, frequency_hz: float) -> tuple[Array, Array]:
    """With and without line of sight, by table B-2. The arguments broadcast."""
    decades, ghz = np.log10(distance_m), frequency_hz / 1e9
    # PL = 28 + 22 log d + 20 log f
    clear = 28 + 22 * decades + 20 * np.log10(ghz)
    # PL = −17.5 + (46 − 7 log h) log d + 20 log(40π f / 3), which very near the mast would fall under the other
    blocked = -17.5 + (46 - 7 * np.log10(altitude_m)) * decades + 20 * np.log10(40 * np.pi * ghz / 3)
    return clear, np.maximum(clear, blocked)


def element_gain_db(off_azimuth_deg: Array, elevation_deg: Array) -> Array:
    """Of one element, at these angles from where it points."""
    # G = 8 − min(12 (φ / 65°)² + 12 (θ / 65°)², 30)
    return ELEMENT_DBI - np.minimum(12 * (off_azimuth_deg**2 + elevation_deg**2) / BEAMWIDTH_DEG**2, BACK_LOBE_DB)


def array_gain_db(elevation_deg: Array, elements: int, downtilt_deg: float) -> Array:
    """What a vertical array of elements half a wavelength apart adds to the gain of one."""
    # G = sin²(π N u) / (N sin²(π u)), with u = (sin θ + sin tilt) / 2
    u = (np.sin(np.radians(elevation_deg)) + np.sin(np.radians(downtilt_deg))) / 2
    return 10 * np.log10(elements * (np.sinc(elements * u) / np.sinc(u)) ** 2 + DEEPEST_NULL)


class MastChannel(Radio):
    """Each user is a site. Its path loss is that of its best sector, less the gain of that sector's antenna."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__(scenario)
        self.masts, self.cell_m = scenario.masts, scenario.cell_m
        self.threshold = 10 ** (scenario.reward.outage_sir_db / 10)
        self.azimuths_deg = self.masts.azimuth_deg + 360 * np.arange(self.masts.sectors) / self.masts.sectors

    def sector_gains_db(self, dx: Array, dy: Array, altitude_m: Array) -> Array:
        """(sectors, sites, ...): each antenna's gain towards UAVs. dx and dy lead from those to the sites, in cells."""
        masts, ground_m = self.masts, np.hypot(dx, dy) * self.cell_m
        elevation_deg = np.degrees(np.arctan2(altitude_m - masts.height_m, ground_m))
        # The bearing of the site from the UAV is half a turn from that of the UAV from the site.
        bearing_deg = np.broadcast_to(np.degrees(np.arctan2(dx, dy)), elevation_deg.shape)
        off_deg = np.add.outer(-self.azimuths_deg, bearing_deg) % 360 - 180
        return element_gain_db(off_deg, elevation_deg) + array_gain_db(
            elevation_deg, masts.elements, masts.downtilt_deg
        )

    def path_loss_db(self, links: Links) -> Array:
        distance_m = np.sqrt(links.ground_m2 + (links.altitude_m - self.masts.height_m) ** 2)
        clear, blocked = aerial_losses_db(distance_m, links.altitude_m, self.settings.frequency_hz)
        # σ = 4.64 exp(−0.0066 h) dB with line of sight, and 6 dB without, by table B-3
        clear, blocked = clear + 4.64 * np.exp(-0.0066 * links.altitude_m) * links.shadow, blocked + 6 * links.shadow
        antenna_db = self.sector_gains_db(links.dx, links.dy, links.altitude_m).max(axis=0)
        return np.where(links.blocked, blocked, clear) - antenna_db

    def outage(self, gains: Array, blocked: Array, dx: Array, dy: Array, altitude_m: Array) -> Array:
        """(...): the chance that the strongest sector's SIR fades under the threshold. All the others interfere.

        Args:
            gains: (sites, ...), linear, of each site's best sector.
            blocked: whether a building is in each link. It broadcasts with the gains, as do the others.
            dx: from the UAV to each site, in cells.
        """
        sectors_db = self.sector_gains_db(dx, dy, altitude_m)
        powers = gains * np.exp(NEPERS_PER_DB * (sectors_db - sectors_db.max(axis=0)))
        clear = ~np.broadcast_to(blocked, powers.shape).reshape(-1, *gains.shape[1:])
        powers = powers.reshape(clear.shape)
        serves = np.equal.outer(np.arange(len(powers)), powers.argmax(axis=0))
        interferers, rician = self.threshold * powers * ~serves, 10 ** (self.masts.rician_db / 10)
        return outage_probability(powers.max(axis=0), interferers, (clear & serves).any(axis=0), clear, rician)
