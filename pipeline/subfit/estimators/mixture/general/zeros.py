"""A component of zeros, or of full successes, has no slopes.

Left free, they nearly always gain a little by going far out, so that its mean is still nothing but in the
last few rows of some predictor's range. Just beyond those rows the mean is then astronomical. Such a *spike*
is to counts what a lucky line is to a Gaussian component, and an infinite one gives way to the level limit. A
finite one is a maximum like any other, and earns a warning.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.mixture.general.space import without_information
from subfit.estimators.mixture.space import SearchSpace, family_of
from subfit.estimators.problem import Problem
from subfit.numerics.solver import Curvature

STRAYS = 0.05
"""The share of a spike's rows that may be off its bound."""
STEEP = 10.0
"""The least by which numeric predictors move a spike's eta over the rows."""
LEVEL = 1e-3
"""The most by which its own terms move the eta of a component that is already level."""
NOTHING, LIMIT = 15.0, 30.0
"""Sizes of eta: where a mean is as good as at its bound, and where no climb would move it."""


def spikes(space: SearchSpace, problem: Problem, theta: Floats) -> Iterator[tuple[int, float]]:
    """Each component that the pilot shows to be one, with the height at which it would be level."""
    model, rows = problem.model, problem.pilot.rows
    family = family_of(model, rows)
    if family.has_sigma or family.components == 1:
        return
    eta, lines = model.linear_predictor(theta, rows), np.zeros((family.components, model.matrix.width))
    lines[:, space.columns] = theta[model.index[: family.components, space.columns]]
    held = family.posteriors(eta, rows.response) * problem.pilot.weight
    for k, part in enumerate(model.matrix.times(lines, rows)):
        side = float(np.sign(np.median(eta[k])))
        bound = held[k] @ (rows.response != family.ends[side > 0]) < STRAYS * held[k].sum()
        if bound and np.ptp(part) > LEVEL and ((side * eta[k]).min() > NOTHING or _steep(problem, lines[k])):
            yield k, side * (LIMIT - (side * (eta[k] - part)).min())


def levelled(space: SearchSpace, problem: Problem, theta: Floats, curvature: Curvature) -> Floats | None:
    """theta with every infinite spike made level, or None if it has none."""
    if curvature.regular:
        return None
    matrix, index, pilot = problem.model.matrix, problem.model.index, problem.pilot
    own, level, lost = space.columns, theta.copy(), without_information(curvature)
    for k, height in spikes(space, problem, theta):
        if lost[index[k, own]].any():
            # The columns that add up to 1 may be a factor's, and not an intercept.
            gram = matrix.gram(pilot.rows, pilot.weight)[np.ix_(own, own)]
            sums = matrix.cross(pilot.weight[None], pilot.rows)[0, own]
            level[index[k, own]] = height * np.linalg.lstsq(gram, sums)[0]
    return None if (level == theta).all() else level


def lucky(space: SearchSpace, problem: Problem, gain: float) -> bool:
    """Whether a spike's gain in log-likelihood is within that of `Regularity`'s luckiest line."""
    return bool(gain / problem.geometry.mean_weight < (len(space.columns) + 1) * np.log(problem.rows))


def _steep(problem: Problem, line: Floats) -> bool:
    """Whether the line is so among rows with the same levels. A level's own mean cannot run away."""
    matrix, rows = problem.model.matrix, problem.pilot.rows
    dense = matrix.original(rows).dense
    numeric = ~np.isin(dense.round(6), (0, 1)).all(axis=1, keepdims=True)
    alike = replace(rows, dense=dense * numeric, codes=np.zeros_like(rows.codes))
    return bool(np.ptp(matrix.times(line[None], matrix.working(alike))) > STEEP)
