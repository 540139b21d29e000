"""The rows that a sample cannot speak for: those far out in some column, and those of a rare level.

A few such rows can decide an average, and a sample that lacks them shows no sign of it. So the sample sets
fences, and the pass over every row picks out the rows beyond them, which take the place of the sample's own.
They are taken whole, unless they outnumber the sample. Then those with the largest size / uniform are kept,
and the next largest, t, gives each its probability, size / t (Duffield, Lund and Thorup's priority sampling).
"""

from dataclasses import dataclass, replace

import numpy as np

from subfit.analysis.averaging.counterfactuals import Counterfactuals
from subfit.analysis.averaging.sample import Drawn, Picked
from subfit.arrays import Floats
from subfit.design.encoding.design import Design
from subfit.design.encoding.rows import Rows
from subfit.numerics.sampling import uniforms

PRIORITY = 7002
"""Names this stream of random numbers."""
FEW = 16
"""A sample with fewer rows of some kind says little of that kind, or of its own error there."""
MARGIN = 0.1
"""The fences stand this share of the range further out, so that a light tail has next to no outliers."""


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
        kept = certain | (fences.sizes(drawn.rows) == 0)
        return Picked.join([drawn.picked[np.flatnonzero(kept)], first[np.flatnonzero(new)]])

    def _first(self) -> Picked:
        """By priority, with one more than there is room for."""
        rows = Picked.join(self.pieces)
        return rows[np.argsort(rows.uniform / rows.chance)[: self.room + 1]]


@dataclass(frozen=True)
class Fences:
    design: Design
    names: list[str]
    """The data's columns that the sample has."""
    low: Floats
    high: Floats
    """For each of `_measures`. They meet if nearly all rows agree there, as for a rare indicator."""
    rarity: list[Floats]
    """For each row of `Rows.codes`, the size of each code."""
    room: int

    @classmethod
    def of(cls, drawn: Drawn) -> "Fences":
        design, rows = drawn.plug_in.design, drawn.rows[drawn.part > 0]
        share = min(FEW / len(rows), 0.5)
        low, high = np.quantile(_measures(design, rows), [share, 1 - share], axis=1, method="nearest")
        runs = zip(design.coded, rows.codes, strict=True)
        counts = [np.bincount(codes, minlength=run.stop - run.start + 1) for run, codes in runs]
        rarity = [np.where(count < FEW, FEW / (count + 1), 0) for count in counts]
        margin = MARGIN * (high - low)
        return cls(design, list(drawn.picked.columns), low - margin, high + margin, rarity, len(rows))

    def sizes(self, rows: Rows) -> Floats:
        """0 for a row within the fences. Otherwise 1 or more, and larger the more it stands out."""
        sizes = np.zeros(len(rows))
        for values, low, high in zip(_measures(self.design, rows), self.low, self.high, strict=True):
            if values.min() < low or values.max() > high:
                index = np.flatnonzero((values < low) | (values > high))
                far = np.abs(2 * values[index] - low - high) / (high - low) if high > low else 2
                sizes[index] = np.maximum(sizes[index], np.square(np.minimum(far, 1e50)))
        for codes, rarity in zip(rows.codes, self.rarity, strict=True):
            if rarity.any():
                np.maximum(sizes, rarity[codes], out=sizes)
        return sizes

    def outliers(self, some: Counterfactuals) -> Outliers:
        rows, sizes = some.rows, self.sizes(some.rows)
        if not (index := np.flatnonzero(sizes > 0)).size:
            return Outliers(self.room, [])
        uniform = uniforms(0, PRIORITY, rows.position[index])
        return Outliers(
            self.room, [Picked.of(some.batch, self.names, index, sizes[index] * rows.weight[index], uniform)]
        )


def _measures(design: Design, rows: Rows) -> list[Floats]:
    """The dense columns; and the sum of each factor's, since its base level has none of its own."""
    spans = [at for run, at in design.dense_runs if run.factor and run.width > 1]
    return [*rows.dense, *(rows.dense[at].sum(axis=0) for at in spans)]
