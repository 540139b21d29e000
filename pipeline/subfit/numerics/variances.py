"""Each row's variance of functions of its linear predictors, by the delta method.

With V the covariance of theta and D_ik the gradient in eta of row i's function k,

    variance_ik = D_ik' (Z_i V Z_i') D_ik.

A row has one column of each coded term, so it needs only the cells of V that those select, however many
levels there are. Z_i V Z_i' is formed between *slots*, as in `layout`, so a shared slope counts once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled
from subfit.design.encoding.columns import Columns, new_tile
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tiles import Inputs, Kept, keep, load
from subfit.numerics.model import Model
from subfit.numerics.panels import EMPTY, Linear, combine


class _Tables(NamedTuple):
    dense: Ints
    """For each parameter of a dense column: its slot, and the column's row of the tile."""
    products: Linear
    """For each of those, Z_i times its row of V. Cells of coded terms count twice, for their mirror image."""
    coded: Ints
    """For each coded term in each slot: the slot, the row of its codes, and its start in `parameters`."""
    parameters: Ints
    """Of each code."""
    covariance: Floats
    """V, with a last row and column of zeros for the codes that have no parameter."""
    slots: int
    first: int
    """Of the tile's rows: the products, then Z_i V Z_i', the variances and the gradients."""


@dataclass(frozen=True)
class Variances:
    tables: _Tables
    regressions: int

    @classmethod
    def of(cls, model: Model, covariance: Floats) -> "Variances":
        layout, padded = model.layout(None), np.pad(covariance, (0, 1))
        dense, coded, own, levels = [], [], list[int](), list[int]()
        for panel in layout.panels:
            for slot, index in zip(panel.slots, panel.index, strict=True):
                if panel.coded:
                    coded.append((slot, panel.row, len(levels)))
                    levels += np.where(index == EMPTY, model.size, index).tolist()
                else:
                    dense += [(slot, row) for row in range(panel.row, panel.row + panel.width)]
                    own += index.tolist()
        times = np.where(np.isin(np.arange(model.size), levels), 2.0, 1.0)
        tables = _Tables(
            np.array(dense, np.int64).reshape(-1, 2),
            Linear.of(layout.panels, layout.shape.rows).at(padded[own, :-1] * times),
            np.array(coded, np.int64).reshape(-1, 3),
            np.array(levels, np.int64),
            padded,
            layout.predictors + 1,
            layout.shape.rows,
        )
        return cls(tables, layout.regressions)

    def __call__(self, gradients: Floats, rows: Rows) -> Floats:
        """(K, n), from gradients of shape (K, q, n). The rows are in the working columns."""
        columns, slots, count = Columns.of(rows, weighted=False), self.tables.slots, len(gradients)
        out = self.tables.first + slots + slots**2
        for k, gradient in enumerate(gradients):
            columns.add(out + count + k * slots, gradient)
        height, kept = out + count + count * slots, np.arange(out, out + count)
        return columns.sweep(_sweep, new_tile(height), 0, kept, 1.0, self.tables, self.regressions).kept


@compiled
def _sweep(
    inputs: Inputs, tile: Floats, tally: Floats, sums: Floats, kept: Kept, tables: _Tables, regressions: int
) -> int:
    slots, functions, count = tables.slots, len(kept.rows), 0
    square, variances = tile[tables.first + slots :], tile[kept.rows[0] :]
    for start in range(0, len(inputs.position), TILE):
        load(inputs, start, tile, tally)
        _between_slots(tables, tile, square)
        for k in range(functions):
            _form(square, variances[functions + k * slots :], slots, regressions, variances[k])
        count = keep(tile[inputs.weight_row], start, tile, kept, count)
    return count


@compiled
def _between_slots(tables: _Tables, tile: Floats, square: Floats) -> None:
    """A matrix with the quadratic form of Z_i V Z_i'. It is not symmetric."""
    slots, products = tables.slots, tables.products
    for cell in range(slots * slots):
        for i in range(TILE):
            square[cell, i] = 0
    for a in range(len(tables.dense)):
        combine(products, products.coefficients[a], tile)
        column, first = tile[tables.dense[a, 1]], tables.dense[a, 0] * slots - tables.first
        for n in range(len(products.outputs)):
            product, out = tile[products.outputs[n]], square[first + products.outputs[n]]
            for i in range(TILE):
                out[i] += column[i] * product[i]
    for a in range(len(tables.coded)):
        for b in range(a + 1):
            left, right, times = tables.coded[a], tables.coded[b], 1.0 + (a != b)
            out = square[left[0] * slots + right[0]]
            for i in range(TILE):
                j = tables.parameters[np.uint64(left[2]) + np.uint32(tile[left[1], i])]
                k = tables.parameters[np.uint64(right[2]) + np.uint32(tile[right[1], i])]
                out[i] += times * tables.covariance[np.uint64(j), np.uint64(k)]


@compiled
def _form(square: Floats, gradient: Floats, slots: int, regressions: int, out: Floats) -> None:
    shared = gradient[slots - 1]
    for i in range(TILE):
        shared[i], out[i] = 0, 0
    for j in range(regressions):
        for i in range(TILE):
            shared[i] += gradient[j, i]
    for j in range(slots):
        for k in range(slots):
            left, entry, right = gradient[j], square[j * slots + k], gradient[k]
            for i in range(TILE):
                out[i] += left[i] * entry[i] * right[i]
