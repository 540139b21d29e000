"""Normal errors around a mean. The constant predictor is log(sigma / unit), and sigma^2 divides by N."""

from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import exp, log
from subfit.compiled.special import HALF_LOG_TWO_PI
from subfit.families.amounts import LOG_BOUND, Amount
from subfit.families.base import Keys, Terms

OVERSHOOT = 1e6
"""Under the log link, a mean of this many times both the response and `unit` is taken as impossible."""
LARGEST_RESIDUAL = 1e50
"""In sigmas. So is a larger one, whose fourth power a robust error would need."""


class Gaussian(Amount):
    keys: ClassVar[Keys] = {"link": "identity"}
    title = "Gaussian regression"
    constant = "sigma"
    constants_title = "Spread"
    advice = (
        "The terms may give the response exactly, which leaves sigma 0. Under the log link, every level "
        "needs a positive mean."
    )

    @property
    def concave(self) -> bool:
        return not self.logged

    @staticmethod
    def size(response: Floats, weight: Floats) -> float:
        spread = np.average((response - np.average(response, weights=weight)) ** 2, weights=weight) ** 0.5
        return float(spread if np.ptp(response) else abs(response[0]) or 1)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """With z = (y - mean) / sigma and m the mean's slope in sigmas, the scores are z m and z^2 - 1."""
        logged, per_unit = settings[0] > 0, 1 / settings[1]
        log_sigma = min(max(terms.eta[1, 0], -LOG_BOUND), LOG_BOUND)
        per_sigma, height = exp(-log_sigma), log(per_unit) - log_sigma - HALF_LOG_TWO_PI
        residual, slope = terms.scratch[0], terms.scratch[1]
        for i in range(TILE):
            y, eta = terms.response[i] * per_unit, terms.eta[0, i]
            most = OVERSHOOT * (1 + abs(y)) if logged else np.inf
            mean = min(exp(eta) * per_unit, most) if logged else eta
            z = min(max((y - mean) * per_sigma, -LARGEST_RESIDUAL), LARGEST_RESIDUAL)
            residual[i], slope[i] = z, per_sigma * (mean if logged else 1.0)
            terms.impossible[i] = (mean == most) | (abs(z) == LARGEST_RESIDUAL)
        for i in range(TILE):
            z, m = residual[i], slope[i]
            terms.log_density[i], terms.score[0, i], terms.score[1, i] = height - z * z / 2, z * m, z * z - 1
            terms.diagonal[0, i], terms.diagonal[1, i] = m * (m - logged * z), 2 * z * z

    def residual_df(self, rows: float, coefficients: int) -> float:
        return max(rows - coefficients, 1)

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import ndtr

        return np.asarray(ndtr((response - self.outcomes(eta)[0]) / (self.unit * np.exp(eta[1]))))

    def draw(self, eta: Floats, random: np.random.Generator) -> Floats:
        return np.asarray(random.normal(self.outcomes(eta)[0], self.unit * np.exp(eta[1])))

    def deviance(self, eta: Floats, response: Floats) -> Floats:
        return np.asarray((response - self.outcomes(eta)[0]) ** 2)

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        return f"{response} given x is Normal({self.mean_in_words}, sigma^2)."

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        sigma = self.unit * np.exp(constants)
        return sigma, np.diag(sigma)

    def restored(self, reported: Floats) -> tuple[Self, Floats]:
        return self, np.log(reported / self.unit)
