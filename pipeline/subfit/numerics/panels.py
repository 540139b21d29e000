"""Linear maps of a tile's rows, such as B X.

A coefficient matrix has a row for each *slot* of the output and a column for each column of the design. Most
of its cells may be empty, so it is cut into *panels*: full rectangles of adjacent slots by adjacent rows of
the tile, or by the levels of one coded term.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import memory
from subfit.design.encoding.design import Design

EMPTY, ONE = -1, -2
"""In an index of coefficients: a cell that is always zero, or always one."""


@dataclass(frozen=True)
class Panel:
    slot: int
    row: int
    """Of the tile: the first of its columns, or the one with its codes."""
    coded: bool
    index: Ints
    """(slots, columns): the number of each coefficient. A coded panel starts with the base's empty column."""

    @property
    def slots(self) -> range:
        return range(self.slot, self.slot + len(self.index))

    @property
    def width(self) -> int:
        return int(self.index.shape[1])


def panels_of(design: Design, index: Ints) -> list[Panel]:
    """From the number of the coefficient in each cell, (slots, p). The dense panels come first."""
    dense, panels = index[:, design.dense], []
    for columns in _runs([tuple(column) for column in (dense != EMPTY).T.tolist()]):
        panels += _stacked(columns.start, False, dense[:, columns])
    for number, run in enumerate(design.coded):
        panels += _stacked(len(design.dense) + number, True, np.insert(index[:, run], 0, EMPTY, axis=1))
    return panels


def _stacked(row: int, coded: bool, index: Ints) -> list[Panel]:
    filled = (index != EMPTY).any(axis=1).tolist()
    return [Panel(slots.start, row, coded, index[slots]) for slots in _runs(filled) if filled[slots.start]]


def _runs(values: Iterable[object]) -> Iterator[slice]:
    start = 0
    for _, run in groupby(values):
        yield slice(start, start := start + len(list(run)))


def addition(slot: int, row: int, slots: int = 1) -> Panel:
    """Adds a row of the tile to these slots."""
    return Panel(slot, row, False, np.full((slots, 1), ONE))


class Linear(NamedTuple):
    panels: Ints
    """For each: its first row of output, its slots, `row`, `width`, `coded`, and its first coefficient."""
    outputs: Ints
    numbers: Ints
    """Of the coefficients, panel by panel."""
    coefficients: Floats
    """A row for each set of values."""

    @classmethod
    def of(cls, panels: Sequence[Panel], first: int = 0) -> "Linear":
        """Slot 0 is the tile's row `first`. A panel may read what earlier ones wrote."""
        numbers: list[Ints] = [np.empty(0, np.int64)]
        table, outputs, size = [], set[int](), 0
        for panel in panels:
            table.append((first + panel.slot, len(panel.slots), panel.row, panel.width, panel.coded, size))
            numbers.append(panel.index.ravel())
            outputs.update(panel.slots)
            size += panel.index.size
        rows = first + np.array(sorted(outputs), np.int64)
        return cls(np.array(table, np.int64).reshape(-1, 6), rows, np.concatenate(numbers), np.empty((1, 0)))

    def at(self, values: Floats) -> "Linear":
        """With one set of values, or a row for each."""
        padded = np.zeros((len(values := np.atleast_2d(values)), values.shape[1] + 2))
        padded[:, :ONE], padded[:, ONE] = values, 1
        return self._replace(coefficients=padded.take(self.numbers, axis=1))


@compiled
def combine(linear: Linear, coefficients: Floats, tile: Floats) -> None:
    for number in range(len(linear.outputs)):
        out = tile[linear.outputs[number]]
        for i in range(TILE):
            out[i] = 0
    for number in range(len(linear.panels)):
        panel = linear.panels[number]
        first, slots, row, width, coded = panel[0], panel[1], panel[2], panel[3], panel[4]
        own = coefficients[panel[5] :]
        if not coded:
            add_products(memory(own.ctypes.data, (slots, width), np.float64), tile[row:], tile[first:])
        for j in range(slots if coded else 0):
            out, table = tile[first + j], own[j * width :]
            for i in range(TILE):
                out[i] += table[np.uint32(tile[row, i])]


@compiled
def add_products(matrix: Floats, columns: Floats, outputs: Floats) -> None:
    """outputs += matrix @ columns, in their first rows."""
    slots, width = matrix.shape
    fours = width - width % 4
    for k in range(0, fours, 4):  # they stay in the nearest cache while every slot takes its share of them
        a, b, c, d = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
        for j in range(slots):
            out, s, t, u, v = outputs[j], matrix[j, k], matrix[j, k + 1], matrix[j, k + 2], matrix[j, k + 3]
            for i in range(TILE):
                out[i] = out[i] + s * a[i] + t * b[i] + u * c[i] + v * d[i]
    for k in range(fours, width):
        for j in range(slots):
            out, a, s = outputs[j], columns[k], matrix[j, k]
            for i in range(TILE):
                out[i] += s * a[i]
