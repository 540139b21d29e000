"""What a family adds to a finished fit: its warnings, its dispersion and the likelihood that R reports."""

from dataclasses import replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.fit import Fit
from subfit.estimators.identification import Select
from subfit.estimators.lone_rows import with_lone_rows
from subfit.estimators.offsets import unlogged_offset
from subfit.estimators.rivals import FAR
from subfit.execution.driver import Steps
from subfit.numerics.model import Model
from subfit.text import first_few
from subfit_io.errors import FitError

OVERDISPERSED = 1.1
"""A dispersion at which errors that trust the model are 5% too small."""


def complete(fit: Fit) -> Steps[Fit]:
    fit = with_lone_rows(fit)
    family, slopes, inference = fit.model.family, fit.model.slopes, fit.inference
    constants, details = fit.theta[slopes:], fit.details
    variances = inference.inverse.diagonal()[slopes:] / fit.problem.rows_per_weight(fit.tally)
    notices = [
        fit.model.family_on(fit.problem.pilot.rows).doubt(fit.problem.pilot.rows.response),
        boundary := family.boundary(constants, variances),
    ]
    notices += [_rival_maxima(fit), unlogged_offset(fit)]
    rows, coefficients = fit.tally.used - fit.tally.zero_weight, int((~inference.aliased[:slopes]).sum())
    if constants.size and not (boundary or family.search) and rows <= coefficients:
        raise FitError(
            f"The model has as many coefficients as rows, {coefficients:,}, so it fits them exactly and "
            "none is left to estimate their spread. Use fewer terms, or more rows."
        )
    if boundary:
        infinite = np.arange(len(inference.separated)) >= slopes
        inference = replace(inference, separated=inference.separated | infinite)
    trusting = not (fit.problem.errors.sums.meat or fit.problem.errors.clustering)
    if trusting and (df := family.residual_df(fit.tally.weight_sum, coefficients)):
        factor = fit.tally.weight_sum / df
        covariance, working = factor * inference.covariance, factor * inference.working_covariance
        inference = replace(inference, covariance=covariance, working_covariance=working, residual_df=df)
    if family.fixed_variance and (dispersion := (yield from _dispersion(fit))) is not None:
        details = details | {"dispersion": dispersion}
        if dispersion > OVERDISPERSED and trusting:
            message = (
                f"The response varies {dispersion:.3g} times as much as the family allows, so the standard "
                f"errors are about {dispersion**0.5:.3g} times too small. Set inference.errors to robust."
            )
            notices.append(("overdispersion", message))
    return replace(
        fit,
        inference=inference,
        details=details,
        log_likelihood=fit.log_likelihood + family.reported_gap(constants) * fit.tally.weight_sum,
        notices=(*fit.notices, *filter(None, notices)),
    )


def _rival_maxima(fit: Fit) -> tuple[str, str] | None:
    """A family with a search has compared its maxima. Any other has only climbed from one or two starts."""
    model, geometry = fit.model, fit.problem.geometry
    far = model.columns[(geometry.largest > FAR * geometry.scale) & ~fit.problem.aliased]
    if model.family.concave or model.family.search or not far.size:
        return None
    terms = list(dict.fromkeys(model.matrix.design.columns[column].name for column in far))
    return "several_maxima", (
        f"Some values of {first_few(terms)} are far out, and under this link they can give the likelihood "
        "several maxima, of which this may not be the highest. Transform them, or use the default link."
    )


def _dispersion(fit: Fit) -> Steps[float | None]:
    """Pearson's statistic for each residual degree of freedom.

    Only `corrected` seeks out the rows with large Pearson residuals, so only its subsample can estimate it.
    """
    problem, scale = fit.problem, fit.problem.rows_per_weight(fit.tally)
    pearson = partial(_pearson, fit.model, fit.theta, fit.select)
    if problem.resident or fit.method == "corrected":
        samples = [problem.pilot] if problem.resident else fit.samples
        total = problem.over(samples, lambda tile: pearson(replace(tile.rows, weight=tile.weight)))
    else:
        total, _ = yield from problem.read("dispersion", pearson)
    freedom = scale * fit.tally.weight_sum - problem.parameters
    return scale * total / freedom if freedom > 0 else None


def _pearson(model: Model, theta: Floats, select: Select | None, rows: Rows) -> float:
    rows = select(rows) if select else rows
    return float(model.family_on(rows).pearson(model.observed_eta(theta, rows), rows.response) @ rows.weight)
