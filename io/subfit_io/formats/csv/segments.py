"""A file's text as UTF-8, in runs of whole rows.

DuckDB reads only a local file that it can seek in, and knows few encodings and compressions. Given one
segment at a time, it serves every store, encoding and compression alike, in bounded memory and disk.
"""

import codecs
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import numpy as np
import pyarrow as pa

from subfit_io.errors import DataError
from subfit_io.formats.csv.settings import key
from subfit_io.storage.compression import decompressed
from subfit_io.storage.failures import changed, reporting
from subfit_io.storage.files import Stamp, open_file, stamp_of

SEGMENT_BYTES = 1 << 23
MAX_ROW_BYTES = 1 << 21
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


@dataclass(frozen=True)
class Segment:
    location: str
    text: bytes
    line: int
    """The number of its first line in the file, from 1."""
    done: int
    """Bytes of the stored file that have been read."""

    def decoded(self, length: int | None = None) -> str:
        """The text, or the whole characters in its first `length` bytes."""
        try:
            return codecs.getincrementaldecoder("utf-8")().decode(self.text[:length], final=length is None)
        except UnicodeDecodeError as error:
            raise _undecodable(self.location, error, self.line) from None


def segments(location: str, stamp: Stamp, encoding: str) -> Iterator[Segment]:
    with reporting(location), open_file(location)[0] as file:
        rest, line = b"", 1
        for chunk in _as_utf8(decompressed(file, location), encoding, location):
            end = _end_of_rows(rest, chunk)
            if end:
                text, rest = b"".join([rest, memoryview(chunk)[:end]]), chunk[end:]
                yield Segment(location, text, line, file.tell())
                line += count(text, "\n") or count(text, "\r")
            elif len(rest := rest + chunk) > MAX_ROW_BYTES:
                raise too_long(location, line)
        if rest:
            yield Segment(location, rest, line, stamp.size)
        if stamp_of(location) != stamp:
            raise changed(location)


def _as_utf8(stream: IO[bytes], encoding: str, location: str) -> Iterator[bytes]:
    """A byte-order mark overrules the encoding. The last line is ended, if its writer did not end it."""
    chunk = stream.read(SEGMENT_BYTES)
    mark = next(filter(chunk.startswith, _MARKS), b"")
    encoding, chunk, line = _MARKS.get(mark, encoding), chunk[len(mark) :], 1
    decoder = codecs.getincrementaldecoder(encoding)()
    while chunk:
        following = stream.read(SEGMENT_BYTES)
        if encoding != "utf-8":  # which DuckDB checks
            try:
                chunk = decoder.decode(chunk, final=not following).encode()
            except UnicodeDecodeError as error:
                raise _undecodable(location, error, line, encoding) from None
            line += count(chunk, "\n")
        yield chunk if following or chunk.endswith((b"\n", b"\r")) else chunk + b"\n"
        chunk = following


def count(text: bytes | pa.Buffer, character: str) -> int:
    """Many times faster than `bytes.count`, and it frees the GIL."""
    if isinstance(text, bytes) and character.encode() not in text:
        return 0
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _end_of_rows(rest: bytes, chunk: bytes) -> int:
    """Where the chunk's last line end outside quotes is, or 0. `rest` is the text of its first row so far.

    A lone quote inside a cell, as in 5'10", upsets the count, and then the last line end serves. A cut
    that falls inside quotes after all is never silent: DuckDB refuses the open quote.
    """
    newline = b"\n" if b"\n" in chunk else b"\r"
    last = end = chunk.rfind(newline) + 1
    quotes = count(rest, '"') + count(chunk, '"') - chunk.count(b'"', end)
    while quotes % 2 and end:
        start = chunk.rfind(newline, 0, end - 1) + 1
        quotes -= chunk.count(b'"', start, end)
        end = start
        if last - end > MAX_ROW_BYTES:
            return last
    return end or (last if len(rest) + len(chunk) > MAX_ROW_BYTES else 0)


def too_long(location: str, line: int) -> DataError:
    return DataError(
        f"The row at line {line:,} of {location} is longer than {MAX_ROW_BYTES:,} bytes. Check that the file "
        "is a table, and that no quote is left open."
    )


def _undecodable(location: str, error: UnicodeDecodeError, line: int, encoding: str = "UTF-8") -> DataError:
    line += error.object[: error.start].count(b"\n")
    near = error.object[max(0, error.start - 15) : error.end + 15]
    return DataError(
        f"{location} is not {encoding} text: line {line:,} has the bytes {repr(near)[1:]}. Set "
        "data.csv.encoding to the one that it was saved in. For Excel in Western Europe and the Americas, "
        "that is cp1252.",
        key("encoding"),
    )
