"""R's `bs` and `ns`.

Between two knots each function is a polynomial. So a basis is turned once into a table of polynomials, and a
compiled loop evaluates each of them on a whole tile. In vector instructions, that is quicker than to look up
each row's own.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.compiled import TILE, compiled, run
from subfit.design.bases.base import Basis, Constants
from subfit.design.bases.summaries import Spread
from subfit_io.errors import DataError

CUBIC = 4
"""Coefficients of a cubic. Lower degrees are padded to it, since its loop is written out."""


@dataclass(frozen=True)
class Spline(Basis):
    """B-splines, or their combinations that are straight from the bounds on, if `natural`."""

    degree: int
    natural: bool
    intercept: bool
    """Whether it keeps the first function, which the model's intercept makes redundant."""
    knots: tuple[float, ...] | int
    """Those inside the bounds; or how many to put at quantiles."""
    bounds: tuple[float, float]
    """One that is infinite is to be learnt."""
    ends: bool
    """Whether there are no values beyond the given bounds. Otherwise the outer pieces go on, as in R."""

    @property
    def width(self) -> int:
        knots = self.knots if isinstance(self.knots, int) else len(self.knots)
        return knots + self.degree + self.intercept - 2 * self.natural

    @property
    def given(self) -> Constants | None:
        if isinstance(self.knots, int) or not np.isfinite(self.bounds).all():
            return None
        return Constants(knots=self.knots, bounds=self.bounds)

    def summarize(self, values: Floats, position: Ints) -> Spread:
        if np.isfinite(self.bounds).any():
            inside = (self.bounds[0] <= values) & (values <= self.bounds[1])
            values, position = values[inside], position[inside]
        return Spread.of(values, position if isinstance(self.knots, int) else None)

    def learn(self, summary: Spread) -> Constants:
        if summary.low > summary.high:
            raise DataError("has no value inside its bounds. Widen them.")
        low, high = np.where(np.isfinite(self.bounds), self.bounds, (summary.low, summary.high)).tolist()
        if low == high:
            raise DataError(f"has no range: every value is {low:.15g}. Remove the term.")
        knots = tuple(summary.quantiles(self.knots).tolist()) if isinstance(self.knots, int) else self.knots
        if not all(low <= knot <= high for knot in knots):
            raise DataError(f"needs its knots inside the data's range, {low:.15g} to {high:.15g}. Move them.")
        if self.natural and high in knots:
            raise DataError(
                f"would have a knot at its upper bound, {high:.15g}. Lower df, or give other knots."
            )
        return Constants(knots=knots, bounds=(low, high))

    def suits(self, constants: Constants) -> bool:
        knots, bounds = constants.knots, constants.bounds
        if len(bounds) != 2 or len(knots) != (self.knots if isinstance(self.knots, int) else len(self.knots)):
            return False
        return bounds[0] < bounds[1] and bool((np.diff([bounds[0], *knots, bounds[1]]) >= 0).all())

    def fill(self, out: Floats, values: Floats, constants: Constants, *, slopes: bool = False) -> None:
        if slopes and not self.degree:
            return out.fill(np.nan)
        run(_fill, _pieces(self, constants, slopes), np.ascontiguousarray(values, np.float64), out)

    def refuses(self, value: float) -> bool:
        return self.ends and not self.bounds[0] <= value <= self.bounds[1]


class Pieces(NamedTuple):
    """Polynomials, each one function's on one interval, in the order of the intervals."""

    starts: Floats
    stops: Floats
    origins: Floats
    rates: Floats
    """The polynomial is in (x - origin) rate."""
    columns: Ints
    coefficients: Floats
    """(pieces, powers), from the constant up."""
    low: float
    high: float
    """The functions are NaN except from the one, up to the other."""


@lru_cache(maxsize=256)
def _pieces(spline: Spline, constants: Constants, slopes: bool) -> Pieces:
    degree, (low, high) = spline.degree, constants.bounds
    knots = np.pad([low, *constants.knots, high], degree, mode="edge")
    ends = spline.bounds if spline.ends else (-np.inf, np.inf)
    breaks = np.array([ends[0], *np.unique(knots), np.nextafter(ends[1], np.inf)])
    # An interval beyond a bound has the polynomials of the one next to it, expanded about that bound.
    spans = np.pad(np.flatnonzero(np.diff(knots)), 1, mode="edge")
    origins, rates = np.append(low, breaks[1:-1]), 1 / (knots[spans + 1] - knots[spans])

    def b_splines(interval: int) -> Floats:
        table, span = np.zeros((len(knots) - degree - 1, max(degree + 1, CUBIC))), spans[interval]
        table[span - degree : span + 1, : degree + 1] = _recursion(knots, span, degree, origins[interval])
        return table[0 if spline.intercept else 1 :]

    straight = None
    if spline.natural:
        # The combinations with no second derivative at either bound, as R's QR decomposition chooses them.
        bends = np.transpose([b_splines(end)[:, 2] for end in (0, -1)]) + 0.0  # -0 would turn a sign
        straight = np.linalg.qr(bends, mode="complete")[0][:, 2:].T
    found: list[tuple[tuple[int, int], Floats]] = []
    for interval in range(len(spans)):
        table = b_splines(interval)
        if straight is not None:
            table = straight[:, (used := table.any(axis=1))] @ table[used]
            table[:, 2:] *= 0 < interval < len(spans) - 1
        if slopes:
            table = np.roll(table * np.arange(table.shape[1]), -1, axis=1) * rates[interval]
        found += [
            ((interval, column), table[column].copy())
            for column in np.flatnonzero(table.any(axis=1)).tolist()
        ]
    at, columns = np.array([place for place, _ in found], np.intp).reshape(-1, 2).T.copy()
    coefficients = np.reshape([row for _, row in found], (-1, max(degree + 1, CUBIC)))
    start, stop = breaks[[0, -1]].tolist()
    return Pieces(breaks[at], breaks[at + 1], origins[at], rates[at], columns, coefficients, start, stop)


def _recursion(knots: Floats, span: int, degree: int, origin: float) -> Floats:
    """The B-splines that are not zero after `knots[span]`, by the recursion of Cox and de Boor.

    Each row is a polynomial in (x - origin) / the span's length.
    """
    step, splines = knots[span + 1] - knots[span], np.eye(1, degree + 1)
    for order in range(1, degree + 1):
        left, right = knots[span - order + 1 : span + 1, None], knots[span + 1 : span + order + 1, None]
        shares = splines / (right - left)
        raised = np.roll(shares, 1, axis=1) * step
        splines = np.zeros((order + 1, degree + 1))
        splines[:-1] += (right - origin) * shares - raised
        splines[1:] += (origin - left) * shares + raised
    return splines


@compiled
def _fill(pieces: Pieces, values: Floats, out: Floats) -> int:
    low, high = pieces.low, pieces.high
    for first in range(0, len(values), TILE):
        x = values[first : first + TILE]
        for column in range(len(out)):
            row = out[column, first : first + TILE]
            for i in range(len(x)):
                row[i] = 0.0 if (low <= x[i]) & (x[i] < high) else np.nan
        inside = 0
        for piece in range(len(pieces.columns)):
            start, stop = pieces.starts[piece], pieces.stops[piece]
            if not piece or stop != pieces.stops[piece - 1]:
                inside = 0
                for i in range(len(x)):
                    inside += (start <= x[i]) & (x[i] < stop)
            if inside:
                _add(pieces, piece, x, out[pieces.columns[piece], first : first + TILE])
    return 0


@compiled
def _add(pieces: Pieces, piece: int, x: Floats, row: Floats) -> None:
    start, stop, c = pieces.starts[piece], pieces.stops[piece], pieces.coefficients[piece]
    origin, rate, c0, c1, c2, c3 = pieces.origins[piece], pieces.rates[piece], c[0], c[1], c[2], c[3]
    if len(c) == CUBIC:
        for i in range(len(x)):
            u = (x[i] - origin) * rate
            if (start <= x[i]) & (x[i] < stop):
                row[i] = c0 + u * (c1 + u * (c2 + u * c3))
        return
    for i in range(len(x)):
        if start <= x[i] < stop:
            u, total = (x[i] - origin) * rate, 0.0
            for power in range(len(c) - 1, -1, -1):
                total = total * u + c[power]
            row[i] = total
