"""Adjacent-category logits, model (2.3): eta_j = log(pi_j / pi_{j+1}).

Summing eta from j upwards gives the baseline logit of class j against the last class.
"""

from collections.abc import Sequence

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.families.base import Derivatives
from subfit.families.baseline import Baseline
from subfit.families.categorical import Ordinal


class Adjacent(Ordinal):
    title = "Adjacent-category logit model"

    @property
    def _baseline(self) -> Baseline:
        return Baseline(self.classes, reference=self.classes - 1)

    def derivatives(self, eta: Floats, response: Ints) -> Derivatives:
        running_sum = np.tri(self.regressions)
        baseline = self._baseline.derivatives(running_sum.T @ eta, response)
        score = running_sum @ baseline.score

        def curvature(j: int, k: int) -> Floats:
            # The score is 1[Y <= j] - P(Y <= j), and this is P(Y <= j) P(Y > k).
            entry: Floats = ((response <= j) - score[j]) * ((response > k) + score[k])
            return entry

        return Derivatives(baseline.log_density, score, curvature)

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
