"""The values of a batch, on the rows that a model can use.

Incomplete rows are found on the columns as stored, so that each column is then copied only once.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from subfit.arrays import Floats, Ints, Label, Mask
from subfit.design.formula.terms import Part
from subfit.limits import MAX_WEIGHT
from subfit_io.columns import Values, labels, missing, take
from subfit_io.errors import DataError
from subfit_io.expressions.evaluate import evaluate
from subfit_io.expressions.tree import is_condition
from subfit_io.source import Batch

Overrides: TypeAlias = Mapping[str, Label | NDArray[Any]]


class Cells:
    """What these parts read. With `drop`, only on the rows with no missing value and a positive weight."""

    def __init__(
        self,
        batch: Batch,
        parts: Sequence[Part] = (),
        *,
        required: Iterable[str] = (),
        weights: str | None = None,
        overrides: Overrides | None = None,
        drop: bool = True,
    ) -> None:
        given = overrides or {}
        self._batch, self._given = batch, given
        numeric = [name for part in parts for name in part.numeric_columns]
        self._numbers = {
            name: np.broadcast_to(given[name], batch.length) if name in given else batch.numbers(name)
            for name in dict.fromkeys([*numeric, *([] if weights is None else [weights])])
        }
        self._factors = {part.key: part for part in parts if part.factor}
        self._labels = {
            name: _as_labels(given[name], batch.length) if name in given else batch.labels(name)
            for name, part in self._factors.items()
            if part.plain
        }
        self.length, self._index = batch.length, None
        if not drop:
            return
        self.doubtful = {name for name, values in self._numbers.items() if not _finite(values)}
        """The numeric columns that may have a NaN or an infinity on some row of the batch."""
        gaps = {name: np.isnan(values) for name, values in self._numbers.items() if name in self.doubtful}
        gaps |= {name: codes < 0 for name, (codes, _) in self._labels.items() if codes.min(initial=0) < 0}
        others = {*required, *(name for part in parts for name in part.columns)}
        others -= {*self._numbers, *self._labels}
        gaps |= {name: gap for name in others if (gap := self._missing(name)) is not None}
        dropped = np.zeros(batch.length, dtype=bool)
        for gap in gaps.values():
            dropped |= gap
        self.missing_by_column = {name: n for name, gap in gaps.items() if (n := int(np.count_nonzero(gap)))}
        self.missing = int(np.count_nonzero(dropped))
        if weights is not None:
            dropped |= self._zero_weight(weights)
        self.length = batch.length - int(np.count_nonzero(dropped))
        self._index = np.flatnonzero(~dropped) if self.length < batch.length else None

    @property
    def index(self) -> Ints:
        """Where the rows are in the batch."""
        return np.arange(self.length) if self._index is None else self._index

    @property
    def position(self) -> Ints:
        return self._remaining(self._batch.position)

    def where(self, row: int) -> str:
        return self._batch.where(int(self.index[row]))

    def numbers(self, name: str) -> Floats:
        """May be the batch's own memory: do not write to it."""
        return self._remaining(self._numbers[name]).astype(np.float64, copy=False)

    def stored(self, name: str) -> Values:
        """A numeric column in its own type, with every digit."""
        values = self._numbers[name] if name in self._given else self._batch.stored(name)
        return values if self._index is None else take(values, self._index)

    def values(self, name: str) -> Values:
        """A column of text or times."""
        if name in self._given:
            values, rows = _as_arrow(self._given[name], self._batch.length), None
        else:
            values, rows = self._batch.values[name], self._batch.kept
        if self._index is not None:
            rows = self._index if rows is None else rows[self._index]
        return values if rows is None else take(values, rows)

    def categories(self, name: str) -> tuple[Label, ...]:
        return self._batch.categories(name)

    def copy(self, name: str, out: Floats) -> None:
        values = self._numbers[name]
        if self._index is not None and values.dtype == out.dtype:
            # In the default mode, take fills a buffer and copies it again.
            values.take(self._index, out=out, mode="clip")
        else:
            out[...] = self._remaining(values)

    def labels(self, name: str) -> tuple[Ints, Sequence[Label]]:
        """Of a factor, by its key. A condition's are False and True."""
        if name in self._labels:
            codes, found = self._labels[name]
            return self._remaining(codes), found
        expression = self._factors[name].expression
        values = evaluate(expression, self)
        return labels(values != 0 if is_condition(expression) else values)

    def level_numbers(self, name: str, numbers: Mapping[Label, int]) -> NDArray[np.intp]:
        """Each row's label, as its number; -1 for one that has none."""
        codes, values = self.labels(name)
        return np.append(label_numbers(values, numbers), -1).take(codes)

    def _missing(self, name: str) -> Mask | None:
        if name in self._given:
            return missing(_as_arrow(self._given[name], self._batch.length))
        return self._batch.missing(name)

    def _remaining(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if self._index is None else values.take(self._index)

    def _zero_weight(self, name: str) -> Mask:
        weight = self._numbers[name]
        bad = (weight < 0) | (weight > np.float64(MAX_WEIGHT))
        if bad.any():
            row = int(bad.argmax())
            raise DataError(
                f"The weight column {name!r} is {weight[row]:g} at {self._batch.where(row)}. Weights must "
                f"be from 0 to {MAX_WEIGHT:g}: mend or rescale them, or leave such rows out with data.filter."
            )
        return np.asarray(weight == 0)


def label_numbers(labels: Sequence[Label], numbers: Mapping[Label, int]) -> NDArray[np.intp]:
    """The number of each label; -1 for one that has none."""
    found = np.array([numbers.get(label, -1) for label in labels], dtype=np.intp)
    if fractions := [n for n in np.flatnonzero(found < 0).tolist() if isinstance(labels[n], float)]:
        # 0.1 is the same level in single and in double precision.
        near = {_single(label): number for label, number in numbers.items() if isinstance(label, float)}
        found[fractions] = [near.get(_single(float(labels[n])), -1) for n in fractions]
    return found


def _single(value: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(value))


def _finite(values: NDArray[Any]) -> bool:
    """False may be a false alarm, from values whose squares overflow. A dot product is the quickest test."""
    return values.dtype.kind != "f" or math.isfinite(np.vdot(values, values))


def _as_arrow(value: Label | NDArray[Any], length: int) -> Values:
    if np.ndim(value):
        return pa.array(value, from_pandas=True)
    return take(pa.array(np.atleast_1d(value), from_pandas=True).dictionary_encode(), np.zeros(length, int))


def _as_labels(value: Label | NDArray[Any], length: int) -> tuple[Ints, list[Label]]:
    values, codes = np.unique(np.atleast_1d(value), return_inverse=True)
    codes = np.where(values != values, -1, np.arange(len(values)))[codes]
    return np.broadcast_to(codes, length), values.tolist()
