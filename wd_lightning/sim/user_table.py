"""Reading a CSV of users as people save it: its columns, numbers and times."""

import csv
import re
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from charset_normalizer import from_bytes

from wd_lightning.errors import UserError

MAX_BYTES = 50_000_000
NAMES = {
    "lat": r"lat(itude)?(deg(rees)?|n)?",
    "lon": r"(lon|lng|long|longitude)(deg(rees)?|e)?",
    "x": r"x(m|met(re|er)s)?",
    "y": r"y(m|met(re|er)s)?",
    "user": r"(user|track)(id|name)?",
    "id": r"id|name",
    "time": r"(t|time|timestamp|datetime)(s|sec|seconds|utc)?",
    "date": r"date",
}
PAIRS = ({"lat", "lon"}, {"x", "y"})
SUMMARIES = {"total", "totals", "subtotal", "grand total", "sum", "average", "mean"}
GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
"""1,234 or 1.234: a thousand and more, or one and a bit."""
SHORT_DATE = r"^(\d{1,2})([./-])(\d{1,2})[./-]"


def _role(name: str) -> str | None:
    letters = re.sub(r"[\W_]", "", name.casefold())
    return next((role for role, pattern in NAMES.items() if re.fullmatch(pattern, letters)), None)


class UserTable:
    """Columns of text by their role, indexed by line number."""

    def __init__(self, path: Path) -> None:
        self.path = path
        lines = StringIO(self._text(), newline="").readlines()
        first, delimiter = self._header(lines)
        reader = csv.reader(lines[first:], delimiter=delimiter, skipinitialspace=delimiter != "\t")
        try:
            roles = [_role(name) for name in next(reader)]
            rows = {first + reader.line_num: row for row in reader if "".join(row).strip()}  # noqa: B035
        except csv.Error as error:
            raise self.fault(first + reader.line_num, str(error)) from error
        for role in {r for r in roles if r and r != "id" and roles.count(r) > 1}:
            raise self.fault(first + 1, f"two columns could be the {role}; remove one")
        for line, row in rows.items():
            if "".join(row[len(roles) :]).strip():
                raise self.fault(line, f"more values than the header's {len(roles)}; are decimal commas unquoted?")
            if any(cell.strip(" :").casefold() in SUMMARIES for cell in row):
                raise self.fault(line, "this looks like a summary row and not a user; remove it")
        if not rows:
            raise self.fault(first + 1, "no users below the header")
        self.columns = {
            role: pd.Series({line: "".join(row[i : i + 1]).strip() for line, row in rows.items()})
            for i, role in reversed(list(enumerate(roles)))
            if role
        }

    def _text(self) -> str:
        try:
            if self.path.stat().st_size > MAX_BYTES:
                raise UserError(f"{self.path}: larger than the limit of {MAX_BYTES:,} bytes")
            return str(
                from_bytes(self.path.read_bytes(), cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
                or ""
            )
        except OSError as error:
            raise UserError(f"scenario.users.file: {self.path}: {error.strerror}") from error

    def _header(self, lines: list[str]) -> tuple[int, str]:
        """The first line that names two coordinates, and the separator between them."""
        for number, line in enumerate(lines[:1000]):
            for delimiter in ",;\t| ":
                roles = {_role(name) for name in line.split(delimiter)}
                spaced_title = delimiter == " " and not roles <= NAMES.keys()
                if any(pair <= roles for pair in PAIRS) and not spaced_title:
                    return number, delimiter
        raise UserError(f"{self.path}: no header line with the columns x and y (metres), or lat and lon")

    def fault(self, line: object, problem: str) -> UserError:
        return UserError(f"{self.path}, line {line}: {problem}")

    def numbers(self, *roles: str) -> list[pd.Series]:
        """Columns of numbers, with whichever decimal mark their unambiguous values show."""
        texts = [self.columns[role].str.replace("−", "-").str.replace("[\\s'’°]", "", regex=True) for role in roles]
        every = pd.concat(texts)
        doubtful = every.str.fullmatch(GROUPED) & ("lat" not in roles)  # degrees never reach a thousand
        marks = set(every[~doubtful].str.extract(r"([.,])\d*(?:[eE][+-]?\d+)?$")[0].dropna())
        if not marks and doubtful.any() and not every.str.contains(",").any():
            marks = {"."}
        if doubtful.any() and len(marks) != 1:
            line, text = next(iter(every[doubtful].items()))
            raise self.fault(line, f"{text} could have a decimal mark or a thousands mark; write it without doubt")
        columns = []
        for role, text in zip(roles, texts, strict=True):
            if len(marks) == 1:
                text = text.str.replace(rf"(?<=\d)[{'.' if ',' in marks else ','}](?=\d{{3}}(?!\d))", "", regex=True)
            columns.append(pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float))
            for line in text.index[~np.isfinite(columns[-1])]:
                raise self.fault(line, f"{role} is {self.columns[role][line]!r:.40}, which is not a number")
        return columns

    def seconds(self, start: str | None, day_first: bool | None) -> tuple[pd.Series, float | None]:
        """The time column and `start` on one clock. Times without a zone count as UTC."""
        text = self.columns.get("time", self.columns.get("date"))
        assert text is not None
        if text.str.fullmatch(r"[-+\d.,eE]+").mean() > 0.5 and "time" in self.columns:
            if start is not None and not np.isfinite(pd.to_numeric(start, errors="coerce")):
                raise UserError(f"scenario.users.start_time: {start} should be seconds, as in {self.path}")
            return self.numbers("time")[0], None if start is None else float(start)
        if {"time", "date"} <= self.columns.keys() and text.str.match(r"\d{1,2}:").all():
            text = self.columns["date"] + " " + text
        if start is not None:
            text = pd.concat([text, pd.Series({0: start})])
        moments = self._moments(text, day_first)
        for line in text.index[moments.isna()]:
            problem = f"{text[line]!r:.40} is not a time"
            raise self.fault(line, problem) if line else UserError(f"scenario.users.start_time: {problem}")
        return moments.drop(0, errors="ignore"), moments.get(0)

    def _moments(self, text: pd.Series, day_first: bool | None) -> pd.Series:
        parts = text.str.extract(SHORT_DATE).dropna()
        if day_first is None and len(parts):
            if (parts[0].astype(int) > 12).any() or (parts[1] == ".").all():
                day_first = True
            elif (parts[2].astype(int) > 12).any():
                day_first = False
        readings = []
        for swap in [day_first] if day_first is not None or parts.empty else [False, True]:
            month_first = text.str.replace(SHORT_DATE, r"\3/\1/" if swap else r"\1/\3/", regex=True)
            moments = pd.to_datetime(month_first, format="mixed", utc=True, errors="coerce")
            readings.append((moments - moments.min()).dt.total_seconds())
        if not readings[0].equals(readings[-1]):
            raise self.fault(
                parts.index[0],
                f"{text[parts.index[0]]} could have the day or the month first; set scenario.users.day_first",
            )
        return readings[0]
