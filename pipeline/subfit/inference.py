"""From a maximum and its information to the reported estimates, covariance and statuses."""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.conditioning import Geometry
from subfit.model import Model
from subfit.solver import Curvature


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
    return Inference(estimate, covariance, variance, bread, aliased, separated, curvature.inverse, meat)
