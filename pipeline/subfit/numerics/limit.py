"""The limiting model of separated data (Geyer, 2009).

A family states, for each class y, a matrix R_y, (m, q), of *requirements*: the class's probability never
falls as eta moves along z exactly when R_y z >= 0. For a row i and a direction d of the parameters, the
*margins* are R_y Z_i d. A direction of recession has no negative margin on any row's own class.

The limiting model goes infinitely far along such a direction from a finite theta. A requirement with a
positive margin is then met for certain, and the others are as theta makes them. So it is the plain model
at an eta that is moved just far enough to saturate those requirements, and no further.

On any row, each class is judged by its own requirements. It has that limit if no direction gives one a
negative margin, and the limit 0 if all directions do so for the same one. Otherwise it is *open*.

A numeric response has *kinds* in place of classes, such as zero and positive counts. Its mean goes to one of
the family's `ends` if the directions move its regression only that way, and is open if they move it both
ways.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from subfit.arrays import Floats, Ints, Mask
from subfit.compiled import Packed
from subfit.design.encoding.rows import Rows
from subfit.families.base import SATURATED
from subfit.numerics.kernel import Sampling
from subfit.numerics.layout import KEEP_ALL, Layout
from subfit.numerics.linear import TIE, pruned, tied
from subfit.numerics.model import Model
from subfit.numerics.sweep import GivenSweep, Sweep

VANISHED = float(np.exp(-SATURATED / 2))
"""A derivative under this is what saturation leaves of zero."""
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


@dataclass(frozen=True)
class _Limits:
    """On some of the rows that move."""

    tile: Ints
    outcomes: Floats
    open: Mask
    eta: list[Floats]
    """For each class, where the plain model gives its limit."""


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

    def sweep(self, theta: Floats, layout: Layout, sampling: Packed[Sampling] = KEEP_ALL) -> Sweep:
        plain = vars(super().sweep(theta, layout, sampling))
        return GivenSweep(
            **plain, eta=partial(self.observed_eta, theta), crossed=partial(self._crossed, theta)
        )

    def _crossed(self, theta: Floats, rows: Rows) -> int:
        if not self.can_cross:
            return 0
        return int((self.outcomes(self.linear_predictor(theta, rows), rows) < 0).any(axis=0).sum())

    def observed_eta(self, theta: Floats, rows: Rows) -> Floats:
        eta, kinds = self.linear_predictor(theta, rows), self.family.kinds(rows.response)
        for tile in moved_tiles(self, self.null_space, rows, self.directions.shape[1]):
            for y in np.unique(kinds[tile]):
                some = tile[kinds[tile] == y]
                margin = margins(self, self.directions, rows[some])(self._requirements[y][0])
                eta[:, some] = self._saturated(eta[:, some], y, np.sign(margin.max(axis=0).clip(0)))
        return eta

    def outcomes(self, eta: Floats, rows: Rows) -> Floats:
        """NaN for a class whose limit is open. Curves that cross give a negative value."""
        shares = super().outcomes(eta, rows)
        for limit in self._limits(eta, rows):
            shares[:, limit.tile] = limit.outcomes
        return shares

    def outcome_jacobian(self, eta: Floats, outcomes: Floats, rows: Rows) -> Floats:
        found, family = super().outcome_jacobian(eta, outcomes, rows), self.family
        for limit in self._limits(eta, rows):
            for y, at in enumerate(limit.eta):
                slopes = tied(family.outcome_jacobian(at, family.outcomes(at))[y], VANISHED, 1)
                found[y][:, limit.tile] = np.where(limit.open[y], np.nan, slopes * (limit.outcomes[y] != 0))
        return found

    def _limits(self, eta: Floats, rows: Rows) -> Iterator[_Limits]:
        return self._class_limits(eta, rows) if self.family.categorical else self._mean_limits(eta, rows)

    def _mean_limits(self, eta: Floats, rows: Rows) -> Iterator[_Limits]:
        (low, high), regression = self.family.ends, np.eye(self.family.predictors)[:1]
        for tile in moved_tiles(self, self.null_space, rows, self.directions.shape[1]):
            rises, falls = _signs(margins(self, self.directions, rows[tile]), regression)
            at = eta[:, tile]
            mean = np.select([rises & falls, rises, falls], [np.nan, high, low], self.family.outcomes(at))
            at[:1] = np.select([rises, falls], [self.family.saturated, -self.family.saturated], at[:1])
            yield _Limits(tile, mean, np.isnan(mean), [at])

    def _class_limits(self, eta: Floats, rows: Rows) -> Iterator[_Limits]:
        (distinct, places), can_cross = self._distinct, self.family.can_cross
        for tile in moved_tiles(self, self.null_space, rows, self.directions.shape[1]):
            rises, falls = _signs(margins(self, self.directions, rows[tile]), distinct)
            if can_cross:
                rises, falls = _ascending(rises, falls)
            rises, falls = np.vstack([rises, falls]), np.vstack([falls, rises])
            values, points, unknown = np.zeros((len(places), len(tile))), [], []
            for y, own in enumerate(places):
                points.append(self._saturated(eta[:, tile], y, rises[own] * 1.0 - falls[own]))
                value = self.family.outcomes(points[y])[y]
                either, lost = (falls[own] & rises[own]).any(axis=0), (falls[own] & ~rises[own]).any(axis=0)
                # A class that is lost between curves that cross is negative, by what its other cut decides.
                unknown.append(either if can_cross else either & ~lost)
                values[y] = np.where(unknown[y] | (lost & (value > -STRAY)), 0, value)
            total = values.sum(axis=0)
            left_open = np.array(unknown) & (np.abs(1 - total) > STRAY)
            values /= np.where(left_open.any(axis=0), 1, total)
            rest = np.where(total > 1, 1 - total, np.nan)  # less than nothing shows that curves cross
            yield _Limits(tile, np.where(left_open, rest, values), left_open, points)

    def _saturated(self, eta: Floats, y: int, sign: Floats) -> Floats:
        """With each requirement of class y met for certain where its sign is 1, and broken where -1."""
        requirements, inverse = self._requirements[y]
        return eta + inverse @ (sign * np.maximum(self.family.saturated - sign * (requirements @ eta), 0))

    @cached_property
    def _distinct(self) -> tuple[Floats, list[Ints]]:
        """All the requirements but for sign, and where each R_y lies among them and then their negatives.

        Those of curves that can cross are the predictors themselves, in order.
        """
        lists = self.family.requirements()
        every = np.vstack(lists)
        negative = every[np.arange(len(every)), (every != 0).argmax(axis=1)] < 0
        distinct, place = np.unique(np.where(negative[:, None], every, -every), axis=0, return_inverse=True)
        return -distinct, np.split(
            place.ravel() + len(distinct) * negative, np.cumsum([*map(len, lists)])[:-1]
        )

    @cached_property
    def _requirements(self) -> list[tuple[Floats, Floats]]:
        """Each R_y, with its right inverse."""
        return [
            (each, pruned(np.asarray(np.linalg.pinv(each), float))) for each in self.family.requirements()
        ]


def _signs(margin: Callable[[Floats], Floats], requirements: Floats) -> tuple[Mask, Mask]:
    """(m, n): whether some direction makes the margin positive, and whether some makes it negative."""
    step = requirements.shape[1]  # as many as the tile was sized for
    parts = (margin(requirements[start : start + step]) for start in range(0, len(requirements), step))
    rises, falls = zip(*((part.max(axis=0) > 0, part.min(axis=0) < 0) for part in parts), strict=True)
    return np.vstack(rises), np.vstack(falls)


def _ascending(rises: Mask, falls: Mask) -> tuple[Mask, Mask]:
    """A cut that could go either way takes the way in which it crosses no other, if there is just one."""
    capped = np.logical_or.accumulate(~rises[::-1])[::-1]
    floored = np.logical_or.accumulate(~falls)
    either = rises & falls
    return rises & ~(either & capped & ~floored), falls & ~(either & floored & ~capped)


def _parts(model: Model) -> list[Any]:
    return [getattr(model, each.name) for each in fields(Model)]
