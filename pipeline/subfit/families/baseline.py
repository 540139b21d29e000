"""Baseline-category logits, model (2.1): eta_j = log(pi_j / pi_reference)."""

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.families.base import Categorical, Derivatives, softmax


class Baseline(Categorical):
    ordered = False

    @property
    def targets(self) -> Ints:
        return np.delete(np.arange(self.classes), self.reference)

    def derivatives(self, eta: Floats, response: Ints) -> Derivatives:
        shares, normalizer = softmax(eta)
        score = (response == self.targets[:, None]).astype(float)
        log_density = np.einsum("jn,jn->n", score, eta) - normalizer
        score -= shares
        return Derivatives(log_density, score, lambda j, k: shares[j] * ((j == k) - shares[k]))

    def probabilities(self, eta: Floats) -> Floats:
        shares, normalizer = softmax(eta)
        return np.insert(shares, self.reference % self.classes, np.exp(-normalizer), axis=0)

    def requirements(self) -> list[Floats]:
        """No other class's logit may gain on the class's own."""
        logits = np.eye(self.classes)[:, self.targets]
        return [logits[y] - np.delete(logits, y, axis=0) for y in range(self.classes)]

    def sensitivities(self, eta: Floats, probabilities: Floats) -> Floats:
        own = np.eye(self.classes)[:, self.targets, None]
        return probabilities[:, None] * (own - probabilities[self.targets])

    def logits(self, shares: Floats) -> Floats:
        eta: Floats = np.log(shares[self.targets] / shares[self.reference])
        return eta

    def equation(self, response: str, reference: str) -> str:
        return f"log(P({response} = j) / P({response} = {reference}))"
