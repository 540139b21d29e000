"""Runs a job: opens the data, fixes the design, calls an estimator and writes up its fit."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.analysis.grouping import require_groupable
from subfit.design.encoding.design import Design, Variables, build_design
from subfit.design.encoding.levels import LevelCounts
from subfit.design.formula.names import words
from subfit.document import Document
from subfit.estimators.fit import Fit
from subfit.estimators.methods import METHODS, estimate
from subfit.estimators.pilot import Recount
from subfit.estimators.problem import ALONE, Company
from subfit.execution.driver import Reduction, Steps, drive, read
from subfit.execution.opening import get_on, open_scheduler
from subfit.execution.passes import Passes
from subfit.execution.progress import Progress
from subfit.execution.stopwatch import Stopwatch
from subfit.job.declared import lost_orders, with_declared_factors
from subfit.job.planning import build_model, choose_settings, read_variables
from subfit.job.protection import protect_files
from subfit.job.schema import Job
from subfit.results.writeup import files_read, write_up
from subfit_io.errors import DataError, JobError, about
from subfit_io.filter.syntax import time_columns
from subfit_io.formats import open_source
from subfit_io.source import Source
from subfit_io.storage.output import Outputs

SCAN_ROWS, COMPLETE_SCAN_ROWS = 1 << 17, 1 << 14
"""Rows in a batch of the scan for levels: of only their own columns, and of all the model's."""
DEFAULT_MAX_PASSES = 200

Scanned = tuple[LevelCounts, Design]
Scan = Callable[[bool], Steps[Scanned]]
"""Counts the levels: on complete rows, or else on those that have the levels' own columns."""


@dataclass(frozen=True)
class Plan:
    rows: int
    blocks: int
    formula: str
    response: str
    predictors: dict[str, str]
    method: str
    by: str | None = None


def plan(job: Job, source: Source) -> Plan:
    """What a run would do, from the data's metadata alone."""
    job, variables = read_job(job, source)
    formula = variables.formula
    others = {name: "time" if name in formula.times else "text" for name in formula.columns}
    roles = (
        others
        | dict.fromkeys(formula.numeric_columns, "numeric")
        | dict.fromkeys(formula.factor_columns, "factor")
    )
    name = job.estimator.method
    method = f"{name}: {METHODS[name].description.format_map(dict(job.estimator))}"
    return Plan(source.rows, len(source.sizes), formula.text, formula.response, roles, method, job.model.by)


def execute(job: Job, data: object, progress: Progress, outputs: Outputs) -> Document:
    """Fit `data`, or the job's own path when that is None. A sample to save joins `outputs`."""
    watch = Stopwatch(progress)
    with open_data([job], data, watch) as source:
        job, variables = read_job(job, source)
        with open_scheduler(job.compute.scheduler, job.compute.workers) as scheduler:
            passes = Passes(source, variables.columns, scheduler, watch)
            fit = drive(passes, fit_job(job, passes, partial(scan_levels, job, source, variables)))
            if job.estimator.save_sample:
                from subfit.results.saved_sample import save_sample

                notices = drive(passes, save_sample(outputs, job.estimator.save_sample, fit))
                fit = replace(fit, notices=fit.notices + notices)
            document = drive(passes, write_up(job, fit, watch, files_read(source.inventory)))
        source.inventory.verify()
    return document


@contextmanager
def open_data(jobs: Sequence[Job], data: object, progress: Progress) -> Iterator[Source]:
    """For jobs that differ at most in their models, estimators and inference."""
    job = jobs[0]
    with open_source(
        job.data.path if data is None else data,
        job.data.filter,
        get=partial(get_on, job.compute.scheduler, job.compute.workers),
        prune=not any(each.inference.strata for each in jobs),  # clusters that a filter empties still count
        named=words(" ".join(f"{each.model.formula} {each.model.membership or ''}" for each in jobs)),
        workers=job.compute.workers,
        progress=progress,
        **job.data.options(),
    ) as source:
        for location in filter(None, (job.output, job.estimator.save_sample)):
            protect_files(location, source.files)
        with about("data", "complete"):
            source.require(job.data.complete or ())
        if job.model.by:
            with about("model", "by"):
                require_groupable(source, job.model.by)
        yield source


def read_job(job: Job, source: Source) -> tuple[Job, Variables]:
    """The job in the light of the data's columns, and those that it reads."""
    job = with_declared_factors(job, source)
    variables = read_variables(job, source.schema, source.unusable, time_columns(source))
    if job.model.by in (*variables.formula.columns, *variables.outcome.columns):
        message = f"The formula uses {job.model.by!r}, which is constant within each group of model.by."
        raise JobError(f"{message} Take it out of one of them.", ("model", "formula"))
    with about("model", job.model.weights_key):
        source.require([job.model.weights] if job.model.weights else [])
    with about("inference", "clusters"):
        source.require(job.inference.clusters)
    with about("inference", "strata"):
        source.require(job.inference.design_columns)
    with about("model", "formula"):
        source.require(variables.columns)
    return job, variables


def fit_job(job: Job, passes: Passes, scan: Scan, company: Company = ALONE) -> Steps[Fit]:
    """The fit, with the extras that the job asks for."""
    passes.limit = job.estimator.max_passes or DEFAULT_MAX_PASSES
    fit = yield from _fit_levels(scan, partial(_fit_design, job, passes, company))
    passes.limit = np.inf
    if not (job.inference.extras or job.inference.margins):
        return fit
    from subfit.analysis.extras import compute_extras

    return replace(fit, details=fit.details | (yield from compute_extras(job, fit)))


def _fit_levels(scan: Scan, fit_design: Callable[[LevelCounts, Design], Steps[Fit]]) -> Steps[Fit]:
    """Levels come from a scan of only their own columns, unless rows dropped later prove to matter."""
    counts, design = yield from scan(False)
    try:
        fit = yield from fit_design(counts, design)
    except Recount:
        return (yield from fit_design(*(yield from scan(True))))
    if fit.inference.aliased.any() and design.factor_levels and fit.tally.missing:
        counts, narrower = yield from scan(True)
        if narrower.labels != design.labels:
            return (yield from fit_design(counts, narrower))
    return fit


def scan_levels(job: Job, source: Source, variables: Variables, complete: bool) -> Steps[Scanned]:
    return settle_levels(job, source, variables, (yield from read(counting(source, variables, complete))))


def counting(source: Source, variables: Variables, complete: bool) -> Reduction[LevelCounts]:
    listed = [name for name, declared in source.categorical.items() if declared.listed]
    count = partial(variables.count, complete=complete, listed=listed)
    columns, rows = (
        (variables.columns, COMPLETE_SCAN_ROWS) if complete else (variables.scan_columns, SCAN_ROWS)
    )
    scan = Reduction[LevelCounts]("levels", count, columns, rows)
    # A spline's summary may hold a million values, so few should wait in memory.
    return replace(scan, fan_in=2) if variables.formula.learners else scan


def settle_levels(job: Job, source: Source, variables: Variables, counts: LevelCounts) -> Scanned:
    design = build_design(variables, counts, levels=job.model.levels, categorical=source.categorical)
    return replace(counts, summaries={}), design


def _fit_design(
    job: Job, passes: Passes, company: Company, counts: LevelCounts, design: Design
) -> Steps[Fit]:
    model = build_model(job, design)
    if "equal_slopes" in job.inference.extras:
        from subfit.analysis.equal_slopes import require_testable

        with about("inference", "extras"):
            require_testable(model)
    if job.inference.margins:
        from subfit.analysis.effects import check_margins

        yield from check_margins(job, passes.source, model)
    settings = choose_settings(job, model, counts.rows, company)
    fit = yield from estimate(passes, model, counts, settings)
    _check_missing(job, fit)
    if settings.method != job.estimator.method:
        fit = replace(fit, fallback="small_data")
    return replace(fit, notices=fit.notices + lost_orders(job, passes.source, design.variables, counts))


def _check_missing(job: Job, fit: Fit) -> None:
    tally = fit.tally
    if tally.missing_share > job.data.max_missing:
        raise DataError(
            f"{tally.missing_share:.2%} of the rows lack a value ({tally.missing_listed}), and "
            "data.max_missing allows "
            f"{job.data.max_missing:.2%}. Drop those columns from the formula, or raise the limit.",
            ("data", "max_missing"),
        )
