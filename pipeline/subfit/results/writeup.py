"""A fit, written up as the result document."""

import math
import sys
from typing import Any

import dask
import numpy as np
import pyarrow

import subfit
from subfit.analysis.naming import name_coefficients
from subfit.arrays import Floats, Mask
from subfit.document import Coefficient, DesignRecord, Document, FilesRead, Notice, RowCounts, SampleSizes
from subfit.estimators.problem import Fit, Problem
from subfit.execution.stopwatch import Stopwatch
from subfit.families import Categorical
from subfit.inference.wald import z_test
from subfit.job.schema import Job
from subfit.numerics.model import Model
from subfit.results.limit import record_limit
from subfit.results.notices import notices
from subfit_io.inventory import Inventory


def write_up(job: Job, problem: Problem, fit: Fit, watch: Stopwatch) -> Document:
    model, inference, tally, source = fit.model, fit.inference, fit.tally, problem.passes.source
    design = model.matrix.design
    variables, names = design.variables, name_coefficients(fit)
    order = sorted(range(len(names)), key=lambda number: names[number].get("component", 0))
    noise = fit.subsampling_covariance
    covariance = inference.covariance + noise
    statuses = np.select([inference.aliased, inference.separated], ["aliased", "separated"], "ok")
    coefficients = [
        Coefficient(**names[n], status=statuses[n].item())
        if statuses[n] != "ok"
        else _coefficient(names[n], inference.estimate[n], covariance[n, n], noise[n, n], job.inference.level)
        for n in order
    ]
    return Document(
        equation=_equation(model),
        method_used=fit.method,  # type: ignore[arg-type]
        coefficients=coefficients,
        warnings=notices(fit, coefficients)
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
            crossing=fit.crossed if job.model.family == "cumulative" else None,
        ),
        files=_files(source.inventory),
        sample=SampleSizes(
            pilot=fit.pilot_size,
            size=sum(map(len, fit.samples)) if fit.sample_size is None else fit.sample_size,
        ),
        passes=round(problem.passes.count, 4),
        log_likelihood=fit.log_likelihood,
        log_likelihood_error=fit.log_likelihood_error,
        aic=fit.aic,
        bic=fit.bic,
        design=DesignRecord(
            classes=list(design.classes),
            factor_levels={name: list(levels) for name, levels in design.factor_levels.items()},
            kinds={name: source.schema[name] for name in variables.columns},
            response_type=str(source.arrow_type(variables.formula.response_column)),
        ),
        job=_written_out(job, problem, fit),
        timings=watch.timings(),
        versions={
            "subfit": subfit.__version__,
            "python": sys.version.split()[0],
            **{module.__name__: module.__version__ for module in (np, pyarrow, dask)},
        },
        limit=record_limit(fit, covariance),
        covariance=_listed(covariance, inference.ok, order),
        subsampling_covariance=_listed(noise, inference.ok, order) if fit.method == "two_step" else None,
        **fit.details,
    )


def _files(inventory: Inventory) -> FilesRead | None:
    sizes = [stamp.size for stamp in inventory.stamps().values()]
    return (
        FilesRead(count=len(sizes), bytes=sum(sizes), fingerprint=inventory.fingerprint()) if sizes else None
    )


def _coefficient(
    name: dict[str, Any], estimate: float, variance: float, noise: float, level: float
) -> Coefficient:
    fields = name | z_test(estimate, variance, level)
    return Coefficient(**fields, subsampling_error=math.sqrt(max(noise, 0)))


def _listed(matrix: Floats, ok: Mask, order: list[int]) -> list[list[float | None]]:
    cells = matrix.astype(object)
    cells[~ok] = cells[:, ~ok] = None
    listed: list[list[float | None]] = cells[np.ix_(order, order)].tolist()
    return listed


def _written_out(job: Job, problem: Problem, fit: Fit) -> Job:
    """The job with the defaults that the data decided, such that running it again repeats the fit."""
    settings, design = problem.settings, fit.model.matrix.design
    job = job.replace("model", formula=design.variables.formula.text, levels=list(design.classes) or None)
    if job.model.family == "baseline" and job.model.reference is None:
        job = job.replace("model", reference=design.classes[0])
    sized = settings.method != "exact"
    return job.replace(
        "estimator",
        pilot_size=settings.pilot_size,
        sample_size=settings.sample_size if sized else None,
        starts=settings.starts if job.model.family == "mixture" else None,
        sketch_rows=settings.sketch_rows if settings.method == "two_step" else None,
    )


def _equation(model: Model) -> str:
    design, family = model.matrix.design, model.family
    response = design.variables.formula.response
    if not isinstance(family, Categorical):
        return (
            f"{response} given x is drawn from Normal(x'b_k, sigma_k^2) with probability proportion_k, "
            f"for the components k = 1..{family.regressions} in decreasing proportion."
        )
    logit = family.equation(response, str(design.classes[family.reference]))
    labels = ", ".join(str(design.classes[j]) for j in family.targets)
    ranking = " < ".join(map(str, design.classes))
    favours = "higher" if model.unit < 0 else "lower"
    meaning = (
        f"The levels are {ranking}, and a positive coefficient favours {favours} ones."
        if family.ordered
        else "A positive coefficient favours j over the reference."
    )
    return (
        f"{logit} = {'-' * (model.unit < 0)}x'b_j, for j = {labels}, where b_j is the coefficients of "
        f"category j, its intercept included, with the shared ones. {meaning}"
    )
