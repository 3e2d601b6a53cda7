"""The chance that the link to a site's stations is lost at each place, on a flight that has yet to take off."""

import warnings
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from wd_lightning.checkpoint import Checkpoint
from wd_lightning.config.run import Settings
from wd_lightning.config.scenario import RewardSettings
from wd_lightning.errors import UserError
from wd_lightning.field.radio_map.site_model import SiteModel
from wd_lightning.field.survey.holes import usual_hole_db
from wd_lightning.field.survey.site import Site
from wd_lightning.field.survey.soundings import PLACE

AT_RISK, LOST = 0.1, 0.5
"""With these chances of outage, a place is at risk, and the link there is expected to be lost."""
COVERED_M = 30.0
NEIGHBOURS, FADING_M = 16, 10.0
"""The share of silence at a place is the mean of so many logged places', whose weights fall by e in this distance."""
FAR_UNDER_DB = 30.0
OBJECTIVE = "scenario.reward.objective"


def covered_within_m(cell_m: float) -> float:
    """Return the distance from a logged flight within which airspace counts as covered by the logs."""
    return max(COVERED_M, 2 * cell_m)


def at_height(points_m: np.ndarray, height_m: float) -> np.ndarray:
    """Return (n, 3) places, from their x and y, (n, 2), and one height."""
    return np.pad(points_m, ((0, 0), (0, 1)), constant_values=height_m)


class Outage(NamedTuple):
    """Each is (places,)."""

    chance: np.ndarray
    """That the link is lost there, for either reason: a weak signal, or none."""
    silent: np.ndarray
    """The share of the logs' moments nearby that had no signal at all."""
    unmeasured: np.ndarray
    """True where the logs have no row nearby, so that the chance is a guess."""

    @property
    def at_risk(self) -> np.ndarray:
        """Where an outage is likely enough to matter, or nothing was measured."""
        return (self.chance >= AT_RISK) | self.unmeasured


class LinkMap:
    """Places are x, y and height, in metres on the site's map. Signals are in the logs' own unit."""

    def __init__(self, saved: Checkpoint, settings: Settings) -> None:
        site = _site_with_stations(saved, settings)
        assert site.sample is not None
        self.model, self.stations = SiteModel.of(saved, settings), np.array(list(site.stations.values()))
        self.signal = ", ".join(site.columns.get("signal", ())[:3]) or "signal"
        heard = site.sample[site.sample["station"] >= 0]
        self.threshold_given = settings.logs.hole_db is not None
        threshold_db = settings.logs.hole_db if self.threshold_given else usual_hole_db(site)
        self.threshold_db = _checked(threshold_db, heard["level_db"], self.signal)
        self.measured_db = float(heard["level_db"].min()), float(heard["level_db"].max())
        self.reach_m = covered_within_m(settings.scenario.cell_m)
        self.heard_at = {int(number): KDTree(links[PLACE[:2]]) for number, links in heard.groupby("station")}
        self.knows_silence = site.listened is not None
        """False for a run that is older than the record of where the logs heard nothing."""
        listened = heard.assign(silent=0.0) if site.listened is None else site.listened
        self.listened_at, self.silent = KDTree(listened[PLACE]), listened["silent"].to_numpy()

    def outage(self, places_m: np.ndarray) -> Outage:
        """Return the outage at each of some places, (places, 3)."""
        apart_m, nearest = self.listened_at.query(places_m, range(1, 1 + min(NEIGHBOURS, len(self.silent))))
        weights = np.exp((apart_m[:, :1] - apart_m) / FADING_M)
        silent = np.average(self.silent[nearest], axis=1, weights=weights)
        # P(outage) = P(no signal) + P(some signal) P(the best one < threshold)
        return Outage(silent + (1 - silent) * self._weak(places_m), silent, apart_m[:, 0] > self.reach_m)

    def _weak(self, places_m: np.ndarray) -> np.ndarray:
        """(places,): the chance that the best station's signal is under the threshold.

        Links fade together, as when the airframe shades its antenna, and the map does not know how much. So this is the
        chance for the one surest link, which holds however they do.
        """
        # A station that was heard in one corner alone must not serve another by the slope of its trend.
        apart_m = np.array([tree.query(places_m[:, :2])[0] for tree in self.heard_at.values()])
        serves = apart_m <= apart_m.min(0) + self.reach_m
        weak = np.ones(len(places_m))
        for number, here in zip(self.heard_at, serves, strict=True):
            if here.any():
                # P(all signals < threshold) ≤ min over stations of P(signal < threshold)
                signal_db = self.model.expected_signal(number, self.stations[number], places_m[here])
                chance = chance_under(self.threshold_db, *signal_db)
                weak[here] = np.minimum(weak[here], chance)
        return weak


def chance_under(threshold_db: float, mean_db: np.ndarray, std_db: np.ndarray) -> np.ndarray:
    """Return P(signal < threshold), in the shape of the mean. `std_db` holds both the map's error and the fading.

    Fades are deeper than peaks are high, so the signal has the shape of Rayleigh fading in dB, which is Gumbel's law.
    """
    # P(signal < threshold) = 1 − exp(−exp(π z / √6 − γ)), with z = (threshold − μ) / σ and Euler's constant γ
    z = np.minimum((threshold_db - mean_db) / std_db, 10)
    return -np.expm1(-np.exp(np.pi * z / np.sqrt(6) - np.euler_gamma))


def _site_with_stations(saved: Checkpoint, settings: Settings) -> Site:
    """The run's site, if it has a map of real links to keep."""
    if saved.site is None or saved.site.sample is None:
        raise UserError(
            f"{OBJECTIVE}: connected needs the map of a real network, and {saved.path} was trained in the simulator. "
            "Learn the site from flights there, with `fit --logs`"
        )
    if not saved.site.stations:
        raise UserError(
            f"{OBJECTIVE}: connected keeps the link to stations, which stand in one place from flight to flight, "
            f"and the logs of {saved.path} had none"
        )
    if settings.scenario.users != saved.settings.scenario.users:
        raise UserError("scenario.users: connected keeps the link to the stations of the logs, and can take no others")
    if settings.scenario.reward.outage_sir_db != RewardSettings().outage_sir_db:
        raise UserError("scenario.reward.outage_sir_db: is the simulator's. For the logs' signal, set logs.hole_db")
    return saved.site


def _checked(threshold_db: float | None, levels_db: pd.Series, signal: str) -> float:
    """Ask for a threshold that is missing, and warn of one that seems to be in another unit."""
    least, tenth, half, most = levels_db.quantile([0, 0.1, 0.5, 1])
    measured = f"The logs run from {least:.0f} to {most:.0f}, with a tenth under {tenth:.0f} and half under {half:.0f}"
    if threshold_db is None:
        raise UserError(
            f"logs.hole_db: give the level of the logs' {signal} under which your link is lost, "
            f"as in --logs.hole_db {tenth:.0f}. {measured}. "
            "There is a default only for RSRP and RSSI that are calibrated in dBm, and for SNR and SINR"
        )
    if not least - FAR_UNDER_DB <= threshold_db <= most:
        doubt = f"{threshold_db:g} is far from the logs' signals; is it in the unit of their {signal}?"
        warnings.warn(f"logs.hole_db: {doubt} {measured}", stacklevel=1)
    return threshold_db
