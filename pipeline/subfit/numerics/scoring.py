"""Scoring a batch for `corrected`, with sampling probabilities that are free of units.

Row i, with weight w_i, columns x_i and G the mean of x x', is kept with probability min(1, rate_i):

    rate_i = w_i (floor + leverage_i (c_0 + c_1 curvature_i + c_2 surprise_i)),    leverage_i = x_i' G^-1 x_i.

The constant finds a far-out row that shows no curvature at the anchor and may still move the fit. The
curvature finds the rows that decide the standard errors, and the surprise those that decide robust ones.
Each c gives its term a fixed share of the sample. Treating the information as a product of a column part
and a predictor part makes this cost a few operations a column, whatever the number of classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import Packed
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.numerics.geometry import typical_size
from subfit.numerics.kernel import MAX_RATE, Sampling
from subfit.numerics.layout import KEEP_ALL
from subfit.numerics.leverage import DIRECTIONS, Projection
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Reservoir, Sample, calibrate, draw_rows
from subfit.numerics.sweep import Sweep
from subfit_io.source import Batch

SHARES = (0.2, 0.4, 0.4)
"""Of the rows that are not drawn evenly. Without any one term, some kind of data gets wrong errors."""
UNSEEN = 1e-10
"""The variance assumed in a direction in which no row was seen, so that any such row is kept."""


@dataclass(frozen=True)
class Leverage:
    """P of `numerics.leverage`, learnt from a sample."""

    matrix: Matrix
    projection: Floats
    for_kernel: Projection

    @classmethod
    def learn(cls, matrix: Matrix, sample: Sample, random: np.random.Generator) -> "Leverage":
        rows = sample.rows
        scaled = rows.dense / typical_size(matrix, rows)[matrix.design.dense, None]
        length = np.einsum("kn,kn->n", scaled, scaled)
        weight = sample.weight / (1 + length / (10 * np.median(length)))
        gram = matrix.gram(rows, weight / weight.sum())
        norm = np.maximum(np.sqrt(gram.diagonal()), np.maximum(matrix.noise, 1e-30))
        values, vectors = np.linalg.eigh(gram / norm / norm[:, None])
        root = vectors / np.sqrt(np.maximum(values, UNSEEN))
        if matrix.width > DIRECTIONS:
            directions = np.linalg.qr(random.standard_normal((matrix.width, DIRECTIONS)))[0]
            root = directions.T @ root
        projection, mean = root @ vectors.T / norm, gram[0]
        spread = np.sqrt(np.abs(gram.diagonal() - mean**2))
        return cls(matrix, projection, Projection.of(matrix.design, projection, mean, spread))

    def __call__(self, rows: Rows) -> Floats:
        along = self.matrix.times(self.projection, rows)
        leverage: Floats = np.einsum("kn,kn->n", along, along)
        return leverage


def aim(
    model: Model, leverage: Leverage, sample: Sample, theta: Floats, share: float, uniform: float
) -> Packed[Sampling]:
    """Rates at theta that keep about `share` of data like the sample, a part `uniform` of it evenly."""
    rows, expansion, layout = sample.rows, 1 / sample.probability, model.layout(None)
    at = layout.places
    mean = np.abs(model.sweep(theta, layout).per_row(rows, range(at.diagonal, at.coupling))) @ sample.weight
    balance = 1 / np.maximum(mean / sample.weight.sum(), 1e-12)
    raw = KEEP_ALL.replace(projection=leverage.for_kernel, balance=balance, floor=MAX_RATE)
    reach, *features = model.sweep(theta, layout, raw).per_row(rows, (at.leverage, at.curvature, at.surprise))
    size, reach = share * float(expansion.sum()), reach * rows.weight
    a, b, c = (
        calibrate(reach * feature, expansion, part * (1 - uniform) * size)
        for part, feature in zip(SHARES, (1, *features), strict=True)
    )
    return raw.replace(
        floor=uniform * size / float(sample.weight.sum()), per_leverage=a, per_curvature=b, per_surprise=c
    )


@dataclass(frozen=True)
class Scorer:
    """All that `corrected` makes of a batch: packed sums at the anchor, sampled rows and a tally."""

    sweep: Sweep
    share: float
    seed: int
    draw: int
    limit: int

    def __call__(self, batch: Batch) -> tuple[Floats, Reservoir, Tally]:
        layout, (swept, tally) = self.sweep.layout, self.sweep.batch(batch, self._kept, self.share)
        rows, rate = swept.rows(layout.family.categorical), swept.kept[-1].copy()
        return swept.sums, draw_rows(rows, rate, self.seed, self.draw, self.limit), tally

    @cached_property
    def _kept(self) -> Ints:
        return np.append(np.arange(self.sweep.layout.shape.weight + 1), self.sweep.layout.places.rate)
