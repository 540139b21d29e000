"""The margins and effects that a job asks for, as records of its result."""

from collections.abc import Mapping
from typing import Any

from subfit.analysis.averaging.answers import Averaging, Line, require_room
from subfit.analysis.averaging.counterfactuals import PlugIn
from subfit.analysis.averaging.estimates import Fitted
from subfit.analysis.averaging.population import Population, find_groups
from subfit.analysis.averaging.questions import Question, ask_effects, ask_margins
from subfit.arrays import Label
from subfit.design.encoding.design import Design
from subfit.document.effects import Effect, Margin
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps, together
from subfit.job.schema import Job
from subfit.numerics.model import Model
from subfit_io.errors import about
from subfit_io.source import Source


def check_margins(job: Job, source: Source, model: Model) -> Steps[None]:
    """Refuse what the job's margins could not answer, before the fit is paid for."""
    design = model.matrix.design
    with about("inference", "margins"):
        for question in _margins_of(job, source, design):
            groups = len((yield from find_groups(source, _rows(design), question.by))) if question.by else 1
            require_room(model, question, groups)


def prepare_effects(job: Job, fit: Fit) -> Steps[Steps[list[Effect]]]:
    """As `Averaging.prepare`, so that the pass over every row can be shared."""
    question = ask_effects(fit.model.matrix.design, fit.problem.passes.source.schema)
    steps = yield from _averaging(job, fit).prepare(question)

    def finish() -> Steps[list[Effect]]:
        return [Effect(**effect_fields(line)) for line in (yield from steps)]

    return finish()


def prepare_margins(job: Job, fit: Fit) -> Steps[Steps[list[Margin]]]:
    questions = _margins_of(job, fit.problem.passes.source, fit.model.matrix.design)
    steps = yield from together([*map(_averaging(job, fit).prepare, questions)])

    def finish() -> Steps[list[Margin]]:
        return [
            Margin(
                request=number, at=_labels(dict(line.average.at)), by=_labels(line.by), **margin_fields(line)
            )
            for number, lines in enumerate((yield from together(steps)))
            for line in lines
        ]

    return finish()


def effect_fields(line: Line) -> dict[str, Any]:
    average, column = line.average, str(line.average.column)
    base, level = (dict(each.setting)[column] for each in average.scenarios) if average.base else (None, None)
    return {"column": column, "level": level, "base": base, "category": line.category, **line.numbers}


def margin_fields(line: Line) -> dict[str, Any]:
    """A test that a prediction is zero would say nothing."""
    return {"category": line.category} | {k: v for k, v in line.numbers.items() if k not in ("z", "p_value")}


def _margins_of(job: Job, source: Source, design: Design) -> list[Question]:
    return [ask_margins(design, source.schema, each.at, each.by) for each in job.inference.margins]


def _rows(design: Design) -> Population:
    return Population(design, True, design.variables.weights)


def _averaging(job: Job, fit: Fit) -> Averaging:
    model = fit.model
    plug_in = PlugIn(model, fit.theta, fit.inference.aliased[: model.slopes])
    fitted = Fitted(plug_in, fit.working_covariance, fit.inference.reference, job.estimator.method == "exact")
    return Averaging(fitted, fit.problem.passes, _rows(model.matrix.design), job.inference.level)


def _labels(values: Mapping[str, Any]) -> dict[str, Any]:
    """Dates and times become text."""
    return {name: v if v is None or isinstance(v, Label) else str(v) for name, v in values.items()}
