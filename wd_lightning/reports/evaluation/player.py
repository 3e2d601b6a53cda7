"""The data from which an evaluation's page plays its first episode."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image

from wd_lightning.evaluation.dream import believed_coverage
from wd_lightning.evaluation.results import Experience
from wd_lightning.reports.evaluation.coverage import LABEL, true_coverage
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.maps import RAIN, ZONE_TINT, extent, rain_of, time_mark
from wd_lightning.reports.page import data_url
from wd_lightning.reports.words import row_name
from wd_lightning.sim.geofence import geofence_of
from wd_lightning.sim.picture import BLOCKED, BUILDING, MOST_LINKS_DRAWN, roof_shade, serving_links

MOST_FRAMES, MOST_USER_PLACES = 201, 50_000
MOST_COVERAGE_MAPS, COVERAGE_USERS = 26, 1000
"""Coverage is costly, so it is mapped at some frames only, and at fewer for a crowd: maps × users is at most this."""


def player_data(scene: Scene, dreamer: Experience | None = None) -> dict[str, Any]:
    """Gather the routes, rewards, users and maps that the page's script plays, as plain values for JSON.

    Positions are shares of the area's side, from 0 to 1. In a town, what the `dreamer` believes gets a second map.
    """
    scenario, (low_m, high_m, *_) = scene.scenario, extent(scene.scenario)
    last = max(len(flight.reward) for flight in scene.flights.values())
    places_per_frame = scene.world.crowd.count if scene.world.crowd.moving or scene.town else 1
    frames = max(2, min(MOST_FRAMES, MOST_USER_PLACES // places_per_frame))
    steps = np.unique(np.linspace(0, last, min(last + 1, frames)).round().astype(int))
    followed = dreamer.name if dreamer else scene.routed[0]

    def shares(metres: Any) -> list:
        return ((np.asarray(metres) - low_m) / (high_m - low_m)).round(4).tolist()

    def policy(name: str) -> dict[str, Any]:
        reached = np.minimum(steps, len(scene.flights[name].reward))
        return {
            "name": row_name(name, {}),
            "colour": to_hex(scene.styles[name]["color"]),
            "shown": name in scene.routed,
            "routes": shares(scene.route_m(name)[:, reached].T),
            "cells": list(_columns(scene, name, steps).values()),
        }

    user_steps = steps if scene.world.crowd.moving else steps[:1]
    crowds = (scene.users(step).T * scenario.cell_m for step in user_steps)
    scale = f"The area is {high_m - low_m:,g} m wide, with north at the top."
    if scene.has_coverage:
        maps, shade = _coverage_maps(scene, followed, dreamer, steps)
    else:
        maps, shade = _rain_maps(scene, steps)
    if scene.town:
        shade += f" The links are those of “{followed}”."
    if len(steps) <= last:
        shade += f" Of the episode's {last:,} steps, {len(steps) - 1} are shown."
    return {
        "columns": list(_columns(scene, followed, steps)),
        "key": _key(scene),
        "marks": [f"step {step}, {time_mark(scenario, step)}" for step in steps],
        "maps": maps,
        "scale": scale + shade,
        "town": scene.town and _town(scene, followed, steps),
        "zones": [shares(ring) for ring in geofence_of(scenario).outlines()],
        "pads": shares(np.reshape(scene.world.formation.pads, (-1, 2)) * scenario.cell_m),
        "users": [shares(crowd[~np.isnan(crowd[:, 0])]) for crowd in crowds],
        "policies": [policy(name) for name in scene.flights],
    }


def _columns(scene: Scene, name: str, steps: np.ndarray) -> dict[str, list[str]]:
    """Return what the table says of a policy at each of the steps, by the column's header."""
    flight, settings = scene.flights[name], scene.scenario.flight
    last, measures = len(flight.reward), flight.measures
    reached = np.minimum(steps, last)
    rates = [f"{rate:.2f}" for rate in measures["rate_mbps"][reached - 1]]
    ending = _ending(scene, name)
    columns = {
        "Mbit/s": [
            "-" if not step else ending if step > last else rate for step, rate in zip(steps, rates, strict=True)
        ],
        "return so far": [f"{total:.2f}" for total in np.r_[0, flight.reward.cumsum()][reached]],
    }
    if ending != "-" and steps[-1] == last:
        columns["Mbit/s"][-1] = ending
    if settings.levels > 1:
        altitudes_m = scene.world.airspace.altitude_m[scene.places(name)[reached]]
        columns["altitude (m)"] = [", ".join(f"{own:g}" for own in fleet) for fleet in altitudes_m]
    if settings.battery_j:
        shares = np.insert(measures["battery_j"] / settings.battery_j, 0, 1, axis=0)[reached].clip(min=0)
        columns["battery"] = [", ".join(f"{own:.0%}" for own in fleet) for fleet in shares]
    return columns


def _ending(scene: Scene, name: str) -> str:
    """Return a word for how a policy's flight ended, or a dash if its time just ran out."""
    measures = scene.flights[name].measures
    if "landed" in measures:
        return "landed" if measures["landed"][-1] else "stranded"
    return "battery spent" if len(scene.flights[name].reward) < scene.scenario.steps else "-"


def _key(scene: Scene) -> list[tuple[str, str, str]]:
    """Return the sign, the colour and the meaning of each mark on the maps."""
    marks = [
        ("▲", "#888888", "UAV", True),
        ("●", "#333333", "user", True),
        ("●", BLOCKED, "user whose link is blocked", scene.town),
        ("○", "#000000", "landing site", scene.world.formation.pads),
        ("■", ZONE_TINT, "no-fly zone", geofence_of(scene.scenario).outlines()),
        ("■", BUILDING, "building, the darker the higher", scene.town),
    ]
    return [(sign, colour, meaning) for sign, colour, meaning, shown in marks if shown]


def _rain_maps(scene: Scene, steps: np.ndarray) -> tuple[list[dict[str, Any]], str]:
    """Return the one map, which is of the rain, and a sentence on its shade."""
    rain = rain_of(scene.world, scene.drawn.weather[steps])
    shade = "" if scene.world.clear_sky else f" Shade: {rain.label}, from 0 to {rain.most:.3g}."
    return [_map("", RAIN(rain.maps / rain.most, bytes=True)[..., :3], np.arange(len(steps)))], shade


def _coverage_maps(
    scene: Scene, name: str, dreamer: Experience | None, steps: np.ndarray
) -> tuple[list[dict[str, Any]], str]:
    """Return the true coverage along a policy's flight, then any that is believed, and a sentence on their shade."""
    count = np.clip(COVERAGE_USERS // scene.world.crowd.count, 2, MOST_COVERAGE_MAPS)
    mapped = steps[:: -(-len(steps) // count)]
    truth, shown = true_coverage(scene.moments(name, mapped)), mapped.searchsorted(steps, "right") - 1
    maps = [_map("The true coverage", truth.colours(truth.maps), shown)]
    if dreamer:
        moments = mapped.clip(max=len(dreamer.observations) - 1).tolist()
        believed = believed_coverage(dreamer.policy, dreamer.observations, moments)
        maps.append(_map(f"The coverage that “{name}” believes", truth.colours(believed), shown))
    return maps, f" Shade: the {LABEL}, from {truth.least:.3g} in white to {truth.most:.3g} in green."


def _map(title: str, pictures: np.ndarray, shown: np.ndarray) -> dict[str, Any]:
    """The `pictures`, (pictures, y, x, 3), go one beneath another. `shown` is the number of each frame's picture."""
    strip = Image.fromarray(np.concatenate(pictures[:, ::-1]))
    return {"title": title, "strip": _as_url(strip), "shown": shown.tolist()}


def _town(scene: Scene, name: str, steps: np.ndarray) -> dict[str, Any]:
    """The buildings, and a policy's links: in each frame, for each user who is there, its UAV and if it is blocked."""
    links = [np.column_stack(serving_links(flight))[flight.users.present] for flight in scene.moments(name, steps)]
    shade = roof_shade(scene.town, scene.scenario.cell_m, scene.scenario.flight.altitude_m)
    buildings = Image.new("RGB", shade.size, BUILDING)
    buildings.putalpha(shade)
    return {
        "buildings": _as_url(buildings),
        "policy": list(scene.flights).index(name),
        "links": [frame.tolist() for frame in links],
        "lines": scene.world.crowd.count <= MOST_LINKS_DRAWN,
    }


def _as_url(image: Image.Image) -> str:
    image.save(data := BytesIO(), "PNG")
    return data_url(data.getvalue())
