"""From the links' gains to the users' rates: who serves whom, with what share of the band."""

import warnings
from typing import NamedTuple, Protocol

import numpy as np

from wd_lightning.config.scenario import Scenario
from wd_lightning.sim.arrays import NEPERS_PER_DB, Array, leading, log1p_in_place
from wd_lightning.sim.channel import Channel
from wd_lightning.sim.users import Crowd


class Share(NamedTuple):
    """What a share of the band gives a user."""

    mbps_per_nat: Array
    """share · B / ln 2"""
    budget: Array
    """The signal-to-noise ratio at a gain of 1."""


def share_of(fraction: Array, scenario: Scenario, channel: Channel) -> Share:
    """For users who have these fractions of the band, in any shape. A fraction may be 0."""
    budget = np.zeros(fraction.shape)
    budget[fraction > 0] = np.exp(NEPERS_PER_DB * channel.budget_db(fraction[fraction > 0]))
    return Share(fraction * scenario.channel.bandwidth_hz / 1e6 / np.log(2), budget)


def shannon_mbps(share: Share, gain: Array, interference: Array = None) -> Array:
    """The rate of links with these linear gains, in the gains' precision. All arguments broadcast.

    Args:
        share: of the band.
        gain: from the serving UAV.
        interference: the sum of the other UAVs' gains, times the leakage. None where there is no other.
    """
    budget = share.budget.astype(gain.dtype, copy=False)
    # SINR = budget · gain / (1 + budget · interference)
    sinr = budget * gain
    if interference is not None:
        sinr /= 1 + budget * interference
    # R = share · B · log₂(1 + SINR)
    rates = log1p_in_place(sinr)
    rates *= share.mbps_per_nat.astype(gain.dtype, copy=False)
    return rates


class Allocation(Protocol):
    """Gains are linear. A user who is away has NaN for its gains, and for its rate."""

    def rates_mbps(self, gains: Array, present: Array) -> Array:
        """(users, ...), from the gains, (users, UAVs, ...). `present` broadcasts with the result."""

    def rates_beside(self, gains: Array, others: Array, present: Array) -> Array:
        """(users, steps, places): the rates with one UAV at each of many places, and the others where they are.

        Args:
            gains: (users, steps, places), of that UAV.
            others: (users, UAVs − 1, steps), the gains of the rest.
            present: (users, steps or 1, 1).
        """


class Subcarriers:
    """A lone UAV splits whole subcarriers among the users who are there, with the remainder to the first."""

    def __init__(self, scenario: Scenario, channel: Channel, crowd: Crowd) -> None:
        self.scenario, self.channel, self.come_and_go = scenario, channel, crowd.come_and_go
        if (subcarriers := scenario.channel.subcarriers) < crowd.count:
            warnings.warn(
                f"only the first {subcarriers} of {crowd.count} users get a subcarrier; "
                "see scenario.channel.subcarriers",
                stacklevel=1,
            )
        self.with_all_present = self._split(np.ones(crowd.count, bool))

    def _split(self, present: Array) -> Share:
        subcarriers = self.scenario.channel.subcarriers
        each, remainder = np.divmod(subcarriers, np.maximum(present.sum(axis=0), 1))
        own = present * (each + (present.cumsum(axis=0) <= remainder))
        return share_of(own / subcarriers, self.scenario, self.channel)

    def rates_mbps(self, gains: Array, present: Array) -> Array:
        gain = gains[:, 0]
        if self.come_and_go:
            return shannon_mbps(self._split(present), gain)
        if gain.ndim == 1:
            return shannon_mbps(self.with_all_present, gain)
        return self.rates_among(slice(None), gain)

    def rates_among(self, users: slice, gain: Array) -> Array:
        """(users, ...): the rates of a part of a crowd that is all there, from that part's gains, (users, ...)."""
        return shannon_mbps(Share(*(leading(part[users], gain) for part in self.with_all_present)), gain)

    def rates_beside(self, gains: Array, others: Array, present: Array) -> Array:
        return self.rates_mbps(gains[:, None], present)


class EvenSplit:
    """Each user is served by the UAV that it hears best, which splits the band evenly. The other UAVs interfere."""

    def __init__(self, scenario: Scenario, channel: Channel, crowd: Crowd) -> None:
        self.leakage = 10 ** (scenario.fleet.leakage_db / 10)
        loads = np.arange(crowd.count + 1)
        self.by_load = share_of(1 / np.maximum(loads, 1), scenario, channel)
        """By the number of users that a UAV serves."""

    def rates_mbps(self, gains: Array, present: Array) -> Array:
        vehicles = leading(np.arange(gains.shape[1]), gains[0])
        serves = (servers(gains)[:, None] == vehicles) & present[:, None]
        load = (serves * serves.sum(axis=0)).sum(axis=1)
        return self._rates(load, gains.max(axis=1), (gains * ~serves).sum(axis=1))

    def rates_beside(self, gains: Array, others: Array, present: Array) -> Array:
        best_other, all_others = others.max(axis=1)[..., None], others.sum(axis=1)[..., None]
        won, kept = gains > best_other, gains <= best_other  # a user who is away is neither
        # The load of a user that another UAV keeps is the number of kept users with the same server.
        server = servers(others).T
        same_server = (server[:, :, None] == server[:, None]).astype(np.float32)
        kept_load = (same_server @ kept.astype(np.float32).swapaxes(0, 1)).swapaxes(0, 1)
        load = np.where(won, won.sum(axis=0), kept_load.astype(np.intp))
        unwanted = (all_others - best_other) + np.minimum(gains, best_other)
        return self._rates(load, np.maximum(gains, best_other), unwanted)

    def _rates(self, load: Array, gain: Array, unwanted: Array) -> Array:
        share = Share(*(table.astype(gain.dtype).take(load) for table in self.by_load))
        return shannon_mbps(share, gain, self.leakage * unwanted)


class WholeBand:
    """Under a `Scheduled` objective, a link that is picked has the whole band, and no other UAV interferes."""

    def __init__(self, scenario: Scenario, channel: Channel) -> None:
        self.share = Share(*(part[0] for part in share_of(np.ones(1), scenario, channel)))

    def link_mbps(self, gains: Array) -> Array:
        """What each link would carry if it were picked, in the gains' shape."""
        return shannon_mbps(self.share, gains)

    def rates_mbps(self, gains: Array, present: Array) -> Array:
        """Of each user's best link."""
        return self.link_mbps(gains.max(axis=1))

    def rates_beside(self, gains: Array, others: Array, present: Array) -> Array:
        """Of that UAV's own links."""
        return self.link_mbps(gains)


def servers(gains: Array) -> Array:
    """(users, ...): the UAV that each user hears best, from the gains, (users, UAVs, ...). 0 for one who is away."""
    return np.nan_to_num(gains).argmax(axis=1)


def allocation_of(scenario: Scenario, channel: Channel, crowd: Crowd) -> Allocation:
    """How the band is shared where all users are served at once: by one UAV, or by a fleet."""
    kind = Subcarriers if scenario.fleet.count == 1 else EvenSplit
    return kind(scenario, channel, crowd)
