"""Plan the reading of a Zarr group as a table."""

import json
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from statistics import median_high
from typing import Any

import pyarrow as pa
import zarr

from subfit_io.columns import UNREADABLE
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.formats.base import Locations, Options, assemble
from subfit_io.formats.zarr.array import Column, Rows, Store, chunk_grid
from subfit_io.formats.zarr.chunks import Chunks
from subfit_io.formats.zarr.encoding import decoded_type, holds_times
from subfit_io.names import natural
from subfit_io.source import CUT_ROWS, Source
from subfit_io.storage.failures import is_absent, reporting
from subfit_io.storage.files import below, for_each, through_fsspec
from subfit_io.storage.location import is_url, is_web, join

_LARGEST_WHOLE_SHARD = 4 * CUT_ROWS
_WIDEST_NAMED = 100_000  # a longer coordinate labels rows, and is not read to look for a column's name
_PLAIN = "Store it as plain numbers or text"


def read(locations: Locations, options: Options) -> Source:
    (location,) = locations
    with reporting(location):
        arrays, reasons = _arrays(location)
        coordinates = {name for name, array in arrays.items() if _dimensions(array) == (name,)}
        if arrays.keys() <= coordinates:
            raise DataError(f"{location} holds no 1-D or 2-D arrays. Give the path of the group that does.")
        dimension, rows = _row_dimension(arrays, coordinates, options.named)
        columns, types = {}, dict.fromkeys(reasons, UNREADABLE)
        for name, array in arrays.items():
            dimensions = _dimensions(array)
            if dimension and dimensions and dimension not in dimensions:
                continue  # it describes something other than rows
            axis = dimensions.index(dimension) if dimension and dimensions else 0
            type_, problem = _type(array, axis, rows)
            for number, column in enumerate(_names(name, axis, arrays)):
                if column in columns or problem:
                    reasons[column] = problem or "shares its name with another. Rename one"
                columns[column] = Column(name, number if array.ndim == 2 else None, axis)
                types[column] = type_
    store = Store(location, time.time_ns(), columns, fills=options.absent_chunks == "fill")
    table = Source(
        types,
        rows=rows,
        problems={name: f"Column {name!r} of {location} {why}." for name, why in reasons.items()},
        index=frozenset(coordinates),
        whole_blocks=True,
        files=[(0, location)],
        inventory=Chunks(store=store, arrays=arrays),
    )
    step = _block_rows(
        [(arrays[c.array], c.row_axis) for c in columns.values() if c.array not in coordinates]
    )
    blocks = [(Rows(start, min(step, rows - start), store),) for start in range(0, rows, step)]
    return assemble(table, blocks, parse_filter(options.filter, table))


def _arrays(location: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The 1-D and 2-D arrays, and why zarr cannot open others. Consolidated metadata may be stale."""
    try:
        group = zarr.open_group(location, mode="r", use_consolidated=False)
    except (zarr.errors.ContainsArrayError, zarr.errors.GroupNotFoundError) as error:
        raise DataError(f"{location} is not a Zarr group. Give the group that holds the arrays.") from error

    def member(name: str) -> Any:
        try:
            return group.get(name)
        except (ValueError, TypeError) as error:
            return f"cannot be opened by zarr ({error}). {_PLAIN}"

    names = sorted(_members(location, group.metadata.zarr_format), key=natural)
    found = dict(zip(names, for_each(member, names, remote=is_url(location)), strict=True))
    arrays = {name: each for name, each in found.items() if getattr(each, "ndim", 0) in (1, 2)}
    return arrays, {name: each for name, each in found.items() if isinstance(each, str)}


def _members(location: str, version: int) -> set[str]:
    system, path = through_fsspec(location)
    if not is_web(location):
        return {
            below(path, e["name"]).strip("/") for e in system.ls(path, detail=True) if e["type"] != "file"
        } - {""}
    try:
        content = json.loads(system.cat_file(join(path, ".zmetadata" if version == 2 else "zarr.json")))
    except FileNotFoundError as error:
        if not is_absent(error):
            raise
        content = {}
    listed = content if version == 2 else content.get("consolidated_metadata")
    if not listed:
        raise DataError(f"The web cannot list {location}. Run zarr.consolidate_metadata on the store.")
    return {key.partition("/")[0] for key in listed["metadata"] if not key.startswith(".")}


def _dimensions(array: Any) -> tuple[str | None, ...]:
    return tuple(getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS", ()))


def _row_dimension(
    arrays: Mapping[str, Any], coordinates: Collection[str], named: Collection[str]
) -> tuple[str | None, int]:
    """The name and length of the dimension that has most of the named columns; of several, the longest."""

    def choices(name: str) -> Iterator[tuple[tuple[str | None, int], int]]:
        array = arrays[name]
        for axis, dimension in enumerate(_dimensions(array) or [None]):  # unnamed rows come first
            narrow = array.ndim == 1 or array.shape[1 - axis] <= _WIDEST_NAMED
            columns = _names(name, axis, arrays) if narrow else []
            yield (dimension, array.shape[axis]), len(set(columns).intersection(named))

    votes = Counter[tuple[str | None, int]]()
    for name in arrays:
        if name not in coordinates:
            votes.update(dict(choices(name)))
    return max(votes, key=lambda pair: (votes[pair], pair[1]))


def _names(name: str, axis: int, arrays: Mapping[str, Any]) -> list[str]:
    array = arrays[name]
    if array.ndim == 1:
        return [name]
    width = array.shape[1 - axis]
    names = array.attrs.get("columns")
    across = _dimensions(array)[1 - axis] if _dimensions(array) else None
    if names is None and across and across in arrays and arrays[across].dtype.kind in "OSTU":
        names = arrays[across][:].tolist()
    if not _fits(names, width):
        return [f"{name}_{number}" for number in range(width)]
    return [each.decode() if isinstance(each, bytes) else str(each) for each in names]


def _fits(names: object, width: int) -> bool:
    return isinstance(names, list | tuple) and len(names) == width


def _type(array: Any, axis: int, rows: int) -> tuple[pa.DataType, str | None]:
    """The type of an array's columns, and why they cannot be read, if so."""
    if holds_times(array):
        return UNREADABLE, "holds encoded times. Store what you need, such as the hour, as plain numbers"
    if array.dtype.kind not in "biufSTUM" or "_Unsigned" in array.attrs:
        return UNREADABLE, f"has a type that cannot be read. {_PLAIN}"
    try:
        type_ = decoded_type(array)
    except (TypeError, ValueError, pa.ArrowException):
        return UNREADABLE, f"has an encoding that cannot be read. {_PLAIN}"
    if array.shape[axis] != rows:
        return type_, f"has {array.shape[axis]:,} rows where the others have {rows:,}. Leave it out"
    if (
        array.ndim == 2
        and "columns" in array.attrs
        and not _fits(array.attrs["columns"], array.shape[1 - axis])
    ):
        return type_, f"is one of {array.shape[1 - axis]}. Its array's `columns` must list as many names"
    return type_, None


def _block_rows(columns: Sequence[tuple[Any, int]]) -> int:
    """A whole number of the typical column's chunks, or of its shards unless they are huge."""
    shard, chunk = median_high((chunk_grid(array)[axis], array.chunks[axis]) for array, axis in columns)
    unit: int = shard if shard <= _LARGEST_WHOLE_SHARD else chunk
    return max(1, round(CUT_ROWS / unit)) * unit
