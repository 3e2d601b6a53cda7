"""Figures of a site: its radio map, and the signal along a logged flight."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from wd_lightning.field.radio_map.scores import AHEAD_S, Z_90, LogResults
from wd_lightning.field.radio_map.site_model import SiteModel
from wd_lightning.field.survey.soundings import USER_PLACE
from wd_lightning.reports.maps import draw_area, extent
from wd_lightning.reports.site.coverage import best_server_map, coverage_map, coverage_of, signal_on_grid
from wd_lightning.reports.style import COLOURS, WIDE_IN, canvas

MOST_DRAWN = 8
"""At most this many users, and this many flights, get a figure."""


def draw_flown(axes: Axes, sample: pd.DataFrame | None) -> None:
    """Dot the x and y of a site's sample of soundings, which shows where the training flights went."""
    if sample is not None:
        axes.plot(sample["x"], sample["y"], ".", color="black", markersize=1.2, markeredgewidth=0, rasterized=True)
        axes.plot([], [], ":", color="black", label="flights learned from")


def radio_map(model: SiteModel, link: pd.Series, height_m: float, scored: pd.DataFrame | None = None) -> Figure:
    """Draw one user's signal as it is expected before a flight, and the standard deviation of a measurement.

    Args:
        model: The site's learned model.
        link: The user, by its user, station, user_x, user_y and user_z.
        height_m: The vehicle's height above home.
        scored: Flights to draw on top, with the columns flight, x and y.
    """
    limits = extent(model.scenario)
    maps = signal_on_grid(model, link["station"], link[USER_PLACE].tolist(), height_m)
    with canvas(5.4) as figure:
        figure.set_layout_engine("compressed")
        panels = figure.subplots(2)
        kinds = ("expected signal (dB)", "viridis"), ("deviation of a measurement (dB)", "Blues")
        for axes, values, (label, colours) in zip(panels, maps, kinds, strict=True):
            shown = axes.imshow(values, colours, origin="lower", extent=limits, alpha=0.85)
            figure.colorbar(shown, label=label, shrink=0.9)
            draw_flown(axes, model.site.sample)
            if scored is not None:
                for i, (_, flight) in enumerate(scored.groupby("flight")):
                    name = "" if i else "flights scored"
                    axes.plot(flight["x"], flight["y"], color=COLOURS[1], linewidth=0.8, label=name)
            axes.plot(link["user_x"], link["user_y"], "*", color="white", markeredgecolor="black", markersize=9)
            draw_area(axes, model.scenario)
        panels[0].set_title(f"{link['user'] or 'the transmitter'} (★), from {height_m:.0f} m up")
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


def signal_figure(mapped: pd.DataFrame, forecast: pd.DataFrame) -> Figure:
    """Draw one user's measured, mapped and forecast signal along one flight, from those rows of `LogResults`."""
    began_s = mapped["time_s"].min()
    with canvas(2.6, WIDE_IN) as figure:
        axes, elapsed_s = figure.subplots(), mapped["time_s"] - began_s
        # The 90% interval of a Gaussian: mean ± 1.645 σ
        low, high = mapped["model"] - Z_90 * mapped["std_db"], mapped["model"] + Z_90 * mapped["std_db"]
        axes.fill_between(elapsed_s, low, high, alpha=0.2, label="90% interval")
        axes.plot(elapsed_s, mapped["level_db"], color="black", linewidth=0.4, label="measured")
        axes.plot(elapsed_s, mapped["model"], color=COLOURS[0], linewidth=0.9, label="map")
        label = f"forecast {AHEAD_S:g} s before"
        axes.plot(forecast["time_s"] - began_s, forecast["model"], "o", color=COLOURS[1], markersize=2.5, label=label)
        title = ", ".join(filter(None, (mapped["file"].iloc[0], mapped["user"].iloc[0])))
        axes.set(xlabel="time in the air (s)", ylabel="signal (dB)", title=title)
        figure.legend(loc="outside lower center", ncols=4)
    return figure


def log_figures(results: LogResults) -> dict[str, Figure]:
    """Return a map for each station, or else for the first user; and that user's signal on each flight.

    A site with several stations also gets the maps of its best server and of the holes in its coverage.
    """
    mapped, forecast = results.mapped, results.forecast
    stations = mapped[mapped["station"] >= 0].drop_duplicates("station").sort_values("station")
    figures = {}
    for i, (_, link) in enumerate((stations if len(stations) else mapped[:1]).head(MOST_DRAWN).iterrows()):
        figures[_numbered("radio_map", i)] = radio_map(results.model, link, mapped["z"].median(), mapped)
    if len(results.model.site.stations) > 1:
        coverage = coverage_of(results.model, mapped["z"].median())
        figures["best_server"] = best_server_map(results.model, coverage)
        figures["coverage"] = coverage_map(results.model, coverage)
    for i, (number, flight) in enumerate(list(mapped.groupby("flight"))[:MOST_DRAWN]):
        user = flight["user"].mode()[0]
        ahead = forecast[(forecast["flight"] == number) & (forecast["user"] == user)]
        figures[_numbered("signal", i)] = signal_figure(flight[flight["user"] == user], ahead)
    return figures


def learned_map(model: SiteModel) -> Figure:
    """Draw the radio map of the first station, or else of a user of the last flight, at the flights' median height."""
    site = model.site
    assert site.sample is not None
    name, place = next(iter((site.stations or site.crowd).items()))
    link = pd.Series({"user": name, "station": 0 if site.stations else -1, **dict(zip(USER_PLACE, place, strict=True))})
    return radio_map(model, link, site.sample["z"].median())


def _numbered(name: str, index: int) -> str:
    return f"{name}_{index + 1}" if index else name
