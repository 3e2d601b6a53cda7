"""A frame of a flight, as seen from above with north at the top."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from PIL import Image, ImageChops, ImageDraw

from wd_lightning.sim.allocation import servers
from wd_lightning.sim.arrays import Array
from wd_lightning.sim.flight import Flight
from wd_lightning.sim.geofence import geofence_of
from wd_lightning.sim.task_measures import task_measures
from wd_lightning.sim.town import Town
from wd_lightning.sim.world import World

SIDE = 384
BAR = 24
CLEAR, STORM = np.array([250, 250, 247]), np.array([70, 110, 170])
COVERED, UNCOVERED, UAV, ZONE = "#009E73", "#555555", "#D55E00", "#CC79A7"
BUILDING, BLOCKED = "#4A4038", "#B2182B"
CAPTIONS = {"collected": "collected {:.0%}", "mean_age": "mean age {:.1f}", "outage": "outage {:.0%}"}
MOST_LINKS_DRAWN = 40
"""In a larger crowd no link is drawn, and the users whose links are blocked are only marked."""


def weather_map(world: World, state: Array, samples: int = 128) -> Array:
    """W over the area for one state of the weather, indexed [y, x], with at most `samples` cells along each side."""
    grid = world.scenario.grid_size
    cells = np.linspace(0, grid - 1, min(grid, samples)).round().astype(int)
    field = world.weather.intensity(state[:, None, None], cells[None], cells[:, None])
    return np.broadcast_to(field, (len(cells), len(cells)))


@lru_cache(maxsize=16)
def roof_shade(town: Town, cell_m: float, altitude_m: float) -> Image.Image:
    """A mask that is the darker, the higher a roof is, up to the altitude. Cell 0 is half a cell into the picture."""
    roofs_m = town.roofs_m(town.side_m, SIDE, corner_m=-cell_m / 2).T[::-1]
    shade = np.where(roofs_m > 0, 0.2 + 0.6 * np.minimum(roofs_m / altitude_m, 1), 0)
    return Image.fromarray((255 * shade).astype(np.uint8))


def serving_links(flight: Flight) -> tuple[Array, Array]:
    """(users, ...) each: the UAV that serves each user now, and whether a building blocks that link."""
    server, blocked = servers(flight.gains), np.broadcast_to(flight.losses.blocked, flight.gains.shape)
    return server, np.take_along_axis(blocked, server[:, None], 1)[:, 0] & flight.users.present


def _served(flight: Flight) -> Array:
    """(users, ...): those who are covered, or who need no visit for now; or the mast that serves the UAV."""
    if flight.scenario.connected:
        return flight.gains[:, 0] == flight.gains[:, 0].max(axis=0)
    if flight.world.scheduled:
        return ~flight.world.objective.waiting(flight.user_values.T).T
    return flight.covered


def render(flight: Flight, episode: int | None = None, trail: Sequence[Array] = ()) -> Array:
    """(height, width, 3) bytes. `episode` picks one of a batch; `trail` is the positions so far, (3, UAVs) each."""
    scenario, air = flight.scenario, flight.airspace

    def shown(state: Array) -> Array:
        return state if episode is None else state[..., episode]

    user_x, user_y, rates = shown(flight.users.x), shown(flight.users.y), shown(flight.rates_mbps)
    position, battery_j = shown(flight.position), shown(flight.battery_j)
    step, weather = shown(flight.step), shown(flight.weather)
    shade = np.clip(weather_map(flight.world, weather), 0, 1)[::-1, :, None]
    sky = Image.fromarray((CLEAR + shade * (STORM - CLEAR)).astype(np.uint8))
    image = Image.new("RGB", (SIDE, SIDE + BAR), "white")
    image.paste(sky.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    pen = ImageDraw.Draw(image)

    def pixel(x: Array, y: Array) -> tuple[float, float]:
        return (x + 0.5) / scenario.grid_size * SIDE, SIDE - (y + 0.5) / scenario.grid_size * SIDE

    if town := flight.world.town_of(flight.drawn, episode or 0):
        image.paste(BUILDING, (0, 0), roof_shade(town, scenario.cell_m, scenario.flight.altitude_m))
    zones = Image.new("1", image.size)
    for ring in geofence_of(scenario).outlines():  # a hole undoes the ring around it
        inside = Image.new("1", image.size)
        ImageDraw.Draw(inside).polygon([pixel(*corner) for corner in ring / scenario.cell_m], 1)
        zones = ImageChops.logical_xor(zones, inside)
    image.paste(ZONE, mask=zones)
    for pad in flight.world.formation.pads:
        pen.circle(pixel(*pad), 9, "white", "black")
        pen.text(pixel(*pad), "H", "black", anchor="mm", font_size=12)
    if town:  # a ring and a line show that a user's link to the UAV which serves it is blocked
        server, blocked = map(shown, serving_links(flight))
        for user in np.flatnonzero(blocked):
            at = pixel(user_x[user], user_y[user])
            pen.circle(at, 6, BLOCKED)
            if len(blocked) <= MOST_LINKS_DRAWN:
                pen.line([at, pixel(*position[:2, server[user]])], BLOCKED)
    if air.goal:
        pen.circle(pixel(*air.goal), 9, "white", "black")
        pen.text(pixel(*air.goal), "G", "black", anchor="mm", font_size=12)
    for x, y, filled in np.transpose([user_x, user_y, shown(_served(flight))])[~np.isnan(rates)]:
        pen.circle(pixel(x, y), 4, COVERED if filled else "white", UNCOVERED)
    for own, here in enumerate(position[:2].T):
        pen.line([pixel(*past[:2, own]) for past in trail], UAV, 2)
        pen.regular_polygon((pixel(*here), 9), 3, fill=UAV, outline="white")
    progress = f"{flight.world.mean(rates, ~np.isnan(rates)):.1f} Mbit/s"
    for name, read in task_measures(flight.world).items():
        if name in CAPTIONS:
            progress = CAPTIONS[name].format(shown(read(flight)))
    caption = f"step {step}    {progress}    {shown(flight.altitude_m).mean():.0f} m"
    if scenario.flight.battery_j:
        caption += f"    battery {max(np.min(battery_j), 0) / scenario.flight.battery_j:.0%}"
    pen.rectangle((0, SIDE, SIDE, SIDE + BAR), "white")
    pen.text((6, SIDE + BAR / 2), caption, "black", anchor="lm", font_size=13)
    return np.array(image)
