"""What the result says about the search: its counts, the table of sizes, and its warnings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.fit import Fit
from subfit.estimators.mixture.em import scales
from subfit.estimators.mixture.general.zeros import spikes
from subfit.estimators.mixture.maxima import behind, counts, log_densities, same
from subfit.estimators.mixture.race import Race, Standing
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.search import FINALISTS, Search

SUSPECTS, SETTLING_STEPS = 8, 20
"""The highest discarded points go on for some steps, to tell a maximum from the way up to a spike."""
SPIKE = 1e-4
"""EM's ridge halts a collapse at a sigma below this, in units of the residual's spread."""
WORTH_MENTION = 0.1
"""In log-likelihood. A smaller lead would change no comparison of models."""
STEEP_COMPONENT = (
    "A component holds almost only zeros, or only full successes, and its steep slopes rest on its few other "
    "rows. Its mean, and so the predictions, can run wild just beyond the data. For a zero-inflated model, "
    "set model.shared: all."
)


def reported(fit: Fit, winner: Standing, race: Race, searches: Sequence[Search]) -> Fit:
    """The fit, with the record of the search."""
    problem, standings = winner.maximum.problem, race.standings
    chosen = next(each for each in searches if each.problem is problem)
    ours = log_densities(problem, winner.theta)
    arrivals = [
        each.maximum.starts
        for each in standings
        if each.size == winner.size
        and not each.degeneracy
        and same(problem, log_densities(problem, each.theta), ours)
    ]
    agreed, reasons = max(sum(arrivals), 1), _reasons(chosen, standings)
    selection: list[dict[str, Any]] = []
    for each in searches:
        selection.append(_candidate(each, standings, fit if each is chosen else None, selection))
    found = {"components": winner.size, "starts": chosen.starts, "agreed": agreed, "failed": reasons.total()}
    notices = (*fit.notices, *_notices(chosen, winner, agreed, reasons, race.overlooked(winner)))
    if any(spikes(chosen.space, fit.problem, fit.theta)):
        notices += (("steep_component", STEEP_COMPONENT),)
    return replace(fit, notices=notices, details=dict(fit.details, mixture=found | {"selection": selection}))


def failure_message(searches: Sequence[Search], standings: Sequence[Standing]) -> str:
    problem, counted = searches[0].problem, _reasons(searches[0], standings)
    sizes = ", ".join(str(each.size) for each in searches)
    reasons = "; ".join(f"in {count}, {reason.value}" for reason, count in counted.most_common())
    advice = "Try fewer components or terms, or raise estimator.starts"
    if counted[Degeneracy.POINT_MASS]:
        advice = "Leave out such rows with data.filter, or try fewer components"
    elif not problem.resident:
        advice += " or estimator.pilot_size"
    if counted[Degeneracy.LIMIT]:
        advice = "Use method: corrected, or raise estimator.sample_size"
    elif doubt := problem.model.family_on(problem.pilot.rows).doubt(problem.pilot.rows.response):
        advice += f". {doubt[1].removesuffix('.')}"
    return (
        f"No regular maximum of the likelihood was found for components: {sizes}. "
        f"Of {searches[0].starts} starts: {reasons}. {advice}."
    )


def _notices(
    search: Search, winner: Standing, agreed: int, reasons: Counter[Degeneracy], forecast: int | None
) -> Iterator[tuple[str, str]]:
    if collapsed := reasons[Degeneracy.POINT_MASS]:
        yield (
            "point_mass",
            f"In {collapsed} of {search.starts} starts {Degeneracy.POINT_MASS.value}. The fit is the best of "
            "the others, but normal components describe such rows poorly, and a narrow one beside them may "
            "give a higher maximum. Consider leaving them out.",
        )
    if doubt := _doubt(search, agreed, forecast):
        yield "search_unsure", doubt
    if search.space.plain and (passed := _passed_over(search, winner.maximum.log_density)) is not None:
        lead, rows = passed
        yield (
            "irregular_maximum",
            f"A maximum higher by {lead:.1f} in log-likelihood was passed over, because a component rests "
            f"on too few rows to be believed: the smallest holds {rows:.0f} of the "
            f"{len(search.problem.pilot):,} searched. Look for outliers or a tiny cluster.",
        )


def _doubt(search: Search, agreed: int, forecast: int | None) -> str | None:
    """The first reason to think that a better fit exists. `forecast` is a size that should have won."""
    problem, fewer = search.problem, "or try fewer components"
    if forecast:
        return (
            f"All the rows suggest that {forecast} components would have a lower BIC, but the pilot led to "
            "no such maximum. Raise estimator.pilot_size."
        )
    if not problem.resident and len(search.rivals) > FINALISTS:
        return (
            f"The pilot could not rank {len(search.rivals)} maxima, and only its best were taken further, "
            f"so a higher one may exist. Raise estimator.pilot_size, {fewer}."
        )
    if not search.supported:
        advice = "Compare other seeds" if problem.resident else "Raise estimator.pilot_size"
        return (
            f"On the {len(problem.pilot):,} rows searched, BIC prefers fewer components. One that gains so "
            f"little could lie in many places, so a higher maximum may exist. {advice}, {fewer}."
        )
    if search.exhausted or agreed == 1 < search.starts:
        return (
            f"Only {agreed} of {search.starts} starts led to this maximum, so a higher one may exist. "
            f"Raise estimator.starts, compare other seeds, {fewer}."
        )
    return None


def _passed_over(search: Search, ours: Floats) -> tuple[float, float] | None:
    """The lead of the highest maximum that was discarded for too few rows, and its smallest component's."""
    space, problem, whole = search.space, search.problem, search.space.whole
    weight, near = counts(problem), []
    for failure in search.failures:
        if failure.reason is Degeneracy.FEW_ROWS and scales(failure.point)[0].min() > SPIKE:
            theirs = log_densities(problem, space.theta(problem, failure.point))
            if not behind(problem, theirs, ours, problem.model.size):  # what the steps below may gain
                near.append((theirs @ weight, failure.point))
    if not near:
        return None
    near.sort(key=lambda pair: -pair[0])
    highest = np.stack([point for _, point in near[:SUSPECTS]])
    for _ in range(SETTLING_STEPS):
        before, highest = highest, whole.step(highest)[0]
    found = []
    for point, last in zip(highest, before, strict=True):
        theirs = log_densities(problem, space.theta(problem, point))
        bounded = scales(point)[0].min() > SPIKE and same(
            problem, whole.expect(point)[2], whole.expect(last)[2]
        )
        if bounded and whole.degeneracy(point) and behind(problem, ours, theirs, WORTH_MENTION):
            found.append((float((theirs - ours) @ weight), float(whole.expect(point)[0].sum(axis=1).min())))
    return max(found, default=None)


def _candidate(
    tried: Search, standings: Sequence[Standing], fit: Fit | None, smaller: Sequence[dict[str, Any]]
) -> dict[str, Any]:
    """One row of the table of sizes, after the `smaller` ones. The chosen size has the `fit`."""
    parameters = int(tried.problem.geometry.free.sum())
    row = {
        "components": tried.size,
        "status": "no_regular_maximum",
        "parameters": parameters,
        "chosen": fit is not None,
    }
    ours = [each for each in standings if each.maximum.problem is tried.problem and not each.degeneracy]
    if not ours:
        return row
    best = min(ours, key=lambda each: each.bic)
    # A two-step estimate is far below the maximum, so it would not compare with the other sizes.
    if fit and (fit.method != "two_step" or not best.tally):
        value, error, tally = fit.log_likelihood, fit.log_likelihood_error, fit.tally
    else:
        assert best.tally
        value, error, tally = best.log_likelihood, best.error or None, best.tally
    floor = max((each.get("log_likelihood", -np.inf) for each in smaller), default=-np.inf)
    if value < floor and not fit:
        if not error:
            return row
        value = floor  # a climb that was stopped early: this size contains the smaller ones
    criterion = tried.problem.bic(value, tally)
    return row | {"status": "ok", "log_likelihood": value, "log_likelihood_error": error, "bic": criterion}


def _reasons(tried: Search, standings: Sequence[Standing]) -> Counter[Degeneracy]:
    reasons = tried.reasons
    for each in standings:
        if each.degeneracy and each.maximum.problem is tried.problem:
            reasons[each.degeneracy] += each.maximum.starts
    return +reasons
