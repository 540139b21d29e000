"""What every estimator is given: a model, its pilot, and what is known of its parameters so far."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import pairwise
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.estimators import Criterion
from subfit.estimators.reading import over_rows, totals_of
from subfit.execution.driver import Steps, read
from subfit.execution.passes import Passes, add
from subfit.inference.covariance import Inference, infer
from subfit.inference.errors import Errors
from subfit.limits import MAX_OUTLIER
from subfit.numerics.conditioning import imprecision, orthogonalize, unresolved_columns
from subfit.numerics.geometry import Geometry, largest_size
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Objective, Solution
from subfit.numerics.totals import GRADIENT, Sums, Totals
from subfit_io.errors import DataError

if TYPE_CHECKING:
    from subfit.estimators.clusters.strata import Strata

S = TypeVar("S")

TILE_ROWS = 16_000
"""Rows in memory come in smaller tiles, so that even a pilot is shared among threads."""
FAR_OUT = 1e3
"""A value at this many times its column's typical size can tie that column to others."""


class IllConditioned(Exception):
    """Rows that the pilot lacked call for these working columns. The fit starts again in them."""

    def __init__(self, matrix: Matrix, column: int) -> None:
        self.matrix, self.column = matrix, column


@dataclass(frozen=True)
class TwoStepOptions:
    criterion: Criterion
    sampling: Literal["poisson", "replacement"]
    projection_dim: int
    max_influence: float | None


@dataclass(frozen=True)
class Company:
    """The fits that share a fit's passes, and so its memory."""

    fits: int = 1
    rows: int = 0
    """If they are groups, those of them all."""
    rows_each: float = np.inf
    """The most that a group should keep."""
    strata: "Strata | None" = None
    """Groups see only their own rows, so they are given the sampling units of all the data."""


ALONE = Company()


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
    second_order: bool
    """Whether the first pass of `corrected` sums the information too."""
    errors: Errors
    two_step: TwoStepOptions | None
    company: Company = ALONE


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

    @property
    def errors(self) -> Errors:
        return self.settings.errors

    @property
    def first_sums(self) -> Sums:
        return self.errors.sums if self.settings.second_order else GRADIENT

    def read(
        self, name: str, summarize: Callable[[Rows], S], blocks: Sequence[int] | None = None
    ) -> Steps[tuple[S, Tally]]:
        """One pass over the encoded rows. `summarize` travels to the workers, and may be given no rows."""
        return read(over_rows(self.model, name, summarize, blocks))

    def streamed(self, theta: Floats, sums: Sums = GRADIENT) -> Steps[Totals]:
        """The totals of all the rows."""
        return (yield from totals_of(self.model, "exact", theta, sums))[0]

    def bic(self, log_likelihood: float, tally: Tally) -> float:
        scale = self.rows_per_weight(tally)
        return self.parameters * float(np.log(scale * tally.weight_sum)) - 2 * scale * log_likelihood

    def rows_per_weight(self, tally: Tally) -> float:
        return self.errors.rows_per_weight(tally.weight_sum, tally.weight_squares)

    @property
    def parameters(self) -> int:
        return int(np.count_nonzero(~self.aliased))

    def over(self, samples: Sequence[Sample], summarize: Callable[[Sample], S], rows: int = TILE_ROWS) -> S:
        """Add up `summarize` over rows in memory, in tiles, on the local threads."""
        tiles = [tile for sample in samples for tile in _tiles(sample, rows)]
        return reduce(
            add,
            map(summarize, tiles) if len(tiles) == 1 else self.passes.scheduler.pool.map(summarize, tiles),
        )

    def totals(self, samples: Sequence[Sample], theta: Floats, sums: Sums = GRADIENT) -> Totals:
        """The estimate of the data's totals from these samples."""
        sweep = self.model.sweep(theta, self.model.layout(sums))
        return sweep.layout.totals(
            self.over(samples, lambda tile: sweep.rows(tile.rows, expansion=1 / tile.probability).sums)
        )

    def likelihood(self, samples: Sequence[Sample]) -> Objective:
        """The inverse-probability-weighted log-likelihood."""
        return lambda theta, information: self.totals(samples, theta, Sums(information))

    def infer(self, solution: Solution, covariance: Floats) -> Inference:
        return infer(self.model, self.geometry, self.aliased, solution.theta, solution.curvature, covariance)

    def with_model(self, model: Model) -> "Problem":
        """The problem of another model of the same columns."""
        geometry = Geometry.of(model, self.pilot, self.errors.lightest(self.pilot.rows.weight))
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


def _tiles(sample: Sample, rows: int) -> list[Sample]:
    edges = np.linspace(0, len(sample), -(-len(sample) // rows) + 1 + (not len(sample))).astype(int)
    return [sample[start:stop] for start, stop in pairwise(edges)]
