"""Each component's proportion, averaged over the rows; and the numbering of the components by it."""

from dataclasses import replace
from functools import partial

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.estimators.fit import Fit
from subfit.estimators.mixture.space import family_of
from subfit.execution.driver import Steps
from subfit.inference.covariance import infer
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample


def average_proportions(model: Model, theta: Floats, sample: Sample) -> Floats:
    """(K, 1 + d): each one, and then its gradient in theta."""
    family = family_of(model)
    sample = sample if family.membership else sample[:1]
    prior, weight = _priors(model, theta, sample.rows), sample.weight / sample.weight.sum()
    found = np.zeros((family.components, 2 + model.size))
    for k, own in enumerate(prior * weight):
        slopes = own * ((np.arange(len(prior)) == k)[:, None] - prior)[family.compared]
        found[k, 0], found[k, 1 + model.index[family.logits]] = (
            own.sum(),
            model.matrix.cross(slopes, sample.rows),
        )
    return found[:, :-1]


def with_proportions(fit: Fit) -> Steps[Fit]:
    """Proportions that vary are averaged over all the rows, in a pass. The pilot gives their gradient."""
    problem, model = fit.problem, fit.model
    if not family_of(model).membership:
        return fit
    total = partial(_total, model, fit.theta)
    sums = (
        total(problem.pilot.rows) if problem.resident else (yield from problem.read("proportions", total))[0]
    )
    order = np.argsort(-sums, stable=True)
    fit = _renumbered(fit, order)
    found = average_proportions(model, fit.theta, problem.pilot)
    found[:, 0] = sums[order] / sums.sum()
    return replace(fit, proportions=found)


def _priors(model: Model, theta: Floats, rows: Rows) -> Floats:
    family = family_of(model)
    return family.priors(model.matrix.times(model.coefficients(theta)[family.logits], rows))


def _total(model: Model, theta: Floats, rows: Rows) -> Floats:
    return _priors(model, theta, rows) @ rows.weight


def _renumbered(fit: Fit, order: Ints) -> Fit:
    """The same fit with its components in this order, which is a linear map of theta."""
    model, problem, inference = fit.model, fit.problem, fit.inference
    family, cells = family_of(model), np.vstack([model.index, np.full(model.matrix.width, model.size)])
    own = np.arange(family.logits.start).reshape(-1, family.components)[:, order].ravel()
    logits = np.append(-1, np.arange(family.predictors)[family.logits])[order]
    change = np.zeros((model.size + 1, model.size + 1))
    change[model.index, cells[np.append(own, logits[1:])]] = 1
    change[model.index[family.logits], cells[logits[0]]] = -1
    change = change[:-1, :-1]

    def moved(covariance: Floats) -> Floats:
        return change @ covariance @ change.T

    before, theta = inference.curvature, change @ fit.theta
    curvature = replace(before, inverse=moved(before.inverse), flat=change @ before.flat)
    covariance = moved(inference.working_covariance - before.flat @ before.flat.T)
    inference = infer(model, problem.geometry, problem.aliased, theta, curvature, covariance)
    return replace(
        fit, theta=theta, inference=inference, noise=None if fit.noise is None else moved(fit.noise)
    )
