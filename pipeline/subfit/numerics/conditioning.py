"""What some rows say about the columns: which nearly or wholly repeat others, and their usual size."""

from dataclasses import dataclass, replace

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.limits import MAX_JOINT_OUTLIER, MAX_OUTLIER
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit_io.errors import DataError
from subfit_io.source import Source

ILL_CONDITIONED = 1e-3
"""A column is straightened when earlier ones leave less than this share of its sum of squares."""
DEPENDENT = 1e-11
"""Less than this share is within the rounding of the sums themselves."""
SPREAD_NOISE, SIZE_NOISE = 1e-7, 1e-13
"""Rounding in a column, against its spread (a sum stored in single precision) and against its size."""
WILD_ADVICE = "Leave out codes for missing values with data.filter; otherwise take a logarithm."
ROUNDS = 3
"""Straightening repeats because year**3 shows its likeness to year**2 only once both are centred."""


@dataclass(frozen=True)
class Geometry:
    """The solver's yardsticks, which free its rules of units."""

    free: Mask
    """Parameters that are not aliased. The others stay at zero."""
    scale: Floats
    """The usual change in a linear predictor per unit of each parameter."""
    unit: float
    """The usual weight of a row."""
    weight: float
    """Of all the rows."""
    information_cost: float
    """In gradients."""


def straighten(model: Model, rows: Rows) -> Matrix:
    """Replace each ill-conditioned dense column by its residual on earlier columns.

    Sums of squares lose twice the digits that the columns do, so this must happen before them. It
    is an exact change of parameters, whichever rows it was learned from.
    """
    matrix, dense = model.matrix, model.matrix.design.dense
    noise = np.zeros(matrix.width)
    size = np.sqrt(np.einsum("kn,kn->k", rows.dense, rows.dense) / len(rows))
    few = np.sort(rows.dense[:, :: _stride(rows)], axis=1)
    wild = few.shape[1] // 100
    noise[dense] = np.maximum(
        SPREAD_NOISE * few[:, wild : few.shape[1] - wild].std(axis=1), SIZE_NOISE * size
    )
    matrix = replace(matrix, noise=noise)
    spans = model.spans()
    for _ in range(ROUNDS):
        gram = mean_gram(matrix, matrix.working(rows))
        if not matrix.design.variables.formula.intercept:
            gram[0] = gram[:, 0] = 0
        sound = independent(gram, noise, ILL_CONDITIONED)
        step = np.eye(matrix.width)
        for column in dense[~sound[dense] & (gram.diagonal()[dense] > noise[dense] ** 2)]:
            on = np.flatnonzero(sound[:column] & spans[column, :column])
            norm = np.sqrt(gram[on, on])
            fitted = np.linalg.solve(gram[np.ix_(on, on)] / np.outer(norm, norm), gram[on, column] / norm)
            step[column, on] = -fitted / norm
        if np.count_nonzero(step) == matrix.width:
            break
        matrix = replace(matrix, change=step if matrix.change is None else step @ matrix.change)
    return matrix


def survey(model: Model, rows: Rows, unit: float, weight: float) -> Geometry:
    """Find the aliased parameters: each repeats earlier ones on these rows."""
    matrix = model.matrix
    noise = np.broadcast_to(matrix.noise, matrix.width)[model.columns]
    free = independent(model.lift(mean_gram(matrix, rows)), noise, DEPENDENT)
    return Geometry(free, usual_size(matrix, rows)[model.columns], unit, weight, model.information_cost)


def require_tame(source: Source, matrix: Matrix, rows: Rows, usual: Floats) -> None:
    """Refuse a value so far beyond its column's `usual` size that sums would lose all the others."""
    dense = matrix.design.dense
    largest = np.maximum(rows.dense.max(axis=1, initial=0), -rows.dense.min(axis=1, initial=0))
    suspects = np.flatnonzero(largest / MAX_JOINT_OUTLIER > usual[dense])
    if not suspects.size:
        return
    sizes = np.abs(rows.dense[suspects]) / usual[dense[suspects], None]
    for limit, least in (MAX_OUTLIER, 1), (MAX_JOINT_OUTLIER, 2):
        for wild in np.flatnonzero((sizes > limit).sum(axis=0) >= least):
            names = [matrix.design.columns[dense[k]].name for k in suspects[sizes[:, wild] > limit]]
            file, row = source.locate(int(rows.position[wild]))
            raise DataError(
                f"At {f'file {file}, ' if file else ''}row {row}, the value of {' and of '.join(names[:3])} "
                f"is over {limit:g} times its usual size, which is the limit. {WILD_ADVICE}"
            )


def mean_gram(matrix: Matrix, rows: Rows) -> Floats:
    return matrix.gram(rows, np.full(len(rows), 1 / len(rows)))


def usual_size(matrix: Matrix, rows: Rows) -> Floats:
    """The median size of each column's nonzero values, which a few wild ones cannot move."""
    size = np.ones(matrix.width)
    for column, values in zip(matrix.design.dense, rows.dense, strict=True):
        few = values[:: _stride(rows)]
        nonzero = few[few != 0] if few.any() else values[values != 0]
        if nonzero.size:
            size[column] = np.partition(np.abs(nonzero), nonzero.size // 2)[nonzero.size // 2]
    return np.maximum(size, matrix.noise)


def independent(gram: Floats, noise: Floats, share: float) -> Mask:
    """Columns of which the earlier chosen ones leave more than `share`, and more than their noise."""
    norm = np.sqrt(np.maximum(gram.diagonal(), np.finfo(float).tiny))
    scaled = gram / norm / norm[:, None]
    least = np.maximum(share, np.minimum(noise / norm, 2) ** 2)
    try:
        if (np.linalg.cholesky(scaled).diagonal() ** 2 > least).all():
            return np.ones(len(gram), bool)
    except np.linalg.LinAlgError:
        pass
    # Cholesky's method again, passing over each column that fails.
    factor = np.zeros_like(scaled)
    for k in range(len(gram)):
        rest = scaled[k:, k] - factor[k:, :k] @ factor[k, :k]
        if rest[0] > least[k]:
            factor[k:, k] = rest / np.sqrt(rest[0])
    return factor.diagonal() > 0


def _stride(rows: Rows) -> int:
    return max(1, len(rows) // 1000)
