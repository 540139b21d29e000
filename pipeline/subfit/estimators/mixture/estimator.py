"""Fits a mixture: search each size on the pilot, race the finalists on all rows, and finish the best."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.estimators import NoMaximumError
from subfit.estimators.corrected.visits import Guide
from subfit.estimators.mixture.race import Race, Standing
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.search import (
    SEARCH_DRAW,
    Search,
    SearchSpace,
    deepen,
    log_densities,
    same,
    search,
)
from subfit.estimators.problem import Fit, Problem
from subfit.numerics.importance import MAX_RATE, Leverage
from subfit.numerics.sampling import Reservoir, calibrate, draw_rows
from subfit.numerics.solver import Solution
from subfit_io.errors import FitError

FromStart = Callable[[Problem, Solution], Fit]

THIN = 50
"""A pilot is drawn again if some direction of the design rests on fewer rows than this."""
SHARES = 0.6, 0.3, 0.1
"""Of such a pilot: drawn evenly, by leverage, and by the least-squares residual."""
WORTH_DEEPENING = 3
"""A larger pilot must have this many times the first one's rows, and the data this many times its."""


def fit_mixture(problem: Problem, sizes: Sequence[int], from_start: FromStart) -> Fit:
    """The best regular maximum of the size with the lowest BIC. `from_start` runs the job's method."""
    may_redraw = not (problem.settings.method == "two_step" or problem.resident)
    space = SearchSpace.of(problem)
    if may_redraw and _thin(problem):
        space = SearchSpace.of(_redrawn(space, len(problem.pilot)))
    outcome, misled = _attempt(space, sizes, from_start, may_redraw=may_redraw)
    if misled and may_redraw:
        # Rows that the pilot missed, such as a few wild values, have moved the maxima.
        space = SearchSpace.of(_redrawn(space, len(problem.pilot)))
        second, _ = _attempt(space, sizes, from_start, may_redraw=False)
        outcome = min(second, outcome, key=lambda each: each.bic if isinstance(each, Fit) else np.inf)
    if isinstance(outcome, FitError):
        raise outcome
    return outcome


def _attempt(
    space: SearchSpace, sizes: Sequence[int], from_start: FromStart, *, may_redraw: bool
) -> tuple[Fit | FitError, bool]:
    """The outcome from one pilot, and whether all the rows then contradicted that pilot."""
    method = space.problem.settings.method
    searches = [search(space, size) for size in sizes]
    if may_redraw:
        searches = _deepened(space, searches)
    maxima = [maximum for each in searches for maximum in each.maxima]
    if method == "two_step" and len(sizes) == 1:
        maxima = maxima[:1]

    race = Race(space, maxima, every_size=method == "exact" and len(sizes) > 1)
    while (number := race.winner()) is not None:
        winner = race.standings[number]
        afresh = partial(from_start, winner.maximum.problem, winner.maximum.solution)
        fit = _finished(space, winner, afresh if method == "two_step" else winner.finish or afresh)
        if isinstance(fit, Fit):
            return _reported(fit, winner, race.standings, searches), winner.maximum.rules_out(fit.theta)
        race.disqualify(number, fit)
    return FitError(_failure(searches, race.standings)), any(not maximum.weak for maximum in maxima)


def _deepened(space: SearchSpace, searches: list[Search]) -> list[Search]:
    """The searches, with the likeliest size carried on in a larger pilot if this one left it weak.

    Sizes that are too large are always weak, with many maxima of no interest, so the others keep one.
    """
    problem, likeliest = space.problem, min(searches, key=lambda each: each.pilot_bic)
    rows = min(problem.settings.sample_size, problem.rows // WORTH_DEEPENING)
    others = [
        replace(each, maxima=each.maxima[:1]) if each.weak else each
        for each in searches
        if each is not likeliest
    ]
    if likeliest.weak and rows >= WORTH_DEEPENING * len(problem.pilot):
        larger = replace(problem, pilot=_redrawn(space, rows).pilot)
        likeliest = deepen(replace(space, problem=larger), likeliest)
    return sorted([likeliest, *others], key=lambda each: each.size)


def _finished(space: SearchSpace, winner: Standing, finish: Callable[[], Fit]) -> Fit | Degeneracy:
    problem = winner.maximum.problem
    try:
        fit = finish()
    except NoMaximumError:
        return Degeneracy.UNSETTLED
    return space.degeneracy(problem, fit.theta, on_pilot=False) or fit


def _thin(problem: Problem) -> bool:
    """Whether the pilot may have too few rows of some level to place every component there."""
    reach = Guide.of(problem, problem.pilot).leverage(problem.pilot.rows)
    share = reach.max() / reach.sum() * problem.model.matrix.width
    return bool(THIN * share > 1 or not problem.geometry.free.all())


def _redrawn(space: SearchSpace, size: int) -> Problem:
    """The problem with a new pilot, which is certain to hold rare levels and wild values."""
    problem = space.problem
    pilot, leverage = problem.pilot, Guide.of(problem, problem.pilot).leverage
    features = partial(_features, leverage, space.line)
    multipliers = [
        calibrate(feature, 1 / pilot.probability, share * size)
        for share, feature in zip(SHARES, features(pilot.rows), strict=True)
    ]
    draw = partial(_draw, features, np.array(multipliers), problem.settings.seed, 2 * size)
    pilot = problem.fold("pilot", draw)[0].sample()
    return replace(problem.resurveyed(pilot), pilot=pilot)


def _features(leverage: Leverage, line: Floats, rows: Rows) -> Floats:
    residual = rows.response - leverage.matrix.times(line[None], rows)[0]
    return np.stack([np.ones(len(rows)), leverage(rows), residual**2]) * rows.weight


def _draw(
    features: Callable[[Rows], Floats], multipliers: Floats, seed: int, limit: int, rows: Rows
) -> Reservoir:
    return draw_rows(rows, np.minimum(multipliers @ features(rows), MAX_RATE), seed, SEARCH_DRAW - 1, limit)


def _reported(fit: Fit, winner: Standing, standings: Sequence[Standing], searches: Sequence[Search]) -> Fit:
    """The fit, with the record of the search."""
    problem = winner.maximum.problem
    chosen = next(each for each in searches if each.problem is problem)
    ours = log_densities(problem, winner.theta)
    agreed = sum(
        each.maximum.starts
        for each in standings
        if each.size == winner.size
        and not each.degeneracy
        and same(problem, log_densities(problem, each.theta), ours)
    )
    failures = _failures(chosen, standings)
    selection = [_candidate(each, standings, fit if each is chosen else None) for each in searches]
    found = {"components": winner.size, "starts": chosen.starts, "agreed": agreed, "failed": failures.total()}
    notices = fit.notices
    if failures[Degeneracy.POINT_MASS]:
        message = (
            f"In {failures[Degeneracy.POINT_MASS]} of {chosen.starts} starts "
            f"{Degeneracy.POINT_MASS.value}. The fit is the "
            "best of the others, but normal components describe such rows poorly. Consider leaving them out."
        )
        notices += (("point_mass", message),)
    return replace(fit, notices=notices, details=fit.details | {"mixture": found | {"selection": selection}})


def _candidate(tried: Search, standings: Sequence[Standing], fit: Fit | None) -> dict[str, Any]:
    """One row of the table of sizes. The chosen size has the `fit`."""
    ours = [each for each in standings if each.maximum.problem is tried.problem and not each.degeneracy]
    row = {
        "components": tried.size,
        "status": "ok" if ours else "no_regular_maximum",
        "parameters": int(tried.problem.geometry.free.sum()),
        "chosen": fit is not None,
    }
    if not ours:
        return row
    best = min(ours, key=lambda each: each.bic)
    # A two-step estimate is far below the maximum, so it would not compare with the other sizes.
    if fit and (fit.method != "two_step" or not best.tally):
        value, error, criterion = fit.log_likelihood, fit.log_likelihood_error, fit.bic
    else:
        value, error, criterion = best.log_likelihood, best.error or None, best.bic
    return row | {"log_likelihood": value, "log_likelihood_error": error, "bic": criterion}


def _failures(tried: Search, standings: Sequence[Standing]) -> Counter[Degeneracy]:
    failures = Counter(tried.failures)
    for each in standings:
        if each.degeneracy and each.maximum.problem is tried.problem:
            failures[each.degeneracy] += each.maximum.starts
    return failures


def _failure(searches: Sequence[Search], standings: Sequence[Standing]) -> str:
    problem, failures = searches[0].problem, _failures(searches[0], standings)
    sizes = ", ".join(str(each.size) for each in searches)
    reasons = "; ".join(f"in {count}, {degeneracy.value}" for degeneracy, count in failures.most_common())
    advice = "Try fewer components or terms, or raise estimator.starts"
    if failures[Degeneracy.POINT_MASS]:
        advice = "Leave out such rows with data.filter, or try fewer components"
    elif not problem.resident:
        advice += " or estimator.pilot_size"
    return (
        f"No regular maximum of the likelihood was found for components: {sizes}. "
        f"Of {searches[0].starts} starts: {reasons}. {advice}."
    )
