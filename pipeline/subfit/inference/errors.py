"""The kinds of standard error. Each says which sums it needs, and what a row's weight means.

With H the information and M the meat (see `numerics.totals`), the covariance is H^-1 if the model is
trusted, and otherwise the sandwich H^-1 M H^-1.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.numerics.model import Model
from subfit.numerics.totals import INFORMATION, MeatWeight, Sums

Definiteness = Literal["semidefinite", "indefinite", "repaired"]
"""Of a two-way covariance."""

CANCELLED = 1e-10
"""A variance under this share of the terms that it is summed from has fewer than six digits left."""


@dataclass(frozen=True)
class Clustering:
    """The columns that say which rows are not independent."""

    clusters: tuple[str, ...]
    strata: str | None

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.clusters, *([self.strata] if self.strata else []))


@dataclass(frozen=True)
class Errors:
    """From the observed information. Weights count rows."""

    clustering: Clustering | None = None
    """If given, these errors only steer the fit. A last step replaces them: see `clustered`."""

    @property
    def sums(self) -> Sums:
        return INFORMATION

    def covariance(self, inverse: Floats, meat: Floats | None) -> Floats | None:
        """From H^-1 and the sums; or None if they have too few digits, and `sandwich_by_row` is needed."""
        return inverse

    def rows_per_weight(self, weight_sum: float, weight_squares: float) -> float:
        """What a unit of weight counts for, in a likelihood that is compared with another."""
        return 1.0

    def lightest(self, weights: Floats) -> float | None:
        """The weight at which a row's information must still be resolved, if not the mean."""
        return None


@dataclass(frozen=True)
class Robust(Errors):
    """The HC0 sandwich. Weights count rows."""

    @property
    def sums(self) -> Sums:
        return Sums(information=True, meat=MeatWeight(1))

    def covariance(self, inverse: Floats, meat: Floats | None) -> Floats | None:
        assert meat is not None
        return sandwich(inverse, meat)


@dataclass(frozen=True)
class Survey(Robust):
    """The sandwich for independent rows with sampling weights, whose unit means nothing."""

    @property
    def sums(self) -> Sums:
        return Sums(information=True, meat=MeatWeight(2))

    def rows_per_weight(self, weight_sum: float, weight_squares: float) -> float:
        """The weights are scaled to sum to Kish's (sum w)^2 / sum w^2 rows."""
        return weight_sum / weight_squares

    def lightest(self, weights: Floats) -> float:
        """A level may have only the lightest rows, and its standard error is then no larger for that."""
        return float(weights.min())


def sandwich(inverse: Floats, meat: Floats) -> Floats | None:
    """H^-1 M H^-1; or None if cancellation has spoilt it, as when a base level has little weight."""
    covariance = inverse @ meat @ inverse
    terms = np.square(np.abs(inverse) @ np.sqrt(np.abs(meat.diagonal())))
    return None if (covariance.diagonal() < CANCELLED * terms).any() else covariance


def sandwich_by_row(model: Model, theta: Floats, inverse: Floats, weight: Floats, rows: Rows) -> Floats:
    """The same as the sum of weight_i (H^-1 u_i)(H^-1 u_i)'. It costs d^2 a row, and cannot cancel."""
    score, total = model.derivatives(theta, rows).score * np.sqrt(weight), np.zeros_like(inverse)
    for _, moves in model.mapped_gradients(inverse, score, rows):
        total += moves @ moves.T
    return total
