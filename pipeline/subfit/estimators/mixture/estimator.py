"""Fits a mixture: search each size on the pilot, race the finalists on all rows, and finish the best."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from subfit.estimators import NoMaximumError
from subfit.estimators.fit import Fit, FromStart
from subfit.estimators.mixture.general.space import space_of
from subfit.estimators.mixture.general.zeros import levelled, lucky
from subfit.estimators.mixture.maxima import LocalMaximum
from subfit.estimators.mixture.proportions import with_proportions
from subfit.estimators.mixture.race import Race, Standing
from subfit.estimators.mixture.redraw import redrawn, thin
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.search import FINALISTS, Search, deepen, search_sizes
from subfit.estimators.mixture.space import SearchSpace
from subfit.estimators.mixture.summary import failure_message, reported
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps
from subfit.numerics.solver import maximize
from subfit_io.errors import FitError

WORTH_DEEPENING = 2
"""A larger pilot must have this many times the first one's rows, and the data this many times its.
Otherwise it would tell little more than the first, or cost little less than all the rows."""


def fit_mixture(problem: Problem, from_start: FromStart) -> Steps[Fit]:
    """The best regular maximum of the size with the lowest BIC. `from_start` runs the job's method."""
    sizes = problem.model.family.sizes
    may_redraw = not (problem.settings.method == "two_step" or problem.resident)
    space = space_of(problem)
    if may_redraw and thin(problem):
        space = space_of((yield from redrawn(space, len(problem.pilot))))
    outcome, misled = yield from _attempt(space, sizes, from_start, may_redraw=may_redraw)
    if misled and may_redraw:
        # Rows that the pilot missed, such as a few wild values, have moved the maxima.
        space = space_of((yield from redrawn(space, len(problem.pilot))))
        second, _ = yield from _attempt(space, sizes, from_start, may_redraw=False)
        outcome = min(second, outcome, key=lambda each: each.bic if isinstance(each, Fit) else np.inf)
    if isinstance(outcome, FitError):
        raise outcome
    return (yield from with_proportions(outcome))


def _attempt(
    space: SearchSpace, sizes: Sequence[int], from_start: FromStart, *, may_redraw: bool
) -> Steps[tuple[Fit | FitError, bool]]:
    """The outcome from one pilot, and whether all the rows then contradicted that pilot."""
    method = space.problem.settings.method
    searches = search_sizes(space, sizes)
    likeliest = min(searches, key=lambda each: each.bic)
    if may_redraw and likeliest.unresolved:
        place = searches.index(likeliest)
        searches[place] = likeliest = yield from _deepened(likeliest)
    maxima = [maximum for each in searches for maximum in _finalists(each, likeliest)]
    if method == "two_step" and len(sizes) == 1:
        maxima = maxima[:1]

    favourite = next(iter(likeliest.maxima), None)
    race = Race(space, maxima, favourite, every_size=method == "exact" and len(sizes) > 1)
    while (number := (yield from race.winner())) is not None:
        winner = race.standings[number]
        afresh = partial(from_start, winner.maximum.problem, winner.maximum.interior)
        fit = yield from _finished(space, winner, afresh if method == "two_step" else winner.finish or afresh)
        if isinstance(fit, Fit):
            misled = winner.maximum.rules_out(fit.theta) or race.overlooked(winner) is not None
            fit = yield from _without_spikes(space, fit, from_start)
            return reported(fit, winner, race, searches), misled
        race.disqualify(number, fit)
    return FitError(failure_message(searches, race.standings)), any(not maximum.weak for maximum in maxima)


def _deepened(search: Search) -> Steps[Search]:
    """The search, carried on in a larger pilot if one is worth its pass."""
    space, problem = search.space, search.space.problem
    rows = min(problem.settings.sample_size, problem.rows // WORTH_DEEPENING)
    if rows < WORTH_DEEPENING * len(problem.pilot):
        return search
    return deepen(
        replace(space, problem=replace(problem, pilot=(yield from redrawn(space, rows)).pilot)), search
    )


def _finalists(search: Search, likeliest: Search) -> list[LocalMaximum]:
    """Sizes that are too large are always unresolved, with many maxima of no interest, so they keep one."""
    return search.rivals[: FINALISTS if search is likeliest or not search.unresolved else 1]


def _finished(
    space: SearchSpace, winner: Standing, finish: Callable[[], Steps[Fit]]
) -> Steps[Fit | Degeneracy]:
    problem = winner.maximum.problem
    try:
        fit = yield from finish()
    except NoMaximumError:
        sampled = problem.settings.method == "two_step" and winner.maximum.limiting
        return Degeneracy.LIMIT if sampled else Degeneracy.UNSETTLED
    if fit.inference.separated[problem.model.slopes :].any():
        return Degeneracy.UNSETTLED
    return space.degeneracy(problem, fit.theta, on_pilot=False) or fit


def _without_spikes(space: SearchSpace, fit: Fit, from_start: FromStart) -> Steps[Fit]:
    """All the rows may have drawn out a spike that the pilot had not."""
    problem = fit.problem
    if problem.resident or fit.method == "two_step":
        return fit
    if (theta := levelled(space, problem, fit.theta, fit.inference.curvature)) is None:
        return fit
    with suppress(NoMaximumError):
        level = yield from from_start(
            problem, maximize(problem.likelihood([problem.pilot]), theta, problem.geometry)
        )
        if lucky(space, problem, fit.log_likelihood - level.log_likelihood):
            return level
    return fit
