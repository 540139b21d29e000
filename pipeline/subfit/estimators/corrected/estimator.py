"""`corrected`: rounds of visits until the fit is within tolerance of the full-data one.

Every doubt has the same way out, which is to finish as `exact` from the best point known.
"""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.estimators.corrected.noise import Noise, Target, assess, displacement
from subfit.estimators.corrected.rounds import Round, next_round, refit
from subfit.estimators.exact import RETRIES, finish, streamed
from subfit.estimators.identification import require_distribution
from subfit.estimators.problem import Fit
from subfit.execution.passes import add
from subfit.inference.covariance import Inference, sandwich

STD_ERROR_NOISE = 0.01
"""Above this relative noise in a standard error, the information is summed over all rows."""
MARGIN = 0.7
"""A revisit aims at this share of the tolerance."""
NEAR = 2.0
"""Within this many standard errors, an anchor is good enough for summing the information."""


@dataclass(frozen=True)
class Verdict:
    """A round's inference, and the noise in it from each visit."""

    state: Round
    target: Target
    noises: list[Noise]

    @property
    def inference(self) -> Inference:
        return self.target.inference

    @cached_property
    def noise(self) -> Noise:
        return reduce(add, self.noises)

    @cached_property
    def covariance(self) -> Floats:
        """Of the working parameters around the full-data estimate."""
        return self.inference.inverse @ self.noise.gradient @ self.inference.inverse

    def variances(self, noise: Noise) -> Floats:
        """Of the reported coefficients, from this noise."""
        return np.asarray(np.einsum("kd,kd->k", self.inference.bread @ noise.gradient, self.inference.bread))

    @property
    def judged(self) -> Mask:
        """Separated coefficients count too: the limiting model's contrasts are made of them."""
        return ~self.inference.aliased & (self.inference.covariance.diagonal() > 0)

    def distance(self, variance: Floats) -> float:
        """The largest subsampling error with these variances, in standard errors."""
        shares = variance[self.judged] / self.inference.covariance.diagonal()[self.judged]
        return float(np.sqrt(np.max(shares, initial=0)))

    @cached_property
    def error(self) -> float:
        return self.distance(self.variances(self.noise))

    @cached_property
    def noisy(self) -> bool:
        """Whether some standard error is too uncertain."""
        error, problem = self.noise.std_error_error, self.state.problem
        if self.error <= problem.settings.tolerance:
            error = np.hypot(error, displacement(problem, self.state.samples, self.target, self.covariance))
        return not error[self.judged].max(initial=0) <= STD_ERROR_NOISE


def corrected(state: Round) -> Fit:
    tolerance, squares = state.problem.settings.tolerance, state.problem.model.all_squares
    retries = RETRIES if state.problem.model.family.concave else 0
    earlier: tuple[Round, Floats] | None = None  # the round before a full revisit, and its variances
    may_revisit_part = True
    while True:
        state, verdict = judge(state) if state.sound else (state, None)
        if verdict is None:
            if state.sound or not retries:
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
            earlier = state, verdict.variances(verdict.noise)
            state = next_round(state, squares=squares if verdict.noisy and verdict.error < NEAR else 0)


def judge(state: Round) -> tuple[Round, Verdict | None]:
    """Measure a sound round. Its information is brought up to date only if it may be the last."""
    problem, solution = state.problem, state.solution
    if solution.totals.squares is None:
        rough = None if _near(state) else _verdict(state)
        if rough and rough.error > 3 * problem.settings.tolerance:
            return state, rough
        state = refit(problem, state.guide, state.visits, solution, state.draws, final=True)
    return state, _verdict(state) if state.sound else None


def _near(state: Round) -> bool:
    """Whether the anchors are so close that a rough look would only cost time."""
    problem, spread = state.problem, np.sqrt(state.solution.curvature.inverse.diagonal()) + 1e-300
    moved = np.sqrt(np.mean(np.square((state.solution.theta - state.visits[-1].anchor) / spread)))
    shrink = np.sqrt(problem.model.matrix.width / problem.settings.sample_size)
    return bool(moved * shrink < problem.settings.tolerance)


def _verdict(state: Round) -> Verdict | None:
    """None if the robust errors can only be summed row by row."""
    problem, solution = state.problem, state.solution
    model, robust = problem.model, None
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
        if (robust := sandwich(solution.curvature.inverse, meat)) is None:
            return None
    inference = problem.infer(solution, robust)
    target = Target(model, solution.theta, inference)
    return Verdict(
        state, target, [assess(problem, state.guide.leverage, each, target) for each in state.visits]
    )


def _worst(state: Round, verdict: Verdict, aim: float) -> list[int]:
    """The visits to repeat: those with most error per block, until the others' is within the aim."""
    variances = [verdict.variances(noise) for noise in verdict.noises]
    order = sorted(
        range(len(variances)), key=lambda n: verdict.distance(variances[n]) ** 2 / len(state.visits[n].blocks)
    )
    left = np.cumsum([variances[number] for number in order], axis=0)
    return [
        number for number, variance in zip(order, left, strict=True) if not verdict.distance(variance) <= aim
    ]


def _certify(state: Round, verdict: Verdict) -> Fit:
    problem, solution, samples = state.problem, state.solution, state.samples
    require_distribution(problem, solution.theta, samples)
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
        verdict.covariance,
        float(error),
        witnesses=samples,
    )
