"""The track in an autopilot's own log: MAVLink telemetry (.tlog), ArduPilot's DataFlash (.bin) or PX4's ULog (.ulg).

Each reader returns time_s, lat, lon, alt_m and, where the log has it, sea_m. Times are UTC, in Unix seconds, if the
autopilot had them from its GPS receiver.
"""

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from wd_lightning.errors import UserError, import_extra
from wd_lightning.formats.circle import unwrap
from wd_lightning.formats.logs.log import Above, Log
from wd_lightning.formats.times import DAY_S, LEAP_S

GPS_EPOCH_S = 315_964_800
"""6 January 1980, as a Unix time."""


def _telemetry(path: Path) -> tuple[pd.DataFrame, Above]:
    mavutil, fixes, clocks = import_extra("pymavlink.mavutil", "autopilot"), [], []
    with closing(mavutil.mavlogfile(str(path))) as log:
        while message := log.recv_match(type=["GLOBAL_POSITION_INT", "SYSTEM_TIME"]):
            system = message.get_srcSystem()
            if message.get_type() == "GLOBAL_POSITION_INT":
                place = message.lat / 1e7, message.lon / 1e7, message.relative_alt / 1e3, message.alt / 1e3
                fixes.append((system, log.timestamp, *place))
            elif message.time_unix_usec:
                clocks.append((system, message.time_unix_usec / 1e6 - log.timestamp))
    track = pd.DataFrame(fixes, columns=["system", "time_s", "lat", "lon", "alt_m", "sea_m"])
    systems = set(track.pop("system"))
    if len(systems) > 1:
        raise UserError(f"{path}: has the tracks of several vehicles, systems {sorted(systems)}; give a log of one")
    # The messages were stamped by the ground station, whose clock may be off.
    if ahead_s := [offset_s for system, offset_s in clocks if system in systems]:
        track["time_s"] += np.median(ahead_s)
    return track, "home"


def _dataflash(path: Path) -> tuple[pd.DataFrame, Above]:
    reader, estimates, fixes, boots_s = import_extra("pymavlink.DFReader", "autopilot"), [], [], []
    with closing(reader.DFReader_binary(str(path))) as log:
        while message := log.recv_match(type=["POS", "GPS"]):
            time_s = message.TimeUS / 1e6
            if message.get_type() == "POS":
                estimates.append((time_s, message.Lat, message.Lng, message.RelHomeAlt, message.Alt))
            elif message.Status >= 3 and message.GWk and getattr(message, "I", 0) == 0:  # the first receiver's 3D fix
                fixes.append((time_s, message.Lat, message.Lng, message.Alt))
                boots_s.append(GPS_EPOCH_S + 7 * DAY_S * message.GWk + message.GMS / 1e3 - LEAP_S - time_s)
    names = ["time_s", "lat", "lon", "alt_m"]
    track = pd.DataFrame(estimates, columns=[*names, "sea_m"]) if estimates else pd.DataFrame(fixes, columns=names)
    if boots_s:
        track["time_s"] += np.median(boots_s)
    return track, "home" if estimates else "sea"


def _ulog(path: Path) -> tuple[pd.DataFrame, Above]:
    wanted = ["vehicle_global_position", "vehicle_gps_position", "sensor_gps", "home_position"]
    with path.open("rb") as file:
        log = import_extra("pyulog", "autopilot").ULog(file, wanted)
    topics: dict[str, Any] = {topic.name: topic.data for topic in log.data_list if topic.multi_id == 0}
    if "vehicle_global_position" not in topics:
        return pd.DataFrame(columns=["time_s", "lat", "lon", "alt_m"]), "sea"
    place = topics["vehicle_global_position"]
    columns = {"time_s": place["timestamp"] / 1e6, "lat": place["lat"], "lon": place["lon"], "alt_m": place["alt"]}
    track = pd.DataFrame(columns, dtype=float)
    if home := topics.get("home_position"):
        latest = (np.searchsorted(home["timestamp"], place["timestamp"], "right") - 1).clip(min=0)
        track = track.assign(sea_m=track["alt_m"], alt_m=track["alt_m"] - home["alt"][latest])
    gps = topics.get("vehicle_gps_position") or topics.get("sensor_gps")
    if gps and (timed := gps["time_utc_usec"] > 0).any():
        track["time_s"] += np.median(gps["time_utc_usec"][timed] / 1e6 - gps["timestamp"][timed] / 1e6)
    return track, "home" if home else "sea"


FORMATS = {
    ".tlog": ("MAVLink telemetry", "GLOBAL_POSITION_INT", _telemetry),
    ".bin": ("ArduPilot DataFlash", "POS or GPS", _dataflash),
    ".ulg": ("PX4 ULog", "vehicle_global_position", _ulog),
}
"""By suffix: the format's name, the messages that give the track, and the reader."""


def read_autopilot(path: Path) -> Log:
    """Read the track in a .tlog, .bin or .ulg file. The log has no signals, and its `line` counts the fixes."""
    name, messages, reader = FORMATS[path.suffix.lower()]
    try:
        track, above = reader(path)
    except UserError:
        raise
    except Exception as error:  # the libraries raise many kinds on a damaged file
        raise UserError(f"{path}: cannot be read as {name} ({error})") from error
    track = track[(track["lat"] != 0) | (track["lon"] != 0)].dropna(subset=["lat", "lon"]).reset_index(drop=True)
    if track.empty:
        raise UserError(f"{path}: has no {messages} message with a fix, as a log of {name} would")
    track = track.assign(line=track.index + 1, flight=0, lon=unwrap(track["lon"], 360))
    return Log(str(path), track, above, {"track": (f"{messages} of {name}",)}, {}, paths=(path,))
