"""From a maximum and its information to the reported estimates, covariance and statuses.

The working parameters have the covariance V that their kind of `errors` gives, from the information H. The
reported ones have J V J', with J their Jacobian.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from subfit.arrays import Floats, Mask
from subfit.inference.reference import Reference
from subfit.numerics.conditioning import imprecision
from subfit.numerics.geometry import Geometry
from subfit.numerics.linear import product
from subfit.numerics.model import Model
from subfit.numerics.solver import FLAT_ROUNDING, Curvature

SWAMPED = 1000 * FLAT_ROUNDING
"""The flat level of a parameter with a thousand times the information that ordinary rows could give."""
FAINT_ROWS = 1e-3
"""Rows' worth of information. At an open limit a direction with less is vanishing with the flat ones, as do
the slopes of a mean that goes to zero."""


@dataclass(frozen=True)
class Inference:
    """On the user's scale, in the order of `Model.natural`, but for `curvature` and `working_covariance`."""

    estimate: Floats
    """Where a coefficient is separated, the limiting model's finite point."""
    covariance: Floats
    """Of the full-data estimate around the population's value."""
    model_variance: Floats
    """Its diagonal if the model were right."""
    bread: Floats
    """J H^-1, which turns a change in the gradient into the change in the estimate."""
    aliased: Mask
    separated: Mask
    unmeasured: Mask
    """Most of the variance is in directions with too little information to resolve."""
    curvature: Curvature
    """H. This and the next stay on the working scale, where they keep all their digits."""
    working_covariance: Floats
    df: int | None = None
    """The degrees of freedom of clusters and strata."""
    residual_df: float | None = None
    """Those of the residuals, if they give the covariance its size."""

    @property
    def reference(self) -> Reference:
        return Reference.of(self.df, self.residual_df)

    @property
    def inverse(self) -> Floats:
        return self.curvature.inverse

    @property
    def ok(self) -> Mask:
        return ~(self.aliased | self.separated)


def infer(
    model: Model,
    geometry: Geometry,
    aliased: Mask,
    theta: Floats,
    curvature: Curvature,
    covariance: Floats,
) -> Inference:
    """`covariance` is V.

    A coefficient is separated unless it is orthogonal to every direction in which the estimate is infinite.
    A finite one with too little information to measure gets the least variance that it could have.
    """
    estimate, jacobian = model.natural(theta)
    sparse: Any = csr_array(jacobian)  # it is nearly the identity
    bread, unmeasured = sparse @ curvature.inverse, curvature.flat @ curvature.flat.T
    working = covariance + unmeasured
    covariance = sparse @ (sparse @ working).T
    _require_digits(model, geometry, curvature, unmeasured.diagonal())
    aliased = np.append(aliased[: model.slopes], np.zeros(len(estimate) - model.slopes, bool))
    model_variance = np.einsum("kd,kd->k", bread, jacobian)
    flat_variance = np.square(jacobian @ curvature.flat).sum(axis=1)
    separated = product(jacobian, model.flat).any(axis=1)
    if model.family.open_limits and curvature.flat.size:
        faint = np.square(jacobian @ _faint(geometry, curvature)).sum(axis=1)
        separated = flat_variance + faint > model_variance - faint
    return Inference(
        estimate,
        (covariance + covariance.T) / 2,
        model_variance,
        bread,
        aliased,
        separated & ~aliased,
        flat_variance > model_variance,
        curvature,
        working,
    )


def _faint(geometry: Geometry, curvature: Curvature) -> Floats:
    """The part of H^-1 that is in directions with under `FAINT_ROWS`, as a root, (d, f)."""
    size = geometry.scale * geometry.lightest**0.5
    values, vectors = np.linalg.eigh(curvature.inverse * size * size[:, None])
    faint = values > 1 / FAINT_ROWS
    return np.asarray(vectors[:, faint] * np.sqrt(values[faint]) / size[:, None])


def _require_digits(model: Model, geometry: Geometry, curvature: Curvature, unmeasured: Floats) -> None:
    """Far-out or heavy rows can give some slopes so much information that the rest of theirs is lost."""
    ordinary = geometry.lightest * (0.01 + SWAMPED * geometry.weight / geometry.mean_weight)
    lost = (unmeasured > curvature.inverse.diagonal()) & (curvature.level > ordinary * geometry.scale**2)
    if lost.any():
        raise imprecision(model.matrix, model.columns[lost.argmax()])
