"""R's `bs` and `ns`.

Between two knots each function is a polynomial. So a basis is turned once into a table of polynomials, and a
compiled loop finds each row's piece and evaluates the few that are not zero there.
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
        run(_fill, _pieces(self, constants, slopes), np.ascontiguousarray(values, np.float64), out)

    def refuses(self, value: float) -> bool:
        return self.ends and not self.bounds[0] <= value <= self.bounds[1]


class Pieces(NamedTuple):
    """Piece p lies from `breaks[p - 1]` up to `breaks[p]`. Its polynomials are in (x - origin) rate."""

    breaks: Floats
    origins: Floats
    rates: Floats
    columns: Ints
    """(pieces, most): the functions that are not zero on each piece, padded with some that are."""
    coefficients: Floats
    """(pieces, most, powers), from the constant up."""
    low: float
    high: float
    """Beyond these two, the functions are NaN."""


@lru_cache(maxsize=256)
def _pieces(spline: Spline, constants: Constants, slopes: bool) -> Pieces:
    degree, (low, high) = spline.degree, constants.bounds
    knots = np.pad([low, *constants.knots, high], degree, mode="edge")
    breaks = np.unique(knots)
    # A piece beyond a bound is the one next to it, expanded about that bound.
    spans = np.pad(np.flatnonzero(np.diff(knots)), 1, mode="edge")
    origins, steps = np.append(low, breaks), knots[spans + 1] - knots[spans]

    def b_splines(piece: int) -> Floats:
        table, span = np.zeros((len(knots) - degree - 1, max(degree + 1, CUBIC))), spans[piece]
        table[span - degree : span + 1, : degree + 1] = _recursion(knots, span, degree, origins[piece])
        return table[0 if spline.intercept else 1 :]

    straight = None
    if spline.natural:
        # The combinations with no second derivative at either bound, as R's QR decomposition chooses them.
        bends = np.transpose([b_splines(piece)[:, 2] for piece in (0, -1)]) + 0.0  # -0 would turn a sign
        straight = np.linalg.qr(bends, mode="complete")[0][:, 2:].T
    columns, tables = [], []
    for piece in range(len(spans)):
        table = b_splines(piece)
        if straight is not None:
            table = straight[:, (used := table.any(axis=1))] @ table[used]
            table[:, 2:] *= 0 < piece < len(breaks)
        if slopes:
            table = np.roll(table * np.arange(table.shape[1]), -1, axis=1) / steps[piece]
        # The reflections of the decomposition mix at most three more functions into a piece.
        columns.append(np.argsort(~table.any(axis=1), kind="stable")[: degree + 1 + 3 * spline.natural])
        tables.append(table[columns[-1]])
    most = max(int(table.any(axis=1).sum()) for table in tables)
    ends = (np.inf, -np.inf) if slopes and not degree else spline.bounds if spline.ends else (-np.inf, np.inf)
    kept = np.array([each[:most] for each in columns]), np.array([each[:most] for each in tables])
    return Pieces(breaks, origins, 1 / steps, *kept, float(ends[0]), float(ends[1]))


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
    breaks, powers = pieces.breaks, pieces.coefficients.shape[2]
    for start in range(0, len(values), TILE):
        tile = values[start : start + TILE]
        for column in range(len(out)):
            row = out[column, start : start + TILE]
            for i in range(len(tile)):
                row[i] = 0.0 if (pieces.low <= tile[i]) & (tile[i] <= pieces.high) else np.nan
        for i in range(len(tile)):
            x, piece = tile[i], np.uint64(0)
            for k in range(len(breaks)):
                piece += np.uint64(breaks[k] <= x)
            u, at = (x - pieces.origins[piece]) * pieces.rates[piece], np.uint64(start + i)
            for k in range(pieces.columns.shape[1]):
                c, total = pieces.coefficients[piece, k], 0.0
                if powers == CUBIC:
                    total = c[0] + u * (c[1] + u * (c[2] + u * c[3]))
                else:
                    for power in range(powers):
                        total = total * u + c[powers - 1 - power]
                out[np.uint64(pieces.columns[piece, k]), at] += total
    return 0
