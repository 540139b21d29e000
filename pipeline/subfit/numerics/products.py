"""Sums of products of a tile's rows: gradients, information, meat and Gram matrices.

Each sum pairs a *left* row, the product of four rows of the tile, with a panel's column x_b:

    a gradient      sum_i (w s_j)_i x_bi
    a square        sum_i (w W_jk x_a)_i x_bi,    where W_jk may itself be the product of two rows

Row 0 of the tile is all ones, and stands for a factor that is not needed. A coded column needs no product:
the left value is added to the cell of the row's level. The sums are *packed* in one vector, which holds no
cell that is always zero, and is unpacked only once it is complete.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, summing
from subfit.numerics.panels import Panel

STRIP = 8
"""Left rows that are made at once. With four columns, they fill the nearest cache."""
DENSE = -1

Entry = Callable[[int, int], tuple[int, int] | None]
"""For slots j <= k, the two rows of the tile whose product is W_jk; None where it is always zero."""


class Strips(NamedTuple):
    factors: Ints
    """(left rows, 4)."""
    table: Ints
    """For each strip: its first left row, and their count; its first sum, and the step between columns; its
    first column's row, and their count; and DENSE, or else a second row of codes and the first's multiple."""
    scratch: int
    """The first of STRIP rows of the tile."""


@dataclass(frozen=True)
class Block:
    """Packed sums, of the shape that the coefficients' numbers `down` and `across` broadcast to."""

    start: int
    down: Ints
    across: Ints
    triangle: bool = False
    """Whether the block is symmetric in its first two axes, and only its lower half is summed."""

    def values(self, sums: Floats) -> Floats:
        cells = np.broadcast(self.down, self.across)
        values = sums[self.start : self.start + cells.size].reshape(cells.shape)
        if self.triangle:
            return np.where(np.tri(len(values), dtype=bool)[..., None], values, values.transpose(1, 0, 2))
        return values


def vector(blocks: Sequence[Block], sums: Floats, size: int) -> Floats:
    total = np.zeros(size + 1)
    for block in blocks:
        total[block.down] = block.values(sums)
    return total[:-1]


def square(blocks: Sequence[Block], sums: Floats, size: int) -> Floats:
    total = np.zeros((size + 1, size + 1))
    for block in blocks:
        total[block.down, block.across] = total[block.across, block.down] = block.values(sums)
    return total[:-1, :-1]


@dataclass
class Products:
    """Collects the sums that a kernel is to take."""

    scratch: int
    size: int = 0
    _factors: list[Ints] = field(default_factory=list)
    _table: list[tuple[int, ...]] = field(default_factory=list)
    _lefts: int = 0

    @cached_property
    def strips(self) -> Strips:
        factors = np.concatenate([np.empty((0, 4), np.int64), *self._factors])
        return Strips(factors, np.array(self._table, np.int64).reshape(-1, 8), self.scratch)

    def scalars(self, pairs: Sequence[tuple[int, int]]) -> None:
        """The sum of each pair of rows' product."""
        self._add(np.array([(*pair, 0, 0) for pair in pairs]), 0, 1)

    def vector(self, panels: Sequence[Panel], first: int, weight: int) -> list[Block]:
        """Slot j has its values in the tile's row first + j."""
        blocks = []
        for panel in panels:
            lefts = np.array([(first + slot, weight, 0, 0) for slot in panel.slots])
            start = self._add(lefts, panel.row, panel.width, 0 if panel.coded else DENSE)
            blocks.append(Block(start, panel.index.T, panel.index.T))
        return blocks

    def square(self, panels: Sequence[Panel], entry: Entry, weight: int) -> list[Block]:
        blocks = []
        for a, b in combinations_with_replacement(sorted(panels, key=lambda p: (p.coded, p.width)), 2):
            pairs = [(j, k) for j, k in product(a.slots, b.slots) if a is not b or j <= k]
            if not (found := [(j, k, *rows) for j, k in pairs if (rows := entry(min(j, k), max(j, k)))]):
                continue
            cells = np.array(found)
            down, across = a.index[cells[:, 0] - a.slot].T, b.index[cells[:, 1] - b.slot].T
            lefts = np.column_stack([cells[:, 2:], np.full((len(cells), 2), (weight, 0))])
            if not a.coded:
                lefts = np.tile(lefts, (a.width, 1))
                lefts[:, 3] = a.row + np.arange(a.width).repeat(len(cells))
                start = self._add(lefts, b.row, b.width, 0 if b.coded else DENSE, triangle=a is b)
                blocks.append(Block(start, down, across[:, None], a is b))
            elif a.row == b.row:
                blocks.append(Block(self._add(lefts, b.row, b.width, 0), down, across))
            else:
                blocks.append(
                    Block(self._add(lefts, b.row, b.width * a.width, a.row, a.width), down, across[:, None])
                )
        return blocks

    def _add(
        self, lefts: Ints, row: int, columns: int, second: int = DENSE, step: int = 1, triangle: bool = False
    ) -> int:
        """The place of a new block of sums, (columns, left rows)."""
        start, count = self.size, len(lefts)
        for first in range(0, count, STRIP):
            skipped = int(lefts[first, 3]) - row if triangle else 0
            place = start + skipped * count + first, count, row + skipped, columns - skipped
            self._table.append((self._lefts + first, min(STRIP, count - first), *place, second, step))
        self._factors.append(lefts)
        self.size, self._lefts = start + columns * count, self._lefts + count
        return start


@summing
def accumulate(strips: Strips, tile: Floats, sums: Floats) -> None:
    left = tile[strips.scratch :]
    for number in range(len(strips.table)):
        strip = strips.table[number]
        count, out, step, row, columns = strip[1], sums[strip[2] :], strip[3], strip[4], strip[5]
        for j in range(count):
            factors, e = strips.factors[strip[0] + j], left[j]
            a, b, c, d = tile[factors[0]], tile[factors[1]], tile[factors[2]], tile[factors[3]]
            for i in range(TILE):
                e[i] = (a[i] * b[i]) * (c[i] * d[i])
        if strip[6] != DENSE:
            a, b, scale, second = tile[row], tile[strip[6]], 1.0 * strip[7], 1.0 * (strip[6] > 0)
            for i in range(TILE):
                cell = np.uint64(np.uint32(a[i] * scale + b[i] * second) * step)
                for j in range(count):
                    out[cell + np.uint64(j)] += left[j, i]
            continue
        fours, twos = columns - columns % 4, count - count % 2
        for k in range(0, fours, 4):
            a, b, c, d = tile[row + k], tile[row + k + 1], tile[row + k + 2], tile[row + k + 3]
            for j in range(0, twos, 2):  # eight products for six loads keep the arithmetic busy
                e, s, t, u, v = left[j], 0.0, 0.0, 0.0, 0.0
                f, w, x, y, z = left[j + 1], 0.0, 0.0, 0.0, 0.0
                for i in range(TILE):
                    s, t, u, v = s + e[i] * a[i], t + e[i] * b[i], u + e[i] * c[i], v + e[i] * d[i]
                    w, x, y, z = w + f[i] * a[i], x + f[i] * b[i], y + f[i] * c[i], z + f[i] * d[i]
                _add_four(out, k * step + j, step, s, t, u, v)
                _add_four(out, k * step + j + 1, step, w, x, y, z)
        for k in range(columns):
            for j in range(twos if k < fours else 0, count):
                e, a, s = left[j], tile[row + k], 0.0
                for i in range(TILE):
                    s += e[i] * a[i]
                out[k * step + j] += s


@summing
def _add_four(out: Floats, first: int, step: int, s: float, t: float, u: float, v: float) -> None:
    out[first] += s
    out[first + step] += t
    out[first + 2 * step] += u
    out[first + 3 * step] += v
