"""What every estimator is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.execution.passes import Passes, add
from subfit.inference.covariance import Inference
from subfit.numerics.conditioning import Geometry, require_tame, survey
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model, Totals
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Objective
from subfit_io.errors import FitError
from subfit_io.source import Batch

S = TypeVar("S")

BATCH_VALUES = 3_500_000
"""Numbers worked on in one batch: few enough for the last cache, enough to hide the cost of a call."""
TILE_ROWS = 12_000
"""Rows in memory come in smaller tiles, so that even a pilot is shared among threads."""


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
    rows: int
    """Usable rows; a slight overcount until a pass has seen every missing value."""
    resident: Tally | None = None
    """Set when the pilot is all of the data."""
    refuge: Floats | None = None
    """Parameters under which every row is possible."""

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

    def require_tame(self, rows: Rows) -> None:
        """Check a subsample, which is sure to hold any far-out row, against the pilot's usual sizes."""
        usual, free = np.full(self.model.matrix.width, np.inf), self.geometry.free
        usual[self.model.columns[free]] = self.geometry.scale[free]
        require_tame(self.passes.source, self.model.matrix, rows, usual)

    def resurveyed(self, sample: Sample) -> "Problem":
        """The same problem, with the parameters freed that only the pilot made look aliased."""
        if self.geometry.free.all():
            return self
        seen = survey(self.model, sample.rows, self.geometry.unit, self.geometry.weight)
        return replace(self, geometry=replace(seen, free=seen.free | self.geometry.free))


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
    subsampling_covariance: Floats | None = None
    """Of the estimate around the full-data one."""
    log_likelihood_error: float | None = None
    notices: tuple[tuple[str, str], ...] = ()
    """The code and message of each warning that the estimator adds."""
    details: dict[str, Any] = field(default_factory=dict)
    """Fields of the result that only some estimators fill in."""
    sample_size: int | None = None
    """Rows in the subsample, when `samples` hold the pilot's too."""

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


def require_valid(model: Model, theta: Floats, inference: Inference, samples: Sequence[Sample]) -> None:
    """Refuse a maximum that is no fit. `samples` include the rows that any separation concerns."""
    if not inference.ok.any():
        raise FitError(
            "No coefficient has a finite estimate: the predictors separate the classes, or are all zero. "
            "Remove any predictor that is derived from the response, or use fewer terms."
        )
    if inference.separated.any() and any(
        model.family.invalid_limit(model.eta(theta, s.rows)) for s in samples
    ):
        raise FitError(
            "The likelihood has no valid maximum: the cumulative curves cross ever more widely, as when a "
            "level lacks a middle class. Use shared slopes (model.shared) or another link, such as adjacent."
        )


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
