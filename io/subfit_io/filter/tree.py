"""A row filter as a tree of tests, and the rows that it keeps.

Each node gives two masks: where it is true and where it is false. A missing value makes it neither, as
in SQL. A column that is not at hand makes it both, so the same tree tells which partitions may hold rows.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce
from typing import Literal

import numpy as np
import pyarrow as pa

from subfit_io.columns import (
    Array,
    Values,
    categories,
    kind_of,
    labels,
    not_missing,
    type_of,
    unpack,
)
from subfit_io.declared import common_order
from subfit_io.errors import DataError
from subfit_io.filter.comparison import compare
from subfit_io.filter.times import microseconds, ticks, unit_of
from subfit_io.names import listing
from subfit_io.types import Label, Mask

Constant = Label | datetime
Verdict = tuple[Mask, Mask]


@dataclass(frozen=True)
class Test:
    """A column against a constant, or against any of several."""

    column: str
    comparison: str
    """The name of a function in `operator`."""
    constants: tuple[Constant, ...]
    ranked: bool = False
    """Whether text is compared by its place among the column's categories."""

    def verdict(self, values: Mapping[str, Values], rows: int) -> Verdict:
        if self.column not in values:
            return _either(rows)
        column = values[self.column]
        type_ = type_of(column)
        if pa.types.is_null(type_):
            return _neither(rows)
        holds = np.zeros(rows, np.bool_)
        if kind_of(type_) == "text":
            codes, found = labels(column)
            present = codes >= 0
            for constant in self.constants if present.any() else ():
                holds |= getattr(operator, self.comparison)(*self._keys(column, found, constant))[codes]
        else:
            present = not_missing(*unpack(column))
            for constant in self.constants:
                number = ticks(constant, type_) if isinstance(constant, datetime) else constant
                holds |= compare(self.comparison, column, number)
        return holds & present, ~holds & present

    def _keys(self, column: Values, found: list[Label], constant: Constant) -> tuple[Array, object]:
        """What to compare in place of each label, and of the constant."""
        if isinstance(constant, datetime):
            return _times(found, on_its_clock=not constant.tzinfo), microseconds(constant)
        if not self.ranked:
            return np.array(found, object), constant
        if constant not in (order := categories(column)):
            raise DataError(
                f"data.filter ranks {self.column!r} against {constant!r}, which is not among its ordered "
                f"categories ({listing(order)}). Choose one of them, or list those to keep with in [...]."
            )
        ranks: dict[Constant, int] = {label: rank for rank, label in enumerate(order)}
        return np.array([ranks.get(label, -1) for label in found]), ranks[constant]


@dataclass(frozen=True)
class Pair:
    """A column against another."""

    left: str
    comparison: str
    right: str
    holds: str
    """What both hold: "time", or their kind."""

    def verdict(self, values: Mapping[str, Values], rows: int) -> Verdict:
        if self.left not in values or self.right not in values:
            return _either(rows)
        columns = values[self.left], values[self.right]
        (left, has_left), (right, has_right) = map(self._comparable, columns)
        if not (present := has_left & has_right).any():
            return _neither(rows)
        if self.holds == "number":
            holds = compare(self.comparison, *columns)
        else:
            holds = getattr(operator, self.comparison)(left, right)
        return holds & present, ~holds & present

    def _comparable(self, column: Values) -> tuple[Array, Mask]:
        type_ = type_of(column)
        if kind_of(type_) == "text":
            codes, found = labels(column)
            if self.holds == "time":
                return np.append(_times(found), 0).view("datetime64[us]")[codes], codes >= 0
            return np.array([*found, ""], object)[codes], codes >= 0
        data, not_null = unpack(column)
        present = not_missing(data, not_null)
        if kind_of(type_) == "other":
            data = data.astype(np.int64).view(f"datetime64[{unit_of(type_)}]")
        return data, present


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


Node = Test | Pair | Logic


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


def _either(rows: int) -> Verdict:
    return np.ones(rows, np.bool_), np.ones(rows, np.bool_)


def _neither(rows: int) -> Verdict:
    return np.zeros(rows, np.bool_), np.zeros(rows, np.bool_)


def _times(texts: list[Label], *, on_its_clock: bool = False) -> Array:
    moments = (datetime.fromisoformat(str(text)) for text in texts)
    return np.array([microseconds(moment, on_its_clock=on_its_clock) for moment in moments], np.int64)
