"""Rival maxima of a likelihood that is not concave.

They come from far-out rows. Such a row either holds its slope near 0, or is given up so that the other rows
can have their way. So each far-out column's slope is climbed to again: from the fit without those rows, from
0, and from the other sign. The best point is kept.
"""

from collections.abc import Callable

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.problem import Problem
from subfit.numerics.geometry import typical_size
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Solution

FAR = 30.0
"""In multiples of a column's typical size."""
FAR_SHARE = 0.1
"""In a small sample a nearer row is far too, if it has the leverage of this share of the rows."""
MOST_COLUMNS = 8
"""That get climbs of their own, the farthest first."""


def best_rival(problem: Problem, climbed: Callable[[Sample, Floats], Solution], best: Solution) -> Solution:
    model, pilot, start = problem.model, problem.pilot, problem.feasible_start
    assert start is not None
    dense = model.matrix.design.dense
    sizes = np.abs(pilot.rows.dense) / typical_size(model.matrix, pilot.rows)[dense, None]
    limit = min(FAR, (FAR_SHARE * len(pilot)) ** 0.5)

    def better(theta: Floats) -> Solution:
        return max(best, climbed(pilot, theta), key=lambda it: (not it.totals.impossible, it.totals.value))

    for within in dict.fromkeys([FAR, limit]):
        if 0 < len(near := np.flatnonzero((sizes <= within).all(axis=0))) < len(pilot):
            best = better(climbed(pilot[near], start).theta)
    largest = sizes.max(axis=1)
    for row in np.argsort(-largest)[: min(np.count_nonzero(largest > limit), MOST_COLUMNS)]:
        if (near := sizes[row] <= limit).any():
            best = better(climbed(pilot[near], best.theta).theta)
        for sign in (0, -1):
            best = better(np.where(model.columns == dense[row], sign, 1) * (best.theta - start) + start)
    return best
