"""Sums over rows of what a model predicts, each with its gradient in the parameters.

The K outcomes are the classes' probabilities, or the mean response. D is their derivative in the linear
predictors, (K, q, n). A sum comes as (K, 1 + d): the value, then its gradient on the working scale.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.numerics.model import Model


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
        speed, sensitivities = self.model.eta_change(self.theta, velocity), self._at_fit[1]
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
        return self.model.linear_predictor(self.theta, self.rows)

    @cached_property
    def _at_fit(self) -> tuple[Floats, Floats]:
        return self._at(self._eta)

    def _at(self, eta: Floats) -> tuple[Floats, Floats]:
        """The outcomes, and D."""
        outcomes = self.model.outcomes(eta, self.rows)
        return outcomes, self.model.outcome_jacobian(eta, outcomes, self.rows)

    def _bend(self, speed: Floats) -> Floats:
        """The part of a derivative's gradient that comes from D changing as eta moves at this speed."""
        size = np.abs(speed).max(axis=0)
        nudge = self.model.family.smooth_step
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
