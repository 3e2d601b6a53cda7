"""Maps of a site with several stations: which is the best server at each place, and where none is good enough."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from scipy.spatial import KDTree

from wd_lightning.field.radio_map.site_model import SiteModel
from wd_lightning.field.survey.holes import usual_hole_db
from wd_lightning.reports.maps import draw_area, extent
from wd_lightning.reports.style import COLOURS, canvas, legend_below

PIXELS = 48
MAPPED_M = 60.0
"""Further than this from every flight, and than two pixels, the maps would be a guess and are left blank."""
UNMAPPED = "not flown"
HOLE_COLOUR = "#D55E00"


class Coverage(NamedTuple):
    """The strongest station at each pixel, seen from `height_m`. A signal under `hole_db` is a hole in coverage."""

    server: np.ndarray
    """(PIXELS, PIXELS), south to north and west to east: the number of the station with the strongest signal."""
    best_db: np.ndarray
    """Likewise, that signal. It is NaN far from the flights."""
    hole_db: float
    height_m: float


def _grid(model: SiteModel) -> tuple[np.ndarray, np.ndarray]:
    """x and y in metres of the pixels' middles, each (PIXELS, PIXELS)."""
    low, high, *_ = extent(model.scenario)
    y, x = low + (high - low) / PIXELS * (np.indices((PIXELS, PIXELS)) + 0.5)
    return x, y


def signal_on_grid(model: SiteModel, station: int, place_m: Sequence[float], height_m: float) -> np.ndarray:
    """Map one user's signal over the area, as it is expected before a flight.

    Args:
        model: The site's learned model.
        station: The user's number among the stations, or −1 if it is none of them.
        place_m: The user's x, y and height.
        height_m: The vehicle's height above home.

    Returns:
        (2, PIXELS, PIXELS): the mean and the standard deviation in dB, south to north and west to east.
    """
    x, y = _grid(model)
    places_m = np.column_stack([x.ravel(), y.ravel(), np.full(x.size, height_m)])
    return np.reshape(model.expected_signal(station, place_m, places_m), (2, PIXELS, PIXELS))


def coverage_of(model: SiteModel, height_m: float) -> Coverage:
    """Find the strongest station at each pixel, from `height_m` above home, among those that were heard near it."""
    site, (x, y) = model.site, _grid(model)
    assert site.sample is not None
    signals_db = np.array([signal_on_grid(model, i, at, height_m)[0] for i, at in enumerate(site.stations.values())])
    reach_m, pixels = max(MAPPED_M, 2 * (x[0, 1] - x[0, 0])), np.stack([x, y], -1)
    # A station that was heard in one corner alone must not win another by the slope of its trend.
    for number, signal_db in enumerate(signals_db):
        heard = site.sample.loc[site.sample["station"] == number, ["x", "y"]]
        signal_db[KDTree(heard).query(pixels)[0] > reach_m] = -np.inf
    best_db = np.where(np.isinf(signals_db.max(0)), np.nan, signals_db.max(0))
    hole_db = model.settings.logs.hole_db
    if hole_db is None:
        hole_db = usual_hole_db(site)
    if hole_db is None:  # the weakest tenth of the map then counts as holes
        hole_db = float(np.nanquantile(best_db, 0.1))
    return Coverage(signals_db.argmax(0), best_db, hole_db, height_m)


def best_server_map(model: SiteModel, coverage: Coverage) -> Figure:
    """Draw the area in the colour of the strongest station at each place."""
    names, mapped = list(model.site.stations), ~np.isnan(coverage.best_db)
    serving = np.unique(coverage.server[mapped])
    palette = np.vstack([to_rgba_array(COLOURS), colormaps["tab20b"](range(20)), colormaps["Pastel1"](range(9))])
    colours = np.ones((len(names), 4))
    colours[serving] = palette[: len(serving)]
    picture = np.where(mapped[..., None], colours[coverage.server], 1.0)
    with canvas(3.5) as figure:
        axes = figure.subplots()
        axes.imshow(picture, origin="lower", extent=extent(model.scenario), interpolation="nearest")
        _draw_site(axes, model, colours)
        axes.set_title(f"best server (★), from {coverage.height_m:.0f} m up")
        patches = [*(Patch(color=tuple(colours[i])) for i in serving), _unmapped_patch()]
        legend_below(figure, patches, [*(names[i] or "unnamed" for i in serving), UNMAPPED])
    return figure


def coverage_map(model: SiteModel, coverage: Coverage) -> Figure:
    """Draw the strongest expected signal at each place, and mark the holes in coverage."""
    holes, limits = coverage.best_db < coverage.hole_db, extent(model.scenario)
    share = holes.sum() / np.isfinite(coverage.best_db).sum()
    with canvas(3.1) as figure:
        axes = figure.subplots()
        shown = axes.imshow(coverage.best_db, "viridis", origin="lower", extent=limits)
        figure.colorbar(shown, label="best expected signal (dB)", shrink=0.8)
        axes.imshow(np.where(holes[..., None], to_rgba_array(HOLE_COLOUR), 0.0), origin="lower", extent=limits)
        _draw_site(axes, model, np.ones((len(model.site.stations), 4)))
        axes.set_title(f"coverage, from {coverage.height_m:.0f} m up")
        label = f"holes, under {coverage.hole_db:.0f} dB: {share:.0%} of the map"
        figure.legend([Patch(color=HOLE_COLOUR), _unmapped_patch()], [label, UNMAPPED], loc="outside lower center")
    return figure


def _unmapped_patch() -> Patch:
    return Patch(facecolor="white", edgecolor="0.6")


def _draw_site(axes: Axes, model: SiteModel, colours: np.ndarray) -> None:
    x, y, _ = np.transpose(list(model.site.stations.values()))
    axes.scatter(x, y, 80, colours, marker="*", edgecolors="black", linewidths=0.7)
    draw_area(axes, model.scenario)
