"""Settings of the buildings in the simulated world, and of what the agent is told about them."""

from typing import Literal

from wd_lightning.config.fields import Natural, Positive, Section, setting


class BuildingSettings(Section):
    file: str | None = setting(None, "footprints and heights: GeoJSON, OSM, a shapefile or GeoPackage; or a PNG map")
    height_column: str | None = setting(None, "the file's column of heights; null: by its name")
    height_unit: Literal["m", "ft"] | None = setting(None, "of heights that name none; null: by its column, or m")
    floor_m: Positive = setting(3.0, "the height of a floor, for a building that gives only their number", le=100)
    usual_height_m: Positive | None = setting(
        None, "of a building that gives neither; null: the median of the others", le=1000
    )
    surroundings: Literal["suburban", "urban", "dense_urban", "high_rise"] | None = setting(
        None, "with no file, draw a town of this kind by ITU-R P.1410; null: no buildings"
    )
    built_share: Positive | None = setting(None, "of a drawn town's land, α; null: that of its kind", le=0.65)
    highest_m: Positive | None = setting(None, "a drawn town's roofs are cut off at this height; null: they are not")
    seed: Natural | None = setting(None, "draw one town for all episodes; null: a new one each")
    known: Literal["nothing", "footprints", "heights"] = setting("nothing", "what the agent is told of them")

    @property
    def present(self) -> bool:
        """Whether the world has any."""
        return bool(self.file or self.surroundings)
