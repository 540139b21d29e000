"""Adjacent-category logits, model (2.3): eta_j = log(pi_j / pi_{j+1}).

Summing eta from j upwards gives the baseline logit of class j against the last class.
"""

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.families.base import Categorical, Derivatives
from subfit.families.baseline import Baseline


class Adjacent(Categorical):
    def derivatives(self, eta: Floats, response: Ints) -> Derivatives:
        running_sum = np.tri(self.regressions)
        baseline = Baseline(self.classes).derivatives(running_sum.T @ eta, response)
        score = running_sum @ baseline.score

        def curvature(j: int, k: int) -> Floats:
            # The score is 1[Y <= j] - P(Y <= j), and this is P(Y <= j) P(Y > k).
            entry: Floats = ((response <= j) - score[j]) * ((response > k) + score[k])
            return entry

        return Derivatives(baseline.log_density, score, curvature)

    def probabilities(self, eta: Floats) -> Floats:
        return Baseline(self.classes).probabilities(np.tri(self.regressions).T @ eta)

    def requirements(self) -> list[Floats]:
        return [each @ np.tri(self.regressions).T for each in Baseline(self.classes).requirements()]

    def sensitivities(self, eta: Floats, probabilities: Floats) -> Floats:
        at_or_below = np.tri(self.regressions, self.classes)
        return probabilities[:, None] * (at_or_below.T[..., None] - at_or_below @ probabilities)

    def logits(self, shares: Floats) -> Floats:
        return np.log(shares[:-1] / shares[1:])

    def equation(self, response: str, reference: str) -> str:
        return f"log(P({response} = j) / P({response} = the level after j))"
