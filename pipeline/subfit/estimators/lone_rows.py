"""Robust errors where single rows decide a coefficient, in the families whose errors are robust by default.

A row of leverage h draws the fit to itself, so the sandwich sees only 1 - h of its part in a variance. A row
that is fitted exactly, as each is in a saturated table, has no residual at all. It gets the model's variance.
"""

from dataclasses import replace

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.estimators.fit import Fit
from subfit.numerics.sampling import Sample
from subfit.text import first_few

HIGH_LEVERAGE, FITTED_EXACTLY = 0.1, 0.99
"""Rows below the first add little to what the sandwich misses."""
UNSEEN_SHARE = 1 / 3
"""A robust variance that falls short by this share is doubted."""
MESSAGES = {
    "exactly_fitted": "Rows that are fitted exactly decide {}. They show no spread, so their part of the "
    "robust standard errors is the family's own variance.",
    "understated_errors": "So few rows decide {} that the robust standard errors are too small. For a small "
    "table of counts with no overdispersion, set inference.errors to model.",
}


def with_lone_rows(fit: Fit) -> Fit:
    model, inference, errors = fit.model, fit.inference, fit.problem.errors
    if not (model.family.robust and errors.sums.meat and fit.witnesses) or errors.clustering:
        return fit
    # A row of high leverage is certain to be sampled.
    rows = Sample.join([sample[sample.probability == 1] for sample in fit.witnesses]).rows
    found = model.derivatives(fit.theta, rows)
    curvature = found.diagonal
    curvature[1:] = 0
    leverage = curvature[0] * model.eta_covariance(inference.inverse, rows)[:, 0, 0]
    leverage *= errors.sums.meat(rows) / rows.weight
    # Without concavity a row can have such a leverage and a residual too.
    alone = (leverage > FITTED_EXACTLY) & (found.score[0] ** 2 < (1 - FITTED_EXACTLY) * curvature[0])
    notices = list(fit.notices)

    def information(some: Mask, weight: Floats) -> Floats:
        return model.outer(np.sqrt(curvature[:, some]), weight[some], rows[some])

    for code, some in (
        ("exactly_fitted", alone),
        ("understated_errors", (leverage > HIGH_LEVERAGE) & ~alone),
    ):
        if some.any():
            unseen = inference.bread @ information(some, rows.weight * leverage) * inference.bread
            doubted = (unseen.sum(axis=1) > UNSEEN_SHARE * inference.model_variance) & inference.ok
            columns = model.columns[: model.slopes][doubted[: model.slopes]]
            names = [model.matrix.design.columns[column].name for column in columns]
            notices += [(code, MESSAGES[code].format(first_few(names)))] if names else []
    if alone.any():
        meat = information(alone, errors.sums.meat(rows))
        covariance = inference.covariance + inference.bread @ meat @ inference.bread.T
        working = inference.working_covariance + inference.inverse @ meat @ inference.inverse
        inference = replace(inference, covariance=(covariance + covariance.T) / 2, working_covariance=working)
    return replace(fit, inference=inference, notices=tuple(notices))
