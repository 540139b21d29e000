"""Cumulative logits, model (2.2): eta_j = logit P(Y <= j).

A row of class y lies between the cuts b = eta_{y-1} and a = eta_y. Its probability is written as
logistic(a) logistic(-b) (1 - exp(b - a)), which has no cancellation in either tail.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.families.base import Terms
from subfit.families.categorical import Ordinal, logistic

PLACEHOLDER_GAP = 1e-30
"""Stands for 1 - exp(b - a) on an impossible row, which then looks as surprising as a row can."""


class Cumulative(Ordinal):
    title = "Cumulative logit model"
    advice = "Keep the intercept, and use shared slopes (model.shared) or another link, such as adjacent."
    can_cross = True
    has_cut_points = True

    @property
    def couplings(self) -> list[tuple[int, int]]:
        return list(pairwise(range(self.predictors)))

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """With s = 1 / (exp(a - b) - 1), the scores are logistic(-a) + s and -logistic(b) - s."""
        eta, y, size = terms.eta, terms.response, len(terms.eta)
        upper, lower, squeeze = terms.scratch[0], terms.scratch[1], terms.scratch[2]
        for i in range(TILE):
            upper[i], lower[i], terms.crossed[i] = np.inf, np.inf, 0
        for j in range(size):
            for i in range(TILE):
                cut, a, minus_b = eta[j, i], upper[i], lower[i]
                upper[i], lower[i] = cut if y[i] == j else a, -cut if y[i] == j + 1 else minus_b
        for j in range(1, size):
            for i in range(TILE):
                terms.crossed[i] = max(terms.crossed[i], 1.0 * (eta[j, i] < eta[j - 1, i]))

        for i in range(TILE):
            a, minus_b = upper[i], lower[i]
            ratio, above, below = exp(-max(a + minus_b, 0.0)), exp(-a), exp(-minus_b)
            gap, inside = max(1 - ratio, PLACEHOLDER_GAP), 1 / ((1 + above) * (1 + below))
            beyond = min(a + SAFE_EXPONENT, 0.0) + min(minus_b + SAFE_EXPONENT, 0.0)
            terms.log_density[i], terms.impossible[i] = log(gap * inside) + beyond, ratio >= 1
            squeeze[i] = (ratio < 1) * ratio / gap
            upper[i], lower[i] = above * (1 + below) * inside, below * (1 + above) * inside

        for j in range(size):
            for i in range(TILE):
                side, s, above, below = (
                    1.0 * (y[i] == j) - 1.0 * (y[i] == j + 1),
                    squeeze[i],
                    upper[i],
                    lower[i],
                )
                missed = above if side > 0 else below
                terms.score[j, i] = side * (missed + s)
                terms.diagonal[j, i] = abs(side) * (missed * (1 - missed) + s * (1 + s))
        for j in range(len(terms.coupling)):
            for i in range(TILE):
                terms.coupling[j, i] = -squeeze[i] * (1 + squeeze[i]) * (y[i] == j + 1)

    def outcomes(self, eta: Floats) -> Floats:
        """Where curves cross, the class between them has a negative value."""
        odds = np.exp(np.minimum(-eta, SAFE_EXPONENT))
        below = 1 / (1 + odds)
        above = odds * below
        gap = -np.expm1(np.minimum(eta[:-1] - eta[1:], SAFE_EXPONENT))
        shares: Floats = np.vstack([below[0], below[1:] * above[:-1] * gap, above[-1]])
        return shares

    def requirements(self) -> list[Floats]:
        """The cut above the class must not fall, nor the cut below it rise."""
        cuts = np.eye(self.regressions)
        return [np.vstack([cuts[y : y + 1], -cuts[max(y - 1, 0) : y]]) for y in range(self.classes)]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        sides = np.eye(self.classes, self.regressions) - np.eye(self.classes, self.regressions, -1)
        return sides[..., None] * (logistic(eta) * logistic(-eta))

    def logits(self, shares: Floats) -> Floats:
        below = np.cumsum(shares)[:-1]
        eta: Floats = np.log(below / (shares.sum() - below))
        return eta

    def sides(self, level: Label | None, after: Label | None) -> tuple[str, str]:
        return ("lower levels", "higher levels") if level is None else (f"{level} or below", f"above {level}")

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return f"log(P({response} <= j) / P({response} > j))"
