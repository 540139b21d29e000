"""The working columns and the limiting model of a fit, written up."""

from dataclasses import replace

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.document.working import Combination, Limit, Replacement, Working
from subfit.estimators.fit import Fit
from subfit.numerics.limit import LimitingModel


def record_working(fit: Fit, order: list[int], baseless: Mask) -> Working | None:
    """`order` lists the entries of `Model.natural` as the result does."""
    model, matrix, unlisted = fit.model, fit.model.matrix, fit.inference.separated | baseless
    (changed, recipes), noise = matrix.recipes, np.broadcast_to(matrix.noise, matrix.width)
    if not (changed.size or model.flat.size or unlisted[: model.slopes].any()):
        return None
    point, jacobian = replace(model, matrix=replace(matrix, change=None)).natural(fit.theta)
    differs = unlisted | (jacobian != model.natural(fit.theta)[1]).any(axis=1)
    rows, jacobian = np.flatnonzero(differs[order]), jacobian[order]
    replaced = zip(matrix.design.dense[changed].tolist(), _combinations(recipes), strict=True)
    return Working(
        columns=[Replacement(column=k, rounding=noise[k], **vars(recipe)) for k, recipe in replaced],
        point=point[order].tolist(),
        rows=rows.tolist(),
        covariance=(jacobian[rows] @ fit.working_covariance @ jacobian.T).tolist(),
    )


def record_limit(fit: Fit) -> Limit | None:
    if not isinstance(model := fit.model, LimitingModel):
        return None
    return Limit(
        null_space=_combinations(model.null_space.T * model.family.coefficient_scale),
        directions=_combinations(model.directions.T * model.family.coefficient_scale),
    )


def _combinations(vectors: Floats) -> list[Combination]:
    return [Combination(index=np.flatnonzero(v).tolist(), value=v[v != 0].tolist()) for v in vectors]
