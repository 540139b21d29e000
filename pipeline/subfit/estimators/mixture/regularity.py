"""Which maxima of a mixture's likelihood are fits.

The likelihood is unbounded, since a component can shrink onto rows that lie on one line. Near each
such spike are spurious maxima, where a narrow component holds a few rows that almost do.

With memberships r_ik, component k holds sum_i r_ik rows. Taking it out, and sharing its proportion
p_k among the others, would lower the log-likelihood by its *contribution*,

    sum_i w_i log((1 - p_k) / (1 - r_ik)).
"""

from dataclasses import dataclass
from enum import Enum

import numpy as np

from subfit.arrays import Floats, Mask

SPARE_ROWS = 2
"""A component needs this many more rows than coefficients: with one, some line nearly fits them all."""
NARROW = 0.1
"""A component is narrow if its sigma is under this share of the average row's (Hathaway's ratio)."""
NARROW_ROWS = 10
"""A narrow one needs two rows for each coefficient, and this many more, for its sigma to be believed."""
REACH = 2.0
"""In sigmas: the stretch over which a normal component spreads nearly all of its rows."""


class Degeneracy(Enum):
    POINT_MASS = "a component collapsed onto rows that share one response, or lie exactly on one line"
    FEW_ROWS = "a component emptied, or shrank onto a few rows such as outliers"
    UNSETTLED = "the components could not be told apart, so the likelihood had no clear peak"
    LIMIT = "the subsample left some coefficient infinite, which only the other methods can confirm"
    INFERIOR = "the maximum was lower than one with fewer components"


@dataclass(frozen=True)
class Regularity:
    coefficients: int
    """Of one component, without the aliased ones."""
    least_sigma: float
    """Below this, in the family's unit, a sigma is only rounding."""

    def degenerate(self, sigma: Floats, rows: Floats) -> Mask:
        """Whether a component has no width, or holds too few rows for its width. Mixtures may be stacked.

        Rows are counted whole. Even a cluster far from the rest cedes a trace of each row to them.
        """
        needed = np.where(narrow(sigma, rows), self._narrow_rows, self.coefficients + SPARE_ROWS)
        return np.asarray(~((np.rint(rows) >= needed) & (sigma >= self.least_sigma)).all(axis=-1))

    def by_size(self, sigma: Floats, rows: Floats) -> Degeneracy | None:
        """What is wrong with components that have these sigmas and hold this many rows each."""
        if ((sigma < self.least_sigma) & (rows >= self._narrow_rows)).any():
            return Degeneracy.POINT_MASS
        return Degeneracy.FEW_ROWS if self.degenerate(sigma, rows) else None

    def by_rows(self, sigma: Floats, member: Floats, weight: Floats, response: Floats) -> Degeneracy | None:
        """What is wrong with components that have these memberships, (K, n). The weights average 1."""
        rows = member.sum(axis=1)
        if reason := self.by_size(sigma, rows):
            return reason
        for k in np.flatnonzero(narrow(sigma, rows)):
            if self._heaped(response[member[k] > 0.5], sigma[k]):
                return Degeneracy.POINT_MASS
            if self._lucky(member[k], weight):
                return Degeneracy.FEW_ROWS
        return None

    def _lucky(self, member: Floats, weight: Floats) -> bool:
        """Whether a component contributes no more than luck would.

        Among n rows there are about n^p lines to choose from, and n widths, so the luckiest
        contributes up to (p + 1) log n.
        """
        rows = len(weight)
        rest = np.log(np.maximum(1 - member, np.finfo(float).eps)) @ weight
        contribution = rows * np.log(max(1 - float(member @ weight) / rows, 1 / rows)) - rest
        return bool(contribution < (self.coefficients + 1) * np.log(rows))

    def _heaped(self, response: Floats, sigma: float) -> bool:
        """Whether most of a component's responses are in no more heaps than it has coefficients.

        It is then a set of point masses, such as the prices of a tariff, and owes its width to the few
        rows beside them. A heap is a value that outnumbers all the others within `REACH` of it, which
        a response that is merely rounded does not.
        """
        values, counts = np.unique(response, return_counts=True)
        below = np.append(0, counts.cumsum())
        first, last = np.searchsorted(values, values + REACH * sigma * np.array([[-1], [1]]))
        heaps = np.sort(counts[2 * counts > below[last] - below[first]])
        return bool(
            len(response) >= self._narrow_rows and 2 * heaps[-self.coefficients :].sum() > len(response)
        )

    @property
    def _narrow_rows(self) -> int:
        return 2 * self.coefficients + NARROW_ROWS


def narrow(sigma: Floats, share: Floats) -> Mask:
    average = (np.log(sigma) * share).sum(axis=-1, keepdims=True) / share.sum(axis=-1, keepdims=True)
    return np.asarray(sigma < NARROW * np.exp(average))
