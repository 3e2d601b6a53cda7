"""Times as people write them, as seconds on one clock. Those without a zone count as UTC."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from wd_lightning.errors import UserError
from wd_lightning.formats.circle import unwrap

UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "days": 86_400.0}
SUFFIXES = {
    "ns": "ns|nanos(econds)?",
    "us": "[uµμ]s(ec)?|micros(econds)?",
    "ms": "ms(ec)?|millis(econds)?",
    "s": "s|secs?|seconds",
    "min": "mins?|minutes",
    "h": "h|hrs?|hours",
}
"""How a column's name may end, to give its unit."""
EPOCH_SIZES = {"ns": 1e17, "us": 1e14, "ms": 1e11}
"""A count since 1970 that is this large is in this unit: as seconds it would be millennia from now."""
SHORT_DATE = r"^(\d{1,2})([./-])(\d{1,2})[./-](?=\d)"
CLOCK = r"^(\d{1,4}):(\d\d)(?::(\d\d))?([.,]\d+)?$"

Fault = Callable[[int, str], UserError]
"""From a line and its problem."""


def from_numbers(values: pd.Series, unit: str | float | None, setting: str, fault: Fault) -> pd.Series:
    """`setting` is the name of the one that gives the `unit`."""
    whole, first = values // 1, values.index[0]
    as_clock = (whole // 10_000 < 24).all() and (whole // 100 % 100 < 60).all() and (whole % 100 < 60).all()
    if unit == "hhmmss":
        return unwrap(whole // 10_000 * 3600 + whole // 100 % 100 * 60 + values % 100, UNITS_S["days"])
    if unit in ("hh:mm", "mm:ss"):
        raise fault(first, f"{setting} is {unit}, but the times are plain numbers")
    if unit is not None:
        return values * (UNITS_S[unit] if isinstance(unit, str) else unit)
    for digits, form in ((14, "%Y%m%d%H%M%S"), (12, "%Y%m%d%H%M")):
        if (whole // 10 ** (digits - 4)).between(1970, 2100).all():
            moments = pd.to_datetime(whole.astype("int64").astype(str), format=form, errors="coerce")
            return (moments - moments.min()).dt.total_seconds() + values % 1
    if as_clock and whole.min() >= 10_000 and (whole // 100).nunique() > 1:
        raise fault(first, f"{values[first]:.0f} could be seconds or a time of day; set {setting} to s or hhmmss")
    if values.between(36_526, 73_050).all() and np.ptp(values) < 3 and (values % 1 > 0).any():
        raise fault(first, f"{values[first]} could be seconds or a spreadsheet's date; set {setting} to s or days")
    return values * UNITS_S[next((name for name, size in EPOCH_SIZES.items() if values.min() >= size), "s")]


def unit_in(name: str) -> str | None:
    """The unit at the end of a time column's name, which has no case or punctuation."""
    stem = r"(?:.*(?:time|stamp|epoch|elapsed|unix)|t|ts|)"
    return next(
        (unit for unit, suffix in SUFFIXES.items() if re.fullmatch(f"{stem}(?:{suffix})", name) and name != "ts"), None
    )


def from_text(
    text: pd.Series, unit: str | float | None, day_first: bool | None, prefix: str, fault: Fault
) -> pd.Series:
    """NaN where it is not a time. `prefix` is that of the settings `time_unit` and `day_first`."""
    codes, distinct = pd.factorize(text)
    written = pd.Series(distinct.astype(str), text.index[np.unique(codes, return_index=True)[1]])
    clock = written.str.extract(CLOCK)
    if clock[0].notna().mean() > 0.5:
        seconds = _clock_seconds(written, clock, unit, f"{prefix}time_unit", fault)
    else:
        seconds = _date_seconds(written, day_first, f"{prefix}day_first", fault)
    return pd.Series(seconds.to_numpy()[codes], text.index)


def _clock_seconds(written: pd.Series, clock: pd.DataFrame, unit: object, setting: str, fault: Fault) -> pd.Series:
    first, second, third, fraction = (pd.to_numeric(part.str.replace(",", ".")) for _, part in clock.items())
    minutes_first = third.isna().all() and (unit == "mm:ss" or fraction.notna().any() or first.max() > 24)
    if third.isna().all() and not (minutes_first or unit == "hh:mm"):
        raise fault(written.index[0], f"{written.iloc[0]} could be hh:mm or mm:ss; set {setting} to one of those")
    if minutes_first:
        return unwrap(60 * first + second + fraction.fillna(0), UNITS_S["h"])
    return unwrap(3600 * first + 60 * second + third.fillna(0) + fraction.fillna(0), UNITS_S["days"])


def _date_seconds(written: pd.Series, day_first: bool | None, setting: str, fault: Fault) -> pd.Series:
    parts = written.str.extract(SHORT_DATE).dropna()
    if day_first is None and len(parts):
        if (parts[0].astype(int) > 12).any() or (parts[1] == ".").all():
            day_first = True
        elif (parts[2].astype(int) > 12).any():
            day_first = False
    readings = []
    for swap in [day_first] if day_first is not None or parts.empty else [False, True]:
        month_first = written.str.replace(SHORT_DATE, r"\3/\1/" if swap else r"\1/\3/", regex=True)
        moments = pd.to_datetime(month_first, format="mixed", utc=True, errors="coerce")
        readings.append((moments - moments.min()).dt.total_seconds())
    if not readings[0].equals(readings[-1]):
        raise fault(parts.index[0], f"{written[parts.index[0]]} could have the day or the month first; set {setting}")
    undated = written.str.match(r"T?\d{1,2}:\d\d[^-/]*$").all()  # as with AM and PM, or a zone
    return unwrap(readings[0], UNITS_S["days"]) if undated else readings[0]
