"""Binomial regression: eta = link(P(success)).

With one trial a row the response is one of two classes, whatever their labels. With several it is the share
of successes, as R's families have it, so that only the compiled terms need the number of trials.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Ints, Label, Mask
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, log
from subfit.compiled.special import factorial_rest
from subfit.families.base import Family, Keys, Terms
from subfit.families.categorical import Categorical
from subfit.families.continuation import Continuation
from subfit.families.links import HOPELESS, LOWER, UPPER, Link, Linked, tails
from subfit.families.poisson import poisson_density, squared_residual
from subfit_io.errors import DataError


@dataclass(frozen=True)
class Binomial(Linked, Categorical):
    """One stage of a continuation ratio, at which a row stops if it is a success."""

    reference: int = 0
    """The class that is a failure."""

    keys: ClassVar[Keys] = {"levels": None, "reference": None, "link": "logit", "trials": None}
    advice = Family.advice
    example_keys = ("proportions", "link")
    example_classes = 2
    derivatives = staticmethod(Continuation.derivatives)

    @classmethod
    def variant(cls, keys: Keys) -> type[Family]:
        return GroupedBinomial if keys["trials"] else cls

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        if classes > 2:
            raise DataError(
                f"The response has {classes} different values, and family binomial needs two. If they count "
                "successes, name the column of trials in model.trials. If they are classes, use the family "
                "baseline or an ordinal one."
            )
        return cls(classes, keys["reference"] or 0, link=Link.of(keys))

    def decided(self, labels: Sequence[Label]) -> Keys:
        return {"reference": labels[self.reference]}

    @property
    def targets(self) -> Ints:
        return np.array([1 - self.reference])

    @property
    def settings(self) -> tuple[float, ...]:
        return self.link.number, 1 - self.reference

    @property
    def _signs(self) -> Floats:
        """1 for the class that is a success, and -1 for the other."""
        return np.array([1.0, -1.0] if self.reference else [-1.0, 1.0])

    def requirements(self) -> list[Floats]:
        return list(self._signs[:, None, None])

    def outcomes(self, eta: Floats) -> Floats:
        success, failure, _ = self.link.shares(eta)
        return np.vstack([success, failure] if self.reference else [failure, success])

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        return np.asarray(self._signs[:, None, None] * self.link.shares(eta)[2])

    def logits(self, shares: Floats) -> Floats:
        return self.link.quantile(shares[self.targets], shares[[self.reference]])

    @property
    def title(self) -> str:
        return f"Binomial {self.link.name} model"

    def owners(self, labels: Sequence[Label], constants: Floats) -> list[None]:
        return [None]

    def logit(self, response: str, labels: Sequence[Label]) -> str:
        return self.link.written(*(f"{response} = {labels[k]}" for k in (1 - self.reference, self.reference)))

    def meaning(self, labels: Sequence[Label]) -> str:
        return f"A positive coefficient favours {labels[1 - self.reference]}."

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        return f"{self.logit(response, labels)} = x'b. {self.meaning(labels)}"

    def odds(self, category: Label | None, labels: Sequence[Label]) -> str | None:
        return self.ratio and f"{labels[1 - self.reference]} vs {labels[self.reference]}"


@dataclass(frozen=True)
class GroupedBinomial(Linked):
    """The outcome is the probability of success."""

    trials: Floats | float = 1.0

    keys: ClassVar[Keys] = {"link": "logit", "trials": None}
    support = "whole numbers, with the successes from 0 to the trials"
    robust = fixed_variance = True
    surprise = staticmethod(squared_residual)
    ends = (0.0, 1.0)
    example_keys = ("link",)

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        return cls(link=Link.of(keys))

    def with_trials(self, trials: Floats | None) -> Self:
        return self if trials is None else replace(self, trials=trials)

    @staticmethod
    def supports(response: Floats) -> Mask:
        return (response >= 0) & (response <= 1)

    @property
    def settings(self) -> tuple[float, ...]:
        return (self.link.number,)

    @staticmethod
    @compiled
    def derivatives(terms: Terms, settings: Floats) -> None:
        trials, successes, failures = terms.trials, terms.scratch[1], terms.scratch[2]
        for i in range(TILE):
            successes[i], failures[i] = trials[i] * terms.response[i], trials[i] * (1 - terms.response[i])
        rest, found, scratch = terms.scratch[3], terms.scratch[4:10], terms.scratch[10:]
        binomial_rest(successes, failures, rest, scratch)
        tails(settings[0], terms.eta[0], found)
        binomial_density(successes, failures, found, rest, terms.log_density, scratch)
        for i in range(TILE):
            terms.score[0, i] = successes[i] * found[LOWER + 1, i] - failures[i] * found[UPPER + 1, i]
            terms.diagonal[0, i] = successes[i] * found[LOWER + 2, i] + failures[i] * found[UPPER + 2, i]
        for i in range(TILE):
            lower, upper = found[LOWER, i] * (successes[i] > 0), found[UPPER, i] * (failures[i] > 0)
            terms.impossible[i] = min(lower, upper) < HOPELESS

    def degenerate(self, response: Floats) -> bool:
        return not response.any() or bool((response == 1).all())

    def start(self, response: Floats, weight: Floats, prior: float) -> Floats:
        weight = weight * self.trials
        successes, failures = (np.array([each @ weight or prior / 2]) for each in (response, 1 - response))
        return self.link.quantile(successes, failures)

    def requirements(self) -> list[Floats]:
        """For no successes, some, and all."""
        return [-np.ones((1, 1)), np.array([[-1.0], [1.0]]), np.ones((1, 1))]

    def kinds(self, response: Floats) -> Ints:
        return np.where(response == 1, 2, response > 0)

    def outcomes(self, eta: Floats) -> Floats:
        return self.link.shares(eta)[0]

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        return self.link.shares(eta)[2][None]

    def distribution(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import betainc

        successes = np.rint(response * self.trials)
        below = betainc(np.maximum(self.trials - successes, 1), successes + 1, self.link.shares(eta[0])[1])
        return np.where(response < 1, below, 1.0)

    def below(self, eta: Floats, response: Floats) -> Floats:
        return np.where(response > 0, self.distribution(eta, np.maximum(response - 1 / self.trials, 0)), 0.0)

    def draw(self, eta: Floats, random: np.random.Generator) -> Ints:
        return np.asarray(random.binomial(np.asarray(self.trials, int), self.outcomes(eta)[0]))

    def deviance(self, eta: Floats, response: Floats) -> Floats:
        from scipy.special import rel_entr

        success, failure, _ = self.link.shares(eta[0])
        return np.asarray(2 * self.trials * (rel_entr(response, success) + rel_entr(1 - response, failure)))

    def pearson(self, eta: Floats, response: Floats) -> Floats:
        success, failure, _ = self.link.shares(eta[0])
        residual = response * failure - (1 - response) * success
        return np.asarray(self.trials * residual**2 / np.maximum(success * failure, np.exp(-SAFE_EXPONENT)))

    @property
    def title(self) -> str:
        return f"Binomial {self.link.name} model"

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        return f"{response} given x is binomial, with {self.link.written('success', 'failure')} = x'b."

    def odds(self, category: Label | None, labels: Sequence[Label]) -> str | None:
        return self.ratio and "success vs failure"


@compiled
def binomial_rest(successes: Floats, failures: Floats, rest: Floats, scratch: Floats) -> None:
    """The part of `binomial_density` that is free of eta. It takes five rows of scratch."""
    trials, part = scratch[0], scratch[1]
    for i in range(TILE):
        trials[i] = successes[i] + failures[i]
    factorial_rest(trials, part, scratch[2:])
    for i in range(TILE):
        share = max(trials[i], 1e-300) / (trials[i] + 1)
        rest[i] = trials[i] * log(share) - (trials[i] + 1) * (share - 1) - part[i]
    for counts in (successes, failures):
        factorial_rest(counts, part, scratch[2:])
        for i in range(TILE):
            rest[i] += part[i]


@compiled
def binomial_density(
    successes: Floats, failures: Floats, found: Floats, rest: Floats, log_density: Floats, scratch: Floats
) -> None:
    """From a link's tails. It takes three rows of scratch.

    It is the density of two Poisson counts given their sum, so it keeps its digits with millions of trials.
    """
    log_mean, mean, minus = scratch[0], scratch[1], scratch[2]
    for i in range(TILE):
        minus[i] = rest[i]
    for tail, counts in ((LOWER, successes), (UPPER, failures)):
        for i in range(TILE):
            log_mean[i] = log(max(successes[i] + failures[i], 1e-300)) + found[tail, i]
        poisson_density(counts, log_mean, minus, mean, log_density)
        for i in range(TILE):
            minus[i] = -log_density[i]
