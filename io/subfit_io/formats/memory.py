"""Tables that are already in memory: Arrow, pandas and Polars."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from subfit_io.columns import UNREADABLE, Values, from_numpy, type_of
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.formats.parquet.table import pandas_index
from subfit_io.source import CUT_ROWS, Block, Columns, Piece, Source, aligned


@dataclass(frozen=True, eq=False)
class Slice(Piece):
    columns: Mapping[str, Values]
    """NumPy arrays or Arrow chunked arrays."""
    problems: Mapping[str, str] = field(default_factory=dict)

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        for name in columns:
            if name in self.problems:
                raise DataError(self.problems[name])
        return aligned([self._chunks(name) for name in columns], self.rows, rows)

    def _chunks(self, name: str) -> Iterator[Columns]:
        column = self.columns[name]
        for chunk in [column] if isinstance(column, np.ndarray) else column.chunks:
            yield {name: chunk}

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickled Arrow slice would carry the whole array that it was cut from.
        columns = {
            name: column
            if isinstance(column, np.ndarray)
            else pa.chunked_array([pa.concat_arrays([chunk]) for chunk in column.chunks], column.type)
            for name, column in self.columns.items()
        }
        return Slice, (self.start, self.rows, columns, self.problems)


def convert_columns(named: Iterable[tuple[object, Any]]) -> tuple[Columns, dict[str, str]]:
    """Columns of NumPy, pandas or Arrow as a Slice holds them, and why some cannot be read."""
    columns: Columns = {}
    problems = {}
    for key, column in named:
        name = str(key)
        if name in columns:
            problems[name] = f"The data have more than one column named {name!r}. Rename one."
        try:
            columns[name] = _converted(column)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            columns[name] = pa.chunked_array([], UNREADABLE)
            problems[name] = f"Column {name!r} is not all numbers or all text ({error}). Convert it to one."
    return columns, problems


def _converted(column: Any) -> Values:
    if isinstance(column, pa.ChunkedArray):
        # A slice of a view type keeps the text of every row alive.
        return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
    if column.ndim != 1:
        raise TypeError("it is nested")
    if isinstance(column.dtype, np.dtype):
        values = from_numpy(np.asanyarray(column))
    else:
        values = pa.array(column, from_pandas=True)
    if isinstance(values, np.ndarray):
        type_of(values)  # refuses a long double
    return pa.chunked_array([values]) if isinstance(values, pa.Array) else values


def open_pandas(frame: Any, filter_text: str | None) -> Source:
    return _open(frame.items(), len(frame), frozenset(), filter_text)


def open_arrow(table: pa.Table, filter_text: str | None) -> Source:
    named = zip(table.column_names, table.columns, strict=True)
    return _open(named, table.num_rows, pandas_index(table.schema), filter_text)


def _open(named: Iterable[tuple[object, Any]], rows: int, index: frozenset[str], text: str | None) -> Source:
    columns, problems = convert_columns(named)
    types = {name: type_of(column) for name, column in columns.items()}
    filter_ = parse_filter(text, types)
    pieces = [
        Slice(
            start, min(CUT_ROWS, rows - start), {n: c[start : start + CUT_ROWS] for n, c in columns.items()}
        )
        for start in range(0, rows, CUT_ROWS)
    ]
    blocks = [Block((piece,), filter_) for piece in pieces]
    source = Source(types, blocks, [piece.rows for piece in pieces], rows, problems, index)
    source.require(filter_.columns if filter_ else ())
    return source
