"""The signal under which a link counts as lost, for the kinds of signal that have a usual one."""

from typing import NamedTuple

from wd_lightning.field.survey.site import Site
from wd_lightning.formats.logs.signals import kind_of


class Scale(NamedTuple):
    """Of one kind of signal. All three are in its unit."""

    hole_db: float
    least_db: float
    most_db: float
    """A calibrated receiver's median lies between the least and the most."""


SCALES = {
    "rsrp": Scale(-110, -140, -44),
    "rssi": Scale(-90, -110, -25),
    "snr": Scale(0, -20, 50),
    "sinr": Scale(0, -20, 50),
}


def usual_hole_db(site: Site) -> float | None:
    """Return the usual threshold for the signal of a site's logs.

    It is None if the columns' names give no one kind that has any, or if the levels are not on that kind's scale.
    """
    kinds = {kind_of(name) for name in site.columns.get("signal", ())}
    scales = {SCALES.get(kind or "") for kind in kinds}
    if site.sample is None or len(scales) != 1 or not (scale := scales.pop()):
        return None
    return float(scale.hole_db) if scale.least_db <= site.sample["level_db"].median() <= scale.most_db else None
