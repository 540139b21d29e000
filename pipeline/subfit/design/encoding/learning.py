"""The constants of terms such as `scale(x)` and `bs(x, df=5)`: summarized batch by batch, then fixed.

As in R, a term learns from every row on which it has a value itself, whatever the other columns and the
weights hold. Rows that the filter leaves out do not count.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from subfit.design.bases.base import Constants
from subfit.design.encoding.cells import Cells
from subfit.design.encoding.tiles import LARGEST
from subfit.design.formula.terms import Part
from subfit_io.errors import DataError
from subfit_io.expressions.evaluate import evaluate
from subfit_io.source import Batch


def summarize(parts: Iterable[Part], batch: Batch) -> dict[str, Any]:
    """By name, for the parts that have values here. One that is not finite is for the fit to refuse."""
    summaries = {}
    for part in parts:
        assert part.basis
        cells = Cells(batch, [part])
        values, position = evaluate(part.expression, cells), cells.position
        if not (values.min(initial=0) > -LARGEST and values.max(initial=0) < LARGEST):
            finite = np.abs(values) < LARGEST
            values, position = values[finite], position[finite]
        if len(values):
            summaries[part.name] = part.basis.summarize(values, position)
    return summaries


def learn(parts: Iterable[Part], summaries: Mapping[str, Any]) -> dict[str, Constants]:
    constants = {}
    for part in parts:
        assert part.basis
        try:
            if part.name not in summaries:
                raise DataError(
                    "has no finite value to learn from. Check data.filter and the missing values."
                )
            constants[part.name] = part.basis.learn(summaries[part.name])
        except DataError as error:
            raise DataError(f"{part.name} {error}", ("model", "formula")) from None
    return constants
