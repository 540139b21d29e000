"""`exact`: Newton's method on all the rows, to full precision."""

from collections.abc import Callable, Sequence
from functools import partial

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.estimators import NoMaximumError
from subfit.estimators.corrected.rounds import Round, first_round, until_sound
from subfit.estimators.fit import Fit
from subfit.estimators.identification import maximize_in_limit, require_distribution, with_true_rank
from subfit.estimators.problem import Problem
from subfit.execution.driver import Steps, at_once
from subfit.inference.errors import sandwich_by_row
from subfit.numerics.model import Model
from subfit.numerics.sampling import Sample
from subfit.numerics.solver import Solution
from subfit.numerics.totals import GRADIENT, Sums, Totals


def exact(problem: Problem, start: Solution) -> Steps[Fit]:
    if problem.resident:
        samples = [problem.pilot]
        problem, solution, _ = yield from maximize_in_limit(problem, _in_memory, samples, start.theta)
        assert problem.resident
        return (yield from conclude(problem, solution, problem.resident, samples))
    return (yield from exact_from((yield from first_round(problem, start))))


def exact_from(state: Round) -> Steps[Fit]:
    return (yield from finish((yield from until_sound(state))[0]))


def finish(state: Round) -> Steps[Fit]:
    """From a corrected fit. If the information is costly, its sampled one stands in until the last step."""
    problem, start = state.problem, state.solution
    if not all(each.complete for each in state.corrections):
        problem = yield from with_true_rank(problem)
    hint = start.curvature if state.sound and not problem.model.cheap_information else None
    problem, solution, _ = yield from maximize_in_limit(
        problem, streamed, state.samples, start.theta, hint=hint
    )
    return (yield from conclude(problem, solution, state.tally, state.samples))


def streamed(problem: Problem, theta: Floats, information: bool) -> Steps[Totals]:
    """The objective, as a pass."""
    return problem.streamed(theta, step_sums(problem, information))


def step_sums(problem: Problem, information: bool) -> Sums:
    """For one Newton pass. Any step may be the last, so the meat is summed with the information."""
    return problem.errors.sums if information or problem.model.cheap_information else GRADIENT


def _in_memory(problem: Problem, theta: Floats, information: bool) -> Steps[Totals]:
    return at_once(problem.totals([problem.pilot], theta, problem.errors.sums if information else GRADIENT))


def conclude(problem: Problem, solution: Solution, tally: Tally, samples: Sequence[Sample]) -> Steps[Fit]:
    model, theta, totals = problem.model, solution.theta, solution.totals
    if not solution.converged or not (
        model.family.concave or model.family.open_limits or solution.curvature.regular
    ):
        raise NoMaximumError(
            f"The likelihood has no valid maximum that could be found. {model.family.advice}"
        )
    require_distribution(problem, solution.theta, samples)
    if (covariance := problem.errors.covariance(solution.curvature.inverse, totals.meat)) is None:
        covariance = yield from summed_by_row(problem, theta, solution.curvature.inverse)
    inference = problem.infer(solution, covariance)
    return Fit(problem, theta, inference, "exact", tally, totals.value, totals.crossed, witnesses=samples)


def summed_by_row(problem: Problem, theta: Floats, inverse: Floats) -> Steps[Floats]:
    """The sandwich of all the rows, when its quick form has too few digits."""
    assert problem.errors.sums.meat
    work = partial(_by_row, problem.model, theta, inverse, problem.errors.sums.meat)
    return work(problem.pilot.rows) if problem.resident else (yield from problem.read("exact", work))[0]


def _by_row(
    model: Model, theta: Floats, inverse: Floats, weight: Callable[[Rows], Floats], rows: Rows
) -> Floats:
    return sandwich_by_row(model, theta, inverse, weight(rows), rows)
