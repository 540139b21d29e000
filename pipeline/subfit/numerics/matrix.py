"""Products with the design matrix X (p columns by n rows), without expanding its indicator terms."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.design import Design
from subfit.design.encoding.loading import EVERY_ROW, encode
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.numerics.layout import Layout
from subfit.numerics.panels import Linear, panels_of
from subfit.numerics.totals import INFORMATION
from subfit_io.source import Batch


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
    def recipes(self) -> tuple[Ints, Floats]:
        """The rows of `Rows.dense` that are replaced, and the combination of the columns in each."""
        if self.change is None:
            return np.empty(0, int), np.empty((0, self.width))
        recipes = self.change[self.design.dense]
        changed = np.flatnonzero(np.count_nonzero(recipes, axis=1) > 1)
        return changed, recipes[changed]

    def encode(self, batch: Batch, rates: Floats = EVERY_ROW, stream: int = 0) -> tuple[Rows, Tally]:
        rows, tally = encode(self.design, batch, rates, stream)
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

    def linear(self, coefficients: Floats, first: int) -> Linear:
        """`times` for a kernel, into the rows of its tile from `first`."""
        index = np.arange(coefficients.size).reshape(coefficients.shape)
        return Linear.of(panels_of(self.design, index), first).at(coefficients.ravel())

    def cross(self, values: Floats, rows: Rows) -> Floats:
        """S X', for S of shape (k, n)."""
        product = np.empty((len(values), self.width))
        product[:, self.design.dense] = values @ rows.dense.T
        for run, codes in zip(self.design.coded, rows.codes, strict=True):
            product[:, run] = [np.bincount(codes, row, run.stop - run.start + 1)[1:] for row in values]
        return product

    def gram(self, rows: Rows, weight: Floats) -> Floats:
        """X diag(weight) X', which is the information of one predictor whose curvature is 1."""
        return self._single.square({(0, 0): weight}, rows)

    @cached_property
    def _single(self) -> Layout:
        panels = panels_of(self.design, np.arange(self.width)[None])
        return Layout(
            self.design.shape,
            self.design.variables.family,
            np.empty(0),
            panels,
            1,
            1,
            (),
            INFORMATION,
            self.width,
        )
