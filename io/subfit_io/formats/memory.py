"""Tables that are already in memory: Arrow, pandas and Polars."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from subfit_io.columns import UNREADABLE, Values, from_numpy, kind_of, strings, type_of
from subfit_io.declared import Categorical, categorical_columns, pandas_index
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.formats.base import Options, assemble
from subfit_io.source import CUT_ROWS, Columns, Piece, Source, aligned

_REFUSALS = (pa.ArrowException, TypeError, ValueError, OverflowError)
"""What Arrow raises for values that it has no type for."""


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


@dataclass(frozen=True)
class _Sparse:
    """A sparse pandas column that stands in for a chunked array, and is made dense only as it is read."""

    array: Any
    type: pa.DataType

    def __getitem__(self, rows: slice) -> "_Sparse":
        return _Sparse(self.array[rows], self.type)

    @property
    def chunks(self) -> list[pa.Array]:
        return [pa.array(self.array.to_dense(), self.type, from_pandas=True)]


def read(data: Any, options: Options) -> Source:
    index: frozenset[str] = frozenset()
    if isinstance(data, pa.Table | pa.RecordBatch):
        data = pa.Table.from_batches([data]) if isinstance(data, pa.RecordBatch) else data
        named, index = zip(data.column_names, data.columns, strict=True), pandas_index(data.schema)
        columns, problems = convert_columns(named)
        categorical = categorical_columns(data.schema)
    elif hasattr(type(data), "iter_columns"):  # Polars: by column, since Arrow refuses some of its types
        columns, problems = convert_columns((series.name, series) for series in data.iter_columns())
        categorical = arrow_categorical(columns)
    else:
        columns, problems = convert_columns(data.items())
        categorical = pandas_categorical(data)
    table = Source({}, rows=len(data), problems=problems, index=index, categorical=categorical)
    return in_slices(table, columns, options)


def in_slices(table: Source, columns: Columns, options: Options) -> Source:
    """Give a table these columns, cut into blocks."""
    rows, table = table.rows, replace(table, types={name: type_of(each) for name, each in columns.items()})
    blocks = [
        (
            Slice(
                start,
                min(CUT_ROWS, rows - start),
                {n: c[start : start + CUT_ROWS] for n, c in columns.items()},
            ),
        )
        for start in range(0, rows, CUT_ROWS)
    ]
    return assemble(table, blocks, parse_filter(options.filter, table))


def arrow_categorical(columns: Columns) -> dict[str, Categorical]:
    fields = [(name, column.type) for name, column in columns.items() if isinstance(column, pa.ChunkedArray)]
    return categorical_columns(pa.schema(fields))


def pandas_categorical(frame: Any) -> dict[str, Categorical]:
    return declared_by(frame.dtypes)


def declared_by(by_name: Mapping[Any, Any]) -> dict[str, Categorical]:
    """The categories among the dtypes of pandas or NumPy."""
    dtypes = ((str(name), dtype, getattr(dtype, "pyarrow_dtype", None)) for name, dtype in by_name.items())
    return {
        name: Categorical(bool(dtype.ordered if arrow is None else True))
        for name, dtype, arrow in dtypes
        if dtype.name == "category" or getattr(arrow, "ordered", False)
    }


def convert_columns(named: Iterable[tuple[object, Any]]) -> tuple[Columns, dict[str, str]]:
    """Columns of NumPy, pandas, Polars or Arrow as a Slice holds them, and why some cannot be read."""
    columns: Columns = {}
    problems = {}
    for key, column in named:
        name = str(key)
        if name in columns:
            problems[name] = f"The data have more than one column named {name!r}. Rename one."
        try:
            columns[name] = _converted(column)
        except _REFUSALS as error:
            columns[name] = pa.chunked_array([], UNREADABLE)
            type_ = str(column.type if isinstance(column, pa.ChunkedArray) else column.dtype)
            fault = "is not all numbers or all text" if type_ == "object" else f"has the type {type_}"
            problems[name] = f"Column {name!r} {fault} ({error}). Convert it to plain numbers or text."
    return columns, problems


def _converted(column: Any) -> Values:
    if isinstance(column, pa.ChunkedArray):
        if pa.types.is_dictionary(column.type) and str(column.type.value_type).startswith(
            "extension<pandas."
        ):
            named = [_as_printed(chunk.indices, chunk.dictionary.to_pandas()) for chunk in column.chunks]
            return pa.chunked_array(named, pa.dictionary(column.type.index_type, pa.string()))
        # A slice of a view type keeps the text of every row alive.
        return column.cast(pa.large_string()) if pa.types.is_string_view(column.type) else column
    if not hasattr(column, "ndim"):  # Polars
        if column.dtype.is_object():
            raise TypeError("Arrow would get only the objects' addresses")
        return _converted(pa.chunked_array(column))
    if column.ndim != 1:
        raise TypeError("it is nested")
    if isinstance(column.dtype, np.dtype):
        values = from_numpy(np.asanyarray(column))
    elif column.dtype.name == "category":
        values = _dictionary(getattr(column, "array", column))
    elif column.dtype.name.startswith("Sparse"):
        held = np.append(column.array.sp_values[:1], column.array[:1].to_dense())
        return _Sparse(column.array, pa.array(column.array.sp_values if held.dtype == "O" else held).type)
    else:
        values = pa.array(column, from_pandas=True)
    if isinstance(values, np.ndarray):
        type_of(values)  # refuses a long double
    return pa.chunked_array([values]) if isinstance(values, pa.Array) else values


def _dictionary(categorical: Any) -> pa.Array:
    with suppress(*_REFUSALS):
        array = pa.array(categorical, from_pandas=True)
        if kind_of(array.type) != "other" or pa.types.is_temporal(array.type.value_type):
            return array
    return _as_printed(pa.array(categorical.codes, mask=categorical.codes < 0), categorical.categories)


def _as_printed(codes: pa.Array, categories: Iterable[object]) -> pa.Array:
    """Categories that are neither numbers nor text, such as intervals, become the text that pandas shows."""
    return pa.DictionaryArray.from_arrays(codes, strings(list(map(str, categories))))


def is_pandas_frame(data: Any) -> bool:
    """A Dask frame has no `to_numpy`. A Series is one row, whose index names the columns."""
    return hasattr(type(data), "iloc") and hasattr(type(data), "to_numpy") and data.ndim == 2


def with_index_of(data: Any, table: pa.Table) -> pa.Table:
    """The table such that `to_pandas` gives it the index of the data, if they are a pandas frame."""
    if not is_pandas_frame(data):
        return table
    import pandas as pd

    index = data.index
    if index.names == [None] and index.equals(pd.RangeIndex(len(index))):
        return table
    # Unnamed levels are stored under names of their own, which no other column has.
    unnamed = pd.DataFrame(index=index.set_names([None] * index.nlevels))
    try:
        levels = pa.Table.from_pandas(unnamed, preserve_index=True)
    except _REFUSALS:
        levels = pa.Table.from_pandas(unnamed.rename(index=str), preserve_index=True)
    note = levels.schema.pandas_metadata | {"column_indexes": []}
    for level, name, column in zip(note["columns"], index.names, levels.columns, strict=True):
        level["name"] = name if name is None or isinstance(name, str | int) else str(name)
        table = table.append_column(level["field_name"], column)
    return table.replace_schema_metadata({**(table.schema.metadata or {}), b"pandas": json.dumps(note)})
