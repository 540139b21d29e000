"""Predicted against observed shares."""

from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.document.diagnostics import CalibrationBin
from subfit.estimators.fit import Fit
from subfit.execution.driver import Steps
from subfit.numerics.model import Model

GROUPS = 10
CELLS, REACH = 2048, 16.0
"""Quantiles are not known during the pass, so it fills this many cells, of logits up to this size."""
QUANTILES = np.linspace(0.05, 0.95, 19).round(2)


def calibration(fit: Fit) -> Steps[list[CalibrationBin]]:
    """Of each class's probability, or of the predicted distribution of a numeric response."""
    sums, _ = yield from fit.problem.read("extras", partial(_sums_at, fit.model, fit.theta))
    return calibration_bins(fit.model, sums)


def calibration_sums(model: Model, eta: Floats, outcomes: Floats, rows: Rows) -> Floats:
    """Of the rows, only the response and the weight are read."""
    return _cells(outcomes, rows) if model.family.categorical else _below_quantiles(model, eta, rows)


def calibration_bins(model: Model, sums: Floats) -> list[CalibrationBin]:
    return _deciles(model, sums) if model.family.categorical else _quantile_bins(sums)


def _sums_at(model: Model, theta: Floats, rows: Rows) -> Floats:
    eta = model.linear_predictor(theta, rows)
    scored = eta if model.family.categorical else model.observed_eta(theta, rows)
    return calibration_sums(model, scored, model.outcomes(eta, rows), rows)


def _cells(probabilities: Floats, rows: Rows) -> Floats:
    """(classes, 3, CELLS + 1): the weight in each cell, and its predicted and observed parts.

    The last cell has the rows on which the class has no prediction.
    """
    unknown = np.isnan(probabilities) | (probabilities < 0).any(axis=0)
    probabilities = np.where(unknown, 0, probabilities)
    least = np.exp(-REACH + 1e-3)
    bounded = np.clip(probabilities, least, 1 - least)
    cells = ((np.log(bounded / (1 - bounded)) + REACH) * (CELLS / 2 / REACH)).astype(np.intp)
    cells[unknown] = CELLS
    observed = rows.response == np.arange(len(cells))[:, None]
    return np.array(
        [
            [np.bincount(cell, rows.weight * part, CELLS + 1) for part in (1.0, predicted, own)]
            for cell, predicted, own in zip(cells, probabilities, observed, strict=True)
        ]
    )


def _deciles(model: Model, sums: Floats) -> list[CalibrationBin]:
    bins = []
    for label, every in zip(model.matrix.design.classes, sums, strict=True):
        cells, (left_out, _, seen_there) = every[:, :-1], every[:, -1]
        weights = cells[0]
        middles = (np.cumsum(weights) - weights / 2) / (weights.sum() or 1)
        group = np.minimum(middles * GROUPS, GROUPS - 1).astype(np.intp)
        bins += [
            CalibrationBin(category=label, weight=weight, predicted=expected / weight, observed=seen / weight)
            for weight, expected, seen in zip(*(np.bincount(group, part) for part in cells), strict=True)
            if weight
        ]
        if left_out:
            share = seen_there / left_out
            bins.append(CalibrationBin(category=label, weight=left_out, predicted=None, observed=share))
    return bins


def _below_quantiles(model: Model, eta: Floats, rows: Rows) -> Floats:
    """The weight of the responses between each two quantiles of their own predicted distribution.

    A count's weight is spread evenly over the step that the distribution takes there.
    """
    family = model.family_on(rows)
    low, high = family.below(eta, rows.response), family.distribution(eta, rows.response)
    step = np.maximum(high - low, 1e-300)
    below = [np.clip((quantile - low) / step, 0, 1) @ rows.weight for quantile in QUANTILES]
    return np.diff([0, *below, rows.weight.sum()])


def _quantile_bins(weights: Floats) -> list[CalibrationBin]:
    *below, total = np.cumsum(weights)
    return [
        CalibrationBin(weight=total, predicted=quantile, observed=weight / total)
        for quantile, weight in zip(QUANTILES, below, strict=True)
    ]
