"""Fits a mixture: search each size on the pilot, race the finalists on all rows, and finish the best."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from subfit.design.rows import Rows
from subfit.estimators.problem import Fit, Problem
from subfit.estimators.race import Race, Standing
from subfit.estimators.regularity import Flaw
from subfit.estimators.search import SEARCH_DRAW, Ground, Search, deepen, log_densities, same, search
from subfit.estimators.visits import Guide
from subfit.importance import MAX_RATE, Leverage
from subfit.sampling import Reservoir, calibrate, draw_rows
from subfit.solver import Solution
from subfit_io.errors import FitError

FromStart = Callable[[Problem, Solution], Fit]

THIN = 50
"""A pilot is drawn again if some direction of the design rests on fewer rows than this."""
WORTH_DEEPENING = 3
"""A larger pilot must have this many times the first one's rows, and the data this many times its."""


def fit_mixture(problem: Problem, sizes: Sequence[int], from_start: FromStart) -> Fit:
    """The best regular maximum of the size with the lowest BIC. `from_start` runs the job's method."""
    method = problem.settings.method
    two_step = method == "two_step"
    may_redraw = not (two_step or problem.resident)
    if may_redraw and _thin(problem):
        problem = _redrawn(problem, len(problem.pilot))
    ground = Ground.of(problem)
    searches = [search(ground, size) for size in sizes]
    if may_redraw:
        searches = _deepened(ground, searches)
    peaks = [peak for each in searches for peak in each.peaks]
    if two_step and len(sizes) == 1:
        peaks = peaks[:1]

    race = Race(ground, peaks, every_size=method == "exact" and len(sizes) > 1)
    while (number := race.winner()) is not None:
        winner = race.standings[number]
        afresh = partial(from_start, winner.peak.problem, winner.peak.solution)
        fit = _finished(ground, winner, afresh if two_step else winner.finish or afresh)
        if isinstance(fit, Fit):
            return _reported(fit, winner, race.standings, searches)
        race.disqualify(number, fit)
    raise FitError(_failure(searches, race.standings))


def _deepened(ground: Ground, searches: list[Search]) -> list[Search]:
    """The searches, with those that the pilot left vague or empty carried on in a larger one."""
    problem = ground.problem
    rows = min(problem.settings.sample_size, problem.rows // WORTH_DEEPENING)
    vague = [each.peaks[0].vague if each.peaks else Flaw.POINT_MASS not in each.flaws for each in searches]
    if not any(vague) or rows < WORTH_DEEPENING * len(problem.pilot):
        return searches
    larger = replace(problem, pilot=_redrawn(problem, rows).pilot)
    ground = replace(ground, problem=larger)
    return [deepen(ground, each) if again else each for each, again in zip(searches, vague, strict=True)]


def _finished(ground: Ground, winner: Standing, finish: Callable[[], Fit]) -> Fit | Flaw:
    problem = winner.peak.problem
    try:
        fit = finish()
    except FitError as error:
        if problem.model.family.advice not in str(error):  # such as running out of passes
            raise
        return Flaw.UNSETTLED
    return ground.flaw(problem, fit.theta, on_pilot=False) or fit


def _thin(problem: Problem) -> bool:
    """Whether the pilot may have too few rows of some level to place every component there."""
    reach = Guide.of(problem, problem.pilot).leverage(problem.pilot.rows)
    share = reach.max() / reach.sum() * problem.model.matrix.width
    return bool(THIN * share > 1 or not problem.geometry.free.all())


def _redrawn(problem: Problem, size: int) -> Problem:
    """The problem with a new pilot, half of which is drawn by leverage."""
    pilot, seed = problem.pilot, problem.settings.seed
    leverage = Guide.of(problem, pilot).leverage
    floor = size / 2 / float(pilot.weight.sum())
    slope = calibrate(leverage(pilot.rows) * pilot.rows.weight, 1 / pilot.probability, size / 2)
    reservoir, _ = problem.fold("pilot", partial(_draw, leverage, floor, slope, seed, 2 * size))
    pilot = reservoir.sample()[0]
    return replace(problem.resurveyed(pilot), pilot=pilot)


def _draw(leverage: Leverage, floor: float, slope: float, seed: int, limit: int, rows: Rows) -> Reservoir:
    rate = np.minimum((floor + slope * leverage(rows)) * rows.weight, MAX_RATE)
    return draw_rows(rows, rate, seed, SEARCH_DRAW - 1, limit)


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
            f"In {flaws[Flaw.POINT_MASS]} of {chosen.starts} starts {Flaw.POINT_MASS.value}. The fit is the best "
            "of the others, but normal components describe such rows poorly; consider modelling them apart."
        )
        notices += (("point_mass", message),)
    return replace(fit, notices=notices, details=fit.details | {"mixture": found | {"selection": selection}})


def _candidate(tried: Search, standings: Sequence[Standing], fit: Fit | None) -> dict[str, Any]:
    """One row of the table of sizes. The chosen size has the `fit`."""
    ours = [each for each in standings if each.peak.problem is tried.problem and not each.flaw]
    row = {
        "components": tried.problem.model.family.regressions,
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
    sizes = ", ".join(str(each.problem.model.family.regressions) for each in searches)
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
