"""Whether a round is good enough: its distance from the full-data fit, and the noise in its standard errors.

The distance is the largest, over the coefficients, of sqrt(b' G b / variance), with b a coefficient's bread
and G the covariance of the corrected gradient (see `noise`).
"""

from dataclasses import dataclass
from functools import cached_property, reduce
from statistics import NormalDist

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.estimators.corrected.noise import Noise, Target, correction_noise, displacement
from subfit.estimators.corrected.rounds import Round, refit
from subfit.execution.driver import Steps
from subfit.execution.passes import add
from subfit.inference.covariance import Inference
from subfit.numerics.totals import Sums

STD_ERROR_NOISE = 0.01
"""The relative noise allowed in a standard error: a third of the 3% that it is promised to be within."""
ASSESSMENT_COST = 8.0
"""In gradients of the subsample. Cheaper information is not worth a rough look to avoid."""
HOPELESS = 3.0
"""At this many tolerances by old information, a round cannot be the last, so fresh would be wasted."""


REACH, RISK = 4.0, 0.01
"""At most this chance is left that any coefficient is this many tolerances from the full-data fit."""


def allowance(coefficients: int) -> float:
    """The largest of very many normal errors lies further out, so each of them must be smaller."""
    return max(1.0, -NormalDist().inv_cdf(RISK / 2 / max(coefficients, 1)) / REACH)


@dataclass(frozen=True)
class Assessment:
    """A round's inference, and the noise in it from each block correction."""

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
        """The largest subsampling error with these variances, in standard errors, with `allowance`."""
        shares = variance[self.judged] / self.inference.covariance.diagonal()[self.judged]
        return float(np.sqrt(np.max(shares, initial=0))) * allowance(len(shares))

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


def assess_round(state: Round) -> Steps[tuple[Round, Assessment | None]]:
    """Measure a round, if it is sound. Its information is brought up to date only if it may be the last."""
    problem, solution = state.problem, state.solution
    if not state.sound:
        return state, None
    if solution.totals.information is None:
        rough = (
            None if problem.model.information_cost < ASSESSMENT_COST or _near(state) else _assessment(state)
        )
        if rough and rough.error > HOPELESS * problem.settings.tolerance:
            return state, rough
        state = yield from refit(problem, state.plan, state.corrections, solution, state.draws, final=True)
    return state, _assessment(state) if state.sound else None


def _near(state: Round) -> bool:
    """Whether the anchors are so close that a rough look would only cost time."""
    problem, spread = state.problem, np.sqrt(state.solution.curvature.inverse.diagonal()) + 1e-300
    moved = np.sqrt(np.mean(np.square((state.solution.theta - state.corrections[-1].anchor) / spread)))
    shrink = np.sqrt(problem.model.matrix.width / problem.settings.sample_size)
    return bool(moved * shrink < problem.settings.tolerance)


def _assessment(state: Round) -> Assessment | None:
    """None if the robust errors can only be summed row by row."""
    problem, solution = state.problem, state.solution
    model, meat_weight, meat = problem.model, problem.errors.sums.meat, None
    if meat_weight:
        meat = problem.totals(state.samples, solution.theta, Sums(meat=meat_weight)).meat
        assert meat is not None
        meat = sum((each.gap.meat for each in state.corrections if each.gap.meat is not None), meat)
    if (covariance := problem.errors.covariance(solution.curvature.inverse, meat)) is None:
        return None
    inference = problem.infer(solution, covariance)
    target = Target(model, solution.theta, inference, meat_weight)
    return Assessment(
        state,
        target,
        [correction_noise(problem, state.plan.leverage, each, target) for each in state.corrections],
    )
