"""Settings for learning from flight logs."""

from typing import Literal, Self

from pydantic import model_validator

from wd_lightning.config.fields import Columned, Positive, Real, setting


class Logs(Columned):
    files: str | tuple[str, ...] | None = setting(
        None, "flight logs to learn from in place of the simulator: files, folders or patterns; also --logs"
    )
    alt_column: str | None = setting(None, "the column of altitudes; null: by its name; none: flight.altitude_m")
    signal_column: str | None = setting(None, "the column of signals in dB, or a pattern as snr_*; null: by name")
    user_lat_column: str | None = setting(None, "the column of the other end's latitudes; null: by its name")
    user_lon_column: str | None = setting(None, "the column of the other end's longitudes; null: by its name")
    reward_column: str | None = setting(None, "the column of rewards; null: by its name; none: use the objective")
    flight_column: str | None = setting(None, "the column that tells a file's flights apart; null: by its name")
    ground_m: Real | None = setting(None, "the altitude that the logs give on the ground at home; null: from them")
    max_gap_s: Positive = setting(300.0, "a longer gap between rows in the air begins a new flight")
    objective: Literal["mean", "worst"] = setting("mean", "with no rewards: which of the users' signals in dB counts")

    @model_validator(mode="after")
    def _of_files(self) -> Self:
        if not self.files:
            self.refuse_unused(" ".join(type(self).model_fields.keys() - {"files"}), "without --logs")
        return self
