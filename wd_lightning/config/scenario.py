"""Settings of the simulated world."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from wd_lightning.config.buildings import BuildingSettings
from wd_lightning.config.fields import (
    Cell,
    Columned,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Point,
    Positive,
    Real,
    Section,
    setting,
)

MAX_USERS = 10_000
MAX_FLEET = 32
REAL_CLEARANCE_M, MAX_CLEARANCE_M = 10.0, 1000.0
MAX_CELL_STEPS = 200_000_000
"""Cells × altitude levels × steps: the size of the table from which the optimum is found."""

Moment = Annotated[str, BeforeValidator(str)]
"""Seconds or a date, either of which YAML would otherwise turn into an object."""


class Users(Columned):
    count: Count | None = setting(
        None, "number of users; null: 10, or all that are given. Fewer are a sample", le=MAX_USERS
    )
    placement: Literal["uniform", "grid", "clustered", "hexagonal"] = setting("uniform", "how users are placed")
    clusters: Count = setting(3, "number of clusters", le=MAX_USERS)
    cluster_spread_m: NonNegative = setting(20.0, "standard deviation of a user around its cluster")
    spacing_m: Positive | None = setting(None, "between neighbours, if hexagonal; null: a third of the area's side")
    positions_m: tuple[Point, ...] | None = setting(
        None, "given positions, [[x, y], ...] from the south-west corner", min_length=1, max_length=MAX_USERS
    )
    file: str | None = setting(None, "GPX, or a table of positions, or of tracks if it has user and time columns")
    x_column: str | None = setting(None, "the file's column of metres east; null: by its name")
    y_column: str | None = setting(None, "the file's column of metres north; null: by its name")
    corner_m: Point = setting((0.0, 0.0), "the area's south-west corner, in the file's x and y")
    start_time: Moment | None = setting(None, "when the episode starts in the tracks; null: when most are there")
    align_starts: bool = setting(False, "shift each track to start at time 0, to join separate recordings")
    only: tuple[str, ...] | None = setting(None, "the users of the file to keep, by name", min_length=1)
    max_gap_s: Positive = setting(180.0, "longest gap in a track that is interpolated")
    mobility: Literal["still", "gauss_markov"] = setting("still", "how users without tracks move")
    speed_mps: NonNegative = setting(1.0, "Gauss-Markov mean speed")
    speed_deviation_mps: NonNegative = setting(0.3, "Gauss-Markov deviation of the speed")
    heading_deviation_rad: NonNegative = setting(0.5, "Gauss-Markov deviation of the heading")
    correlation: Fraction = setting(0.85, "Gauss-Markov correlation from one step to the next")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if self.file and self.positions_m:
            raise ValueError("give positions_m or file, not both")
        if self.align_starts and self.start_time:
            raise ValueError("give align_starts or start_time, not both")
        if not self.file:
            columns = "x_column y_column lat_column lon_column user_column time_column date_column time_unit corner_m"
            self.refuse_unused(f"start_time align_starts only max_gap_s day_first {columns}", "without a file")
        return self


class WeatherSettings(Section):
    storms: Natural = setting(1, "number of Gaussian storm cells; 0 is a clear sky", le=100)
    intensity: Fraction = setting(0.7, "weather W at a storm's centre")
    sigma_cells: Positive | None = setting(None, "a storm's width; null: a fifth of the grid", ge=1e-3, le=1e100)
    centres: tuple[Point, ...] | None = setting(None, "where each storm starts, in cells; null: anywhere")
    drift_cells: Point = setting((0.3, 0.2), "a storm's velocity, per step")
    wind_spread_deg: NonNegative = setting(0.0, "each episode turns that velocity by up to this, either way", le=180)
    jitter_cells: NonNegative = setting(0.2, "deviation of the noise added to a storm's centre each step")
    gust_cells: NonNegative = setting(0.0, "deviation of the noise added to a storm's velocity each step")
    speckle: NonNegative = setting(0.0, "deviation of the noise added to every cell, anew each step")
    blur_cells: NonNegative = setting(1.0, "deviation of the Gaussian blur of the field; 0 is none", le=8)
    rain_mm_h: Positive = setting(50.0, "the rain rate that W = 1 stands for", ge=1e-3, le=1e4)
    file: str | tuple[str, ...] | None = setting(
        None, "gridded rain (NetCDF or .npy) in place of the storms: a file, a folder, a pattern or a list"
    )
    variable: str | None = setting(None, "the NetCDF variable; null: the only one on a space-time grid")
    units: str | None = setting(None, "the rain's units, where the file does not say")
    pixel_m: Positive | None = setting(None, "a pixel's size, where the file does not say")
    frame_s: Positive | None = setting(None, "time between frames, where the file does not say")
    frames: Cell | None = setting(None, "first and last frame that episodes may cover; null: all")
    corner_m: Point = setting((0.0, 0.0), "the area's south-west corner, from the file's south-west pixel")
    missing_mm_h: NonNegative | None = setting(None, "rain to assume where the file has none; null: refuse")
    plugin: str | None = setting(None, "your own weather model, as module:Class")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.centres is not None and len(self.centres) != self.storms:
            raise ValueError(f"centres has {len(self.centres)} entries but storms is {self.storms}")
        if 0 < self.blur_cells < 1e-3:
            raise ValueError("blur_cells should be 0, or at least 0.001")
        if self.file and self.plugin:
            raise ValueError("give file or plugin, not both")
        if not (self.file or self.plugin):
            self.refuse_unused("variable units pixel_m frame_s frames corner_m missing_mm_h", "without a file")
        return self


class ChannelSettings(Section):
    model: Literal["paper", "line_of_sight", "town"] = setting(
        "paper", "the path loss and link budget; with buildings, town unless another is named"
    )
    frequency_hz: Real = setting(28e9, "carrier; the paper's channel does not depend on it", ge=5e8, le=1e12)
    bandwidth_hz: Positive = setting(100e6, "bandwidth shared by all users", ge=1, le=1e13)
    subcarriers: Count = setting(64, "split evenly, with the remainder to the first users", le=10**9)
    power_dbm: Real = setting(30.0, "transmit power", ge=-100, le=200)
    noise_dbm: Real = setting(-94.0, "paper: noise power, whatever a user's share", ge=-300, le=100)
    reference_loss_db: Real = setting(60.0, "paper: loss at 1 m", ge=0, le=200)
    exponent: Positive = setting(2.5, "paper: path-loss exponent", le=8)
    weather_loss_db: NonNegative = setting(10.0, "paper: loss at W = 1", le=100)
    surroundings: Literal["suburban", "urban", "dense_urban", "high_rise"] = setting(
        "urban", "line_of_sight: sets the chance of a clear path at each elevation"
    )
    shadowing: bool = setting(False, "not paper: a log-normal loss, drawn each episode; on in town unless turned off")
    antenna_gain_db: Real = setting(25.0, "not paper: both antennas' gains together", ge=-100, le=200)
    noise_figure_db: NonNegative = setting(7.0, "not paper: the receivers' noise figure", le=100)
    tilt_deg: Real = setting(90.0, "not paper: polarisation; 0 is horizontal, 90 vertical", ge=0, le=90)
    file: str | None = setting(None, "a table of gains, as `trace` writes, in place of the model's path loss")
    spots: Cell | None = setting(None, "first and last of the table's spots that users may stand on; null: all")
    plugin: str | None = setting(None, "your own channel model, as module:Class")

    @model_validator(mode="before")
    @classmethod
    def _shadowed_in_towns(cls, given: Any) -> Any:
        in_town = isinstance(given, Mapping) and str(given.get("model")).lower() == "town" and not given.get("file")
        return {"shadowing": True, **given} if in_town else given

    @model_validator(mode="after")
    def _of_its_model(self) -> Self:
        others = {
            "paper": "surroundings shadowing antenna_gain_db noise_figure_db tilt_deg",
            "line_of_sight": "noise_dbm reference_loss_db exponent weather_loss_db",
            "town": "noise_dbm reference_loss_db exponent weather_loss_db surroundings",
        }
        if self.file:
            self.refuse_unused("plugin shadowing surroundings reference_loss_db exponent", "with a table of gains")
        else:
            self.refuse_unused("spots", "without a file")
        if not self.plugin:
            self.refuse_unused(others[self.model], f"with model {self.model}")
        return self


def _start(given: Any) -> Any:
    if not isinstance(given, str):
        return given
    if (word := given.replace("center", "centre")) not in ("centre", "random"):
        raise ValueError("should be centre, random or a cell [x, y]")
    return word


class FlightSettings(Section):
    actions: Literal["discrete", "continuous"] = setting(
        "discrete", "a move to a neighbouring cell, or a velocity of up to a cell a step along each axis"
    )
    altitude_m: Real = setting(100.0, "altitude, or the lowest level's", ge=1, le=1e5)
    levels: Count = setting(1, "altitude levels; more than one adds climb and descent actions", le=32)
    level_m: Positive = setting(20.0, "height from one level to the next", le=1e4)
    start: Annotated[Cell | Literal["centre", "random"], BeforeValidator(_start)] = setting(
        "centre", "starting cell, on the lowest level"
    )
    no_fly_m: tuple[tuple[Real, Real, Real, Real], ...] = setting(
        (), "no-fly rectangles in metres, [[west, south, east, north], ...]", max_length=10_000
    )
    no_fly_file: str | tuple[str, ...] | None = setting(
        None, "no-fly zones on Earth: GeoJSON, KML, a shapefile or ED-318; or a list of such files"
    )
    area_file: str | tuple[str, ...] | None = setting(None, "such a file, of polygons that the flight stays within")
    clearance_m: NonNegative | None = setting(
        None,
        f"the least distance from a zone, fence, mast or roof; null: {REAL_CLEARANCE_M:g}, and none in the simulator",
        le=MAX_CLEARANCE_M,
    )
    battery_j: Positive | None = setting(None, "energy for propulsion; null: no limit")
    landing: Cell | None = setting(None, "cell to be over, on the lowest level, when the flight ends")
    goal_m: Point | None = setting(None, "connected: the episode ends on reaching the cell at this [x, y] in metres")

    @property
    def continuous(self) -> bool:
        """Whether an action is a velocity."""
        return self.actions == "continuous"

    @property
    def fenced(self) -> bool:
        """Whether zones or an allowed area close some of the airspace."""
        return bool(self.no_fly_m or self.no_fly_file or self.area_file)

    @property
    def timed(self) -> bool:
        """Whether a battery or a landing site makes the time left a part of the task."""
        return bool(self.battery_j or self.landing)

    @property
    def full_j(self) -> float:
        """The energy at the start, which with no battery is infinite."""
        return self.battery_j or math.inf

    @property
    def altitudes_m(self) -> list[float]:
        """Of the levels."""
        return [self.altitude_m + self.level_m * level for level in range(self.levels)]


class RewardSettings(Section):
    objective: Literal[
        "mean_rate", "proportional_fair", "worst_rate", "coverage", "collect", "freshness", "connected"
    ] = setting("mean_rate", "what a step earns")
    coverage_mbps: NonNegative = setting(10.0, "a user is covered above this rate")
    data_mbit: tuple[Positive, Positive] = setting((5.0, 20.0), "collect: a user's data is drawn between these")
    update_mbit: Positive = setting(1.0, "freshness: a link must carry this much in a step to bring an update")
    outage_weight: NonNegative = setting(40.0, "connected: a step costs 1 + this × the chance of an outage", le=1e6)
    outage_sir_db: Real = setting(0.0, "connected: the link is out while its SIR is under this", ge=-50, le=50)
    move_penalty: NonNegative = setting(0.0, "charged per (cells really moved)²; the paper's is 0.1 when on")
    energy_price_per_kj: NonNegative = setting(0.0, "charged per kilojoule of propulsion")
    stranding_penalty: NonNegative = setting(1000.0, "charged when a flight ends away from the landing site")
    plugin: str | None = setting(None, "your own objective, as module:Class, in place of `objective`")

    @property
    def scheduled(self) -> bool:
        """Whether the objective is a built-in one under which each UAV hears one user at a time."""
        return self.objective in ("collect", "freshness")

    @model_validator(mode="after")
    def _one_objective(self) -> Self:
        if self.plugin and self.objective != "mean_rate":
            raise ValueError(f"give plugin or objective {self.objective}, not both")
        if self.data_mbit[0] > self.data_mbit[1]:
            raise ValueError(f"data_mbit should be a least and a most (given: {list(self.data_mbit)})")
        return self


class MastSettings(Section):
    """Under the objective `connected`, the users are sites of masts like these."""

    height_m: Positive = setting(25.0, "of the antennas", le=300)
    sectors: Count = setting(3, "sectors of a site, at even angles", le=12)
    azimuth_deg: Real = setting(90.0, "where the first sector points, clockwise from north", ge=-360, le=360)
    elements: Count = setting(8, "of a sector's vertical array, half a wavelength apart", le=64)
    downtilt_deg: Real = setting(10.0, "how far below the horizon the array is steered", ge=-60, le=60)
    rician_db: Real = setting(15.0, "the K-factor of fading with line of sight; without, it is Rayleigh", ge=-50, le=25)


class SensorSettings(Section):
    gain_noise_db: NonNegative = setting(0.0, "deviation of the noise on each gain, anew at each step", le=30)
    gain_bias_db: NonNegative = setting(0.0, "deviation of one offset on all gains, drawn for each episode", le=30)
    dropout: Fraction = setting(0.0, "the chance that a gain is missing, and so NaN", lt=1)
    position_noise_m: NonNegative = setting(0.0, "deviation of the noise on each user's reported x and y", le=1e6)


class FleetSettings(Section):
    count: Count = setting(1, "number of UAVs, which start and land two cells apart", le=MAX_FLEET)
    leakage_db: Real = setting(-15.0, "how much of the other UAVs' signals a user's antenna lets in", ge=-200, le=0)


class Scenario(Section):
    grid_size: Count = setting(64, "cells along each side", ge=2, le=2048)
    cell_m: Positive = setting(4.0, "a cell's side", ge=1e-3, le=1e5)
    origin_deg: tuple[Annotated[Real, Field(ge=-90, le=90)], Real] | None = setting(
        None, "latitude and longitude of the south-west corner; null: centre the area on the users, or the buildings"
    )
    steps: Count = setting(100, "steps in an episode", le=100_000)
    step_s: Positive = setting(1.0, "a step's duration", ge=1e-4, le=1e7)
    layout_seed: Natural | None = setting(None, "draw one layout for all episodes; null: a new one each")
    users: Users = Users()
    weather: WeatherSettings = WeatherSettings()
    buildings: BuildingSettings = BuildingSettings()
    channel: ChannelSettings = ChannelSettings()
    flight: FlightSettings = FlightSettings()
    reward: RewardSettings = RewardSettings()
    sensors: SensorSettings = SensorSettings()
    fleet: FleetSettings = FleetSettings()
    masts: MastSettings = MastSettings()

    @model_validator(mode="before")
    @classmethod
    def _channel_for_buildings(cls, given: Any) -> Any:
        """Where there are buildings or a table of gains, the channel is the town's unless another is named."""
        if not isinstance(given, Mapping):
            return given
        buildings, channel = given.get("buildings"), given.get("channel") or {}
        buildings = dict(buildings) if isinstance(buildings, Mapping | BuildingSettings) else {}
        in_town = buildings.get("file") or buildings.get("surroundings")
        if isinstance(channel, Mapping) and (in_town or channel.get("file")):
            return {**given, "channel": {"model": "town", **channel}}
        return given

    @property
    def side_m(self) -> float:
        """Of the area."""
        return self.grid_size * self.cell_m

    @property
    def connected(self) -> bool:
        """Whether the users are masts that serve the UAV on its way to a goal."""
        return self.reward.objective == "connected"

    @property
    def shadowing_in_space(self) -> bool:
        """Whether each link has shadowing that changes as its ends move, in place of one value for each user."""
        return self.channel.shadowing and (self.buildings.present or self.channel.model == "town")

    @property
    def own_physics(self) -> bool:
        """Whether the weather or the channel is a plug-in."""
        return bool(self.weather.plugin or self.channel.plugin)

    @property
    def has_plugins(self) -> bool:
        """Whether any of the user's own code runs in the simulator."""
        return self.own_physics or bool(self.reward.plugin)

    @model_validator(mode="after")
    def _left_to_the_table(self) -> Self:
        users = self.users
        if self.channel.file and (users.file or users.positions_m or users.mobility != "still"):
            raise ValueError("users stand still on the spots of channel.file: give no file, positions_m or mobility")
        if self.channel.file and self.buildings.surroundings:
            raise ValueError("buildings.surroundings would draw another town than the one in channel.file")
        return self

    @model_validator(mode="after")
    def _fits(self) -> Self:
        size = self.grid_size**2 * self.flight.levels * self.steps
        if size > MAX_CELL_STEPS:
            raise ValueError(f"grid_size² × levels × steps is {size:,}; the limit is {MAX_CELL_STEPS:,}")
        if self.flight.goal_m and not all(0 <= metres <= self.side_m for metres in self.flight.goal_m):
            raise ValueError(f"flight.goal_m {list(self.flight.goal_m)} is outside the area, 0 to {self.side_m:g} m")
        points: dict[str, Any] = {"flight.start": self.flight.start, "flight.landing": self.flight.landing}
        points |= {f"weather.centres[{i}]": c for i, c in enumerate(self.weather.centres or ())}
        for name, point in points.items():
            if isinstance(point, tuple) and not all(0 <= value < self.grid_size for value in point):
                raise ValueError(f"{name} {list(point)} is outside the grid of {self.grid_size} cells")
        return self
