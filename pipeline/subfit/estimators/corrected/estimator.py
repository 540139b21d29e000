"""`corrected`: rounds of scoring until the fit is within tolerance of the full-data one.

Every doubt has the same way out, which is to finish as `exact` from the best point known.
"""

from dataclasses import replace

import numpy as np

from subfit.arrays import Floats
from subfit.estimators import Fallback
from subfit.estimators.corrected.assessment import Assessment, assess_round
from subfit.estimators.corrected.rounds import RETRIES, Round, first_round, next_round, until_sound
from subfit.estimators.exact import exact, finish
from subfit.estimators.fit import Fit
from subfit.estimators.identification import require_distribution, settle_separation
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps
from subfit.numerics.solver import Solution
from subfit.numerics.totals import GRADIENT

MARGIN = 0.7
"""A revisit aims at this share of the tolerance, since the error that it will leave is only forecast."""
NEAR = 2.0
"""Within this many standard errors, an anchor is good enough for summing the information."""


def corrected(problem: Problem, start: Solution) -> Steps[Fit]:
    if problem.resident:
        return replace((yield from exact(problem, start)), fallback="small_data")
    return (yield from corrected_from((yield from first_round(problem, start))))


def corrected_from(state: Round) -> Steps[Fit]:
    tolerance, sums, retries = state.problem.settings.tolerance, state.problem.errors.sums, RETRIES
    earlier: tuple[Round, Floats] | None = None  # the round before a full revisit, and its variances
    may_revisit_part = True
    while True:
        state, assessment = yield from assess_round(state)
        if assessment is None:
            if state.sound:
                return (yield from _fall_back(state, "std_errors"))
            (state, retries), earlier = (yield from until_sound(state, retries)), None
            if not state.sound:
                return (yield from _fall_back(state, "no_maximum"))
        elif assessment.error <= tolerance and not assessment.noisy:
            return (yield from _certify(state, assessment))
        # Both errors are measured by today's standard errors, which a bad fit could have inflated.
        elif earlier and not assessment.error <= max(assessment.distance(earlier[1]) / 2, tolerance):
            return (yield from _fall_back(earlier[0], "stalled"))
        elif assessment.error <= tolerance and state.second_order and earlier:
            return (yield from _fall_back(state, "std_errors"))
        elif may_revisit_part and not assessment.noisy:
            worst, may_revisit_part = _worst(state, assessment, MARGIN * tolerance), False
            state = yield from next_round(state, worst, state.problem.first_sums)
        else:
            earlier = state, assessment.variances(assessment.noise)
            second_order = state.second_order or (assessment.noisy and assessment.error < NEAR)
            state = yield from next_round(state, sums=sums if second_order else GRADIENT)


def _fall_back(state: Round, reason: Fallback) -> Steps[Fit]:
    """A correction's noise can hide a separation, along which Newton's method would drift for 20 passes."""
    problem, _ = yield from settle_separation(state.problem, state.samples, state.solution.theta)
    if problem.model is not state.problem.model:
        state = replace(state, problem=problem, sound=False)
    return replace((yield from finish(state)), fallback=reason)


def _worst(state: Round, assessment: Assessment, aim: float) -> list[int]:
    """The corrections to repeat: those with most error per block, until the others' is within the aim."""
    variances = [assessment.variances(noise) for noise in assessment.noises]
    order = sorted(
        range(len(variances)),
        key=lambda n: assessment.distance(variances[n]) ** 2 / len(state.corrections[n].blocks),
    )
    left = np.cumsum([variances[number] for number in order], axis=0)
    return [
        number
        for number, variance in zip(order, left, strict=True)
        if not assessment.distance(variance) <= aim
    ]


def _certify(state: Round, assessment: Assessment) -> Steps[Fit]:
    problem, solution, samples = state.problem, state.solution, state.samples
    require_distribution(problem, solution.theta, samples)
    totals, error = solution.totals, np.sqrt(assessment.noise.log_likelihood)
    if totals.crossed or any(each.gap.crossed for each in state.corrections):
        # Crossing curves must be counted at the estimate itself, where no row may be impossible.
        totals, error = (yield from problem.streamed(solution.theta)), 0.0
        if totals.impossible:
            return (yield from _fall_back(state, "impossible_rows"))
    return Fit(
        problem,
        solution.theta,
        assessment.inference,
        "corrected",
        state.tally,
        totals.value,
        totals.crossed,
        samples,
        assessment.covariance,
        float(error),
        witnesses=samples,
    )
