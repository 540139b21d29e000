"""Cumulative logits, model (2.2): eta_j = logit P(Y <= j).

A row of class y lies between the cuts b = eta_{y-1} and a = eta_y. Its probability is written as
logistic(a) logistic(-b) (1 - exp(b - a)), which has no cancellation in either tail.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from subfit.arrays import Floats, Ints, Label, Mask
from subfit.families.base import SAFE_EXPONENT, Derivatives
from subfit.families.categorical import Ordinal, logistic

PLACEHOLDER_GAP = 1e-30
"""Stands for 1 - exp(b - a) on an impossible row, which then looks as surprising as a row can."""


class Cumulative(Ordinal):
    title = "Cumulative logit model"
    advice = "Keep the intercept, and use shared slopes (model.shared) or another link, such as adjacent."
    can_cross = True
    has_cut_points = True

    def derivatives(self, eta: Floats, response: Ints) -> Derivatives:
        rows = len(response)
        cuts = _with_ends(eta)
        below = response * rows + np.arange(rows)
        margins = np.stack([cuts.take(below + rows), -cuts.take(below)])  # a and -b

        ratio = np.exp(-np.clip(margins.sum(axis=0), 0, SAFE_EXPONENT))
        impossible = ratio >= 1
        gap = np.maximum(1 - ratio, PLACEHOLDER_GAP)
        ratio[impossible] = 0
        squeeze = ratio / gap

        bounded = np.clip(margins, -SAFE_EXPONENT, SAFE_EXPONENT)
        against = np.exp(-bounded)
        inverse = 1 / (1 + against)
        beyond = np.minimum(margins + SAFE_EXPONENT, 0).sum(axis=0)
        log_density = np.log(gap * inverse[0] * inverse[1]) + beyond
        missed = against * inverse

        score = np.zeros_like(cuts)
        score.ravel()[below + rows] = missed[0] + squeeze
        score.ravel()[below] = -missed[1] - squeeze

        @cache
        def bands() -> tuple[Floats, Floats]:
            coupling = squeeze * (1 + squeeze)
            diagonal = np.zeros_like(cuts)
            diagonal.ravel()[below + rows], diagonal.ravel()[below] = missed * inverse + coupling
            return diagonal[1:-1], coupling

        def curvature(j: int, k: int) -> Floats | None:
            diagonal, coupling = bands()
            return diagonal[j] if j == k else -coupling * (response == k) if k == j + 1 else None

        return Derivatives(log_density, score[1:-1], curvature, impossible if impossible.any() else None)

    def outcomes(self, eta: Floats) -> Floats:
        """Where curves cross, the class between them has a negative value."""
        odds = np.exp(np.minimum(-eta, SAFE_EXPONENT))
        below = 1 / (1 + odds)
        above = odds * below
        gap = -np.expm1(np.minimum(eta[:-1] - eta[1:], SAFE_EXPONENT))
        shares: Floats = np.vstack([below[0], below[1:] * above[:-1] * gap, above[-1]])
        return shares

    def crossed(self, eta: Floats) -> Mask:
        return np.asarray((eta[1:] < eta[:-1]).any(axis=0))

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


def _with_ends(eta: Floats) -> Floats:
    cuts = np.empty((len(eta) + 2, eta.shape[1]))
    cuts[0], cuts[1:-1], cuts[-1] = -np.inf, eta, np.inf
    return cuts
