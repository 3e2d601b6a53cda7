"""Rates, sums and reflectivities of rain, as mm/h."""

import re

import numpy as np

from wd_lightning.errors import UserError

AMOUNTS_MM: dict[str, float] = {
    "mm": 1,
    "millimeters": 1,
    "millimetres": 1,
    "kgm-2": 1,
    "kg/m2": 1,
    "cm": 10,
    "m": 1000,
}
AMOUNTS_MM |= {"in": 25.4, "inch": 25.4, "inches": 25.4}
PERIODS_S = {"s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hr": 3600, "hour": 3600}
PERIODS_S |= {"d": 86_400, "day": 86_400}
MARSHALL_PALMER = 200, 1.6
"""a and b in Z = a R^b."""


def period_s(name: str) -> int | None:
    """Return the seconds in a period such as "min" or "hours", or None if the name is not known."""
    return PERIODS_S.get(name) or PERIODS_S.get(name.removesuffix("s") if len(name) > 2 else name)


def mm_per_hour(values: np.ndarray, units: str | None, frame_s: float, summed_s: np.ndarray | None) -> np.ndarray:
    """Convert rain to a rate in mm/h, of the same shape.

    Args:
        values: (frames, y, x), in `units`.
        units: A rate such as mm/h, an amount such as mm, or radar reflectivity in dBZ.
        frame_s: The seconds between frames.
        summed_s: (frames,), the seconds that each frame is a sum over, if the file says.
    """
    text = re.sub(r"[\s^*()]|\.(?!\d)", "", (units or "").lower().replace("per", "/"))
    if text == "dbz":
        # Z = a R^b and dBZ = 10 log10 Z, so R = (10^(dBZ / 10) / a)^(1 / b)
        a, b = MARSHALL_PALMER
        return np.where(abs(values) < 100, (10 ** (values.clip(max=100) / 10) / a) ** (1 / b), np.nan)
    amounts = "|".join(map(re.escape, AMOUNTS_MM))
    parsed = re.fullmatch(rf"({amounts})(?:/(\d*)([a-z]+)|([a-z]+)-1)?", text)
    amount, count, period = (parsed[1], int(parsed[2] or 1), parsed[3] or parsed[4]) if parsed else (None, 1, None)
    if amount and period == "frame":
        seconds = frame_s if summed_s is None else summed_s
    elif amount and period and (one_s := period_s(period)):
        seconds = count * one_s
    elif amount and not period and summed_s is not None:
        seconds = summed_s
    elif amount and not period:
        raise UserError(
            f"the rain is an amount, in {units}, and no time bounds say over how long. Set scenario.weather.units to "
            f"{amount}/frame if each frame has the rain since the one before "
            f"(and not a running total), or else to its period, as {amount}/15min"
        )
    else:
        problem = f"{units!r} is not a known unit of rain" if units else "the rain has no units"
        raise UserError(f"{problem}; set scenario.weather.units, such as mm/h, mm/frame, mm/5min or dBZ")
    return values * (AMOUNTS_MM[amount] * 3600 / np.reshape(seconds, (-1, 1, 1))).astype(np.float32)
