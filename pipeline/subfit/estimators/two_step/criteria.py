"""The papers' criteria. Each gives row i a size h_i, to which its sampling probability is proportional.

There are N rows, d parameters and q linear predictors. At the anchor, which is the pilot estimate, row i has
weight w_i and score u_i, (d,), and M, (d, d), is the observed information summed over all rows. Then

    h_i = w_i |L u_i|,    with L of shape (k, d).

    uniform          h_i = w_i
    mvc              L = J^-T
    mv               L = J M^-1                  Ye, Yu and Ai, Theorem 2
    mv_beta          the slopes' rows of J M^-1  Lee, Schifano and Wang, Theorem 3
    fmv_rs, fmv_rp   L = T J S^-1                Ye, Yu and Ai, Theorem 3

S estimates M from `sketch_rows` rows, and T, (r3, d), holds random signs over sqrt(r3). The criteria are
defined in the reported coefficients: for a mixture its slopes, standard deviations, and all proportions but
the last. J, (d, d), is the Jacobian of those in the working parameters.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators import Criterion
from subfit.estimators.pilot import RIDGE
from subfit.estimators.problem import Problem
from subfit.estimators.reading import over_batches, totals_of
from subfit.estimators.two_step.hadamard import sketch
from subfit.estimators.two_step.schemes import draws, first_arrivals
from subfit.execution.driver import Steps, read
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sampling import Reservoir, Sample, generator, stream
from subfit.numerics.totals import INFORMATION
from subfit_io.source import Batch

ROWS_DRAW, PROJECTION_DRAW = 106, 108
"""Streams of random numbers."""
TILE_ROWS = 4096
"""Few rows at a time leave room for many rows of L, and so for efficient matrix products."""
CHUNK_VALUES = 1 << 18
"""Numbers in one of those products: 2 MB, to stay in the processor's cache. Neither size changes h_i."""
LEAST_SIZE = 1e-200
"""Stands for h_i = 0. The schemes divide by h_i, and the quotient must stay finite."""


@dataclass
class InverseInformation:
    """The inverse of the data's information at the anchor, by each of the papers' routes."""

    problem: Problem
    anchor: Floats
    _streamed: Floats | None = None

    def streamed(self) -> Steps[Floats]:
        """From all rows, which are read only once."""
        if self._streamed is None:
            totals, _ = yield from totals_of(self.problem.model, "information", self.anchor, INFORMATION)
            assert totals.information is not None
            self._streamed = self._inverse(totals.information, 1)
        return self._streamed

    def sampled(self) -> Steps[Floats]:
        """From r2 rows drawn uniformly with replacement."""
        problem, size, seed = self.problem, self.problem.settings.sketch_rows, self.problem.settings.seed
        work = partial(_uniform_arrivals, problem.model.matrix, size, problem.rows, seed)
        arrivals = yield from read(over_batches(problem.model, "information", work))
        rows = draws(arrivals, generator(seed, ROWS_DRAW + 1), by_score=False).rows
        information = problem.totals(
            [Sample(rows, np.full(size, size / problem.rows))], self.anchor, INFORMATION
        ).information
        assert information is not None
        return self._inverse(information, problem.rows / size)

    def projected(self) -> Steps[Floats]:
        """From about r1 rows of a randomized Hadamard transform."""
        problem, settings = self.problem, self.problem.settings
        share = settings.sketch_rows / problem.rows
        work = partial(sketch, problem.model, self.anchor, share, settings.seed)
        return self._inverse((yield from problem.read("information", work))[0], 1)

    def _inverse(self, information: Floats, expansion: float) -> Floats:
        """Each direction gets at least a fraction of one seen row's information.

        Rows that point where none was seen, as those of a rare level do, then get large sizes.
        """
        geometry = self.problem.geometry
        free = np.ix_(geometry.free, geometry.free)
        least = (RIDGE * expansion * geometry.mean_weight) ** 0.5 * geometry.scale[geometry.free]
        values, vectors = np.linalg.eigh(information[free] / least / least[:, None])
        vectors /= least[:, None]
        inverse = np.zeros_like(information)
        inverse[free] = vectors / np.maximum(np.abs(values), 1) @ vectors.T
        return inverse


def criterion_matrix(
    criterion: Criterion, information: InverseInformation, projection_dim: int
) -> Steps[Floats | None]:
    """L, (k, d); None for `uniform`."""
    problem = information.problem
    model, settings = problem.model, problem.settings
    jacobian = model.natural(information.anchor)[1][: model.size]
    match criterion:
        case "uniform":
            return None
        case "mvc":
            return np.asarray(np.linalg.inv(jacobian).T, float)
        case "mv":
            return jacobian @ (yield from information.streamed())
        case "mv_beta":
            return jacobian[: model.slopes] @ (yield from information.streamed())
    if projection_dim < model.size:
        signs = generator(settings.seed, PROJECTION_DRAW).choice([-1.0, 1.0], (projection_dim, model.size))
        jacobian = signs @ jacobian / projection_dim**0.5
    if settings.sketch_rows >= problem.rows:
        return jacobian @ (yield from information.streamed())
    return jacobian @ (yield from information.sampled() if criterion == "fmv_rs" else information.projected())


def row_sizes(model: Model, matrix: Floats | None, score: Floats, rows: Rows) -> Floats:
    """h_i, (n,), from the rows' scores in their linear predictors, (q, n)."""
    if matrix is None:
        return rows.weight
    squared = np.zeros(len(rows))
    for tile in (slice(start, start + TILE_ROWS) for start in range(0, len(rows), TILE_ROWS)):
        for part in projected_scores(model, matrix, score[:, tile], rows[tile]):
            squared[tile] += np.einsum("kn,kn->n", part, part)
    return np.maximum(np.sqrt(squared) * rows.weight, LEAST_SIZE)


def projected_scores(model: Model, matrix: Floats, score: Floats, rows: Rows) -> Iterator[Floats]:
    """L u_i for every row, a few rows of L at a time: each piece is (few, n)."""
    step = max(1, CHUNK_VALUES // (model.family.predictors * len(rows) + 1))
    for start in range(0, len(matrix), step):
        yield model.projected(matrix[start : start + step].T, score, rows)


def _uniform_arrivals(matrix: Matrix, size: int, total: int, seed: int, batch: Batch) -> Reservoir:
    """The first to arrive have the smallest uniform numbers, so only rows with small ones are encoded."""
    rows = matrix.encode(batch, np.array([(4 * size + 100) / total]), stream(seed, ROWS_DRAW))[0]
    return first_arrivals(rows, rows.weight, 1.0, size, seed, ROWS_DRAW)
