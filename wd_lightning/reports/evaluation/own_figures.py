"""Figures of any environment that has a structure, from its observations alone: the routes, and the learned map."""

from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from wd_lightning.evaluation.dream import PIXELS, BelievedMap, believed_maps
from wd_lightning.evaluation.observer import Track
from wd_lightning.evaluation.results import Results
from wd_lightning.reports.evaluation.coverage import COVERAGE
from wd_lightning.reports.maps import draw_goal, draw_values, draw_vehicles, user_size
from wd_lightning.reports.style import WIDE_IN, canvas, legend_below, pale, styles
from wd_lightning.reports.words import shortened, value_words
from wd_lightning.sim.picture import BUILDING
from wd_lightning.structure import Structure

MOST_PANELS, MOST_PROFILES, MOST_TRAILS, MAP_PIXELS = 6, 3, 40, 1024
MOST_STRETCH = 3
"""An area that is longer than this many times its width is not drawn to scale."""
PROFILES_IN = 1.4


def routes_figure(tracks: Mapping[str, Track]) -> Figure:
    """Draw each policy's first episode on a map of its own, and beneath them its users' values and its status."""
    tracks = dict(list(tracks.items())[:MOST_PANELS])
    structure, looks = next(iter(tracks.values())).structure, styles(list(tracks))
    columns = min(len(tracks), 2 if len(tracks) == 4 else 3)
    rows, width_in, profiles = ceil(len(tracks) / columns), WIDE_IN if columns > 1 else 4.2, _profiles(tracks)
    maps_in = rows * _panel_height_in(structure, (width_in - 0.6 - 0.7 * bool(structure.user_values)) / columns) + 0.4
    with canvas(maps_in + PROFILES_IN * bool(profiles), width_in) as figure:
        above: Any = figure
        if profiles:
            parts: Any = figure.subfigures(2, height_ratios=[maps_in, PROFILES_IN])
            above, below = parts
            for axes, label in zip(below.subplots(1, len(profiles), squeeze=False)[0], profiles, strict=True):
                for name, values in profiles[label].items():
                    axes.plot(values, **looks[name])
                axes.set(xlabel="step", ylabel=label)
                axes.locator_params("x", integer=True)
        panels = above.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
        values = np.concatenate([track.values[:, :1].ravel() for track in tracks.values()])
        for axes, (name, track) in zip(panels, tracks.items(), strict=False):
            _draw_ground(axes, structure)
            _draw_episode(axes, track, len(track.users) - 1, looks[name]["color"])
            axes.set_title(f"{shortened(name)}, {len(track.users) - 1:,} steps", pad=3)
            if values.size:
                marks = draw_values(axes, track.users[-1], track.values[-1, 0], values.min(), values.max())
        for axes in panels[len(tracks) :]:
            axes.set_visible(False)
        if values.size:
            above.colorbar(marks, ax=panels, label=f"{value_words(structure.objective)} at the end", pad=0.02)
        for name in tracks if profiles else ():
            panels[0].plot([], [], **looks[name], label=f" {name}")  # a label that begins with _ would be left out
        _key(figure, panels[: len(tracks)])
    return figure


def _profiles(tracks: Mapping[str, Track]) -> dict[str, dict[str, np.ndarray]]:
    """What else changes through the episode: (steps + 1, lines) by its label, and then by policy."""
    structure, profiles = next(iter(tracks.values())).structure, {}
    for kind in range(structure.user_values):
        words = value_words(structure.objective) if structure.user_values == 1 else f"user value {kind + 1}"
        profiles[f"mean {words}"] = {name: _mean_value(track, kind) for name, track in tracks.items()}
    for index in range(structure.status_size):
        profiles[f"status {index + 1}"] = {name: track.status[index] for name, track in tracks.items()}
    return dict(list(profiles.items())[:MOST_PROFILES])


def _mean_value(track: Track, kind: int) -> np.ndarray:
    """(steps + 1,), over the users who are there."""
    return np.ma.masked_where(np.isnan(track.users[:, 0]), track.values[:, kind]).mean(axis=1)


class LearnedMap(NamedTuple):
    """What an agent believes at the first and at the last decision of its first episode."""

    name: str
    track: Track
    maps: dict[int, BelievedMap]
    """By the number of steps taken."""

    def table(self) -> pd.DataFrame:
        """Make learned_map.csv: a row for each of the moments and each place of the maps."""
        low, high = self.track.structure.low, self.track.structure.high
        x, y = np.meshgrid(*np.linspace(low[:2], high[:2], PIXELS).T)
        places = {"x": x.ravel(), "y": y.ravel()}
        return pd.concat(
            pd.DataFrame({"step": step} | places | {name: own.ravel() for name, own in believed._asdict().items()})
            for step, believed in self.maps.items()
        )

    def figure(self) -> Figure:
        """Draw a row of maps for each moment. A column has one colour scale."""
        structure = self.track.structure
        scales = {
            "reward": ("expected reward" + ", with vehicle 1 there" * (structure.vehicles > 1), COVERAGE),
            "strongest_gain_db": ("strongest expected signal (dB)", pale("Oranges")),
            "link_std_db": ("deviation of a link's signal (dB)", pale("Purples")),
        }
        if any(believed.reward_std.any() for believed in self.maps.values()):
            scales = {"reward": scales["reward"], "reward_std": ("deviation of that reward", pale("Purples"))} | scales
            del scales["link_std_db"]
        elif not any(believed.link_std_db.any() for believed in self.maps.values()):
            del scales["link_std_db"]
        height_in = len(self.maps) * _panel_height_in(structure, (WIDE_IN - 0.6) / len(scales)) + 0.95
        with canvas(height_in, WIDE_IN) as figure:
            panels = figure.subplots(len(self.maps), len(scales), sharex=True, sharey=True, squeeze=False)
            for column, (field, (label, colours)) in zip(panels.T, scales.items(), strict=True):
                maps = np.ma.masked_invalid([getattr(believed, field) for believed in self.maps.values()])
                least, most = (maps.min(), maps.max()) if maps.count() else (0, 0)
                most = most if most > least else least + 1
                for axes, step, values in zip(column, self.maps, maps, strict=True):
                    image = _over_area(axes, structure, values, cmap=colours, vmin=least, vmax=most)
                    image.set(interpolation="bilinear", interpolation_stage="data")
                    _draw_ground(axes, structure)
                    _draw_episode(axes, self.track, step, "#0072B2")
                    axes.set_title(f"after step {step:,}" if step else "at the start", pad=3)
                bar = figure.colorbar(image, ax=column, label=label, location="bottom", aspect=25, pad=0.02, shrink=0.9)
                bar.ax.locator_params(nbins=4)
            _key(figure, panels.ravel())
        return figure


def learned_map(results: Results) -> LearnedMap | None:
    """That of the first of our agents, if it keeps a map and played in a Gymnasium environment."""
    if not (results.experience and results.experience.policy.radio_map and results.experience.name in results.tracks):
        return None
    name, policy, observations = results.experience
    moments = sorted({0, len(results.tracks[name].users) - 2})
    maps = believed_maps(policy, observations, moments)
    return LearnedMap(name, results.tracks[name], dict(zip(moments, maps, strict=True)))


def _shape(structure: Structure) -> float:
    """The area's height over its width."""
    return (structure.high[1] - structure.low[1]) / (structure.high[0] - structure.low[0])


def _panel_height_in(structure: Structure, width_in: float) -> float:
    """With its title. That of a tall area is narrowed, so as to fit a page."""
    return min(width_in * max(_shape(structure), 1 / MOST_STRETCH), 3.4) + 0.2


def _over_area(axes: Axes, structure: Structure, picture: np.ndarray, **style: Any) -> Any:
    """Draw a picture, (y, x, ...), from the structure's `low` to its `high`."""
    (left, bottom, *_), (right, top, *_) = structure.low, structure.high
    return axes.imshow(picture, origin="lower", extent=(left, right, bottom, top), **style)


def _draw_ground(axes: Axes, structure: Structure) -> None:
    """Draw the declared area, its buildings and its goal, and set up the axes in the environment's own unit."""
    (left, bottom, *_), (right, top, *_) = structure.low, structure.high
    if structure.buildings is not None:
        stride = ceil(max(structure.buildings.shape) / MAP_PIXELS)
        roofs = structure.buildings[::stride, ::stride].T
        high = roofs >= (structure.altitude or np.inf)
        picture = np.zeros((*roofs.shape, 4), np.float32)
        for label, where, opacity in (("building", (roofs != 0) & ~high, 0.22), ("high roof", high, 0.9)):
            if where.any():
                picture[where] = to_rgba(BUILDING, opacity)
                axes.fill([], [], color=BUILDING, alpha=opacity, linewidth=0, label=label)
        _over_area(axes, structure, picture, interpolation="nearest").sticky_edges.x.clear()
    axes.plot([left, right, right, left, left], [bottom, bottom, top, top, bottom], color="0.6", linewidth=0.5)
    if structure.goal:
        draw_goal(axes, structure.goal)
    axes.use_sticky_edges = False
    axes.margins(0.03)
    shape = _shape(structure)
    axes.set(xlabel="x", ylabel="y", aspect=np.clip(shape, 1 / MOST_STRETCH, MOST_STRETCH) / shape)
    axes.autoscale()
    axes.ticklabel_format(useOffset=False, scilimits=(-4, 8))
    axes.locator_params(nbins=4)
    axes.label_outer()


def _draw_episode(axes: Axes, track: Track, step: int, colour: str) -> None:
    """Draw the routes until a step, and the users as they are then. One who has left is hollow, where it last was."""
    users, size = track.users[: step + 1], user_size(track.users.shape[2])
    there = ~np.isnan(users[:, 0])
    last_seen = users[step - there[::-1].argmax(axis=0), :, np.arange(users.shape[2])].T
    if users.shape[2] <= MOST_TRAILS and np.nan_to_num(np.diff(users, axis=0)).any():
        axes.plot(*users.swapaxes(0, 1), color="0.65", linewidth=0.5)[0].set_label("users' paths")
    axes.plot(*users[-1], "o", color="0.2", markersize=size, markeredgewidth=0, label="users")
    if (gone := there.any(axis=0) & ~there[-1]).any():
        hollow: dict[str, Any] = {"markerfacecolor": "white", "markeredgewidth": 0.5, "markersize": size}
        axes.plot(*last_seen[:, gone], "o", color="0.2", label="user who has left", **hollow)
    axes.plot(*track.routes[:, : step + 1], color=colour)
    axes.plot(*track.routes[:, 0], "s", color="black", markersize=2.5, label="start")
    axes.plot([], [], "^", color="0.4", markersize=4, label="vehicle")
    draw_vehicles(axes, track.routes[:, step], colour, size=7)


def _key(figure: Figure, panels: np.ndarray) -> None:
    """One legend for the marks of all the panels."""
    marks = {label: mark for axes in panels for mark, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    legend_below(figure, list(marks.values()), list(marks))
