"""A column's type, and its values as numbers, as labels or as Arrow.

Arrow's own `to_numpy` and `array` import pandas, and its kernels import `pyarrow.compute`, so the common
types are read straight from their buffers.
"""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from functools import cache
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from subfit_io.types import Label, Mask

Kind = Literal["number", "boolean", "text", "other"]
Array = NDArray[Any]
Values: TypeAlias = "pa.Array | Array"
"""Rows of one column. A NumPy array is always of Booleans, integers or floats."""

UNREADABLE = pa.struct([])
"""Stands for the type of a column that has none in Arrow."""

BUFFER_TYPES = tuple(map(np.dtype, ("f8", "f4", "i8", "i4", "i2", "i1", "u1")))
_IN_PLACE = {pa.from_numpy_dtype(dtype).id: dtype for dtype in BUFFER_TYPES}
_OWN_CODES = 128  # whole numbers under this are their own codes
_SMALL_SPAN = 2048  # whole numbers this close together are coded by subtraction, with no sorting
_EXACT_DIGITS = 15  # decimal digits that a float64 always holds


def plain(type_: pa.DataType) -> pa.DataType:
    """The type without the choices that only concern storage."""
    if types.is_primitive(type_):
        return type_
    if types.is_dictionary(type_):
        return plain(type_.value_type)
    if types.is_large_string(type_) or types.is_string_view(type_):
        return pa.string()
    if types.is_large_binary(type_) or types.is_binary_view(type_):
        return pa.binary()
    if isinstance(type_, pa.JsonType):
        return pa.string()
    return type_


def is_wide_decimal(type_: pa.DataType) -> bool:
    """Whether it has more digits than a float64 holds."""
    return bool(types.is_decimal(type_) and type_.precision > _EXACT_DIGITS)


def kind_of(type_: pa.DataType) -> Kind:
    type_ = plain(type_)
    if types.is_boolean(type_):
        return "boolean"
    if types.is_integer(type_) or types.is_floating(type_) or types.is_decimal(type_) or types.is_null(type_):
        return "number"
    if types.is_string(type_) or types.is_binary(type_) or types.is_fixed_size_binary(type_):
        return "text"
    return "text" if isinstance(type_, pa.UuidType) else "other"


def common_type(found: Iterable[pa.DataType]) -> pa.DataType | None:
    """One type that holds them all, or None if they are of different kinds."""
    # By name, because an extension type defined in Python has no hash.
    distinct = list({str(plain(t)): plain(t) for t in found if not types.is_null(t)}.values())
    if len(distinct) < 2:
        return distinct[0] if distinct else pa.null()
    kinds = {kind_of(type_) for type_ in distinct}
    if len(kinds) > 1:
        return None
    try:
        schemas = [pa.schema([("column", type_)]) for type_ in distinct]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except pa.ArrowException:
        return pa.float64() if kinds == {"number"} else None


def type_of(values: Values) -> pa.DataType:
    return pa.from_numpy_dtype(values.dtype) if isinstance(values, np.ndarray) else plain(values.type)


def from_numpy(array: Array) -> Values:
    """Numbers stay as they are; text, times and masked arrays become Arrow."""
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    if array.dtype.kind in "biuf" and not isinstance(array, np.ma.MaskedArray):
        return array
    if array.dtype.kind in "SUT":
        return pa.array(array.tolist(), pa.binary() if array.dtype.kind == "S" else pa.string())
    return pa.array(array, from_pandas=not isinstance(array, np.ma.MaskedArray))


@cache
def _dtype(type_: pa.DataType) -> np.dtype[Any]:
    letter = "f" if types.is_floating(type_) else "u" if types.is_unsigned_integer(type_) else "i"
    return np.dtype(f"{letter}{type_.byte_width}")


def _bits(buffer: pa.Buffer, offset: int, length: int) -> Mask:
    first, skipped = divmod(offset, 8)
    packed = np.frombuffer(buffer, np.uint8, offset=first)
    return np.unpackbits(packed, count=skipped + length, bitorder="little")[skipped:].view(np.bool_)


def _present(array: pa.Array) -> Mask | None:
    return _bits(array.buffers()[0], array.offset, len(array)) if array.null_count else None


def unpack(values: Values) -> tuple[Array, Mask | None]:
    """The stored numbers (ticks, for times), and which are not null, if any is null."""
    if isinstance(values, np.ndarray):
        return values, None
    type_, length = values.type, len(values)
    if values.null_count == length:
        return np.zeros(length), np.zeros(length, np.bool_)
    if isinstance(type_, pa.DictionaryType):
        entries, known = unpack(values.dictionary)
        codes = _indices(values)
        return entries[codes], codes >= 0 if known is None else (codes >= 0) & known[codes]
    if types.is_decimal(type_):
        # Arrow's cast can be an ulp off, and then 0.3 would not equal 0.3.
        if is_wide_decimal(type_):
            return unpack(values.cast(pa.string()).cast(pa.float64()))
        data, present = unpack(values.cast(pa.float64()))
        return data.round(type_.scale), present
    buffer = values.buffers()[1]
    if types.is_boolean(type_):
        return _bits(buffer, values.offset, length), _present(values)
    dtype = _dtype(type_)
    return np.frombuffer(buffer, dtype, length, values.offset * dtype.itemsize), _present(values)


def _indices(array: pa.DictionaryArray) -> Array:
    data, present = unpack(array.indices)
    codes = data if data.dtype.kind == "i" else data.astype(np.intp)
    return codes if present is None else codes | (present.view(np.int8) - 1)


def numbers(values: Values) -> Array:
    data, present = unpack(values)
    if data.dtype == np.bool_:
        data = data.view(np.uint8)
    return data if present is None else np.where(present, data, np.nan)


class Buffer(NamedTuple):
    """Numbers where they lie in memory. It is valid for as long as it is held."""

    address: int
    dtype: np.dtype[Any]
    step: int
    """Bytes from one number to the next. Only floats may lie apart, as in a matrix's column."""
    validity: int
    """The address of the first value's bit in Arrow's bitmap, times 8; or 0 if no value is null."""
    owner: Values


def buffer(values: Values) -> Buffer:
    """The commonest types stay in place. The others are converted to float64."""
    if not isinstance(values, np.ndarray) and (dtype := _IN_PLACE.get(values.type.id)):
        (bitmap, data), offset = values.buffers(), values.offset
        validity = 8 * bitmap.address + offset if values.null_count else 0
        return Buffer(
            data.address + offset * dtype.itemsize if data else 0, dtype, dtype.itemsize, validity, values
        )
    array = numbers(values)
    if not (array.dtype in BUFFER_TYPES[:2] and array.flags.aligned and array.strides[0] > 0):
        array = np.require(array, array.dtype if array.dtype in BUFFER_TYPES else float, ("C", "A"))
    return Buffer(array.ctypes.data, array.dtype, array.strides[0], 0, array)


def labels(values: Values) -> tuple[Array, list[Label]]:
    """Codes, with -1 for null and NaN, and the labels that they point to."""
    type_ = type_of(values)
    if not isinstance(values, np.ndarray):
        if kind_of(type_) == "text":
            return _text_labels(values)
        if is_wide_decimal(type_):
            codes, digits = _text_labels(values.cast(type_).cast(pa.string()))
            return codes, [int(n) if n == int(n) else float(n) for n in map(Decimal, map(str, digits))]
    data, present = unpack(values)
    data = np.ascontiguousarray(data)
    if (present is None and data.dtype.kind != "f") or (present := not_missing(data, present)).all():
        return _code(data)
    codes = np.full(len(data), -1, np.intp)
    codes[present], found = _code(data[present])
    return codes, found


def _text_labels(array: pa.Array) -> tuple[Array, list[Label]]:
    uuids = isinstance(array.type, pa.UuidType)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if not types.is_dictionary(array.type):
        array = array.cast(plain(array.type)).dictionary_encode()
    codes, entries = _indices(array), array.dictionary.to_pylist()
    if uuids:
        entries = [str(UUID(bytes=entry)) for entry in entries]
    if (known := _present(array.dictionary)) is not None:
        codes = np.where(known[codes], codes, -1)
    return codes, [e.decode(errors="backslashreplace") if isinstance(e, bytes) else e or "" for e in entries]


def categories(values: Values) -> tuple[Label, ...]:
    """The entries of the rows' dictionary, in order; none if they have no dictionary."""
    if not isinstance(values, pa.DictionaryArray):
        return ()
    codes, found = labels(values.dictionary)
    return tuple(dict.fromkeys(found[code] for code in codes.tolist() if code >= 0))


def take(values: Values, rows: Array) -> Values:
    if isinstance(values, np.ndarray):
        return values[rows]
    if types.is_string_view(values.type) or types.is_binary_view(values.type):  # Arrow cannot take from these
        values = values.cast(plain(values.type))
    return values.take(arrow(rows, pa.int64()))


def not_missing(data: Array, present: Mask | None) -> Mask:
    """Where a value is neither null nor NaN."""
    known = ~np.isnan(data) if data.dtype.kind == "f" else np.ones(len(data), np.bool_)
    return known if present is None else known & present


def missing(values: Values) -> Mask | None:
    """Where a column of any type is null or NaN; None if it never is."""
    if kind_of(type_of(values)) == "number":
        data, present = unpack(values)
        if present is None and (data.dtype.kind != "f" or not np.isnan(data.min(initial=0))):
            return None
        gaps = ~not_missing(data, present)
    elif isinstance(values, pa.DictionaryArray) and values.dictionary.null_count:
        gaps = labels(values)[0] < 0
    else:
        present = None if isinstance(values, np.ndarray) else _present(values)
        return None if present is None else ~present
    return gaps if gaps.any() else None


def _code(data: Array) -> tuple[Array, list[Label]]:
    if data.dtype == np.bool_:
        return data.view(np.int8), [False, True]
    if len(data):
        low, high = data.min().item(), data.max().item()
        if data.dtype.kind == "i" and 0 <= low <= high < _OWN_CODES:
            return data, list(range(high + 1))
        if high - low < _SMALL_SPAN and abs(low) < 2**52:
            codes = data.astype(np.intp)
            if data.dtype.kind != "f" or (codes == data).all():
                codes -= int(low)
                return codes, list(range(int(low), int(high) + 1))
    distinct, codes = np.unique(data, return_inverse=True)
    return codes, [int(v) if isinstance(v, float) and v.is_integer() else v for v in distinct.tolist()]


def arrow(values: Values, type_: pa.DataType) -> pa.Array:
    if isinstance(values, np.ndarray):
        data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
        buffers = [None, pa.py_buffer(np.ascontiguousarray(data))]
        values = pa.Array.from_buffers(type_of(values), len(values), buffers)
    if types.is_dictionary(values.type):
        return arrow(values.dictionary, type_).take(values.indices)
    # Widening an int64 to a float64 counts as unsafe, and is what the other files hold.
    return values if values.type == type_ else values.cast(type_, safe=not types.is_floating(type_))


def strings(texts: Sequence[str]) -> pa.Array:
    return _binary([text.encode(errors="backslashreplace") for text in texts]).view(pa.string())


def _binary(entries: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, entries)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(entries))]
    return pa.Array.from_buffers(pa.binary(), len(entries), buffers)


def from_labels(labels: Sequence[Label], type_name: str) -> pa.Array:
    """Labels as the column held them, given the text of its type."""
    name, *sizes = re.findall(r"\w+", type_name)
    if type_name == str(pa.uuid()):
        stored = _binary([UUID(str(label)).bytes for label in labels]).cast(pa.binary(16))
        return pa.ExtensionArray.from_storage(pa.uuid(), stored)
    if name.startswith("decimal"):
        type_ = getattr(pa, name)(*map(int, sizes))
        return strings([f"{Decimal(str(label)):.{type_.scale}f}" for label in labels]).cast(type_)
    texts = strings(list(map(str, labels)))
    return texts.cast(pa.binary(*map(int, sizes)) if "binary" in name else pa.type_for_alias(name))


def time_at(tick: int, type_: pa.DataType) -> Any:
    """The date or time that one of `labels` stands for."""
    ticks = np.array([tick], f"i{type_.byte_width}")
    return arrow(ticks, pa.from_numpy_dtype(ticks.dtype)).view(type_)[0].as_py()
