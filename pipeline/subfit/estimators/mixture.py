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
from subfit.estimators.search import SEARCH_DRAW, Ground, Search, log_densities, same, search
from subfit.importance import MAX_RATE, Leverage
from subfit.sampling import Reservoir, calibrate, draw_rows, generator
from subfit.solver import Solution
from subfit_io.errors import FitError

FromStart = Callable[[Problem, Solution], Fit]

FINALISTS = 3
"""Of each size, in a race."""
THIN = 100
"""A pilot is drawn again if some direction of the design rests on fewer rows than this."""


def fit_mixture(problem: Problem, sizes: Sequence[int], from_start: FromStart) -> Fit:
    """The best regular maximum of the size with the lowest BIC. `from_start` runs the job's method."""
    two_step = problem.settings.method == "two_step"
    if not (two_step or problem.resident):
        problem = _with_rare_rows(problem)
    ground = Ground.of(problem)
    searches = [search(ground, size) for size in sizes]
    finalists = 1 if two_step and len(sizes) == 1 else FINALISTS
    peaks = [peak for each in searches for peak in each.peaks[:finalists]]
    if problem.resident or len(peaks) < 2:
        standings = [
            Standing(peak, peak.solution.theta, peak.solution.totals.value, 0.0, problem.resident)
            for peak in peaks
        ]
        race = None
    else:
        race = Race(ground, peaks, every_size=problem.settings.method == "exact" and len(sizes) > 1)
        standings = race.standings

    while (number := race.winner() if race else _lowest(standings)) is not None:
        winner = standings[number]
        afresh = partial(from_start, winner.peak.problem, winner.peak.solution)
        fit = _finished(ground, winner, afresh if two_step else winner.finish or afresh)
        if isinstance(fit, Fit):
            return _reported(fit, winner, standings, searches)
        standings[number] = replace(winner, flaw=fit)
    raise FitError(_failure(searches, standings))


def _lowest(standings: Sequence[Standing]) -> int | None:
    regular = [number for number, each in enumerate(standings) if not each.flaw]
    return min(regular, key=lambda number: standings[number].bic, default=None)


def _finished(ground: Ground, winner: Standing, finish: Callable[[], Fit]) -> Fit | Flaw:
    problem = winner.peak.problem
    try:
        fit = finish()
    except FitError as error:
        if problem.model.family.advice not in str(error):  # such as running out of passes
            raise
        return Flaw.UNSETTLED
    return ground.flaw(problem, fit.theta, on_pilot=False) or fit


def _with_rare_rows(problem: Problem) -> Problem:
    """The problem, with a pilot that holds enough rows of each rare level to place every component there."""
    pilot, matrix, seed = problem.pilot, problem.model.matrix, problem.settings.seed
    leverage = Leverage.learn(matrix, pilot, generator(seed, SEARCH_DRAW))
    reach = leverage(pilot.rows)
    if problem.geometry.free.all() and THIN * reach.max() / reach.mean() * matrix.width < len(pilot):
        return problem
    half = len(pilot) / 2
    rates = (
        half / float(pilot.weight.sum()),
        calibrate(reach * pilot.rows.weight, 1 / pilot.probability, half),
    )
    reservoir, _ = problem.fold("pilot", partial(_draw, leverage, *rates, seed, 2 * len(pilot)))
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
