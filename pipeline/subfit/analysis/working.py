"""A result's estimate and covariance on the working columns, where they keep all their digits."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from subfit.analysis.naming import listed_order, name_coefficients
from subfit.analysis.restore import Restored, restore, restore_covariance
from subfit.arrays import Floats
from subfit.document import Document
from subfit.document.basis import WorkingBasis
from subfit.document.limit import Replacement
from subfit.estimators.fit import Fit
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit_io.errors import DataError


def record_basis(fit: Fit) -> WorkingBasis | None:
    matrix = fit.model.matrix
    replaced, recipes = matrix.recipes
    if not replaced.size:
        return None
    estimates, jacobian = _as_listed(fit.model, fit.theta, Matrix(matrix.design))
    changed = np.flatnonzero((jacobian != _as_listed(fit.model, fit.theta, matrix)[1]).any(axis=1))
    covariance = fit.inference.working_covariance + (0 if fit.noise is None else fit.noise)
    noise = np.broadcast_to(matrix.noise, matrix.width)
    columns = [
        Replacement(column=k, rounding=noise[k], index=np.flatnonzero(v).tolist(), value=v[v != 0].tolist())
        for k, v in zip(matrix.design.dense[replaced].tolist(), recipes, strict=True)
    ]
    return WorkingBasis(
        columns=columns,
        changed=changed.tolist(),
        estimates=estimates[changed].tolist(),
        covariance=(jacobian[changed] @ covariance @ jacobian.T).tolist(),
    )


def restore_working(document: Document) -> Restored:
    """As `restore`, on the columns that the fit itself worked with."""
    basis = document.basis
    if basis is None or document.limit:  # a limiting model is recorded on them already
        return restore(document)
    coefficients = list(document.coefficients)
    try:
        for place, estimate in zip(basis.changed, basis.estimates, strict=True):
            coefficients[place] = coefficients[place].model_copy(update={"estimate": estimate})
        plain = restore(document.model_copy(update={"coefficients": coefficients}))
        return Restored(
            replace(plain.model, matrix=_replaced(plain.model.matrix, basis.columns)), plain.theta
        )
    except (IndexError, ValueError):
        raise _damaged() from None


def working_covariance(document: Document, restored: Restored) -> Floats:
    """Of the theta that `restore_working` gave: V, where the reported covariance is J V J'."""
    covariance, basis = restore_covariance(document), document.basis
    try:
        if basis:
            rows = np.reshape(basis.covariance, (len(basis.changed), len(covariance)))
            covariance[basis.changed], covariance[:, basis.changed] = rows, rows.T
        inverse = _left_inverse(
            _as_listed(restored.model, restored.theta, Matrix(restored.model.matrix.design))[1]
        )
        return np.asarray(inverse @ (inverse @ covariance).T)
    except (IndexError, ValueError):
        raise _damaged() from None


def _as_listed(model: Model, theta: Floats, matrix: Matrix) -> tuple[Floats, Floats]:
    """`Model.natural` on this matrix's columns, in the order of a result's coefficients."""
    estimates, jacobian = replace(model, matrix=matrix).natural(theta)
    order = listed_order(name_coefficients(model, estimates[model.slopes :]))
    return estimates[order], jacobian[order]


def _left_inverse(jacobian: Floats) -> Floats:
    """A parameter that is only rescaled needs no solving, and nearly all are."""
    filled = jacobian != 0
    alone = filled & (filled.sum(axis=0) == 1) & (filled.sum(axis=1, keepdims=True) == 1)
    inverse = np.divide(1, jacobian, out=np.zeros_like(jacobian), where=alone)
    rest = np.ix_(~alone.any(axis=1), ~alone.any(axis=0))
    inverse[rest] = np.linalg.pinv(jacobian[rest]).T
    return inverse.T


def _replaced(matrix: Matrix, columns: Sequence[Replacement]) -> Matrix:
    change, noise = np.eye(matrix.width), np.zeros(matrix.width)
    for each in columns:
        change[each.column], noise[each.column] = 0, each.rounding
        change[each.column, each.index] = each.value
    return replace(matrix, change=change, noise=noise)


def _damaged() -> DataError:
    return DataError("The result is damaged: its covariance does not match its terms. Run its job again.")
