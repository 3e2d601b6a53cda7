"""The dream: the true rain or coverage, beside the agent's belief, its uncertainty, and its imagined flights."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from wd_lightning.evaluation.dream import BelievedMap, Dream
from wd_lightning.reports.evaluation.coverage import believed_coverage, quantity_of, true_coverage
from wd_lightning.reports.evaluation.dreamer import Dreamer
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.maps import (
    Links,
    Rain,
    as_one_line,
    draw_area,
    draw_field,
    draw_users,
    draw_vehicles,
    rain_of,
    time_mark,
)
from wd_lightning.reports.style import COLOURS, WIDE_IN, canvas, pale
from wd_lightning.sim.channel import LineOfSightChannel
from wd_lightning.sim.flight import Flight

FRAMES = 50
FRAME_VALUES = 15_000
"""Frames × an observation's values. A large crowd gets fewer frames, down to a fifth, and a town half at most."""
FLOWN = COLOURS[1]


class Panel(NamedTuple):
    """One of the maps."""

    title: str
    label: str
    """Of its colour scale, which runs from `least` to `most`."""
    maps: Sequence[np.ndarray] | np.ndarray
    """[y, x], for each moment."""
    colours: Any
    most: float
    least: float = 0


def _rain_panels(scene: Scene, moments: Sequence[int], dreamt: Sequence[Dream]) -> list[Panel]:
    rain, along = rain_of(scene.world, scene.drawn.weather[moments]), dreamt[0].along
    factor, unit = (1000 / scene.scenario.cell_m, "dB/km") if along else (1, "dB")
    losses, deviations = [factor * dream.loss_db for dream in dreamt], [factor * dream.std_db for dream in dreamt]
    most = _most_loss(scene, rain, along) or max(1.0, float(np.max(losses)))
    most_deviation = max(*(np.quantile(deviation, 0.9) for deviation in deviations), most / 10)
    return [
        Panel("the true rain, which it never sees", rain.label, rain.maps, pale("Blues"), rain.most),
        Panel("the map that it believes", f"rain loss ({unit})", losses, pale("Blues"), most),
        Panel("its uncertainty", f"standard deviation ({unit})", deviations, pale("Purples"), most_deviation),
    ]


def _most_loss(scene: Scene, rain: Rain, along: bool) -> float | None:
    """What the top of the rain's scale does to a signal, so that equal colours mean the same; if that is known."""
    channel, scenario = scene.world.channel, scene.scenario
    if along and isinstance(channel, LineOfSightChannel):
        k, alpha = channel.rain.coefficients(np.pi / 4)
        return float(k * rain.most**alpha)
    if not along and scenario.channel.model == "paper" and not scenario.channel.plugin:
        return rain.most * (1 if rain.in_db else scenario.channel.weather_loss_db / scenario.weather.rain_mm_h)
    return None


def _coverage_panels(flights: Sequence[Flight], maps: Sequence[BelievedMap]) -> list[Panel]:
    """The true coverage and the believed one share a scale. Any rain is a part of both.

    An agent that has no belief about each link has no uncertainty to show.
    """
    truth, least, most = true_coverage(flights)
    name, label, colours = quantity_of(flights[0].world)
    believed, deviations, deviation_label = believed_coverage(flights[0].world, maps)
    panels = [
        Panel(f"the true {name}", label, truth, colours, most, least),
        Panel(f"the {name} that it believes", "the same, as it expects it", believed, colours, most, least),
        Panel("its uncertainty", deviation_label, deviations, pale("Purples"), max(1, deviations.max())),
    ]
    return panels if deviations.any() else panels[:2]


class DreamFigure:
    """Maps side by side, made once, on which each of the `moments` is shown in turn."""

    def __init__(self, scene: Scene, dreamer: Dreamer, moments: Sequence[int]) -> None:
        self.scene, self.moments, self.dreams = scene, moments, dreamer.dreams(moments)
        self.route_m, self.flights = scene.route_m(dreamer.name), scene.moments(dreamer.name, moments)
        if scene.has_coverage or scene.world.clear_sky:
            self.panels = _coverage_panels(self.flights, dreamer.maps(moments))
        else:
            self.panels = _rain_panels(scene, moments, self.dreams)
        self.fields, self.trails, self.vehicles, self.crowds = [], [], [], []
        with canvas(3.75 if scene.town else 3.4, WIDE_IN) as self.figure:
            self.figure.set_layout_engine("compressed", rect=(0, 0, 1, 0.98))
            self.axes = self.figure.subplots(1, len(self.panels), sharey=True)
            for axes, (title, label, maps, colours, most, least) in zip(self.axes, self.panels, strict=True):
                self.fields.append(draw_field(axes, scene.scenario, maps[0], most, colours, least))
                self.figure.colorbar(self.fields[-1], label=label, location="bottom", aspect=25, pad=0.03, shrink=0.9)
                scene.draw_town(axes)
                self.crowds.append(draw_users(axes, scene.world, scene.users(0)))
                self.trails += axes.plot([], [], color=FLOWN, linewidth=1.4, label="flown")
                self.vehicles.append(draw_vehicles(axes, self.route_m[:, 0], FLOWN, size=7))
                self.vehicles[-1][0].set(label="UAV", clip_on=True)
                draw_area(axes, scene.scenario)
                axes.set_title(title, size=9, pad=4)
                axes.label_outer()
            true, believed = self.axes[:2]
            (self.imagined,) = believed.plot([], [], color="black", linewidth=0.9, alpha=0.7, label="imagined flights")
            self.links = Links(true) if scene.town and scene.world.serves_all else None
            self.values = [scene.draw_values(axes, self.flights[0]) for axes in self.axes if scene.world.scheduled]
            if self.values:
                beside = self.axes[-1].inset_axes((1.05, 0, 0.05, 1))
                self.figure.colorbar(self.values[0], cax=beside, label=scene.value_label)
            self.clock = true.text(0.03, 0.97, "", transform=true.transAxes, va="top", size=9)
            self.clock.set_bbox({"facecolor": "white", "linewidth": 0, "alpha": 0.8, "pad": 1})
            if self.links:
                self.links.show(self.flights[0])
            marks, meanings = true.get_legend_handles_labels()
            marks, meanings = [*marks, self.imagined], [*meanings, "imagined flights"]
            self.figure.legend(marks, meanings, loc="outside lower center", ncols=5 if scene.town else 6, fontsize=8)

    def show(self, index: int) -> list[Any]:
        """Show the moment with this number, and return the artists that lie within the maps."""
        step, cell_m = self.moments[index], self.scene.scenario.cell_m
        for panel, field, trail, (vehicles, *numbers), crowd in zip(
            self.panels, self.fields, self.trails, self.vehicles, self.crowds, strict=True
        ):
            field.set_data(panel.maps[index])
            trail.set_data(*as_one_line(self.route_m[:, : step + 1]))
            vehicles.set_data(*self.route_m[:, step])
            for number, place in zip(numbers, self.route_m[:, step].T, strict=False):
                number.xy = place
            crowd.set_data(*self.scene.users(step) * cell_m)
        if self.links:
            self.links.show(self.flights[index])
        for marks in self.values:
            marks.set(offsets=self.scene.users(step).T * cell_m, array=self.flights[index].user_values[0])
        self.imagined.set_data(*as_one_line(_paths(self.dreams[index]) * cell_m))
        self.clock.set_text(time_mark(self.scene.scenario, step))
        within = [
            artist for axes in self.axes for artist in (*axes.patches, *axes.lines, *axes.collections, *axes.texts)
        ]
        within += [spine for axes in self.axes for spine in axes.spines.values()]
        return [*self.fields, *sorted(within, key=lambda artist: artist.zorder)]


def _paths(dream: Dream) -> np.ndarray:
    """(2, steps + 1, lines)"""
    return np.moveaxis(dream.paths, (-1, 1), (0, 1)).reshape(2, dream.paths.shape[1], -1)


def _film_moments(scene: Scene, dreamer: Dreamer) -> range:
    """Return the steps that get a frame. An imagined flight takes longer to plan in a town, and most for visits."""
    most = FRAMES // 5 if scene.world.scheduled else FRAMES // 2 if scene.has_coverage else FRAMES
    frames = np.clip(FRAME_VALUES // dreamer.observations.shape[1], FRAMES // 5, most)
    return range(0, dreamer.steps, -(-dreamer.steps // frames))


def dream_still(scene: Scene) -> Figure | None:
    """Draw an early moment of the film, when the map has taken shape and the UAV is still on its way."""
    if not (dreamer := scene.dreamer):
        return None
    early = dreamer.steps // (10 if scene.has_coverage or scene.world.clear_sky else 5)
    still = DreamFigure(scene, dreamer, [min(_film_moments(scene, dreamer), key=lambda step: abs(step - early))])
    still.show(0)
    return still.figure


def dream_frames(scene: Scene) -> Iterator[np.ndarray]:
    """Yield the film's frames as RGB bytes, (height, width, 3). An agent that keeps no map has none."""
    if not (dreamer := scene.dreamer):
        return
    film = DreamFigure(scene, dreamer, _film_moments(scene, dreamer))
    film.figure.set_dpi(120)
    screen = FigureCanvasAgg(film.figure)
    for label in (text for axes in film.axes for text in axes.texts):  # one that moves may reach beyond its map
        label.set_animated(True)
    screen.draw()
    background = screen.copy_from_bbox(film.figure.bbox)
    for index in range(len(film.moments)):
        screen.restore_region(background)
        for artist in film.show(index):
            film.figure.draw_artist(artist)
        yield np.array(screen.buffer_rgba())[..., :3]
