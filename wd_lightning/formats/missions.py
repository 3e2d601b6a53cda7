"""A mission as the files that ground stations read. Altitudes are above home."""

import json
import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import shapely
from shapely.affinity import translate

from wd_lightning.formats.projection import Degrees
from wd_lightning.formats.shapes import polygons_in

WAYPOINT, LAND, TAKEOFF, CHANGE_SPEED = 16, 21, 22, 178
"""MAVLink's commands."""
ABOVE_SEA, NO_PLACE, ABOVE_HOME = 0, 2, 3
"""Its frames."""
GROUND_SPEED, SAME_THROTTLE = 1, -1
AUTOPILOTS, QUADROTOR = {"generic": 0, "ardupilot": 3, "px4": 12}, 2
PX4_FASTEST_MPS = 12.0
FEWEST_FENCE_CORNERS = 64
"""What older PX4 releases store."""
MAX_ALTITUDE_AND_POLYGONS = 5
"""Of ArduCopter's kinds of fence. The default also has a circle of 300 m around home."""


class Waypoint(NamedTuple):
    """A point of a route in degrees, and the seconds for which the vehicle hovers there."""

    lat: float
    lon: float
    hold_s: int = 0


class Itinerary(NamedTuple):
    """All that a mission's file holds. The vehicle takes off at the first waypoint, and lands at the last."""

    waypoints: list[Waypoint]
    altitude_m: float
    speed_mps: float
    area: list[Degrees]
    """Its corners, clockwise."""
    zones: list[list[Degrees]]
    ceiling_m: float
    """Of the geofence, above home."""
    firmware: str
    """One of `AUTOPILOTS`."""


class Item(NamedTuple):
    """One MAVLink command of a mission."""

    command: int
    frame: int
    params: list[float | None]
    """The command's seven parameters. None is MAVLink's NaN: a yaw that is left to the autopilot."""


def _items(mission: Itinerary) -> list[Item]:
    """List the mission's commands, from take-off to landing.

    ArduCopter climbs wherever it stands, and before late 2023 it ignored a speed that came right after the take-off.
    So a waypoint at the start comes between the two, and the first leg begins where it was planned to.
    """
    yaw = 0 if mission.firmware == "ardupilot" else None  # PX4 takes 0 for north, and some ArduPilots refuse NaN

    def at(command: int, point: Waypoint, altitude_m: float, hold_s: int = 0) -> Item:
        return Item(command, ABOVE_HOME, [hold_s, 0, 0, yaw, point.lat, point.lon, altitude_m])

    first, *others = (at(WAYPOINT, point, mission.altitude_m, point.hold_s) for point in mission.waypoints)
    return [
        at(TAKEOFF, mission.waypoints[0], mission.altitude_m),
        first,
        Item(CHANGE_SPEED, NO_PLACE, [GROUND_SPEED, mission.speed_mps, SAME_THROTTLE, 0, 0, 0, 0]),
        *others,
        at(LAND, mission.waypoints[-1], 0),
    ]


def parameters_for(mission: Itinerary) -> dict[str, dict[str, float]]:
    """Return, by autopilot, the parameters to set, whose defaults would switch the geofence off or be breached."""
    ardupilot = {"FENCE_ENABLE": 1, "FENCE_TYPE": MAX_ALTITUDE_AND_POLYGONS, "FENCE_ALT_MAX": mission.ceiling_m}
    px4 = {"GF_MAX_VER_DIST": mission.ceiling_m}
    if mission.speed_mps > PX4_FASTEST_MPS:
        px4["MPC_XY_VEL_MAX"] = math.ceil(mission.speed_mps)
    both = {"ardupilot": ardupilot, "px4": px4}
    return {name: own for name, own in both.items() if mission.firmware in (name, "generic")}


def as_plan(mission: Itinerary) -> str:
    """Return the text of a QGroundControl .plan file, with the area and the zones as its geofence."""
    items = []
    for number, (command, frame, params) in enumerate(_items(mission), 1):
        item: dict[str, Any] = {"type": "SimpleItem", "command": command, "frame": frame, "params": params}
        height = {"Altitude": params[-1], "AltitudeMode": 1, "AMSLAltAboveTerrain": None}
        items.append(item | {"autoContinue": True, "doJumpId": number} | (height if frame == ABOVE_HOME else {}))
    fences = [(True, mission.area), *((False, zone) for zone in mission.zones)]
    polygons = [{"inclusion": inside, "polygon": corners, "version": 1} for inside, corners in fences]
    plan = {
        "fileType": "Plan",
        "version": 1,
        "groundStation": "wd_lightning",
        "mission": {
            "version": 2,
            "firmwareType": AUTOPILOTS[mission.firmware],
            "vehicleType": QUADROTOR,
            "cruiseSpeed": mission.speed_mps,
            "hoverSpeed": mission.speed_mps,
            "globalPlanAltitudeMode": 1,
            "plannedHomePosition": [*mission.waypoints[0][:2], 0],
            "items": items,
        },
        "geoFence": {"version": 2, "circles": [], "polygons": polygons},
        "rallyPoints": {"version": 2, "points": []},
    }
    return json.dumps(plan, indent=2)


def as_waypoints(mission: Itinerary) -> str:
    """Return the text of a Mission Planner .waypoints file. Row 0 is home, and there is no geofence."""
    home = Item(WAYPOINT, ABOVE_SEA, [0, 0, 0, 0, *mission.waypoints[0][:2], 0])
    rows = (
        [number, int(not number), frame, command, *(f"{value or 0:.8f}" for value in params), 1]
        for number, (command, frame, params) in enumerate([home, *_items(mission)])
    )
    return "QGC WPL 110\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)


def as_geojson(mission: Itinerary) -> str:
    """Return the route, its waypoints, the area and the zones as GeoJSON text.

    The altitude is a property, since GeoJSON's third coordinate is above the ellipsoid.
    """

    def feature(shape: shapely.Geometry, **properties: Any) -> dict[str, Any]:
        return {"type": "Feature", "geometry": shapely.geometry.mapping(shape), "properties": properties}

    points = [(point.lon, point.lat) for point in mission.waypoints]
    features = [
        feature(_line(points), role="route", altitude_m=mission.altitude_m, speed_mps=mission.speed_mps),
        *(
            feature(shapely.Point(point), role="waypoint", number=number, hold_s=waypoint.hold_s)
            for number, (point, waypoint) in enumerate(zip(points, mission.waypoints, strict=True))
        ),
        feature(_polygon(mission.area), role="area"),
        *(feature(_polygon(zone), role="no-fly zone") for zone in mission.zones),
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}, indent=2)


def _line(points: list[tuple[float, float]]) -> shapely.Geometry:
    """Make a line through (lon, lat) points, cut at the antimeridian as RFC 7946 asks."""
    parts = [[points[0]]]
    for (lon, lat), (next_lon, next_lat) in pairwise(points if len(points) > 1 else points * 2):
        if abs(next_lon - lon) > 180:
            edge = math.copysign(180, lon)
            crossing = lat + (next_lat - lat) * (edge - lon) / (next_lon + 2 * edge - lon or 1)
            parts[-1].append((edge, crossing))
            parts.append([(-edge, crossing)])
        parts[-1].append((next_lon, next_lat))
    return shapely.LineString(parts[0]) if len(parts) == 1 else shapely.MultiLineString(parts)


def _polygon(corners: list[Degrees]) -> shapely.Geometry:
    """Make an anticlockwise polygon of (lat, lon) corners, cut at the antimeridian."""
    lat, lon = np.transpose(corners)
    shape, world = shapely.Polygon(np.column_stack([np.unwrap(lon, period=360), lat])), shapely.box(-180, -90, 180, 90)
    if not world.covers(shape):
        shape = shapely.multipolygons(polygons_in([translate(shape, turn) & world for turn in (-360, 0, 360)]))
    return shapely.orient_polygons(shape)


WRITERS: dict[str, Callable[[Itinerary], str]] = {".plan": as_plan, ".waypoints": as_waypoints, ".geojson": as_geojson}
