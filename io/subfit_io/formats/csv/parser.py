"""All that DuckDB does: finding a delimiter, and splitting text into cells.

Left to itself, it would take a row that starts with # for a comment, an apostrophe for a quote, and every
row above a ragged one for a title; and it would round late fractions in a column of whole numbers. So the
dialect is spelt out, and the cells come as text.
"""

import csv
import io
import re
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from glob import escape
from pathlib import Path

import duckdb
import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.formats.csv.segments import MAX_ROW_BYTES, Segment, count, too_long
from subfit_io.formats.csv.settings import Settings, key
from subfit_io.storage.failures import reporting

_BLANKS = re.compile(rb"(?m)^[ \x1a]+$")
"""A line of spaces, or DOS's end of file."""


class Parser:
    """Each call runs on its caller's thread, so several may run at once."""

    def __init__(self, folder: Path, settings: Settings) -> None:
        self.folder, self.settings = folder, settings
        self._database = duckdb.connect(
            config={
                "threads": 1,
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "enable_external_file_cache": False,
                "temp_directory": "",
            }
        )

    def close(self) -> None:
        self._database.close()

    def writing(self) -> AbstractContextManager[None]:
        return reporting(f"a working copy of the CSV in {self.folder.parent} (TMPDIR)", "write")

    def delimiter(self, lines: Sequence[str]) -> str | None:
        """The one that best splits the first line and those below it alike."""
        options = "header=true, all_varchar=true, ignore_errors=true, quote='\"', comment=''"
        text = "".join(line.rstrip("\r\n") + "\n" for line in lines)
        if self.settings.decimal == "," and ";" in lines[0]:  # DuckDB would prefer the comma
            text = text.replace(",", ".")
        path = self._file(text.encode())
        with self._cursor() as cursor, suppress(duckdb.InvalidInputException):
            return str(cursor.sql(f"SELECT Delimiter FROM sniff_csv({path}, {options})").fetchall()[0][0])
        return None

    def cells(self, segment: Segment, delimiter: str, width: int) -> pa.Table:
        """A column of text for each field, with null for a missing value."""
        table = self._parsed(segment, delimiter, width)
        _refuse_surplus(segment, table, delimiter)
        return table

    def _parsed(self, segment: Segment, delimiter: str, width: int) -> pa.Table:
        with suppress(duckdb.InvalidInputException):
            return self._split(segment.text, delimiter, width)
        segment.decoded()
        # Slower, and seldom needed. Lines keep their numbers.
        tidy = _BLANKS.sub(b"", segment.text.replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
        if b'\\"' in tidy:  # as R's write.table and Spark write a quote
            with suppress(duckdb.InvalidInputException):
                return self._split(tidy, delimiter, width, "\\")
        try:
            return self._split(tidy, delimiter, width)
        except duckdb.InvalidInputException as error:
            raise _explained(str(error), replace(segment, text=tidy), delimiter) from None

    def _split(self, text: bytes, delimiter: str, width: int, escape: str = '"') -> pa.Table:
        columns = ", ".join(f"c{number}: 'VARCHAR'" for number in range(width))
        markers = ", ".join(map(_literal, ["", *(m for m in self.settings.markers if delimiter not in m)]))
        options = (
            f"auto_detect=false, header=false, columns={{{columns}}}, delim={_literal(delimiter)}, "
            f"quote='\"', escape='{escape}', comment='', strict_mode=true, hive_partitioning=false, "
            f"nullstr=[{markers}], allow_quoted_nulls={self.settings.missing is not None}, "
            f"max_line_size={MAX_ROW_BYTES}, buffer_size={max(len(text) + 1, 2 * MAX_ROW_BYTES)}"
        )
        with self._cursor() as cursor:
            return cursor.sql(f"FROM read_csv({self._file(text)}, {options})").to_arrow_table(1 << 30)

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        cursor = self._database.cursor()
        cursor.execute("SET enable_progress_bar = false")  # it would print in a notebook
        return cursor

    def _file(self, text: bytes) -> str:
        """The text in this thread's file, named in SQL. Old pages are cheaper to fill than new ones."""
        path = self.folder / f"{threading.get_ident()}.csv"
        with self.writing(), path.open("r+b" if path.exists() else "wb") as file:
            file.write(text)
            file.truncate()
        return _literal(escape(str(path)))


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _refuse_surplus(segment: Segment, cells: pa.Table, delimiter: str) -> None:
    """DuckDB passes over a row's extra cells if they are missing, though the others may have been shifted."""
    width = cells.num_columns
    surplus = count(segment.text, delimiter) - len(cells) * (width - 1) if delimiter.isascii() else 0
    if surplus > 0 and b'"' in segment.text:
        chunks = (chunk for column in cells.columns for chunk in column.chunks)
        surplus -= sum(count(data, delimiter) for chunk in chunks if (data := chunk.buffers()[2]))
    if surplus > 0:
        lines = io.StringIO(segment.decoded(), newline="").readlines()
        with suppress(csv.Error):
            for row in (reader := csv.reader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")):
                if len(row) > width and any(row):
                    where = f"Line {segment.line + reader.line_num - 1:,} of {segment.location}"
                    shown = f": {lines[reader.line_num - 1].rstrip()[:100]!r}"
                    raise _ragged(where, shown, len(row), width, delimiter)


def _ragged(where: str, shown: str, found: int, width: int, delimiter: str) -> DataError:
    fault = "more cells than" if found > width else f"only {found} of"
    return DataError(
        f"{where} has {fault} the header's {width} columns{shown}. Mend or remove that row, and put "
        f"quotes around any cell that holds {delimiter!r}. If the header or its delimiter was misjudged, "
        "set data.csv.skip_rows or data.csv.delimiter.",
        key("delimiter"),
    )


def _explained(message: str, segment: Segment, delimiter: str) -> DataError:
    """DuckDB's own message names the working copy, and advises options that drop rows."""
    place = re.search(r"CSV Error on Line: (\d+)\s+Original Line: (.*)", message)
    line, shown = segment.line, ""
    if place:
        # Its count takes a cell of several lines for one.
        lines, number = segment.text.split(b"\n"), int(place[1]) - 1
        start = place[2].encode()[:60]
        number = next((n for n in range(number, len(lines)) if lines[n].startswith(start)), number)
        line, shown = line + number, f": {place[2][:100]!r}"
    where = f"Line {line:,} of {segment.location}"
    if "Maximum line size" in message:
        return too_long(segment.location, line)
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", message):
        return _ragged(where, shown, int(counts[2]), int(counts[1]), delimiter)
    return DataError(
        f"{where}{'' if place else ', or one below it,'} has a quote that is not closed, or text after a "
        f'closing quote{shown}. Write a quote inside a quoted cell as "".'
    )
