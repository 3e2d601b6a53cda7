"""Times as people write them, as seconds on one clock. Those without a zone count as UTC."""

import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from wd_lightning.config.fields import Columned
from wd_lightning.errors import UserError, first_of
from wd_lightning.formats.circle import unwrap

DAY_S = 86_400.0
LEAP_S = 18
"""GPS time has been this far ahead of UTC since 2017."""
UNITS_S = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "days": DAY_S}
SUFFIXES = {
    "ns": "ns|nanos(econds?)?",
    "us": "[uµμ]s(ec)?|micros(econds?)?",
    "ms": "ms(ec)?|millis(econds?)?",
    "s": "s|secs?|seconds",
    "min": "mins?|minutes",
    "h": "h|hrs?|hours",
}
"""How a column's name may end, to give its unit."""
UNIX_S = 9e8, 4e9
"""From 1998 to 2096. A count that falls here in some unit is a Unix time."""
COMPACT = ((17, "%Y%m%d%H%M%S"), (14, "%Y%m%d%H%M%S"), (12, "%Y%m%d%H%M"), (12, "%y%m%d%H%M%S"))
SHORT_DATE = r"^(?P<first>\d{1,2})(?P<mark>[./-])(?P<second>\d{1,2})[./-]"
CLOCK = r"^(\d{1,4}):(\d\d)(?::(\d\d))?([.,]\d+)?$"
WITHOUT_COLONS = r"^(\d{4})[._-](\d\d)[._-](\d\d)[_ T-](\d\d)[._-](\d\d)[._-](\d\d)"
"""A date and a time as they are written where a file's name must hold them: 2025.06.03_10.15.00."""
EPOCH = pd.Timestamp(0, unit="s", tz="UTC")


class TimeFormat(NamedTuple):
    """What is known of how a file writes its times."""

    settings: Columned
    prefix: str
    """What the settings' names begin with in messages."""
    fault: Callable[[int, str], UserError]
    """Makes the error for a line and its problem."""
    named_unit: str | None = None
    padded: bool = False
    """Whether numbers were written with leading zeros."""

    def seconds(self, written: pd.Series, start: str | None = None) -> pd.Series:
        """Convert a column of times, as numbers or as text, to seconds, and refuse any that is no time.

        `written` is indexed by line. `start` is read as one more line, number 0, so that it is on the same clock.
        """
        numeric = written.dtype.kind == "f"
        if start is not None:
            written = pd.concat([written, pd.Series({0: pd.to_numeric(start, errors="coerce") if numeric else start})])
        known = written.dropna()
        convert = from_numbers if numeric else from_text
        seconds = (convert(known, self) if len(known) else known).reindex(written.index)
        undated = not numeric and start and re.match(CLOCK, start) and not re.match(CLOCK, str(written.iloc[0]))
        line = first_of(written.index[seconds.isna()])
        if undated or line == 0:
            raise UserError(f"{self.prefix}start_time: {start} should be written as {written.iloc[0]} is")
        if line is not None:
            text = "" if numeric else written[line]
            raise self.fault(line, f"{text!r:.40} is not a time, such as 2024-05-01T14:00:00+02:00 or seconds")
        return seconds


def from_numbers(values: pd.Series, clock: TimeFormat) -> pd.Series:
    """Convert numeric times to seconds: counts in some unit, Unix times, or digits such as 20240501140000.

    Where neither a setting nor the column's name gives the unit, numbers that could be read two ways are refused.
    """
    unit, setting = clock.settings.time_unit or clock.named_unit, f"{clock.prefix}time_unit"
    whole, first = values // 1, values.index[0]
    if unit == "hhmmss":
        return unwrap(whole // 10_000 * 3600 + whole // 100 % 100 * 60 + values % 100, DAY_S)
    if unit in ("hh:mm", "mm:ss"):
        raise clock.fault(first, f"{setting} is {unit}, but the times are plain numbers")
    for digits, form in COMPACT:
        if whole.between(10 ** (digits - 1), 10**digits).all() and (digits > 12 or unit is None):
            stamps = values / 10 ** max(0, digits - 14)
            moments = pd.to_datetime((stamps // 1).astype("int64").astype(str), format=form, errors="coerce", utc=True)
            if moments.dt.year.between(1970, 2100).all():
                return (moments - EPOCH).dt.total_seconds() + stamps % 1
    if unit is not None:
        return values * (UNITS_S[unit] if isinstance(unit, str) else unit)
    long = clock.padded or whole.min() >= 10_000
    as_clock = long and whole.max() < 240_000 and (whole // 100 % 100 < 60).all() and (whole % 100 < 60).all()
    if as_clock and (whole // 100).nunique() > 1:
        raise clock.fault(first, f"{values[first]:06.0f} could be seconds or a clock; set {setting} to s or hhmmss")
    if values.between(36_526, 73_050).all() and np.ptp(values) < 3 and (values % 1 > 0).any():
        problem = f"{values[first]} could be seconds or a spreadsheet's date"
        raise clock.fault(first, f"{problem}; set {setting} to s or days")
    for unit_s in (1e-9, 1e-6, 1e-3):
        if UNIX_S[0] < values.min() * unit_s < UNIX_S[1]:
            return values * unit_s
    if values.min() > UNIX_S[1]:
        raise clock.fault(first, f"{values[first]:.0f} is neither a date nor a Unix time; set {setting}")
    return values


def unit_in(name: str) -> str | None:
    """Return the unit at the end of a time column's name, which has no case or punctuation."""
    stem = r"(?:.*(?:time|stamp|epoch|elapsed|unix|boot)|t|ts|)"
    return next(
        (unit for unit, suffix in SUFFIXES.items() if re.fullmatch(f"{stem}(?:{suffix})", name) and name != "ts"), None
    )


def from_text(text: pd.Series, clock: TimeFormat) -> pd.Series:
    """Convert dates or clock times to seconds, with NaN where the text is not a time. Dates become Unix times."""
    codes, distinct = pd.factorize(text)
    written = pd.Series(np.asarray(distinct, object), text.index[~pd.Series(codes).duplicated()])
    of_day = written.head(100).str.match(CLOCK).mean() > 0.5
    if (unit := clock.settings.time_unit) and not (of_day and unit in ("hh:mm", "mm:ss")):
        warnings.warn(f"{clock.prefix}time_unit has no effect on times such as {written.iloc[0]}", stacklevel=1)
    return pd.Series((_clock_seconds if of_day else _date_seconds)(written, clock).to_numpy()[codes], text.index)


def _clock_seconds(written: pd.Series, clock: TimeFormat) -> pd.Series:
    """Convert hh:mm:ss, hh:mm or mm:ss to seconds that run on across midnight, or across the hour."""
    unit, parts = clock.settings.time_unit, written.str.extract(CLOCK)
    first, second, third, fraction = (pd.to_numeric(part.str.replace(",", ".")) for _, part in parts.items())
    minutes_first = third.isna().all() and (unit == "mm:ss" or fraction.notna().any() or first.max() > 24)
    if third.isna().all() and not (minutes_first or unit == "hh:mm"):
        problem = f"{written.iloc[0]} could be hh:mm or mm:ss; set {clock.prefix}time_unit to one of those"
        raise clock.fault(written.index[0], problem)
    if minutes_first:
        return unwrap(60 * first + second + fraction.fillna(0), UNITS_S["h"])
    return unwrap(3600 * first + 60 * second + third.fillna(0) + fraction.fillna(0), DAY_S)


def _date_seconds(written: pd.Series, clock: TimeFormat) -> pd.Series:
    """Convert dates to Unix seconds, and refuse them if it matters, and is not known, whether the day is first."""
    if re.match(WITHOUT_COLONS, written.iloc[0]):
        written = written.str.replace(WITHOUT_COLONS, r"\1-\2-\3 \4:\5:\6", regex=True)
    # The first six characters hold a short date's day and month, and a file has few different ones.
    beginnings = pd.Series(written.to_numpy().astype("U6"), written.index).drop_duplicates()
    short_dates = beginnings.str.extract(SHORT_DATE).dropna()
    day_first = _is_day_first(short_dates, clock.settings.day_first)
    seconds = _parsed(written, bool(day_first))
    if day_first is None:
        # The order does not matter if the other one would shift every time alike.
        shifts_s = (_parsed(written, day_first=True) - seconds).round(3)
        if shifts_s.nunique() > 1:
            line = short_dates.index[0]
            problem = f"{written[line]} could have the day or the month first"
            raise clock.fault(line, f"{problem}; set {clock.prefix}day_first")
    undated = beginnings.str.match(r"T?\d{1,2}:").all()  # times of day with AM or PM, or with a zone
    return unwrap(seconds, DAY_S) if undated else seconds


def _is_day_first(short_dates: pd.DataFrame, setting: bool | None) -> bool | None:
    """Return whether the day comes before the month, or None if neither the setting nor the dates tell.

    `short_dates` has the parts of SHORT_DATE, with a row for each different day.
    """
    if short_dates.empty:
        return False
    if setting is not None:
        return setting
    if (short_dates["first"].astype(int) > 12).any() or (short_dates["mark"] == ".").all():
        return True  # 25/03, or 03.04, since nobody who writes dots puts the month first
    if (short_dates["second"].astype(int) > 12).any() or len(short_dates) == 1:
        return False  # 03/25, or a single day, whose times are the same either way
    return None


def _parsed(written: pd.Series, day_first: bool) -> pd.Series:
    """Parse dates to Unix seconds in the first one's format, which is quick, and one by one where that fails."""
    with warnings.catch_warnings(action="ignore"):  # of a day and month that can only be the other way round
        first = written.iloc[0]
        form = "ISO8601" if re.match(r"\d{4}-", first) else guess_datetime_format(first, day_first) or "mixed"
        seconds = pd.Series(np.nan, written.index)
        for attempt in (form, "mixed"):
            moments = pd.to_datetime(written[seconds.isna()], "coerce", day_first, utc=True, format=attempt)
            seconds = seconds.fillna((moments - EPOCH).dt.total_seconds())
    return seconds
