"""Poisson and binomial components. Their errors are robust by default, as those families' own are."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from subfit.arrays import Floats
from subfit.compiled.elementary import SAFE_EXPONENT
from subfit.families.base import Example, Keys, Slopes
from subfit.families.binomial import GroupedBinomial
from subfit.families.mixture.base import Mixture
from subfit.families.mixture.terms import binomial_terms, poisson_terms
from subfit.families.poisson import Poisson

EXAMPLE_TRIALS = 20


@dataclass(frozen=True)
class PoissonMixture(Mixture):
    component: Poisson = Poisson()  # noqa: RUF009

    title = "Poisson mixture regression"
    written = "Poisson(exp(x'b_k))"
    advice = "Try fewer components."
    support = Poisson.support
    supports = staticmethod(Poisson.supports)
    ends = Poisson.ends
    robust = True
    example_gap = 1.5
    derivatives = staticmethod(poisson_terms)

    def scaled(self, response: Floats, weight: Floats) -> Self:
        return replace(self, component=self.component.scaled(response, weight))

    @property
    def settings(self) -> tuple[float, ...]:
        return *super().settings, *self.component.settings

    def doubt(self, response: Floats) -> tuple[str, str] | None:
        if (response % 1 == 0).all():
            return None
        return "fractional_counts", (
            "Some responses are not whole numbers, so the likelihood means little, and neither do the "
            "components. For a rate, fit the count, with the logarithm of its exposure as an offset."
        )

    def linked(self, response: Floats, shift: Floats | float = 0.5) -> Floats:
        return np.log(response + shift)

    def log_densities(self, own: Floats, response: Floats) -> Floats:
        return np.asarray(response * own[0] - np.exp(np.minimum(own[0], SAFE_EXPONENT)))


@dataclass(frozen=True)
class BinomialMixture(Mixture):
    """The response is the share of successes."""

    component: GroupedBinomial = GroupedBinomial()  # noqa: RUF009

    title = "Binomial mixture regression"
    written = "Binomial(trials, 1 / (1 + exp(-x'b_k)))"
    advice = "Try fewer components."
    support = GroupedBinomial.support
    supports = staticmethod(GroupedBinomial.supports)
    ends = GroupedBinomial.ends
    robust = True
    example_gap = 2.0
    derivatives = staticmethod(binomial_terms)

    def with_trials(self, trials: Floats | None) -> Self:
        return replace(self, component=self.component.with_trials(trials))

    def doubt(self, response: Floats) -> tuple[str, str] | None:
        """Teicher's condition for a mixture of binomials to be identified."""
        most, needed = np.max(self.component.trials), 2 * self.components - 1
        if most >= needed:
            return None
        return "few_trials", (
            f"{self.components} binomial components are identified only with {needed} or more trials a row, "
            f"and these rows have at most {most:.0f}. The fit rests on the shape of the logistic curve "
            "alone, so its components may be no real groups."
        )

    def linked(self, response: Floats, shift: Floats | float = 0.5) -> Floats:
        successes = self.component.trials * response + shift
        return np.log(successes / (self.component.trials + 1 - successes))

    def log_densities(self, own: Floats, response: Floats) -> Floats:
        return np.asarray(self.component.trials * (response * own[0] - np.logaddexp(0, own[0])))

    def fitting_terms(self, means: Floats, response: Floats) -> tuple[Floats, Floats]:
        score, curvature = super().fitting_terms(means, response)
        return self.component.trials * score, self.component.trials * curvature

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        """The intercepts are centred on even odds."""
        example = super().example(settings, slopes)
        lines = example.coefficients.copy()
        lines[:, 0] -= lines[:, 0].mean()
        keys = {**example.keys, "trials": "trials"}
        return replace(example, coefficients=lines, keys=keys, trials=EXAMPLE_TRIALS)
