"""The groups of rows to which a model gives coefficients of their own, such as a factor's levels.

In a grouping with L levels, a component's mean can be changed in each level alone:

    mean_ik = x_i'b_k + z_i'd_kl  for row i in level l.

z_i holds the q columns whose coefficient may differ by level: the constant, and any slope that
interacts with the factor. The offsets d are (K, L, q). Levels and z are read from the rows and not
from the coefficients, so the base level and the coding are no special cases.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.estimators.mixture.em import RIDGE, WorkingSample

ROUNDING = 1e-6
"""Less than this share of a column is what rounding and the ridge leave of nothing."""
STRETCH = 2.8
"""In sigmas: the width of the box that is the best matched filter for a normal density."""
FAR = 1e6
"""In sigmas. Levels are set further apart than this, so that one sort orders them all."""


@dataclass(frozen=True)
class Grouping:
    """A sample's rows, sorted by the levels of a factor or the cells of an interaction."""

    sample: WorkingSample
    order: Ints
    counts: Ints
    """Rows in each level, (L,)."""
    columns: Floats
    """z, (q, n), in that order."""

    @cached_property
    def weight(self) -> Floats:
        return self.sample.rows.weight[self.order]

    @cached_property
    def firsts(self) -> Ints:
        return np.cumsum(self.counts) - self.counts

    @cached_property
    def _ridge(self) -> Floats:
        identity = np.eye(len(self.columns))
        return RIDGE * self.sums(self.weight)[:, None, None] * identity

    def sums(self, values: Floats) -> Floats:
        """(..., n) to (..., L)."""
        return np.add.reduceat(values, self.firsts, axis=-1)

    def shift(self, offsets: Floats) -> Floats:
        """z_i'd_kl, (K, n)."""
        spread = np.repeat(offsets.swapaxes(1, 2), self.counts, axis=-1)
        return np.asarray(np.einsum("kqn,qn->kn", spread, self.columns))

    def densest(self, values: Floats, score: Floats) -> Floats:
        """For each row, the middle of the stretch of `values` in its level that has most score."""
        bounded = np.clip(values, -FAR, FAR)
        key = bounded + 4 * FAR * np.repeat(np.arange(len(self.counts)), self.counts)
        order = np.argsort(key)
        key, total = key[order], np.append(0, np.cumsum((score * self.weight)[order]))
        ends = np.searchsorted(key, key + STRETCH)
        held = total[ends] - total[:-1]
        best = np.flatnonzero(held == np.repeat(np.maximum.reduceat(held, self.firsts), self.counts))
        best = best[np.searchsorted(best, self.firsts)]
        return np.repeat((bounded[order[best]] + bounded[order[ends[best] - 1]]) / 2, self.counts)

    def offsets(self, member: Floats, residual: Floats) -> Floats:
        """The M step: least squares of the residuals (K, n) on z, in each component and level."""
        weighted = (member * self.weight)[:, None] * self.columns
        grams = np.stack([self.sums(weighted * column) for column in self.columns], axis=1)
        moments = self.sums(weighted * residual[:, None])[:, :, None]
        solved = np.linalg.solve(np.moveaxis(grams, -1, 1) + self._ridge, np.moveaxis(moments, -1, 1))
        return np.asarray(solved[..., 0], float)


def ungrouped(sample: WorkingSample) -> Grouping:
    """All the rows as one level."""
    return Grouping(sample, np.arange(len(sample)), np.array([len(sample)]), np.ones((1, len(sample))))


def groupings(sample: WorkingSample, random: np.random.Generator) -> list[Grouping]:
    """One for each factor, interaction of factors, and numeric column with two values."""
    matrix, rows = sample.matrix, sample.rows
    design = matrix.design
    if matrix.change is not None:
        undo = np.asarray(np.linalg.inv(matrix.change), float)
        rows = replace(rows, dense=matrix.times(undo[design.dense], rows))
    names = np.array([column.term for column in design.columns])
    terms = np.array([names == name for name in dict.fromkeys(names)], float)
    found = []
    for labels in _labellings(sample, rows, random):
        order, counts = np.argsort(labels, kind="stable"), np.bincount(labels)
        grouping = Grouping(sample, order, counts, np.empty((0, len(rows))))
        by_level = random.standard_normal(len(counts))[labels]
        for column in matrix.times(terms, rows):
            if _in_model(sample, column * by_level):
                grouping = _with_column(grouping, column[order])
        found += [grouping] if len(counts) > 1 and len(grouping.columns) else []
    return found


def _labellings(sample: WorkingSample, rows: Rows, random: np.random.Generator) -> Iterator[Ints]:
    """Each row's level, read from which columns are zero. `rows` are as the design encoded them."""
    matrix, design = sample.matrix, sample.matrix.design
    names = np.array([column.term for column in design.columns])
    terms = design.variables.formula.terms
    factors = {term.name: frozenset(part for part in term.parts if part.factor) for term in terms}
    pure = {term.name for term in terms if all(part.factor for part in term.parts)}
    size = np.abs(rows.dense)
    pattern = replace(rows, dense=(size > ROUNDING * size.mean(axis=1, keepdims=True)).astype(float))
    for crossed in filter(None, dict.fromkeys(factors.values())):
        within = {name for name in factors if factors[name] and factors[name] <= crossed}
        if any(factors[name] == crossed for name in pure):
            within &= pure  # a slope's column is also zero wherever its covariate is
        # Sums of random whole numbers are exact, and differ between patterns.
        keys = random.integers(1 << 40, size=matrix.width) * np.isin(names, list(within))
        yield np.unique(matrix.times(keys[None].astype(float), pattern)[0], return_inverse=True)[1]
    for name, values in zip(names[design.dense], rows.dense, strict=True):
        low, high = values.min(), values.max()
        if (
            not factors.get(name, True)
            and ((values - low) * (high - values) < ROUNDING * (high - low) ** 2).all()
        ):
            yield (values > (low + high) / 2).astype(np.intp)


def _in_model(sample: WorkingSample, values: Floats) -> bool:
    left = values - sample.means(sample.lines(sample.rows.weight[None], values))[0]
    return bool(left @ left < ROUNDING * (values @ values))


def _with_column(grouping: Grouping, column: Floats) -> Grouping:
    """The grouping with what its columns leave of this one within the levels, if they leave anything."""
    left = column
    if len(grouping.columns):
        left = column - grouping.shift(grouping.offsets(np.ones((1, len(column))), column[None]))[0]
    if not left @ left > ROUNDING**2 * (column @ column):
        return grouping
    return replace(grouping, columns=np.vstack([grouping.columns, left / np.sqrt(np.mean(left**2))]))
