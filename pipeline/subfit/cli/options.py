"""Options that several commands take."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

_CSV = (
    click.option(
        "--delimiter", metavar="CHAR", help="Between cells, such as ';' or '\\t'.  [default: detected]"
    ),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark.  [default: .]"),
    click.option("--encoding", metavar="NAME", help="Such as cp1252.  [default: utf-8]"),
    click.option(
        "--missing", multiple=True, metavar="TEXT", help="Means missing. Repeatable.  [default: NA]"
    ),
    click.option("--skip-rows", type=click.IntRange(0), metavar="N", help="Lines above the header."),
    click.option("--text", multiple=True, metavar="COLUMN", help="Keep this column as text. Repeatable."),
    click.option(
        "--numbers", multiple=True, metavar="COLUMN", help="Read 01, 02 as numbers here. Repeatable."
    ),
)
_CSV_KEYS = "delimiter", "decimal", "encoding", "missing", "skip_rows", "text", "numbers"


def csv_options(command: Callable[..., None]) -> Callable[..., None]:
    """An option for each key of `data.csv`. The command gets those that are given, as the dict `csv`."""

    @wraps(command)
    def gathering(**options: Any) -> None:
        given = {key: value for key in _CSV_KEYS if (value := options.pop(key)) not in (None, ())}
        command(csv=given, **options)

    decorated: Callable[..., None] = gathering
    for option in reversed(_CSV):
        decorated = option(decorated)
    return decorated
