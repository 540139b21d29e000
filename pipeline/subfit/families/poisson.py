"""Poisson regression: eta = log(mean). `Count` has what any family of counts shares."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Ints, Label, Mask
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp, log
from subfit.compiled.special import factorial_rest
from subfit.families.base import Family, Keys, Terms
from subfit.families.exposures import log_mean_exposure
from subfit.families.links import link_name

OVERSHOOT = 1e8
"""A mean of this many times both its count and the typical one is taken as impossible. Newton's method would
bring it down by only a factor e a step, and its score would swamp the other rows' digits."""


@compiled
def squared_residual(terms: Terms, balance: Floats, out: Floats) -> None:
    """A surprise: the squared score decides robust errors, and Pearson's residual the dispersion."""
    scale = balance[0]
    for i in range(TILE):
        out[i] = terms.score[0, i] ** 2 * (scale + 1 / (abs(terms.diagonal[0, i]) + 1e-30))


@dataclass(frozen=True)
class Count(Family):
    keys: ClassVar[Keys] = {"link": "log"}
    support = "a count, which cannot be negative"
    example_keys = ("link",)
    ends = (0.0, np.nan)
    ratio = "rate ratio"

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        link_name(keys, ["log"])
        return cls()

    @staticmethod
    def supports(response: Floats) -> Mask:
        return response >= 0

    def degenerate(self, response: Floats) -> bool:
        return not response.any()

    def doubt(self, response: Floats) -> tuple[str, str] | None:
        if (response % 1 == 0).all():
            return None
        return "fractional_counts", (
            "Some responses are not whole numbers. The means are still estimated rightly, but only robust "
            "standard errors hold, and the likelihood means little. For a rate, fit the count, with the "
            "logarithm of its exposure as an offset."
        )

    def start(self, response: Floats, weight: Floats, prior: float) -> Floats:
        return np.log([(response @ weight or prior / 2) / weight.sum()])

    def typical_offset(self, offset: Floats, weight: Floats) -> float:
        return log_mean_exposure(offset, weight)

    def requirements(self) -> list[Floats]:
        """A zero's mean must not rise. Nothing else may move at all."""
        either = np.vstack([-np.eye(self.predictors), np.eye(self.predictors)])
        return [np.delete(either, self.predictors, axis=0), either]

    def kinds(self, response: Floats) -> Ints:
        return (response > 0).astype(np.intp)

    def outcomes(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta[:1], SAFE_EXPONENT))

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        return np.eye(1, self.predictors)[..., None] * outcomes

    def below(self, eta: Floats, response: Floats) -> Floats:
        return np.where(response > 0, self.distribution(eta, np.maximum(response - 1, 0)), 0.0)


@dataclass(frozen=True)
class Poisson(Count):
    typical: float = np.inf
    """The pilot's mean count."""

    title = "Poisson regression"
    robust = fixed_variance = True
    surprise = staticmethod(squared_residual)

    def scaled(self, response: Floats, weight: Floats) -> Self:
        return replace(self, typical=float(np.average(response, weights=weight)))

    @property
    def settings(self) -> tuple[float, ...]:
        return (self.typical,)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        count, mean, rest, typical = terms.response, terms.diagonal[0], terms.scratch[0], settings[0]
        factorial_rest(count, rest, terms.scratch[1:])
        poisson_density(count, terms.eta[0], rest, mean, terms.log_density)
        for i in range(TILE):
            most = OVERSHOOT * (1 + max(count[i], typical))
            terms.impossible[i], mean[i] = mean[i] > most, min(mean[i], most)
            terms.score[0, i] = count[i] - mean[i]
        for i in range(TILE):  # the rounding of a true one would swamp a correction's value
            terms.log_density[i] = -mean[i] if terms.impossible[i] else terms.log_density[i]

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import pdtr

        return np.asarray(pdtr(response, self.outcomes(eta)[0]))

    def draw(self, eta: Floats, random: np.random.Generator) -> Ints:
        return np.asarray(random.poisson(self.outcomes(eta)[0]))

    def deviance(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import kl_div

        return np.asarray(2 * kl_div(response, self.outcomes(eta)[0]))

    def pearson(self, eta: Floats, response: Floats) -> Floats:
        mean = self.outcomes(np.maximum(eta, -SAFE_EXPONENT))[0]
        return np.asarray((response - mean) ** 2 / mean)

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        return f"{response} given x is Poisson with the mean exp(x'b)."


@compiled
def poisson_density(count: Floats, log_mean: Floats, rest: Floats, mean: Floats, log_density: Floats) -> None:
    """Writes the last two, given each count's `factorial_rest`.

    With q = mean / (y + 1), the log density is y log q - (y + 1)(q - 1) - rest. Unlike those of
    y log(mean) - mean - log y!, its terms are small where a large count is near its mean.
    """
    for i in range(TILE):
        y, m, beyond = count[i], exp(log_mean[i]), min(log_mean[i] + SAFE_EXPONENT, 0.0)
        q = m / (y + 1)
        mean[i], log_density[i] = m, y * (log(q) + beyond) - (y + 1) * (q - 1) - rest[i]
