"""A fit, written up as the result document."""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow

import subfit
from subfit.analysis.baseless import baseless
from subfit.analysis.histogram import histogram
from subfit.analysis.naming import listed_order, name_coefficients
from subfit.analysis.restore import record_design
from subfit.arrays import Floats, Mask
from subfit.document import Coefficient, Document, Notice, SampleSizes
from subfit.document.base import Cells, cells_of
from subfit.document.rows import FilesRead, RowCounts
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps
from subfit.execution.stopwatch import Stopwatch
from subfit.inference.wald import z_test
from subfit.job.schema import Job
from subfit.results.notices import notices
from subfit.results.working import record_limit, record_working
from subfit_io.inventory import Inventory

Test = Callable[[float, float], dict[str, Any]]
"""`z_test` of an estimate and its variance."""


def write_up(job: Job, fit: Fit, watch: Stopwatch, files: FilesRead | None) -> Steps[Document]:
    problem = fit.problem
    model, inference, tally, source = fit.model, fit.inference, fit.tally, problem.passes.source
    design = model.matrix.design
    variables, names = design.variables, name_coefficients(model, inference.estimate[model.slopes :])
    order = listed_order(names)
    noise = fit.subsampling_covariance
    covariance = inference.covariance + noise
    no_base = np.logical_or(*baseless(model)) & ~inference.aliased
    statuses = np.select(
        [inference.aliased, no_base, inference.separated], ["aliased", "no_base", "separated"], "ok"
    )
    test = partial(z_test, level=job.inference.level, reference=inference.reference)
    coefficients = [
        Coefficient(**names[n], status=statuses[n].item())
        if statuses[n] != "ok"
        else _coefficient(names[n], inference.estimate[n], covariance[n, n], noise[n, n], test)
        for n in order
    ]
    warnings = yield from notices(fit, coefficients)
    return Document(
        equation=model.family.equation(variables.formula.response, design.classes)
        + " The offset is part of x'b, with a coefficient of 1." * bool(variables.formula.offsets),
        method_used=fit.method,
        fallback=fit.fallback,
        coefficients=coefficients,
        warnings=warnings
        + [Notice(code=c, message=m) for c, m in (*fit.notices, *source.inventory.notices())],
        rows=RowCounts(
            read=source.rows,
            used=tally.used,
            filtered=source.rows - tally.used - tally.missing,
            missing=tally.missing,
            missing_by_column=dict(tally.missing_by_column),
            zero_weight=tally.zero_weight,
            class_counts=dict(zip(map(str, design.classes), tally.class_counts.tolist(), strict=True)),
            weight_sum=tally.weight_sum,
            crossing=fit.crossed if model.family.can_cross else None,
        ),
        histogram=histogram(fit),
        files=files,
        sample=SampleSizes(
            pilot=len(problem.pilot),
            size=sum(map(len, fit.samples)) if fit.sample_size is None else fit.sample_size,
        ),
        passes=round(problem.passes.count, 4),
        log_likelihood=fit.log_likelihood,
        log_likelihood_error=fit.log_likelihood_error,
        residual_df=inference.residual_df,
        aic=fit.aic,
        bic=fit.bic,
        proportions=_proportions(fit, test),
        design=record_design(design, source),
        job=_written_out(job, fit),
        timings=watch.timings(),
        versions={
            "subfit": subfit.__version__,
            "python": sys.version.split()[0],
            **{module.__name__: module.__version__ for module in (np, pyarrow, dask)},
        },
        working=record_working(fit, order, no_base),
        limit=record_limit(fit),
        covariance=_listed(covariance, statuses == "ok", order),
        subsampling_covariance=_listed(noise, statuses == "ok", order) if fit.method == "two_step" else None,
        **fit.details,
    )


def files_read(inventory: Inventory) -> FilesRead | None:
    sizes = [stamp.size for stamp in inventory.stamps().values()]
    if not sizes:
        return None
    return FilesRead(
        count=len(sizes), bytes=sum(sizes), fingerprint=inventory.fingerprint(), snapshot=inventory.snapshot
    )


def _coefficient(
    name: dict[str, Any], estimate: float, variance: float, noise: float, test: Test
) -> Coefficient:
    fields = name | test(estimate, variance)
    return Coefficient(**fields, subsampling_error=math.sqrt(max(noise, 0)))


def _proportions(fit: Fit, test: Test) -> list[Coefficient] | None:
    if fit.proportions is None:
        return None
    covariance, noise = fit.working_covariance, fit.working_covariance - fit.inference.working_covariance
    name = {"term": "proportion", "kind": "proportion"}
    return [
        _coefficient(name | {"component": k}, share, slope @ covariance @ slope, slope @ noise @ slope, test)
        for k, (share, slope) in enumerate(((row[0], row[1:]) for row in fit.proportions), 1)
    ]


def _listed(matrix: Floats, ok: Mask, order: list[int]) -> Cells:
    return cells_of(np.where(ok & ok[:, None], matrix, np.nan)[np.ix_(order, order)])


def _written_out(job: Job, fit: Fit) -> Job:
    """The job with the defaults that the data decided, such that running it again repeats the fit."""
    settings, design, family = fit.problem.settings, fit.model.matrix.design, fit.model.family
    job = job.replace("model", formula=design.variables.formula.text, levels=list(design.classes) or None)
    if terms := design.variables.formula.membership:
        job = job.replace("model", membership=" + ".join(term.text for term in terms))
    decided = family.decided(design.classes).items()
    job = job.replace("model", **{key: value for key, value in decided if getattr(job.model, key) is None})
    sized = settings.method != "exact"
    return job.replace(
        "estimator",
        pilot_size=settings.pilot_size,
        sample_size=settings.sample_size if sized else None,
        starts=settings.starts if "starts" in family.keys else None,
        sketch_rows=settings.sketch_rows if settings.method == "two_step" else None,
    )
