"""Channel models: the losses on the links from a UAV to the users, and the link budget. A new one is a row below."""

from collections.abc import Callable

from wd_lightning.config.scenario import Scenario
from wd_lightning.plugins import load_class
from wd_lightning.sim.channel.base import Channel, Links, WeatherField
from wd_lightning.sim.channel.line_of_sight import LineOfSightChannel
from wd_lightning.sim.channel.masts import MastChannel
from wd_lightning.sim.channel.paper import PaperChannel
from wd_lightning.sim.channel.table import TableChannel
from wd_lightning.sim.channel.town import TownChannel

__all__ = ["Channel", "LineOfSightChannel", "Links", "PaperChannel", "TownChannel", "WeatherField", "channel_of"]

MODELS: dict[str, Callable[[Scenario], Channel]] = {
    "paper": PaperChannel,
    "line_of_sight": LineOfSightChannel,
    "town": TownChannel,
}


def channel_of(scenario: Scenario) -> Channel:
    """A table of gains or the user's own channel, if the scenario names one, or else its `channel.model`.

    Masts that serve the UAV have a channel of their own.
    """
    if scenario.connected:
        return MastChannel(scenario)
    if scenario.channel.file:
        return TableChannel(scenario)
    if scenario.channel.plugin:
        return load_class("scenario.channel.plugin", scenario.channel.plugin)(scenario)
    return MODELS[scenario.channel.model](scenario)
