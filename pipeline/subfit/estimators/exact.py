"""`exact`: Newton's method on all the rows, to full precision."""

from collections.abc import Sequence
from functools import partial

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.estimators import NoMaximumError
from subfit.estimators.corrected.rounds import Round, next_round
from subfit.estimators.identification import maximize_in_limit, require_distribution, with_true_rank
from subfit.estimators.problem import Fit, Problem
from subfit.inference.covariance import sandwich, sandwich_by_row
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Objective, Solution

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
    problem, solution, _ = maximize_in_limit(
        problem,
        partial(streamed, squares=problem.model.all_squares),
        state.samples,
        start.theta,
        hint=start.curvature if state.sound else None,
    )
    return conclude(problem, solution, state.tally, state.samples)


def in_memory(problem: Problem, start: Floats) -> Fit:
    """The fit when the pilot is all of the data."""
    tally, samples, squares = problem.resident, [problem.pilot], problem.model.all_squares
    assert tally is not None

    def objective(problem: Problem) -> Objective:
        return lambda theta, wanted: problem.totals(samples, theta, wanted * squares)

    problem, solution, _ = maximize_in_limit(problem, objective, samples, start)
    return conclude(problem, solution, tally, samples)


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
    require_distribution(problem, solution.theta, samples)
    inference = problem.infer(solution, _sandwich(problem, solution) if model.all_squares > 1 else None)
    return Fit(
        model,
        solution.theta,
        inference,
        "exact",
        tally,
        totals.value,
        totals.crossed,
        len(problem.pilot),
        witnesses=samples,
    )


def _sandwich(problem: Problem, solution: Solution) -> Floats:
    inverse, squares = solution.curvature.inverse, solution.totals.squares
    assert squares is not None
    if (covariance := sandwich(inverse, squares[1])) is not None:
        return covariance
    work = partial(_by_row, problem.model, solution.theta, inverse)
    return work(problem.pilot.rows) if problem.resident else problem.fold("exact", work)[0]


def _by_row(model: Model, theta: Floats, inverse: Floats, rows: Rows) -> Floats:
    return sandwich_by_row(model, theta, inverse, model.meat_weight(rows), rows)
