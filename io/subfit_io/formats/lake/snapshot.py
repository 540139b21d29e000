"""One version of a table: its files, seen through the table's own schema and without their deleted rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit_io.columns import arrow, common_type, kind_of, plain, take, type_of
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.filter.tree import Filter
from subfit_io.formats.base import Options, assemble
from subfit_io.formats.parquet.file import RowGroups, cut
from subfit_io.formats.parquet.footer import Footer, read_footer
from subfit_io.inventory import Inventory
from subfit_io.source import Columns, Source, aligned
from subfit_io.storage.files import for_each
from subfit_io.storage.location import is_url


@dataclass(frozen=True)
class Column:
    name: str
    type: pa.DataType
    stored_as: Sequence[str]
    """The names that it may have in a file, unless both it and the file's columns have ids."""
    id: int | None = None
    default: object = None
    """Its value in files that were written before it was added."""


@dataclass(frozen=True)
class DataFile:
    location: str
    partition: Mapping[str, object] = field(default_factory=dict)
    """The columns that have one value in this file, by the log."""
    deleted: NDArray[np.uint8] | None = None
    """A bit for each row, as `np.packbits` gives them. Rows past its end are current."""


@dataclass(frozen=True, eq=False)
class _Current(RowGroups):
    """Its start and rows count only the current rows."""

    file: DataFile
    columns: Mapping[str, Column]
    stored: Mapping[str, str]
    """The name in the file of each column that is read from it."""
    offsets: Sequence[int]
    """Where each row group starts among the stored rows, and where the last ends."""

    def constant(self, name: str, rows: int) -> pa.Array:
        column = self.columns[name]
        return pa.repeat(pa.scalar(self.file.partition.get(name, column.default), column.type), rows)

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        first, end = self.offsets[self.groups.start], self.offsets[self.groups.stop]
        whole = RowGroups(0, end - first, self.location, self.stamp, self.groups, 0, {})
        stored = {name: self.stored[name] for name in columns if name in self.stored}
        constants = {
            name: self.constant(name, min(rows, whole.rows)) for name in columns if name not in stored
        }
        runs = whole.read(list(stored.values()), rows) if stored else aligned([], whole.rows, rows)
        for length, found in runs:
            values = {name: self._widened(name, found[source]) for name, source in stored.items()}
            values |= {name: column[:length] for name, column in constants.items()}
            if self.file.deleted is None:
                yield length, values
            elif len(kept := np.flatnonzero(~_bits(self.file.deleted, first, first + length))):
                yield len(kept), {name: take(column, kept) for name, column in values.items()}
            first += length

    def _widened(self, name: str, values: pa.Array) -> pa.Array:
        type_ = self.columns[name].type
        return values if type_of(values) == type_ else arrow(values, type_)


def read_snapshot(
    version: str, columns: Sequence[Column], files: Sequence[DataFile], options: Options
) -> Source:
    """`version` names the format and the snapshot, for the result."""
    by_name = {column.name: replace(column, type=plain(column.type)) for column in columns}
    locations = [file.location for file in files]
    footers = for_each(read_footer, locations, remote=any(map(is_url, locations)))
    pieces: list[tuple[_Current, list[int]]] = []
    problems: dict[str, str] = {}
    start = 0
    for file, footer in zip(files, footers, strict=True):
        stored = _match(file, footer, by_name, problems)
        offsets = list(accumulate(footer.groups, initial=0))
        sizes = [b - a - int(_bits(file.deleted, a, b).sum()) for a, b in pairwise(offsets)]
        whole = (start, sum(sizes), file.location, footer.stamp, range(len(sizes)), start)
        pieces.append((_Current(*whole, {}, file, by_name, stored, offsets), sizes))
        start += sum(sizes)
    if not start:
        raise DataError(f"The table has no rows in {version}. Check the path, or the step that wrote it.")
    table = Source(
        {name: column.type for name, column in by_name.items()},
        rows=start,
        problems=problems,
        files=[(piece.start, piece.location) for piece, _ in pieces],
    )
    if (filter_ := parse_filter(options.filter, table)) and options.prune:
        pieces = [(piece, sizes) for piece, sizes in pieces if _may_match(piece, filter_)]
    inventory = Inventory({piece.location: piece.stamp for piece, _ in pieces}, version)
    return assemble(replace(table, inventory=inventory), cut(pieces), filter_)


def _match(
    file: DataFile, footer: Footer, columns: Mapping[str, Column], problems: dict[str, str]
) -> dict[str, str]:
    """Each column's name in the file. One that cannot be read from it is added to `problems`."""
    ids = {
        int(n): each.name for each in footer.schema if (n := (each.metadata or {}).get(b"PARQUET:field_id"))
    }
    folded = {name.casefold(): name for name in footer.schema.names} | {n: n for n in footer.schema.names}
    stored = {}
    for name, column in columns.items():
        if ids and column.id is not None:
            found = ids.get(column.id)
        else:
            found = next(
                filter(None, (folded.get(n) or folded.get(n.casefold()) for n in column.stored_as)), None
            )
        if found is not None and name not in file.partition:
            stored[name], type_ = found, footer.schema.field(found).type
            if kind_of(type_) != kind_of(column.type) and common_type([type_, column.type]) is None:
                problems[name] = (
                    f"Column {name!r} is {column.type} in the table, but {type_} in {file.location}. Rewrite "
                    "the table's files, or leave out the column."
                )
    return stored


def _bits(packed: NDArray[np.uint8] | None, start: int, stop: int) -> NDArray[np.bool_]:
    flags = np.zeros(0 if packed is None else stop - start, np.bool_)
    if packed is not None:
        held = np.unpackbits(packed[start // 8 : stop // 8 + 1])[start % 8 :][: stop - start]
        flags[: len(held)] = held
    return flags


def _may_match(piece: _Current, filter_: Filter) -> bool:
    known = {name: piece.constant(name, 1) for name in filter_.columns if name in piece.file.partition}
    return bool(filter_.keeps(known, 1)[0])
