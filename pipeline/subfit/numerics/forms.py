"""Quadratic forms of every row, for many directions at once.

For k pairs of directions b and v, and each row's symmetric A_i and B_i, both q x q,

    t_ik = (Z_i b_k)' A_i (Z_i b_k) + (Z_i b_k)' B_i (Z_i v_k).

Only the entries that are not always zero cost anything, and t is summed as it is made.
"""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, summing
from subfit.design.encoding.columns import Columns, new_tile
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tiles import Inputs, Kept, load
from subfit.numerics.derivatives import Entries
from subfit.numerics.layout import NO_ROWS, Layout
from subfit.numerics.model import Model
from subfit.numerics.panels import Linear, combine


@dataclass(frozen=True)
class Forms:
    layout: Layout
    first: Linear
    second: Linear

    @classmethod
    def of(cls, model: Model, b: Floats, v: Floats) -> "Forms":
        """Both are (k, d); or v has no rows, if no B will be given."""
        layout = model.layout(None)
        return cls(layout, layout.eta.at(b), layout.eta_from(layout.places.score).at(v))

    def sums(self, rows: Rows, own: Entries, mixed: Entries | None = None) -> tuple[Floats, Floats]:
        """Of t and of t^2, over the rows. `own` is A, and `mixed` is B."""
        at, columns, products = self.layout.places, Columns.of(rows, weighted=False), []
        b, v, row = at.eta, at.score, at.scratch
        for (j, k), entry in own.items():
            columns.add(row, entry if j == k else 2 * entry)
            products.append((row, b + j, b + k))
            row += 1
        for (j, k), entry in (mixed or {}).items():
            columns.add(row, entry)
            products += [(row, b + m, v + n) for m, n in sorted({(j, k), (k, j)})]
            row += 1
        count = len(self.first.coefficients)
        given = self.first, self.second, np.array(products), at.rate
        sums = columns.sweep(_sum, new_tile(row), 2 * count, NO_ROWS, 0, *given).sums
        return sums[:count], sums[count:]


@summing
def _sum(
    inputs: Inputs,
    tile: Floats,
    tally: Floats,
    sums: Floats,
    kept: Kept,
    first: Linear,
    second: Linear,
    products: Ints,
    row: int,
) -> int:
    form, count = tile[row], len(first.coefficients)
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        for k in range(count):
            combine(first, first.coefficients[k], tile)
            if len(second.coefficients):
                combine(second, second.coefficients[k], tile)
            for i in range(TILE):
                form[i] = 0
            for n in range(len(products)):
                a, b, c = tile[products[n, 0]], tile[products[n, 1]], tile[products[n, 2]]
                for i in range(TILE):
                    form[i] += a[i] * b[i] * c[i]
            total, squares = 0.0, 0.0
            for i in range(TILE):
                total, squares = total + form[i], squares + form[i] * form[i]
            sums[k] += total
            sums[count + k] += squares
    return 0
