"""What every map shows: the area, its zones and buildings, the rain, the users and their links."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.patheffects import withStroke

from wd_lightning.config.scenario import Scenario
from wd_lightning.sim.channel.masts import MastChannel
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.geofence import geofence_of
from wd_lightning.sim.picture import BLOCKED, BUILDING, MOST_LINKS_DRAWN, serving_links, weather_map
from wd_lightning.sim.world import World

KILOMETRES_FROM_M = 2000
ZONE_TINT, CLEAR_LINK = "#e8c2d7", "#444444"
RAIN = LinearSegmentedColormap.from_list("rain", ["#ffffff", "#c3d3de", "#7896ad"])
"""Pale and greyish, so that routes of any colour show on it."""
VALUES = LinearSegmentedColormap.from_list("values", ["#ffffff", "#fdc086", "#d6456b", "#4a1259"])
"""Of the users' values. One who has nothing left to give is white."""
GOAL = "#F0E442"
LEAST_MM_H, LEAST_DB = 20.0, 5.0
"""A scale reaches at least this far, so that drizzle stays pale."""


class Rain(NamedTuple):
    """Maps of the weather on one colour scale: a loss in dB if `in_db`, and otherwise a rain rate in mm/h."""

    maps: np.ndarray
    """(moments, y, x)"""
    in_db: bool
    most: float
    """The top of the scale."""

    @property
    def label(self) -> str:
        """The colour scale's label, with its unit."""
        return "rain loss (dB)" if self.in_db else "rain (mm/h)"


def rain_of(world: World, states: Sequence[np.ndarray] | np.ndarray) -> Rain:
    """Map the weather in each of its `states`, in physical units.

    The paper's storms are a loss in dB. Any other weather is a rain rate.
    """
    weather, channel = world.scenario.weather, world.scenario.channel
    in_db = channel.model == "paper" and not (channel.plugin or weather.file)
    scale = channel.weather_loss_db if in_db else weather.rain_mm_h
    maps = np.array([weather_map(world, state) for state in states]) * scale
    return Rain(maps, in_db, max(maps.max(), LEAST_DB if in_db else LEAST_MM_H))


def extent(scenario: Scenario) -> tuple[float, float, float, float]:
    """Return the area's left, right, bottom and top edges in metres, for `imshow`. A cell's middle is its position."""
    low, high = -scenario.cell_m / 2, (scenario.grid_size - 0.5) * scenario.cell_m
    return low, high, low, high


def draw_field(
    axes: Axes, scenario: Scenario, values: np.ndarray, most: float, colours: Any = RAIN, least: float = 0
) -> Any:
    """Draw `values`, (y, x), over the area on a colour scale from `least` to `most`, and return the image."""
    return axes.imshow(
        values,
        colours,
        vmin=least,
        vmax=most,
        origin="lower",
        extent=extent(scenario),
        interpolation="bilinear",
        interpolation_stage="data",
    )


def _rings_of(polygons: np.ndarray) -> list[np.ndarray]:
    """Return the outlines of shapely polygons, each (corners, 2). Those of courtyards run the other way round."""
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.orient_polygons(polygons))]


def _fill(axes: Axes, rings: Sequence[np.ndarray], **style: Any) -> None:
    if rings:
        outline = Path.make_compound_path(*(Path(ring, closed=True) for ring in rings))
        axes.add_artist(PathPatch(outline, **style))  # add_patch would measure every corner, to widen the axes


def draw_buildings(axes: Axes, footprints: np.ndarray, in_the_way: np.ndarray) -> None:
    """Draw the footprints, and darker those that the UAV may not fly over. Both arrays are (buildings,)."""
    _fill(axes, _rings_of(footprints[~in_the_way]), label="building", facecolor=BUILDING, alpha=0.22, linewidth=0)
    _fill(
        axes,
        _rings_of(footprints[in_the_way]),
        label="high roof",
        facecolor=BUILDING,
        alpha=0.9,
        linewidth=0,
    )


def draw_area(axes: Axes, scenario: Scenario) -> None:
    """Draw the no-fly zones, and set up the axes. All that is drawn on them is in metres, whatever their labels say."""
    _fill(axes, geofence_of(scenario).outlines(), facecolor=ZONE_TINT, linewidth=0, label="no-fly zone")
    limits = extent(scenario)[:2]
    unit, metres = ("km", 1000) if limits[1] >= KILOMETRES_FROM_M else ("m", 1)
    axes.set(xlabel=f"x ({unit})", ylabel=f"y ({unit})", aspect="equal", xlim=limits, ylim=limits)
    axes.spines[:].set_visible(True)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(lambda value, _: f"{value / metres:g}")


def draw_users(axes: Axes, world: World, users: np.ndarray) -> Any:
    """Draw the `users`, (2, users) in cells, the landing sites and the goal. Return the users' markers."""
    if pads := world.formation.pads:
        at_m = np.multiply(pads, world.scenario.cell_m).T
        axes.plot(
            *at_m, "P", color="white", markeredgecolor="black", markeredgewidth=0.6, markersize=7, label="landing site"
        )
    if world.airspace.goal:
        draw_goal(axes, np.multiply(world.airspace.goal, world.scenario.cell_m))
    style: dict[str, Any] = {"marker": "o", "markersize": user_size(world.crowd.count), "mew": 0, "label": "users"}
    if world.scenario.connected:
        ends = np.ravel([((0, 0), end) for end in sector_directions(world.scenario)]).reshape(-1, 2)
        spokes = Path(ends, [Path.MOVETO, Path.LINETO] * (len(ends) // 2))
        style = {"marker": spokes, "markersize": 11, "mew": 1.3, "label": "mast and its sectors", "zorder": 2.6}
    return axes.plot(*users * world.scenario.cell_m, linestyle="", color="0.2", **style)[0]


def sector_directions(scenario: Scenario) -> np.ndarray:
    """(sectors, 2): the east and north parts of the direction in which each sector of a mast points."""
    azimuths = np.radians(MastChannel(scenario).azimuths_deg)
    return np.column_stack([np.sin(azimuths), np.cos(azimuths)])


def user_size(count: int) -> float:
    """The width of a user's mark in points, which is less in a crowd."""
    return float(np.clip(12 / count**0.5, 0.8, 2.8))


def draw_values(axes: Axes, users: np.ndarray, values: np.ndarray, least: float, most: float) -> Any:
    """Mark the `users`, (2, users), each in the colour of its value. Return the marks, for a colour bar."""
    size, top = (2.2 * user_size(len(values))) ** 2, most if most > least else least + 1
    return axes.scatter(
        users[0], users[1], size, values, cmap=VALUES, vmin=least, vmax=top, edgecolors="0.2", lw=0.4, zorder=2.6
    )


def draw_goal(axes: Axes, place: Any) -> None:
    """Mark the place, (2,), where episodes end."""
    axes.plot(*place, "*", color=GOAL, markeredgecolor="black", markeredgewidth=0.5, ms=10, zorder=2.7, label="goal")


def draw_vehicles(axes: Axes, places: np.ndarray, colour: str, size: float = 5, left: bool = False) -> list[Any]:
    """Mark the vehicles, (2, vehicles), and return the marks and then any numbers.

    A fleet's are numbered as in steps.csv, on their right or their `left`, so that two fleets' numbers stay apart.
    """
    edge: dict[str, Any] = {"markeredgecolor": "white", "markeredgewidth": 0.4}
    drawn: list[Any] = axes.plot(*places, "^", color=colour, markersize=size, zorder=3, clip_on=False, **edge)
    if places.shape[1] > 1:
        style: dict[str, Any] = {"size": 7, "color": colour, "path_effects": [withStroke(linewidth=2, foreground="w")]}
        style |= {"textcoords": "offset points", "ha": "right" if left else "left", "va": "center"}
        for number, place in enumerate(places.T, 1):
            drawn.append(axes.annotate(str(number), place, (-size / 2 if left else size / 2, -1), **style))
            drawn[-1].set_in_layout(False)
    return drawn


class Links:
    """The line from each user to the UAV that serves it, by whether a building blocks it, on one map."""

    def __init__(self, axes: Axes, width: float = 0.6) -> None:
        (self.clear,) = axes.plot([], [], color=CLEAR_LINK, linewidth=width, zorder=1.5, label="clear link")
        (self.blocked,) = axes.plot([], [], "--", color=BLOCKED, linewidth=width, zorder=1.5, label="blocked link")
        (self.cut_off,) = axes.plot([], [], "o", color=BLOCKED, markersize=3, markeredgewidth=0, zorder=2.5)

    def show(self, flight: Flight) -> None:
        """Draw them as they are now. In a large crowd, only the users whose links are blocked are marked."""
        (server, blocked), cell_m = serving_links(flight), flight.scenario.cell_m
        users, vehicles = np.array([flight.users.x, flight.users.y]), np.array([flight.x, flight.y])
        self.cut_off.set_data(*users[:, blocked] * cell_m)
        if len(server) > MOST_LINKS_DRAWN:
            self.cut_off.set(markersize=1.8, label="blocked user")
            self.clear.set_label("")
            self.blocked.set_label("")
            return
        ends_m = np.stack([users, vehicles[:, server]], axis=1) * cell_m
        self.clear.set_data(*as_one_line(ends_m[..., ~blocked]))
        self.blocked.set_data(*as_one_line(ends_m[..., blocked]))


def as_one_line(lines: np.ndarray) -> np.ndarray:
    """Join lines, (2, points, lines), into one with gaps, (2, points of all)."""
    return np.pad(lines.astype(float), ((0, 0), (0, 1), (0, 0)), constant_values=np.nan).swapaxes(1, 2).reshape(2, -1)


def time_mark(scenario: Scenario, step: int) -> str:
    """Return the time at a step as a label: in minutes if an episode lasts ten or more, and otherwise in seconds."""
    seconds = step * scenario.step_s
    return f"{seconds / 60:.3g} min" if scenario.steps * scenario.step_s >= 600 else f"{seconds:.4g} s"
