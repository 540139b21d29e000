"""Compiled: loading a tile of the columns, and copying out the rows that are kept of it.

A tile is one float64 array. It starts with `Rows.dense`, `Rows.codes`, any trials, the response, the weight
and two rows of scratch. Whoever loads it may use the rows after those. A row of the data that is incomplete,
or past the end, has the weight 0 and finite values, so sums need no other care for it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled, summing
from subfit.compiled.elementary import memory, prefetch, uniform

LARGEST = 1e150
"""Values must be smaller, so that sums of their squares are finite."""
ADDRESS, TYPE, STEP, VALIDITY, ROW, LOOKUP, LOOKUP_END, TALLIED = FIELDS = range(8)
"""What the kernels know of a column: its `Buffer`, its row of the tile, its lookup and its count of gaps."""
REFUSED, MISSING, ZERO_WEIGHT, WEIGHT, WEIGHT_SQUARES, CLASSES = range(6)
"""Places in a tally. The classes' counts are followed by each data column's count of missing values."""


class Inputs(NamedTuple):
    columns: Ints
    """A row of FIELDS for each."""
    lookups: Floats
    position: Ints
    weight_row: int
    classes: int


class Kept(NamedTuple):
    rows: Ints
    """Those of the tile that are copied."""
    values: Floats
    place: Ints
    """Of each kept row of the data, in its batch."""


@summing
def load(inputs: Inputs, start: int, tile: Floats, tally: Floats) -> None:
    """Fill the tile with the rows from `start`, and count them."""
    size = min(TILE, len(inputs.position) - start)
    response, weight, gap = tile[inputs.weight_row - 1], tile[inputs.weight_row], tile[inputs.weight_row + 1]
    for i in range(TILE):
        weight[i], gap[i] = i < size, 0
    regular = True
    for number in range(len(inputs.columns)):
        column = inputs.columns[number]
        row = tile[column[ROW]]
        _read(column[ADDRESS] + column[STEP] * start, column[TYPE], column[STEP], size, row)
        if column[VALIDITY]:
            _mark_nulls(column[VALIDITY] + start, size, row)
        if column[LOOKUP] < column[LOOKUP_END]:
            lookup = inputs.lookups[column[LOOKUP] : column[LOOKUP_END]]
            for i in range(size):
                row[i] = lookup[np.uint32(min(max(row[i] + 1, 0.0), len(lookup) - 1.0))]
        if not _ordinary(row):
            regular = False
            if column[TALLIED]:
                gaps = 0
                for i in range(TILE):
                    gaps += row[i] != row[i]
                    gap[i] += row[i] != row[i]
                tally[column[TALLIED]] += gaps

    negative, missing, positive, total, squares = 0, 0, 0, 0.0, 0.0
    for i in range(TILE):
        w = 0.0 if gap[i] > 0 else weight[i]
        weight[i] = w
        negative, missing, positive = negative + (w < 0), missing + (gap[i] > 0), positive + (w > 0)
        total, squares = total + w, squares + w * w
    tally[REFUSED] += negative
    tally[MISSING] += missing
    tally[ZERO_WEIGHT] += size - missing - positive
    tally[WEIGHT] += total
    tally[WEIGHT_SQUARES] += squares
    # A row with no weight is cleared even if it is finite, since its terms could overflow.
    for number in range(1, 1 if regular and positive == size else inputs.weight_row + 1):
        row = tile[number]
        for i in range(TILE):
            row[i] = row[i] if weight[i] > 0 else 0.0
        if not _ordinary(row):
            tally[REFUSED] += 1
            for i in range(TILE):
                row[i] = 0
    for number in range(inputs.classes):
        members = 0
        for i in range(TILE):
            members += (response[i] == number) & (weight[i] > 0)
        tally[CLASSES + number] += members


@compiled
def _ordinary(row: Floats) -> bool:
    small = 0
    for i in range(TILE):
        small += abs(row[i]) < LARGEST
    return small == TILE


@compiled
def _read(address: int, kind: int, step: int, size: int, row: Floats) -> None:
    """`kind` is a place in `BUFFER_TYPES`."""
    # The processor cannot follow so many columns by itself.
    for ahead in range(0, step * TILE if step <= 8 else 0, 64):
        prefetch(address + step * TILE + ahead)
    if kind == 0 and step == 8:
        _widen(memory(address, (size,), np.float64), row)
    elif kind == 1 and step == 4:
        _widen(memory(address, (size,), np.float32), row)
    elif kind <= 1:
        for i in range(size):
            at = address + step * i
            row[i] = memory(at, (1,), np.float32)[0] if kind else memory(at, (1,), np.float64)[0]
    elif kind == 2:
        _widen(memory(address, (size,), np.int64), row)
    elif kind == 3:
        _widen(memory(address, (size,), np.int32), row)
    elif kind == 4:
        _widen(memory(address, (size,), np.int16), row)
    elif kind == 5:
        _widen(memory(address, (size,), np.int8), row)
    else:
        _widen(memory(address, (size,), np.uint8), row)
    for i in range(size, TILE):
        row[i] = 0


@compiled
def _mark_nulls(first: int, size: int, row: Floats) -> None:
    """`first` is the address of the first row's bit, times 8."""
    skipped = first % 8
    bitmap = memory(first // 8, ((skipped + size + 7) // 8,), np.uint8)
    for byte in range(len(bitmap)):
        if bitmap[byte] != 255:
            for bit in range(max(8 * byte, skipped), min(8 * byte + 8, skipped + size)):
                row[bit - skipped] += 0.0 if bitmap[byte] >> (bit & 7) & 1 else np.nan


@compiled
def _widen(values: NDArray[Any], row: Floats) -> None:
    for i in range(len(values)):
        row[i] = values[i]


@compiled
def keep(flags: Floats, start: int, tile: Floats, kept: Kept, count: int) -> int:
    """Copy out the flagged rows. With no room, only count them."""
    room = kept.values.shape[1]
    chosen, found = kept.place[min(count, room) :], 0
    for i in range(TILE):
        chosen[np.uint64(found)] = i
        found += flags[i] > 0
    if count + found <= room:
        for number in range(len(kept.rows)):
            row, out = tile[kept.rows[number]], kept.values[number, count:]
            if found == TILE:
                _widen(row, out)
            else:
                for i in range(found):
                    out[i] = row[np.uint64(chosen[i])]
        for i in range(found):
            chosen[i] += start
    return count + found


@compiled
def draw(
    inputs: Inputs, tile: Floats, tally: Floats, sums: Floats, kept: Kept, rates: Floats, stream: int
) -> int:
    response, weight = tile[inputs.weight_row - 1], tile[inputs.weight_row]
    drawn, count = tile[inputs.weight_row + 1], 0
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        position = inputs.position[start : start + TILE]
        for i in range(TILE):
            drawn[i] = (weight[i] > 0) * (rates[np.uint32(response[i])] if len(rates) > 1 else rates[0])
        for i in range(len(position)):
            drawn[i] -= uniform(stream, position[i])
        count = keep(drawn, start, tile, kept, count)
    return count
