"""A question's answer: how its averages are taken, and the rows of its table."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from subfit.analysis.averaging.calibrated import delicate, from_sample
from subfit.analysis.averaging.controls import choose_controls
from subfit.analysis.averaging.estimates import OK, STATUSES, Fitted
from subfit.analysis.averaging.exact import Answer, Reader, from_every_row, no_rows
from subfit.analysis.averaging.population import Population, Subgroups, find_groups
from subfit.analysis.averaging.questions import Average, Question
from subfit.analysis.averaging.sample import CERTAIN, MOST_ROWS, draw
from subfit.analysis.averaging.unusual import unusual_levels
from subfit.arrays import Label
from subfit.execution.driver import Steps, together
from subfit.execution.passes import Passes
from subfit.inference.wald import z_test
from subfit.limits import MAX_AVERAGES
from subfit.numerics.model import Model
from subfit_io.errors import JobError

EXACT_WORK, EXACT_METHOD_WORK = 1.5e7, 3e8
"""Up to this many rows times averages, every row is used: seconds of work, or a minute under `exact`."""
SAMPLE_ROWS, GROUP_ROWS = 24_000, 2_400
"""The sample's size, which grows if a group would get fewer than GROUP_ROWS."""
TOLERANCE, LEAST_TOLERANCE, FULL_TOLERANCE_ROWS = 0.05, 0.002, 1e7
"""The largest sampling error of an average, in its standard errors. It shrinks with the rows, since the
controls that it takes are then cheap. They are chosen for half of it."""
MOST_GRADIENT_VALUES = 1e7
"""Groups times outcomes times parameters, which one average's sums hold."""


class Line(NamedTuple):
    average: Average
    by: dict[str, Any]
    category: Label | None
    numbers: dict[str, Any]
    """Those of `z_test`, or else the status."""


@dataclass(frozen=True)
class Averaging:
    fitted: Fitted
    passes: Passes
    population: Population
    confidence: float

    def prepare(self, question: Question) -> Steps[Steps[list[Line]]]:
        """Find the groups and draw any sample. The steps that are returned do the pass over every row."""
        fitted, source = self.fitted, self.passes.source
        smooth: list[Average] = []
        rest: list[Average] = []
        for average in question.averages:
            (rest if delicate(fitted.plug_in, average) else smooth).append(average)
        exact_work = EXACT_METHOD_WORK if fitted.exact else EXACT_WORK
        unusual = unusual_levels(fitted.plug_in.model)

        def small(rows: float) -> bool:
            return rows * len(smooth) <= exact_work or unusual is None

        groups = Subgroups((), [()], np.array([source.rows]), np.ones(1))
        if question.by or not small(source.rows):
            groups = yield from find_groups(source, self.population, question.by)
        if not (groups.keys and source.sizes):
            raise no_rows()
        require_room(fitted.plug_in.model, question, len(groups))
        reader, rows = Reader(fitted.plug_in, self.population, groups), groups.rows.sum()
        size = max(SAMPLE_ROWS // len(groups), GROUP_ROWS)
        sampled = np.where(size >= CERTAIN * groups.rows, groups.rows, size).sum()
        if not small(rows) and sampled < min(CERTAIN * rows, 0.9 * MOST_ROWS):
            drawn = yield from draw(reader, size, unusual or {})
            if drawn and drawn.part.any():
                share = 0 if fitted.exact else min(rows / FULL_TOLERANCE_ROWS, 1)
                tolerance, pool = max(TOLERANCE * share, LEAST_TOLERANCE), self.passes.scheduler.pool
                controls = choose_controls(fitted, drawn, smooth, tolerance / 2)
                quick = from_sample(fitted, reader, drawn, controls, smooth, tolerance, pool)
                return self._finish(question, groups, quick, from_every_row(fitted, reader, rest))
        return self._finish(question, groups, from_every_row(fitted, reader, question.averages))

    def answer(self, question: Question) -> Steps[list[Line]]:
        return (yield from (yield from self.prepare(question)))

    def _finish(self, question: Question, groups: Subgroups, *steps: Steps[Answer]) -> Steps[list[Line]]:
        answers = yield from together(steps)
        estimates = {average: each for found, _ in answers for average, each in found.items()}
        return list(self._lines(question, groups.labels(self.passes.source), (estimates, answers[0][1])))

    def _lines(self, question: Question, labels: list[dict[str, Any]], answer: Answer) -> Iterator[Line]:
        estimates, weight = answer
        categories: tuple[Label | None, ...] = self.population.design.classes or (None,)
        for average in question.averages:
            values, variances, statuses = (each.tolist() for each in estimates[average])
            for group in np.flatnonzero(weight).tolist():
                outcomes = zip(categories, values[group], variances[group], statuses[group], strict=True)
                for category, value, variance, status in outcomes:
                    numbers = self._numbers(average, value, variance) if status == OK else {}
                    yield Line(average, labels[group], category, numbers | {"status": STATUSES[status]})

    def _numbers(self, average: Average, value: float, variance: float) -> dict[str, Any]:
        """A margin's interval stops where its outcome does."""
        numbers = z_test(value, variance, self.confidence, self.fitted.reference)
        least, most = self.fitted.plug_in.model.family.bounds
        if average.column is None and least <= value <= most:
            numbers |= {"ci_low": max(numbers["ci_low"], least), "ci_high": min(numbers["ci_high"], most)}
        return numbers


def require_room(model: Model, question: Question, groups: int) -> None:
    cells = groups * (len(model.matrix.design.classes) or 1)
    if cells * len(question.averages) > MAX_AVERAGES:
        raise JobError(
            f"The table would have {cells * len(question.averages):,} rows; the limit is {MAX_AVERAGES:,}. "
            "Ask for fewer values in `at`, groups in `by` or variables."
        )
    if cells * model.size > MOST_GRADIENT_VALUES:
        raise JobError(
            f"{groups:,} groups are too many for this model: groups times categories times parameters may be "
            f"at most {MOST_GRADIENT_VALUES:,.0f}. Group by a coarser column, or choose rows with a filter."
        )
