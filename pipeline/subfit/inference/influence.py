"""The influence of single rows.

By Lemma 1 of Ye, Yu and Ai, leaving out row i moves the estimate by about -H^-1 w_i u_i. A row's influence
is the largest such move in any reported coefficient, in that coefficient's standard errors.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from subfit.arrays import Floats, Ints
from subfit.design.encoding.rows import Rows
from subfit.numerics.model import Model
from subfit_io.source import Source


@dataclass(frozen=True)
class Influence:
    """Some rows, each with its largest move and the coefficient that makes it."""

    position: Ints
    move: Floats
    coefficient: Ints

    @classmethod
    def of(cls, model: Model, theta: Floats, bread: Floats, rows: Rows) -> "Influence":
        """`bread` is J H^-1, (k, d), with each row divided by its coefficient's standard error."""
        move, coefficient = np.zeros(len(rows)), np.zeros(len(rows), np.intp)
        score = model.derivatives(theta, rows).score * rows.weight
        for tile, moves in model.mapped_gradients(-bread, score, rows) if len(bread) else ():
            coefficient[tile] = np.abs(moves.T, order="C").argmax(axis=1)
            move[tile] = moves[coefficient[tile], np.arange(moves.shape[1])]
        return cls(rows.position, move, coefficient)

    def __getitem__(self, which: Any) -> "Influence":
        return Influence(*(part[which] for part in vars(self).values()))

    def largest(self, count: int) -> "Influence":
        """The most influential rows first, and the earlier of equals."""
        size = np.abs(self.move)
        least = np.partition(size, -count)[-count] if len(size) > count else 0
        few = self[size >= least]
        return few[np.lexsort((few.position, -np.abs(few.move)))[:count]]

    def merged(self, other: "Influence", count: int) -> "Influence":
        parts = zip(vars(self).values(), vars(other).values(), strict=True)
        return Influence(*map(np.concatenate, parts)).largest(count)

    def listing(self, source: Source) -> list[dict[str, Any]]:
        """The fields of an `InfluentialRow` for each."""
        return [
            dict(
                zip(
                    ("position", "file", "row", "influence"), (at, *source.locate(at), abs(move)), strict=True
                )
            )
            for at, move in zip(self.position.tolist(), self.move.tolist(), strict=True)
        ]
