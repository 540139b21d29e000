"""Cumulative links, model (2.2): eta_j = link(P(Y <= j)).

A row of class y lies between the cuts b = eta_{y-1} and a = eta_y, and has the probability F(a) - F(b).
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.families.base import Terms
from subfit.families.categorical import LinkedOrdinal
from subfit.families.links import HOPELESS, LOGIT, tails

PLACEHOLDER_GAP = 1e-30
"""Stands for the share of a tail that lies between the cuts on an impossible row."""


class Cumulative(LinkedOrdinal):
    advice = "Keep the intercept, and use shared slopes (model.shared) or another link, such as adjacent."
    can_cross = True
    has_cut_points = True

    @property
    def title(self) -> str:
        return f"Cumulative {self.link.name} model"

    @property
    def couplings(self) -> list[tuple[int, int]]:
        return list(pairwise(range(self.predictors)))

    @property
    def settings(self) -> tuple[float, ...]:
        return (self.link.number,)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        eta, y, size = terms.eta, terms.response, len(terms.eta)
        upper, lower = terms.scratch[0], terms.scratch[1]
        for i in range(TILE):
            upper[i], lower[i], terms.crossed[i] = np.inf, -np.inf, 0
        for j in range(size):
            for i in range(TILE):
                cut, a, b = eta[j, i], upper[i], lower[i]
                upper[i], lower[i] = cut if y[i] == j else a, cut if y[i] == j + 1 else b
        for j in range(1, size):
            for i in range(TILE):
                terms.crossed[i] = max(terms.crossed[i], 1.0 * (eta[j, i] < eta[j - 1, i]))
        if settings[0] == LOGIT:
            _between_logits(terms, upper, lower)
        else:
            _between(settings[0], terms, upper, lower)

    def outcomes(self, eta: Floats) -> Floats:
        """Where curves cross, the class between them has a negative value."""
        below, above, _ = self.link.shares(eta)
        between = np.where(below[1:] < above[:-1], below[1:] - below[:-1], above[:-1] - above[1:])
        shares: Floats = np.vstack([below[0], between, above[-1]])
        return shares

    def requirements(self) -> list[Floats]:
        """The cut above the class must not fall, nor the cut below it rise."""
        cuts = np.eye(self.regressions)
        return [np.vstack([cuts[y : y + 1], -cuts[max(y - 1, 0) : y]]) for y in range(self.classes)]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        sides = np.eye(self.classes, self.regressions) - np.eye(self.classes, self.regressions, -1)
        return sides[..., None] * self.link.shares(eta)[2]

    def logits(self, shares: Floats) -> Floats:
        below = np.cumsum(shares)[:-1]
        return self.link.quantile(below, shares.sum() - below)

    def sides(self, level: Label | None, after: Label | None) -> tuple[str, str]:
        return ("lower levels", "higher levels") if level is None else (f"{level} or below", f"above {level}")

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return self.link.written(f"{response} <= j", f"{response} > j")


@compiled
def _between(link: float, terms: Terms, upper: Floats, lower: Floats) -> None:
    """The probability is T(near) (1 - r), with T the smaller tail and r = T(far) / T(near).

    With s = r / (1 - r), let m be 1 + s at the near cut and -s at the far one. A cut's score is then m times
    the slope of log T, and its curvature m times that of log T, plus s (1 + s) times its squared hazard.
    """
    at_a, at_b, y, size = terms.scratch[2:8], terms.scratch[8:14], terms.response, len(terms.eta)
    tails(link, upper, at_a)
    tails(link, lower, at_b)
    for i in range(TILE):
        # Every value is read before the choice, or the loop would not be vectorized.
        a, b = (at_a[0, i], at_a[1, i], at_a[2, i]), (at_b[0, i], at_b[1, i], at_b[2, i])
        a_up, b_up = (at_a[3, i], at_a[4, i], at_a[5, i]), (at_b[3, i], at_b[4, i], at_b[5, i])
        low, inner = (y[i] == 0) | ((y[i] < size) & (a[0] < b_up[0])), (y[i] > 0) & (y[i] < size)
        (log_a, h_a, c_a), (log_b, h_b, c_b) = a if low else a_up, b if low else b_up
        fall = (log_b - log_a if low else log_a - log_b) if inner else -np.inf
        ratio, near = exp(min(fall, 0.0)) * (fall > -SAFE_EXPONENT), log_a if low else log_b
        gap = max(1 - ratio, PLACEHOLDER_GAP)
        s = (ratio < 1) * ratio / gap
        m_a, m_b, both = 1 + s if low else -s, -s if low else 1 + s, s * (1 + s)
        at_a[0, i], at_a[1, i], at_a[2, i] = near + log(gap), abs(m_a) * h_a, m_a * c_a + both * h_a * h_a
        at_b[0, i], at_b[1, i], at_b[2, i] = -both * h_a * h_b, -abs(m_b) * h_b, m_b * c_b + both * h_b * h_b
        at_a[3, i] = (ratio >= 1) | (near < HOPELESS)
    for i in range(TILE):
        terms.log_density[i], terms.impossible[i] = at_a[0, i], at_a[3, i]
    for j in range(size):
        for i in range(TILE):
            is_a, is_b = y[i] == j, y[i] == j + 1
            terms.score[j, i] = is_a * at_a[1, i] + is_b * at_b[1, i]
            terms.diagonal[j, i] = is_a * at_a[2, i] + is_b * at_b[2, i]
    for j in range(len(terms.coupling)):
        for i in range(TILE):
            terms.coupling[j, i] = at_b[0, i] * (y[i] == j + 1)


@compiled
def _between_logits(terms: Terms, upper: Floats, lower: Floats) -> None:
    """The same at a third of the cost, since the probability is logistic(a) logistic(-b) (1 - exp(b - a)).

    With s = 1 / (exp(a - b) - 1), the scores are logistic(-a) + s and -logistic(b) - s.
    """
    y, squeeze = terms.response, terms.scratch[2]
    for i in range(TILE):
        a, minus_b = upper[i], -lower[i]
        ratio, above, below = exp(-max(a + minus_b, 0.0)), exp(-a), exp(-minus_b)
        gap, inside = max(1 - ratio, PLACEHOLDER_GAP), 1 / ((1 + above) * (1 + below))
        beyond = min(a + SAFE_EXPONENT, 0.0) + min(minus_b + SAFE_EXPONENT, 0.0)
        terms.log_density[i], terms.impossible[i] = log(gap * inside) + beyond, ratio >= 1
        squeeze[i] = (ratio < 1) * ratio / gap
        upper[i], lower[i] = above * (1 + below) * inside, below * (1 + above) * inside
    for j in range(len(terms.eta)):
        for i in range(TILE):
            side, s, above, below = 1.0 * (y[i] == j) - 1.0 * (y[i] == j + 1), squeeze[i], upper[i], lower[i]
            missed = above if side > 0 else below
            terms.score[j, i] = side * (missed + s)
            terms.diagonal[j, i] = abs(side) * (missed * (1 - missed) + s * (1 + s))
    for j in range(len(terms.coupling)):
        for i in range(TILE):
            terms.coupling[j, i] = -squeeze[i] * (1 + squeeze[i]) * (y[i] == j + 1)
