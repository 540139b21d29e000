"""Plan the reading of a Zarr group as a table."""

import math
import time
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from statistics import median_high
from typing import Any

import numpy as np
import pyarrow as pa
import zarr

from subfit_io.columns import UNREADABLE, type_of
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.formats.zarr.array import Column, Encoding, Rows, Store, chunk_grid
from subfit_io.names import natural
from subfit_io.source import CUT_ROWS, Block, Notice, Source
from subfit_io.storage.files import list_files, reporting

_LARGEST_WHOLE_SHARD = 4 * CUT_ROWS


def open_zarr(location: str, filter_text: str | None) -> Source:
    opened = time.time_ns()
    with reporting(location):
        arrays = _arrays(location)
        coordinates = {name for name, array in arrays.items() if _dimensions(array) == (name,)}
        data = [array for name, array in arrays.items() if name not in coordinates]
        if not data:
            raise DataError(f"{location} holds no 1-D or 2-D arrays. Give the path of the group that does.")
        dimension, rows = _row_dimension(data)
        columns, types, problems = {}, {}, {}
        for name, array in arrays.items():
            dimensions = _dimensions(array)
            if dimension and dimensions and dimension not in dimensions:
                continue  # it describes something other than rows
            axis = dimensions.index(dimension) if dimension and dimensions else 0
            type_, problem = _type(array, axis, rows)
            for number, column in enumerate(_names(name, array, axis, arrays)):
                if column in columns or problem:
                    why = problem or "shares its name with another. Rename one"
                    problems[column] = f"Column {column!r} of {location} {why}."
                columns[column] = Column(name, number if array.ndim == 2 else None, axis)
                types[column] = type_
    filter_ = parse_filter(filter_text, types)
    store = Store(location, opened, columns)
    step = _block_rows(
        [(arrays[c.array], c.row_axis) for c in columns.values() if c.array not in coordinates]
    )
    pieces = [Rows(start, min(step, rows - start), store) for start in range(0, rows, step)]
    source = Source(
        types,
        [Block((piece,), filter_) for piece in pieces],
        [piece.rows for piece in pieces],
        rows,
        problems,
        index=frozenset(coordinates),
        files=[(0, location)],
        notices=partial(_absent_chunks, store, arrays, filter_.columns if filter_ else ()),
    )
    source.require(filter_.columns if filter_ else ())
    return source


def _arrays(location: str) -> dict[str, Any]:
    # Consolidated metadata goes stale when an array grows, so it is used only where nothing can be listed.
    web = location.startswith("http")
    try:
        group = zarr.open_group(location, mode="r", use_consolidated=web)
    except (zarr.errors.ContainsArrayError, zarr.errors.GroupNotFoundError) as error:
        raise DataError(f"{location} is not a Zarr group. Give the group that holds the arrays.") from error
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):  # of stray files
        found = {name: array for name, array in group.arrays() if array.ndim in (1, 2)}
    return {name: found[name] for name in sorted(found, key=natural)}


def _dimensions(array: Any) -> tuple[str | None, ...]:
    return tuple(getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def _row_dimension(arrays: Sequence[Any]) -> tuple[str | None, int]:
    """The name and length of the dimension that most arrays have; of several, the longest."""
    votes = Counter(
        pair
        for array in arrays
        for pair in zip(_dimensions(array) or [None], array.shape, strict=False)  # unnamed rows come first
    )
    return max(votes, key=lambda pair: (votes[pair], pair[1]))


def _names(name: str, array: Any, axis: int, arrays: Mapping[str, Any]) -> list[str]:
    if array.ndim == 1:
        return [name]
    width = array.shape[1 - axis]
    names = array.attrs.get("columns")
    across = _dimensions(array)[1 - axis] if _dimensions(array) else None
    if names is None and across and across in arrays and arrays[across].dtype.kind in "OSTU":
        names = arrays[across][:].tolist()
    if names is None:
        return [f"{name}_{number}" for number in range(width)]
    if not isinstance(names, list | tuple) or len(names) != width:
        raise DataError(f"Zarr array {name!r} has {width} columns. Its `columns` must list as many names.")
    return [each.decode() if isinstance(each, bytes) else str(each) for each in names]


def _type(array: Any, axis: int, rows: int) -> tuple[pa.DataType, str | None]:
    """The type of an array's columns, and why they cannot be read, if so."""
    if " since " in str(array.attrs.get("units")):
        return UNREADABLE, "holds encoded times. Store what you need, such as the hour, as plain numbers"
    if array.dtype.kind not in "biufSTUM" or "_Unsigned" in array.attrs:
        return UNREADABLE, "has a type that cannot be read. Store it as plain numbers or text"
    try:
        type_ = type_of(Encoding.of(array).decode(np.zeros(0, array.dtype)))
    except (TypeError, ValueError, pa.ArrowException):
        return UNREADABLE, "has an encoding that cannot be read. Store it as plain numbers or text"
    if array.shape[axis] != rows:
        return type_, f"has {array.shape[axis]:,} rows where the others have {rows:,}. Leave it out"
    return type_, None


def _block_rows(columns: Sequence[tuple[Any, int]]) -> int:
    """A whole number of the typical column's chunks, or of its shards unless they are huge."""
    shard, chunk = median_high((chunk_grid(array)[axis], array.chunks[axis]) for array, axis in columns)
    unit: int = shard if shard <= _LARGEST_WHOLE_SHARD else chunk
    return max(1, round(CUT_ROWS / unit)) * unit


def _absent_chunks(
    store: Store, arrays: Mapping[str, Any], filtered: Sequence[str], columns: Sequence[str]
) -> list[Notice]:
    if store.location.startswith("http"):
        return []
    counts = []
    for name in dict.fromkeys(store.columns[column].array for column in [*columns, *filtered]):
        array = arrays[name]
        grid = [range(math.ceil(n / size)) for n, size in zip(array.shape, chunk_grid(array), strict=True)]
        with reporting(store.location):
            present = list_files(f"{store.location.rstrip('/')}/{name}")
        absent = sum(array.metadata.encode_chunk_key(chunk) not in present for chunk in product(*grid))
        if absent:
            counts.append(
                f"{absent:,} of {math.prod(map(len, grid)):,} in {name!r} (read as {array.fill_value})"
            )
    message = (
        f"Some Zarr chunks are absent: {', '.join(counts)}. That is right if they held only the fill value, "
        "and wrong if the store was copied in part."
    )
    return [("absent_chunks", message)] if counts else []
