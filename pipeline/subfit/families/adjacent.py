"""Adjacent-category logits, model (2.3): eta_j = log(pi_j / pi_{j+1}).

Summing eta from j upwards gives the baseline logit of class j against the last class.
"""

from collections.abc import Sequence

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.families.base import Terms
from subfit.families.baseline import Baseline, choose
from subfit.families.categorical import Ordinal


class Adjacent(Ordinal):
    title = "Adjacent-category logit model"
    compares_neighbours = True

    @property
    def _baseline(self) -> Baseline:
        return Baseline(self.classes, reference=self.classes - 1)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """The score is 1[Y <= j] - P(Y <= j), and the curvature P(Y <= j) P(Y > k), for j <= k."""
        size, logits, below, pair = len(terms.eta), terms.score, terms.scratch[2:], 0
        for j in range(size - 1, -1, -1):
            for i in range(TILE):
                logits[j, i] = terms.eta[j, i] + (logits[j + 1, i] if j + 1 < size else 0.0)
        choose(terms, logits, 1.0 * size, below)
        for j in range(1, size):
            for i in range(TILE):
                below[j, i] += below[j - 1, i]
        for j in range(size):
            for i in range(TILE):
                share = below[j, i]
                terms.score[j, i] = (terms.response[i] <= j) - share
                terms.diagonal[j, i] = share * (1 - share)
            for k in range(j + 1, size if len(terms.coupling) else 0):
                for i in range(TILE):
                    terms.coupling[pair, i] = below[j, i] * (1 - below[k, i])
                pair += 1

    def outcomes(self, eta: Floats) -> Floats:
        return self._baseline.outcomes(np.tri(self.regressions).T @ eta)

    def requirements(self) -> list[Floats]:
        return [each @ np.tri(self.regressions).T for each in self._baseline.requirements()]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        at_or_below = np.tri(self.regressions, self.classes)
        return outcomes[:, None] * (at_or_below.T[..., None] - at_or_below @ outcomes)

    def logits(self, shares: Floats) -> Floats:
        return np.log(shares[:-1] / shares[1:])

    def sides(self, level: Label | None, after: Label | None) -> tuple[str, str]:
        return ("each level", "the next level") if level is None else (str(level), str(after))

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return f"log(P({response} = j) / P({response} = the level after j))"
