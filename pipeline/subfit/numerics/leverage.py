"""A row's leverage, x' G^-1 x, where G is the design's mean square without its wild rows.

It is estimated as |P x|^2, where P is G^-1/2 in a few random directions. Most rows are far from being drawn,
and a bound shows that for a fraction of the cost. With m the mean of x, and S the dense columns' spreads,

    |P x| <= |P m| + |P S| |S^-1 (x - m)| + the sum, over the coded terms, of |P (their own part of x - m)|.
"""

from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled, summing
from subfit.design.encoding.design import Design
from subfit.numerics.panels import add_products

DIRECTIONS = 8
"""With 8 random directions, about one row in a thousand gets under a tenth of its leverage."""


class Projection(NamedTuple):
    """P, and the terms of its bound, as the kernel reads them."""

    dense: Floats
    """(k, dense columns)."""
    coded: Floats
    """(levels, k): every coded term's columns, each term after zeros for its base."""
    starts: Ints
    """Of each term in `coded`."""
    centre: Floats
    scale: Floats
    level_sizes: Floats
    mean_size: float

    @classmethod
    def of(cls, design: Design, projection: Floats, mean: Floats, spread: Floats) -> "Projection":
        dense = np.ascontiguousarray(projection[:, design.dense])
        # Any positive S gives a bound, and a column that never varied must not loosen it.
        spread = np.maximum(spread[design.dense], 1e-3 / (np.linalg.norm(dense, axis=0) + 1e-100))
        terms = [np.vstack([np.zeros(len(dense)), projection[:, run].T]) for run in design.coded]
        sizes = [
            np.linalg.norm(term - projection[:, run] @ mean[run], axis=1)
            for term, run in zip(terms, design.coded, strict=True)
        ]
        return cls(
            dense,
            np.ascontiguousarray(np.vstack([np.empty((0, len(dense))), *terms])),
            np.cumsum([0, *map(len, terms)])[:-1],
            mean[design.dense],
            np.linalg.norm(dense * spread, 2) / spread,
            np.concatenate([np.empty(0), *sizes]),
            float(np.linalg.norm(projection @ mean)),
        )


_NONE = np.empty((0, 0))
NO_PROJECTION = Projection(_NONE, _NONE, np.empty(0, int), np.empty(0), np.empty(0), np.empty(0), 0.0)


@compiled
def bound(projection: Projection, tile: Floats, out: Floats) -> None:
    width = len(projection.centre)
    for i in range(TILE):
        out[i] = 0
    for k in range(width % 2, width, 2):  # the column of ones adds nothing
        a, b, centre, scale = tile[k], tile[k + 1], projection.centre[k:], projection.scale[k:]
        a0, b0, per_a, per_b = centre[0], centre[1], scale[0], scale[1]
        for i in range(TILE):
            y, z = (a[i] - a0) * per_a, (b[i] - b0) * per_b
            out[i] += y * y + z * z
    for i in range(TILE):
        out[i] = np.sqrt(out[i]) + projection.mean_size
    for term in range(len(projection.starts)):
        codes, sizes = tile[width + term], projection.level_sizes[projection.starts[term] :]
        for i in range(TILE):
            out[i] += sizes[np.uint32(codes[i])]
    for i in range(TILE):
        out[i] *= out[i]


@compiled
def leverages(projection: Projection, tile: Floats, scratch: Floats, out: Floats) -> None:
    """Of all the tile's rows."""
    directions, width = projection.dense.shape
    for j in range(directions):
        for i in range(TILE):
            scratch[j, i] = 0
    add_products(projection.dense, tile, scratch)
    for i in range(TILE):
        out[i] = 0
    for j in range(directions):
        along = scratch[j]
        for term in range(len(projection.starts)):
            codes, table = tile[width + term], projection.coded[projection.starts[term] :]
            for i in range(TILE):
                along[i] += table[np.uint32(codes[i]), j]
        for i in range(TILE):
            out[i] += along[i] * along[i]


@summing
def leverage_of(projection: Projection, tile: Floats, i: int, scratch: Floats) -> float:
    """Of the tile's i-th row. `scratch` must have room for the dense columns, in it or after it."""
    directions, width = projection.dense.shape
    for k in range(width):
        scratch[k] = tile[k, i]
    total = 0.0
    for j in range(directions):
        along = 0.0
        for k in range(width):
            along += projection.dense[j, k] * scratch[k]
        for term in range(len(projection.starts)):
            along += projection.coded[projection.starts[term] + np.int32(tile[width + term, i]), j]
        total += along * along
    return total
