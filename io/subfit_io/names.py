"""The order of names, and what to say of one that is not there."""

import re
from collections.abc import Collection
from difflib import get_close_matches

_SHOWN = 10


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))], name


def unknown_column(name: str, columns: Collection[str]) -> str:
    folded = {column.casefold(): column for column in columns}
    if nearest := get_close_matches(name.casefold(), folded, n=1):
        return f"The data have no column {name!r}. Did you mean {folded[nearest[0]]!r}?"
    shown = ", ".join(list(columns)[:_SHOWN]) + (", ..." if len(columns) > _SHOWN else "")
    return f"The data have no column {name!r}. Their columns are: {shown}."
