"""Runs a job: opens the data, fixes the design, calls an estimator and writes up its fit."""

from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import count

import numpy as np

from subfit.design.encoding.design import Design, Variables, build_design
from subfit.design.encoding.levels import LevelCounts
from subfit.design.formula.names import words
from subfit.document import Document
from subfit.estimators.corrected.estimator import corrected
from subfit.estimators.corrected.rounds import first_round
from subfit.estimators.exact import exact, in_memory
from subfit.estimators.pilot import Recount, fit_pilot, prepare
from subfit.estimators.problem import Fit, IllConditioned, Problem
from subfit.execution.passes import Passes
from subfit.execution.progress import Progress
from subfit.execution.schedulers import get_on, open_scheduler
from subfit.execution.stopwatch import Stopwatch
from subfit.job.declared import lost_orders, with_declared_factors
from subfit.job.planning import build_model, choose_settings, read_variables
from subfit.job.protection import protect_files
from subfit.job.schema import ORDINAL, Job
from subfit.numerics.conditioning import imprecision
from subfit.numerics.solver import Solution
from subfit.results.writeup import write_up
from subfit_io.errors import DataError
from subfit_io.formats import open_source
from subfit_io.source import Source
from subfit_io.storage.output import Outputs

SCAN_ROWS, COMPLETE_SCAN_ROWS = 1 << 17, 1 << 14
"""Rows in a batch of the scan for levels: of only their own columns, and of all the model's."""
DEFAULT_MAX_PASSES = 200
MOST_RESTARTS = 3
"""In better working columns. One nearly always serves."""


@dataclass(frozen=True)
class Plan:
    rows: int
    blocks: int
    formula: str
    response: str
    predictors: dict[str, str]
    method: str


def plan(job: Job) -> Plan:
    """What a run would do, from the data's metadata alone."""
    job, source, variables = _open(job, None)
    formula = variables.formula
    roles = {name: "factor" if name in formula.factor_columns else "numeric" for name in formula.columns}
    method = {
        "corrected": "corrected: subsample, and correct to the full-data answer (exact on small data)",
        "two_step": f"two_step: a {job.estimator.sampling} subsample, chosen by {job.estimator.criterion}",
        "exact": "exact: Newton's method on all rows",
    }[job.estimator.method]
    return Plan(source.rows, len(source.sizes), formula.text, formula.response, roles, method)


def execute(job: Job, data: object, progress: Progress, outputs: Outputs) -> Document:
    """Fit `data`, or the job's own path when that is None. A sample to save joins `outputs`."""
    watch = Stopwatch(progress)
    job, source, variables = _open(job, data)
    with open_scheduler(job.compute.scheduler, job.compute.workers) as scheduler:
        passes = Passes(source, variables.columns, scheduler, watch)
        passes.limit = job.estimator.max_passes or DEFAULT_MAX_PASSES
        problem, fit = _fit(job, passes, variables)
        passes.limit = np.inf
        if job.inference.extras:
            from subfit.analysis.extras import compute_extras

            fit = replace(fit, details=fit.details | compute_extras(job, problem, fit))
        if job.estimator.save_sample:
            from subfit.results.saved_sample import save_sample

            notices = save_sample(outputs, job.estimator.save_sample, passes, fit)
            fit = replace(fit, notices=fit.notices + notices)
        source.inventory.verify()
        return write_up(job, problem, fit, watch)


def _open(job: Job, data: object) -> tuple[Job, Source, Variables]:
    source = open_source(
        job.data.path if data is None else data,
        job.data.filter,
        get=partial(get_on, job.compute.scheduler, job.compute.workers),
        absent_chunks=job.data.absent_chunks,
        named=words(job.model.formula),
    )
    for location in filter(None, (job.output, job.estimator.save_sample)):
        protect_files(location, source.files)
    job = with_declared_factors(job, source)
    variables = read_variables(job, source.schema, source.unusable)
    source.require(variables.columns)
    return job, source, variables


def _fit(job: Job, passes: Passes, variables: Variables) -> tuple[Problem, Fit]:
    """Levels come from a scan of only their own columns, unless rows dropped later prove to matter."""

    def scan(*, complete: bool) -> tuple[LevelCounts, Design]:
        columns = variables.columns if complete else variables.scan_columns
        categorical = passes.source.categorical
        listed = [name for name, declared in categorical.items() if declared.listed]
        counter = partial(variables.count, complete=complete, listed=listed)
        batch_rows = COMPLETE_SCAN_ROWS if complete else SCAN_ROWS
        counts = passes.fold("levels", counter, columns=columns, batch_rows=batch_rows)
        ordinal = job.model.family in ORDINAL
        return counts, build_design(
            variables, counts, levels=job.model.levels, ordinal=ordinal, categorical=categorical
        )

    counts, design = scan(complete=False)
    try:
        problem, fit = _estimate(job, passes, design, counts)
    except Recount:
        counts, design = scan(complete=True)
        return _estimate(job, passes, design, counts)
    if fit.inference.aliased.any() and design.factor_levels and fit.tally.missing:
        counts, narrower = scan(complete=True)
        if narrower.factor_levels != design.factor_levels:
            return _estimate(job, passes, narrower, counts)
    return problem, fit


def _estimate(job: Job, passes: Passes, design: Design, counts: LevelCounts) -> tuple[Problem, Fit]:
    model = build_model(job, design)
    if "equal_slopes" in job.inference.extras:
        from subfit.analysis.equal_slopes import require_testable

        require_testable(model)
    settings, columns = choose_settings(job, model, counts.rows), None
    for restarts in count():
        try:
            problem = prepare(passes, model, counts, settings, columns)
            fit = _from_pilot(job, problem)
            break
        except IllConditioned as better:
            if restarts == MOST_RESTARTS:
                raise imprecision(better.matrix, better.column) from None
            columns = better.matrix
    _check_missing(job, fit)
    fit = replace(fit, notices=fit.notices + lost_orders(job, passes.source, counts))
    return replace(problem, model=fit.model), fit


def _from_pilot(job: Job, problem: Problem) -> Fit:
    if job.model.components is None:
        return _from_start(job, problem, fit_pilot(problem))
    from subfit.estimators.mixture.estimator import fit_mixture

    return fit_mixture(problem, np.unique(job.model.components).tolist(), partial(_from_start, job))


def _from_start(job: Job, problem: Problem, start: Solution) -> Fit:
    """The job's method, from a fit to the pilot."""
    if problem.settings.method == "two_step":
        from subfit.estimators.two_step.estimator import Options, two_step

        options = Options(**job.estimator.model_dump(include={field.name for field in fields(Options)}))
        return two_step(problem, start, options)
    if problem.resident:
        return in_memory(problem, start.theta)
    state = first_round(problem, start)
    return exact(state) if problem.settings.method == "exact" else corrected(state)


def _check_missing(job: Job, fit: Fit) -> None:
    tally = fit.tally
    if tally.missing_share > job.data.max_missing:
        raise DataError(
            f"{tally.missing_share:.2%} of the rows lack a value ({tally.missing_listed}), and "
            "data.max_missing allows "
            f"{job.data.max_missing:.2%}. Drop those columns from the formula, or raise the limit."
        )
