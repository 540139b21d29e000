"""Comparisons of text and of times. Each says where it holds, and where its columns have values."""

import operator
from dataclasses import dataclass
from datetime import datetime

import numpy as np
import pyarrow as pa

from subfit_io.columns import Array, Values, categories, kind_of, labels, not_missing, type_of, unpack
from subfit_io.errors import DataError
from subfit_io.expressions.comparison import compare
from subfit_io.expressions.dates import moments
from subfit_io.expressions.times import localized, microseconds, ticks, unit_of
from subfit_io.names import listing
from subfit_io.types import Label, Mask

Constant = Label | datetime


@dataclass(frozen=True)
class Test:
    """A column against a constant, or against any of several."""

    column: str
    comparison: str
    """The name of a function in `operator`."""
    constants: tuple[Constant, ...]
    ranked: bool = False
    """Whether text is compared by its place among the column's categories."""
    zone: str | None = None
    """Of the times among the constants that have no offset."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.column,)

    def verdict(self, column: Values) -> tuple[Mask, Mask]:
        type_, holds = type_of(column), np.zeros(len(column), np.bool_)
        if kind_of(type_) == "text":
            codes, found = labels(column)
            present = codes >= 0
            for constant in self.constants if present.any() else ():
                keys = self._keys(column, codes, found, constant)
                holds |= getattr(operator, self.comparison)(*keys)[codes]
            return holds, present
        present = not_missing(*unpack(column))
        for constant in self.constants if present.any() else ():
            if not (isinstance(constant, datetime) and pa.types.is_temporal(type_)):
                raise DataError(f"Column {self.column!r} holds {type_}, so it cannot equal {constant!r}.")
            moment = self._zoned(constant) if getattr(type_, "tz", None) else constant
            holds |= compare(self.comparison, column, ticks(moment, type_))
        return holds, present

    def _zoned(self, moment: datetime) -> datetime:
        return localized(moment, self.zone) if self.zone else moment

    def _keys(
        self, column: Values, codes: Array, found: list[Label], constant: Constant
    ) -> tuple[Array, object]:
        """What to compare in place of each label, and of the constant."""
        if isinstance(constant, datetime):
            moment = self._zoned(constant)
            return _times(self.column, codes, found, on_its_clock=not moment.tzinfo), microseconds(moment)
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

    columns: tuple[str, str]
    comparison: str
    times: bool
    """Whether both hold times, and not text."""

    def verdict(self, *columns: Values) -> tuple[Mask, Mask]:
        (left, has_left), (right, has_right) = map(self._comparable, self.columns, columns)
        present = has_left & has_right
        return getattr(operator, self.comparison)(left, right) if present.any() else present, present

    def _comparable(self, name: str, column: Values) -> tuple[Array, Mask]:
        type_ = type_of(column)
        if kind_of(type_) == "text":
            codes, found = labels(column)
            if self.times:
                return np.append(_times(name, codes, found), 0).view("datetime64[us]")[codes], codes >= 0
            return np.array([*found, ""], object)[codes], codes >= 0
        data, not_null = unpack(column)
        present = not_missing(data, not_null)
        if kind_of(type_) == "other":
            data = data.astype(np.int64).view(f"datetime64[{unit_of(type_)}]")
        return data, present


def _times(name: str, codes: Array, texts: list[Label], *, on_its_clock: bool = False) -> Array:
    found = moments(name, codes, texts)
    return np.array([microseconds(moment, on_its_clock=on_its_clock) for moment in found], np.int64)
