"""Where a climb starts: near the model with no terms, at parameters under which every row is possible."""

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.problem import Problem
from subfit.numerics.linear import solve_on

LIFTS = 50
"""Least-squares steps towards positive means. A few serve if there are any."""
SLACK = 1e-6
"""The weight in such a step of a row whose mean is high enough, which only keeps the step determined."""


def null_start(problem: Problem) -> Floats | None:
    """The parameters that come closest to giving every row the family's start."""
    model, rows, free = problem.model, problem.pilot.rows, problem.geometry.free
    family, weight = model.family_on(rows), problem.pilot.weight
    if (eta := family.start(rows.response, weight, problem.geometry.mean_weight)) is None:
        return None
    theta = np.zeros(model.size)
    level = eta - [family.typical_offset(each, weight) for each in model.linear_predictor(theta, rows)]
    least = family.positive_predictor(rows.response)
    if model.matrix.design.variables.formula.intercept:
        theta[model.index[:, 0]] = level
        return theta if least is None else _lifted(problem, theta, least)
    wanted = np.repeat(level[:, None], len(rows), axis=1)
    gram = model.lift(model.matrix.gram(rows, np.ones(len(rows))))
    theta = solve_on(gram, free, model.gradient(wanted, rows))
    if np.allclose(model.linear_predictor(theta, rows) - model.linear_predictor(0 * theta, rows), wanted):
        return theta if least is None else _lifted(problem, theta, least)
    # Slopes that only imitate a constant give far-out rows absurd means, in the pilot or beyond it.
    level_free = np.append(np.zeros(model.slopes), theta[model.slopes :])
    if least is not None:
        return _lifted(problem, level_free + _of_one_sign(problem, float(least.mean())), least)
    return theta if problem.totals([problem.pilot], level_free).impossible else level_free


def _of_one_sign(problem: Problem, mean: float) -> Floats:
    """Slopes that share this mean among the columns of one sign. Rows beyond the pilot then have one too."""
    model, rows = problem.model, problem.pilot.rows
    signs = np.ones(model.matrix.width)
    signs[model.matrix.design.dense] = 1.0 * (rows.dense.min(axis=1) >= 0) - (rows.dense.max(axis=1) <= 0)
    means = model.gradient(np.eye(model.family.predictors, 1) * np.ones(len(rows)), rows) / len(rows)
    used = (signs[model.columns] != 0) & (means != 0) & problem.geometry.free
    return np.divide(mean / max(used.sum(), 1), means, out=np.zeros(model.size), where=used)


def _lifted(problem: Problem, theta: Floats, least: Floats) -> Floats:
    """From theta until every mean is positive, by Newton's method on the squared shortfalls from `least`."""
    model, rows = problem.model, problem.pilot.rows
    for _ in range(LIFTS):
        if (eta := model.linear_predictor(theta, rows))[0].min() > 0:
            break
        shortfall = np.zeros_like(eta)
        shortfall[0] = np.maximum(least - eta[0], 0)
        gram = model.lift(model.matrix.gram(rows, np.where(shortfall[0] > 0, 1, SLACK)))
        theta = theta + solve_on(gram, problem.geometry.free, model.gradient(shortfall, rows))
    return theta
