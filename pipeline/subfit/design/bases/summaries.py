"""Small summaries of a column that add up batch by batch: its moments, and a sample for its quantiles."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints
from subfit.compiled import compiled, run
from subfit.compiled.elementary import uniform

QUANTILE_ROWS = 1_000_000
"""Up to this many values are all kept. Of more, between half this many and this many are."""
_STREAM = int.from_bytes(b"knots")
_DEPTHS = 64
_MANY_PIECES = 256


@dataclass(frozen=True)
class Quadrature:
    """Weighted points with the same moments as the values, up to order 2 `size` - 1.

    They are the Gauss rule of Golub and Welsch (1969). Sums of powers would add more simply, but lose
    digits at every order.
    """

    nodes: Floats
    weights: Floats
    size: int

    @classmethod
    def of(cls, values: Floats, weights: Floats, size: int) -> "Quadrature":
        if len(values) <= size:
            return cls(values, weights, size)
        centers, scales = cls(values, weights, size).recurrence()
        nodes, vectors = np.linalg.eigh(np.diag(centers - centers[0]) + np.diag(scales[1:], -1))
        return cls(nodes + centers[0], (scales[0] * vectors[0]) ** 2, size)

    def __add__(self, other: "Quadrature") -> "Quadrature":
        return self.of(np.append(self.nodes, other.nodes), np.append(self.weights, other.weights), self.size)

    def recurrence(self) -> tuple[Floats, Floats]:
        """The c and s of the orthonormal polynomials, by Stieltjes' procedure.

        p_0 = 1 / s_0,  p_(k+1) = ((x - c_k) p_k - s_k p_(k-1)) / s_(k+1). Where the points run out, s is 0.
        """
        centers, scales = np.zeros(self.size), np.zeros(self.size)
        scales[0] = np.sqrt(total := self.weights.sum())
        mean = self.nodes @ self.weights / total
        x, previous, current = self.nodes - mean, np.zeros(len(self.nodes)), np.sqrt(self.weights) / scales[0]
        for k in range(self.size):
            following = x * current
            centers[k] = following @ current
            if k + 1 == self.size:
                break
            previous *= scales[k]
            following -= previous
            following -= np.multiply(current, centers[k], out=previous)
            scales[k + 1] = np.sqrt(following @ following)
            if not scales[k + 1]:
                break
            following /= scales[k + 1]
            previous, current = current, following
        return centers + mean, scales


@dataclass(frozen=True)
class Spread:
    """The least and the greatest value, and a sample of the values.

    Each row's position gives it a depth, which is d or more with probability 2^-d. The sample has the rows
    from the least depth that leaves few enough. So it does not depend on how they were batched.
    """

    low: float
    high: float
    pieces: tuple[tuple[Floats, NDArray[np.uint8]], ...] = ()
    """Values, and their depths."""
    depth: int = 0

    @classmethod
    def of(cls, values: Floats, position: Ints | None) -> "Spread":
        """With no positions, it keeps no sample."""
        low, high = float(values.min(initial=np.inf)), float(values.max(initial=-np.inf))
        if position is None:
            return cls(low, high)
        depths = np.empty(len(values), np.uint8)
        run(_depths, np.ascontiguousarray(position, np.int64), depths)
        return cls(low, high) + cls(low, high, ((values.copy(), depths),))

    def __add__(self, other: "Spread") -> "Spread":
        depth = max(self.depth, other.depth)
        pieces = self._from(depth).pieces + other._from(depth).pieces
        if len(pieces) > _MANY_PIECES:
            values, depths = map(np.concatenate, zip(*pieces, strict=True))
            pieces = ((values, depths),)
        total = Spread(min(self.low, other.low), max(self.high, other.high), pieces, depth)
        while sum(len(values) for values, _ in total.pieces) > QUANTILE_ROWS:
            total = total._from(total.depth + 1)
        return total

    def quantiles(self, count: int) -> Floats:
        """Those that cut the values into `count` + 1 equal shares, as R's `quantile` does by default."""
        if not count:
            return np.empty(0)
        values = np.concatenate([values for values, _ in self.pieces])
        values.sort()
        below, share = np.divmod((len(values) - 1) * np.arange(1, count + 1), count + 1)
        low, high = values[below], values[np.minimum(below + 1, len(values) - 1)]
        return np.asarray(low + (high - low) * share / (count + 1))

    def _from(self, depth: int) -> "Spread":
        if depth == self.depth:
            return self
        places = (np.flatnonzero(depths >= depth) for _, depths in self.pieces)
        pieces = tuple((v.take(at), d.take(at)) for (v, d), at in zip(self.pieces, places, strict=True))
        return Spread(self.low, self.high, pieces, depth)


@compiled
def _depths(position: Ints, depths: NDArray[np.uint8]) -> int:
    """The zeros that lead a uniform number, from its exponent."""
    for i in range(len(depths)):
        exponent = int(np.float64(uniform(_STREAM, position[i])).view(np.int64) >> 52)
        depths[i] = min(1022 - exponent, _DEPTHS)
    return 0
