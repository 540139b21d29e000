"""Local maxima on the pilot, and what the pilot can say about their order on all the rows.

Two fits are compared row by row. With g_i the gap between their log densities, c_i the row's count
and pi_i its inclusion probability, the gap in log-likelihood and its sampling variance are

    sum_i c_i g_i  and  sum_i (1 - pi_i) c_i^2 g_i^2,

so there is no noise when the pilot is all of the data. The counts are the pilot's weights, scaled to
sum to Kish's effective number of rows, which frees every threshold of the weights' unit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from subfit.arrays import Floats
from subfit.estimators.identification import finite_part
from subfit.estimators.mixture.em import SAME
from subfit.estimators.mixture.proportions import average_proportions
from subfit.estimators.pilot import RIDGE
from subfit.estimators.problem import Problem
from subfit.numerics.objectives import damped
from subfit.numerics.solver import Solution, maximize

SURE = 3.0
"""A gap of this many standard errors settles which of two maxima is higher."""
WEAK_LOG, WEAK_SHARE = 0.35, 0.01
"""A likelihood is far from quadratic when standard errors pass both: one for a log sigma or logit,
and one for a proportion. A small but distinct component passes only the first."""


@dataclass(frozen=True, eq=False)
class LocalMaximum:
    """A regular maximum on the pilot, and how many starts led to it."""

    problem: Problem
    solution: Solution
    log_density: Floats
    starts: int
    limiting: bool = False
    """Whether some coefficients are infinite on the pilot."""

    @property
    def size(self) -> int:
        return self.problem.model.family.regressions

    @cached_property
    def value(self) -> float:
        return float(self.log_density @ counts(self.problem))

    @property
    def bic(self) -> float:
        """As if the pilot were all of the data."""
        if tally := self.problem.resident:  # frequency weights then count in full
            return self.problem.bic(self.solution.totals.value, tally)
        return float(self.problem.geometry.free.sum() * np.log(counts(self.problem).sum()) - 2 * self.value)

    @cached_property
    def weak(self) -> bool:
        """Whether the components overlap too much for a sample of the pilot's size to pin them down."""
        problem, slopes = self.problem, self.problem.model.slopes
        covariance = self.solution.curvature.inverse * (problem.pilot.weight.sum() / counts(problem).sum())
        shares, gradient = np.hsplit(
            average_proportions(problem.model, self.solution.theta, problem.pilot), [1]
        )
        logits = gradient / shares - (gradient / shares)[shares.argmax()]
        of_shares, of_logits = (((each @ covariance) * each).sum(axis=1) for each in (gradient, logits))
        of_logs = np.append(covariance.diagonal()[slopes:], of_logits)
        return self.limiting or bool(of_logs.max() > WEAK_LOG**2 and of_shares.max() > WEAK_SHARE**2)

    @cached_property
    def interior(self) -> Solution:
        """A start for more rows, which may have a finite maximum, and could not draw back from a limit."""
        problem, solution, geometry = self.problem, self.solution, self.problem.geometry
        if problem.resident or not self.limiting:
            return solution
        centre, rows = finite_part(solution.theta, solution.curvature.flat, geometry), RIDGE * problem.rows
        objective = damped(problem.likelihood([problem.pilot]), centre, geometry, rows / len(problem.pilot))
        return maximize(objective, solution.theta, geometry, tolerance=1.0)

    def above(self, other: "LocalMaximum") -> bool:
        """Whether this is another maximum, and higher on the pilot."""
        return self.value > other.value and not same(self.problem, self.log_density, other.log_density)

    def rules_out(self, theta: Floats) -> bool:
        """Whether theta is further from this maximum than the pilot's noise can explain."""
        problem = self.problem
        return behind(problem, log_densities(problem, theta), self.log_density, problem.model.size + SURE**2)


def counts(problem: Problem) -> Floats:
    weight = problem.pilot.weight
    return weight * float(weight.sum() / (weight @ weight))


def log_densities(problem: Problem, theta: Floats) -> Floats:
    sweep = problem.model.sweep(theta, problem.model.layout(None))
    wanted = [sweep.layout.places.log_density]
    return np.hstack(problem.over([problem.pilot], lambda tile: [sweep.per_row(tile.rows, wanted)[0]]))


def same(problem: Problem, ours: Floats, theirs: Floats) -> bool:
    """Whether two fits' log densities agree to well within the pilot's noise."""
    return bool(np.square(ours - theirs) @ counts(problem) < SAME)


def behind(problem: Problem, ours: Floats, theirs: Floats, slack: float = 0.0) -> bool:
    """Whether our log densities sum to less than theirs, beyond the pilot's noise and some slack."""
    gaps = (theirs - ours) * counts(problem)
    return bool(gaps.sum() - slack > SURE * np.sqrt(np.square(gaps) @ (1 - problem.pilot.probability)))
