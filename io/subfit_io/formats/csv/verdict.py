"""A column's type, from what every segment found in it; or the reason that it has none."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from subfit_io.columns import UNREADABLE, common_type
from subfit_io.formats.csv.settings import Settings
from subfit_io.formats.csv.values import TIMES, Census

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?\d{1,3}([,.]\d\d)*([,.'_\u2019\s]\d{3})+([.,]\d+)?")
_MARKER = re.compile(r"\D*|#.*")


@dataclass(frozen=True)
class Found:
    """A census, and where its rows are."""

    location: str
    row: int
    census: Census


@dataclass(frozen=True)
class Verdict:
    type: pa.DataType
    problem: str | None = None
    warning: str | None = None
    """How it was read, where that may not be what was meant."""
    dates: bool = False
    """Whether a filter would take it for dates, and compare it as text."""


def judge(columns: Mapping[str, Sequence[Found]], settings: Settings) -> dict[str, Verdict]:
    verdicts = {name: _judge(name, found, settings) for name, found in columns.items()}
    odd = (each.census.odd[1] for found in columns.values() for each in found if each.census.odd)
    if not settings.decimal and any(_DECIMAL_COMMA.fullmatch(v) and not _GROUPED.fullmatch(v) for v in odd):
        for name, found in columns.items():
            floats = [each for each in found if each.census.type == pa.float64()]
            if floats and all(each.census.grouped for each in floats):
                verdicts[name] = Verdict(
                    UNREADABLE,
                    f"The points in column {name!r} of {floats[0].location} may separate thousands, since "
                    "other columns have decimal commas. Remove them if so, or else set "
                    "data.csv.decimal to '.'.",
                )
    return verdicts


def _judge(name: str, found: Sequence[Found], settings: Settings) -> Verdict:
    """Numbers and words together are text only if the words are the more, in cells and in distinct values."""
    counts = [each.census for each in found]
    numbers, words = sum(c.numbers for c in counts), sum(c.words for c in counts)
    varied = max(c.distinct_words for c in counts) > max(c.distinct_numbers for c in counts)
    if numbers and not (words > numbers and varied):
        for each in found:
            if each.census.odd:
                row, value = each.census.odd
                return Verdict(
                    UNREADABLE,
                    f"Column {name!r} of {each.location} holds numbers, but row {each.row + row} (from 0, "
                    f"below the header) has {value[:60]!r}. {_advice(value, settings)} To read the column as "
                    "text, list it in data.csv.text.",
                )
        if code := next((c.code for c in counts if c.code), None):
            warning = (
                f"Column {name!r} was read as text, since a number would not keep every digit of "
                f"{code[:60]!r}. If it holds amounts, list it in data.csv.numbers; if codes, in "
                "data.csv.text."
            )
            return Verdict(pa.string(), warning=warning)
    if date := next((c.date for c in counts if c.date), None):
        warning = (
            f"Column {name!r} was read as text, though it has cells such as {date[:60]!r}. For dates, write "
            "every cell as 2024-01-31 or 2024-01-31 08:30, or leave it empty. If it is text, list it in "
            "data.csv.text."
        )
        return Verdict(pa.string(), warning=warning, dates=True)
    if amount := next((c.amount for c in counts if c.amount), None):
        warning = (
            f"Column {name!r} was read as text, since it has cells such as {amount[:60]!r}. If it holds "
            "amounts, write each as a plain number. If it is text, list it in data.csv.text."
        )
        return Verdict(pa.string(), warning=warning)
    types = {c.type for c in counts}
    if len(types.intersection(TIMES)) > 1 and not any(getattr(type_, "tz", None) for type_ in types):
        types.discard(pa.date32())  # pandas leaves out the time in a run of midnights
    common = common_type(types)
    if common in TIMES and any(c.shifted for c in counts):
        warning = (
            f"The times in column {name!r} have offsets, and were converted to UTC, so their hours and days "
            "are UTC's. For the local clock's, save them without offsets."
        )
        return Verdict(common, warning=warning)
    return Verdict(pa.string() if common is None else common)


def _advice(value: str, settings: Settings) -> str:
    grouped = "Save the file without thousands separators."
    if settings.decimal != "," and _DECIMAL_COMMA.fullmatch(value):
        doubt = f" Or does it separate thousands? {grouped}" if _GROUPED.fullmatch(value) else ""
        return f"If that is a decimal comma, set data.csv.decimal to ','.{doubt}"
    if _GROUPED.fullmatch(value):
        return f"{grouped} data.csv.decimal says which mark is the decimal one."
    if settings.decimal == "," and re.fullmatch(r"[-+]?\d*\.\d+", value):
        return "That has a decimal point, though data.csv.decimal is ','."
    if _MARKER.fullmatch(value):
        return (
            f"If that means missing, set data.csv.missing to {[*settings.markers, value[:60]]}. If the row "
            "is a second header or a total, remove it."
        )
    return "Write it as a plain number such as -1234.5, with no unit, or add it to data.csv.missing."
