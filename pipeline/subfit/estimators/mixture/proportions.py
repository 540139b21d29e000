"""Each component's proportion, averaged over the rows; and the numbering of the components by it."""

from dataclasses import replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.fit import Fit
from subfit.estimators.mixture.space import family_of
from subfit.execution.driver import Steps
from subfit.inference.covariance import infer
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample


def average_proportions(model: Model, theta: Floats, sample: Sample) -> Floats:
    """(K, 1 + d): each one, and then its gradient in theta."""
    sample = sample if family_of(model).membership else sample[:1]
    return _sums(model, theta, replace(sample.rows, weight=sample.weight / sample.weight.sum()))


def with_proportions(fit: Fit) -> Steps[Fit]:
    """Proportions that vary are averaged over all the rows, which takes a pass."""
    problem, work = fit.problem, partial(_sums, fit.model, fit.theta)
    if not family_of(fit.model).membership:
        return fit
    sums = work(problem.pilot.rows) if problem.resident else (yield from problem.read("proportions", work))[0]
    return _renumbered(fit, sums / sums[:, 0].sum())


def _sums(model: Model, theta: Floats, rows: Rows) -> Floats:
    """The derivative of p_k in component j's logit is p_k ([j = k] - p_j)."""
    family = family_of(model)
    prior = family.priors(model.matrix.times(model.coefficients(theta)[family.logits], rows))
    found, weighted = np.zeros((family.components, 2 + model.size)), prior * rows.weight
    found[:, 0] = weighted.sum(axis=1)
    for k, own in enumerate(weighted[:-1]):
        slopes = own * ((np.arange(len(prior)) == k)[:, None] - prior)[family.compared]
        found[k, 1 + model.index[family.logits]] = model.matrix.cross(slopes, rows)
    found[-1, 1:] = -found[:, 1:].sum(axis=0)
    return found[:, :-1]


def _renumbered(fit: Fit, proportions: Floats) -> Fit:
    """The same fit with its components in decreasing order of these, which is a linear map of theta."""
    order = np.argsort(-proportions[:, 0], stable=True)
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
    proportions = np.column_stack([proportions[:, 0], proportions[:, 1:] @ np.linalg.inv(change)])[order]
    return replace(
        fit,
        proportions=proportions,
        theta=theta,
        inference=inference,
        noise=None if fit.noise is None else moved(fit.noise),
    )
