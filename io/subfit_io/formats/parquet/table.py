"""Plan the reading of many Parquet files as one table."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from subfit_io.columns import common_type, kind_of, plain
from subfit_io.declared import Categorical, common_categorical, pandas_index, text_columns, time_zones
from subfit_io.filter.syntax import parse_filter
from subfit_io.filter.tree import Filter
from subfit_io.formats.base import Options, assemble
from subfit_io.formats.parquet.file import RowGroups, cut
from subfit_io.formats.parquet.footer import Footer, read_footer
from subfit_io.formats.parquet.partitions import (
    Partition,
    are_times,
    constant_column,
    partition_type,
    partition_values,
)
from subfit_io.inventory import Inventory
from subfit_io.source import Source
from subfit_io.storage.files import Stamp, for_each
from subfit_io.storage.location import is_url
from subfit_io.types import Label


@dataclass(frozen=True, eq=False)
class _Shape:
    """The columns of a file. Files that agree on them share one."""

    types: Mapping[str, pa.DataType]
    problems: Mapping[str, str]
    categorical: Mapping[str, Categorical]
    index: frozenset[str]
    from_folders: frozenset[str]
    zones: Mapping[str, str | None]


@dataclass(frozen=True, eq=False)
class _File:
    location: str
    stamp: Stamp
    shape: _Shape
    constants: Mapping[str, Label | None]
    """Partition keys with one value here: by the folders or, if the file stores them, by its statistics."""
    groups: Sequence[int]
    start: int


def read_files(partitions: Mapping[str, Partition], doubts: Mapping[str, str], options: Options) -> Source:
    """These files as one table, in this order. `doubts` says why some keys cannot be trusted."""
    keys = dict.fromkeys(key for partition in partitions.values() for key in partition)
    texts = {key: [partition.get(key) for partition in partitions.values()] for key in keys}
    text = {*options.text, *(text_columns(read_footer(next(iter(partitions))).schema) if keys else ())}
    key_types = {key: pa.string() if key in text else partition_type(texts[key]) for key in keys}
    files = _survey(partitions, key_types, pruning=options.filter is not None)
    # A writer with no rows to go by often guesses the types, so an empty file has no say.
    files = [file for file in files if any(file.groups)] or files
    shapes = _shapes(files)
    names = list(dict.fromkeys(name for shape in shapes for name in shape.types))
    unclear = {key: why for key, why in doubts.items() if any(key in s.from_folders for s in shapes)}
    whole = Source(
        {},
        rows=files[-1].start + sum(files[-1].groups),
        index=frozenset().union(*(shape.index for shape in shapes)),
        files=[(file.start, file.location) for file in files],
        times={
            k: files[0].shape.zones.get(k)
            for k in keys
            if all(k in s.from_folders for s in shapes) and are_times(texts[k])
        },
    )
    table, casts = _unify(whole, names, files)
    if (filter_ := parse_filter(options.filter, table)) and options.prune:
        files = _prune(
            files, filter_, set(filter_.columns).difference(table.problems, unclear, filter_.ranked)
        )
        if files:
            table, casts = _unify(whole, names, files)
            filter_ = parse_filter(options.filter, table)  # the pruned files may have hidden a column's type
    inventory = Inventory({file.location: file.stamp for file in files})
    table = replace(table, problems={**table.problems, **unclear}, inventory=inventory)
    return assemble(table, cut([(_whole(file), file.groups) for file in files]), filter_, casts)


def _survey(
    partitions: Mapping[str, Partition], key_types: Mapping[str, pa.DataType], *, pruning: bool
) -> list[_File]:
    """Read every footer."""
    files: list[_File] = []
    shapes: dict[tuple[object, ...], _Shape] = {}
    start = 0
    footers = for_each(
        lambda location: read_footer(location, partitions[location] if pruning else ()),
        partitions,
        remote=any(map(is_url, partitions)),
    )
    for (location, partition), footer in zip(partitions.items(), footers, strict=True):
        identity = (footer.schema.serialize().to_pybytes(), *partition, *footer.categorical.items())
        if identity not in shapes:
            shapes[identity] = _shape(location, footer, {key: key_types[key] for key in partition})
        shape = shapes[identity]
        values = partition_values({key: partition[key] for key in shape.from_folders}, key_types)
        files.append(
            _File(location, footer.stamp, shape, {**values, **footer.constants}, footer.groups, start)
        )
        start += sum(footer.groups)
    return files


def _shape(location: str, footer: Footer, key_types: Mapping[str, pa.DataType]) -> _Shape:
    schema = footer.schema
    stored = {field.name: plain(field.type) for field in schema}
    from_folders = {key: type_ for key, type_ in key_types.items() if key not in stored}
    repeated = {
        name: f"{location} has more than one column named {name!r}. Rename one."
        for name, count in Counter(schema.names).items()
        if count > 1
    }
    problems = {**footer.problems, **repeated}
    return _Shape(
        stored | from_folders,
        problems,
        footer.categorical,
        pandas_index(schema),
        frozenset(from_folders),
        time_zones(schema),
    )


def _shapes(files: Iterable[_File]) -> dict[_Shape, str]:
    """Each distinct shape, with the first file that has it."""
    first: dict[_Shape, str] = {}
    for file in files:
        first.setdefault(file.shape, file.location)
    return first


def _unify(
    table: Source, names: Sequence[str], files: Sequence[_File]
) -> tuple[Source, dict[str, pa.DataType]]:
    """The table with the columns as these files have them, and the types of those that need a cast."""
    shapes = _shapes(files)
    types, problems, categorical, casts = {}, {}, {}, {}
    for name in names:
        found: dict[str, tuple[pa.DataType, str]] = {}
        for shape, location in shapes.items():
            if name in shape.types:
                found.setdefault(str(shape.types[name]), (shape.types[name], location))
            else:
                problems[name] = (
                    f"Column {name!r} is absent from {location}. Leave out the column or the file."
                )
            if name in shape.problems:
                problems[name] = shape.problems[name]
        common = common_type(type_ for type_, _ in found.values())
        if common is None:
            first, *others = (each for each in found.values() if not pa.types.is_null(each[0]))
            other = next((each for each in others if common_type([first[0], each[0]]) is None), others[-1])
            problems[name] = (
                f"Column {name!r} is {first[0]} in {first[1]} but {other[0]} in {other[1]}. "
                "Write it with one type in every file."
            )
            common = pa.null()
        types[name] = common
        if len(found) > 1 or any(name in shape.from_folders for shape in shapes):
            casts[name] = common
        valued = (shape for shape in shapes if shape.types.get(name) != pa.null())
        declared = common_categorical(shape.categorical.get(name) for shape in valued)
        if declared and kind_of(common) != "other":
            categorical[name] = declared
    return replace(table, types=types, problems=problems, categorical=categorical), casts


def _prune(files: Sequence[_File], filter_: Filter, trusted: Collection[str]) -> list[_File]:
    """The files whose partition keys do not rule out every row."""
    verdicts: dict[tuple[tuple[str, Label | None], ...], bool] = {}

    def may_match(file: _File) -> bool:
        known = tuple((key, file.constants[key]) for key in trusted if key in file.constants)
        if known not in verdicts:
            verdicts[known] = bool(filter_.keeps({key: constant_column(v, 1) for key, v in known}, 1)[0])
        return verdicts[known]

    return [file for file in files if may_match(file)]


def _whole(file: _File) -> RowGroups:
    partition = {key: file.constants[key] for key in file.shape.from_folders}
    groups = range(len(file.groups))
    return RowGroups(file.start, sum(file.groups), file.location, file.stamp, groups, file.start, partition)
