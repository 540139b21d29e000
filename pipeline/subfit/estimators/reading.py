"""Reductions over a model's encoded rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.execution.driver import Reduction
from subfit.numerics.matrix import Matrix
from subfit.numerics.model import Model
from subfit_io.source import Batch

S = TypeVar("S")

BATCH_VALUES = 3_500_000
"""Numbers worked on in one batch: few enough for the last cache, enough to hide the cost of a call."""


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


def over_encoded(model: Model, name: str, summarize: Callable[[Encoded], S]) -> Reduction[S]:
    columns = model.matrix.design.variables.columns
    return Reduction(name, summarize, columns, batch_rows(model), Encoder(model.matrix))


def over_rows(
    model: Model, name: str, summarize: Callable[[Rows], S], blocks: Sequence[int] | None = None
) -> Reduction[tuple[S, Tally]]:
    return replace(over_encoded(model, name, partial(_tallied, summarize)), blocks=blocks)


def _tallied(summarize: Callable[[Rows], S], encoded: Encoded) -> tuple[S, Tally]:
    return summarize(encoded.rows), encoded.tally
