"""Figures of one episode: the map of the flight, and real against predicted reward."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wd_lightning.evaluation.agent import OPEN_LOOP_STEPS
from wd_lightning.evaluation.fleet_baselines import REFERENCE
from wd_lightning.evaluation.flights import draw
from wd_lightning.evaluation.trials import Results
from wd_lightning.reports.site_figures import draw_area, extent
from wd_lightning.reports.style import COLOURS, canvas, line
from wd_lightning.sim.fleet import take_off
from wd_lightning.sim.picture import weather_map
from wd_lightning.sim.world import Layouts, World


def flight_map(results: Results, world: World) -> Figure:
    """The first episode's flight over its mean weather, beside the best flight known."""
    layouts, air, scenario = draw(world, results.seeds[:1]).select(0), world.airspace, world.scenario
    profiles = scenario.flight.levels > 1 or bool(scenario.flight.battery_j)
    with canvas(4.6 if profiles else 3.4) as figure:
        panels = figure.subplots(1 + profiles, squeeze=False, height_ratios=[3.5, 1][: 1 + profiles])[:, 0]
        _ground(panels[0], world, layouts)
        best = next((name for name in ("optimum", REFERENCE) if name in results.records), "mpc")
        for name, style in (("agent", {"color": COLOURS[1]}), (best, {"color": "black", "linestyle": "--"})):
            if name in results.records:
                flight = results.records[name].episode(0)
                places = np.concatenate([[take_off(world, layouts).place], flight.place])
                x, y = air.x[places] * scenario.cell_m, air.y[places] * scenario.cell_m
                panels[0].plot(x, y, **style)[0].set_label(f"{name} ({flight.returns:.4g})")
                panels[0].plot(x[-1], y[-1], "^", color=style["color"], markersize=4)
        panels[0].plot(x[0], y[0], "s", color="black", markersize=4, label="start")
        panels[0].plot([], [], "^", color="black", markersize=4, label="end")
        figure.legend(loc="outside lower center", ncols=3, columnspacing=0.8)
        if profiles:
            flight = results.records["agent"].episode(0)
            panels[1].plot(air.altitude_m[flight.place], color=COLOURS[1])
            panels[1].set(xlabel="step", ylabel="altitude (m)")
            if scenario.flight.battery_j:
                twin = panels[1].twinx()
                twin.plot(100 * flight.battery_j / scenario.flight.battery_j, ":", color=COLOURS[0])
                twin.yaxis.label.set_color(COLOURS[0])
                twin.set(ylabel="battery (%)", ylim=(0, 100))
    return figure


def _ground(axes: Axes, world: World, layouts: Layouts) -> None:
    scenario, cell_m = world.scenario, world.scenario.cell_m
    if not world.clear_sky:
        sample = layouts.weather[:: max(1, scenario.steps // 25)]
        mean = np.mean([weather_map(world, state) for state in sample], axis=0)
        sky = axes.imshow(mean, "Blues", origin="lower", extent=extent(scenario), vmin=0, alpha=0.7)
        axes.figure.colorbar(sky, label="weather W, mean over the flight", shrink=0.8)
    draw_area(axes, scenario)
    x, y = layouts.users[:, 0] * cell_m, layouts.users[:, 1] * cell_m
    if world.crowd.moving:
        axes.plot(x, y, color=COLOURS[2], linewidth=0.5)
    axes.plot(x[-1], y[-1], "o", color=COLOURS[2], markersize=3 if world.crowd.count < 100 else 0.8, label="users")
    if pads := world.pads():
        axes.plot(*np.multiply(pads, cell_m).T, "P", color=COLOURS[4], label="landing site")


def reward_figure(results: Results) -> Figure | None:
    """Along the first episode. None without a world model."""
    if results.forecasts is None:
        return None
    agent = results.records["agent"]
    flying = agent.flying[:, 0]
    curves = {
        "real": agent.reward,
        "one step ahead": results.forecasts.one_step,
        f"open loop, {OPEN_LOOP_STEPS} steps": results.forecasts.open_loop,
    }
    with canvas() as figure:
        axes = figure.subplots()
        for i, (label, rewards) in enumerate(curves.items()):
            axes.plot(np.arange(flying.sum()) + 1, rewards[flying, 0], label=label, **line(i))
        axes.set(xlabel="step", ylabel="reward")
        axes.locator_params("x", integer=True)
        figure.legend(loc="outside lower center", ncols=3)
    return figure


def episode_figures(results: Results) -> dict[str, Figure]:
    figures = {
        "flight": results.world and flight_map(results, results.world),
        "reward_prediction": reward_figure(results),
    }
    return {name: figure for name, figure in figures.items() if figure}
