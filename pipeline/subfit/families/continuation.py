"""Continuation ratios, model (2.4): eta_j = link(P(Y = j | Y >= j)).

Each class that a row reaches is a binary trial: stop here, or go on.
"""

from collections.abc import Sequence

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import exp, log
from subfit.families.base import Terms
from subfit.families.categorical import LinkedOrdinal
from subfit.families.links import HOPELESS, LOGIT, LOWER, UPPER, tails


class Continuation(LinkedOrdinal):
    @property
    def title(self) -> str:
        return f"Continuation-ratio {self.link.name} model"

    @property
    def couplings(self) -> list[tuple[int, int]]:
        return []

    @property
    def settings(self) -> tuple[float, ...]:
        return self.link.number, 0

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """The stages are counted from the class that the second setting names, which is at one end."""
        stage, first = terms.scratch[0], settings[1]
        for i in range(TILE):
            terms.log_density[i], stage[i] = 0, abs(terms.response[i] - first)
        if settings[0] == LOGIT:
            _logit_stages(terms, stage)
        else:
            _stages(settings[0], terms, stage)

    def outcomes(self, eta: Floats) -> Floats:
        (stops, goes, _), ones = self.link.shares(eta), np.ones((1, eta.shape[1]))
        shares: Floats = np.cumprod(np.vstack([ones, goes]), axis=0) * np.vstack([stops, ones])
        return shares

    def requirements(self) -> list[Floats]:
        """Stopping may not gain at an earlier stage, nor lose at the class's own."""
        stages = np.eye(self.regressions)
        return [np.vstack([-stages[:y], stages[y : y + 1]]) for y in range(self.classes)]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        stops, passes = np.eye(self.classes, self.regressions), np.tri(self.classes, self.regressions, -1)
        *shares, density = self.link.shares(eta)
        up, down = (np.divide(density, each, out=np.zeros_like(eta), where=each > 0) for each in shares)
        return outcomes[:, None] * (stops[..., None] * up - passes[..., None] * down)

    def logits(self, shares: Floats) -> Floats:
        return self.link.quantile(shares[:-1], shares.sum() - np.cumsum(shares)[:-1])

    def sides(self, level: Label | None, after: Label | None) -> tuple[str, str]:
        return ("each level", "all higher levels") if level is None else (str(level), f"above {level}")

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return self.link.written(f"{response} = j", f"{response} > j", f"{response} >= j")


@compiled
def _stages(link: float, terms: Terms, stage: Floats) -> None:
    found = terms.scratch[1:7]
    for j in range(len(terms.eta)):
        tails(link, terms.eta[j], found)
        for i in range(TILE):
            stops, goes = stage[i] == j, stage[i] > j
            terms.log_density[i] += stops * found[LOWER, i] + goes * found[UPPER, i]
            terms.score[j, i] = stops * found[LOWER + 1, i] - goes * found[UPPER + 1, i]
            terms.diagonal[j, i] = stops * found[LOWER + 2, i] + goes * found[UPPER + 2, i]
    for i in range(TILE):
        terms.impossible[i] = terms.log_density[i] < HOPELESS


@compiled
def _logit_stages(terms: Terms, stage: Floats) -> None:
    """The same with one logarithm a row, in place of two a stage."""
    normalizer = terms.scratch[1]
    for i in range(TILE):
        normalizer[i] = 1
    for j in range(len(terms.eta)):
        for i in range(TILE):
            # +1 where the row stops, -1 where it goes on, 0 at the stages that it never reaches.
            outcome = 1.0 * (stage[i] == j) - 1.0 * (stage[i] > j)
            margin = outcome * terms.eta[j, i]
            tail = exp(-abs(margin)) * abs(outcome)
            likelier = 1 / (1 + tail)
            terms.log_density[i] += min(margin, 0.0)
            normalizer[i] *= 1 + tail
            terms.score[j, i] = outcome * likelier * (1.0 if margin < 0 else tail)
            terms.diagonal[j, i] = tail * likelier * likelier
    for i in range(TILE):
        terms.log_density[i] -= log(normalizer[i])
