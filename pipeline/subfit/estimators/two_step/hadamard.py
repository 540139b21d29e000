"""The information, estimated from a subsampled randomized Hadamard transform of its square root.

A block of n rows has q linear predictors and d parameters. Each of the q columns of the Cholesky factors of
the rows' curvatures gives a matrix A, (m, d), padded with zeros so that m is a power of two. The block's
information, (d, d), is the sum of A'A over them, and each A'A is estimated by

    (S H D A)'(S H D A) / s,    s = share n / (m q).

D, (m, m), flips signs at random, H is the orthonormal Hadamard matrix, and S keeps each row with probability
s. H spreads every row of A over all the rows, so a few of them miss nothing.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.numerics.derivatives import Derivatives
from subfit.numerics.model import Model
from subfit.numerics.sampling import generator

SKETCH_DRAW = 105
"""A stream of random numbers."""
BLOCK_VALUES = 1 << 18
"""Numbers in the part of A that is transformed at once: 1 MB, to stay in the processor's cache."""
RADIX = 16
"""H is a Kronecker product of matrices of this size, so the transform is a few matrix products."""
PIVOT = 1e-10
"""A pivot under this share of its diagonal entry is a rounded zero, and its root would magnify noise."""


def sketch(model: Model, theta: Floats, share: float, seed: int, rows: Rows) -> Floats:
    """An unbiased estimate of these rows' information, (d, d), from about `share` as many mixed rows."""
    total = np.zeros((model.size, model.size))
    step = 1 << max(8, (BLOCK_VALUES // model.size).bit_length() - 1)
    for start in range(0, len(rows), step):
        block = rows[start : start + step]
        random = generator(seed, SKETCH_DRAW, int(block.position[0]))
        design = model.matrix.times(np.eye(model.matrix.width), block).astype(np.float32)[model.columns]
        terms, length = model.derivatives(theta, block), 1 << (len(block) - 1).bit_length()
        # A mixture's rows have indefinite curvature, so its square root is that of the scores' products.
        roots = list(_cholesky_columns(terms)) if model.family.concave else [terms.score]
        chance = share * len(block) / length / len(roots)
        for root in roots:
            flipped = root * np.sqrt(block.weight) * (2 * random.integers(2, size=len(block)) - 1)
            padded = np.zeros((model.size, length), np.float32)
            padded[:, : len(block)] = design * (model.membership @ flipped).astype(np.float32)
            kept = transform(padded)[:, random.random(length) < chance].astype(float)
            total += kept @ kept.T / chance
    return total


def transform(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """The orthonormal Walsh-Hadamard transform of each row, whose length is a power of two."""
    shape, done = values.shape, 1
    while done < shape[1]:
        size = min(RADIX, shape[1] // done)
        factor = _hadamard(size)
        values = values.reshape(-1, size) @ factor if done == 1 else factor @ values.reshape(-1, size, done)
        done *= size
    return values.reshape(shape)


@cache
def _hadamard(size: int) -> NDArray[np.float32]:
    index = np.arange(size)
    signs: Floats = (-1.0) ** np.bitwise_count(index & index[:, None])
    return np.asarray(signs / size**0.5, np.float32)


def _cholesky_columns(terms: Derivatives) -> Iterator[Floats]:
    """Columns, each (q, n), whose outer products add up to every row's semidefinite curvature."""
    found: list[Floats] = []
    for j in range(len(terms.score)):
        column = np.zeros_like(terms.score)
        for k in range(j, len(column)):
            if (entry := terms.curvature.get((j, k))) is not None:
                column[k] = entry
        least = PIVOT * np.abs(column[j]) + 1e-100
        for earlier in found:
            column[j:] -= earlier[j:] * earlier[j]
        column *= (column[j] > least) / np.sqrt(np.maximum(column[j], least))
        found.append(column)
        yield column
