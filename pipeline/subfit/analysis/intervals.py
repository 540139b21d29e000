"""Confidence intervals on predictions. With z the level's quantile and s a delta-method standard error:

| The model has | The interval is |
|---|---|
| One regression | The predictions at eta -+ z s(eta), which is on the scale of its link |
| Several, and classes | logistic(logit p -+ z s(p) / (p (1 - p))), for each class's probability p |
| Several, and a mean | mean -+ z s(mean), cut off at the mean's bounds |
"""

from dataclasses import dataclass

import numpy as np

from subfit.analysis.restore import Restored, restore_covariance
from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows
from subfit.document import Document
from subfit.numerics.model import Model
from subfit.numerics.variances import Variances

NEARLY_CERTAIN = 1 - 1e-6
"""Above this, a class's complement and gradient are taken from the other classes, which have the digits."""


@dataclass(frozen=True)
class Intervals:
    model: Model
    variances: Variances
    quantile: float

    @classmethod
    def of(cls, document: Document, restored: Restored) -> "Intervals":
        variances = Variances.of(restored.model, restore_covariance(document, restored))
        return cls(restored.model, variances, document.reference.reach(document.job.inference.level))

    def __call__(self, eta: Floats, outcomes: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Each bound is (K, n), and NaN where the outcome is, or where its variance is negative."""
        model = self.model
        if model.family.regressions == 1:
            low, high = self._on_link(eta, rows)
        elif model.family.categorical:
            low, high = self._on_logits(outcomes, model.outcome_jacobian(eta, outcomes, rows), rows)
        else:
            reach = self._reach(model.outcome_jacobian(eta, outcomes, rows), rows)
            least, most = model.family.bounds
            low, high = np.maximum(outcomes - reach, least), np.minimum(outcomes + reach, most)
        if model.flat.size:
            # The estimate that leads to such a limit is infinite, and so is its standard error.
            least, most = (0, 1) if model.family.categorical else model.family.ends
            certain = (outcomes == least) | (outcomes == most)
            low[certain], high[certain] = least, np.inf if np.isnan(most) else most
        # Rounding must not put a prediction outside its own interval.
        return np.minimum(low, outcomes, out=low), np.maximum(high, outcomes, out=high)

    def _reach(self, gradients: Floats, rows: Rows) -> Floats:
        return self.quantile * np.sqrt(self.variances(gradients, rows))

    def _on_link(self, eta: Floats, rows: Rows) -> tuple[Floats, Floats]:
        first = np.zeros_like(eta)
        first[0] = 1
        step = first * self._reach(first[None], rows)
        ends = self.model.outcomes(eta - step, rows), self.model.outcomes(eta + step, rows)
        return np.minimum(*ends), np.maximum(*ends)

    def _on_logits(self, shares: Floats, gradients: Floats, rows: Rows) -> tuple[Floats, Floats]:
        rest = 1 - shares
        if (nearly := shares > NEARLY_CERTAIN).any():
            own, row = np.nonzero(nearly)
            others = ~nearly[:, row]
            rest[own, row] = (shares[:, row] * others).sum(axis=0)
            gradients[own, :, row] = -np.einsum("kjn,kn->nj", gradients[..., row], others)
        spread = shares * rest
        gradients *= 1 / spread[:, None]  # first, since the square of a tiny gradient would underflow
        shrink = np.exp(-self._reach(gradients, rows))
        shrink[spread < np.finfo(float).tiny] = 0
        down, up = shares * shrink, rest * shrink
        low, high = down / (down + rest), shares / (shares + up)
        low[rest == 0], high[shares == 0] = 0, 1
        return low, high
