"""A row filter as a tree of comparisons, and the rows that it keeps.

Each node gives two masks: where it is true and where it is false. A missing value makes it neither, as
in SQL. A column that is not at hand makes it both, so the same tree tells which partitions may hold rows.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import Literal

import numpy as np

from subfit_io.columns import Array, Values, categories, missing, numbers
from subfit_io.declared import common_order
from subfit_io.errors import DataError
from subfit_io.expressions.conditions import Pair, Test
from subfit_io.expressions.evaluate import verdict
from subfit_io.expressions.tree import Apply, columns_in
from subfit_io.names import listing
from subfit_io.types import Label, Mask

Verdict = tuple[Mask, Mask]


@dataclass(frozen=True)
class _Columns:
    """As expressions read them."""

    held: Mapping[str, Values]

    def numbers(self, name: str) -> Array:
        return numbers(self.held[name]).astype(np.float64, copy=False)

    def values(self, name: str) -> Values:
        return self.held[name]

    stored = values


@dataclass(frozen=True)
class Leaf:
    comparison: Apply | Test | Pair

    @cached_property
    def columns(self) -> frozenset[str]:
        return frozenset(columns_in(self.comparison))

    def verdict(self, values: Mapping[str, Values], rows: int) -> Verdict:
        if not self.columns <= values.keys():
            return np.ones(rows, np.bool_), np.ones(rows, np.bool_)
        holds, known = verdict(self.comparison, _Columns(values))
        for name in self.columns if isinstance(self.comparison, Apply) else ():
            if (gaps := missing(values[name])) is not None:
                known = known & ~gaps
        return (holds, ~holds) if known is True else (holds & known, ~holds & known)


@dataclass(frozen=True)
class Logic:
    word: Literal["and", "or", "not"]
    parts: tuple["Node", ...]

    def verdict(self, values: Mapping[str, Values], rows: int) -> Verdict:
        true, false = zip(*(part.verdict(values, rows) for part in self.parts), strict=True)
        if self.word == "not":
            return false[0], true[0]
        if self.word == "and":
            return reduce(operator.and_, true), reduce(operator.or_, false)
        return reduce(operator.or_, true), reduce(operator.and_, false)


Node = Leaf | Logic


@dataclass(frozen=True)
class Filter:
    root: Node
    columns: tuple[str, ...]
    ranked: tuple[str, ...]
    """The columns that are compared by the order of their categories."""
    orders: Mapping[str, tuple[Label, ...]] = field(default_factory=dict)
    """Their categories where the data begin. Each batch brings its own, which must agree."""

    def keeps(self, values: Mapping[str, Values], rows: int) -> Mask:
        """The rows that pass or, if some of the filter's columns are not given, that may."""
        for name, first in self.orders.items():
            if (own := categories(values[name])) and not common_order([first, own], ordered=True):
                raise unrankable(name, f"the data order it both as {listing(first)} and as {listing(own)}")
        return self.root.verdict(values, rows)[0]


def unrankable(column: str, reason: str) -> DataError:
    return DataError(f"data.filter cannot rank {column!r}: {reason}. List the labels to keep with in [...].")
