"""`exact`: Newton's method on all the rows, to full precision."""

from collections.abc import Sequence
from functools import partial

from subfit.arrays import Floats
from subfit.design.encoding.tally import Tally
from subfit.estimators import NoMaximumError
from subfit.estimators.corrected.rounds import Round, next_round
from subfit.estimators.problem import Fit, Problem, require_valid
from subfit.estimators.rank import with_true_rank
from subfit.inference.covariance import infer
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Objective, Solution, maximize

RETRIES = 3
"""Rounds spent on finding a sound start, since each is far cheaper than the steps that it saves."""


def exact(state: Round) -> Fit:
    """Finish from a corrected fit, whose sampled information stands in until the last step."""
    for _ in range(RETRIES if state.problem.model.family.concave else 0):
        if state.sound:
            break
        state = next_round(state)
    return finish(state)


def finish(state: Round) -> Fit:
    problem, start = state.problem, state.solution
    if not all(each.complete for each in state.visits):
        problem = with_true_rank(problem)
    objective = streamed(problem, problem.model.all_squares)
    solution = maximize(
        objective,
        start.theta,
        problem.geometry,
        hint=start.curvature if state.sound else None,
        refuge=problem.refuge,
    )
    return conclude(problem, solution, state.tally, state.samples)


def in_memory(problem: Problem, start: Floats) -> Fit:
    """The fit when the pilot is all of the data."""
    assert problem.resident is not None
    squares = problem.model.all_squares
    solution = maximize(
        lambda theta, wanted: problem.totals([problem.pilot], theta, wanted * squares),
        start,
        problem.geometry,
    )
    return conclude(problem, solution, problem.resident, [problem.pilot])


def streamed(problem: Problem, squares: int = 1) -> Objective:
    """The log-likelihood of all the data. Each call is a pass."""
    return lambda theta, wanted: problem.fold(
        "exact", partial(problem.model.totals, theta, wanted * squares)
    )[0]


def conclude(problem: Problem, solution: Solution, tally: Tally, samples: Sequence[Sample]) -> Fit:
    model, totals = problem.model, solution.totals
    if not solution.converged or not (model.family.concave or solution.curvature.regular):
        raise NoMaximumError(
            f"The likelihood has no valid maximum that could be found. {model.family.advice}"
        )
    assert totals.squares is not None
    meat = totals.squares[1] if model.all_squares > 1 else None
    inference = infer(model, problem.geometry, solution.theta, solution.curvature, meat)
    require_valid(model, solution.theta, inference, samples)
    return Fit(
        model, solution.theta, inference, "exact", tally, totals.value, totals.crossed, len(problem.pilot)
    )
