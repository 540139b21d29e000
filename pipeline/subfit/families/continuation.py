"""Continuation-ratio logits, model (2.4): eta_j = log(pi_j / P(Y > j)).

Each class that a row reaches is a binary trial: stop here, or go on.
"""

from collections.abc import Sequence

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import exp, log
from subfit.families.base import Terms
from subfit.families.categorical import Ordinal, logistic


class Continuation(Ordinal):
    title = "Continuation-ratio logit model"

    @property
    def couplings(self) -> list[tuple[int, int]]:
        return []

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        normalizer = terms.scratch[0]
        for i in range(TILE):
            terms.log_density[i], normalizer[i] = 0, 1
        for j in range(len(terms.eta)):
            for i in range(TILE):
                # +1 where the row stops, -1 where it goes on, 0 at the stages that it never reaches.
                outcome = 1.0 * (terms.response[i] == j) - 1.0 * (terms.response[i] > j)
                margin = outcome * terms.eta[j, i]
                tail = exp(-abs(margin)) * abs(outcome)
                likelier = 1 / (1 + tail)
                terms.log_density[i] += min(margin, 0.0)
                normalizer[i] *= 1 + tail
                terms.score[j, i] = outcome * likelier * (1.0 if margin < 0 else tail)
                terms.diagonal[j, i] = tail * likelier * likelier
        for i in range(TILE):
            terms.log_density[i] -= log(normalizer[i])

    def outcomes(self, eta: Floats) -> Floats:
        ones = np.ones((1, eta.shape[1]))
        reached = np.cumprod(np.vstack([ones, logistic(-eta)]), axis=0)
        shares: Floats = reached * np.vstack([logistic(eta), ones])
        return shares

    def requirements(self) -> list[Floats]:
        """Stopping may not gain at an earlier stage, nor lose at the class's own."""
        stages = np.eye(self.regressions)
        return [np.vstack([-stages[:y], stages[y : y + 1]]) for y in range(self.classes)]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        stops, reaches = np.eye(self.classes, self.regressions), np.tri(self.classes, self.regressions)
        return outcomes[:, None] * (stops[..., None] - reaches[..., None] * logistic(eta))

    def logits(self, shares: Floats) -> Floats:
        eta: Floats = np.log(shares[:-1] / (shares.sum() - np.cumsum(shares)[:-1]))
        return eta

    def sides(self, level: Label | None, after: Label | None) -> tuple[str, str]:
        return ("each level", "all higher levels") if level is None else (str(level), f"above {level}")

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return f"log(P({response} = j) / P({response} > j))"
