"""The order of names, and what to say of one that is not there."""

import re
from collections.abc import Collection, Iterable, Sequence
from difflib import get_close_matches


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split(r"([0-9]+)", name))], name


def listing(values: Iterable[object], most: int = 12) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def nearest(name: str, names: Iterable[str]) -> str:
    """A sentence that offers the closest of the names, or else lists some."""
    names = list(names)
    close = _closest(name, names)
    return _choices(names) if close is None else f"Did you mean {close!r}?"


def _closest(name: str, names: Iterable[str]) -> str | None:
    by_folded = {other.casefold(): other for other in names}
    return next((by_folded[close] for close in get_close_matches(name.casefold(), by_folded, n=1)), None)


def _choices(names: Collection[str]) -> str:
    return f"The choices are {listing(names, 15)}." if names else "There is none to choose."


def unknown_column(name: str, columns: Iterable[str]) -> str:
    return f"The data have no column {name!r}. {nearest(name, columns)}"


def unknown_columns(names: Sequence[str], columns: Collection[str], most: int = 20) -> str:
    """One message for all of them, each with its nearest column."""
    if len(names) == 1:
        return unknown_column(names[0], columns)
    close = {name: _closest(name, columns) for name in names[:most]}
    shown = ", ".join(f"{name!r}" + f" (did you mean {to!r}?)" * bool(to) for name, to in close.items())
    more = f" and {len(names) - most:,} more" * (len(names) > most)
    return f"The data have no columns {shown}{more}." + f" {_choices(columns)}" * (not all(close.values()))
