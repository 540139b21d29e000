"""Read one Parquet file: its footer, and runs of its row groups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache

import pyarrow as pa

# The same class as pyarrow.parquet.ParquetReader, without that module's import of the cloud clients.
from pyarrow._parquet import ColumnChunkMetaData, FileMetaData, ParquetReader

from subfit_io.columns import Label, kind_of
from subfit_io.errors import DataError
from subfit_io.formats.parquet.discovery import constant_column
from subfit_io.source import Columns, Piece
from subfit_io.storage.files import Stamp, changed, open_file, reporting, unseen
from subfit_io.storage.location import is_url

# With no buffer Arrow holds each column chunk whole. With a small one, pages bypass it and are not copied.
_LOCAL_BUFFER = 1 << 14
_REMOTE_BUFFER = 1 << 22
_PREFETCH_VALUES = 1 << 24  # a remote piece up to this size is fetched at once, in parallel requests
_CACHED_FOOTERS = 16
_INT96_UNIT = "us"  # in nanoseconds, Spark's timestamps would wrap around after the year 2262


@dataclass(frozen=True)
class Footer:
    """What planning needs to know of a file."""

    stamp: Stamp
    schema: pa.Schema
    groups: list[int]
    """Rows of each row group. Some writers get the file's own total wrong."""


def read_footer(location: str) -> Footer:
    with reporting(location):
        file, stamp = open_file(location)
        with file:
            try:
                layout = _layout(location, stamp, _Unkeyed(file))
            except pa.ArrowInvalid as error:
                if file.read_at(min(4, stamp[0]), 0) == b"PAR1":
                    raise
                raise DataError(
                    f"{location} is not a Parquet file. Convert it to Parquet (a CSV, say, with DuckDB or "
                    "Polars), or leave it out with a glob such as *.parquet."
                ) from error
    metadata = layout.metadata
    return Footer(
        stamp, layout.schema, [metadata.row_group(i).num_rows for i in range(metadata.num_row_groups)]
    )


@dataclass(frozen=True, eq=False)
class _Unkeyed:
    """Carries an open file into a cached function without becoming part of the key."""

    file: pa.NativeFile

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


@dataclass(frozen=True)
class _Layout:
    metadata: FileMetaData
    schema: pa.Schema
    leaves: Mapping[str, list[int]]
    """The stored columns that make up each field: several, if it is nested."""
    text: frozenset[str]


@lru_cache(maxsize=_CACHED_FOOTERS)
def _layout(location: str, stamp: Stamp, opened: _Unkeyed) -> _Layout:
    """A parsed footer, kept because all of a file's tasks need it and it can run to megabytes."""
    reader = ParquetReader()
    reader.open(opened.file, pre_buffer=False, coerce_int96_timestamp_unit=_INT96_UNIT)
    leaves: dict[str, list[int]] = {}
    for number, path in enumerate(reader.column_paths):
        leaves.setdefault(path[0], []).append(number)
    schema = reader.schema_arrow
    text = frozenset(field.name for field in schema if kind_of(field.type) == "text")
    return _Layout(reader.metadata, schema, leaves, text)


def _suits_dictionary(chunk: ColumnChunkMetaData) -> bool:
    """Arrow cannot read delta encodings as one; and text much larger than its codes would make a huge one."""
    small: bool = chunk.total_uncompressed_size < 2 * chunk.num_values + (1 << 16)
    return small and not any(encoding.startswith("DELTA") for encoding in chunk.encodings)


@dataclass(frozen=True, eq=False)
class RowGroups(Piece):
    location: str
    stamp: Stamp
    groups: range
    file_start: int
    partition: Mapping[str, Label | None]
    """The columns that the file's folders give, and the file itself lacks."""

    def where(self, position: int) -> str:
        return f"file {self.location}, row {position - self.file_start}"

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        stored = [name for name in columns if name not in self.partition]
        constants = {
            name: constant_column(self.partition[name], min(rows, self.rows))
            for name in columns
            if name in self.partition
        }
        remaining = self.rows
        with reporting(self.location):
            with self._unchanged() as file:
                for batch in self._decode(file, stored, rows):
                    length = batch.num_rows
                    values = dict(zip(stored, batch.columns, strict=True))
                    values.update((name, column[:length]) for name, column in constants.items())
                    remaining -= length
                    yield length, values
            with self._unchanged():
                if remaining:
                    raise OSError("its pages and its footer disagree on the number of rows")

    @contextmanager
    def _unchanged(self) -> Iterator[pa.NativeFile]:
        try:
            file, stamp = open_file(self.location)
        except FileNotFoundError as error:
            if is_url(self.location) and error.__cause__:
                raise  # the request may merely have failed
            raise unseen(self.location) from error
        with file:
            if stamp != self.stamp:
                raise changed(self.location)
            yield file

    def _decode(self, file: pa.NativeFile, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        layout = _layout(self.location, self.stamp, _Unkeyed(file))
        text = [leaf for name in layout.text.intersection(columns) for leaf in layout.leaves[name]]
        groups = [layout.metadata.row_group(number) for number in self.groups]
        coded = [leaf for leaf in text if all(_suits_dictionary(group.column(leaf)) for group in groups)]
        remote = is_url(self.location)
        prefetch = remote and self.rows * len(columns) <= _PREFETCH_VALUES
        reader = ParquetReader()
        reader.open(
            file,
            metadata=layout.metadata,
            read_dictionary=coded,
            pre_buffer=prefetch,
            buffer_size=0 if prefetch else _REMOTE_BUFFER if remote else _LOCAL_BUFFER,
            page_checksum_verification=True,
            coerce_int96_timestamp_unit=_INT96_UNIT,
        )
        leaves = [leaf for name in columns for leaf in layout.leaves[name]]
        yield from reader.iter_batches(rows, self.groups, leaves, use_threads=False)
