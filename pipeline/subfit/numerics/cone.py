"""The cone of the directions x with A x >= 0, for a matrix A, (m, f), that fits in memory.

Either some x makes every row positive, or some weights l >= 0, not all zero, have l'A = 0 (Gordan's lemma).
Non-negative least squares finds whichever exists. Rows with weight are zero throughout the cone, so the
search is repeated in their null space, which ends as the cone's span. This answers the linear programme of
Konis (2007), whose solvers keep only half the digits: too few for a spline's values beside a knot.

The edges are then listed by Motzkin's double description.
"""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats
from subfit.numerics.linear import normalized, null_space, product, pruned

HEAVY = 1e-3
"""Of the largest weight. Lighter ones may be rounding, and wait for the next null space."""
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
    span, rows, centre = _interior(rows, guess)
    lines, unbounded = null_space(rows)  # along these, either way, no row changes
    corner, complete = _edges(rows[:, ~unbounded])
    edges = np.zeros((len(unbounded), corner.shape[1]))
    edges[~unbounded] = corner
    edges = np.hstack([edges, lines, -lines])
    if not complete:
        edges = edges[:, :: -(-edges.shape[1] // SOME_EDGES)]
    return Cone(span, normalized(product(span, centre)), normalized(product(span, edges)), complete)


def _interior(rows: Floats, guess: Floats) -> tuple[Floats, Floats, Floats]:
    """The cone's span; and in its coordinates the rows that are not ties, and an x inside it."""
    ties = np.zeros(len(rows), bool)
    while True:
        span, loose = null_space(rows[ties])
        left = normalized(product(rows, span), axis=1)
        live = np.flatnonzero(left.any(axis=1) & ~ties)
        left = left[live]
        if (product(left, guess[loose]) > 0).all():
            return span, left, guess[loose]
        weights, centre = _nearest(left)
        if (product(left, centre) > 0).all():
            return span, left, centre
        ties[live[weights >= HEAVY * weights.max()]] = True


def _nearest(rows: Floats) -> tuple[Floats, Floats]:
    """The weights of the point in the rows' convex hull that is nearest to zero; and its direction."""
    from scipy.optimize import nnls

    scale = np.abs(rows).max(axis=0)
    scale[scale == 0] = 1
    rows = normalized(rows / scale, axis=1)
    target = np.append(np.zeros(rows.shape[1]), 1)
    try:
        weights = nnls(np.vstack([rows.T, np.ones(len(rows))]), target, maxiter=30 * len(rows))[0]
    except RuntimeError:
        raise UndecidedError from None
    # Solving for the direction keeps the digits that would cancel in the weighted sum.
    face = rows[weights > 0]
    return weights, np.linalg.lstsq(face, np.ones(len(face)))[0] / scale


class UndecidedError(Exception):
    """The margins are too near ties for double precision to tell."""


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
