"""The limiting model of separated data (Geyer, 2009).

A family states, for each class y, a matrix R_y, (m, q), of *requirements*: the class's probability never
falls as eta moves along z exactly when R_y z >= 0. For a row i and a direction d of the parameters, the
*margins* are R_y Z_i d. A direction of recession has no negative margin on any row's own class.

The limiting model goes infinitely far along such a direction from a finite theta. A requirement with a
positive margin is then met for certain, and the others are as theta makes them. So it is the plain model
at an eta that is moved just far enough to saturate those requirements, and no further.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.design.encoding.rows import Rows
from subfit.numerics.linear import TIE, tied
from subfit.numerics.model import Model

SATURATED = 100.0
"""A logit that is as good as infinite, and small enough to leave the others their digits."""
STRAY = 1e-9
"""Probability that the classes with a limit may lack, or have too much, by rounding."""
TILE_VALUES = 1 << 20


def term_sizes(model: Model, rows: Rows) -> Rows:
    """|X|, raised so that a margin within a working column's own rounding is a tie."""
    noise = np.broadcast_to(model.matrix.noise, model.matrix.width)[model.matrix.design.dense]
    return replace(rows, dense=np.abs(rows.dense) + noise[:, None] / TIE)


def margins(model: Model, directions: Floats, rows: Rows) -> Callable[[Floats], Floats]:
    """For k directions, the function from some requirements, (m, q), to their margins, (k, m, n)."""
    speed, size = (
        model.eta_change(directions, rows),
        model.eta_change(np.abs(directions), term_sizes(model, rows)),
    )
    return lambda requirements: tied(requirements @ speed, np.abs(requirements) @ size)


def generic(basis: Floats) -> Floats:
    """(d, 1): a combination of the basis that moves every row that any of it does, barring a miracle."""
    return np.asarray(basis @ (2 + np.cos(np.arange(basis.shape[1])))[:, None])


def moved_tiles(model: Model, basis: Floats, rows: Rows, directions: int) -> Iterator[Ints]:
    """The rows whose eta the basis moves, in tiles that suit so many directions."""
    probe = generic(basis)
    speed, size = (
        model.eta_change(probe, rows)[0],
        model.eta_change(generic(np.abs(basis)), term_sizes(model, rows))[0],
    )
    moved = np.flatnonzero(tied(speed, size, TIE / 1000).any(axis=0))
    step = TILE_VALUES // (directions * model.family.predictors + 1) + 1
    return (moved[start : start + step] for start in range(0, len(moved), step))


@dataclass(frozen=True, eq=False)
class LimitingModel(Model):
    null_space: Floats = field(kw_only=True)
    """(d, f): the span of the directions of recession. The likelihood is constant along it."""
    directions: Floats = field(kw_only=True)
    """(d, k): directions of recession, which are the edges of their cone if it has few enough."""

    @classmethod
    def of(cls, model: Model, null_space: Floats, directions: Floats) -> "LimitingModel":
        return cls(*_parts(model), null_space=null_space, directions=directions)

    @property
    def unlimited(self) -> Model:
        return Model(*_parts(self))

    @property
    def flat(self) -> Floats:
        return self.null_space

    def observed_eta(self, eta: Floats, rows: Rows) -> Floats:
        eta = eta.copy()
        for tile in moved_tiles(self, self.null_space, rows, self.directions.shape[1]):
            for y in np.unique(rows.response[tile]):
                some = tile[rows.response[tile] == y]
                margin = margins(self, self.directions, rows[some])(self._requirements[y][0])
                eta[:, some] = self._saturated(eta[:, some], y, margin)
        return eta

    def outcomes(self, eta: Floats, rows: Rows) -> Floats:
        """NaN on a row whose limit depends on the direction. Curves that cross give a negative value."""
        shares = super().outcomes(eta, rows)
        for tile, limits in self._limits(eta, rows):
            found = np.array([self.family.outcomes(at)[y] * live for y, (live, at) in enumerate(limits)])
            rest = 1 - found.sum(axis=0)
            crossed = np.flatnonzero(rest < -STRAY)
            found[np.array([live for live, _ in limits])[:, crossed].argmin(axis=0), crossed] = rest[crossed]
            shares[:, tile] = found / np.where(rest > STRAY, np.nan, found.sum(axis=0))
        return shares

    def outcome_jacobian(self, eta: Floats, outcomes: Floats, rows: Rows) -> Floats:
        found, family = super().outcome_jacobian(eta, outcomes, rows), self.family
        for tile, limits in self._limits(eta, rows):
            for y, (live, at) in enumerate(limits):
                found[y][:, tile] = family.outcome_jacobian(at, family.outcomes(at))[y] * live
        return found

    def _limits(self, eta: Floats, rows: Rows) -> Iterator[tuple[Ints, list[tuple[Mask, Floats]]]]:
        """For each class, the rows on which no direction lowers it, and the eta of its limit there.

        A row's limit is the same in every direction exactly when these classes hold all its probability.
        """
        for tile in moved_tiles(self, self.null_space, rows, self.directions.shape[1]):
            of, limits = margins(self, self.directions, rows[tile]), []
            for y, (requirements, _) in enumerate(self._requirements):
                margin = of(requirements)
                limits.append((margin.min(axis=(0, 1)) >= 0, self._saturated(eta[:, tile], y, margin)))
            yield tile, limits

    def _saturated(self, eta: Floats, y: int, margin: Floats) -> Floats:
        requirements, inverse = self._requirements[y]
        short: Floats = np.maximum(SATURATED - requirements @ eta, 0) * (margin.max(axis=0) > 0)
        return eta + inverse @ short

    @cached_property
    def _requirements(self) -> list[tuple[Floats, Floats]]:
        """Each R_y, with its right inverse."""
        return [(each, np.asarray(np.linalg.pinv(each), float)) for each in self.family.requirements()]


def _parts(model: Model) -> list[Any]:
    return [getattr(model, each.name) for each in fields(Model)]
