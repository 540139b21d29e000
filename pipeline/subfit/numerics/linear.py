"""Linear relations among columns, and products in which a sum that cancels is exactly zero."""

import numpy as np

from subfit.arrays import Floats, Ints, Mask

DEPENDENT = 1e-10
"""The rounding in sums of squares of many rows can reach a tenth of this share of them."""
UNRESOLVED = 1e-9
"""A combination of columns with less than this share of its terms' squares costs an inverse its digits."""
TIE = 1e-8
"""A sum under this share of its terms' sizes is zero. It is far above what solving for them can lose."""
NEGLIGIBLE = 1e-10
"""In a solution whose entries are on one scale, those under this share of the largest are rounding."""
BLOCK = 64
"""Columns that are eliminated between two matrix products."""


def relations(gram: Floats, share: Floats | float = DEPENDENT) -> tuple[Mask, Floats]:
    """Take the columns in order, and keep those of which the kept ones leave more than `share`.

    What is left must also stand clear of the rounding in the terms that it is left by, which may be large.
    Returns which are kept; and for each of the others a row r, such that r'x is what is left of it.
    """
    size, present = len(gram), gram.diagonal() > 0
    norm = np.sqrt(np.where(present, gram.diagonal(), 1))
    scaled, kept, rests = gram / norm / norm[:, None], present.copy(), np.eye(size)
    least, rounding = np.broadcast_to(share, size), min(float(np.min(share)), UNRESOLVED)
    if _well_apart(scaled[np.ix_(present, present)], least[present], rounding):
        return kept, rests[~kept]
    basis = np.zeros((size, size))  # orthonormal combinations of the kept columns, by Gram and Schmidt
    for start in range(0, size, BLOCK):
        block = slice(start, start + BLOCK)
        overlap = basis[:start] @ scaled[:, block]
        rests[block] -= overlap.T @ basis[:start]
        left, rest = scaled[block, block] - overlap.T @ overlap, rests[block]
        for k in range(len(left)):
            kept[start + k] = left[k, k] > max(least[start + k], rounding * rest[k] @ rest[k])
            if kept[start + k]:
                basis[start + k] = rest[k] / np.sqrt(left[k, k])
                slopes = left[k + 1 :, k, None] / left[k, k]
                rest[k + 1 :] -= slopes * rest[k]
                left[k + 1 :] -= slopes * left[k]
    return kept, pruned(rests[~kept].T).T * norm[~kept, None] / norm


def solve_on(gram: Floats, kept: Mask, right: Floats) -> Floats:
    """The solution of gram x = right in the kept columns alone, for one right side in each row."""
    norm, solution = np.sqrt(gram.diagonal()[kept]), np.zeros_like(right)
    scaled = gram[np.ix_(kept, kept)] / norm / norm[:, None]
    solution[..., kept] = np.linalg.solve(scaled, (right[..., kept] / norm).T).T / norm
    return solution


def null_space(matrix: Floats) -> tuple[Floats, Mask]:
    """A basis of the x with matrix x = 0, by pivoted QR; and the entries on which it is the identity.

    The matrix's rows must be of one scale, and so must its columns.
    """
    width = matrix.shape[1]
    basis, loose = np.eye(width), np.ones(width, bool)
    if matrix.any():
        from scipy.linalg import qr, solve_triangular

        factor, order = qr(matrix, mode="r", pivoting=True)
        rank = np.count_nonzero(np.abs(factor.diagonal()) > TIE * abs(factor[0, 0]))
        loose[order[:rank]] = False
        basis[np.ix_(order[:rank], order[rank:])] = -solve_triangular(
            factor[:rank, :rank], factor[:rank, rank:]
        )
    return pruned(basis[:, loose]), loose


def echelon(basis: Floats) -> tuple[Floats, Ints]:
    """The basis of the same span that is the identity on the entries that hold it best; and those entries.

    A small direction is then a vector of its own, and not what is left when large ones cancel.
    """
    if not basis.size:
        return basis, np.empty(0, int)
    from scipy.linalg import qr

    basis = normalized(basis)
    pivots = qr(basis.T, mode="r", pivoting=True)[1][: basis.shape[1]]
    return pruned(np.asarray(np.linalg.solve(basis[pivots].T, basis.T).T, float)), pivots


def tied(sums: Floats, sizes: Floats | float, share: float = TIE) -> Floats:
    """The sums, with zero for those that are only the rounding of terms of these sizes."""
    return np.where(np.abs(sums) > share * sizes, sums, 0.0)


def product(left: Floats, right: Floats) -> Floats:
    return tied(left @ right, np.abs(left) @ np.abs(right))


def pruned(vectors: Floats) -> Floats:
    """The columns without their negligible entries."""
    return tied(vectors, np.abs(vectors).max(axis=0, initial=0), NEGLIGIBLE)


def normalized(vectors: Floats, axis: int = 0) -> Floats:
    """Scaled so that the largest entry along the axis has size 1."""
    largest = np.abs(vectors).max(axis=axis, keepdims=True, initial=0)
    return np.asarray(vectors / np.where(largest > 0, largest, 1))


def _well_apart(scaled: Floats, share: Floats, rounding: float) -> bool:
    try:
        return bool(
            (np.linalg.cholesky(scaled - rounding * np.eye(len(scaled))).diagonal() ** 2 > share).all()
        )
    except np.linalg.LinAlgError:
        return False
