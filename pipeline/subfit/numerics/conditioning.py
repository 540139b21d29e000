"""Which columns repeat others, and a basis in which those that nearly do keep their digits.

Sums of squares lose twice the digits that the columns do, so they only propose a relation r. The rows
then decide. With x_i a row's p values and e_ik the rounding of each (see `rounding`),

    residual_i = r'x_i,    rounding_i = sum over k of |r_k| e_ik.

The relation is exact, and its last column aliased, if most of the residuals' sum of squares lies within
their rounding. Otherwise the residual replaces a column, which is an exact change of parameters. Each row
is held to its own rounding, so a code of 99999999 in some rows does not hide the values in the others.
"""

from dataclasses import replace

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.numerics.linear import UNRESOLVED, relations, solve_on
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.rounding import WHOLE
from subfit_io.errors import DataError

ILL_CONDITIONED = 1e-3
"""A column is replaced when earlier ones leave less than this share of its sum of squares."""
FIT_ROUNDING = 1e-15
"""What a relation's coefficients leave on every row, as a share of the terms' root mean square."""
MINOR = 0.1
"""A term under this share of the residual does nothing for conditioning, and is left out of a relation."""
ROUNDS = 10
"""year**3 shows its likeness to year**2 only once both are centred, and each round refines the last."""
CHUNK_VALUES = 1 << 22


def ill_conditioned(matrix: Matrix, rows: Rows) -> bool:
    """Whether the rounding of the columns could matter."""
    gram = _gram(matrix, rows, rows)
    return bool((~relations(gram, ILL_CONDITIONED)[0] & (gram.diagonal() > 0)).any())


def orthogonalize(model: Model, rows: Rows) -> Matrix:
    """The matrix with each ill-conditioned column replaced by its residual. `rows` are in its columns."""
    matrix, spans, stored = model.matrix, model.spans(), model.matrix.original(rows)
    dense, steps, working = matrix.design.dense, np.eye(matrix.width), rows
    for _ in range(ROUNDS):
        gram = _gram(matrix, working, stored)
        better = _residuals(matrix, gram, spans) or _exchanges(
            matrix, gram, spans, _unresolved(matrix, gram, working, stored)[1]
        )
        if not better:
            break
        steps[list(better)] = np.array(list(better.values())) @ steps
        matrix = replace(matrix, change=steps if model.matrix.change is None else steps @ model.matrix.change)
        working = replace(rows, dense=matrix.times(steps[dense], rows))
    (changed, recipes), noise = matrix.recipes, np.zeros(matrix.width)
    values = working.dense[changed]
    exact = _within(values, _rounding(matrix, recipes, stored))
    arithmetic = WHOLE * _root_mean_square(matrix.times(np.abs(recipes), stored.sizes()))
    noise[dense[changed]] = arithmetic + exact * np.abs(values).max(axis=1)
    return replace(matrix, noise=noise)


def detect_aliasing(model: Model, rows: Rows) -> Mask:
    """The parameters that earlier ones determine on these rows. A family's constants never are."""
    gram = _gram(model.matrix, rows, model.matrix.original(rows))
    return ~relations(model.lift(gram))[0] & (np.arange(model.size) < model.slopes)


def unresolved_columns(matrix: Matrix, rows: Rows) -> Mask:
    """The columns that differ from earlier ones, but by too little for sums of squares to tell."""
    stored = matrix.original(rows)
    return _unresolved(matrix, _gram(matrix, rows, stored), rows, stored)[0]


def imprecision(matrix: Matrix, column: int) -> DataError:
    return DataError(
        f"The coefficient of {matrix.design.columns[column].name} cannot be found in double precision: a few "
        "values are too far from the others, or the weights are. Leave out codes for missing values with "
        "data.filter, or recode them as 0 beside an indicator; otherwise take a logarithm."
    )


def _gram(matrix: Matrix, rows: Rows, stored: Rows) -> Floats:
    """X X', with zeros for the columns that hold only rounding, for offsets, and for an absent intercept."""
    gram, (changed, recipes) = matrix.gram(rows, np.ones(len(rows))), matrix.recipes
    exact = _within(rows.dense[changed], _rounding(matrix, recipes, stored))
    empty = [
        *matrix.design.dense[changed[exact]],
        *matrix.design.dense[matrix.design.offsets],
        *([] if matrix.design.variables.formula.intercept or matrix.design.columns[0].membership else [0]),
    ]
    gram[empty] = gram[:, empty] = 0
    return gram


def _rounding(matrix: Matrix, recipes: Floats, stored: Rows) -> Floats:
    """(k, n), for k combinations of the columns as they were stored."""
    if not len(recipes):
        return np.empty((0, len(stored)))
    sizes, recipes = stored.sizes(), np.abs(recipes)
    everywhere = FIT_ROUNDING * _root_mean_square(matrix.times(recipes, sizes))
    relative, absolute = np.broadcast_to(matrix.precision, (2, matrix.width))
    present = replace(sizes, dense=np.sign(sizes.dense))
    own = matrix.times(recipes * relative, sizes) + matrix.times(recipes * absolute, present)
    return own + everywhere[:, None]


def _within(residual: Floats, rounding: Floats) -> Mask:
    excess = np.maximum(np.abs(residual) - rounding, 0)
    return 2 * _root_mean_square(excess) ** 2 <= _root_mean_square(residual) ** 2


def _root_mean_square(values: Floats) -> Floats:
    return np.asarray(np.sqrt(np.einsum("kn,kn->k", values, values) / values.shape[1]))


def _residuals(matrix: Matrix, gram: Floats, spans: Mask) -> dict[int, Floats]:
    """For each weak dense column, its residual on the earlier ones whose parameters can absorb them."""
    sound, dense, norm = relations(gram, ILL_CONDITIONED)[0], matrix.design.dense, np.sqrt(gram.diagonal())
    found = {}
    for column in dense[~sound[dense] & (norm[dense] > 0)]:
        fit = solve_on(gram, sound & spans[column] & (np.arange(matrix.width) < column), gram[column])
        left = max(1 - fit @ gram[column] / gram[column, column], np.finfo(float).eps)
        if left < 0.5:
            found[column] = np.where(np.abs(fit) * norm > MINOR * left**0.5 * norm[column], -fit, 0)
            found[column][column] = 1
    return found


def _unresolved(matrix: Matrix, gram: Floats, rows: Rows, stored: Rows) -> tuple[Mask, list[Floats]]:
    """The columns of `unresolved_columns`, and the major terms of their relations."""
    (kept, proposed), norm = relations(gram, UNRESOLVED), np.sqrt(gram.diagonal())
    columns, dense = np.flatnonzero(~kept), matrix.design.dense
    # The sums of squares of indicators are counts, which are exact.
    measured = dense[((rows.dense != 0) & (rows.dense != 1)).any(axis=1)] if columns.size else dense
    doubtful = np.flatnonzero((norm[columns] > 0) & proposed[:, measured].any(axis=1))
    unresolved, found, step = np.zeros(matrix.width, bool), [], CHUNK_VALUES // len(rows) + 1
    for some in (doubtful[start : start + step] for start in range(0, len(doubtful), step)):
        refined = proposed[some]
        for _ in range(2):
            refined = refined - solve_on(gram, kept, matrix.cross(matrix.times(refined, rows), rows))
        residual = matrix.times(refined, rows)
        recipes = refined if matrix.change is None else refined @ matrix.change
        real = ~_within(residual, _rounding(matrix, recipes, stored))
        unresolved[columns[some[real]]] = True
        major = MINOR * np.abs(refined) * norm > np.linalg.norm(residual, axis=1, keepdims=True)
        found += list((refined * major)[real])
    return unresolved, found


def _exchanges(matrix: Matrix, gram: Floats, spans: Mask, found: list[Floats]) -> dict[int, Floats]:
    """A relation that ends in a coded or a less general column replaces its largest column that it can."""
    dense = matrix.design.dense[1:]
    for relation in found:
        able = dense[spans[np.ix_(dense, relation != 0)].all(axis=1) & (relation[dense] != 0)]
        if able.size and np.count_nonzero(relation) > 1:
            column = able[np.argmax(relation[able] ** 2 * gram.diagonal()[able])]
            return {column: relation / relation[column]}
    return {}
