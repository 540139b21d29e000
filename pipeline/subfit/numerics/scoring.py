"""Scoring a batch for `corrected`, with sampling probabilities that are free of units.

Row i, with weight w_i, columns x_i and G the mean of x x', is kept with probability min(1, rate_i):

    rate_i = w_i (floor + leverage_i (c_0 + c_1 curvature_i + c_2 surprise_i)),    leverage_i = x_i' G^-1 x_i.

The constant finds a far-out row that shows no curvature at the anchor and may still move the fit. The
curvature finds the rows that decide the standard errors, and the surprise those that decide robust ones.
Each c gives its term a fixed share of the sample. Treating the information as a product of a column part
and a predictor part makes this cost one thin matrix product per batch, whatever the number of classes.
"""

from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.families import Derivatives
from subfit.numerics.geometry import typical_size
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Reservoir, Sample, calibrate, draw_rows
from subfit.numerics.totals import Sums, Totals

SHARES = (0.2, 0.4, 0.4)
"""Of the rows that are not drawn evenly. Without any one term, some kind of data gets wrong errors."""
PROJECTIONS = 8
"""With 8 random directions, about one row in a thousand gets under a tenth of its leverage."""
UNSEEN = 1e-10
"""The variance assumed in a direction in which no row was seen, so that any such row is kept."""
MAX_RATE = 16.0
"""Rows at this rate stay certain even if a full reservoir thins the rest sixteenfold."""


@dataclass(frozen=True)
class Leverage:
    """x' G^-1 x by random projection, where G is the design's mean square without its wild rows."""

    matrix: Matrix
    projection: Floats

    @classmethod
    def learn(cls, matrix: Matrix, sample: Sample, random: np.random.Generator) -> "Leverage":
        rows = sample.rows
        scaled = rows.dense / typical_size(matrix, rows)[matrix.design.dense, None]
        length = np.einsum("kn,kn->n", scaled, scaled)
        weight = sample.weight / (1 + length / (10 * np.median(length)))
        gram = matrix.gram(rows, weight / weight.sum())
        norm = np.maximum(np.sqrt(gram.diagonal()), np.maximum(matrix.noise, 1e-30))
        values, vectors = np.linalg.eigh(gram / norm / norm[:, None])
        root = vectors / np.sqrt(np.maximum(values, UNSEEN)) @ vectors.T / norm
        if matrix.width > PROJECTIONS:
            directions = np.linalg.qr(random.standard_normal((matrix.width, PROJECTIONS)))[0]
            root = directions.T @ root
        return cls(matrix, root)

    def __call__(self, rows: Rows) -> Floats:
        along = self.matrix.times(self.projection, rows)
        leverage: Floats = np.einsum("kn,kn->n", along, along)
        return leverage


@dataclass(frozen=True)
class Importance:
    """Turns a row and its derivatives into its sampling rate."""

    model: Model
    leverage: Leverage
    balance: Floats
    """The inverse of each predictor's mean curvature."""
    floor: float = 0.0
    multipliers: tuple[float, ...] = (1.0, 1.0, 1.0)

    @classmethod
    def aim(
        cls, model: Model, leverage: Leverage, sample: Sample, theta: Floats, share: float, uniform: float
    ) -> "Importance":
        """Rates at theta that keep about `share` of data like the sample, a part `uniform` of it evenly."""
        rows, expansion = sample.rows, 1 / sample.probability
        terms = model.derivatives(theta, rows)
        mean = terms.diagonal() @ sample.weight / sample.weight.sum()
        raw = cls(model, leverage, 1 / np.maximum(mean, 1e-12))
        size = share * float(expansion.sum())
        reach = leverage(rows) * rows.weight
        multipliers = tuple(
            calibrate(reach * feature, expansion, part * (1 - uniform) * size)
            for part, feature in zip(SHARES, (np.ones(len(rows)), *raw.features(terms)), strict=True)
        )
        floor = uniform * size / float(sample.weight.sum())
        return cls(model, leverage, raw.balance, floor, multipliers)

    def features(self, terms: Derivatives) -> tuple[Floats, Floats]:
        return self.balance @ terms.diagonal(), self.model.family.surprise(terms, self.balance)

    def __call__(self, rows: Rows, terms: Derivatives) -> Floats:
        constant, per_curvature, per_surprise = self.multipliers
        rate, surprise = self.features(terms)
        rate *= per_curvature
        rate += np.multiply(surprise, per_surprise, dtype=float)
        rate += constant
        rate *= self.leverage(rows)
        rate += self.floor
        rate *= rows.weight
        return np.minimum(rate, MAX_RATE, out=rate)


@dataclass(frozen=True)
class Scorer:
    """All that `corrected` makes of a batch: its exact totals at the anchor, and its sampled rows."""

    importance: Importance
    anchor: Floats
    sums: Sums
    seed: int
    draw: int
    limit: int

    def __call__(self, rows: Rows) -> tuple[Totals, Reservoir]:
        totals, terms = self.importance.model.evaluate(self.anchor, rows, self.sums)
        rate = np.maximum(self.importance(rows, terms), 1e-300)
        return totals, draw_rows(rows, rate, self.seed, self.draw, self.limit)
