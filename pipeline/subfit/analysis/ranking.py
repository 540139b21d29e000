"""The area under ROC curves, in flat memory.

A curve ranks the rows by one class's probability, its *score*. The area is the weighted share of the pairs,
of one row in the class and one outside it, that are in the right order. A tie counts as half.

Few scores are kept as they are, and the area is exact. Many are counted in the cells between some edges.
Only the pairs within a cell are then in doubt, and not even those if all its scores are equal. They count
as half, so the area is off by at most half their share. If that is too much, the cells give better edges.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled, run

MAX_ERROR = 1e-4
KEPT_SCORES = 1 << 20
"""More than this many, over all the curves, are counted in cells."""
ALL_CELLS, FEWEST_CELLS, MOST_CELLS = 1 << 18, 1 << 13, 1 << 16
"""Over all the curves, and for each. Cells of equal weight leave an error of 1 / (2 cells)."""
OUTSIDE, INSIDE, LOWEST, HIGHEST = CELL = range(4)
"""A cell's weights, of rows outside the class and inside it, and the range of its scores."""


class Scores(NamedTuple):
    values: Floats
    """(curves, n). The curves are those of the last classes."""
    curve: Ints
    """Of each row's own class; negative if that has none."""
    weight: Floats


@dataclass(frozen=True)
class Ranks:
    """Rows as their scores, or in cells, or some of each."""

    edges: Floats
    """(curves, cells): where each cell starts."""
    kept: tuple[Scores, ...] = ()
    cells: Floats | None = None
    """(curves, cells, CELL)."""

    def __add__(self, other: "Ranks") -> "Ranks":
        cells = other.cells if self.cells is None else self.cells
        if self.cells is not None and other.cells is not None:
            cells = self.cells.copy()
            run(
                _merge, cells.reshape(-1, len(CELL)), np.ascontiguousarray(other.cells).reshape(-1, len(CELL))
            )
        both = Ranks(self.edges, self.kept + other.kept, cells)
        return both._counted() if sum(each.values.size for each in both.kept) > KEPT_SCORES else both

    def areas(self) -> tuple[Floats, float]:
        """Each curve's area, NaN if its class has no rows or all of them; and the most that any is off."""
        if self.cells is None:
            scores = Scores._make(map(np.hstack, zip(*self.kept, strict=True)))
            tables = [_tied(scores, k) for k in range(len(self.edges))]
        else:
            tables = list(self._all_cells())
        found = np.array([_area(table) for table in tables])
        return found[:, 0], float(np.nan_to_num(found[:, 1]).max())

    def better_edges(self) -> Floats:
        """At about equal steps of weight, with the class counting as much as all the rows outside it."""
        edges = self.edges.copy()
        for own, table in zip(edges, self._all_cells(), strict=True):
            if len(filled := table[table[:, OUTSIDE] + table[:, INSIDE] > 0]):
                own[1:] = _divided(filled, len(own))
        return edges

    def _all_cells(self) -> Floats:
        return np.asarray(self._counted().cells)

    def _counted(self) -> "Ranks":
        cells = np.zeros((*self.edges.shape, len(CELL))) if self.cells is None else self.cells.copy()
        for scores in self.kept:
            given = Scores._make(map(np.ascontiguousarray, scores))
            run(_count, given, self.edges, cells, np.empty(TILE, np.int64))
        return replace(self, kept=(), cells=cells)


def first_edges(classes: int) -> Floats:
    """Close together in the logit, and closest where it is small. Two classes need only one curve."""
    curves = classes if classes > 2 else 1
    cells = int(np.clip(ALL_CELLS >> (curves - 1).bit_length(), FEWEST_CELLS, MOST_CELLS))
    even = np.linspace(-1, 1, cells + 1)[1:-1]
    logits = np.clip(4 * even / (1 - np.abs(even)), -700, 700)
    return np.tile(np.append(0, 1 / (1 + np.exp(-logits))), (curves, 1))


def _divided(table: Floats, cells: int) -> Floats:
    """The edges between so many new cells. An old one that gets several is cut evenly, from end to end."""
    weights = table[:, :LOWEST]
    ends = np.cumsum((weights / np.where(weights.any(axis=0), weights.sum(axis=0), 1)).sum(axis=1))
    old = np.searchsorted(ends, np.arange(1, cells) / cells * ends[-1])
    first, last = np.searchsorted(old, old), np.searchsorted(old, old, "right") - 1
    share = (np.arange(len(old)) - first) / np.maximum(last - first, 1)
    lowest, above = table[old, LOWEST], np.nextafter(table[old, HIGHEST], 2)
    return np.asarray(np.where(share < 1, np.minimum(lowest + share * (above - lowest), above), above))


def _tied(scores: Scores, k: int) -> Floats:
    """A cell for each distinct score."""
    distinct, cell = np.unique(scores.values[k], return_inverse=True)
    weights = np.bincount(2 * cell + (scores.curve == k), scores.weight, 2 * len(distinct)).reshape(-1, 2)
    return np.column_stack([weights, distinct, distinct])


def _area(table: Floats) -> tuple[float, float]:
    totals = table[:, :LOWEST].sum(axis=0)
    if not totals.all():
        return np.nan, np.nan
    outside, inside = (table[:, :LOWEST] / totals).T
    doubtful = table[:, LOWEST] < table[:, HIGHEST]
    area = float((inside * (np.cumsum(outside) - outside / 2)).sum())
    return min(area, 1.0), float((inside * outside)[doubtful].sum() / 2)


@compiled
def _count(scores: Scores, edges: Floats, cells: Floats, place: Ints) -> int:
    """A tile's binary searches go in step, so that none waits for memory."""
    for k in range(len(edges)):
        own = edges[k]
        for start in range(0, len(scores.weight), TILE):
            values, step = scores.values[k, start : start + TILE], len(own) // 2
            for i in range(TILE):
                place[i] = 0
            while step:
                for i in range(len(values)):
                    place[i] += step * (own[np.uint64(place[i] + step)] <= values[i])
                step //= 2
            for i in range(len(values)):
                cell = cells[k, np.uint64(place[i])]
                _widen(cell, values[i], values[i])
                cell[np.uint64(scores.curve[start + i] == k)] += scores.weight[start + i]
    return 0


@compiled
def _merge(cells: Floats, others: Floats) -> int:
    for number in range(len(cells)):
        cell, other = cells[number], others[number]
        if other[OUTSIDE] + other[INSIDE] > 0:
            _widen(cell, other[LOWEST], other[HIGHEST])
            cell[OUTSIDE] += other[OUTSIDE]
            cell[INSIDE] += other[INSIDE]
    return 0


@compiled
def _widen(cell: Floats, lowest: float, highest: float) -> None:
    cell[LOWEST] = min(cell[LOWEST], lowest) if cell[OUTSIDE] + cell[INSIDE] > 0 else lowest
    cell[HIGHEST] = max(cell[HIGHEST], highest)
