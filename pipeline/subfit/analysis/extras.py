"""The results that need one more pass over the data. All that a job asks for share that pass."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from subfit.analysis import calibration, effects, equal_slopes, influence
from subfit.analysis.base import Summarize
from subfit.estimators.problem import Fit, Problem, batch_rows
from subfit.job.schema import Job
from subfit.numerics.matrix import Matrix
from subfit_io.source import Batch

EXTRAS = {
    "effects": effects.prepare,
    "equal_slopes": equal_slopes.prepare,
    "influence": influence.prepare,
    "calibration": calibration.prepare,
}
TILE_VALUES = 1 << 18
"""Effects hold several q x q matrices for each row, and batches shrink to keep one under this."""


def compute_extras(job: Job, problem: Problem, fit: Fit) -> dict[str, Any]:
    """Fields of the result, by name."""
    names = list(dict.fromkeys(job.inference.extras))
    summarizers, finishers = zip(*(EXTRAS[name](job, problem, fit) for name in names), strict=True)
    rows = min(batch_rows(fit.model), max(TILE_VALUES // fit.model.family.predictors**2, 256))
    sums = problem.passes.fold("extras", partial(_summarize, fit.model.matrix, summarizers), batch_rows=rows)
    assert sums is not None
    return {name: finish(total) for name, finish, total in zip(names, finishers, sums, strict=True)}


def _summarize(matrix: Matrix, summarizers: Sequence[Summarize], batch: Batch) -> tuple[Any, ...] | None:
    rows, _ = matrix.encode(batch)
    return tuple(summarize(rows, batch) for summarize in summarizers) if len(rows) else None
