"""Figures of an evaluation: the map of a flight, real against predicted reward, and the users' rates."""

from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wd_lightning.evaluation.agent import OPEN_LOOP_STEPS
from wd_lightning.evaluation.results import QUANTILES, Results
from wd_lightning.reports.evaluation.coverage import quantity_of, true_coverage
from wd_lightning.reports.evaluation.own_figures import routes_figure
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.maps import (
    RAIN,
    Links,
    as_one_line,
    draw_area,
    draw_field,
    draw_users,
    draw_vehicles,
    rain_of,
    time_mark,
)
from wd_lightning.reports.style import canvas, legend_below, line
from wd_lightning.reports.words import TASKS, row_name, shortened

PROFILES_IN = 1.15


def flight_map(scene: Scene) -> Figure:
    """Draw the routes at four moments, each with its rain and its users. A route is bold since the moment before.

    In a town it adds the buildings and the first policy's links, and under a clear sky the true coverage. Users who
    are heard one at a time are coloured by their values instead. Among masts nothing changes, so there is one moment.
    """
    world, scenario, side = scene.world, scene.scenario, 1 if scene.scenario.connected else 2
    moments = np.linspace(0, scene.steps, side**2 + 1).round().astype(int)
    routes, profiles = {name: scene.route_m(name) for name in scene.routed}, _profiles(scene)
    flights = scene.moments(scene.routed[0], moments[1:])
    if scene.has_coverage and world.clear_sky and not world.scheduled:
        (fields, least, most), (_, scale, colours) = true_coverage(flights), quantity_of(world)
    else:
        rain = rain_of(scene.world, scene.drawn.weather[moments[1:]])
        fields, least, most, colours, scale = rain.maps, 0, rain.most, RAIN, "" if scene.world.clear_sky else rain.label
    maps_in = 3.05 if scale or world.scheduled else 3.6
    maps_in += 0.5 * bool(scale and world.scheduled) - 0.2 * scenario.connected
    with canvas(maps_in + PROFILES_IN if profiles else maps_in) as figure:
        above: Any = figure
        if profiles:
            parts: Any = figure.subfigures(2, height_ratios=[maps_in, PROFILES_IN])
            above, below = parts
            for axes, label in zip(below.subplots(1, len(profiles), squeeze=False)[0], profiles, strict=True):
                _draw_profile(axes, scene, label, profiles[label])
        panels = above.subplots(side, side, sharex=True, sharey=True, squeeze=False).ravel()
        for number, (axes, (since, now)) in enumerate(zip(panels, pairwise(moments), strict=True)):
            shade = draw_field(axes, scenario, fields[number], most, colours, least)
            scene.draw_town(axes)
            if world.scheduled:
                values = scene.draw_values(axes, flights[number])
            if scene.town and world.serves_all:
                Links(axes, width=0.4).show(flights[number])
            draw_users(axes, scene.world, scene.users(now))
            if (others_m := scene.other_routes_m()) is not None:
                faint: dict[str, Any] = {"color": scene.styles[scene.routed[0]]["color"], "lw": 0.5, "alpha": 0.7}
                axes.plot(*as_one_line(others_m), label=f" {scene.routed[0]}, other episodes", **faint)
                axes.plot(*others_m[:, 0], "s", markersize=1.5, **faint)
            # The first policy is drawn last, on top.
            handles = [
                _route(axes, routes[name], since, now, scene.styles[name], name != scene.routed[0])
                for name in reversed(routes)
            ][::-1]
            axes.plot(*routes[scene.routed[0]][:, 0], "s", color="black", markersize=2.5, label="start")
            axes.plot([], [], "^", color="0.4", markersize=4, label="UAV")
            draw_area(axes, scenario)
            axes.set_title(time_mark(scenario, now) if side > 1 else "", pad=3)
            axes.locator_params(nbins=4)
            axes.label_outer()
        bar: dict[str, Any] = {"ax": panels, "aspect": 35, "shrink": 0.9, "pad": 0.03}
        if scale:
            above.colorbar(shade, label=scale, **bar)
        if world.scheduled:
            label = f"{scene.value_label}, under {shortened(scene.routed[0])}"
            above.colorbar(values, label=label, location="bottom" if scale else "right", **bar)
        marks, meanings = panels[0].get_legend_handles_labels()
        legend_below(figure, handles + marks, [*map(scene.label, routes), *meanings])
    return figure


def _route(axes: Axes, route_m: np.ndarray, since: int, now: int, style: dict[str, Any], left: bool) -> Any:
    """Draw a route, (2, steps + 1, UAVs), faint up to step `since` and bold from there to `now`.

    `left` is the side on which a fleet's UAVs are numbered.
    """
    faint: dict[str, Any] = style | {"linewidth": 0.6, "alpha": 0.4}
    axes.plot(*route_m[:, : since + 1], **faint)
    draw_vehicles(axes, route_m[:, min(now, route_m.shape[1] - 1)], style["color"], left=left)
    return axes.plot(*route_m[:, min(since, route_m.shape[1] - 1) : now + 1], **style)[0]


def _profiles(scene: Scene) -> dict[str, dict[str, np.ndarray]]:
    """Return what changes through a flight besides x and y: (steps, UAVs) by its label, and then by policy."""
    settings, profiles = scene.scenario.flight, {}
    measures = {name: scene.flights[name].measures for name in scene.routed}
    for key in measures[scene.routed[0]].keys() & {"collected", "mean_age", "outage"}:
        profiles[TASKS[key].label] = {name: TASKS[key].factor * own[key] for name, own in measures.items()}
    if settings.levels > 1:
        profiles["altitude (m)"] = {name: scene.altitudes_m(name)[1:] for name in scene.routed}
    if settings.battery_j:
        profiles["battery (%)"] = {name: 100 * own["battery_j"] / settings.battery_j for name, own in measures.items()}
    return profiles


def _draw_profile(axes: Axes, scene: Scene, label: str, by_policy: Mapping[str, np.ndarray]) -> None:
    for name, values in by_policy.items():
        axes.plot((np.arange(len(values)) + 1) * scene.scenario.step_s, values, **scene.styles[name])
    axes.set(xlabel="time (s)", ylabel=label)


def rate_cdf(
    quantiles: Mapping[str, Any],
    styles: Mapping[str, dict[str, Any]],
    label: Callable[[str], str] = lambda name: row_name(name, {}),
) -> Figure:
    """Draw the distribution of the users' mean rates, from each policy's rates in Mbit/s at `QUANTILES`."""
    with canvas(2.3) as figure:
        axes = figure.subplots()
        handles = [axes.plot(rates, QUANTILES, **styles[name])[0] for name, rates in quantiles.items()]
        axes.set(
            xlabel="a user's mean rate in an episode (Mbit/s)", ylabel="share of users at or below", ylim=(0, 1.01)
        )
        axes.grid(color="0.9", linewidth=0.5)
        legend_below(figure, handles, [label(name) for name in quantiles])
    return figure


def progress_figure(results: Results, scene: Scene) -> Figure | None:
    """Draw the task's main measure through time for each policy, as a mean over the episodes; if it has one."""
    taken = results.records[results.shown].measures
    if not (key := next((key for key in ("collected", "mean_age", "arrived") if key in taken), None)):
        return None
    steps = max(len(record.live) for record in results.records.values())
    times_s = (np.arange(steps) + 1) * scene.scenario.step_s
    with canvas(2.3) as figure:
        axes, handles = figure.subplots(), []
        for name, record in results.records.items():
            means = TASKS[key].factor * record.measures[key].mean(axis=1)  # an episode that has ended stays as it was
            handles += axes.plot(times_s, np.pad(means, (0, steps - len(means)), "edge"), **scene.styles[name])
        axes.set(xlabel="time (s)", ylabel=TASKS[key].label)
        axes.grid(color="0.9", linewidth=0.5)
        legend_below(figure, handles, [scene.label(name) for name in results.records])
    return figure


def reward_figure(results: Results) -> Figure | None:
    """Draw the real and the predicted rewards along the first episode, or return None without a world model."""
    if results.forecasts is None:
        return None
    agent = results.records[results.shown]
    live = agent.live[:, 0]
    curves = {
        "real": agent.reward,
        "one step ahead": results.forecasts.one_step,
        f"open loop, {OPEN_LOOP_STEPS} steps": results.forecasts.open_loop,
    }
    with canvas(2.4) as figure:
        axes = figure.subplots()
        for i, (label, rewards) in enumerate(curves.items()):
            axes.plot(np.arange(live.sum()) + 1, rewards[live, 0], label=label, **line(i))
        axes.set(xlabel="step", ylabel="reward")
        axes.locator_params("x", integer=True)
        legend_below(figure, *axes.get_legend_handles_labels())
    return figure


def episode_figures(results: Results) -> dict[str, Figure]:
    """Draw those figures of the first episode that apply, by name: its map, and its predicted rewards."""
    figures = {"flight": None, "reward_prediction": reward_figure(results)}
    if results.simulated:
        figures["flight"] = flight_map(Scene(results))
    elif results.tracks:
        figures["flight"] = routes_figure(results.tracks)
    return {name: figure for name, figure in figures.items() if figure}
