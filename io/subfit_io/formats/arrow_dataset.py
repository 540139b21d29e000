"""`pyarrow.dataset` objects. Arrow reads them, so their schema, partitioning and file system all apply."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow.fs import LocalFileSystem

from subfit_io.columns import plain
from subfit_io.declared import categorical_columns, pandas_index
from subfit_io.filter.syntax import parse_filter
from subfit_io.formats.base import Options, assemble
from subfit_io.inventory import Inventory
from subfit_io.source import CUT_ROWS, Columns, Piece, Source, grouped
from subfit_io.storage.failures import changed, reporting
from subfit_io.storage.files import stamp_of
from subfit_io.storage.location import address


@dataclass(frozen=True, eq=False)
class _Fragment(Piece):
    fragment: ds.Fragment
    schema: pa.Schema
    filter: ds.Expression | None
    location: str
    file_start: int

    def where(self, position: int) -> str:
        return f"{self.location}, row {position - self.file_start}"

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        streaming = ds.ParquetFragmentScanOptions(pre_buffer=False, use_buffered_stream=True)
        remaining = self.rows
        with reporting(self.location):
            for batch in self.fragment.to_batches(
                self.schema,
                list(columns),
                self.filter,
                batch_size=rows,
                batch_readahead=0,
                fragment_scan_options=streaming
                if isinstance(self.fragment, ds.ParquetFileFragment)
                else None,
                use_threads=False,
            ):
                if (remaining := remaining - len(batch)) < 0:
                    break
                if len(batch):
                    yield len(batch), dict(zip(columns, batch.columns, strict=True))
        if remaining:
            raise changed(self.location)


def read(dataset: ds.Dataset, options: Options) -> Source:
    # `Dataset.filter` has no public getter, and `get_fragments` refuses a dataset that has one.
    condition, schema = dataset._scan_options.get("filter"), dataset.schema
    with reporting("the dataset"):
        fragments = [part for each in dataset._get_fragments(None) for part in _split(each)]
        sizes = [_count(each, schema, condition) for each in fragments]
        locations = list(map(_location, fragments))
        local = (each for each, at in zip(locations, fragments, strict=True) if _is_local(at))
        stamps = {location: stamp_of(location) for location in local}
    files: dict[str, int] = {}
    pieces = [
        _Fragment(start, size, fragment, schema, condition, location, files.setdefault(location, start))
        for fragment, location, size, start in zip(
            fragments, locations, sizes, accumulate(sizes, initial=0), strict=False
        )
    ]
    repeated = (name for name, count in Counter(schema.names).items() if count > 1)
    table = Source(
        {field.name: plain(field.type) for field in schema},
        rows=sum(sizes),
        problems={
            name: f"The data have more than one column named {name!r}. Rename one." for name in repeated
        },
        index=pandas_index(schema),
        categorical=categorical_columns(schema),
    )
    if isinstance(dataset, ds.FileSystemDataset) or len(stamps) == len(files):
        table = replace(
            table, files=[(start, name) for name, start in files.items()], inventory=_Files(stamps)
        )
    blocks = [tuple(pieces[number] for number in block) for block in grouped(sizes)]
    return assemble(table, blocks, parse_filter(options.filter, table))


class _Files(Inventory):
    def verify(self) -> None:
        for location, stamp in self.known.items():
            with reporting(location):
                if stamp_of(location) != stamp:
                    raise changed(location)


def _split(fragment: ds.Fragment) -> list[ds.Fragment]:
    return fragment.split_by_row_group() if isinstance(fragment, ds.ParquetFileFragment) else [fragment]


def _count(fragment: ds.Fragment, schema: pa.Schema, condition: ds.Expression | None) -> int:
    if condition is None and isinstance(fragment, ds.ParquetFileFragment):
        return sum(group.num_rows for group in fragment.row_groups)
    # Not `count_rows`, which can give a row group the count of its whole file.
    return sum(map(len, fragment.to_batches(schema, [], condition, batch_size=CUT_ROWS, use_threads=False)))


def _is_local(fragment: ds.Fragment) -> bool:
    return isinstance(getattr(fragment, "filesystem", None), LocalFileSystem)


def _location(fragment: ds.Fragment) -> str:
    return address(fragment.path) if _is_local(fragment) else getattr(fragment, "path", "the dataset")
