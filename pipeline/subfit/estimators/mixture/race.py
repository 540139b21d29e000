"""Several mixtures, climbing the full-data likelihood in the same passes until one is clearly best.

Each runner is a generator. It yields its standing with the summary that it wants from the next
pass, and is sent that summary. A runner that is clearly behind waits, in case the leader fails. With
e its log-likelihood's error, it is clearly behind when BIC - 2 SURE e is above another's BIC + 2 SURE e.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.design.encoding.tally import Tally
from subfit.estimators.corrected.estimator import corrected, judge
from subfit.estimators.corrected.rounds import Round, refit
from subfit.estimators.corrected.visits import Guide, record, scorer
from subfit.estimators.exact import conclude, exact
from subfit.estimators.mixture.maxima import SURE, LocalMaximum
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.space import SearchSpace
from subfit.estimators.problem import Fit, Problem, bic, rows_per_weight
from subfit.numerics.model import Totals
from subfit.numerics.solver import Curvature, Solution, maximize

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
    wants: Callable[[Rows], Any] | None = None
    finish: Callable[[], Fit] | None = None
    """Carries on alone, to the job's precision."""
    degeneracy: Degeneracy | None = None

    @property
    def size(self) -> int:
        return self.maximum.problem.model.family.regressions

    @property
    def bic(self) -> float:
        problem, parameters = self.maximum.problem, int(self.maximum.problem.geometry.free.sum())
        return bic(problem.model, self.log_likelihood, parameters, self.tally) if self.tally else 0.0

    @property
    def on_plateau(self) -> bool:
        """Whether more steps would only creep along a ridge, on which the likelihood no longer changes."""
        return self.scaled_error < CLOSE and self.maximum.weak

    @property
    def scaled_error(self) -> float:
        """On the scale of the BIC's log-likelihood, which is free of the survey weights' unit."""
        return self.error * (rows_per_weight(self.maximum.problem.model, self.tally) if self.tally else 1.0)


Runner = Generator[Standing, tuple[Any, Tally], None]


class Race:
    """With `every_size`, the best of each size runs to its maximum or its plateau, even if it cannot win."""

    def __init__(self, space: SearchSpace, maxima: Sequence[LocalMaximum], *, every_size: bool) -> None:
        self.problem, self.every_size = space.problem, every_size
        self.runners: list[Runner] = []
        self.standings = [
            Standing(
                maximum, maximum.solution.theta, maximum.solution.totals.value, 0.0, self.problem.resident
            )
            for maximum in maxima
        ]
        two_step = self.problem.settings.method == "two_step"
        if not self.problem.resident and (len(maxima) > 1 or (maxima and maxima[0].weak and not two_step)):
            guide = Guide.of(self.problem, self.problem.pilot)
            rows = max(self.problem.settings.sample_size // len(maxima), LEAST_SAMPLE)
            self.runners = [_run(space, guide, maximum, rows) for maximum in maxima]
            self.standings = [next(runner) for runner in self.runners]

    def winner(self) -> int | None:
        """Run until the lowest BIC is known, and say whose it is. None if every runner has failed."""
        while active := self._active():
            wanted = partial(_each, [self.standings[number].wants for number in active])
            summaries, tally = self.problem.fold("comparing", wanted)
            for number, summary in zip(active, summaries, strict=True):
                self.standings[number] = self.runners[number].send((summary, tally))
        return min(self._contenders(), key=lambda number: self.standings[number].bic, default=None)

    def disqualify(self, number: int, degeneracy: Degeneracy) -> None:
        self.standings[number] = replace(self.standings[number], degeneracy=degeneracy)

    def _contenders(self, size: int | None = None) -> list[int]:
        field = {
            n: each
            for n, each in enumerate(self.standings)
            if not each.degeneracy and size in (None, each.size)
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
        return [number for number in numbers if self.standings[number].wants]


def _run(space: SearchSpace, guide: Guide, maximum: LocalMaximum, rows: int) -> Runner:
    """Rounds of `corrected` for as long as they are sound and useful, and then exact steps.

    A subsample's information is mostly noise along the ridge of a weak maximum, so that gets no rounds.
    """
    problem, solution, blocks = (
        maximum.problem,
        maximum.solution,
        list(range(len(maximum.problem.passes.sizes))),
    )
    standing, hint = Standing(maximum, solution.theta), None
    method: Callable[[Round], Fit] = exact if problem.settings.method == "exact" else corrected
    for draw in range(1, 1 if maximum.weak else SCORING_ROUNDS + 1):
        anchor = solution.theta
        summary, tally = yield replace(standing, wants=scorer(problem, guide, anchor, blocks, rows, draw))
        state = refit(problem, guide, (record(problem, anchor, blocks, summary, tally),), solution, draw)
        state, verdict = judge(state) if state.sound else (state, None)
        if verdict is None or space.degeneracy(problem, state.solution.theta, on_pilot=False):
            standing, hint = Standing(maximum, anchor, summary[0].value, np.inf, tally), None
            break
        problem, solution, hint = state.problem, state.solution, state.solution.curvature
        error = float(np.sqrt(verdict.noise.log_likelihood))
        standing = Standing(
            maximum, solution.theta, solution.totals.value, error, tally, finish=partial(method, state)
        )
        if standing.scaled_error < CLOSE:
            break
    yield from _newton(space, problem, standing, hint)


class _Unseen(Exception):
    """The solver has asked for totals that no pass has summed yet."""


def _newton(space: SearchSpace, problem: Problem, standing: Standing, hint: Curvature | None) -> Runner:
    """Exact Newton steps. The solver cannot pause for a pass, so it is replayed on the totals so far."""
    model, start = problem.model, standing.theta
    seen: list[Totals] = []

    def replay() -> Solution:
        answers = iter(seen)

        def objective(theta: Floats, information: bool) -> Totals:
            if (totals := next(answers, None)) is None:
                raise _Unseen(theta, information)
            return totals

        return maximize(objective, start, problem.geometry, steps=NEWTON_STEPS, hint=hint)

    best = -np.inf
    while True:
        try:
            solution = replay()
            break
        except _Unseen as request:
            theta, information = request.args
        totals, tally = yield replace(
            standing, wants=partial(model.totals, theta, information * model.all_squares)
        )
        seen.append(totals)
        if totals.value > best:
            degeneracy = space.degeneracy(problem, theta, on_pilot=False)
            error = totals.value - best
            if totals.squares is not None:
                inverse = Curvature.of(totals.squares[0], problem.geometry).inverse
                error += float(totals.gradient @ inverse @ totals.gradient) / 2
            standing = Standing(standing.maximum, theta, totals.value, error, tally, degeneracy=degeneracy)
            best = totals.value
    settled = solution.converged and solution.curvature.regular
    yield Standing(
        standing.maximum,
        solution.theta,
        solution.totals.value,
        0.0,
        tally,
        finish=partial(conclude, problem, solution, tally, [problem.pilot]),
        degeneracy=None if settled else Degeneracy.UNSETTLED,
    )


def _each(summarizers: Sequence[Any], rows: Rows) -> tuple[Any, ...]:
    return tuple(summarize(rows) for summarize in summarizers)
