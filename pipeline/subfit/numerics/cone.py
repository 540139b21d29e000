"""The cone of the directions x with A x >= 0, for a matrix A, (m, f), that fits in memory.

One linear programme finds the rows of A that some direction makes positive (Konis, 2007):

    maximize the sum of t    subject to    0 <= t <= 1,  t <= A x.

The other rows are zero throughout the cone, and their null space is its span. Its edges are then listed by
Motzkin's double description.
"""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.numerics.linear import normalized, null_space, product, pruned
from subfit_io.errors import FitError

SPARE_EDGES = 256
"""Edges multiply with the dimension, so listing them stops at this many more than it."""
SOME_EDGES = 16
"""How many then stand for all."""


@dataclass(frozen=True)
class Cone:
    span: Floats
    """(f, g): a basis of the least subspace that holds the cone."""
    centre: Floats
    """A direction that makes positive every row that any direction does."""
    edges: Floats
    """(f, k). If `complete`, the cone is their positive combinations. Otherwise they may lie outside it."""
    complete: bool


def find_cone(rows: Floats, guess: Floats) -> Cone:
    """`guess` is the centre if it serves. The columns of `rows` must be of one scale."""
    rows = np.unique(normalized(rows[rows.any(axis=1)], axis=1), axis=0)
    centre = guess
    if not (strict := product(rows, guess) > 0).all():
        strict, centre = _strict(rows)
    span, loose = null_space(rows[~strict])
    rows = normalized(product(rows[strict], span), axis=1)
    centre = (guess if (product(rows, guess[loose]) > 0).all() else centre)[loose]
    lines, unbounded = null_space(rows)  # along these, either way, no row changes
    corner, complete = _edges(rows[:, ~unbounded])
    edges = np.zeros((len(unbounded), corner.shape[1]))
    edges[~unbounded] = corner
    edges = np.hstack([edges, lines, -lines])
    if not complete:
        edges = edges[:, :: -(-edges.shape[1] // SOME_EDGES)]
    return Cone(span, normalized(product(span, centre)), normalized(product(span, edges)), complete)


def _strict(rows: Floats) -> tuple[Mask, Floats]:
    """The linear programme: the rows with t = 1, and its x."""
    from scipy import sparse
    from scipy.optimize import linprog

    count, width = rows.shape
    found = linprog(
        np.append(np.zeros(width), -np.ones(count)),
        sparse.hstack([sparse.csr_array(-rows), sparse.eye_array(count)]),  # type: ignore[call-overload]
        np.zeros(count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    if not found.success:
        raise undecided()
    return found.x[width:] > 0.5, found.x[:width]


def undecided() -> FitError:
    return FitError(
        "The predictors come so close to separating the classes that double precision cannot tell whether "
        "they do. Remove any predictor that is derived from the response, or use fewer terms."
    )


def _edges(rows: Floats) -> tuple[Floats, bool]:
    """The edges of a cone with an interior and no whole line; and whether all the rows were reached.

    It starts from as many rows as dimensions. Each further row cuts off the edges that break it, and adds
    one where it meets each face between such an edge and a neighbour that keeps it.
    """
    from scipy.linalg import qr

    width = rows.shape[1]
    if not width:
        return np.empty((0, 0)), True
    used = list(qr(rows.T, mode="r", pivoting=True)[1][:width])
    edges = normalized(pruned(np.asarray(np.linalg.inv(rows[used]), float)))
    margins = product(rows, edges)
    while (worst := margins.min(axis=1)).min() < 0:
        used.append(int(worst.argmin()))
        cut, tight = margins[used[-1]], (margins[used[:-1]] == 0).astype(np.float32)
        inside, outside = np.flatnonzero(cut > 0), np.flatnonzero(cut < 0)
        pairs = np.nonzero(tight[:, inside].T @ tight[:, outside] >= width - 2)
        inside, outside = inside[pairs[0]], outside[pairs[1]]
        # Two edges are neighbours if no third lies on all the faces that they share.
        neighbours = ((tight[:, inside] * tight[:, outside]).T @ (1 - tight) == 0).sum(axis=1) == 2
        inside, outside = inside[neighbours], outside[neighbours]
        if (
            np.count_nonzero(cut >= 0) + len(inside) > width + SPARE_EDGES
            or len(used) > 2 * width + SPARE_EDGES
        ):
            return edges, False
        new = normalized(pruned(edges[:, outside] * cut[inside] - edges[:, inside] * cut[outside]))
        edges = np.hstack([edges[:, cut >= 0], new])
        margins = np.hstack([margins[:, cut >= 0], product(rows, new)])
    return edges, True
