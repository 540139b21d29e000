"""Write CSV that a spreadsheet can open without running anything in it."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from subfit_io.columns import kind_of, labels, plain, strings
from subfit_io.errors import DataError

_FORMULA = r"^([\t\r\n]|[\s\p{Z}]*[-+=@\x{FF0D}\x{FF0B}\x{FF1D}\x{FF20}])"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


class CsvWriter:
    """Text is quoted, and gets a leading apostrophe if it would start a formula. Numbers are left alone."""

    def __init__(self, path: Path, schema: pa.Schema, delimiter: str, codec: str | None) -> None:
        for field in schema:
            if pa.types.is_nested(plain(field.type)):
                raise DataError(f"CSV cannot hold the column {field.name!r}, of {field.type}. Write Parquet.")
        self._names = _inert(strings(schema.names)).to_pylist()
        types = (pa.string() if kind_of(each) == "text" else plain(each) for each in schema.types)
        self._schema = pa.schema(zip(self._names, types, strict=True))
        self._stream = pa.output_stream(str(path), compression=codec)
        options = csv.WriteOptions(delimiter=delimiter, batch_size=1 << 14)
        self._writer = csv.CSVWriter(self._stream, self._schema, write_options=options)

    def write_table(self, table: pa.Table) -> None:
        for batch in table.to_batches():
            columns = [_cells(column) for column in batch.columns]
            self._writer.write_batch(pa.RecordBatch.from_arrays(columns, self._names))

    def close(self) -> None:
        with self._stream:
            self._writer.close()


def _cells(column: pa.Array) -> pa.Array:
    type_ = plain(column.type)
    if kind_of(type_) != "text":
        return column.cast(type_)
    if type_ == pa.string() and not pa.types.is_dictionary(column.type):
        return _inert(column.cast(type_))
    codes, found = labels(column)
    return _inert(strings(list(map(str, found)))).take(pa.array(codes, mask=codes < 0))


def _inert(text: pa.Array) -> pa.Array:
    risky = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    return pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text) if risky.true_count else text
