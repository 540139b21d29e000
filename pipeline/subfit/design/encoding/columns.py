"""Columns where they lie in memory, as they are handed to a kernel; and what it hands back."""

from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, run
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.design.encoding.tiles import (
    ADDRESS,
    CLASSES,
    FIELDS,
    MISSING,
    REFUSED,
    STEP,
    VALIDITY,
    WEIGHT,
    ZERO_WEIGHT,
    Inputs,
    Kept,
    draw,
)
from subfit_io.caching import cached_property
from subfit_io.columns import BUFFER_TYPES, Buffer, buffer

TYPES = {dtype: number for number, dtype in enumerate(BUFFER_TYPES)}


class Shape(NamedTuple):
    """Of the rows that every tile starts with."""

    dense: int
    coded: int
    classes: int
    trials: bool = False
    """Whether a row of them comes just before the response."""

    @property
    def response(self) -> int:
        return self.dense + self.coded + self.trials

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


@dataclass
class Columns:
    """What to load. The arrays are read in place, so they are held here."""

    shape: Shape
    position: Ints
    names: dict[str, int] = field(default_factory=dict)
    """The data columns, in which NaN is a missing value, with their places in the tally."""
    _table: "array[int]" = field(default_factory=lambda: array("q"))
    _lookups: "array[float]" = field(default_factory=lambda: array("d"))
    _held: list[object] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Rows, *, weighted: bool = True) -> "Columns":
        shape = Shape(len(rows.dense), len(rows.codes), 0, rows.trials is not None)
        columns = cls(shape, rows.position)
        columns.add(1, rows.dense[1:])
        columns.add(shape.dense, rows.codes)
        columns.add(shape.response, rows.response)
        if rows.trials is not None:
            columns.add(shape.response - 1, rows.trials)
        if weighted:
            columns.add(shape.weight, rows.weight)
        return columns

    def add(self, row: int, values: NDArray[Any]) -> None:
        """Load one or more rows of the tile, from `row` on."""
        assert values.shape[-1] == len(self.position)
        if values.ndim == 1 or values.strides[1] != 8 or values.dtype not in (np.float64, np.int64):
            for number, each in enumerate(np.atleast_2d(values), row):
                self.read(number, buffer(each))
            return
        address, kind = values.ctypes.data, TYPES[values.dtype]
        for k in range(len(values)):
            self._table.extend((address + k * values.strides[0], kind, 8, 0, row + k, 0, 0, 0))
        self._held.append(values)

    def read(self, row: int, values: Buffer, name: str | None = None, lookup: Sequence[float] = ()) -> None:
        """Load one row. With `lookup`, each value is an index into it, from -1."""
        tallied, start = 0, len(self._lookups)
        if name is not None and name not in self.names:
            tallied = self.names[name] = CLASSES + self.shape.classes + len(self.names)
        self._lookups.extend(lookup)
        self._table.extend((values.address, TYPES[values.dtype], values.step, values.validity))
        self._table.extend((row, start, len(self._lookups), tallied))
        self._held.append(values)

    def part(self, start: int, rows: int) -> "Columns":
        """Those of some consecutive rows."""
        table = array("q", (self._table + start * self._steps).tobytes())
        return Columns(
            self.shape, self.position[start : start + rows], self.names, table, self._lookups, [self]
        )

    @cached_property
    def _steps(self) -> Ints:
        """How the table changes from one row to the next."""
        table = np.reshape(self._table, (-1, len(FIELDS)))
        steps = np.zeros_like(table)
        steps[:, ADDRESS], steps[:, VALIDITY] = table[:, STEP], table[:, VALIDITY] != 0
        return steps.ravel()

    def sweep(
        self,
        kernel: Callable[..., int],
        tile: Floats,
        sums: int,
        kept: Ints,
        share: float,
        *arguments: object,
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
            count = run(kernel, inputs, tile, tally, totals, out, *arguments)
            if count <= room:
                return Swept(self.shape, tally, totals, out.values[:, :count], position[out.place[:count]])
            room = count

    def draw(self, rates: Floats, stream: int) -> "Swept":
        """Keep each usable row with the probability that `rates` gives its class, or gives all rows."""
        rows, share = self.shape.weight + 1, float(np.minimum(rates, 1).mean())
        return self.sweep(draw, new_tile(self.shape.rows), 0, np.arange(rows), share, rates, stream)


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
        dense, codes = kept[: shape.dense], kept[shape.dense : shape.dense + shape.coded]
        response, weight = kept[shape.response], kept[shape.weight]
        if 1.1 * self.kept.size < getattr(self.kept.base, "size", 0):
            dense, response, weight = dense.copy(), response.copy(), weight.copy()
        response = response.astype(np.intp) if categorical else response
        trials = kept[shape.response - 1].copy() if shape.trials else None
        return Rows(dense, codes.astype(np.intp), response, weight, self.position, trials)


def new_tile(height: int) -> Floats:
    """It starts on a line of the cache, so that no vector lies across two."""
    space = np.zeros(height * TILE + 8)
    start = -space.ctypes.data % 64 // 8
    space[start : start + TILE] = 1
    return space[start : start + height * TILE].reshape(height, TILE)
