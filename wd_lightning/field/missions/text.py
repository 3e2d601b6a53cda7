"""A mission, for the terminal."""

from collections.abc import Mapping, Sequence
from typing import Any

from tabulate import tabulate

from wd_lightning.field.missions.link_map import AT_RISK

AUTOPILOTS = {"ardupilot": "ArduCopter", "px4": "PX4"}
MOST_STRETCHES = 12
"""Of those at risk, so many of the worst are printed."""


def describe_mission(summary: Mapping[str, Any]) -> str:
    """Turn a mission's summary into text: its waypoints, its cost, its geofence, and what a pilot must check."""
    if "missions" in summary:
        return "\n\n".join(f"UAV {i}\n{describe_mission(own)}" for i, own in enumerate(summary["missions"], 1))
    points = [[number, *point.values()] for number, point in enumerate(summary["waypoints"])]
    lines = [
        tabulate(points, ["waypoint", "lat", "lon", "hold (s)"], floatfmt=".7f"),
        "\n{altitude_m:g} m above the start at {speed_mps:.2g} m/s: {length_m:,.0f} m in {duration_s:,.0f} s".format(
            **summary
        )
        + f", and about {summary['energy_j'] / 1000:,.0f} kJ with the climb and the descent.",
    ]
    if summary["link"]:
        lines.append(f"\n{describe_link(summary['link'])}\n")
    lines.append(
        "The time is limited by --time_s, and the energy by --scenario.flight.battery_j less --mission.reserve."
    )
    lines.append(f"It keeps {summary['clearance_m']:g} m from its geofence, from zones and from masts.")
    if buildings := summary["buildings"]:
        lines.append(
            "It keeps as far from {count:,} buildings, and may not fly over {in_the_way:,} of them.".format(**buildings)
        )
        if buildings["height_unknown"]:
            lines.append(
                f"Of those, {buildings['height_unknown']:,} give no height, and so are closed at every height. "
                "If you know that none is higher, set --scenario.buildings.usual_height_m."
            )
    if summary["estimated_masts"]:
        lines.append(
            f"Masts whose place is estimated from their signal, and may be far off: {summary['estimated_masts']}."
        )
    if summary["uncovered"]:
        for far in summary["uncovered"]:
            where = "{:.6f},{:.6f}".format(*far["from"])
            lines.append(f"Leg {far['leg']} leaves the ground that the logs cover at {where}, for {far['metres']:,} m.")
    elif summary["uncovered"] == []:
        lines.append("The route keeps to the ground that the logs cover.")
    if summary["terrain_known"]:
        lines.append("It clears the terrain that the logs give, if it takes off at the start.")
    elif summary["uncovered"] is not None:
        lines.append("The logs give no terrain, so the start is taken to be level with their home.")
    lines.append(
        "\nThe geofence has {corners:,} corners and {zones:,} zones. Only a .plan file has it. It needs:".format(
            **summary["fence"]
        )
    )
    for autopilot, parameters in summary["parameters"].items():
        lines.append(
            f"  {AUTOPILOTS[autopilot]}: " + ", ".join(f"{name} {value:g}" for name, value in parameters.items())
        )
    lines.append("A return to home flies straight, whatever zones and buildings lie between.")
    lines.append("It knows no other terrain, obstacles, wind or rules: a pilot must review it before it is flown.")
    return "\n".join(lines)


def describe_link(link: Mapping[str, Any]) -> str:
    """Turn a summary's `link` into text: the verdict, the outage beside the straight way's, and where it is at risk."""
    straight = "the straight way" + ("" if link["straight"]["clear"] else ", which may not be flown")
    ways = [
        [name, way["length_m"], way["outage_share"], way["outage_s"], way["unmeasured_m"]]
        for name, way in (("this route", link), (straight, link["straight"]))
    ]
    headers = ["", "length (m)", "expected outage", "outage (s)", "not measured (m)"]
    usual = "" if link["threshold_given"] else ", which is usual for its kind"
    lines = [
        verdict_on_link(link),
        tabulate(ways, headers, floatfmt=("", ",.0f", ".1%", ".1f", ",.0f")),
        f"Outage is the chance that the best signal is under {link['threshold_db']:g}{usual} (--logs.hole_db).",
        "The signal is the logs' {}, which ran from {:.0f} to {:.0f}.".format(link["signal"], *link["measured_db"]),
        f"A second of outage is worth a detour of {link['price']:g} s (--scenario.reward.outage_weight).",
        "The climb and the descent are not counted.",
    ]
    if link["at_risk"]:
        lines += ["", _stretches(link["at_risk"])]
    return "\n".join(lines)


def verdict_on_link(link: Mapping[str, Any]) -> str:
    """Return a sentence on whether the route keeps the link, from a summary's `link`."""
    if link["verdict"] == "kept":
        return f"The link is expected to hold: the chance of outage is under {AT_RISK:.0%} all the way."
    if link["verdict"] == "at risk":
        return f"The link is at risk on {sum(part['metres'] for part in link['at_risk']):,.0f} m of the route."
    if link["can_be_kept"]:
        return (
            "This route is expected to lose the link. A longer one may keep it: "
            "raise --scenario.reward.outage_weight, and any limit on the time or the battery."
        )
    return "The link cannot be kept: at this altitude, every open way from the start to the end is expected to lose it."


def _stretches(at_risk: Sequence[Mapping[str, Any]]) -> str:
    worst = sorted(at_risk, key=lambda part: -part["outage_s"])[:MOST_STRETCHES]
    rows = [
        [
            *("{:.6f},{:.6f}".format(*part[end]) for end in ("from", "to")),
            *(part[name] for name in ("after_s", "metres", "worst_chance")),
            ", ".join(part["causes"]),
        ]
        for part in at_risk
        if part in worst
    ]
    headers = ["at risk from", "to", "after (s)", "for (m)", "worst chance", "why"]
    more = f"\n--json has {len(at_risk) - len(worst)} more." if len(at_risk) > len(worst) else ""
    return tabulate(rows, headers, floatfmt=("", "", ",.0f", ",.0f", ".0%"), disable_numparse=[0, 1]) + more
