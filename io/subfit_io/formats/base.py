"""What a format is given, and the step from its pieces to a Source."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import pyarrow as pa

from subfit_io.filter.tree import Filter
from subfit_io.source import Block, Piece, Source


class Locations(tuple[str, ...]):
    """Paths, URLs or globs, in their canonical form."""


@dataclass(frozen=True)
class Options:
    filter: str | None = None
    get: Callable[..., Any] | None = None
    """`get(graph, key)` runs the graph that counts a Dask collection's rows; by default, on this thread."""
    absent_chunks: Literal["error", "fill"] = "error"
    named: Collection[str] = ()
    """Words that the job uses. Where a store could be read as several tables, they choose one."""
    text: Collection[str] = ()
    """Columns that are known to be text, whatever their values look like."""


def assemble(
    table: Source,
    blocks: Iterable[tuple[Piece, ...]],
    filter_: Filter | None,
    casts: Mapping[str, pa.DataType] | None = None,
) -> Source:
    """Give a table, so far only described, these runs of pieces as its blocks."""
    built = [Block(pieces, filter_, casts or {}) for pieces in blocks]
    sizes = [sum(piece.rows for piece in block.pieces) for block in built]
    return replace(table, blocks=built, sizes=sizes, filtered_on=filter_.columns if filter_ else ())
