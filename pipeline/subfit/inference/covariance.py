"""From a maximum and its information to the reported estimates, covariance and statuses.

With H the information and M the sum of the rows' weighted squared scores, the working parameters have the
covariance H^-1, or the sandwich H^-1 M H^-1. The reported ones have J V J', with J their Jacobian.
"""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.numerics.conditioning import imprecision
from subfit.numerics.geometry import Geometry
from subfit.numerics.linear import product
from subfit.numerics.model import Model
from subfit.numerics.solver import FLAT_ROUNDING, Curvature

CANCELLED = 1e-10
"""A variance under this share of the terms that it is summed from has fewer than six digits left."""
SWAMPED = 1000 * FLAT_ROUNDING
"""The flat level of a parameter with a thousand times the information that ordinary rows could give."""
TILE_VALUES = 1 << 19


@dataclass(frozen=True)
class Inference:
    """On the user's scale, in the order of `Model.natural`, but for the last two fields."""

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
    inverse: Floats
    """H^-1. This and the next stay on the working scale, where they keep all their digits."""
    working_covariance: Floats

    @property
    def ok(self) -> Mask:
        return ~(self.aliased | self.separated)


def sandwich(inverse: Floats, meat: Floats) -> Floats | None:
    """H^-1 M H^-1; or None if cancellation has spoilt it, as when a base level has little weight."""
    covariance = inverse @ meat @ inverse
    terms = np.square(np.abs(inverse) @ np.sqrt(np.abs(meat.diagonal())))
    return None if (covariance.diagonal() < CANCELLED * terms).any() else covariance


def sandwich_by_row(model: Model, theta: Floats, inverse: Floats, weight: Floats, rows: Rows) -> Floats:
    """The same as the sum of weight_i (H^-1 u_i)(H^-1 u_i)'. It costs d^2 a row, and cannot cancel."""
    score = model.derivatives(theta, rows).score * np.sqrt(weight)
    total, step = np.zeros_like(inverse), TILE_VALUES // model.size
    for tile in (slice(start, start + step) for start in range(0, len(rows), step)):
        moves = inverse @ model.row_gradients(score[:, tile], rows[tile])
        total += moves @ moves.T
    return total


def infer(
    model: Model,
    geometry: Geometry,
    aliased: Mask,
    theta: Floats,
    curvature: Curvature,
    robust: Floats | None,
) -> Inference:
    """`robust` is the sandwich, if the errors are robust.

    A coefficient is separated unless it is orthogonal to every direction in which the estimate is infinite.
    A finite one with too little information to measure gets the least variance that it could have.
    """
    estimate, jacobian = model.natural(theta)
    bread, unmeasured = jacobian @ curvature.inverse, curvature.flat @ curvature.flat.T
    working = (curvature.inverse if robust is None else robust) + unmeasured
    covariance = jacobian @ working @ jacobian.T
    _require_digits(model, geometry, curvature, unmeasured.diagonal())
    aliased = np.append(aliased[: model.slopes], np.zeros(len(estimate) - model.slopes, bool))
    return Inference(
        estimate,
        (covariance + covariance.T) / 2,
        np.einsum("kd,kd->k", bread, jacobian),
        bread,
        aliased,
        product(jacobian, model.flat).any(axis=1) & ~aliased,
        curvature.inverse,
        working,
    )


def _require_digits(model: Model, geometry: Geometry, curvature: Curvature, unmeasured: Floats) -> None:
    """Far-out or heavy rows can give some slopes so much information that the rest of theirs is lost."""
    ordinary = geometry.lightest * (0.01 + SWAMPED * geometry.weight / geometry.unit)
    lost = (unmeasured > curvature.inverse.diagonal()) & (curvature.level > ordinary * geometry.scale**2)
    if lost.any():
        raise imprecision(model.matrix, model.columns[lost.argmax()])
