"""A row filter as a tree of tests, and the rows that it keeps.

Each node gives two masks: where it is true and where it is false. A missing value makes it neither, as
in SQL. A column that is not at hand makes it both, so the same tree tells which partitions may hold rows.
"""

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import reduce
from typing import Literal

import numpy as np
import pyarrow as pa

from subfit_io.columns import Array, Label, Mask, Values, kind_of, labels, not_missing, type_of, unpack

Constant = Label | datetime
Verdict = tuple[Mask, Mask]

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_DAY = 86_400 * 10**9


@dataclass(frozen=True)
class Test:
    """A column against a constant, or against any of several."""

    column: str
    comparison: str
    """The name of a function in `operator`."""
    constants: tuple[Constant, ...]

    def verdict(self, values: Mapping[str, Values], rows: int) -> Verdict:
        if self.column not in values:
            return _either(rows)
        column = values[self.column]
        type_ = type_of(column)
        if pa.types.is_null(type_):
            return _neither(rows)
        if kind_of(type_) == "text":
            codes, found = labels(column)
            holds, present = np.append(self._holds(np.array(found, object), type_), False)[codes], codes >= 0
        else:
            data, not_null = unpack(column)
            holds, present = self._holds(data, type_), not_missing(data, not_null)
        return holds & present, ~holds & present

    def _holds(self, data: Array, type_: pa.DataType) -> Mask:
        compare = getattr(operator, self.comparison)
        holds = np.zeros(len(data), np.bool_)
        with np.errstate(over="ignore"):  # a constant beyond float32 still compares rightly, as infinity
            for constant in self.constants:
                holds |= compare(
                    data, _ticks(constant, type_) if isinstance(constant, datetime) else constant
                )
        return holds


@dataclass(frozen=True)
class Pair:
    """A column against another."""

    left: str
    comparison: str
    right: str

    def verdict(self, values: Mapping[str, Values], rows: int) -> Verdict:
        if self.left not in values or self.right not in values:
            return _either(rows)
        (left, has_left), (right, has_right) = _comparable(values[self.left]), _comparable(values[self.right])
        if not (present := has_left & has_right).any():
            return _neither(rows)
        holds = getattr(operator, self.comparison)(left, right)
        return holds & present, ~holds & present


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

    def keeps(self, values: Mapping[str, Values], rows: int) -> Mask:
        """The rows that pass or, if some of the filter's columns are not given, that may."""
        return self.root.verdict(values, rows)[0]


def _either(rows: int) -> Verdict:
    return np.ones(rows, np.bool_), np.ones(rows, np.bool_)


def _neither(rows: int) -> Verdict:
    return np.zeros(rows, np.bool_), np.zeros(rows, np.bool_)


def _tick(type_: pa.DataType) -> int:
    """Nanoseconds in one unit of a date or timestamp type."""
    if pa.types.is_timestamp(type_):
        return _NANOSECONDS[type_.unit]
    return _DAY if pa.types.is_date32(type_) else _NANOSECONDS["ms"]


def _ticks(moment: datetime, type_: pa.DataType) -> float:
    """A moment in a column's own units. Any point between two ticks compares like the halfway one."""
    whole, rest = divmod((moment - _EPOCH) // timedelta(microseconds=1) * 1000, _tick(type_))
    return whole + 0.5 if rest else whole


def _comparable(column: Values) -> tuple[Array, Mask]:
    type_ = type_of(column)
    if kind_of(type_) == "text":
        codes, found = labels(column)
        return np.array([*found, ""], object)[codes], codes >= 0
    data, not_null = unpack(column)
    present = not_missing(data, not_null)
    if kind_of(type_) == "other":
        unit = {ticks: unit for unit, ticks in _NANOSECONDS.items()}.get(_tick(type_), "D")
        data = data.astype(np.int64).view(f"datetime64[{unit}]")
    return data, present
