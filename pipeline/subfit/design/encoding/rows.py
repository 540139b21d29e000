"""Encoded rows: the design matrix X (columns by rows), the response and the weights.

X is held in two parts. `dense` has the ordinary columns, and its first row is all ones whether or
not the model has an intercept. An indicator term with many columns is one row of `codes`: code c
puts a 1 in the term's c-th column, and code 0 (the base level) in none.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints, Mask


@dataclass(frozen=True)
class Rows:
    """Usable rows, in the order of the data."""

    dense: Floats
    codes: Ints
    response: NDArray[Any]
    """Class numbers from 0, in the order of the levels; or float64 values."""
    weight: Floats
    position: Ints
    """Row numbers in the whole data set, counted from 0 before any filter."""
    trials: Floats | None = None
    """If there are any, the response is the share of them that are successes."""

    def __len__(self) -> int:
        return len(self.position)

    def __getitem__(self, which: slice | Ints | Mask) -> "Rows":
        if isinstance(which, slice):
            return Rows(*(part[..., which] for part in self._parts))
        index = np.flatnonzero(which) if which.dtype == bool else which
        return Rows(*(part.take(index, axis=-1) for part in self._parts))

    @property
    def _parts(self) -> list[NDArray[Any]]:
        return [part for part in vars(self).values() if part is not None]

    def sizes(self) -> "Rows":
        """The rows with |X| in place of X."""
        return replace(self, dense=np.abs(self.dense))

    @staticmethod
    def join(pieces: Sequence["Rows"]) -> "Rows":
        parts = zip(*(piece._parts for piece in pieces), strict=True)
        return Rows(*(np.concatenate(part, axis=-1) for part in parts))
