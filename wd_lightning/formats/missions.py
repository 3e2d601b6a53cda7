"""A mission as the files that ground stations read. Altitudes are above home."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from wd_lightning.formats.projection import Degrees

WAYPOINT, LAND, TAKEOFF, CHANGE_SPEED = 16, 21, 22, 178
"""MAVLink's commands."""
ABOVE_SEA, NO_PLACE, ABOVE_HOME = 0, 2, 3
"""Its frames."""
GROUND_SPEED, SAME_THROTTLE = 1, -1
GENERIC_AUTOPILOT, QUADROTOR = 0, 2


class Waypoint(NamedTuple):
    lat: float
    lon: float
    hold_s: int = 0


class Itinerary(NamedTuple):
    """It takes off at the first waypoint, and lands at the last."""

    waypoints: list[Waypoint]
    altitude_m: float
    speed_mps: float
    area: list[Degrees]
    """Its corners, clockwise."""
    zones: list[list[Degrees]]


class Item(NamedTuple):
    command: int
    frame: int
    params: list[float | None]
    """Seven. None is MAVLink's NaN: a yaw that is left to the autopilot."""


def _items(mission: Itinerary) -> list[Item]:
    def at(command: int, point: Waypoint, altitude_m: float, hold_s: int = 0) -> Item:
        return Item(command, ABOVE_HOME, [hold_s, 0, 0, None, point.lat, point.lon, altitude_m])

    first, last = mission.waypoints[0], mission.waypoints[-1]
    flown = mission.waypoints[(not first.hold_s and len(mission.waypoints) > 1) :]
    return [
        at(TAKEOFF, first, mission.altitude_m),
        Item(CHANGE_SPEED, NO_PLACE, [GROUND_SPEED, mission.speed_mps, SAME_THROTTLE, 0, 0, 0, 0]),
        *(at(WAYPOINT, point, mission.altitude_m, point.hold_s) for point in flown),
        at(LAND, last, 0),
    ]


def as_plan(mission: Itinerary) -> str:
    """QGroundControl's, with the area and the zones as its geofence."""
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
            "firmwareType": GENERIC_AUTOPILOT,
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
    """Mission Planner's. Row 0 is home, and there is no geofence."""
    home = Item(WAYPOINT, ABOVE_SEA, [0, 0, 0, 0, *mission.waypoints[0][:2], 0])
    rows = (
        [number, int(not number), frame, command, *(f"{value or 0:.8f}" for value in params), 1]
        for number, (command, frame, params) in enumerate([home, *_items(mission)])
    )
    return "QGC WPL 110\n" + "".join("\t".join(map(str, row)) + "\n" for row in rows)


def as_geojson(mission: Itinerary) -> str:
    """GeoJSON's third coordinate is above the ellipsoid, so the altitude is a property."""

    def feature(kind: str, coordinates: Any, **properties: Any) -> dict[str, Any]:
        return {"type": "Feature", "geometry": {"type": kind, "coordinates": coordinates}, "properties": properties}

    def ring(corners: list[Degrees]) -> list[Any]:
        return [[corner[::-1] for corner in [*corners, corners[0]][::-1]]]

    points = [[point.lon, point.lat] for point in mission.waypoints]
    flight = {"altitude_m": mission.altitude_m, "speed_mps": mission.speed_mps}
    features = [
        feature("LineString", points * (2 if len(points) == 1 else 1), role="route", **flight),
        *(
            feature("Point", point, role="waypoint", number=number, hold_s=waypoint.hold_s)
            for number, (point, waypoint) in enumerate(zip(points, mission.waypoints, strict=True))
        ),
        feature("Polygon", ring(mission.area), role="area"),
        *(feature("Polygon", ring(zone), role="no-fly zone") for zone in mission.zones),
    ]
    return json.dumps({"type": "FeatureCollection", "features": features}, indent=2)


WRITERS: dict[str, Callable[[Itinerary], str]] = {".plan": as_plan, ".waypoints": as_waypoints, ".geojson": as_geojson}
