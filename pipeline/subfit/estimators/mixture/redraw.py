"""A second pilot, for when a uniform one holds too little of the rows that decide a mixture."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators.corrected.corrections import SamplingPlan
from subfit.estimators.mixture.space import SEARCH_DRAW, SearchSpace, linear_response
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps
from subfit.numerics.kernel import MAX_RATE
from subfit.numerics.model import Model
from subfit.numerics.sampling import Reservoir, calibrate, draw_rows
from subfit.numerics.scoring import Leverage

THIN = 50
"""A direction of the design needs this many rows to place several components along it."""
SHARES = 0.6, 0.3, 0.1
"""Of the new pilot: drawn evenly, by leverage, and by the least-squares residual. Most are even, so that
no row's weight is much above what it was."""


def thin(problem: Problem) -> bool:
    """Whether the pilot may have too few rows of some level to place every component there."""
    reach = SamplingPlan.of(problem, problem.pilot).leverage(problem.pilot.rows)
    share = reach.max() / reach.sum() * problem.model.matrix.width
    return bool(THIN * share > 1 or not problem.geometry.free.all())


def redrawn(space: SearchSpace, size: int) -> Steps[Problem]:
    """The problem with a new pilot, which is certain to hold rare levels and wild values."""
    problem = space.problem
    pilot, leverage = problem.pilot, SamplingPlan.of(problem, problem.pilot).leverage
    features = partial(_features, problem.model, leverage, space.line)
    multipliers = [
        calibrate(feature, 1 / pilot.probability, share * size)
        for share, feature in zip(SHARES, features(pilot.rows), strict=True)
    ]
    draw = partial(_draw, features, np.array(multipliers), problem.settings.seed, 2 * size)
    pilot = (yield from problem.read("pilot", draw))[0].sample()
    return replace(problem.informed([pilot]), pilot=pilot)


def _features(model: Model, leverage: Leverage, line: Floats, rows: Rows) -> Floats:
    residual = linear_response(model, rows) - leverage.matrix.times(line[None], rows)[0]
    return np.stack([np.ones(len(rows)), leverage(rows), residual**2]) * rows.weight


def _draw(
    features: Callable[[Rows], Floats], multipliers: Floats, seed: int, limit: int, rows: Rows
) -> Reservoir:
    return draw_rows(rows, np.minimum(multipliers @ features(rows), MAX_RATE), seed, SEARCH_DRAW - 1, limit)
