"""Reductions over a model's encoded rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.execution.driver import Reduction, Steps, read
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit.numerics.sweep import Sweep
from subfit.numerics.totals import Sums, Totals
from subfit_io.source import Batch

S = TypeVar("S")

BATCH_VALUES = 1_750_000
"""Numbers worked on in one batch: few enough for the last cache, enough to hide the cost of a call."""
SWEEP_VALUES, SWEEP_ROWS = 2_000_000, 1 << 18
"""The same for the kernel, which holds only the columns as they are stored."""


class Encoded(NamedTuple):
    rows: Rows
    tally: Tally
    batch: Batch


@dataclass(frozen=True)
class Encoder:
    """Equal for one matrix, so its reductions share each batch's encoding."""

    matrix: Matrix

    def __call__(self, batch: Batch) -> Encoded:
        return Encoded(*self.matrix.encode(batch), batch)


def batch_rows(model: Model) -> int:
    predictors = model.family.predictors
    per_row = model.matrix.stored_width + 4 * predictors + 2 * predictors**2
    return int(np.clip(BATCH_VALUES // per_row, 1024, 1 << 16))


def over_batches(
    model: Model, name: str, summarize: Callable[[Batch], S], blocks: Sequence[int] | None = None
) -> Reduction[S]:
    rows = int(np.clip(SWEEP_VALUES // model.matrix.stored_width, 1024, SWEEP_ROWS))
    return Reduction(name, summarize, model.matrix.design.variables.columns, rows, blocks=blocks)


def totals_of(model: Model, name: str, theta: Floats, sums: Sums) -> Steps[tuple[Totals, Tally]]:
    layout = model.layout(sums)
    packed, tally = yield from read(over_batches(model, name, partial(_packed, model.sweep(theta, layout))))
    return layout.totals(packed), tally


def over_encoded(model: Model, name: str, summarize: Callable[[Encoded], S]) -> Reduction[S]:
    columns = model.matrix.design.variables.columns
    return Reduction(name, summarize, columns, batch_rows(model), Encoder(model.matrix))


def over_rows(
    model: Model, name: str, summarize: Callable[[Rows], S], blocks: Sequence[int] | None = None
) -> Reduction[tuple[S, Tally]]:
    return replace(over_encoded(model, name, partial(_tallied, summarize)), blocks=blocks)


def _packed(sweep: Sweep, batch: Batch) -> tuple[Floats, Tally]:
    swept, tally = sweep.batch(batch)
    return swept.sums, tally


def _tallied(summarize: Callable[[Rows], S], encoded: Encoded) -> tuple[S, Tally]:
    return summarize(encoded.rows), encoded.tally
