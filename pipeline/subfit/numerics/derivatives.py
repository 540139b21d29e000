"""Each row's own terms, for the steps that need more than their sums."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from subfit.arrays import Floats
from subfit_io.caching import cached_property

Entries = Mapping[tuple[int, int], Floats]
"""Entry (j, k), j <= k, of every row's symmetric q x q matrix. Those that are always zero are left out."""


@dataclass(frozen=True)
class Derivatives:
    log_density: Floats
    score: Floats
    diagonal: Floats
    """The size of each row's curvature in each predictor, (q, n)."""
    find_curvature: Callable[[], Entries]

    @cached_property
    def curvature(self) -> Entries:
        """Minus the second derivative of the log density in eta. It takes q^2 numbers a row."""
        return self.find_curvature()

    def matrices(self) -> Floats:
        """Every row's curvature, (n, q, q)."""
        size, rows = self.score.shape
        matrices = np.zeros((rows, size, size))
        for (j, k), entry in self.curvature.items():
            matrices[:, j, k] = matrices[:, k, j] = entry
        return matrices

    def curvature_times(self, move: Floats) -> Floats:
        """Each row's curvature times its move in eta, (q, n): to first order, the fall in its score."""
        product = np.zeros_like(move)
        for (j, k), entry in self.curvature.items():
            product[j] += entry * move[k]
            product[k] += entry * move[j] * (j != k)
        return product

    def beyond_tangent(self, anchor: "Derivatives", move: Floats) -> Floats:
        """Each row's log density less its tangent at the anchor, from which eta has made this move."""
        remainder: Floats = self.log_density - anchor.log_density - np.einsum("jn,jn->n", anchor.score, move)
        return remainder
