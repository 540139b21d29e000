"""Turn CSV files into Parquet parts, one for each segment, on several threads."""

import uuid
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa
import pyarrow.parquet as pq
from dask.system import CPU_COUNT

from subfit_io.formats.base import Options
from subfit_io.formats.csv.header import UNNAMED, Header, read_header, single_spaced
from subfit_io.formats.csv.parser import Parser
from subfit_io.formats.csv.segments import Segment, segments
from subfit_io.formats.csv.strays import refuse_repeat, total_label
from subfit_io.formats.csv.values import Census, read_values
from subfit_io.formats.parquet.partitions import Partition, constant_column
from subfit_io.storage.files import Stamp

_MAX_THREADS = 6  # each holds a segment in several forms
_FAST_PARQUET = {
    "compression": "none",
    "dictionary_pagesize_limit": 1 << 17,  # gives up early on values that do not repeat
    "write_statistics": False,
    "store_schema": False,
}


@dataclass(frozen=True)
class Part:
    location: str
    """The user's file."""
    header: Header
    path: str
    rows: int
    columns: Mapping[str, Census]
    total: str | None
    """The label of its last row, if that marks it as a total."""


def convert(
    files: Mapping[str, Partition],
    stamps: Mapping[str, Stamp],
    parser: Parser,
    text: Collection[str],
    options: Options,
) -> list[Part]:
    """The parts that have rows, in order. The first fault in the files is the one that is raised."""
    threads = min(options.workers or CPU_COUNT, _MAX_THREADS)
    total = sum(stamp.size for stamp in stamps.values())
    numbers = {*parser.settings.numbers, *options.numbers}
    parts: list[Part] = []
    pending: deque[tuple[int, Future[Part]]] = deque()

    def finish(leaving: int) -> None:
        while len(pending) > leaving:
            done, future = pending.popleft()
            parts.append(future.result())
            if options.progress:
                options.progress("read CSV (MB)", -(-done // 10**6), -(-total // 10**6))

    pool = ThreadPoolExecutor(threads)
    try:
        with closing(_work(stamps, parser, options.named)) as work:  # type: ignore[type-var]
            for done, header, segment in work:
                finish(threads)
                task = pool.submit(
                    _write_part, segment, header, files[segment.location], parser, text, numbers
                )
                pending.append((done, task))
        finish(0)
    finally:
        pool.shutdown(cancel_futures=True)
    return [part for part in parts if part.rows]


def _work(
    stamps: Mapping[str, Stamp], parser: Parser, named: Collection[str]
) -> Iterator[tuple[int, Header, Segment]]:
    """Each segment, with the bytes read so far and its file's header."""
    before = 0
    for location, stamp in stamps.items():
        stream = segments(location, stamp, parser.settings.encoding)
        header, first = read_header(next(stream, Segment(location, b"", 1, 0)), parser, named)
        yield from ((before + segment.done, header, segment) for segment in chain([first], stream))
        before += stamp.size


def _write_part(
    segment: Segment,
    header: Header,
    partition: Partition,
    parser: Parser,
    text: Collection[str],
    numbers: Collection[str],
) -> Part:
    if header.aligned:
        segment = replace(segment, text=single_spaced(segment.text))
    table = parser.cells(segment, header.delimiter, len(header.names))
    refuse_repeat(header, table, parser.settings.text, segment.location)
    total = total_label(table)
    rows, path = len(table), str(parser.folder / f"{uuid.uuid4().hex}.parquet")
    cells = dict(zip(header.names, table.columns, strict=True))
    for name, value in partition.items():
        cells.setdefault(name, pa.chunked_array([constant_column(value, rows).cast(pa.string())]))
    del table
    values, counts = {}, {}
    for name in list(cells) if rows else ():
        column = cells.pop(name)
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
        as_text = name in text or (name.startswith(UNNAMED) and column.null_count < rows)
        values[name], counts[name] = read_values(
            column, parser.settings, text=as_text, codes=name not in numbers
        )
    with parser.writing():
        # Plain floats and no compression decode at the speed of a copy.
        coded = [name for name, census in counts.items() if census.type != pa.float64()]
        pq.write_table(pa.table(values), path, max(rows, 1), use_dictionary=coded, **_FAST_PARQUET)
    return Part(segment.location, header, path, rows, counts, total)
