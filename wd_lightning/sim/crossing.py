"""What the objective `connected` needs of a simulated world. A run from logs needs none of it."""

from wd_lightning.config.scenario import Scenario
from wd_lightning.errors import UserError
from wd_lightning.sim.airspace import Airspace
from wd_lightning.sim.channel.masts import HIGHEST_M, LOWEST_M
from wd_lightning.sim.users import Crowd

MAX_SECTORS = 600


def require_crossing(scenario: Scenario) -> None:
    """Refuse settings that do not describe one UAV on its way to a goal, among masts, under a clear sky."""
    flight, weather, channel = scenario.flight, scenario.weather, scenario.channel
    lowest_m = max(LOWEST_M, scenario.masts.height_m)
    faults = [
        (scenario.fleet.count > 1, "fleet.count", "is for one UAV, and not for a fleet"),
        (not flight.goal_m, "flight.goal_m", "needs a goal; the preset crossing has one, and the masts"),
        (flight.landing, "flight.landing", "ends at flight.goal_m, and takes no landing site"),
        (flight.battery_j, "flight.battery_j", "takes no battery; reward.energy_price_per_kj prices the energy"),
        (channel.file, "channel.file", "has the masts' own channel, and takes no table"),
        (channel.plugin, "channel.plugin", "has the masts' own channel, and takes no other"),
        (weather.file, "weather.file", "is under a clear sky"),
        (weather.plugin, "weather.plugin", "is under a clear sky"),
        (weather.storms, "weather.storms", "is under a clear sky; set it to 0"),
        (weather.speckle, "weather.speckle", "is under a clear sky; set it to 0"),
        (
            not lowest_m < flight.altitude_m <= flight.altitudes_m[-1] <= HIGHEST_M,
            "flight.altitude_m",
            f"needs every level to be above {lowest_m:g} m and the masts, and at most {HIGHEST_M:g} m high",
        ),
    ]
    for is_at_fault, name, fault in faults:
        if is_at_fault:
            raise UserError(f"scenario.{name}: the objective connected {fault}")


def require_time_to_arrive(air: Airspace, sites: Crowd) -> None:
    """Refuse an episode that is too short for the way to the goal, and masts that move or are too many."""
    scenario = air.scenario
    if (needed := air.steps_to_goal[air.starts].max()) > scenario.steps:
        raise UserError(f"scenario.steps: is {scenario.steps}, but the goal is up to {needed:.0f} steps from the start")
    if sites.moving or sites.come_and_go:
        raise UserError("scenario.users: under the objective connected they are masts, and must stand still")
    if (sectors := sites.count * scenario.masts.sectors) > MAX_SECTORS:
        raise UserError(f"scenario.users.count × masts.sectors is {sectors:,}; the limit is {MAX_SECTORS}")
