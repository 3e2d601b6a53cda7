"""A copy of a checkpoint that can be given away: the policy, without the people and the paths behind it."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

from wd_lightning.config.fields import flatten
from wd_lightning.config.sources import DATA_FILES, Tree, lookup, merge
from wd_lightning.field.survey.site import Site

WITHHELD = "withheld"
"""Stands for the logs' paths, since a run that has any is known as one from logs."""


def shared_header(header: dict[str, Any], station_names: bool) -> dict[str, Any]:
    """A checkpoint's header, with only what its policy needs.

    Args:
        header: as `checkpoint.header` makes it. It is not changed.
        station_names: whether the stations keep their names, which may be people's or devices'.
    """
    header = deepcopy(header)
    header["settings"] = _without_folders(header["settings"])
    if lookup(header["settings"], "logs.files"):
        settings = header["settings"]
        # How the logs were read is of no use without them, and a column's name may be a user's.
        columns = {name: None for name in flatten(settings["logs"], "logs.") if name.endswith("_column")}
        header["settings"] = merge([settings, columns, {"logs.files": WITHHELD}])
        header["settings"]["scenario"]["users"] = {}
        header["files"] = {name: digest for name, digest in header["files"].items() if name != "scenario.users.file"}
        header["site"] = _anonymous(Site.rebuild(header["site"]), station_names).describe()
    return header


def _without_folders(settings: Tree) -> Tree:
    """Each file by its name alone, since a folder's name tells of the machine and its owner."""
    for setting in (*DATA_FILES, "init_from"):
        if paths := lookup(settings, setting):
            names = Path(paths).name if isinstance(paths, str) else [Path(path).name for path in paths]
            settings = merge([settings, {setting: names}])
    return settings


def _anonymous(site: Site, station_names: bool) -> Site:
    """The stations' maps and the ground that was flown. The parts are listed, so that no new one is shared unseen."""
    assert site.sample is not None
    anonymous = {name: f"anonymous {number}" for number, name in enumerate(site.stations, 1)}
    names = dict.fromkeys(site.stations, "") if len(site.stations) == 1 else anonymous  # a lone one goes by any name
    kept = Site(
        origin_deg=site.origin_deg,
        ground_m=site.ground_m,
        floor_m=site.floor_m,
        jitter_db=site.jitter_db,
        stations=site.stations,
        estimated=site.estimated,
        sample=site.sample[site.sample["station"] >= 0],
        digests=site.digests,
        home=site.home,
        flown=site.flown,
        listened=site.listened,
        masts=site.masts,
        height_doubt=site.height_doubt and "the run's logs did not show their heights to be above home",
    )
    if station_names:
        return kept
    stations = {names[name]: place for name, place in site.stations.items()}
    return replace(kept, stations=stations, estimated=tuple(names[name] for name in site.estimated))
