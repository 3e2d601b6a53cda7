"""Settings for learning from flight logs."""

from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from wd_lightning.config.fields import Columned, Positive, Real, setting


class Logs(Columned):
    """Which flight logs to read, and what their columns hold where their names do not say."""

    files: str | tuple[str, ...] | None = setting(
        None, "flight logs to learn from in place of the simulator: files, folders or patterns; also --logs"
    )
    user_column: str | None = setting(
        None, "the column of users, or several as pci,earfcn; null: by their names; none: there is one user"
    )
    alt_column: str | None = setting(None, "the column of altitudes; null: by its name; none: flight.altitude_m")
    alt_unit: Literal["m", "ft", "cm", "mm"] | Positive | None = setting(
        None, "the altitudes' unit, or the metres in one; null: by the column's name, or else m"
    )
    alt_above: Literal["home", "ground", "sea"] | None = setting(
        None, "what the altitudes are measured from; null: by the column's name, or else by the take-off"
    )
    signal_column: str | None = setting(None, "the column of signals in dB, or a pattern as snr_*; null: by name")
    signal_is_loss: bool | None = setting(None, "whether the signal is a loss, to be negated; null: by its name")
    no_signal_codes: tuple[Real, ...] = setting((), "values that stand for no signal, beside the usual codes")
    user_lat_column: str | None = setting(None, "the column of the other end's latitudes; null: by its name")
    user_lon_column: str | None = setting(None, "the column of the other end's longitudes; null: by its name")
    user_height_column: str | None = setting(None, "the column of the other end's heights; null: by its name")
    reward_column: str | None = setting(None, "the column of rewards; null: by its name; none: use the objective")
    flight_column: str | None = setting(None, "the column that tells a file's flights apart; null: by its name")
    ground_m: Real | None = setting(None, "the altitude that the logs give on the ground at home; null: from them")
    clock_offset_s: Real | None = setting(None, "added to a radio log's times, to join it to an autopilot's track")
    max_gap_s: Positive = setting(300.0, "a longer gap between rows in the air begins a new flight")
    objective: Literal["mean", "worst"] = setting("mean", "with no rewards: which of the users' signals in dB counts")
    hole_db: Real | None = setting(None, "a best signal under this is a hole, and an outage; null: by its kind")

    @field_validator("user_column", mode="before")
    @classmethod
    def _as_one_text(cls, given: Any) -> Any:
        return ",".join(map(str, given)) if isinstance(given, list | tuple) else given

    @model_validator(mode="after")
    def _of_files(self) -> Self:
        if not self.files:
            self.refuse_unused(" ".join(type(self).model_fields.keys() - {"files"}), "without --logs")
        return self
