"""Which maxima of a mixture's likelihood are fits.

The likelihood is unbounded, since a component can shrink onto rows that lie on one line. Near each
such spike are spurious maxima, where a narrow component holds a few rows that almost do.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from subfit.arrays import Floats, Mask

SPARE_ROWS = 2
"""A component needs this many more rows than it has coefficients."""
NARROW = 0.1
"""A component is narrow if its sigma is under this share of the average row's."""
NARROW_ROWS = 10
"""A narrow one needs two rows for each coefficient, and this many more."""


class Degeneracy(Enum):
    POINT_MASS = "a component collapsed onto rows that share one response, or lie exactly on one line"
    FEW_ROWS = "a component emptied, or shrank onto a few rows such as outliers"
    UNSETTLED = "the components could not be told apart, so the likelihood had no clear maximum"


@dataclass(frozen=True)
class Regularity:
    coefficients: int
    """Of one component, without the aliased ones."""
    least_sigma: float
    """Below this, in the family's unit, a sigma is only rounding."""

    def degenerate(self, sigma: Floats, rows: Floats) -> Degeneracy | None:
        """What is wrong with components that have these sigmas and hold this many rows each."""
        few = 2 * self.coefficients + NARROW_ROWS
        if (rows[sigma < self.least_sigma] >= few).any():
            return Degeneracy.POINT_MASS
        needed = np.where(_narrow(sigma, rows), few, self.coefficients + SPARE_ROWS)
        return None if (rows >= needed).all() and (sigma >= self.least_sigma).all() else Degeneracy.FEW_ROWS

    def spurious(self, sigma: Floats, proportion: Floats, member: Floats) -> bool:
        """Whether a narrow component adds no more likelihood than luck would.

        Among n rows there are about n^p lines to choose from, and n widths, so the luckiest adds
        up to (p + 1) log n.
        """
        rows = member.shape[1]
        rest = np.maximum(1 - member, np.finfo(float).eps)
        gain = rows * np.log(np.maximum(1 - proportion, 1 / rows)) - np.log(rest).sum(axis=1)
        return bool((_narrow(sigma, proportion) & (gain < (self.coefficients + 1) * np.log(rows))).any())


def _narrow(sigma: Floats, share: Floats) -> Mask:
    return np.asarray(sigma < NARROW * np.exp(np.log(sigma) @ share / share.sum()))
