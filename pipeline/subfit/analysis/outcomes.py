"""Sums over rows of what a model predicts, each with its gradient in the parameters.

The K outcomes are the classes' probabilities, or a mixture's mean. D is their derivative in the linear
predictors, (K, q, n). A sum comes as (K, 1 + d): the value, then its gradient on the working scale.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.families import Categorical, Mixture
from subfit.numerics.model import Model

NUDGE = 1e-7
"""The step in a linear predictor that gives D's own derivative, on which only standard errors depend."""


@dataclass(frozen=True)
class Outcomes:
    model: Model
    theta: Floats
    rows: Rows
    """In the working columns."""

    def total(self) -> Floats:
        values, sensitivities = self._at_fit
        return np.column_stack([values @ self.rows.weight, self._gradient(sensitivities, self.rows)])

    def derivative(self, velocity: Rows) -> Floats:
        """The derivative of `total` as each row's columns change at these rates."""
        speed, sensitivities = self.model.eta(self.theta, velocity), self._at_fit[1]
        value = np.einsum("kjn,jn->k", sensitivities, speed * self.rows.weight)
        return np.column_stack([value, self._bend(speed) + self._gradient(sensitivities, velocity)])

    def steady_derivatives(self, velocities: Floats) -> Floats:
        """`derivative` for each of many (c, p) rates that all rows share, at a cost that is free of c."""
        model, regressions = self.model, self.model.family.regressions
        summed = self._at_fit[1] @ self.rows.weight
        speeds = velocities @ model.coefficients(self.theta).T
        bends = np.array([self._bend(unit[:, None]) for unit in np.eye(summed.shape[1])[:regressions]])
        direct = velocities[:, None, model.columns] * (summed @ model.membership.T)
        gradients = np.tensordot(speeds[:, :regressions], bends, 1) + direct
        return np.concatenate([(speeds @ summed.T)[..., None], gradients], axis=-1)

    @cached_property
    def _eta(self) -> Floats:
        return self.model.eta(self.theta, self.rows)

    @cached_property
    def _at_fit(self) -> tuple[Floats, Floats]:
        return self._at(self._eta)

    def _at(self, eta: Floats) -> tuple[Floats, Floats]:
        """The outcomes, and D."""
        family = self.model.family
        if isinstance(family, Categorical):
            probabilities = self.model.probabilities(eta, self.rows)
            return probabilities, self.model.sensitivities(eta, probabilities, self.rows)
        assert isinstance(family, Mixture)
        size, means = family.components, eta[: family.components]
        proportion = family.unpack(self.theta[self.model.slopes :])[1][:, None]
        mean = proportion.T @ means
        sensitivities = np.zeros_like(eta)
        sensitivities[:size], sensitivities[2 * size :] = proportion, (proportion * (means - mean))[:-1]
        return mean * family.unit, sensitivities[None] * family.unit

    def _bend(self, speed: Floats) -> Floats:
        """The part of a derivative's gradient that comes from D changing as eta moves at this speed."""
        size = np.abs(speed).max(axis=0)
        # A mixture's D is linear in its means, which may be too large to register a small step.
        nudge = NUDGE if isinstance(self.model.family, Categorical) else 1.0
        change = self._at(self._eta + speed * (nudge / np.where(size > 0, size, 1)))[1]
        change -= self._at_fit[1]
        return self._gradient(change, self.rows, size / nudge)

    def _gradient(self, sensitivities: Floats, rows: Rows, scale: Floats | float = 1.0) -> Floats:
        """The weighted sum of D_i Z_i, (K, d)."""
        model = self.model
        weighted = (sensitivities * (self.rows.weight * scale)).reshape(-1, len(rows))
        cells = model.matrix.cross(weighted, rows).reshape(len(sensitivities), -1, model.matrix.width)
        gradient: Floats = np.einsum("kjd,dj->kd", cells[..., model.columns], model.membership)
        return gradient
