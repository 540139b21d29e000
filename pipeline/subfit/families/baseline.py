"""Baseline-category logits, model (2.1): eta_j = log(pi_j / pi_reference)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.families.base import Derivatives, Keys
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

    def derivatives(self, eta: Floats, response: Ints) -> Derivatives:
        shares, normalizer = softmax(eta)
        score = (response == self.targets[:, None]).astype(float)
        log_density = np.einsum("jn,jn->n", score, eta) - normalizer
        score -= shares
        return Derivatives(log_density, score, lambda j, k: shares[j] * ((j == k) - shares[k]))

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
