"""Which line names the columns. Only lines above it are ever skipped."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice, product

from subfit_io.errors import DataError
from subfit_io.formats.csv.parser import Parser
from subfit_io.formats.csv.segments import MAX_ROW_BYTES, Segment
from subfit_io.formats.csv.settings import key
from subfit_io.names import listing

UNNAMED = "__index_level_"
"""Starts the name of a column that has none, as in pandas' Parquet. Such a column is not in the model."""
_TITLE_LINES = 50
_SAMPLE_LINES = 100
_SNIFFED_LINES = (20, 1)  # the line alone serves when the sample ends inside quotes
_PADDING = re.compile(rb'(?m)("(?:[^"\\]|\\.)*")|^ +| +(?= |\r|$)')
NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: Sequence[str]
    """One for each cell of a row."""
    aligned: bool
    """Whether a run of spaces is one delimiter, as in R's read.table."""


def read_header(segment: Segment, parser: Parser, named: Collection[str]) -> tuple[Header, Segment]:
    """The header in a file's first segment, and the rest of the segment. `named` has the job's words."""
    location, skip = segment.location, parser.settings.skip_rows
    if segment.text.startswith(b"PK\x03\x04"):
        raise DataError(f"{location} is an Excel workbook or a zip archive. Save it as CSV, or name it .zip.")
    text = segment.decoded(2 * MAX_ROW_BYTES if skip is None else None)
    if "\0" in text[:4]:
        raise DataError(
            f"{location} is not UTF-8 text. Set data.csv.encoding, say to utf-16-le.", key("encoding")
        )
    lines = list(islice(io.StringIO(text, newline=""), (skip or 0) + _TITLE_LINES + _SAMPLE_LINES))
    first, delimiter = _find(lines, parser, named, location)
    size = len("".join(lines[: first + _length(lines[first:], delimiter)]).encode())
    if aligned := delimiter == " " and not parser.settings.delimiter:
        lines = [single_spaced(line.encode()).decode() for line in lines]
    (cells, *rows), length = _rows(lines[first:], delimiter), _length(lines[first:], delimiter)
    if skip is None:
        _check_names(cells, first, lines, delimiter, named, location)
    quoted = all(line.startswith('"') for line in lines[first : first + 2])
    names = _padded(cells, rows, row_names=quoted or delimiter != ",")
    header = Header(delimiter, [name or f"{UNNAMED}{number}__" for number, name in enumerate(names)], aligned)
    return header, replace(segment, text=segment.text[size:], line=segment.line + first + length)


def single_spaced(text: bytes) -> bytes:
    """With one space between cells, and none around a row."""
    if not (text.startswith(b" ") or any(run in text for run in (b"  ", b"\n ", b" \n", b" \r"))):
        return text
    return _PADDING.sub(rb"\1", text)


def _find(lines: Sequence[str], parser: Parser, named: Collection[str], location: str) -> tuple[int, str]:
    """The number of the header's line, from 0, and the delimiter."""
    given, skip = parser.settings.delimiter, parser.settings.skip_rows
    filled = [number for number in range(skip or 0, len(lines)) if lines[number].strip()]
    if not filled:
        cause = "has no lines below data.csv.skip_rows" if skip else "is empty"
        raise DataError(f"{location} {cause}. Check the path, or the step that made it.")
    first = lines[filled[0]].strip()
    lone = given or (";" if parser.settings.decimal == "," else ",")  # for a table of one column
    if first in named and lone not in first and parser.settings.decimal == ",":
        return filled[0], lone
    for number, sample in product(filled[: _TITLE_LINES if skip is None else 1], _SNIFFED_LINES):
        below = lines[number : number + _SAMPLE_LINES]
        delimiter = given or parser.delimiter(below[:sample])
        if delimiter and _heads_a_table(_rows(below, delimiter), certain=skip is not None):
            return number, delimiter
    # DuckDB does not try a space, which R's write.table uses.
    top = next((number for number in filled if not lines[number].startswith("#")), filled[0])
    spaced = _rows([single_spaced(line.encode()).decode() for line in lines[top:]], " ")
    if not given and first not in named and _heads_a_table(spaced, certain=skip is not None):
        return top, " "
    if not given and any(mark in first for mark in ",;\t|"):
        raise DataError(
            f"Found no header with matching rows below it in {location}. Check its first lines for an open "
            "quote, or set data.csv.delimiter and data.csv.skip_rows.",
            key("delimiter"),
        )
    if len(_rows(lines[filled[0] :], lone)) == 0:
        raise DataError(f"Line {filled[0] + 1} of {location} is too long for a header. Close its quotes.")
    return filled[0], lone


def _reader(lines: Sequence[str], delimiter: str) -> "csv._reader":  # type: ignore[name-defined]
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")


def _rows(lines: Sequence[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a huge cell ends the sample
        rows.extend([cell.strip() for cell in row] for row in _reader(lines, delimiter) if row)
    return rows


def _length(lines: Sequence[str], delimiter: str) -> int:
    """Lines in the first row."""
    next(reader := _reader(lines, delimiter))
    return int(reader.line_num)


def _width(rows: Sequence[Sequence[str]]) -> int:
    return Counter(map(len, rows)).most_common(1)[0][0]


def _heads_a_table(rows: Sequence[Sequence[str]], *, certain: bool) -> bool:
    """A title is narrower than the table, or is padded to its width with empty cells."""
    if not rows or len(cells := rows[0]) < 2 or (width := _width(rows)) < 2:
        return False
    names, most = sum(map(bool, cells)), max(sum(map(bool, row)) for row in rows)
    return certain or (len(cells) >= width - 1 and any(cells[1:]) and 2 * names >= most)


def _padded(cells: list[str], rows: Sequence[Sequence[str]], *, row_names: bool) -> list[str]:
    """A name, or an empty one, for each cell of a row. Any other mismatch is a ragged row."""
    width = _width(rows or [cells])
    rows = [row for row in rows if len(row) == width]
    if len(cells) < width and not any(any(row[len(cells) :]) for row in rows):  # rows end with delimiters
        return cells + [""] * (width - len(cells))
    if len(cells) == width - 1 and row_names and len({row[0] for row in rows}) == len(rows):
        return ["", *cells]  # R's write.table leaves them no name
    return cells if any(cells[width:]) else cells[:width]


def _check_names(
    cells: Sequence[str],
    first: int,
    lines: Sequence[str],
    delimiter: str,
    named: Collection[str],
    location: str,
) -> None:
    """Refuse a line that seems to be data, or to lie above or below the true header."""
    taken = f"Line {first + 1} of {location} was taken for the header, with the names {listing(cells, 6)}"
    words = {word for cell in cells for word in (cell, *re.findall(r"\w+", cell))}
    unused = bool(named) and words.isdisjoint(named)
    for number, line in enumerate(lines[:_TITLE_LINES] if unused else ()):
        if any(set(named).intersection(row) for row in _rows([line], delimiter)):
            raise DataError(
                f"{taken}. If the names are on line {number + 1}, set data.csv.skip_rows to {number}.",
                key("skip_rows"),
            )
    numbers = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell]
    if all(numbers) or (unused and any(numbers)):
        raise DataError(
            f"{taken}, which look like data. Add a header. Or, if those are the names, set "
            f"data.csv.skip_rows to {first}.",
            key("skip_rows"),
        )
