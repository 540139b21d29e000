"""Rows that have the table's shape, yet are not data. They are named, and never dropped."""

import re
from collections.abc import Collection

import pyarrow as pa
import pyarrow.compute as pc

from subfit_io.columns import strings
from subfit_io.errors import DataError
from subfit_io.formats.csv.header import NUMBER, UNNAMED, Header

_TOTAL = re.compile(r"(?i)\s*(grand |sub-?)?totals?:?\s*")


def refuse_repeat(header: Header, cells: pa.Table, text: Collection[str], location: str) -> None:
    """Files that were joined end to end keep their headers, which would pass for levels of text columns."""
    names = [(number, name) for number, name in enumerate(header.names) if not name.startswith(UNNAMED)]
    if len(names) < 2 or all(name in text or NUMBER.fullmatch(name) for _, name in names):
        return
    for number, name in reversed(names):
        same = pc.is_in(cells[number], strings([name, f"\ufeff{name}"]))
        if not pc.any(same).as_py():
            return
        cells = cells.filter(same)
    raise DataError(
        f"{location} repeats its header among its rows, as files do that were joined end to end. Remove the "
        "repeats, or give the separate files as data.path. If that row is data, list every column in "
        "data.csv.text."
    )


def total_label(cells: pa.Table) -> str | None:
    """The first value in the last row, if it marks a total."""
    label = next(filter(None, (column[-1].as_py() for column in cells.columns if len(column))), "")
    return label if _TOTAL.fullmatch(label) else None
