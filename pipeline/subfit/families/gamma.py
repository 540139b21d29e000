"""Gamma regression: a positive amount with the variance mean^2 / shape. The constant is log(shape).

The slopes' estimates do not depend on the shape, and their robust errors need only the mean to be right.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Label, Mask
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.compiled.special import HALF_LOG_TWO_PI, stirling
from subfit.families.amounts import LOG_BOUND, Amount
from subfit.families.base import Example, Keys, Slopes, Terms

UNDERSHOOT = 1e11
"""An amount of this many times its mean is taken as impossible. At a maximum those ratios average 1."""
SMALLEST = 1e-300
"""Stands for any smaller amount, which has too few digits."""


class Gamma(Amount):
    keys: ClassVar[Keys] = {"link": "log"}
    title = "Gamma regression"
    support = "a positive amount"
    robust = True
    constant = "shape"
    constants_title = "Shape"
    advice = "The terms may give the response exactly. Otherwise keep the intercept, and use the log link."

    @staticmethod
    def supports(response: Floats) -> Mask:
        return response > 0

    @property
    def concave(self) -> bool:
        return self.logged

    @staticmethod
    def size(response: Floats, weight: Floats) -> float:
        return float(np.average(response, weights=weight))

    def positive_predictor(self, response: Floats) -> Floats | None:
        return None if self.logged else response / self.unit

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """With the shape v, q = y / mean, d = q - 1 - log q and S the remainder of Stirling's formula,

        log density = -v d + log(v / 2 pi) / 2 - S(v) - log y.
        """
        logged, log_unit, scratch = settings[0] > 0, log(settings[1]), terms.scratch
        log_shape = min(max(terms.eta[1, 0], -LOG_BOUND), LOG_BOUND)
        scratch[0, 0] = shape = exp(log_shape)
        stirling(scratch[0, :1], scratch[1:])
        height, slope = log_shape / 2 - HALF_LOG_TWO_PI - scratch[1, 0], 0.5 - shape * scratch[2, 0]
        bend, log_mean, rate = shape * (scratch[2, 0] + shape * scratch[3, 0]), scratch[0], scratch[1]
        if logged:
            for i in range(TILE):
                log_mean[i], rate[i] = terms.eta[0, i], 1
        else:
            for i in range(TILE):  # a mean that is not positive undershoots
                mean = max(
                    terms.eta[0, i], max(terms.response[i] / settings[1], 1 / UNDERSHOOT) / UNDERSHOOT / 2
                )
                log_mean[i], rate[i] = (
                    (log(mean) + log_unit if mean == terms.eta[0, i] else -np.inf),
                    1 / mean,
                )
        ratio, half_deviance = scratch[2], scratch[3]
        for i in range(TILE):
            log_y = log(max(terms.response[i], SMALLEST))
            q, beyond = (
                min(exp(log_y - log_mean[i]), UNDERSHOOT),
                min(log_y - log_mean[i] + SAFE_EXPONENT, 0.0),
            )
            d = shape * (
                q - 1 - log(q) - beyond
            )  # the rounding of q cancels, as it would not with its exponent
            ratio[i], half_deviance[i], terms.log_density[i] = q, d, height - d - log_y
        for i in range(TILE):
            q, d, k = ratio[i], half_deviance[i], rate[i]
            terms.score[0, i], terms.score[1, i], terms.impossible[i] = (
                shape * (q - 1) * k,
                slope - d,
                q == UNDERSHOOT,
            )
            terms.diagonal[0, i], terms.diagonal[1, i] = (
                shape * (q if logged else 2 * q - 1) * k * k,
                d + bend,
            )

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import gammainc

        return np.asarray(gammainc(np.exp(eta[1]), np.exp(eta[1]) * response / self.outcomes(eta)[0]))

    def draw(self, eta: Floats, random: np.random.Generator) -> Floats:
        return np.asarray(random.gamma(np.exp(eta[1]), self.outcomes(eta)[0] / np.exp(eta[1])))

    def deviance(self, eta: Floats, response: Floats) -> Floats:
        ratio = response / self.outcomes(eta)[0]
        return np.asarray(2 * (ratio - 1 - np.log(ratio)))

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        mean = self.mean_in_words
        return f"{response} given x is gamma, with the mean m = {mean} and the variance m^2 / shape."

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        return np.exp(constants), np.diag(np.exp(constants))

    def restored(self, reported: Floats) -> tuple[Self, Floats]:
        return self, np.log(reported)

    def reported_gap(self, constants: Floats) -> float:
        """R takes the likelihood at the shape 1 / (2 mean d). At the maximum, mean d = log v - digamma(v)."""
        from scipy.special import digamma, gammaln

        if (best := float(np.exp(constants[0]))) > 1e4:  # the gap, 1 / (144 v^2), is then below its rounding
            return 0.0
        mean = np.log(best) - digamma(best)
        shape = np.array([best, 0.5 / mean])
        return float(np.diff(shape * (np.log(shape) - 1 - mean) - gammaln(shape))[0])

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        """A linear mean is kept ten standard deviations above 0."""
        example = super().example(settings, slopes)
        lift = 10.0 * (settings["link"] == "identity") * np.eye(*example.coefficients.shape)
        return replace(example, coefficients=example.coefficients + lift)
