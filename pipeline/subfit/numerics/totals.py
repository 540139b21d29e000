"""Sums over rows at one theta, and requests for them.

With w_i a row's weight, u_i its score and H_i minus its Hessian, the gradient is sum w_i u_i, the information
sum w_i H_i, and the meat sum m_i u_i u_i'. The kind of standard error chooses m_i.
"""

from dataclasses import dataclass
from typing import Literal

from subfit.arrays import Floats
from subfit.design.encoding.rows import Rows


@dataclass(frozen=True)
class MeatWeight:
    """m_i, which is w_i or its square."""

    power: Literal[1, 2]

    def __call__(self, rows: Rows) -> Floats:
        return rows.weight**self.power


@dataclass(frozen=True)
class Sums:
    """The d x d sums to take, besides the value and the gradient."""

    information: bool = False
    meat: MeatWeight | None = None


GRADIENT, INFORMATION = Sums(), Sums(information=True)


@dataclass(frozen=True)
class Totals:
    value: float
    gradient: Floats
    information: Floats | None = None
    meat: Floats | None = None
    impossible: int = 0
    """Rows whose own response has no positive probability."""
    crossed: int = 0
    """Rows on which some other outcome has a negative one."""

    def __add__(self, other: "Totals") -> "Totals":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Totals(*(None if a is None or b is None else a + b for a, b in pairs))  # type: ignore[arg-type]

    def less(self, other: "Totals") -> "Totals":
        """The difference of the sums. The counts of rows stay ours."""
        information, meat = (
            None if ours is None or theirs is None else ours - theirs
            for ours, theirs in ((self.information, other.information), (self.meat, other.meat))
        )
        gradient = self.gradient - other.gradient
        return Totals(self.value - other.value, gradient, information, meat, self.impossible, self.crossed)
