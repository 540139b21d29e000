"""Read runs of one Parquet file's row groups."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

import pyarrow as pa
import pyarrow.parquet as pq

from subfit_io.formats.parquet.footer import layout_of, open_reader
from subfit_io.formats.parquet.partitions import constant_column
from subfit_io.source import Columns, Piece, grouped
from subfit_io.storage.failures import changed, is_absent, reporting, unseen
from subfit_io.storage.files import Stamp, open_file, stamp_of
from subfit_io.storage.location import is_url
from subfit_io.types import Label

# With no buffer Arrow holds each column chunk whole. With a small one, pages bypass it and are not copied.
_LOCAL_BUFFER = 1 << 14
_REMOTE_BUFFER = 1 << 22
_PREFETCH_VALUES = 1 << 24  # a remote piece up to this size is fetched at once, in parallel requests


def _suits_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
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
        with self._reporting():
            file, stamp = open_file(self.location)
            with file:
                self._require_unchanged(stamp)
                for batch in self._decode(file, stored, rows):
                    length = batch.num_rows
                    values = dict(zip(stored, batch.columns, strict=True))
                    values.update((name, column[:length]) for name, column in constants.items())
                    remaining -= length
                    yield length, values
                    del batch, values  # before the next is decoded
            self._require_unchanged(stamp_of(self.location))
            if remaining:
                raise OSError("its pages and its footer disagree on the number of rows")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        with reporting(self.location):
            try:
                yield
            except FileNotFoundError as error:
                if is_absent(error):
                    raise unseen(self.location) from error
                raise

    def _require_unchanged(self, stamp: Stamp) -> None:
        if stamp != self.stamp:
            raise changed(self.location)

    def _decode(self, file: pa.NativeFile, columns: Sequence[str], rows: int) -> Iterator[pa.RecordBatch]:
        layout = layout_of(self.location, self.stamp, file)
        text = [leaf for name in layout.text.intersection(columns) for leaf in layout.leaves[name]]
        groups = [layout.metadata.row_group(number) for number in self.groups]
        coded = [leaf for leaf in text if all(_suits_dictionary(group.column(leaf)) for group in groups)]
        remote = is_url(self.location)
        prefetch = remote and self.rows * len(columns) <= _PREFETCH_VALUES
        reader = pq.ParquetReader()
        open_reader(
            reader,
            file,
            metadata=layout.metadata,
            read_dictionary=coded,
            pre_buffer=prefetch,
            buffer_size=0 if prefetch else _REMOTE_BUFFER if remote else _LOCAL_BUFFER,
            page_checksum_verification=True,
        )
        leaves = [leaf for name in columns for leaf in layout.leaves[name]]
        yield from reader.iter_batches(rows, self.groups, leaves, use_threads=False)


def cut(files: Sequence[tuple[RowGroups, Sequence[int]]]) -> list[tuple[RowGroups, ...]]:
    """From whole files, each with the rows of its groups, to the pieces of each block: one for each file."""
    groups = [(file, number, size) for file, sizes in files for number, size in enumerate(sizes)]
    offsets = {file: [0, *accumulate(sizes)] for file, sizes in files}

    def piece(file: RowGroups, numbers: Sequence[int]) -> RowGroups:
        run = range(numbers[0], numbers[-1] + 1)
        first, end = offsets[file][run.start], offsets[file][run.stop]
        return replace(file, start=file.start + first, rows=end - first, groups=run)

    return [
        tuple(
            piece(file, [number for _, number, _ in run])
            for file, run in groupby((groups[i] for i in block), key=lambda group: group[0])
        )
        for block in grouped(size for _, _, size in groups)
    ]
