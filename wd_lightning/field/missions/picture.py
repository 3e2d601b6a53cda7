"""A mission over the map that it was planned on."""

from typing import Any

import numpy as np
import shapely
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.path import Path

from wd_lightning.field.missions.connected import LinkForecast
from wd_lightning.field.missions.fence import Fence
from wd_lightning.field.missions.route import Route
from wd_lightning.field.safety.field import Field
from wd_lightning.reports.maps import draw_area, draw_buildings, extent
from wd_lightning.reports.site.figures import draw_flown
from wd_lightning.reports.style import COLOURS, canvas

STRAIGHT: dict[str, Any] = {"color": "0.3", "linestyle": "-.", "linewidth": 0.8}
RISK = "#F0E442"


def mission_figure(
    field: Field,
    fence: Fence,
    route: Route,
    height_m: float,
    rewards: np.ndarray,
    users_m: np.ndarray,
    uncovered: list[np.ndarray],
    title: str,
    link: LinkForecast | None,
) -> Figure:
    """
    Args:
        field, fence, route: the mission's.
        height_m: of the route, above the home of the logs.
        rewards: (x, y), what the model expects of each cell.
        users_m: (users, 2).
        uncovered: for each leg, (points, 2), which are NaN where the logs cover the ground.
        title: of the figure.
        link: what is expected of it, if the mission is to keep it. The rewards are then minus the chance of outage.
    """
    scenario, points, holds_s = field.scenario, route.points, route.holds_s
    with canvas(5.4 if link else 3.7) as figure:
        if link:
            axes, below = figure.subplots(2, height_ratios=[3, 1])
            _draw_outage_along(below, link)
            shown = axes.imshow(-100 * rewards.T, "Blues", vmin=0, vmax=100, origin="lower", extent=extent(scenario))
            shown.set_clip_path(Path(shapely.get_coordinates(fence.inclusion)), axes.transData)
            figure.colorbar(shown, label="chance of outage (%)", shrink=0.7)
        else:
            axes = figure.subplots()
            shown = axes.imshow(rewards.T, "YlGnBu_r", origin="lower", extent=extent(scenario), alpha=0.7)
            figure.colorbar(shown, label="expected reward", shrink=0.7)
        draw_buildings(axes, field.roofs.footprints, field.roofs.in_the_way(height_m))
        draw_flown(axes, field.site.flown)
        draw_area(axes, scenario)
        for number, outline in enumerate([fence.inclusion, *fence.exclusions]):
            axes.plot(*outline.exterior.xy, "--", color="#b2182b", linewidth=0.8, label="" if number else "geofence")
        corners = np.reshape(fence.inclusion.buffer(field.cell_m).bounds, (2, 2))
        middle, half_m = corners.mean(0), np.ptp(corners, axis=0).max() / 2
        axes.set(xlim=(middle[0] - half_m, middle[0] + half_m), ylim=(middle[1] - half_m, middle[1] + half_m))
        name = "stations" if link else "users"
        axes.plot(*users_m.T, "*", color="white", markeredgecolor="black", markersize=7, label=name)
        axes.plot(*points.T, "o-", color=COLOURS[1], markersize=2.5, label="route")
        if (far := np.vstack([np.full((1, 2), np.nan), *uncovered]))[~np.isnan(far)].size:
            axes.plot(*far.T, ".", color=COLOURS[3], markersize=3, label="not covered by logs")
        axes.plot(*points[0], "s", color="black", fillstyle="none", markersize=8, label="take-off")
        axes.plot(*points[-1], "v", color="black", markersize=5, label="landing")
        if link:
            _draw_ways(axes, link)
        else:
            axes.plot(*points[holds_s.argmax()], "P", color=COLOURS[1], label=f"hold, {holds_s.max():.0f} s")
        axes.set_title(title)
        figure.legend(loc="outside lower center", ncols=3, columnspacing=1)
    return figure


def _draw_ways(axes: Axes, link: LinkForecast) -> None:
    """The straight way, and the route's stretches at risk."""
    axes.plot(*link.straight.points[[0, -1]].T, **STRAIGHT, zorder=1.9, label="straight way")
    for number, steps in enumerate(link.flown.stretches_at_risk()):
        stretch = link.flown.points[steps.start : steps.stop + 1]
        axes.plot(*stretch.T, color=RISK, linewidth=5, zorder=1.8, label="" if number else "at risk")


def _draw_outage_along(axes: Axes, link: LinkForecast) -> None:
    """The chance of outage against time, on the route and on the straight way."""
    expected = []
    for name, way, style in (("route", link.flown, {"color": COLOURS[1]}), ("straight", link.straight, STRAIGHT)):
        chance = way.outage.chance
        axes.plot(way.step_s * (np.arange(len(chance)) + 0.5), 100 * chance, **style)
        expected.append("{}: {outage_share:.1%}, {outage_s:.1f} s".format(name, **way.summary()))
    for steps in link.flown.stretches_at_risk():
        axes.axvspan(*np.multiply([steps.start, steps.stop], link.flown.step_s), color=RISK, alpha=0.5, linewidth=0)
    axes.set(xlabel="time at altitude (s)", ylabel="chance (%)", ylim=(-3, 103))
    axes.set_title(f"expected outage, under {link.links.threshold_db:g} dB\n{'; '.join(expected)}")
