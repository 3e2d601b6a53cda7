"""The data from which an evaluation's page plays its first episode."""

from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.colors import to_hex
from PIL import Image

from wd_lightning.reports.evaluation.coverage import believed_coverage, quantity_of, true_coverage
from wd_lightning.reports.evaluation.scene import Scene
from wd_lightning.reports.maps import (
    CLEAR_LINK,
    GOAL,
    RAIN,
    VALUES,
    ZONE_TINT,
    extent,
    rain_of,
    sector_directions,
    time_mark,
)
from wd_lightning.reports.page import data_url
from wd_lightning.reports.words import SERVICE, cell
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.geofence import geofence_of
from wd_lightning.sim.picture import BLOCKED, BUILDING, MOST_LINKS_DRAWN, roof_shade, serving_links

MOST_FRAMES, MOST_USER_PLACES = 201, 50_000
MOST_COVERAGE_MAPS, COVERAGE_USERS = 26, 1000
"""Coverage is costly, so it is mapped at some frames only, and at fewer for a crowd: maps × users is at most this."""


def player_data(scene: Scene) -> dict[str, Any]:
    """Gather the routes, rewards, users and maps that the page's script plays, as plain values for JSON.

    Positions are shares of the area's side, from 0 to 1. In a town, what the agent believes gets a second map.
    """
    scenario, (low_m, high_m, *_) = scene.scenario, extent(scene.scenario)
    # A flight that never makes for the goal would go on long after those that do.
    last = scene.steps if scenario.connected else max(len(flight.reward) for flight in scene.flights.values())
    has_links = bool(scene.town) or not scene.world.serves_all
    places_per_frame = scene.world.crowd.count if scene.world.crowd.moving or has_links else 1
    frames = max(2, min(MOST_FRAMES, MOST_USER_PLACES // places_per_frame))
    steps = np.unique(np.linspace(0, last, min(last + 1, frames)).round().astype(int))
    followed = scene.dreamer.name if scene.dreamer else scene.routed[0]

    def shares(metres: Any) -> list:
        return ((np.asarray(metres) - low_m) / (high_m - low_m)).round(4).tolist()

    def policy(name: str) -> dict[str, Any]:
        reached = np.minimum(steps, len(scene.flights[name].reward))
        return {
            "name": scene.label(name),
            "colour": to_hex(scene.styles[name]["color"]),
            "shown": name in scene.routed,
            "routes": shares(scene.route_m(name)[:, reached].T),
            "cells": list(_columns(scene, name, steps).values()),
        }

    user_steps = steps if scene.world.crowd.moving else steps[:1]
    crowds = (scene.users(step).T * scenario.cell_m for step in user_steps)
    scale = f"The area is {high_m - low_m:,g} m wide, with north at the top."
    if scene.has_coverage:
        maps, shade = _coverage_maps(scene, followed, steps)
    else:
        maps, shade = _rain_maps(scene, steps)
    if has_links:
        shade += f" The links{' and the colours' * scene.world.scheduled} are those of “{followed}”."
    if len(steps) <= last:
        shade += f" Of the episode's {last:,} steps, {len(steps) - 1} are shown."
    return {
        "columns": list(_columns(scene, followed, steps)),
        "key": _key(scene),
        "marks": [f"step {step}, {time_mark(scenario, step)}" for step in steps],
        "maps": maps,
        "scale": scale + shade,
        "buildings": scene.town and _buildings(scene),
        "followed": _followed(scene, followed, steps) if has_links else None,
        "goal": scene.world.airspace.goal and shares(np.multiply(scene.world.airspace.goal, scenario.cell_m)),
        "sectors": sector_directions(scenario).round(3).tolist() if scenario.connected else [],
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
    columns, ending = {}, _ending(scene, name)
    for key in measures.keys() & {"rate_mbps", "collected", "mean_age", "outage"}:
        texts = np.array(["-", *(cell(value, SERVICE[key].form) for value in measures[key])], object)[reached]
        momentary = key in ("rate_mbps", "outage")
        if momentary:  # a UAV that is down has none
            texts[steps > last] = "-"
        columns[SERVICE[key].header + " now" * momentary] = texts.tolist()
    columns["return so far"] = [f"{total:.2f}" for total in np.r_[0, flight.reward.cumsum()][reached]]
    if settings.timed or scene.scenario.connected:
        columns["state"] = [ending if step >= last else "flying" for step in steps]
    if settings.levels > 1:
        altitudes_m = scene.altitudes_m(name)[reached].round(1)
        columns["altitude (m)"] = [", ".join(f"{own:g}" for own in fleet) for fleet in altitudes_m]
    if settings.battery_j:
        shares = np.insert(measures["battery_j"] / settings.battery_j, 0, 1, axis=0)[reached].clip(min=0)
        columns["battery"] = [", ".join(f"{own:.0%}" for own in fleet) for fleet in shares]
    return columns


def _ending(scene: Scene, name: str) -> str:
    """Return a word for how a policy's flight ended."""
    measures = scene.flights[name].measures
    if "arrived" in measures:
        return "arrived" if measures["arrived"][-1] else "late"
    if "landed" in measures:
        return "landed" if measures["landed"][-1] else "stranded"
    return "battery spent" if len(scene.flights[name].reward) < scene.scenario.steps else "time up"


def _key(scene: Scene) -> list[tuple[str, str, str]]:
    """Return the sign, the colour and the meaning of each mark on the maps."""
    world = scene.world
    marks = [
        ("▲", "#888888", "UAV", True),
        ("●", "#333333", "user", world.serves_all),
        ("●", BLOCKED, "user whose link is blocked", scene.town and world.serves_all),
        ("Y", "#333333", "mast and its sectors", scene.scenario.connected),
        ("★", GOAL, "goal", world.airspace.goal),
        ("—", CLEAR_LINK, "link in use", scene.town or not world.serves_all),
        ("- -", BLOCKED, "through a building", scene.town),
        ("○", "#000000", "landing site", scene.world.formation.pads),
        ("■", ZONE_TINT, "no-fly zone", geofence_of(scene.scenario).outlines()),
        ("■", BUILDING, "building, the darker the higher", scene.town),
    ]
    if world.scheduled:
        marks += [("●", to_hex(VALUES(0.0)), f"user's {scene.value_label}: 0", True)]
        marks += [("●", to_hex(VALUES(share)), f"{share * scene.most_value:.3g}", True) for share in (0.5, 1.0)]
    return [(sign, colour, meaning) for sign, colour, meaning, shown in marks if shown]


def _rain_maps(scene: Scene, steps: np.ndarray) -> tuple[list[dict[str, Any]], str]:
    """Return the one map, which is of the rain, and a sentence on its shade."""
    rain = rain_of(scene.world, scene.drawn.weather[steps])
    shade = "" if scene.world.clear_sky else f" Shade: {rain.label}, from 0 to {rain.most:.3g}."
    return [_map("", RAIN(rain.maps / rain.most, bytes=True)[..., :3], np.arange(len(steps)))], shade


def _coverage_maps(scene: Scene, name: str, steps: np.ndarray) -> tuple[list[dict[str, Any]], str]:
    """Return the true coverage along a policy's flight, then any that is believed, and a sentence on their shade."""
    count = np.clip(COVERAGE_USERS // scene.world.crowd.count, 2, MOST_COVERAGE_MAPS)
    mapped = steps[:: -(-len(steps) // count)]
    truth, shown = true_coverage(scene.moments(name, mapped)), mapped.searchsorted(steps, "right") - 1
    quantity = quantity_of(scene.world)
    maps = [_map(f"The true {quantity.name}", truth.colours(truth.maps, quantity), shown)]
    if dreamer := scene.dreamer:
        moments = mapped.clip(max=dreamer.steps - 1).tolist()
        believed, *_ = believed_coverage(scene.world, dreamer.maps(moments))
        maps.append(_map(f"The {quantity.name} that “{name}” believes", truth.colours(believed, quantity), shown))
    return maps, f" Shade: the {quantity.label}, from {truth.least:.3g} in white to {truth.most:.3g} at its deepest."


def _map(title: str, pictures: np.ndarray, shown: np.ndarray) -> dict[str, Any]:
    """The `pictures`, (pictures, y, x, 3), go one beneath another. `shown` is the number of each frame's picture."""
    strip = Image.fromarray(np.concatenate(pictures[:, ::-1]))
    return {"title": title, "strip": _as_url(strip), "shown": shown.tolist()}


def _followed(scene: Scene, name: str, steps: np.ndarray) -> dict[str, Any]:
    """What a policy's flight makes of the users who are there, in each frame: their links, and any values' colours."""
    flights, before = scene.moments(name, steps), scene.moments(name, (steps - 1).clip(min=0))
    followed = {
        "policy": list(scene.flights).index(name),
        "links": [_links(*pair) for pair in zip(flights, before, strict=True)],
        "lines": scene.world.crowd.count <= MOST_LINKS_DRAWN or not scene.world.serves_all,
    }
    if scene.world.scheduled:
        shares = (flight.user_values[0][flight.users.present] / scene.most_value for flight in flights)
        followed["colours"] = [[to_hex(colour) for colour in VALUES(own)] for own in shares]
    return followed


def _links(flight: Flight, before: Flight) -> list[list[int]]:
    """For each link in use after a step: the user's number among those who are there, its UAV, and 1 if blocked."""
    present, used = flight.users.present, flight.users.present
    if flight.scenario.connected:
        used = np.arange(len(present)) == flight.gains[:, 0].argmax()
    elif flight.world.scheduled:
        used = present & (flight.user_values[0] < before.user_values[0])
    return np.column_stack([present.cumsum() - 1, *serving_links(flight)])[used].tolist()


def _buildings(scene: Scene) -> str:
    shade = roof_shade(scene.town, scene.scenario.cell_m, scene.scenario.flight.altitude_m)
    buildings = Image.new("RGB", shade.size, BUILDING)
    buildings.putalpha(shade.point(lambda value: value // 2) if scene.scenario.connected else shade)
    return _as_url(buildings)


def _as_url(image: Image.Image) -> str:
    image.save(data := BytesIO(), "PNG")
    return data_url(data.getvalue())
