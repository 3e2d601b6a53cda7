"""A site and its scores, in words and as a table."""

from collections.abc import Mapping
from typing import Any

from wd_lightning.config.scenario import Scenario
from wd_lightning.field.survey.site import Site
from wd_lightning.reports.words import Cells, cell

MOST_COLUMNS = 8
"""At most this many columns are named for one role."""


def describe_site(site: Site, scenario: Scenario) -> str:
    """Describe what was made of the logs, for the user to check: the area, heights, columns and stations."""
    lines = ["Origin:      {:.7f},{:.7f} (the area's south-west corner)".format(*site.origin_deg)]
    if site.sample is None:
        return lines[0]
    flight, ground = scenario.flight, f"; the logs give {site.ground_m:g} m on the ground" if site.ground_m else ""
    heights = ", ".join(f"{altitude_m:.0f}" for altitude_m in flight.altitudes_m)
    lines.append(f"Area:        {scenario.grid_size}² cells of {scenario.cell_m:g} m, a step of {scenario.step_s:g} s")
    lines.append(f"Flights:     {site.sample['flight'].nunique()}, at {heights} m above home{ground}")
    if site.height_doubt:
        lines.append(f"Heights:     in doubt, since {site.height_doubt}")
    for i, (role, names) in enumerate(site.columns.items()):
        more = f" and {len(names) - MOST_COLUMNS} more" if len(names) > MOST_COLUMNS else ""
        lines.append(f"{'' if i else 'Columns:':13}{role}: {', '.join(names[:MOST_COLUMNS])}{more}")
    for name, (x, y, _) in site.stations.items():
        place = "{:.6f},{:.6f}".format(*site.map.degrees(x, y))
        if name in site.estimated:
            place += " (estimated from its signal)"
        lines.append(f"Station:     {place}  {name}".rstrip())
    if site.crowd:
        lines.append(f"Other users: {len(site.crowd)} in the last flight, whom a mission serves unless you give others")
    return "\n".join(lines)


def log_headline(summary: Mapping[str, Any]) -> str:
    """Return the model's errors in `LogResults.summary` as a sentence or two, each beside the best baseline's."""
    sentences = []
    for task, words in (("map", "From the place alone"), ("forecast", f"In flight, {summary['ahead_s']:g} s ahead")):
        if summary[task]:
            errors_db = dict(summary[task]["rmse_db"])
            text = f"{words}, the model's RMS error is {errors_db.pop('model'):.2f} dB"
            if errors_db:
                best = min(errors_db, key=errors_db.__getitem__)
                text += f", and that of the best baseline, {best}, is {errors_db[best]:.2f} dB"
            sentences.append(f"{text}.")
    return " ".join(sentences)


def log_scores(summary: Mapping[str, Any]) -> Cells:
    """Format `LogResults.summary` as a table of each predictor's error, on the map and in the forecast."""
    tasks = {"map": summary["map"], f"{summary['ahead_s']:g} s ahead": summary["forecast"] or {"rmse_db": {}}}
    names = dict.fromkeys(name for task in tasks.values() for name in task["rmse_db"])
    rows = [[name, *(cell(task["rmse_db"].get(name), ".2f") for task in tasks.values())] for name in names]
    rows.append(["inside the model's 90% interval", *(cell(task.get("inside_90"), ".0%") for task in tasks.values())])
    rows.append(["measurements", *(cell(task.get("measurements"), ",") for task in tasks.values())])
    return [[f"RMS error in dB; flights: {summary['flights']}", *tasks], *rows]
