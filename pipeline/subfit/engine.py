"""Runs a job: opens the data, fixes the design, calls an estimator and writes up its fit."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.design.encoding.design import Design, Variables, build_design
from subfit.design.encoding.levels import LevelCounts
from subfit.design.formula.names import words
from subfit.document import Document
from subfit.estimators.fit import Fit
from subfit.estimators.methods import METHODS, estimate
from subfit.estimators.pilot import Recount
from subfit.execution.driver import Reduction, Steps, drive, read
from subfit.execution.opening import get_on, open_scheduler
from subfit.execution.passes import Passes
from subfit.execution.progress import Progress, silent
from subfit.execution.stopwatch import Stopwatch
from subfit.job.declared import lost_orders, with_declared_factors
from subfit.job.planning import build_model, choose_settings, read_variables
from subfit.job.protection import protect_files
from subfit.job.schema import Job
from subfit.results.writeup import write_up
from subfit_io.errors import DataError, about
from subfit_io.filter.syntax import time_columns
from subfit_io.formats import open_source
from subfit_io.source import Source
from subfit_io.storage.output import Outputs

SCAN_ROWS, COMPLETE_SCAN_ROWS = 1 << 17, 1 << 14
"""Rows in a batch of the scan for levels: of only their own columns, and of all the model's."""
DEFAULT_MAX_PASSES = 200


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
    with open_job(job, None, silent) as (job, source, variables):
        formula = variables.formula
    others = {name: "time" if name in formula.times else "text" for name in formula.columns}
    roles = (
        others
        | dict.fromkeys(formula.numeric_columns, "numeric")
        | dict.fromkeys(formula.factor_columns, "factor")
    )
    name = job.estimator.method
    method = f"{name}: {METHODS[name].description.format_map(dict(job.estimator))}"
    return Plan(source.rows, len(source.sizes), formula.text, formula.response, roles, method)


def execute(job: Job, data: object, progress: Progress, outputs: Outputs) -> Document:
    """Fit `data`, or the job's own path when that is None. A sample to save joins `outputs`."""
    watch = Stopwatch(progress)
    with (
        open_job(job, data, watch) as (job, source, variables),
        open_scheduler(job.compute.scheduler, job.compute.workers) as scheduler,
    ):
        passes = Passes(source, variables.columns, scheduler, watch)
        passes.limit = job.estimator.max_passes or DEFAULT_MAX_PASSES
        fit = drive(passes, fit_job(job, passes, variables))
        passes.limit = np.inf
        if job.inference.extras or job.inference.margins:
            from subfit.analysis.extras import compute_extras

            fit = replace(fit, details=fit.details | drive(passes, compute_extras(job, fit)))
        if job.estimator.save_sample:
            from subfit.results.saved_sample import save_sample

            notices = drive(passes, save_sample(outputs, job.estimator.save_sample, fit))
            fit = replace(fit, notices=fit.notices + notices)
        source.inventory.verify()
        return drive(passes, write_up(job, fit, watch))


@contextmanager
def open_job(job: Job, data: object, progress: Progress) -> Iterator[tuple[Job, Source, Variables]]:
    with open_source(
        job.data.path if data is None else data,
        job.data.filter,
        get=partial(get_on, job.compute.scheduler, job.compute.workers),
        prune=not job.inference.strata,  # clusters that a filter empties still count
        named=words(f"{job.model.formula} {job.model.membership or ''}"),
        workers=job.compute.workers,
        progress=progress,
        **job.data.options(),
    ) as source:
        for location in filter(None, (job.output, job.estimator.save_sample)):
            protect_files(location, source.files)
        job = with_declared_factors(job, source)
        variables = read_variables(job, source.schema, source.unusable, time_columns(source))
        with about("model", job.model.weights_key):
            source.require([job.model.weights] if job.model.weights else [])
        with about("inference", "clusters"):
            source.require(job.inference.clusters)
        with about("inference", "strata"):
            source.require(job.inference.design_columns)
        with about("model", "formula"):
            source.require(variables.columns)
        yield job, source, variables


def fit_job(job: Job, passes: Passes, variables: Variables) -> Steps[Fit]:
    """Levels come from a scan of only their own columns, unless rows dropped later prove to matter."""
    counts, design = yield from scan_levels(job, passes.source, variables, complete=False)
    try:
        fit = yield from _fit_design(job, passes, design, counts)
    except Recount:
        counts, design = yield from scan_levels(job, passes.source, variables, complete=True)
        return (yield from _fit_design(job, passes, design, counts))
    if fit.inference.aliased.any() and design.factor_levels and fit.tally.missing:
        counts, narrower = yield from scan_levels(job, passes.source, variables, complete=True)
        if narrower.factor_levels != design.factor_levels:
            return (yield from _fit_design(job, passes, narrower, counts))
    return fit


def scan_levels(
    job: Job, source: Source, variables: Variables, *, complete: bool
) -> Steps[tuple[LevelCounts, Design]]:
    listed = [name for name, declared in source.categorical.items() if declared.listed]
    count = partial(variables.count, complete=complete, listed=listed)
    columns, rows = (
        (variables.columns, COMPLETE_SCAN_ROWS) if complete else (variables.scan_columns, SCAN_ROWS)
    )
    scan = Reduction[LevelCounts]("levels", count, columns, rows)
    # A spline's summary may hold a million values, so few should wait in memory.
    counts = yield from read(replace(scan, fan_in=2) if variables.formula.learners else scan)
    design = build_design(variables, counts, levels=job.model.levels, categorical=source.categorical)
    return replace(counts, summaries={}), design


def _fit_design(job: Job, passes: Passes, design: Design, counts: LevelCounts) -> Steps[Fit]:
    model = build_model(job, design)
    if "equal_slopes" in job.inference.extras:
        from subfit.analysis.equal_slopes import require_testable

        with about("inference", "extras"):
            require_testable(model)
    if job.inference.margins:
        from subfit.analysis.effects import check_margins

        yield from check_margins(job, passes.source, model)
    settings = choose_settings(job, model, counts.rows)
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
