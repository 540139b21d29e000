"""Products with the design matrix X (p columns by n rows), without expanding its indicator terms."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit_io.source import Batch

NARROW = 150
"""Pairs of columns that are worth multiplying out."""


@dataclass(frozen=True)
class ColumnGroup:
    """Columns that are multiplied in one go: some rows of `Rows.dense`, or one row of `Rows.codes`."""

    columns: Ints
    stored: slice | Ints | int

    def of(self, rows: Rows) -> NDArray[Any]:
        return rows.codes[self.stored] if isinstance(self.stored, int) else rows.dense[self.stored]


@dataclass(frozen=True, eq=False)
class Matrix:
    """The design as the fit sees it.

    A column that nearly repeats earlier ones (epoch seconds beside the intercept, say) is replaced
    by what is left of it: the working columns are `change` @ X. See `subfit.numerics.conditioning`.
    """

    design: Design
    change: Floats | None = None
    noise: Floats | float = 0.0
    """For each column, the size below which what is left of it is only rounding."""
    precision: Floats | float = 0.0
    """For each column as it was stored, the error in its values. See `subfit.numerics.rounding`."""

    @property
    def width(self) -> int:
        return len(self.design.columns)

    @property
    def stored_width(self) -> int:
        """Numbers held for one row."""
        return len(self.design.dense) + len(self.design.coded) + 3

    @cached_property
    def parts(self) -> list[ColumnGroup]:
        """All dense columns, then each coded term."""
        coded = [
            ColumnGroup(np.arange(run.start, run.stop), row) for row, run in enumerate(self.design.coded)
        ]
        return [ColumnGroup(self.design.dense, slice(None)), *coded]

    @cached_property
    def recipes(self) -> tuple[Ints, Floats]:
        """The rows of `Rows.dense` that are replaced, and the combination of the columns in each."""
        if self.change is None:
            return np.empty(0, int), np.empty((0, self.width))
        recipes = self.change[self.design.dense]
        changed = np.flatnonzero(np.count_nonzero(recipes, axis=1) > 1)
        return changed, recipes[changed]

    def encode(self, batch: Batch) -> tuple[Rows, Tally]:
        rows, tally = self.design.encode(batch)
        return self._replaced(rows), tally

    def working(self, rows: Rows) -> Rows:
        """Rows that the design encoded, in the working columns."""
        return rows if self.change is None else self._replaced(replace(rows, dense=rows.dense.copy()))

    def original(self, rows: Rows) -> Rows:
        """The reverse of `working`, but for rounding."""
        if self.change is None:
            return rows
        dense, coded = self.design.dense, self.change.copy()
        coded[:, dense] = 0
        mixed = rows.dense - self.times(coded[dense], rows)
        return replace(rows, dense=np.linalg.inv(self.change[np.ix_(dense, dense)].T).T @ mixed)

    def _replaced(self, rows: Rows) -> Rows:
        changed, recipes = self.recipes
        if changed.size:
            rows.dense[changed] = self.times(recipes, rows)
        return rows

    def expanded(self, rows: Rows) -> Floats:
        """X itself. Keep p n small."""
        columns = np.empty((self.width, len(rows)))
        columns[self.design.dense] = rows.dense
        for run, codes in zip(self.design.coded, rows.codes, strict=True):
            columns[run] = codes == np.arange(1, run.stop - run.start + 1)[:, None]
        return columns

    def times(self, coefficients: Floats, rows: Rows) -> Floats:
        """B X, for B of shape (k, p)."""
        product = coefficients[:, self.design.dense] @ rows.dense
        if self.design.coded:
            looked_up = np.zeros(product.shape[::-1])
            for run, codes in zip(self.design.coded, rows.codes, strict=True):
                table = np.zeros((run.stop - run.start + 1, len(coefficients)))
                table[1:] = coefficients[:, run].T
                looked_up += table.take(codes, axis=0)
            product += looked_up.T
        return product

    def cross(self, values: Floats, rows: Rows) -> Floats:
        """S X', for S of shape (k, n)."""
        product = np.empty((len(values), self.width))
        product[:, self.design.dense] = values @ rows.dense.T
        for part in self.parts[1:]:
            product[:, part.columns] = _sums_by_code(values, part, rows)
        return product

    def gram(self, rows: Rows, weight: Floats) -> Floats:
        """X diag(weight) X'."""
        gram = np.empty((self.width, self.width))
        for number, left in enumerate(self.parts):
            for right in self.parts[number:]:
                block = _weighted_product(left, right, rows, weight)
                gram[np.ix_(left.columns, right.columns)] = block
                gram[np.ix_(right.columns, left.columns)] = block.T
        return gram


def weighted_products(
    left: ColumnGroup, right: ColumnGroup, rows: Rows, weights: Sequence[Floats]
) -> Iterable[Floats]:
    """X_left diag(w) X_right' for each w. Dense parts come before coded ones."""
    a, b = left.of(rows), right.of(rows)
    if len(weights) < 3 or b.ndim == 1 or len(a) * len(b) > NARROW:
        return (_weighted_product(left, right, rows, weight) for weight in weights)
    # With few columns, one product of all the weights with all pairs of columns is far quicker.
    down, across = np.triu_indices(len(a)) if left is right else np.indices((len(a), len(b))).reshape(2, -1)
    pairs = np.empty((len(down), len(rows)))
    for j, k, out in zip(down, across, pairs, strict=True):
        np.multiply(a[j], b[k], out=out)
    blocks = np.empty((len(weights), len(a), len(b)))
    blocks[:, down, across] = np.stack(weights) @ pairs.T
    if left is right:
        blocks[:, across, down] = blocks[:, down, across]
    return blocks


def _weighted_product(left: ColumnGroup, right: ColumnGroup, rows: Rows, weight: Floats) -> Floats:
    a, b = left.of(rows), right.of(rows)
    if b.ndim == 2 and left is right and (weight.min(initial=0) >= 0 or weight.max() <= 0):
        root = a * np.sqrt(np.abs(weight))
        square: Floats = root @ root.T  # NumPy sees the symmetry, and does half the work
        return square if weight.min(initial=0) >= 0 else -square
    if b.ndim == 2:
        product: Floats = (a * weight) @ b.T if len(a) <= len(b) else a @ (b * weight).T
        return product
    if a.ndim == 2:
        return _sums_by_code(a * weight, right, rows)
    if left is right:
        return np.diag(_sums_by_code(weight[None], right, rows)[0])
    shape = len(left.columns) + 1, len(right.columns) + 1
    cells = a.astype(np.intp) * shape[1] + b.astype(np.intp, copy=False)
    return np.bincount(cells, weight, shape[0] * shape[1]).reshape(shape)[1:, 1:].astype(float)


def _sums_by_code(values: Floats, part: ColumnGroup, rows: Rows) -> Floats:
    codes = part.of(rows).astype(np.intp, copy=False)
    return np.array([np.bincount(codes, row, len(part.columns) + 1)[1:] for row in values], dtype=float)
