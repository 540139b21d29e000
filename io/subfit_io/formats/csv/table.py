"""CSV files as one table, read from a private Parquet copy. Users only ever hear of their own files."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import accumulate

import pyarrow as pa

from subfit_io.columns import UNREADABLE, arrow, type_of
from subfit_io.errors import DataError
from subfit_io.filter.syntax import parse_filter
from subfit_io.formats.base import Options, assemble
from subfit_io.formats.csv.conversion import Part, convert
from subfit_io.formats.csv.header import UNNAMED
from subfit_io.formats.csv.parser import Parser
from subfit_io.formats.csv.settings import Settings, key
from subfit_io.formats.csv.verdict import Found, Verdict, judge
from subfit_io.formats.parquet.file import RowGroups
from subfit_io.formats.parquet.partitions import Partition
from subfit_io.inventory import Copied, Notice
from subfit_io.names import unknown_columns
from subfit_io.source import Columns, Piece, Source, grouped
from subfit_io.storage.failures import reporting
from subfit_io.storage.files import Stamp, stamp_of
from subfit_io.storage.scratch import Scratch


@dataclass(frozen=True, eq=False)
class _Rows(Piece):
    """One part of the copy."""

    location: str
    file_start: int
    copy: RowGroups
    types: Mapping[str, pa.DataType]

    def where(self, position: int) -> str:
        return f"file {self.location}, row {position - self.file_start}"

    def read(self, columns: Sequence[str], rows: int) -> Iterator[tuple[int, Columns]]:
        try:
            for length, values in self.copy.read(columns, rows):
                narrower = (name for name in columns if type_of(values[name]) != self.types[name])
                yield length, values | {name: arrow(values[name], self.types[name]) for name in narrower}
        except DataError as error:
            raise DataError(
                f"A worker cannot read the temporary copy of {self.location}, which is private to the "
                "machine that started the job. For a cluster, run `subfit convert` to make a Parquet file "
                "where every worker finds it, and use that."
            ) from error


@dataclass(frozen=True)
class _Inventory(Copied):
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    totals: Sequence[Notice] = ()
    used: set[str] = field(default_factory=set)

    def require(self, columns: Sequence[str]) -> None:
        self.used.update(columns)

    def notices(self) -> list[Notice]:
        return [
            *self.totals,
            *(
                ("read_as_text" if each.type == pa.string() else "read_as_utc", each.warning)
                for name, each in self.verdicts.items()
                if each.warning and name in self.used
            ),
        ]


def read_files(files: Mapping[str, Partition], doubts: Mapping[str, str], options: Options) -> Source:
    """These files as one table, in this order. `doubts` says why some folders' keys cannot be trusted."""
    settings = Settings(**options.csv)
    stamps = {location: _stamp(location) for location in files}
    with ExitStack() as on_failure:
        scratch = Scratch.folder()
        on_failure.callback(scratch.remove)
        with closing(Parser(scratch.path, settings)) as parser:
            text = {*settings.text, *options.text}
            parts = convert(files, stamps, parser, text, options)
            verdicts = _verdicts(parts, settings)
            if late := _text_stored_otherwise(parts, verdicts):
                for stale in scratch.path.iterdir():
                    stale.unlink()
                parts = convert(files, stamps, parser, text | late, options)
        # A result's settings also serve for new data, which need not have every column.
        for setting in ("text", "numbers") if parts and not (options.text or options.numbers) else ():
            if absent := [name for name in getattr(settings, setting) if name not in verdicts]:
                raise DataError(f"data.csv.{setting}: {unknown_columns(absent, verdicts)}", key(setting))
        inventory = _Inventory(stamps, None, scratch, verdicts, _totals(parts))
        source = _source(parts, verdicts, doubts, inventory, options)
        on_failure.pop_all()
    return source


def _totals(parts: Sequence[Part]) -> list[Notice]:
    """For the first file that ends as a spreadsheet's table does."""
    for last in {part.location: part for part in parts}.values():
        if last.total:
            message = (
                f"The last row of {last.location} starts with {last.total!r}, and was read like any other. "
                "If it sums the rows above it, remove it."
            )
            return [("total_row", message)]
    return []


def _stamp(location: str) -> Stamp:
    with reporting(location):
        return stamp_of(location)


def _first_rows(parts: Sequence[Part]) -> Iterator[tuple[Part, int, int]]:
    """Each part, with the positions at which it and its file start."""
    files: dict[str, int] = {}
    for part, start in zip(parts, accumulate((part.rows for part in parts), initial=0), strict=False):
        yield part, start, files.setdefault(part.location, start)


def _verdicts(parts: Sequence[Part], settings: Settings) -> dict[str, Verdict]:
    found: dict[str, list[Found]] = {}
    for part, start, file_start in _first_rows(parts):
        for name, census in part.columns.items():
            found.setdefault(name, []).append(Found(part.location, start - file_start, census))
    verdicts = judge(found, settings)
    for part in {part.location: part for part in reversed(parts)}.values():
        for name in found.keys() - part.columns:
            problem = f"Column {name!r} is absent from {part.location}. Leave out the column or the file."
            verdicts[name] = Verdict(UNREADABLE, problem)
        for name, count in Counter(part.header.names).items():
            if count > 1:
                problem = f"{part.location} has more than one column named {name!r}. Rename one."
                verdicts[name] = Verdict(UNREADABLE, problem)
    return {
        name: each
        for name, each in verdicts.items()
        if not name.startswith(UNNAMED) or each.type == pa.string()
    }


def _text_stored_otherwise(parts: Sequence[Part], verdicts: Mapping[str, Verdict]) -> set[str]:
    """Columns that proved to be text after some part had made numbers or times of them."""
    return {
        name
        for part in parts
        for name, census in part.columns.items()
        if name in verdicts and verdicts[name].type == pa.string()
        if census.quoted or census.type not in (pa.string(), pa.null())
    }


def _source(
    parts: Sequence[Part],
    verdicts: Mapping[str, Verdict],
    doubts: Mapping[str, str],
    inventory: _Inventory,
    options: Options,
) -> Source:
    types = {name: each.type for name, each in verdicts.items()}
    pieces = [
        _Rows(
            start,
            part.rows,
            part.location,
            file_start,
            RowGroups(0, part.rows, part.path, stamp_of(part.path), range(1), 0, {}),
            types,
        )
        for part, start, file_start in _first_rows(parts)
    ]
    table = Source(
        types,
        rows=sum(part.rows for part in parts),
        problems={**{name: each.problem for name, each in verdicts.items() if each.problem}, **doubts},
        index=frozenset(name for name in types if name.startswith(UNNAMED)),
        files=list(dict.fromkeys((piece.file_start, piece.location) for piece in pieces)),
        inventory=inventory,
    )
    if not pieces:
        return table
    blocks = [tuple(pieces[number] for number in block) for block in grouped(part.rows for part in parts)]
    filter_ = parse_filter(options.filter, table)
    for name in filter_.columns if filter_ else ():
        if verdicts[name].dates:
            raise DataError(f"data.filter: {verdicts[name].warning}", ("data", "filter"))
    return assemble(table, blocks, filter_)
