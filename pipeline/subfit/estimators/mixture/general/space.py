"""Between a general mixture and the plain ones that propose its starts.

A plain point (see `em`) describes the response on the scale of x'b, with constant proportions, and with any
shared slope at its least-squares value. The two kinds meet in the rows' posterior memberships: from either's,
an M step gives the other.
"""

from dataclasses import dataclass, replace
from itertools import combinations, combinations_with_replacement
from typing import ClassVar

import numpy as np

from subfit.arrays import Floats, Mask
from subfit.design.encoding.rows import Rows
from subfit.estimators.mixture.em import RIDGE, TINY, WorkingSample
from subfit.estimators.mixture.regularity import Degeneracy
from subfit.estimators.mixture.space import TWINS, SearchSpace, family_of
from subfit.estimators.problem import Problem
from subfit.numerics.linear import solve_on
from subfit.numerics.solver import Curvature, Solution

SCORING_STEPS = 4
"""Of an M step. Each moves a logit by about 1, so the memberships of a hard partition stay finite."""
DAMPING = 1e-3
"""Rows' worth of information with which a step holds a coefficient that its rows say nothing of."""
LEAST_ROWS = 0.5
"""That a component of counts must hold. Their likelihood is bounded, so even one row is no spike."""


def space_of(problem: Problem) -> SearchSpace:
    model = problem.model
    general = model.family.open_limits or any(column.shared for column in model.matrix.design.columns)
    return (GeneralSpace if general else SearchSpace).of(problem)


def without_information(curvature: Curvature) -> Mask:
    """The parameters whose variance is mostly in the flat directions."""
    return np.asarray(np.square(curvature.flat).sum(axis=1) > curvature.inverse.diagonal())


@dataclass(frozen=True)
class GeneralSpace(SearchSpace):
    plain: ClassVar[bool] = False

    def rows(self, sample: WorkingSample) -> Rows:
        """With their own responses, and weights that average 1."""
        return replace(sample.rows, response=self.problem.pilot.rows.response[sample.index])

    def fitted(self, problem: Problem, sample: WorkingSample, member: Floats) -> Floats:
        """The M step, by Fisher's scoring: about the best theta for these memberships, (K, n)."""
        model, rows = problem.model, self.rows(sample)
        family, weight = family_of(model, rows), (member + RIDGE) * rows.weight
        size, logits = family.components, range(family.predictors)[family.logits]
        theta = np.zeros(model.size + 1)
        theta[model.index[:size]] = self.line / family.unit
        theta, damping = theta[:-1], np.diag(DAMPING * problem.geometry.scale**2)
        # As in a generalized linear model, the first step is from the responses themselves.
        linked = np.tile(family.linked(rows.response) / family.unit, (size, 1))
        for step in range(SCORING_STEPS):
            eta = model.linear_predictor(theta, rows)
            at, score = eta[:size] if step else linked, np.zeros_like(eta)
            own, curvature = family.fitting_terms(at, rows.response)
            prior = family.priors(eta[family.logits])[family.compared]
            score[:size] = weight * (own + curvature * (at - eta[:size]))
            score[family.logits] = rows.weight * (member[family.compared] - prior)
            entries = {(k, k): each for k, each in enumerate(weight * curvature)} | {
                (logits[a], logits[b]): rows.weight * prior[a] * ((a == b) - prior[b])
                for a, b in combinations_with_replacement(range(size - 1), 2)
            }
            information = model.square(entries, rows)
            information += damping + np.diag(RIDGE * information.diagonal())
            theta = theta + solve_on(information, problem.geometry.free, model.gradient(score, rows))
        if family.has_sigma:
            squares = np.square(linked - model.linear_predictor(theta, rows)[:size]) * weight
            theta[model.index[size : 2 * size, 0]] = (
                np.log(squares.sum(axis=1) / weight.sum(axis=1) + TINY) / 2
            )
        return theta

    def theta(self, problem: Problem, point: Floats) -> Floats:
        return self.fitted(problem, self.whole, self.whole.expect(point)[0])

    def point(self, problem: Problem, theta: Floats) -> Floats:
        return self.whole.fit(self._memberships(problem, self.whole, theta)[1])

    def regular(self, problem: Problem, solution: Solution) -> bool:
        """Coefficients may be infinite, but a sigma or a constant proportion may not."""
        lost, model = without_information(solution.curvature), problem.model
        return solution.converged and not lost[model.slopes if model.family.open_limits else 0 :].any()

    def degeneracy(self, problem: Problem, theta: Floats, *, on_pilot: bool) -> Degeneracy | None:
        return self.fault(problem, self.whole, theta, 1 if on_pilot else problem.rows / len(problem.pilot))

    def fault(
        self, problem: Problem, sample: WorkingSample, theta: Floats, expansion: float = 1
    ) -> Degeneracy | None:
        """Why theta is no fit of this sample, or of data with `expansion` times its rows."""
        family, (eta, member) = family_of(problem.model), self._memberships(problem, sample, theta)
        own, held, sigma = family.own(eta), expansion * member.sum(axis=1), np.ones(family.components)
        if family.has_sigma:
            sigma = family.natural(theta[problem.model.slopes :])[0][: family.components] / family.unit
            if expansion == 1:
                reason = self.regularity.by_rows(sigma, member, sample.rows.weight, sample.response)
            else:
                shares = family.priors(eta[family.logits]).mean(axis=1)
                reason = self.regularity.by_size(sigma, np.maximum(held, shares * expansion * len(sample)))
        else:
            reason = Degeneracy.FEW_ROWS if held.min() < LEAST_ROWS else None
        twins = any(
            max(np.abs(own[0, a] - own[0, b]).max(), abs(sigma[a] - sigma[b])) < TWINS * sigma[a]
            for a, b in combinations(range(len(sigma)), 2)
        )
        return reason or (Degeneracy.UNSETTLED if twins else None)

    def _memberships(self, problem: Problem, sample: WorkingSample, theta: Floats) -> tuple[Floats, Floats]:
        """eta, and the posteriors."""
        rows = self.rows(sample)
        eta = problem.model.linear_predictor(theta, rows)
        return eta, family_of(problem.model, rows).posteriors(eta, rows.response)
