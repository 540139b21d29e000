"""`corrected`: rounds of visits until the fit is within tolerance of the full-data one.

Every doubt has the same way out, which is to finish as `exact` from the best point known.
"""

from dataclasses import dataclass
from functools import reduce

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.corrected.noise import Noise, assess
from subfit.estimators.corrected.rounds import Round, next_round, refit
from subfit.estimators.exact import RETRIES, finish, streamed
from subfit.estimators.problem import Fit, require_valid
from subfit.execution.passes import add
from subfit.inference.covariance import Inference, infer

STD_ERROR_NOISE = 0.01
"""Above this relative noise in a standard error, the information is summed over all rows."""
MARGIN = 0.7
"""A revisit aims at this share of the tolerance."""
NEAR = 2.0
"""Within this many standard errors, an anchor is good enough for summing the information."""


@dataclass(frozen=True)
class Verdict:
    """A round's inference, and the noise in it from each visit."""

    inference: Inference
    noises: list[Noise]

    @property
    def noise(self) -> Noise:
        return reduce(add, self.noises)

    def distance(self, variance: Floats) -> float:
        """The largest subsampling error with these variances, in standard errors."""
        total = self.inference.covariance.diagonal()
        known = self.inference.ok & (total > 0)
        return float(np.sqrt(np.max(variance[known] / total[known], initial=0)))

    @property
    def error(self) -> float:
        return self.distance(self.noise.estimate.diagonal())

    @property
    def noisy(self) -> bool:
        return not self.noise.std_error[self.inference.ok].max(initial=0) <= STD_ERROR_NOISE**2


def corrected(state: Round) -> Fit:
    tolerance, squares = state.problem.settings.tolerance, state.problem.model.all_squares
    retries = RETRIES if state.problem.model.family.concave else 0
    earlier: tuple[Round, Floats] | None = None  # the round before a full revisit, and its variances
    may_revisit_part = True
    while True:
        state, verdict = judge(state) if state.sound else (state, None)
        if verdict is None:
            if not retries:
                return finish(state)
            state, retries, earlier = next_round(state), retries - 1, None
            continue
        if verdict.error <= tolerance and not verdict.noisy:
            return _certify(state, verdict)
        # Both errors are measured by today's standard errors, which a bad fit could have inflated.
        stalled = earlier and not verdict.error <= max(verdict.distance(earlier[1]) / 2, tolerance)
        if stalled or (verdict.error <= tolerance and state.second_order):
            return finish(earlier[0] if earlier and stalled else state)
        if may_revisit_part and not verdict.noisy:
            state, may_revisit_part = next_round(state, _worst(state, verdict, MARGIN * tolerance)), False
        else:
            earlier = state, verdict.noise.estimate.diagonal()
            state = next_round(state, squares=squares if verdict.noisy and verdict.error < NEAR else 0)


def judge(state: Round) -> tuple[Round, Verdict | None]:
    """Measure a sound round. Its information is brought up to date only if it may be the last."""
    problem, solution = state.problem, state.solution
    if solution.totals.squares is None:
        if not _near(state) and (rough := _verdict(state)).error > 3 * problem.settings.tolerance:
            return state, rough
        state = refit(problem, state.guide, state.visits, solution, state.draws, final=True)
    return state, _verdict(state) if state.sound else None


def _near(state: Round) -> bool:
    """Whether the anchors are so close that a rough look would only cost time."""
    problem, spread = state.problem, np.sqrt(state.solution.curvature.inverse.diagonal()) + 1e-300
    moved = np.sqrt(np.mean(np.square((state.solution.theta - state.visits[-1].anchor) / spread)))
    shrink = np.sqrt(problem.model.matrix.width / problem.settings.sample_size)
    return bool(moved * shrink < problem.settings.tolerance)


def _verdict(state: Round) -> Verdict:
    problem, solution = state.problem, state.solution
    model, meat = problem.model, None
    if model.all_squares > 1:
        meat = problem.over(
            state.samples,
            lambda tile: model.outer(
                model.derivatives(solution.theta, tile.rows).score,
                model.meat_weight(tile.rows) / tile.probability,
                tile.rows,
            ),
        )
        meat = sum((each.gap.squares[1] for each in state.visits if each.gap.squares is not None), meat)
    inference = infer(model, problem.geometry, solution.theta, solution.curvature, meat)
    leverage = state.guide.leverage
    return Verdict(
        inference, [assess(problem, leverage, each, solution.theta, inference) for each in state.visits]
    )


def _worst(state: Round, verdict: Verdict, aim: float) -> list[int]:
    """The visits to repeat: those with most error per block, until the others' is within the aim."""
    variances = [noise.estimate.diagonal() for noise in verdict.noises]
    order = sorted(
        range(len(variances)), key=lambda n: verdict.distance(variances[n]) ** 2 / len(state.visits[n].blocks)
    )
    left = np.cumsum([variances[number] for number in order], axis=0)
    return [
        number for number, variance in zip(order, left, strict=True) if not verdict.distance(variance) <= aim
    ]


def _certify(state: Round, verdict: Verdict) -> Fit:
    problem, solution, samples = state.problem, state.solution, state.samples
    require_valid(problem.model, solution.theta, verdict.inference, samples)
    totals, error = solution.totals, np.sqrt(verdict.noise.log_likelihood)
    if totals.crossed or any(each.gap.crossed for each in state.visits):
        # Crossing curves must be counted at the estimate itself, where no row may be impossible.
        totals, error = streamed(problem)(solution.theta, False), 0.0
        if totals.impossible:
            return finish(state)
    return Fit(
        problem.model,
        solution.theta,
        verdict.inference,
        "corrected",
        state.tally,
        totals.value,
        totals.crossed,
        len(problem.pilot),
        samples,
        verdict.noise.estimate,
        float(error),
    )
