"""The user's own Dask array or DataFrame. Each chunk becomes a block where it is computed."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
from dask.delayed import delayed
from dask.local import get_sync
from dask.task_spec import List, Task, TaskRef

from subfit_io.columns import common_type, type_of
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.filter.tree import Filter
from subfit_io.formats.base import Options
from subfit_io.formats.memory import Slice, convert_columns, pandas_categorical
from subfit_io.source import Block, Columns, Source, grouped

Chunks = Callable[[Collection[str]], Sequence[Any]]
"""The chunks as Delayed objects, with at least these columns."""


def read(collection: Any, options: Options) -> Source:
    is_frame = hasattr(collection, "columns")
    chunks, sizes, example = _of_frame(collection) if is_frame else _of_array(collection)
    columns, problems = convert_columns(example)
    if np.isnan(sizes).any():
        sizes = _lengths(chunks(list(columns)[:1]), options.get or get_sync)
    types = {name: type_of(column) for name, column in columns.items()}
    starts = [0, *accumulate(sizes)]
    categorical = pandas_categorical(collection) if is_frame else {}
    table = Source(types, rows=starts[-1], problems=problems, categorical=categorical, whole_blocks=True)
    filter_ = parse_filter(options.filter, table)
    groups, filtered_on = grouped(sizes), filter_.columns if filter_ else ()

    @cache
    def blocks(names: tuple[str, ...]) -> list[Any]:
        wanted = {name: types[name] for name in (*names, *filtered_on)}
        plan, block, parts = delayed((wanted, filter_), traverse=False), delayed(_block), chunks(wanted)
        return [block(plan, [(starts[i], sizes[i]) for i in run], *(parts[i] for i in run)) for run in groups]

    rows = [sum(sizes[i] for i in run) for run in groups]
    return replace(table, delayed=blocks, sizes=rows, filtered_on=filtered_on)


def _lengths(chunks: Sequence[Any], get: Callable[..., Any]) -> Sequence[int]:
    # The chunks share one graph. Combining them as Delayed objects would copy it once for each.
    name = f"lengths-{uuid4().hex}"
    lengths = {(name, n): Task((name, n), _length, TaskRef(chunk.key)) for n, chunk in enumerate(chunks)}
    return list(
        get({**chunks[0].dask, **lengths, name: Task(name, list, List(*map(TaskRef, lengths)))}, name)
    )


def _length(chunk: Any) -> int:
    return int(chunk.shape[0])  # a sparse array has no len


def _of_frame(frame: Any) -> tuple[Chunks, Sequence[Any], Any]:
    """The chunks, their lengths (NaN if unknown), and made-up columns of the right types."""
    from dask.dataframe.dispatch import meta_nonempty

    # A full optimization would join partitions, and more of them the fewer the columns.
    whole: Sequence[Any] = frame.simplify().to_delayed(optimize_graph=False)

    def chunks(names: Collection[str]) -> Sequence[Any]:
        narrow = frame[[key for key in frame.columns.unique() if str(key) in names]].simplify()
        parts: Sequence[Any] = narrow.to_delayed(optimize_graph=False)
        return parts if len(parts) == len(whole) else whole  # partitions may be cut by their size

    # Only objects need values to show their type, and Dask cannot make them up for every other.
    example = [(name, meta_nonempty(c) if c.dtype == "O" else c) for name, c in frame._meta.items()]
    return chunks, [np.nan] * len(whole), example


def _of_array(array: Any) -> tuple[Chunks, Sequence[int], Any]:
    if array.ndim != (1 if array.dtype.names else 2):
        raise DataError("A Dask array must be 2-D, with a row for each case, or 1-D with named fields.")
    if np.isnan(array.shape[1:]).any():
        raise DataError(
            "The Dask array's number of columns is unknown. Call its compute_chunk_sizes() first."
        )
    if array.ndim == 2:
        array = array.rechunk({1: -1})
    example = _named(np.zeros((1, *array.shape[1:]), array.dtype))
    chunks = array.to_delayed().ravel().tolist()
    return lambda _: chunks, array.chunks[0], example


def _named(chunk: Any) -> Iterable[tuple[object, Any]]:
    if hasattr(chunk, "columns"):
        return list(chunk.items())
    chunk = np.asarray(chunk.todense()) if hasattr(chunk, "todense") else chunk
    if chunk.dtype.names:
        return [(name, chunk[name]) for name in chunk.dtype.names]
    return [(f"X_{number}", column) for number, column in enumerate(chunk.T)]


def _block(
    plan: tuple[Mapping[str, pa.DataType], Filter | None], spans: Sequence[tuple[int, int]], *chunks: Any
) -> Block:
    types, filter_ = plan
    pieces = []
    for (start, rows), chunk in zip(spans, chunks, strict=True):
        if chunk.shape[0] != rows:
            raise DataError(
                "The Dask collection gave other rows when computed again. Persist it, or save it."
            )
        columns, problems = convert_columns(each for each in _named(chunk) if str(each[0]) in types)
        pieces.append(Slice(start, rows, columns, _mismatches(columns, types) | problems))
    return Block(tuple(pieces), filter_, types)


def _mismatches(columns: Columns, declared: Mapping[str, pa.DataType]) -> dict[str, str]:
    """Dask does not check that a chunk has the columns and types that the collection declares."""
    return {
        name: f"Column {name!r} is not {type_} in every chunk, as the Dask collection declares. Use astype."
        for name, type_ in declared.items()
        if name not in columns or common_type([type_, type_of(columns[name])]) is None
    }
