"""Polars notes 128-bit integers in a file's Arrow schema, and Arrow then refuses the whole file.

The note also has the other columns' categories and time zones, so it cannot just be dropped. It is a
FlatBuffer (Schema.fbs in the Arrow format), in which two bytes turn `Int(128)` into `FixedSizeBinary(16)`,
which is how such a column is stored.
"""

import base64
import struct

WIDE_INTEGERS = "holds 128-bit integers, which Arrow cannot read. Cast it to Int64, Decimal or String."

_INT, _FIXED_SIZE_BINARY = 2, 15
_HEADER, _FIELDS = 2, 1  # the slots of Message and of Schema
_NAME, _TYPE_TAG, _TYPE, _CHILDREN = 0, 2, 3, 5  # of Field
_WIDTH = 0  # of Int, in bits; of FixedSizeBinary, in bytes
_PREFIX = 8  # a marker and a length come before the message


def as_bytes(stored: bytes) -> tuple[bytes, list[str]]:
    """The note with such integers retyped, at the same length; and the columns that hold any."""
    data = bytearray(base64.b64decode(stored))

    def number(at: int, code: str = "<i") -> int:
        return int(struct.unpack_from(code, data, at)[0])

    def slot(table: int, index: int) -> int:
        """Where a table has this member, or 0 if it lacks it."""
        offsets, entry = table - number(table), 4 + 2 * index
        offset = number(offsets + entry, "<H") if entry < number(offsets, "<H") else 0
        return offset and table + offset

    def follow(at: int) -> int:
        return at + number(at)

    def tables(at: int) -> list[int]:
        return [follow(follow(at) + 4 + 4 * n) for n in range(number(follow(at)))] if at else []

    def retype(field: int) -> bool:
        tag = slot(field, _TYPE_TAG)
        if data[tag] == _INT and number(width := slot(follow(slot(field, _TYPE)), _WIDTH)) == 128:
            data[tag], data[width] = _FIXED_SIZE_BINARY, 16
            return True
        return sum(map(retype, tables(slot(field, _CHILDREN)))) > 0

    def name(field: int) -> str:
        text = follow(slot(field, _NAME))
        return data[text + 4 : text + 4 + number(text)].decode()

    schema = follow(slot(follow(_PREFIX), _HEADER))
    columns = [name(field) for field in tables(slot(schema, _FIELDS)) if retype(field)]
    return base64.b64encode(data), columns
