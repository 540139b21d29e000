"""Several mixtures, climbing the full-data likelihood in the same passes until one is clearly best.

Each runner is a run of the driver, which reports its standing after every pass. One that is clearly
behind waits, in case the leader fails. With e its log-likelihood's error, it is clearly behind when
BIC - 2 SURE e is above another's BIC + 2 SURE e.

A size above the pilot's favourite would take many passes to fall behind, as it creeps along a ridge. So its
first pass only forecasts its gain over the favourite (see `forecast`), and it waits if SURE times that gain
would not pay for its parameters.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.tally import Tally
from subfit.estimators.corrected.assessment import assess_round
from subfit.estimators.corrected.corrections import SamplingPlan, score_blocks
from subfit.estimators.corrected.estimator import corrected_from
from subfit.estimators.corrected.rounds import refit
from subfit.estimators.exact import conclude, exact_from, step_sums
from subfit.estimators.fit import Fit
from subfit.estimators.mixture.forecast import forecast
from subfit.estimators.mixture.maxima import SURE, LocalMaximum
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.space import SearchSpace
from subfit.estimators.problem import Problem
from subfit.estimators.reading import totals_of
from subfit.execution.driver import Run, Steps, advance, answered
from subfit.numerics.solver import Curvature, Solution, climb
from subfit.numerics.totals import Totals

SCORING_ROUNDS = 3
"""Each shrinks the error many times over, so a runner that needs more is better served by exact steps."""
LEAST_SAMPLE = 50_000
"""The runners divide the subsample's rows among them, down to this many each."""
CLOSE = 0.05
"""With less error than this in its log-likelihood, a runner has no more to gain from subsamples."""
NEWTON_STEPS = 80
"""Each is a pass. A climb that needs more is creeping along a ridge, with no clear maximum."""


@dataclass(frozen=True)
class Standing:
    """Where a runner is. `error` covers sampling noise, or what an unfinished climb may still gain."""

    maximum: LocalMaximum
    theta: Floats
    log_likelihood: float = 0.0
    error: float = np.inf
    tally: Tally | None = None
    finish: Callable[[], Steps[Fit]] | None = None
    """Carries on alone, to the job's precision."""
    degeneracy: Degeneracy | None = None
    trails: LocalMaximum | None = None
    """A smaller mixture, which this one is forecast not to beat."""

    @property
    def size(self) -> int:
        return self.maximum.size

    @property
    def bic(self) -> float:
        return self.maximum.problem.bic(self.log_likelihood, self.tally) if self.tally else 0.0

    @property
    def on_plateau(self) -> bool:
        """Whether more steps would only creep along a ridge, on which the likelihood no longer changes."""
        return self.scaled_error < CLOSE and self.maximum.weak

    @property
    def scaled_error(self) -> float:
        """On the scale of the BIC's log-likelihood, which is free of the survey weights' unit."""
        return self.error * (self.maximum.problem.rows_per_weight(self.tally) if self.tally else 1.0)


Report = Callable[[Standing], None]


class Race:
    """With `every_size`, the best of each size runs to its maximum or its plateau, even if it cannot win."""

    def __init__(
        self,
        space: SearchSpace,
        maxima: Sequence[LocalMaximum],
        favourite: LocalMaximum | None,
        *,
        every_size: bool,
    ) -> None:
        self.problem, self.every_size = space.problem, every_size
        self.runners: list[Run[None]] = []
        self.favourite = favourite
        self.promising: list[int] = []
        """The sizes that are forecast to beat the favourite."""
        self.standings = [
            Standing(
                maximum, maximum.solution.theta, maximum.solution.totals.value, 0.0, self.problem.resident
            )
            for maximum in maxima
        ]
        two_step = self.problem.settings.method == "two_step"
        if not self.problem.resident and (len(maxima) > 1 or (maxima and maxima[0].weak and not two_step)):
            plan = SamplingPlan.of(self.problem, self.problem.pilot)
            rows = max(self.problem.settings.sample_size // len(maxima), LEAST_SAMPLE)
            for number, maximum in enumerate(maxima):
                self.standings[number] = Standing(maximum, maximum.interior.theta)
                report = partial(self.standings.__setitem__, number)
                steps = _run(space, plan, self.standings[number], rows, report)
                # A forecast expands the likelihood about the favourite, which a weak one does not allow.
                foreseen = favourite and space.plain and not (every_size or favourite.weak)
                if favourite and foreseen and favourite.size < maximum.size:
                    steps = self._after_forecast(space, favourite, number, steps)
                self.runners.append(Run(steps))

    def winner(self) -> Steps[int | None]:
        """Run until the lowest BIC is known, and say whose it is. None if every runner has failed."""
        while active := self._active():
            yield from advance([self.runners[number] for number in active])
        return min(self._contenders(), key=lambda number: self.standings[number].bic, default=None)

    def disqualify(self, number: int, degeneracy: Degeneracy) -> None:
        self.standings[number] = replace(self.standings[number], degeneracy=degeneracy)

    def overlooked(self, winner: Standing) -> int | None:
        """If the favourite's size won, a larger one that was forecast to beat it."""
        return (
            min(self.promising, default=None)
            if self.favourite and winner.size == self.favourite.size
            else None
        )

    def _after_forecast(
        self, space: SearchSpace, smaller: LocalMaximum, number: int, steps: Steps[None]
    ) -> Steps[None]:
        standing = self.standings[number]
        value, gain, tally = yield from forecast(space, smaller, standing.maximum)
        bic, bar = standing.maximum.problem.bic, smaller.problem.bic(value, tally)
        if bic(value + gain, tally) < bar:
            self.promising.append(standing.size)
        elif bic(value + SURE * gain, tally) > bar:
            self.standings[number] = replace(
                standing, log_likelihood=value, error=gain, tally=tally, trails=smaller
            )
        yield from steps

    def _contenders(self, size: int | None = None) -> list[int]:
        sound = [each.maximum for each in self.standings if not each.degeneracy]
        field = {
            n: each
            for n, each in enumerate(self.standings)
            if each.maximum in sound and each.trails not in sound and size in (None, each.size)
        }
        bar = min((each.bic + 2 * SURE * each.scaled_error for each in field.values()), default=0)
        return [n for n, each in field.items() if each.bic - 2 * SURE * each.scaled_error <= bar]

    def _active(self) -> list[int]:
        if self.every_size:
            sizes = sorted({each.size for each in self.standings})
            leaders = self._contenders()
            numbers = [
                n
                for size in sizes
                for n in self._contenders(size)
                if n in leaders or not self.standings[n].on_plateau
            ]
        else:
            numbers = self._contenders()
            enough = np.inf if len(numbers) == 1 else CLOSE
            numbers = [
                n
                for n in numbers
                if not (self.standings[n].finish and self.standings[n].scaled_error < enough)
            ]
        return [number for number in numbers if self.runners and self.runners[number].waiting]


def _run(
    space: SearchSpace, plan: SamplingPlan, standing: Standing, rows: int, report: Report
) -> Steps[None]:
    """Rounds of `corrected` for as long as they are sound and useful, and then exact steps.

    A subsample's information is mostly noise along the ridge of a weak maximum, so that gets no rounds.
    """
    maximum, hint = standing.maximum, None
    problem, solution, blocks = maximum.problem, maximum.solution, range(len(maximum.problem.passes.sizes))
    method = exact_from if problem.settings.method == "exact" else corrected_from
    for draw in range(1, 1 if maximum.weak else SCORING_ROUNDS + 1):
        scored = yield from score_blocks(problem, plan, solution.theta, list(blocks), rows, draw)
        state, assessment = yield from assess_round(
            (yield from refit(problem, plan, (scored,), solution, draw))
        )
        if assessment is None or space.degeneracy(problem, state.solution.theta, on_pilot=False):
            standing, hint = Standing(maximum, scored.anchor, scored.value, np.inf, scored.tally), None
            report(standing)
            break
        problem, solution, hint = state.problem, state.solution, state.solution.curvature
        error, finish = float(np.sqrt(assessment.noise.log_likelihood)), partial(method, state)
        report(
            standing := Standing(maximum, solution.theta, solution.totals.value, error, scored.tally, finish)
        )
        if standing.scaled_error < CLOSE:
            break
    yield from _newton(space, problem, standing, hint, report)


def _newton(
    space: SearchSpace, problem: Problem, start: Standing, hint: Curvature | None, report: Report
) -> Steps[None]:
    """Exact Newton steps, with a report of each one that gains."""
    best, tally, cheap = -np.inf, start.tally, problem.model.cheap_information

    def objective(theta: Floats, information: bool) -> Steps[Totals]:
        nonlocal best, tally
        totals, tally = yield from totals_of(problem.model, "exact", theta, step_sums(problem, information))
        if totals.value > best:
            error, best = totals.value - best, totals.value
            if totals.information is not None:
                inverse = Curvature.of(totals.information, problem.geometry).inverse
                error += float(totals.gradient @ inverse @ totals.gradient) / 2
            degeneracy = space.degeneracy(problem, theta, on_pilot=False)
            report(Standing(start.maximum, theta, totals.value, error, tally, degeneracy=degeneracy))
        return totals

    solution = yield from answered(
        climb(start.theta, problem.geometry, steps=NEWTON_STEPS, hint=None if cheap else hint), objective
    )
    assert tally
    finish = partial(_concluded, problem, solution, tally)
    degeneracy = None if space.regular(problem, solution) else Degeneracy.UNSETTLED
    report(Standing(start.maximum, solution.theta, solution.totals.value, 0.0, tally, finish, degeneracy))


def _concluded(problem: Problem, solution: Solution, tally: Tally) -> Steps[Fit]:
    fit = yield from conclude(problem, solution, tally, [problem.pilot])
    return replace(fit, fallback="weak_maximum" if problem.settings.method == "corrected" else None)
