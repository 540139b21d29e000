"""Why a row's values cannot be fitted."""

from typing import NoReturn

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.cells import Cells
from subfit.design.encoding.design import Design
from subfit.design.encoding.tiles import LARGEST
from subfit.design.encoding.variables import Variables
from subfit.design.formula.terms import Term
from subfit_io.errors import DataError
from subfit_io.expressions.evaluate import evaluate
from subfit_io.source import Batch


def refuse(design: Design, batch: Batch) -> NoReturn:
    """Find the value that a kernel would not fit, and raise its error."""
    variables, outcome = design.variables, design.variables.formula.outcome
    cells = variables.cells(batch, complete=True)
    dense, _ = design.matrix(cells, {name: design.level_numbers(cells, name) for name in design.labels})
    for run, at in design.dense_runs:
        _require_finite(dense[at], run.term, cells)
    if not variables.family.categorical:
        response = np.array(evaluate(outcome.expression, cells), float)
        _require_finite(response[None], Term((outcome,)), cells)
        _require_support(response, variables, cells)
    raise DataError("The data changed while they were read. Run the job again.")


def _require_support(response: Floats, variables: Variables, cells: Cells) -> None:
    values, trials = variables.responses(cells)
    if np.isnan(values).any():
        row = int(np.isnan(values).argmax())
        of = "" if trials is None else f" of {trials[row]:.15g} trials"
        raise DataError(
            f"The response {variables.formula.response} is {response[row]:.15g}{of} at {cells.where(row)}, "
            f"and this family needs {variables.family.support}. Mend the data, or leave such rows out with "
            "data.filter."
        )


def _require_finite(values: Floats, term: Term, cells: Cells) -> None:
    """Finite, and small enough that sums of squares are too."""
    if values.min(initial=0) > -LARGEST and values.max(initial=0) < LARGEST:
        return
    row = int((np.abs(values) < LARGEST).all(axis=0).argmin())
    columns = [name for part in term.parts for name in part.numeric_columns]
    inputs = " and ".join(f"{name!r} is {cells.numbers(name)[row]:.15g}" for name in columns)
    problem, advice = "is not a finite number", "Mend the data or the term"
    if np.isfinite(values[:, row]).all():
        problem, advice = "is too large to compute with", "Rescale it, store missing values as null"
    for part in term.parts:
        if part.offset and values[0, row] == -np.inf:
            advice = "An exposure must be positive. Mend the data"
        if part.basis and part.basis.refuses(evaluate(part.expression, cells)[row]):
            problem, advice = "is outside its bounds", "Widen the bounds, use np.clip inside bs"
    raise DataError(
        f"{term.text} {problem} at {cells.where(row)}, where {inputs}. "
        f"{advice}, or leave such rows out with data.filter."
    )
