"""What a format is given, and the step from its pieces to a Source."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import pyarrow as pa

from subfit_io.columns import categories
from subfit_io.filter.tree import Filter
from subfit_io.source import CUT_ROWS, Block, Piece, Source
from subfit_io.types import Label


class Locations(tuple[str, ...]):
    """Paths, URLs or globs, in their canonical form."""


@dataclass(frozen=True)
class Options:
    filter: str | None = None
    get: Callable[..., Any] | None = None
    """`get(graph, key)` runs the graph that counts a Dask collection's rows; by default, on this thread."""
    absent_chunks: Literal["error", "fill"] = "error"
    prune: bool = True
    """Whether files that the filter rules out may be left out."""
    named: Collection[str] = ()
    """Words that the job uses. Where a store could be read as several tables, they choose one."""
    text: Collection[str] = ()
    """Columns that are known to be text, whatever their values look like."""
    numbers: Collection[str] = ()
    """Columns that are known to be numbers, even if written with leading zeros."""
    workers: int | None = None
    """The most threads that may make a copy."""
    csv: Mapping[str, Any] = field(default_factory=dict)
    """The keys of a job's `data.csv` that are set."""
    progress: Callable[[str, int, int], None] | None = None
    """Called with (stage, done, total) while a copy is made."""


def assemble(
    table: Source,
    blocks: Sequence[tuple[Piece, ...]],
    filter_: Filter | None,
    casts: Mapping[str, pa.DataType] | None = None,
) -> Source:
    """Give a table, so far only described, these runs of pieces as its blocks."""
    if filter_:
        table.require(filter_.ranked)
        filter_ = replace(filter_, orders={name: _first_order(blocks, name) for name in filter_.ranked})
    built = [Block(pieces, filter_, casts or {}) for pieces in blocks]
    sizes = [sum(piece.rows for piece in block.pieces) for block in built]
    return replace(table, blocks=built, sizes=sizes, filtered_on=filter_.columns if filter_ else ())


def _first_order(blocks: Sequence[tuple[Piece, ...]], name: str) -> tuple[Label, ...]:
    """The column's categories, in the first rows that list any."""
    batches = (
        columns for pieces in blocks for piece in pieces for _, columns in piece.read([name], CUT_ROWS)
    )
    return next(filter(None, (categories(columns[name]) for columns in batches)), ())
