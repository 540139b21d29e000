"""Keys: labels of any type as whole numbers, which are the same in every file and every process.

A key is a hash of the label's value, uniform on [0, KEYS). Among ten million labels, the chance that any two
share one is 1 in 100,000, and the harm would be to merge those two.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit.arrays import Ints
from subfit.compiled import compiled, run
from subfit.compiled.elementary import memory
from subfit_io.columns import Values, arrow, kind_of, type_of, unpack
from subfit_io.errors import DataError
from subfit_io.source import Batch

KEYS = 1 << 62


def label_keys(batch: Batch, name: str) -> Ints:
    """For each row that was scanned, before the filter. The key of a missing label means nothing."""
    return batch.of_scanned((label_keys, name), lambda: _label_keys(batch, name))


def _label_keys(batch: Batch, name: str) -> Ints:
    values = batch.values[name]
    type_ = batch.casts.get(name, type_of(values))
    if pa.types.is_nested(type_):
        raise DataError(f"Column {name!r} has the type {type_}, which is no label. Use a number or text.")
    if isinstance(values, pa.DictionaryArray) and 0 < len(values.dictionary) <= len(values):
        places = unpack(values.indices)[0].astype(np.intp, copy=False)
        return _keys(values.dictionary, type_).take(places, mode="clip")
    return _keys(values, type_)


def joined(left: Ints, right: Ints) -> Ints:
    """The keys of pairs of labels."""
    keys = np.empty(len(left), np.int64)
    run(_hash_pairs, np.ascontiguousarray(left), np.ascontiguousarray(right), keys)
    return keys


def salted(words: Ints, salt: int) -> Ints:
    """Keys of these numbers. Those of another salt are independent of them."""
    return joined(np.full(len(words), salt), words)


def distinct(keys: Ints) -> tuple[Ints, Ints]:
    """The number of each key, in order of appearance; and the place where each number first appears."""
    table = np.zeros(1 << (2 * len(keys)).bit_length(), np.int32)
    numbers, first = np.empty(len(keys), np.int64), np.empty(len(keys), np.int64)
    return numbers, first[: run(_number, np.ascontiguousarray(keys), table, numbers, first)]


def _keys(values: Values, type_: pa.DataType) -> Ints:
    array = arrow(values, type_)
    if isinstance(array, pa.ExtensionArray):
        array = array.storage
    if pa.types.is_decimal(array.type) or pa.types.is_interval(array.type):
        array = array.view(pa.binary(array.type.byte_width))
    if kind_of(array.type) != "text":
        data = unpack(array)[0]
        # Adding zero makes -0.0 the same label as 0.0.
        return salted(
            (data + np.float64(0)).astype(float).view(np.int64)
            if data.dtype.kind == "f"
            else data.astype(np.int64),
            0,
        )
    array, keys = array.cast(pa.large_binary()), np.empty(len(array), np.int64)
    _, ends, text = array.buffers()
    offsets = np.frombuffer(ends, np.int64, len(array) + 1, 8 * array.offset)
    run(_hash_text, text.address if text else 0, offsets, keys)
    return keys


@compiled
def _mix(word: Any) -> Any:
    """The output function of SplitMix64 (Steele, Lea and Flood, 2014), which is one to one."""
    word = word + np.uint64(0x9E3779B97F4A7C15)
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@compiled
def _hash_pairs(left: Ints, right: Ints, keys: Ints) -> int:
    for i in range(len(keys)):
        keys[i] = _mix(_mix(np.uint64(left[i])) ^ np.uint64(right[i])) >> np.uint64(2)
    return 0


@compiled
def _hash_text(address: int, offsets: Ints, keys: Ints) -> int:
    for i in range(len(keys)):
        size = offsets[i + 1] - offsets[i]
        text, state = memory(address + offsets[i], (size,), np.uint8), _mix(np.uint64(size))
        for start in range(0, size, 8):
            word = np.uint64(0)
            for k in range(start, min(start + 8, size)):
                word = word << np.uint64(8) | np.uint64(text[k])
            state = _mix(state ^ word)
        keys[i] = state >> np.uint64(2)
    return 0


@compiled
def _number(keys: Ints, table: NDArray[np.int32], numbers: Ints, first: Ints) -> int:
    """By open addressing. The table holds each number plus one."""
    count, last = 0, len(table) - 1
    for i in range(len(keys)):
        slot = keys[i] & last
        while table[slot] and keys[first[table[slot] - 1]] != keys[i]:
            slot = (slot + 1) & last
        if not table[slot]:
            first[count] = i
            count += 1
            table[slot] = count
        numbers[i] = table[slot] - 1
    return count
