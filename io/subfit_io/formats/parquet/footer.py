"""A Parquet file's footer: its columns, its row groups, and what its writer declared."""

import base64
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, lru_cache

import pyarrow as pa
import pyarrow.parquet as pq

from subfit_io.columns import UNREADABLE, plain
from subfit_io.declared import Categorical, categorical_columns
from subfit_io.errors import DataError
from subfit_io.formats.parquet.wide_integers import WIDE_INTEGERS, as_bytes
from subfit_io.names import listing
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import Stamp, open_file
from subfit_io.types import Label

_CACHED_FOOTERS = 16
_INT96_UNIT = "us"  # in nanoseconds, Spark's timestamps would wrap around after the year 2262
_WRITERS_SCHEMA = b"ARROW:schema"


@dataclass(frozen=True)
class Footer:
    """What planning needs to know of a file."""

    stamp: Stamp
    schema: pa.Schema
    groups: list[int]
    """Rows of each row group. Some writers get the file's own total wrong."""
    categorical: Mapping[str, Categorical]
    problems: Mapping[str, str]
    constants: Mapping[str, Label]
    """The columns asked about that the statistics show to have one value. A time is given as ISO text."""


def read_footer(location: str, asked: Collection[str] = ()) -> Footer:
    with reporting(location):
        file, stamp = open_file(location)
        with file:
            if not stamp.size:
                raise DataError(f"{location} has no bytes: its writer died. Write it again, or remove it.")
            try:
                layout = layout_of(location, stamp, file)
            except pa.ArrowInvalid as error:
                if file.read_at(min(4, stamp.size), 0) == b"PAR1":
                    raise
                raise DataError(
                    f"{location} is not a Parquet file. Among Parquet files, leave it out with a glob such "
                    "as *.parquet. If it is delimited text, name it .csv or set data.csv.delimiter. Save a "
                    "workbook or any other format as CSV or Parquet."
                ) from error
        schema = layout.schema
        for name in layout.wide:
            schema = schema.set(schema.get_field_index(name), pa.field(name, UNREADABLE))
        return Footer(
            stamp,
            schema,
            [group.num_rows for group in layout.groups],
            layout.categorical,
            {name: f"Column {name!r} of {location} {WIDE_INTEGERS}" for name in layout.wide},
            {name: value for name in asked if (value := layout.constant(name)) is not None},
        )


@dataclass(frozen=True)
class Layout:
    metadata: pq.FileMetaData
    schema: pa.Schema
    leaves: Mapping[str, list[int]]
    """The stored columns that make up each field: several, if it is nested."""
    wide: Collection[str]
    """The fields that hold 128-bit integers."""

    @cached_property
    def text(self) -> frozenset[str]:
        return frozenset(
            field.name for field in self.schema if plain(field.type) in (pa.string(), pa.binary())
        )

    @property
    def groups(self) -> list[pq.RowGroupMetaData]:
        return [self.metadata.row_group(number) for number in range(self.metadata.num_row_groups)]

    @cached_property
    def categorical(self) -> dict[str, Categorical]:
        """Parquet keeps the order of categories only as a dictionary page of text."""
        stored = (self.metadata.metadata or {}).get(_WRITERS_SCHEMA)
        declared = _declared(stored) if stored else categorical_columns(self.schema, typed=False)
        return {
            name: replace(each, listed=each.listed and name in self.text and self._has_dictionary(name))
            for name, each in declared.items()
        }

    def _has_dictionary(self, name: str) -> bool:
        chunks = (group.column(self.leaves[name][0]) for group in self.groups if group.num_rows)
        return all(any("DICTIONARY" in encoding for encoding in chunk.encodings) for chunk in chunks)

    def constant(self, name: str) -> Label | None:
        """The column's only value, if its statistics show one."""
        if self.schema.get_field_index(name) < 0 or not _has_plain_statistics(self.schema.field(name).type):
            return None
        found = [group.column(self.leaves[name][0]).statistics for group in self.groups if group.num_rows]
        if not all(each is not None and each.has_min_max for each in found):
            return None
        with suppress(ValueError, OverflowError):  # several values, or one that Python cannot hold
            (value,) = {bound for each in found for bound in (each.min, each.max)}
            return value.isoformat() if isinstance(value, date) else value
        return None


def _has_plain_statistics(type_: pa.DataType) -> bool:
    """Whether its values, once in Python, compare as the column does."""
    if pa.types.is_dictionary(type_):
        return _has_plain_statistics(type_.value_type)
    if pa.types.is_timestamp(type_):
        return type_.unit != "ns" and not type_.tz
    others = (pa.bool_(), pa.float64(), pa.date32(), pa.string(), pa.large_string(), pa.string_view())
    return pa.types.is_integer(type_) or type_ in others


@lru_cache(maxsize=_CACHED_FOOTERS)
def _declared(stored: bytes) -> dict[str, Categorical]:
    """From the schema as the writer had it. Arrow reads a dictionary of numbers back as plain numbers."""
    return categorical_columns(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(stored))))


def open_reader(reader: pq.ParquetReader, file: pa.NativeFile, **options: object) -> None:
    """Open with the options that decide the columns' types."""
    reader.open(file, coerce_int96_timestamp_unit=_INT96_UNIT, arrow_extensions_enabled=True, **options)


def layout_of(location: str, stamp: Stamp, file: pa.NativeFile) -> Layout:
    """A parsed footer, kept because all of a file's tasks need it and it can run to megabytes."""
    return _layout(location, stamp, _Unkeyed(file))


@dataclass(frozen=True, eq=False)
class _Unkeyed:
    """Carries an open file into a cached function without becoming part of the key."""

    file: pa.NativeFile

    def __hash__(self) -> int:
        return 0

    def __eq__(self, other: object) -> bool:
        return True


@lru_cache(maxsize=_CACHED_FOOTERS)
def _layout(location: str, stamp: Stamp, opened: _Unkeyed) -> Layout:
    reader = pq.ParquetReader()
    wide: Collection[str] = ()
    try:
        open_reader(reader, opened.file, pre_buffer=False)
    except pa.ArrowException as error:
        if reader.metadata is None:
            raise
        # The footer is sound, but Arrow has no type for some column.
        stored = (reader.metadata.metadata or {}).get(_WRITERS_SCHEMA, b"")
        mended, wide = as_bytes(stored) if stored else (stored, [])
        if not wide:
            raise _unknown_type(location, reader, error) from error
        footer = pa.BufferOutputStream()
        reader.metadata.write_metadata_file(footer)
        reader = pq.ParquetReader()
        open_reader(reader, pa.BufferReader(footer.getvalue().to_pybytes().replace(stored, mended)))
    leaves: dict[str, list[int]] = {}
    for number, path in enumerate(reader.column_paths):
        leaves.setdefault(path[0], []).append(number)
    return Layout(reader.metadata, reader.schema_arrow, leaves, wide)


def _unknown_type(location: str, reader: pq.ParquetReader, error: Exception) -> DataError:
    """Arrow does not say which column it means, but it can read every flat one of a plain type."""
    columns = zip(reader.column_paths, reader.metadata.schema, strict=True)
    odd = [path[0] for path, column in columns if path[1:] or column.physical_type == "FIXED_LEN_BYTE_ARRAY"]
    suspects = dict.fromkeys(odd or reader.metadata.schema.names)
    which = f"{'the column' if len(suspects) == 1 else 'one of the columns'} {listing(suspects)}"
    return DataError(
        f"Arrow cannot open {location}, because of the type of {which}: {str(error).rstrip('.')}. "
        "Write the file again without that column, or with another type for it."
    )
