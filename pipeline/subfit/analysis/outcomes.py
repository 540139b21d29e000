"""Sums over rows of what a model predicts, each with its gradient in the parameters.

The K outcomes are the classes' probabilities, or the mean response. D is their derivative in the linear
predictors, (K, q, n). A sum comes as (G, K, 1 + d): for each of G groups of rows, the value and then its
gradient on the working scale.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import csc_array

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit_io.caching import cached_property


@dataclass(frozen=True)
class SubgroupIndex:
    count: int = 1
    number: Ints = field(default_factory=lambda: np.empty(0, int))
    """Each row's group, if there are several."""

    def sums(self, values: Floats, weight: Floats) -> Floats:
        """From (..., n) to (G, ...)."""
        if self.count == 1:
            return (values @ weight)[None]
        sums = [np.bincount(self.number, row * weight, self.count) for row in values.reshape(-1, len(weight))]
        return np.array(sums, float).T.reshape(self.count, *values.shape[:-1])

    def cross(self, matrix: Matrix, values: Floats, rows: Rows) -> Floats:
        """Each group's `Matrix.cross`, (G, k, p): a sparse X, with a block of columns for each group."""
        design, single = matrix.design, self.count == 1
        dense = 0 if single else len(rows.dense)  # for one group, a dense product is quicker
        size = len(rows), dense + len(rows.codes)
        entries, places = np.empty(size), np.empty(size, np.int32)
        entries[:, :dense], places[:, :dense] = rows.dense[:dense].T, design.dense[:dense]
        for k, (run, codes) in enumerate(zip(design.coded, rows.codes, strict=True), dense):
            entries[:, k], places[:, k] = codes > 0, codes + (run.start - 1)
        if not single:
            places += (self.number * matrix.width).astype(np.int32)[:, None]
        product: Any = np.zeros((self.count * matrix.width, len(values)))
        if entries.size:
            starts = np.arange(0, entries.size + 1, size[1], dtype=np.int32)
            product = (
                csc_array((entries.ravel(), places.ravel(), starts), (len(product), len(rows))) @ values.T
            )
        if single:
            product[design.dense] = rows.dense @ values.T
        return np.asarray(product).reshape(self.count, matrix.width, -1).swapaxes(1, 2)


@dataclass(frozen=True)
class Outcomes:
    """A velocity is the rate at which the working columns change: for each row, or one that all share."""

    model: Model
    theta: Floats
    rows: Rows
    """In the working columns."""
    groups: SubgroupIndex
    _bends: dict[bytes, Floats] = field(default_factory=dict)

    @cached_property
    def values(self) -> Floats:
        """(K, n)."""
        return self.model.outcomes(self.eta, self.rows)

    @cached_property
    def total(self) -> Floats:
        return self._beside(self.values, self._gradient(self._sensitivities, self.rows))

    def slopes(self, velocity: Rows) -> Floats:
        """The derivative of `values`."""
        speed = self.model.linear_predictor(self.theta, velocity)
        return np.asarray(np.einsum("kj...,j...->k...", self._sensitivities, speed))

    def derivative(self, velocity: Rows) -> Floats:
        """The derivative of `total`. Shared velocities cost, all together, about as much as q others."""
        model, speed = self.model, self.model.linear_predictor(self.theta, velocity)
        if len(velocity) > 1:
            moving = np.flatnonzero(velocity.dense.any(axis=1))  # a few columns, and none that is coded
            cells = np.zeros((self.groups.count, *self._sensitivities.shape[:2], model.matrix.width))
            for row in moving.tolist():
                weight = self.rows.weight * velocity.dense[row]
                cells[..., model.matrix.design.dense[row]] = self.groups.sums(self._sensitivities, weight)
            gradient = self._bend(speed) + self._by_parameter(cells)
            return self._beside(self.slopes(velocity), gradient)
        gradient = model.matrix.expanded(velocity)[model.columns, 0] * (self._summed @ model.membership.T)
        # The predictors that move at one speed, as those that share a slope do, bend together.
        for rate in np.unique(speed[speed != 0]):
            if (key := (moved := speed == rate).tobytes()) not in self._bends:
                self._bends[key] = self._bend(moved * 1.0)
            gradient += rate * self._bends[key]
        return np.concatenate([self._summed @ speed, gradient], axis=-1)

    @cached_property
    def eta(self) -> Floats:
        return self.model.linear_predictor(self.theta, self.rows)

    @cached_property
    def _sensitivities(self) -> Floats:
        return self.model.outcome_jacobian(self.eta, self.values, self.rows)

    @cached_property
    def _summed(self) -> Floats:
        return self.groups.sums(self._sensitivities, self.rows.weight)

    def _beside(self, values: Floats, gradient: Floats) -> Floats:
        return np.concatenate([self.groups.sums(values, self.rows.weight)[..., None], gradient], axis=-1)

    def _bend(self, speed: Floats) -> Floats:
        """The part of a derivative's gradient that comes from D changing as eta moves at this speed."""
        model, size = self.model, np.abs(speed).max(axis=0)
        nudge = model.family.smooth_step
        eta = self.eta + speed * (nudge / np.where(size > 0, size, 1))
        change = model.outcome_jacobian(eta, model.outcomes(eta, self.rows), self.rows) - self._sensitivities
        return self._gradient(change, self.rows, size / nudge)

    def _gradient(self, sensitivities: Floats, rows: Rows, scale: Floats | float = 1.0) -> Floats:
        """The weighted sum of D_i Z_i, (G, K, d)."""
        model = self.model
        weighted = (sensitivities * (self.rows.weight * scale)).reshape(-1, len(rows))
        cells = self.groups.cross(model.matrix, weighted, rows)
        return self._by_parameter(cells.reshape(self.groups.count, *sensitivities.shape[:2], -1))

    def _by_parameter(self, cells: Floats) -> Floats:
        """From the cells of B, (G, K, q, p)."""
        return np.asarray(np.einsum("gkjd,dj->gkd", cells[..., self.model.columns], self.model.membership))
