"""Which maxima of a mixture's likelihood are fits.

The likelihood is unbounded, since a component can shrink onto rows that lie on one line. Near each
such spike are spurious maxima, where a narrow component holds a few rows that almost do.
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from subfit.arrays import Floats

SPARE_ROWS = 2
"""A component needs this many more rows than it has coefficients."""
NARROW = 0.1
"""A component is narrow if its sigma is under this share of the average row's."""
NARROW_ROWS = 10
"""A narrow one needs two rows for each coefficient, and this many more."""


class Flaw(Enum):
    POINT_MASS = "a component collapsed onto rows that share one response, or lie exactly on one line"
    FEW_ROWS = "a component emptied, or shrank onto a few rows"
    UNSETTLED = "the components could not be told apart, so the likelihood had no clear peak"


@dataclass(frozen=True)
class Yardstick:
    coefficients: int
    """Of one component, without the aliased ones."""
    least_sigma: float
    """Below this, in the family's unit, a sigma is only rounding."""

    def degenerate(self, sigma: Floats, rows: Floats) -> Flaw | None:
        """What is wrong with components that have these sigmas and hold this many rows each."""
        narrow = sigma < NARROW * np.exp(np.log(sigma) @ rows / rows.sum())
        few = 2 * self.coefficients + NARROW_ROWS
        if (rows[sigma < self.least_sigma] >= few).any():
            return Flaw.POINT_MASS
        needed = np.where(narrow, few, self.coefficients + SPARE_ROWS)
        return None if (rows >= needed).all() and (sigma >= self.least_sigma).all() else Flaw.FEW_ROWS
