"""Negative binomial regression: a count with the mean mu = exp(x'b) and the variance mu + mu^2 / theta.

The constant predictor is t, with alpha = 1 / theta = t^2. Counts with no overdispersion then have an
ordinary maximum at t = 0, which is the Poisson model, and not one that is infinitely far away.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.compiled.special import factorial_rest, lost, polynomial, stirling
from subfit.families.base import Block, Terms
from subfit.families.poisson import Count

LEAST_ALPHA = 1e-30
"""Stands for 0."""
START = 0.7
"""Of t. Moments of the counts alone would mistake what the predictors explain for overdispersion."""
AT_BOUNDARY = 0.01
"""In standard errors of t."""
SERIES_BOUND = 0.05
SERIES = np.array([(-1) ** k / (k + 3) for k in range(11, -1, -1)])
"""(log1p(u) - u + u^2 / 2) / u^3, in u, up to the bound."""


@dataclass(frozen=True)
class NegativeBinomial(Count):
    title = "Negative binomial regression"
    constants_title = "Dispersion"
    advice = "Try fewer terms, or the family poisson."

    @property
    def blocks(self) -> tuple[Block, ...]:
        return Block("log mean"), Block("root alpha", terms="constant")

    def start(self, response: Floats, weight: Floats, prior: float) -> Floats:
        return np.append(super().start(response, weight, prior), START)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        """With r = (y - mu) / (1 + alpha mu), u = alpha r and S the remainder of Stirling's formula,

            log density = y log(mu (1 + u) / (y + 1)) + theta log1p(u) - log1p(alpha y) / 2
                          + S(theta + y) - S(theta) + 1 - factorial_rest(y).

        Its slope in eta is r. That in alpha is r^2 g - y / (2 + 2 alpha y) and the Ss' part, where
        g = (u - log1p(u)) / u^2. No term grows as alpha vanishes.
        """
        t, y, scratch = terms.eta[1, 0], terms.response, terms.scratch
        alpha = t * t + LEAST_ALPHA
        theta, mean, spare, series, change = 1 / alpha, scratch[0], scratch[1], scratch[2], scratch[3:6]
        factorial_rest(y, terms.log_density, change)
        spare[0] = theta
        stirling(spare[:1], change)
        at_theta = change[0, 0], change[1, 0], change[2, 0]
        for i in range(TILE):
            spare[i] = theta + y[i]
        stirling(spare, change)

        for i in range(TILE):
            eta, mu, x = terms.eta[0, i], exp(terms.eta[0, i]), y[i] + 1
            per_x, grown = 1 / (x * (1 + alpha * mu)), 1 + alpha * y[i]
            q = mu * grown * per_x
            own = log(q) + lost(q, (mu - x - alpha * mu) * per_x) + min(eta + SAFE_EXPONENT, 0.0)
            rest = 1 - terms.log_density[i] + change[0, i] - at_theta[0] - log(grown) / 2
            terms.log_density[i] = y[i] * own + rest
            mean[i], spare[i] = mu, min(max(alpha * (y[i] - mu) * x * per_x, -SERIES_BOUND), SERIES_BOUND)
        polynomial(SERIES, spare, series)

        for i in range(TILE):
            mu, shrink, grown = mean[i], 1 / (1 + alpha * mean[i]), 1 + alpha * y[i]
            r, whole, share = (y[i] - mu) * shrink, grown * shrink, y[i] / grown
            u, k = alpha * r, series[i]
            log1p, near = log(whole) + lost(whole, u), abs(u) < SERIES_BOUND
            g = 0.5 - u * k if near else (u - log1p) / (u * u)
            g_slope = 2 * k - 1 / whole if near else (1 / whole - 2 * g) / u
            beyond = max(terms.eta[0, i] - SAFE_EXPONENT, 0.0)  # where the log density falls by theta a unit
            first, second = theta * theta * (change[1, i] - at_theta[1] - beyond), change[2, i] - at_theta[2]
            slope = r * r * g - share / 2 - first
            bend = alpha * (r * r * shrink * (r * g_slope - 2 * g * mu) + share * share / 2)
            bend += 2 * first + theta * theta * theta * second
            terms.log_density[i] += theta * (log1p - beyond)
            mean[i], spare[i], series[i] = mu * shrink, r, whole
            change[0, i], change[1, i] = 2 * t * slope, -2 * slope - 4 * bend
        for i in range(TILE):
            terms.score[0, i], terms.score[1, i] = spare[i], change[0, i]
        for i in range(TILE):
            terms.diagonal[0, i], terms.diagonal[1, i] = mean[i] * series[i], change[1, i]
        for i in range(TILE * len(terms.coupling)):
            terms.coupling[0, i] = 2 * t * mean[i] * spare[i]

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import betaincc

        mean, theta = self.outcomes(eta)[0], _theta(eta[1])
        return np.asarray(betaincc(np.floor(response) + 1, theta, mean / (mean + theta)))

    def draw(self, eta: Floats, random: np.random.Generator) -> Ints:
        theta = _theta(eta[1])
        return random.poisson(random.gamma(theta, self.outcomes(eta)[0] / theta))

    def deviance(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import rel_entr

        mean, theta = self.outcomes(eta)[0], _theta(eta[1])
        shrunk = (response + theta) * np.log1p((response - mean) / (mean + theta))
        return np.asarray(2 * (rel_entr(response, mean) - shrunk))

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        return (
            f"{response} given x is negative binomial, with the mean m = exp(x'b) and the variance "
            "m + m^2 / theta."
        )

    def constants(self) -> list[tuple[str, int]]:
        return [("theta", 0)]

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        """The slope is never 0, which would exempt theta from the checks of a subsampled fit."""
        theta = _theta(constants)
        return theta, np.diag(-2 * np.copysign(theta**1.5, constants))

    def restored(self, reported: Floats) -> tuple[Self, Floats]:
        """An infinite theta was reported as null."""
        return self, np.nan_to_num(reported**-0.5)

    def boundary(self, constants: Floats, variances: Floats) -> tuple[str, str] | None:
        if constants[0] ** 2 > AT_BOUNDARY**2 * variances[0]:
            return None
        return "no_overdispersion", (
            "The counts vary no more than Poisson counts do, so theta is infinite. All else is that of the "
            "limiting model, which is the family poisson."
        )


def _theta(root_alpha: Floats) -> Floats:
    """To 1e-16 in alpha, since a variance of theta that grows as its cube must be finite when squared."""
    return np.asarray(1 / np.maximum(root_alpha**2, 1e-16))
