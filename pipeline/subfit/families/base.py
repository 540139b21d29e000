"""What every family supplies.

Row i's log-likelihood depends on the parameters only through q linear predictors, eta_i. Arrays
keep rows on the last axis: `eta` and `score` are (q, n). The logits use the sign convention of Ye,
Yu and Ai, models (2.1) to (2.4); classes are numbered from 0.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints, Mask

Entries = Callable[[int, int], Floats | None]
"""Entry (j, k), j <= k, of every row's symmetric q x q matrix; None where it is always zero."""

SAFE_EXPONENT = 300.0
"""exp of this, and a product of two such values, is finite."""


@dataclass(frozen=True)
class Derivatives:
    """Per-row terms, all finite. The costlier ones are computed only when called."""

    log_density: Floats
    score: Floats
    curvature: Entries
    """Minus the second derivative of the log density in eta."""
    impossible: Mask | None = None
    """Rows whose response has no positive probability. Their other terms are placeholders."""

    def matrices(self) -> Floats:
        """Every row's curvature, (n, q, q)."""
        size, rows = self.score.shape
        matrices = np.zeros((rows, size, size))
        for j, k in combinations_with_replacement(range(size), 2):
            if (entry := self.curvature(j, k)) is not None:
                matrices[:, j, k] = matrices[:, k, j] = entry
        return matrices


class Family(ABC):
    """A likelihood. Its first `regressions` predictors have covariates; any others are constants."""

    concave: ClassVar[bool] = True
    ordered_predictors: ClassVar[bool] = False
    """Whether a row's predictors must ascend to give a distribution."""
    advice: ClassVar[str] = "Try fewer terms, or shared slopes."
    """What to try when there is no valid maximum."""

    @property
    @abstractmethod
    def regressions(self) -> int: ...

    @property
    def predictors(self) -> int:
        return self.regressions

    @abstractmethod
    def derivatives(self, eta: Floats, response: NDArray[Any]) -> Derivatives: ...

    def surprise(self, terms: Derivatives, balance: Floats) -> Floats:
        """The size of each row's score, given the inverse of each predictor's mean curvature."""
        return balance @ np.square(terms.score)

    def requirements(self) -> list[Floats]:
        """For each class, an R of full row rank: its probability never falls along z iff R z >= 0.

        A family whose estimates cannot be infinite has none.
        """
        return []

    def probabilities(self, eta: Floats) -> Floats:
        """Class probabilities, (classes, n)."""
        raise NotImplementedError

    def sensitivities(self, eta: Floats, probabilities: Floats) -> Floats:
        """The derivative of each class's probability in each predictor, (classes, q, n)."""
        raise NotImplementedError

    def constants(self) -> list[tuple[str, int]]:
        """The kind of each reported constant, and the regression that it belongs to."""
        return []

    def natural(self, constants: Floats) -> tuple[Floats, Floats]:
        """The reported constants, and their Jacobian in the constant predictors."""
        return constants, np.eye(len(constants))


@dataclass(frozen=True)
class Categorical(Family):
    """A response with `classes` values. Only `baseline` uses `reference`."""

    classes: int
    reference: int = -1
    ordered: ClassVar[bool] = True

    @property
    def regressions(self) -> int:
        return self.classes - 1

    @property
    def targets(self) -> Ints:
        """The class that names each predictor."""
        return np.arange(self.regressions)

    @abstractmethod
    def logits(self, shares: Floats) -> Floats:
        """The eta at which the classes have these probabilities."""

    @abstractmethod
    def equation(self, response: str, reference: str) -> str:
        """What predictor j is the logarithm or logit of."""

    def surprise(self, terms: Derivatives, balance: Floats) -> Floats:
        # Pearson's statistic, 1 / probability - 1, also finds a class that is rare in just one level.
        # Single precision is ample here, and much faster.
        odds: Floats = np.exp(-np.maximum(terms.log_density, -80), dtype=np.float32) - 1
        return odds


def softmax(logits: Floats) -> tuple[Floats, Floats]:
    """Shares of classes with these logits, beside one more with logit 0; and the log normalizer."""
    extreme = logits.max(initial=0) > SAFE_EXPONENT
    shift = logits.max(axis=0, initial=0) if extreme else 0.0
    shares = np.exp(logits - shift if extreme else logits)
    total = shares.sum(axis=0) + np.exp(-shift)
    shares *= 1 / total
    return shares, np.log(total) + shift


def logistic(eta: Floats) -> Floats:
    share: Floats = 1 / (1 + np.exp(np.minimum(-eta, SAFE_EXPONENT)))
    return share
