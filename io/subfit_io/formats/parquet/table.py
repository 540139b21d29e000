"""Plan the reading of many Parquet files as one table."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, groupby

import pyarrow as pa

from subfit_io.columns import Label, common_type, kind_of, plain
from subfit_io.filter.syntax import parse_filter
from subfit_io.filter.tree import Filter
from subfit_io.formats.parquet.discovery import (
    Partition,
    constant_column,
    find_files,
    partition_type,
    partition_values,
)
from subfit_io.formats.parquet.file import RowGroups, read_footer
from subfit_io.source import Block, Source, grouped
from subfit_io.storage.files import Stamp
from subfit_io.storage.location import is_url

_PARALLEL_REQUESTS = 32


@dataclass(frozen=True, eq=False)
class _Shape:
    """The columns of a file. Files that agree on them share one."""

    types: Mapping[str, pa.DataType]
    repeated: frozenset[str]
    index: frozenset[str]
    from_folders: frozenset[str]


@dataclass(frozen=True, eq=False)
class _File:
    location: str
    stamp: Stamp
    shape: _Shape
    partition: Mapping[str, Label | None]
    groups: Sequence[int]
    start: int


def open_parquet(locations: Sequence[str], filter_text: str | None) -> Source:
    partitions, doubts = find_files(locations)
    files, key_types = _survey(locations, partitions)
    # A writer with no rows to go by often guesses the types, so an empty file has no say.
    files = [file for file in files if any(file.groups)] or files
    names = list(dict.fromkeys(name for shape in _shapes(files) for name in shape.types))
    types, problems, casts = _unify(names, files)
    # A column that the files also hold is read from them, but its folders must not prune.
    unclear = {key: why for key, why in doubts.items() if any(key in s.from_folders for s in _shapes(files))}
    filter_ = parse_filter(filter_text, types)
    kept = files
    if filter_:
        keys = [key for key, type_ in key_types.items() if kind_of(type_) == kind_of(types.get(key, type_))]
        trusted = set(filter_.columns) - problems.keys() - doubts.keys()
        kept = _prune(files, filter_, [key for key in keys if key in trusted])
        types, problems, casts = _unify(names, kept or files)
        filter_ = parse_filter(filter_text, types)  # the pruned files may have hidden a column's type
    blocks = [Block(pieces, filter_, casts) for pieces in _cut(kept)]
    source = Source(
        types,
        blocks,
        sizes=[sum(piece.rows for piece in block.pieces) for block in blocks],
        rows=files[-1].start + sum(files[-1].groups),
        problems=problems | unclear,
        index=frozenset().union(*(shape.index for shape in _shapes(files))),
        files=[(file.start, file.location) for file in files],
    )
    source.require(filter_.columns if filter_ else ())
    return source


def _survey(
    locations: Sequence[str], partitions: Mapping[str, Partition]
) -> tuple[list[_File], dict[str, pa.DataType]]:
    """Read every footer. Also gives the type of each partition key."""
    keys = dict.fromkeys(key for partition in partitions.values() for key in partition)
    key_types = {key: partition_type(partition.get(key) for partition in partitions.values()) for key in keys}
    files: list[_File] = []
    shapes: dict[tuple[object, ...], _Shape] = {}
    start = 0
    pool = ThreadPoolExecutor(_PARALLEL_REQUESTS)
    try:
        footers = (pool.map if any(map(is_url, locations)) else map)(read_footer, partitions)
        for (location, partition), footer in zip(partitions.items(), footers, strict=True):
            identity = (footer.schema.serialize().to_pybytes(), *partition)
            if identity not in shapes:
                shapes[identity] = _shape(footer.schema, {key: key_types[key] for key in partition})
            values = partition_values(partition, key_types)
            files.append(_File(location, footer.stamp, shapes[identity], values, footer.groups, start))
            start += sum(footer.groups)
    finally:
        pool.shutdown(cancel_futures=True)
    return files, key_types


def _shape(schema: pa.Schema, key_types: Mapping[str, pa.DataType]) -> _Shape:
    stored = {field.name: plain(field.type) for field in schema}
    from_folders = {key: type_ for key, type_ in key_types.items() if key not in stored}
    repeated = frozenset(name for name, count in Counter(schema.names).items() if count > 1)
    return _Shape(stored | from_folders, repeated, pandas_index(schema), frozenset(from_folders))


def pandas_index(schema: pa.Schema) -> frozenset[str]:
    """The columns in which pandas or Dask stored an index, even if a later tool dropped their note of it."""
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    unnamed = ("__index_level_", "__null_dask_index__")
    return frozenset(name for name in schema.names if name in noted or name.startswith(unnamed))


def _shapes(files: Iterable[_File]) -> dict[_Shape, str]:
    """Each distinct shape, with the first file that has it."""
    first: dict[_Shape, str] = {}
    for file in files:
        first.setdefault(file.shape, file.location)
    return first


def _unify(
    names: Sequence[str], files: Sequence[_File]
) -> tuple[dict[str, pa.DataType], dict[str, str], dict[str, pa.DataType]]:
    """Each column's type; why some cannot be used; and the types of those that need a cast."""
    shapes = _shapes(files)
    types, problems, casts = {}, {}, {}
    for name in names:
        found: dict[pa.DataType, str] = {}
        for shape, location in shapes.items():
            if name in shape.types:
                found.setdefault(shape.types[name], location)
            else:
                problems[name] = (
                    f"Column {name!r} is absent from {location}. Leave out the column or the file."
                )
            if name in shape.repeated:
                problems[name] = f"{location} has more than one column named {name!r}. Rename one."
        common = common_type(found)
        if common is None:
            first, *others = (type_ for type_ in found if not pa.types.is_null(type_))
            other = next((type_ for type_ in others if common_type([first, type_]) is None), others[-1])
            problems[name] = (
                f"Column {name!r} is {first} in {found[first]} but {other} in {found[other]}. "
                "Write it with one type in every file."
            )
            common = pa.null()
        types[name] = common
        if len(found) > 1 or any(name in shape.from_folders for shape in shapes):
            casts[name] = common
    return types, problems, casts


def _prune(files: Sequence[_File], filter_: Filter, keys: Sequence[str]) -> list[_File]:
    """The files whose folders do not rule out every row."""
    verdicts: dict[tuple[tuple[str, Label | None], ...], bool] = {}

    def may_match(file: _File) -> bool:
        known = tuple((key, file.partition[key]) for key in keys if key in file.partition)
        if known not in verdicts:
            verdicts[known] = bool(filter_.keeps({key: constant_column(v, 1) for key, v in known}, 1)[0])
        return verdicts[known]

    return [file for file in files if may_match(file)]


def _cut(files: Sequence[_File]) -> list[tuple[RowGroups, ...]]:
    """The pieces of each block: one for each file that it touches."""
    groups = [(file, number) for file in files for number in range(len(file.groups))]
    offsets = {file: [0, *accumulate(file.groups)] for file in files}

    def piece(file: _File, numbers: Sequence[int]) -> RowGroups:
        run = range(numbers[0], numbers[-1] + 1)
        first, end = offsets[file][run.start], offsets[file][run.stop]
        partition = {key: file.partition[key] for key in file.shape.from_folders}
        return RowGroups(
            file.start + first, end - first, file.location, file.stamp, run, file.start, partition
        )

    return [
        tuple(
            piece(file, [number for _, number in run])
            for file, run in groupby((groups[i] for i in block), key=lambda group: group[0])
        )
        for block in grouped(file.groups[number] for file, number in groups)
    ]
