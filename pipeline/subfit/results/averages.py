"""Margins and effects of a result, fresh or saved, as DataFrames."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from subfit.analysis.averaging.answers import Averaging, Line
from subfit.analysis.averaging.counterfactuals import PlugIn
from subfit.analysis.averaging.estimates import Fitted
from subfit.analysis.averaging.population import Population
from subfit.analysis.averaging.questions import Question, ask_effects, ask_margins
from subfit.analysis.effects import effect_fields, margin_fields
from subfit.analysis.opening import Reading, require_as_fitted
from subfit.analysis.restore import Restored, restore, restore_covariance
from subfit.design.encoding.design import Design
from subfit.document import Document
from subfit.document.effects import Effect
from subfit.execution.driver import drive
from subfit.results.tidy import frame_of, with_columns
from subfit_io.errors import JobError, SubfitWarning
from subfit_io.filter.syntax import both
from subfit_io.source import Source

MARGIN_COLUMNS = "category", "estimate", "std_error", "ci_low", "ci_high", "status"


def margins(document: Document, reading: Reading, table: object, at: object, by: object) -> pd.DataFrame:
    """See `Result.margins`."""
    restored = restore(document)
    question = ask_margins(restored.model.matrix.design, document.design.kinds, at, by)
    return _frame(_answer(document, restored, reading, table, question), margin_fields, MARGIN_COLUMNS)


def effects(
    document: Document, reading: Reading, table: object, variables: object, at: object, by: object
) -> pd.DataFrame:
    """See `Result.effects`."""
    restored = restore(document)
    question = ask_effects(restored.model.matrix.design, document.design.kinds, variables, at, by)
    return _frame(
        _answer(document, restored, reading, table, question), effect_fields, [*Effect.model_fields]
    )


def _answer(
    document: Document, restored: Restored, reading: Reading, table: object, question: Question
) -> list[Line]:
    model, job, own = restored.model, document.job, reading.data is None
    aliased = np.array([c.status == "aliased" for c in document.coefficients])[np.argsort(restored.order)]
    plug_in = PlugIn(model, restored.theta, aliased[: model.slopes])
    covariance = restore_covariance(document, restored)
    fitted = Fitted(plug_in, covariance, document.reference, job.estimator.method == "exact")
    with (_of_fit(document, reading, table) if own else reading).open([document]) as source:
        population = _population(model.matrix.design, source, question, own)
        require_as_fitted(document, source, population.columns)
        if own and _changed(document, source, narrowed=bool(reading.filter or job.data.filter)):
            message = (
                "The data have changed since the fit, or were copied, and these averages are over their rows "
                "as they are now. Fit again, or pass them as `data` if that is what you mean."
            )
            warnings.warn(message, SubfitWarning, stacklevel=4)
        with reading.passes(source, population.columns) as passes:
            lines = drive(passes, Averaging(fitted, passes, population, job.inference.level).answer(question))
        source.inventory.verify()
    return lines


def _of_fit(document: Document, reading: Reading, table: object) -> Reading:
    """A filter that is given narrows the fit's own."""
    data = document.job.data
    if table is None and data.path is None:
        given = f"data, filter={data.filter!r}" if data.filter else "data"
        raise JobError(
            "This result was fitted to a table in memory, which its file does not hold. Pass that table, or "
            f"other rows, as in result.margins({given})."
        )
    return replace(
        reading, data=data.path if table is None else table, filter=both(data.filter, reading.filter)
    )


def _population(design: Design, source: Source, question: Question, own: bool) -> Population:
    """Other rows than the fit's are weighted if they have its weight column. They may lack those of `at`."""
    weights = design.variables.weights
    if own:
        return Population(design, True, weights)
    given = dict(question.averages[0].at) if question.averages else {}
    absent = {name: value for name, value in given.items() if name not in source.types}
    return Population(design, False, weights if weights in source.types else None, absent)


def _changed(document: Document, source: Source, *, narrowed: bool) -> bool:
    """Where a filter rules out files that the fit read, only the rows can be counted."""
    files, inventory = document.files, source.inventory
    if source.rows != document.rows.read:
        return True
    if files is None or (narrowed and len(inventory.stamps()) < files.count):
        return False
    return inventory.fingerprint() != files.fingerprint


def _frame(
    lines: Sequence[Line], fields: Callable[[Line], Mapping[str, Any]], names: Sequence[str]
) -> pd.DataFrame:
    frame = frame_of([fields(line) for line in lines], names)
    return with_columns(frame, [dict(line.average.at) for line in lines], [line.by for line in lines])
