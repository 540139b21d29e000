"""Continuation-ratio logits, model (2.4): eta_j = log(pi_j / P(Y > j)).

Each class that a row reaches is a binary trial: stop here, or go on.
"""

from collections.abc import Sequence

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.families.base import Derivatives
from subfit.families.categorical import Ordinal, logistic


class Continuation(Ordinal):
    title = "Continuation-ratio logit model"

    def derivatives(self, eta: Floats, response: Ints) -> Derivatives:
        stage = self.targets[:, None]
        # +1 where the row stops, -1 where it goes on, 0 at the stages that it never reaches.
        outcome = (response == stage).astype(float) - (response > stage)
        margin = outcome * eta
        tail = np.exp(-np.abs(margin)) * np.abs(outcome)
        total = 1 + tail
        log_density = np.minimum(margin, 0).sum(axis=0) - np.log(total.prod(axis=0))
        missed = np.maximum(tail, margin < 0) / total
        return Derivatives(
            log_density, outcome * missed, lambda j, k: tail[j] / total[j] ** 2 if j == k else None
        )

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
