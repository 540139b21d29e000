"""The sizes that free the solver's rules of units. They set its steps, and decide no status."""

from dataclasses import dataclass, replace

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.numerics.conditioning import detect_aliasing
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample

FEW_ROWS, FEW_VALUES = 1000, 10
ABOVE_NOISE = 100
"""Values within this many times a column's rounding are zeros."""
FLAT_ROWS, IRREGULAR_ROWS = 1e-11, 1e-7
"""Rows' worth of information below which a direction is flat. For a concave likelihood that is where
scores begin to lose their digits. Otherwise it marks a maximum that is no fit."""
LIMIT_ROWS = 1e-6
"""The same with `Family.open_limits`. It is also about what the log-likelihood falls short of its limit."""


@dataclass(frozen=True)
class Geometry:
    """The arrays have one entry for each parameter."""

    free: Mask
    """The parameters that are fitted. The others stay where they start."""
    scale: Floats
    """The typical size of the parameter's column."""
    largest: Floats
    """The largest size seen in that column."""
    mean_weight: float
    lightest: float
    """The weight of one row's information. A survey's lightest rows may be all that a level has."""
    weight: float
    """Of all the rows."""
    flat_rows: float
    information_cost: float
    """In gradients."""

    @classmethod
    def of(cls, model: Model, sample: Sample, lightest: float | None = None) -> "Geometry":
        rows, weight, family = sample.rows, float(sample.weight.sum()), model.family
        mean = weight / float((1 / sample.probability).sum())
        return cls(
            ~detect_aliasing(model, rows),
            typical_size(model.matrix, rows)[model.columns],
            largest_size(model.matrix, rows)[model.columns],
            mean,
            lightest or mean,
            weight,
            FLAT_ROWS if family.concave else LIMIT_ROWS if family.open_limits else IRREGULAR_ROWS,
            model.information_cost,
        )

    def merged(self, other: "Geometry") -> "Geometry":
        """With the parameters freed that other rows can tell apart."""
        return replace(
            self,
            free=self.free | other.free,
            scale=np.where(self.free, self.scale, other.scale),
            largest=np.maximum(self.largest, other.largest),
        )


def typical_size(matrix: Matrix, rows: Rows) -> Floats:
    """The median of each column's distinct sizes, which neither wild values nor a common one can move."""
    size, noise = np.ones(matrix.width), np.broadcast_to(matrix.noise, matrix.width)
    for column, values in zip(matrix.design.dense, rows.dense, strict=True):
        if (sizes := distinct_sizes(values, ABOVE_NOISE * noise[column])).size:
            size[column] = sizes[len(sizes) // 2]
    return size


def distinct_sizes(values: Floats, least: float = 0.0) -> Floats:
    """Some of the distinct sizes above `least`, ascending. Rare ones are sought if there are few others."""

    def some(values: Floats) -> Floats:
        sizes = np.unique(np.abs(values[:: max(1, len(values) // FEW_ROWS)]))
        return sizes[sizes > least]

    if len(common := some(values)) >= FEW_VALUES:
        return common
    sizes = np.abs(values)
    return np.union1d(common, some(sizes[(sizes > least) & ~np.isin(sizes, common)]))


def largest_size(matrix: Matrix, rows: Rows) -> Floats:
    size = np.ones(matrix.width)
    size[matrix.design.dense] = np.maximum(
        rows.dense.max(axis=1, initial=0), -rows.dense.min(axis=1, initial=0)
    )
    return size
