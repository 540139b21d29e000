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
from subfit.estimators.mixture.regularity import Flaw
from subfit.estimators.mixture.search import SEARCH_DRAW, Ground, Search, deepen, log_densities, same, search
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
    ground = Ground.of(problem)
    if may_redraw and _thin(problem):
        ground = Ground.of(_redrawn(ground, len(problem.pilot)))
    outcome, misled = _attempt(ground, sizes, from_start, may_redraw=may_redraw)
    if misled and may_redraw:
        # Rows that the pilot missed, such as a few wild values, have moved the maxima.
        ground = Ground.of(_redrawn(ground, len(problem.pilot)))
        second, _ = _attempt(ground, sizes, from_start, may_redraw=False)
        outcome = min(second, outcome, key=lambda each: each.bic if isinstance(each, Fit) else np.inf)
    if isinstance(outcome, FitError):
        raise outcome
    return outcome


def _attempt(
    ground: Ground, sizes: Sequence[int], from_start: FromStart, *, may_redraw: bool
) -> tuple[Fit | FitError, bool]:
    """The outcome from one pilot, and whether all the rows then contradicted that pilot."""
    method = ground.problem.settings.method
    searches = [search(ground, size) for size in sizes]
    if may_redraw:
        searches = _deepened(ground, searches)
    peaks = [peak for each in searches for peak in each.peaks]
    if method == "two_step" and len(sizes) == 1:
        peaks = peaks[:1]

    race = Race(ground, peaks, every_size=method == "exact" and len(sizes) > 1)
    while (number := race.winner()) is not None:
        winner = race.standings[number]
        afresh = partial(from_start, winner.peak.problem, winner.peak.solution)
        fit = _finished(ground, winner, afresh if method == "two_step" else winner.finish or afresh)
        if isinstance(fit, Fit):
            return _reported(fit, winner, race.standings, searches), winner.peak.rules_out(fit.theta)
        race.disqualify(number, fit)
    return FitError(_failure(searches, race.standings)), any(not peak.vague for peak in peaks)


def _deepened(ground: Ground, searches: list[Search]) -> list[Search]:
    """The searches, with the likeliest size carried on in a larger pilot if this one left it vague.

    Sizes that are too large are always vague, with many peaks of no interest, so the others keep one.
    """
    problem, likeliest = ground.problem, min(searches, key=lambda each: each.pilot_bic)
    rows = min(problem.settings.sample_size, problem.rows // WORTH_DEEPENING)
    others = [
        replace(each, peaks=each.peaks[:1]) if each.vague else each
        for each in searches
        if each is not likeliest
    ]
    if likeliest.vague and rows >= WORTH_DEEPENING * len(problem.pilot):
        larger = replace(problem, pilot=_redrawn(ground, rows).pilot)
        likeliest = deepen(replace(ground, problem=larger), likeliest)
    return sorted([likeliest, *others], key=lambda each: each.size)


def _finished(ground: Ground, winner: Standing, finish: Callable[[], Fit]) -> Fit | Flaw:
    problem = winner.peak.problem
    try:
        fit = finish()
    except NoMaximumError:
        return Flaw.UNSETTLED
    return ground.flaw(problem, fit.theta, on_pilot=False) or fit


def _thin(problem: Problem) -> bool:
    """Whether the pilot may have too few rows of some level to place every component there."""
    reach = Guide.of(problem, problem.pilot).leverage(problem.pilot.rows)
    share = reach.max() / reach.sum() * problem.model.matrix.width
    return bool(THIN * share > 1 or not problem.geometry.free.all())


def _redrawn(ground: Ground, size: int) -> Problem:
    """The problem with a new pilot, which is certain to hold rare levels and wild values."""
    problem = ground.problem
    pilot, leverage = problem.pilot, Guide.of(problem, problem.pilot).leverage
    features = partial(_features, leverage, ground.line)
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
    problem = winner.peak.problem
    chosen = next(each for each in searches if each.problem is problem)
    ours = log_densities(problem, winner.theta)
    agreed = sum(
        each.peak.starts
        for each in standings
        if each.size == winner.size
        and not each.flaw
        and same(problem, log_densities(problem, each.theta), ours)
    )
    flaws = _flaws(chosen, standings)
    selection = [_candidate(each, standings, fit if each is chosen else None) for each in searches]
    found = {"components": winner.size, "starts": chosen.starts, "agreed": agreed, "failed": flaws.total()}
    notices = fit.notices
    if flaws[Flaw.POINT_MASS]:
        message = (
            f"In {flaws[Flaw.POINT_MASS]} of {chosen.starts} starts {Flaw.POINT_MASS.value}. The fit is the "
            "best of the others, but normal components describe such rows poorly. Consider leaving them out."
        )
        notices += (("point_mass", message),)
    return replace(fit, notices=notices, details=fit.details | {"mixture": found | {"selection": selection}})


def _candidate(tried: Search, standings: Sequence[Standing], fit: Fit | None) -> dict[str, Any]:
    """One row of the table of sizes. The chosen size has the `fit`."""
    ours = [each for each in standings if each.peak.problem is tried.problem and not each.flaw]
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


def _flaws(tried: Search, standings: Sequence[Standing]) -> Counter[Flaw]:
    flaws = Counter(tried.flaws)
    for each in standings:
        if each.flaw and each.peak.problem is tried.problem:
            flaws[each.flaw] += each.peak.starts
    return flaws


def _failure(searches: Sequence[Search], standings: Sequence[Standing]) -> str:
    problem, flaws = searches[0].problem, _flaws(searches[0], standings)
    sizes = ", ".join(str(each.size) for each in searches)
    reasons = "; ".join(f"in {count}, {flaw.value}" for flaw, count in flaws.most_common())
    advice = "Try fewer components or terms, or raise estimator.starts"
    if flaws[Flaw.POINT_MASS]:
        advice = "Leave out such rows with data.filter, or try fewer components"
    elif not problem.resident:
        advice += " or estimator.pilot_size"
    return (
        f"No regular maximum of the likelihood was found for components: {sizes}. "
        f"Of {searches[0].starts} starts: {reasons}. {advice}."
    )
