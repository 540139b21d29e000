"""What the logit models of Ye, Yu and Ai share: J classes, J - 1 logits, and probabilities as outcomes.

eta has the sign of their models (2.1) to (2.4), and the classes are numbered from 0.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats, Ints, Label
from subfit.compiled import TILE, compiled
from subfit.compiled.elementary import SAFE_EXPONENT, exp
from subfit.families.base import Block, Example, Family, Keys, Slopes, Terms
from subfit.families.links import Link, Linked
from subfit.families.shares import example_shares
from subfit.limits import MAX_CLASSES


@dataclass(frozen=True)
class Categorical(Family):
    classes: int

    categorical = True
    advice = "Try fewer terms, or shared slopes."
    example_keys: ClassVar[tuple[str, ...]] = ("classes", "proportions")
    example_classes: ClassVar[int] = 3

    @abstractmethod
    def logits(self, shares: Floats) -> Floats:
        """The eta at which the classes have these probabilities."""

    @abstractmethod
    def logit(self, response: str, labels: Sequence[Label]) -> str:
        """What predictor j is the logarithm or logit of."""

    @abstractmethod
    def meaning(self, labels: Sequence[Label]) -> str:
        """What a positive coefficient favours."""

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (Block("logit", self.classes - 1),)

    def start(self, response: Ints, weight: Floats, prior: float) -> Floats:
        return self.logits(np.bincount(response, weight, self.classes).astype(float) + prior / 2)

    @staticmethod
    @compiled
    def surprise(terms: Terms, balance: Floats, out: Floats) -> None:
        """Pearson's statistic, 1 / probability - 1, also finds a class that is rare in just one level."""
        for i in range(TILE):
            out[i] = exp(min(-terms.log_density[i], 80.0)) - 1

    def distribution(self, eta: Floats, response: Ints) -> Floats:
        return np.asarray(self.outcomes(eta).cumsum(axis=0)[response, np.arange(len(response))])

    def draw(self, eta: Floats, random: np.random.Generator) -> Ints:
        bounds = self.outcomes(eta)[:-1].cumsum(axis=0)
        return np.asarray((bounds < random.random(eta.shape[1])).sum(axis=0, dtype=np.int8))

    @property
    def ratio(self) -> str | None:
        return "odds ratio"

    def owners(self, labels: Sequence[Label], constants: Floats) -> Sequence[Label | None]:
        return [labels[number] for number in self.targets]

    def equation(self, response: str, labels: Sequence[Label]) -> str:
        sign, listed = "-" * (self.coefficient_scale < 0), ", ".join(str(labels[j]) for j in self.targets)
        return (
            f"{self.logit(response, labels)} = {sign}x'b_j, for j = {listed}, where b_j is the coefficients "
            f"of category j, its intercept included, with the shared ones. {self.meaning(labels)}"
        )

    @classmethod
    def example(cls, settings: Keys, slopes: Slopes) -> Example:
        shares = example_shares(settings, "classes", cls.example_classes, (2, MAX_CLASSES))
        family = cls.build({**cls.keys, "link": settings["link"]}, len(shares))
        patterns = (
            np.ones(len(shares) - 1) if cls.keys.get("shared") == "all" else np.arange(1.0, len(shares))
        )
        return Example(family, np.column_stack([family.logits(shares), slopes(patterns)]))


@dataclass(frozen=True)
class Ordinal(Categorical):
    direction: str = "lower"

    keys: ClassVar[Keys] = {"levels": None, "direction": "higher", "shared": "all", "extra_terms": {}}
    ordered = True

    @abstractmethod
    def sides(self, level: Label | None, after: Label | None) -> tuple[str, str]:
        """The lower and the higher outcomes of a level's logit; or, for None, of every level's."""

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        return cls(classes, keys["direction"])

    @property
    def coefficient_scale(self) -> float:
        return -1.0 if self.direction == "higher" else 1.0

    def meaning(self, labels: Sequence[Label]) -> str:
        ranking = " < ".join(map(str, labels))
        return f"The levels are {ranking}, and a positive coefficient favours {self.direction} ones."

    def odds(self, category: Label | None, labels: Sequence[Label]) -> str | None:
        if self.ratio is None:
            return None
        lower, higher = self.sides(category, None if category is None else labels[labels.index(category) + 1])
        return f"{higher} vs {lower}" if self.direction == "higher" else f"{lower} vs {higher}"


@dataclass(frozen=True)
class LinkedOrdinal(Linked, Ordinal):
    """In which any link may stand for the logit."""

    keys: ClassVar[Keys] = {**Ordinal.keys, "link": "logit"}
    example_keys = (*Ordinal.example_keys, "link")

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        return cls(classes, keys["direction"], link=Link.of(keys))


def softmax(logits: Floats) -> tuple[Floats, Floats]:
    """Shares of classes with these logits, beside one more with logit 0; and the log normalizer."""
    extreme = logits.max(initial=0) > SAFE_EXPONENT
    shift = logits.max(axis=0, initial=0) if extreme else 0.0
    shares = np.exp(logits - shift if extreme else logits)
    total = shares.sum(axis=0) + np.exp(-shift)
    shares *= 1 / total
    return shares, np.log(total) + shift
