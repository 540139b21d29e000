"""From sums to estimates, with delta-method variances for fixed predictors, and statuses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from subfit.analysis.averaging.counterfactuals import PlugIn, Sum
from subfit.analysis.averaging.questions import Average
from subfit.arrays import Floats, Ints, Mask
from subfit.inference.reference import Reference
from subfit.numerics.limit import VANISHED

T = TypeVar("T")

STATUSES = "ok", "aliased", "separated", "undefined"
OK, ALIASED, SEPARATED, UNDEFINED = range(4)
FINITE = 1e-5
"""An average is finite if its gradient is orthogonal, to this share, to the directions in which the estimate
is infinite. The gradient comes from differences, so it has few more digits."""
ROUNDING = 1e-12
"""The share of a variance's terms that may be lost in adding them."""
SUMMARY_VALUES = 1 << 21
"""Averages are taken in turns, so that their sums stay under this many numbers."""


class Estimate(NamedTuple):
    """Of one average. Each array is (G, K)."""

    value: Floats
    variance: Floats
    status: Ints


@dataclass(frozen=True)
class Fitted:
    plug_in: PlugIn
    covariance: Floats
    """Of theta, on the working scale, with any subsampling error."""
    reference: Reference
    exact: bool
    """Whether the job asked for the method `exact`."""

    def estimate(self, average: Average, sums: Sum, weight: Floats, scale: Floats | None = None) -> Estimate:
        """`weight` is each group's. A limiting model needs the `scale` of each parameter's column."""
        model, (total, moved) = self.plug_in.model, sums
        means = total / np.where(weight > 0, weight, 1)[:, None, None]
        unknown = np.asarray(~np.isfinite(total).all(axis=-1))
        gradients = np.where(unknown[..., None], 0, means[..., 1:])
        undefined = np.isinf(total).any() or (unknown.any() and not model.flat.size)
        separated = unknown if scale is None else unknown | _infinite(gradients, model.flat, scale)
        involved = self.plug_in.aliased[moved[model.columns[: model.slopes]]]
        aliased = involved.all() if involved.size else bool(average.column and self.plug_in.aliased.any())
        status = np.select([undefined, separated, aliased], [UNDEFINED, SEPARATED, ALIASED], OK)
        variance = self.product(gradients, gradients)
        # Two-way clusters can make a variance negative, and it is then unknown.
        negative = variance < -ROUNDING * (np.square(gradients) @ np.abs(self.covariance.diagonal()))
        return Estimate(means[..., 0], np.where(negative, np.nan, variance), status)

    def product(self, left: Floats, right: Floats) -> Floats:
        """The covariance of two averages, from their gradients."""
        spread = left.reshape(-1, left.shape[-1]) @ self.covariance
        return np.asarray((spread.reshape(left.shape) * right).sum(axis=-1))

    def turns(self, averages: Sequence[T], groups: int) -> Iterator[Sequence[T]]:
        step = SUMMARY_VALUES // (groups * self.plug_in.outcomes * (1 + self.plug_in.model.size)) or 1
        return (averages[start : start + step] for start in range(0, len(averages), step))


def _infinite(gradients: Floats, flat: Floats, scale: Floats) -> Mask:
    """For each group and outcome; as when rows on the boundary between two classes would cross it."""
    largest = np.abs(gradients / scale).max(axis=(1, 2), keepdims=True)
    size = largest * np.abs(flat * scale[:, None]).sum(axis=0)
    return np.asarray((np.abs(gradients @ flat) > FINITE * size + VANISHED).any(axis=-1))
