"""Baseline-category logits, model (2.1): eta_j = log(pi_j / pi_reference)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import exp, log
from subfit.families.base import Keys, Terms
from subfit.families.categorical import Categorical, softmax


@dataclass(frozen=True)
class Baseline(Categorical):
    reference: int = 0

    title = "Baseline-category logit model"
    keys: ClassVar[Keys] = {"levels": None, "reference": None, "shared": "none", "extra_terms": {}}

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        return cls(classes, keys["reference"] or 0)

    def decided(self, labels: Sequence[Label]) -> Keys:
        return {"reference": labels[self.reference]}

    @property
    def targets(self) -> Ints:
        return np.delete(np.arange(self.classes), self.reference)

    @property
    def settings(self) -> tuple[float, ...]:
        return (self.reference,)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """The score is 1[Y = j] - pi_j, and the curvature pi_j (1[j = k] - pi_k)."""
        size, reference, shares, pair = len(terms.eta), settings[0], terms.scratch[2:], 0
        choose(terms, terms.eta, reference, shares)
        for j in range(size):
            label = j + 1.0 * (j >= reference)
            for i in range(TILE):
                share = shares[j, i]
                terms.score[j, i] = (terms.response[i] == label) - share
                terms.diagonal[j, i] = share * (1 - share)
            for k in range(j + 1, size if len(terms.coupling) else 0):
                for i in range(TILE):
                    terms.coupling[pair, i] = -shares[j, i] * shares[k, i]
                pair += 1

    def outcomes(self, eta: Floats) -> Floats:
        shares, normalizer = softmax(eta)
        return np.insert(shares, self.reference, np.exp(-normalizer), axis=0)

    def requirements(self) -> list[Floats]:
        """No other class's logit may gain on the class's own."""
        logits = np.eye(self.classes)[:, self.targets]
        return [logits[y] - np.delete(logits, y, axis=0) for y in range(self.classes)]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        own = np.eye(self.classes)[:, self.targets, None]
        return outcomes[:, None] * (own - outcomes[self.targets])

    def logits(self, shares: Floats) -> Floats:
        eta: Floats = np.log(shares[self.targets] / shares[self.reference])
        return eta

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return f"log(P({response} = j) / P({response} = {labels[self.reference]}))"

    def meaning(self, labels: Sequence[Label]) -> str:
        return "A positive coefficient favours j over the reference."

    def odds(self, category: Label | None, labels: Sequence[Label]) -> str:
        return f"{'each other category' if category is None else category} vs {labels[self.reference]}"


@compiled
def choose(terms: Terms, logits: Floats, reference: float, shares: Floats) -> None:
    """The log density, and the other classes' shares, from their logits against the reference.

    It uses the first two rows of scratch.
    """
    largest, total, own = terms.scratch[0], terms.scratch[1], terms.log_density
    for i in range(TILE):
        largest[i], total[i], own[i] = 0, 0, 0
    for j in range(len(logits)):
        label = j + 1.0 * (j >= reference)
        for i in range(TILE):
            logit, earlier = logits[j, i], own[i]
            largest[i] = max(largest[i], logit)
            own[i] = logit if terms.response[i] == label else earlier
    for j in range(len(logits)):
        for i in range(TILE):
            share = exp(logits[j, i] - largest[i])
            shares[j, i], total[i] = share, total[i] + share
    for i in range(TILE):
        total[i] += exp(-largest[i])
    for i in range(TILE):
        own[i], total[i] = own[i] - largest[i] - log(total[i]), 1 / total[i]
    for j in range(len(logits)):
        for i in range(TILE):
            shares[j, i] *= total[i]
