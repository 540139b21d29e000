"""The rows that a sample cannot speak for: those far out in a column or prediction, or of a rare level.

A few such rows can decide an average, and a sample that lacks them shows no sign of it. So the sample sets
fences, and the pass over every row picks out the rows beyond them, which take the place of the sample's own.
They are taken whole, unless they outnumber the sample. Then those with the largest size / uniform are kept,
and the next largest, t, gives each its probability, size / t (Duffield, Lund and Thorup's priority sampling).

Where events are rare, a small share of a group's rows holds most of its prediction, and so of its gradient.
The controls match only the former, so those rows are picked out too, for the sake of the standard error.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from subfit.analysis.averaging.controls import control_values
from subfit.analysis.averaging.counterfactuals import Counterfactuals
from subfit.analysis.averaging.estimates import ROUNDING
from subfit.analysis.averaging.questions import Scenario
from subfit.analysis.averaging.sample import Drawn, Picked
from subfit.analysis.outcomes import SubgroupIndex
from subfit.arrays import Floats, Ints, Mask
from subfit.numerics.sampling import uniforms

PRIORITY = 7002
"""Names this stream of random numbers."""
FEW = 16
"""A sample with fewer rows of some kind says little of that kind, or of its own error there."""
MARGIN = 0.2
"""The fences stand this share of the range further out, so that a light tail has next to no outliers."""
LEADING = 6.0
"""Mean absolute deviations from its group's mean at which a prediction stands out: 4.8 sigmas, if normal."""
FARTHEST = 1e50
"""So that a size is finite."""


@dataclass(frozen=True)
class Outliers:
    """The chances are only in proportion, until `replacing` scales them."""

    room: int
    pieces: list[Picked]

    def __add__(self, other: "Outliers") -> "Outliers":
        both = Outliers(self.room, self.pieces + other.pieces)
        return both if sum(map(len, both.pieces)) <= 2 * self.room else Outliers(self.room, [both._first()])

    def replacing(self, drawn: Drawn, fences: "Fences") -> Picked:
        """The sample, with these for its own outliers. A row that was certain stays so."""
        if not self.pieces:
            return drawn.picked
        first, certain = self._first(), drawn.part == 0
        least = first.chance[-1] / first.uniform[-1] if len(first) > self.room else 0
        first = replace(first, chance=first.chance / least if least else np.ones(len(first)))
        new = ~np.isin(first.position[: self.room], drawn.picked.position[certain])
        kept = certain | fences.within(drawn)
        return Picked.join([drawn.picked[np.flatnonzero(kept)], first[np.flatnonzero(new)]])

    def _first(self) -> Picked:
        """By priority, with one more than there is room for."""
        rows = Picked.join(self.pieces)
        return rows[np.argsort(rows.uniform / rows.chance)[: self.room + 1]]


@dataclass(frozen=True)
class Fences:
    controls: Sequence[Scenario]
    low: Floats
    high: Floats
    """For each of `_measures`. They meet if nearly all rows agree there, as for a rare indicator."""
    centre: Floats
    reach: Floats
    """(controls times K, G): each group's usual values, and how far from them a row may be."""
    rarity: list[Floats]
    """For each row of `Rows.codes`, the size of each code."""
    columns: list[str]
    room: int

    @classmethod
    def of(cls, drawn: Drawn, controls: Sequence[Scenario], groups: int) -> "Fences":
        index = np.flatnonzero(drawn.part)
        measures = np.hstack([_measures(some, controls) for _, some in drawn.tiles(index)])
        share = min(FEW / len(index), 0.5)
        low, high = np.nan_to_num(
            np.quantile(measures, [share, 1 - share], axis=1, method="nearest"), posinf=0
        )
        values = measures[len(measures) - len(controls) * drawn.plug_in.outcomes :]
        centre, reach = _usual(np.nan_to_num(values, posinf=0), drawn.group[index], groups)
        runs = zip(drawn.plug_in.design.coded, drawn.rows.codes[:, index], strict=True)
        counts = [np.bincount(codes, minlength=run.stop - run.start + 1) for run, codes in runs]
        rarity, margin = (
            [np.where(count < FEW, FEW / (count + 1), 0) for count in counts],
            MARGIN * (high - low),
        )
        columns = list(drawn.picked.columns)
        return cls(controls, low - margin, high + margin, centre, reach, rarity, columns, len(index))

    def outliers(self, some: Counterfactuals) -> Outliers:
        rows, sizes = some.rows, self._sizes(some, some.groups.number)
        if not (index := np.flatnonzero(sizes > 0)).size:
            return Outliers(self.room, [])
        chance, uniform = sizes[index] * rows.weight[index], uniforms(0, PRIORITY, rows.position[index])
        return Outliers(self.room, [Picked.of(some.batch, self.columns, index, chance, uniform)])

    def within(self, drawn: Drawn) -> Mask:
        tiles = drawn.tiles(np.arange(len(drawn.rows)))
        return np.hstack([self._sizes(some, drawn.group[tile]) == 0 for tile, some in tiles])

    def _sizes(self, some: Counterfactuals, group: Ints) -> Floats:
        """0 for a row within the fences. Otherwise 1 or more, and larger the more it stands out."""
        sizes, measures = np.zeros(len(some.rows)), _measures(some, self.controls)
        own = group if self.centre.shape[1] > 1 else 0
        for values, centre, reach in zip(measures[::-1], self.centre[::-1], self.reach[::-1], strict=False):
            if (out := (leading := np.abs(values - centre[own]) / reach[own]) > 1).any():
                sizes[out] = np.maximum(sizes[out], np.minimum(leading[out], FARTHEST))
        for values, low, high in zip(measures, self.low, self.high, strict=True):
            if values.min() < low or values.max() > high:
                index = np.flatnonzero((values < low) | (values > high))
                far = np.abs(2 * values[index] - low - high) / (high - low) if high > low else 2
                sizes[index] = np.maximum(sizes[index], np.square(np.minimum(far, FARTHEST)))
        for codes, rarity in zip(some.rows.codes, self.rarity, strict=True):
            if rarity.any():
                np.maximum(sizes, rarity[codes], out=sizes)
        return sizes


def _usual(values: Floats, group: Ints, groups: int) -> tuple[Floats, Floats]:
    """A group that is taken whole, or whose values are all alike, has no limit."""
    index, share = SubgroupIndex(groups, group), 1 / np.bincount(group)[group]
    centre = index.sums(values, share).T
    spread = index.sums(np.abs(values - centre[:, group]), share).T
    return centre, np.where(spread > ROUNDING * np.abs(centre), LEADING * spread, np.inf)


def _measures(some: Counterfactuals, controls: Sequence[Scenario]) -> list[Floats]:
    """The dense columns; each factor's sum of them, since its base level has none; and the controls' values.

    Those show a row that is ordinary in each column, but not in their combination.
    """
    dense, runs = some.rows.dense, some.plug_in.design.dense_runs
    sums = (dense[at].sum(axis=0) for run, at in runs if run.factor and run.width > 1)
    return [*dense, *sums, *(values for control in controls for values in control_values(control, some))]
