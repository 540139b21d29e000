"""Which parameters are aliased in all the data, when no sample can tell."""

from dataclasses import replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.problem import Problem
from subfit.numerics.conditioning import DEPENDENT, independent
from subfit.numerics.matrix import Matrix


def with_true_rank(problem: Problem) -> Problem:
    """Free the parameters that are aliased in the pilot but not in the data, as a level that it lacks is."""
    model, matrix, geometry = problem.model, problem.model.matrix, problem.geometry
    if geometry.free.all():
        return problem
    (gram, fourth), _ = problem.fold("rank", partial(_moments, matrix))
    noise = np.broadcast_to(matrix.noise, matrix.width)[model.columns]
    freed = independent(model.lift(gram / problem.rows), noise, DEPENDENT) & ~geometry.free
    size, dense = np.ones(matrix.width), matrix.design.dense
    size[dense] = np.sqrt(fourth / np.maximum(gram.diagonal()[dense], np.finfo(float).tiny))
    scale = np.where(freed, size[model.columns], geometry.scale)
    return replace(problem, geometry=replace(geometry, free=geometry.free | freed, scale=scale))


def _moments(matrix: Matrix, rows: Rows) -> tuple[Floats, Floats]:
    """Sums of products, and of fourth powers, whose ratio is the squared size of the nonzero values."""
    return matrix.gram(rows, np.ones(len(rows))), np.square(np.square(rows.dense)).sum(axis=1)
