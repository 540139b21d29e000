"""What every estimator is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.execution.passes import Passes, add
from subfit.inference.covariance import Inference, infer
from subfit.limits import MAX_OUTLIER
from subfit.numerics.conditioning import imprecision, orthogonalize, unresolved_columns
from subfit.numerics.geometry import Geometry, largest_size
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model, Totals
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Objective, Solution
from subfit_io.errors import DataError
from subfit_io.source import Batch

S = TypeVar("S")

BATCH_VALUES = 3_500_000
"""Numbers worked on in one batch: few enough for the last cache, enough to hide the cost of a call."""
TILE_ROWS = 12_000
"""Rows in memory come in smaller tiles, so that even a pilot is shared among threads."""
FAR_OUT = 1e3
"""A value at this many times its column's typical size can tie that column to others."""


class IllConditioned(Exception):
    """Rows that the pilot lacked call for these working columns. The fit starts again in them."""

    def __init__(self, matrix: Matrix, column: int) -> None:
        self.matrix, self.column = matrix, column


@dataclass(frozen=True)
class Settings:
    """The job's estimator section, with the defaults that depend on the data filled in."""

    method: str
    pilot_size: int
    sample_size: int
    seed: int
    tolerance: float
    uniform_share: float
    starts: int
    sketch_rows: int


@dataclass(frozen=True)
class Problem:
    passes: Passes
    model: Model
    settings: Settings
    pilot: Sample
    geometry: Geometry
    aliased: Mask
    """The parameters that earlier ones determine, on the rows seen so far."""
    ceiling: Floats
    """For each column, the largest size that is taken for a value and not for a fill."""
    rows: int
    """Usable rows; a slight overcount until a pass has seen every missing value."""
    resident: Tally | None = None
    """Set when the pilot is all of the data."""
    feasible_start: Floats | None = None
    """Parameters under which every row is possible."""
    separation_settled: bool = False
    """Whether all the rows have decided if the model is a limiting one."""

    def fold(
        self, stage: str, summarize: Callable[[Rows], S], blocks: Sequence[int] | None = None
    ) -> tuple[S, Tally]:
        """One pass over the encoded rows. `summarize` travels to the workers, and may be given no rows."""
        return fold_rows(self.passes, self.model, stage, summarize, blocks=blocks)

    def over(self, samples: Sequence[Sample], summarize: Callable[[Sample], S]) -> S:
        """Add up `summarize` over rows in memory, in tiles, on the local threads."""
        # Each tile may cost a d x d sum, which a large model must spread over more rows.
        rows = min(max(TILE_ROWS, self.model.size**2 // 4), batch_rows(self.model))
        tiles = [tile for sample in samples for tile in _tiles(sample, rows)]
        return reduce(
            add,
            map(summarize, tiles) if len(tiles) == 1 else self.passes.scheduler.pool.map(summarize, tiles),
        )

    def totals(self, samples: Sequence[Sample], theta: Floats, squares: int = 0) -> Totals:
        """The estimate of the data's totals from these samples."""
        return self.over(
            samples, lambda tile: self.model.evaluate(theta, tile.rows, squares, 1 / tile.probability)[0]
        )

    def likelihood(self, samples: Sequence[Sample]) -> Objective:
        """The inverse-probability-weighted log-likelihood."""
        return lambda theta, information: self.totals(samples, theta, information)

    def infer(self, solution: Solution, robust: Floats | None) -> Inference:
        return infer(self.model, self.geometry, self.aliased, solution.theta, solution.curvature, robust)

    def with_model(self, model: Model) -> "Problem":
        """The problem of another model of the same columns."""
        geometry = Geometry.of(model, self.pilot)
        return replace(self, model=model, geometry=geometry, aliased=~geometry.free)

    def informed(self, samples: Sequence[Sample]) -> "Problem":
        """The problem in the light of samples that hold every row that is far out, or unlike the pilot."""
        model, geometry = self.model.unlimited, self.geometry
        largest = np.max([largest_size(model.matrix, sample.rows) for sample in samples], axis=0)
        if (largest > self.ceiling).any():
            raise self._fill_value(Sample.join(samples).rows, int(np.argmax(largest > self.ceiling)))
        geometry = replace(geometry, largest=np.maximum(geometry.largest, largest[model.columns]))
        if not (self.aliased.any() or (geometry.largest > FAR_OUT * geometry.scale).any()):
            return replace(self, geometry=geometry)
        sample = Sample.join(samples)
        seen = Geometry.of(model, sample)
        if (unresolved := unresolved_columns(model.matrix, sample.rows)).any():
            matrix = orthogonalize(model, sample.rows)
            if not np.array_equal(matrix.recipes[1], model.matrix.recipes[1]):
                raise IllConditioned(matrix, int(unresolved.argmax()))
            if (lost := unresolved[model.columns] & self.aliased & ~seen.free).any():
                raise imprecision(matrix, model.columns[lost.argmax()])
        if not (self.aliased & seen.free).any():
            return replace(self, geometry=geometry)
        geometry = replace(geometry, free=~self.aliased).merged(seen)
        return replace(self, model=model, geometry=geometry, aliased=~geometry.free, separation_settled=False)

    def _fill_value(self, rows: Rows, column: int) -> DataError:
        design = self.model.matrix.design
        wild = np.abs(rows.dense[design.dense == column]).argmax()
        file, row = self.passes.source.locate(int(rows.position[wild]))
        return DataError(
            f"At {f'file {file}, ' if file else ''}row {row}, the value of {design.columns[column].name} is "
            f"over {MAX_OUTLIER:g} times its usual size, which is the limit. Leave out codes for missing "
            "values with data.filter; otherwise take a logarithm."
        )


@dataclass(frozen=True)
class Fit:
    model: Model
    theta: Floats
    inference: Inference
    method: str
    tally: Tally
    log_likelihood: float
    crossed: int
    pilot_size: int
    samples: Sequence[Sample] = ()
    noise: Floats | None = None
    """The covariance of theta around the full-data estimate."""
    log_likelihood_error: float | None = None
    notices: tuple[tuple[str, str], ...] = ()
    """The code and message of each warning that the estimator adds."""
    details: dict[str, Any] = field(default_factory=dict)
    """Fields of the result that only some estimators fill in."""
    sample_size: int | None = None
    """Rows in the subsample, when `samples` hold the pilot's too."""
    witnesses: Sequence[Sample] = ()
    """Rows that show any separation."""

    @property
    def subsampling_covariance(self) -> Floats:
        """`noise`, for the reported coefficients."""
        if self.noise is None:
            return np.zeros_like(self.inference.covariance)
        jacobian = self.model.natural(self.theta)[1]
        covariance: Floats = jacobian @ self.noise @ jacobian.T
        return (covariance + covariance.T) / 2

    @property
    def parameters(self) -> int:
        return self.model.size - int(self.inference.aliased.sum())

    @property
    def aic(self) -> float:
        return 2 * self.parameters - 2 * self.log_likelihood * rows_per_weight(self.model, self.tally)

    @property
    def bic(self) -> float:
        return bic(self.model, self.log_likelihood, self.parameters, self.tally)


def rows_per_weight(model: Model, tally: Tally) -> float:
    """Frequencies count as rows. Survey weights are scaled to sum to Kish's (sum w)^2 / sum w^2 rows."""
    return tally.weight_sum / tally.weight_squares if model.errors == "survey" else 1.0


def bic(model: Model, log_likelihood: float, parameters: int, tally: Tally) -> float:
    scale = rows_per_weight(model, tally)
    return parameters * float(np.log(scale * tally.weight_sum)) - 2 * scale * log_likelihood


def damped(objective: Objective, centre: Floats, geometry: Geometry, rows: float) -> Objective:
    """The objective less a ridge penalty that holds each parameter with so many rows' information."""
    stiffness = rows * geometry.unit * geometry.scale**2
    return with_quadratic(objective, centre, Totals(0.0, np.zeros_like(centre), np.diag(stiffness)[None]))


def with_quadratic(objective: Objective, centre: Floats, extra: Totals) -> Objective:
    """The objective plus the quadratic that has the totals `extra` at `centre`."""

    def summed(theta: Floats, information: bool) -> Totals:
        point, step = objective(theta, information), theta - centre
        bend = np.zeros_like(step) if extra.squares is None else extra.squares[0] @ step
        squares = point.squares
        if squares is not None and extra.squares is not None:
            squares = squares + extra.squares[:1]
        value = point.value + extra.value + float((extra.gradient - bend / 2) @ step)
        return replace(point, value=value, gradient=point.gradient + extra.gradient - bend, squares=squares)

    return summed


def batch_rows(model: Model) -> int:
    predictors = model.family.predictors
    per_row = model.matrix.stored_width + 4 * predictors + 2 * predictors**2
    return int(np.clip(BATCH_VALUES // per_row, 1024, 1 << 16))


def fold_rows(
    passes: Passes,
    model: Model,
    stage: str,
    summarize: Callable[[Rows], S],
    blocks: Sequence[int] | None = None,
) -> tuple[S, Tally]:
    work = partial(_encoded, model.matrix, summarize)
    return passes.fold(stage, work, batch_rows=batch_rows(model), blocks=blocks)


def _encoded(matrix: Matrix, summarize: Callable[[Rows], S], batch: Batch) -> tuple[S, Tally]:
    rows, tally = matrix.encode(batch)
    return summarize(rows), tally


def _tiles(sample: Sample, rows: int) -> list[Sample]:
    edges = np.linspace(0, len(sample), -(-len(sample) // rows) + 1 + (not len(sample))).astype(int)
    return [sample[start:stop] for start, stop in pairwise(edges)]
