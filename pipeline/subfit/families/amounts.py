"""What the families of measured amounts share: a mean with a log or identity link, and one constant.

Under the identity link, eta is the mean in multiples of `unit`. The curvature between the mean and the
constant is a multiple of the mean's score, so it is left out, and each is in effect climbed given the other.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from subfit.arrays import Floats
from subfit.compiled.elementary import SAFE_EXPONENT
from subfit.families.base import Block, Family, Keys
from subfit.families.exposures import log_mean_exposure
from subfit.families.links import link_name

LOG_BOUND = SAFE_EXPONENT / 6
"""On the constant, so that products of its squares are finite."""


@dataclass(frozen=True)
class Amount(Family):
    logged: bool
    unit: float = 1.0

    example_keys = ("link",)
    constant: ClassVar[str]
    """The name of what is reported. The constant predictor is its logarithm."""

    @classmethod
    def build(cls, keys: Keys, classes: int) -> Self:
        return cls(link_name(keys, dict.fromkeys([cls.keys["link"], "log", "identity"])) == "log")

    @staticmethod
    @abstractmethod
    def size(response: Floats, weight: Floats) -> float:
        """A change in the mean about which one row has one unit of information."""

    def scaled(self, response: Floats, weight: Floats) -> Self:
        return replace(self, unit=self.size(response, weight))

    def degenerate(self, response: Floats) -> bool:
        return not np.ptp(response)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return Block("mean"), Block(f"log {self.constant}", terms="constant")

    @property
    def couplings(self) -> list[tuple[int, int]]:
        return []

    @property
    def settings(self) -> tuple[float, ...]:
        return self.logged, self.unit

    def start(self, response: Floats, weight: Floats, prior: float) -> Floats:
        mean = np.average(response, weights=weight)
        return np.array([np.log(mean if mean > 0 else self.unit) if self.logged else mean / self.unit, 0])

    def typical_offset(self, offset: Floats, weight: Floats) -> float:
        return (log_mean_exposure if self.logged else super().typical_offset)(offset, weight)

    @property
    def smooth_step(self) -> float:
        """A linear mean may be too large to feel a small step."""
        return super().smooth_step if self.logged else 1.0

    def outcomes(self, eta: Floats) -> Floats:
        return np.exp(np.minimum(eta[:1], SAFE_EXPONENT)) if self.logged else eta[:1] * self.unit

    def outcome_jacobian(self, eta: Floats, outcomes: Floats) -> Floats:
        return np.eye(1, 2)[..., None] * (outcomes if self.logged else np.full_like(outcomes, self.unit))

    @property
    def coefficient_scale(self) -> float:
        return 1.0 if self.logged else self.unit

    @property
    def ratio(self) -> str | None:
        return "ratio of means" if self.logged else None

    @property
    def mean_in_words(self) -> str:
        return "exp(x'b)" if self.logged else "x'b"

    def constants(self) -> list[tuple[str, int]]:
        return [(self.constant, 0)]
