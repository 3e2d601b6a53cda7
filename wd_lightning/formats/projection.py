"""Degrees on the WGS 84 ellipsoid as metres on a local map."""

import numpy as np
from pyproj import Proj

from wd_lightning.formats.circle import unwrap


def to_metres(lon: np.ndarray, lat: np.ndarray, origin_deg: tuple[float, float] | None) -> np.ndarray:
    """(2, ...): east and north of an origin (latitude, longitude), or else of the points' mean. NaN stays so."""
    lat_0, lon_0 = origin_deg or (np.nanmean(lat), np.nanmean(unwrap(lon, 360)))
    metres = np.array(Proj(proj="aeqd", lat_0=lat_0, lon_0=lon_0, ellps="WGS84")(lon, lat))
    return np.where(np.isnan(lon), np.nan, metres)
