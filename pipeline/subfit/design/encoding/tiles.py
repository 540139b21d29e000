"""Columns, where they lie in memory, loaded a tile at a time; and the rows that are kept of each tile.

A tile is one float64 array. It starts with `Rows.dense`, `Rows.codes`, the response, the weight and two rows
of scratch. Whoever loads it may use the rows after those. A row of the data that is incomplete, or past the
end, has the weight 0 and finite values, so sums need no other care for it.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled, run, summing
from subfit.compiled.elementary import memory, prefetch, uniform
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit_io.columns import BUFFER_TYPES, Buffer, buffer

LARGEST = 1e150
"""Values must be smaller, so that sums of their squares are finite."""
TYPES = {dtype: number for number, dtype in enumerate(BUFFER_TYPES)}
ADDRESS, TYPE, STEP, VALIDITY, ROW, LOOKUP, LOOKUP_END, TALLIED = FIELDS = range(8)
"""What the kernels know of a column: its `Buffer`, its row of the tile, its lookup and its count of gaps."""
REFUSED, MISSING, ZERO_WEIGHT, WEIGHT, WEIGHT_SQUARES, CLASSES = range(6)
"""Places in a tally. The classes' counts are followed by each data column's count of missing values."""


class Shape(NamedTuple):
    dense: int
    coded: int
    classes: int

    @property
    def response(self) -> int:
        return self.dense + self.coded

    @property
    def weight(self) -> int:
        return self.response + 1

    @property
    def spare(self) -> int:
        """Where a column may be loaded only to find its missing values."""
        return self.response + 3

    @property
    def rows(self) -> int:
        return self.response + 4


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


@dataclass
class Columns:
    """What to load. The arrays are read in place, so they are held here."""

    shape: Shape
    position: Ints
    names: dict[str, int] = field(default_factory=dict)
    """The data columns, in which NaN is a missing value, with their places in the tally."""
    _table: list[int] = field(default_factory=list)
    _lookups: list[float] = field(default_factory=list)
    _held: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Rows, *, weighted: bool = True) -> "Columns":
        shape = Shape(len(rows.dense), len(rows.codes), 0)
        columns = cls(shape, rows.position)
        columns.add(1, rows.dense[1:])
        columns.add(shape.dense, rows.codes)
        columns.add(shape.response, rows.response)
        if weighted:
            columns.add(shape.weight, rows.weight)
        return columns

    def add(self, row: int, values: NDArray[Any]) -> None:
        """Load one or more rows of the tile, from `row` on."""
        assert values.shape[-1] == len(self.position)
        if values.ndim == 1 or values.strides[1] != 8 or values.dtype not in BUFFER_TYPES:
            for number, each in enumerate(np.atleast_2d(values), row):
                self.read(number, buffer(each))
            return
        address, kind = values.ctypes.data, TYPES[values.dtype]
        for k in range(len(values)):
            self._table += address + k * values.strides[0], kind, 8, 0, row + k, 0, 0, 0
        self._held.append(values)

    def read(self, row: int, values: Buffer, name: str | None = None, lookup: Sequence[float] = ()) -> None:
        """Load one row. With `lookup`, each value is an index into it, from -1."""
        tallied, start = 0, len(self._lookups)
        if name is not None and name not in self.names:
            tallied = self.names[name] = CLASSES + self.shape.classes + len(self.names)
        self._lookups += lookup
        self._table += values.address, TYPES[values.dtype], values.step, values.validity
        self._table += row, start, len(self._lookups), tallied
        self._held.append(values)

    def sweep(
        self, kernel: Callable[..., int], height: int, sums: int, kept: Ints, share: float, *arguments: object
    ) -> "Swept":
        """Run kernel(inputs, tile, tally, sums, kept, ...), which keeps about `share` of the rows."""
        position = np.ascontiguousarray(self.position, np.int64)
        table = np.array(self._table, np.int64).reshape(-1, len(FIELDS))
        inputs = Inputs(
            table, np.array(self._lookups, float), position, self.shape.weight, self.shape.classes
        )
        room = min(len(position), int(2 * share * len(position)) + 1000)
        while True:
            tally, totals = np.zeros(CLASSES + self.shape.classes + len(self.names)), np.zeros(sums)
            out = Kept(kept, np.empty((len(kept), room)), np.empty(room + TILE, np.int64))
            count = run(kernel, inputs, _tile(height), tally, totals, out, *arguments)
            if count <= room:
                return Swept(self.shape, tally, totals, out.values[:, :count], position[out.place[:count]])
            room = count

    def draw(self, rates: Floats, stream: int) -> "Swept":
        """Keep each usable row with the probability that `rates` gives its class, or gives all rows."""
        rows, share = self.shape.weight + 1, float(np.minimum(rates, 1).mean())
        return self.sweep(_draw, self.shape.rows, 0, np.arange(rows), share, rates, stream)


@dataclass(frozen=True)
class Swept:
    shape: Shape
    tally: Floats
    sums: Floats
    kept: Floats
    position: Ints

    @property
    def refused(self) -> bool:
        return bool(self.tally[REFUSED])

    def tallied(self, names: Iterable[str], rows: int) -> Tally:
        missing, zero_weight = int(self.tally[MISSING]), int(self.tally[ZERO_WEIGHT])
        counts, classes = self.tally[CLASSES:].astype(np.intp), self.shape.classes
        gaps = {name: count for name, count in zip(names, counts[classes:].tolist(), strict=True) if count}
        total, squares = self.tally[WEIGHT:CLASSES].tolist()
        return Tally(missing, gaps, zero_weight, rows - missing, counts[:classes], total, squares)

    def rows(self, categorical: bool) -> Rows:
        """The kept rows, if the tile's first rows were copied. A few are copied again, to free the rest."""
        shape, kept = self.shape, self.kept
        dense, codes = kept[: shape.dense], kept[shape.dense : shape.response]
        response, weight = kept[shape.response], kept[shape.weight]
        if 1.1 * self.kept.size < getattr(self.kept.base, "size", 0):
            dense, response, weight = dense.copy(), response.copy(), weight.copy()
        response = response.astype(np.intp) if categorical else response
        return Rows(dense, codes.astype(np.intp), response, weight, self.position)


def _tile(height: int) -> Floats:
    """It starts on a line of the cache, so that no vector lies across two."""
    space = np.zeros(height * TILE + 8)
    start = -space.ctypes.data % 64 // 8
    space[start : start + TILE] = 1
    return space[start : start + height * TILE].reshape(height, TILE)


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
def _draw(
    inputs: Inputs, tile: Floats, tally: Floats, sums: Floats, kept: Kept, rates: Floats, stream: int
) -> int:
    response, weight, drawn = (
        tile[inputs.weight_row - 1],
        tile[inputs.weight_row],
        tile[inputs.weight_row + 1],
    )
    count = 0
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        position = inputs.position[start : start + TILE]
        for i in range(TILE):
            drawn[i] = (weight[i] > 0) * (rates[np.uint32(response[i])] if len(rates) > 1 else rates[0])
        for i in range(len(position)):
            drawn[i] -= uniform(stream, position[i])
        count = keep(drawn, start, tile, kept, count)
    return count
