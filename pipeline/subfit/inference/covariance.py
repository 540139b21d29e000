"""From a maximum and its information to the reported estimates, covariance and statuses."""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.numerics.conditioning import WILD_ADVICE, Geometry
from subfit.numerics.model import Model
from subfit.numerics.solver import FLAT_ROUNDING, Curvature
from subfit_io.errors import DataError

SWAMPED = 1000 * FLAT_ROUNDING
"""The flat level of a parameter with a thousand times the information that ordinary rows could give."""


@dataclass(frozen=True)
class Inference:
    """All on the user's scale, in the order of `Model.natural`."""

    estimate: Floats
    covariance: Floats
    """Of the full-data estimate around the population's value."""
    model_variance: Floats
    """Its diagonal if the model were right."""
    bread: Floats
    """Turns a change in the gradient, on the working scale, into the change in the estimate."""
    aliased: Mask
    separated: Mask
    inverse: Floats
    """Of the information. This and `meat` stay on the working scale, where they keep all their digits."""
    meat: Floats | None

    @property
    def ok(self) -> Mask:
        return ~(self.aliased | self.separated)


def infer(
    model: Model, geometry: Geometry, theta: Floats, curvature: Curvature, meat: Floats | None
) -> Inference:
    """Observed information, or the HC0 sandwich when there is a `meat`.

    A coefficient is separated when the flat directions, in which the likelihood rises for ever,
    move it more than all the others do. Those directions are left out of the covariance, which makes
    the rest the inference of the limiting model.
    """
    estimate, jacobian = model.natural(theta)
    bread = jacobian @ curvature.inverse
    by_model = bread @ jacobian.T
    covariance = by_model if meat is None else bread @ meat @ bread.T
    aliased = np.zeros(len(estimate), bool)
    aliased[: model.slopes] = ~geometry.free[: model.slopes]
    variance = by_model.diagonal()
    separated = ~aliased & (np.square(jacobian @ curvature.flat).sum(axis=1) > variance)
    covariance = (covariance + covariance.T) / 2
    # Far-out rows can give some slopes so much information that the rest of theirs is lost in rounding.
    swamped = curvature.level > geometry.scale**2 * (geometry.unit / 100 + SWAMPED * geometry.weight)
    if (lost := separated[: model.slopes] & swamped[: model.slopes]).any():
        name = model.matrix.design.columns[model.columns[lost.argmax()]].name
        raise DataError(
            f"A few values of {name} are too far from the others to fit them together. {WILD_ADVICE}"
        )
    return Inference(estimate, covariance, variance, bread, aliased, separated, curvature.inverse, meat)
