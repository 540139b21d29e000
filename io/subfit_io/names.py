"""The order of names, and what to say of one that is not there."""

import re
from collections.abc import Iterable
from difflib import get_close_matches


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))], name


def listing(values: Iterable[object], most: int = 12) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def nearest(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the closest of the names, or else lists some."""
    by_folded = {other.casefold(): other for other in names}
    if close := get_close_matches(name.casefold(), by_folded, n=1):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"The choices are {listing(by_folded.values(), 15)}." if by_folded else "There is none to choose."


def unknown_column(name: str, columns: Iterable[str]) -> str:
    return f"The data have no column {name!r}. {nearest(name, columns)}"
