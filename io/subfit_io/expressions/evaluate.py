"""An expression's value on each row.

Arithmetic is in float64, with two exceptions. The sides of a comparison are worked out at their columns' own
precision, so that it picks the rows that pandas picks. And whole numbers keep every digit there, and under
`%` and `//`. On a row where a column is missing, the value means nothing.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, Protocol

import numpy as np

from subfit_io.columns import Array, Values, numbers
from subfit_io.expressions.comparison import compare
from subfit_io.expressions.conditions import Pair, Test
from subfit_io.expressions.dates import DatePart
from subfit_io.expressions.tree import COMPARISONS, Apply, Expression
from subfit_io.expressions.whole import DIVISIONS, Whole, apply_exactly, whole_column
from subfit_io.types import Mask


class Columns(Protocol):
    def numbers(self, name: str) -> Array:
        """In float64."""

    def stored(self, name: str) -> Values:
        """Numbers with every digit."""

    def values(self, name: str) -> Values:
        """Text or times."""


def evaluate(expression: Expression, columns: Columns | None) -> Any:
    """Float64 values, one a row or a single constant. A condition gives 0 or 1."""
    # Callers find the infinities and NaNs afterwards, and name the row.
    with np.errstate(all="ignore"):
        return _floats(_value(expression, columns, compared=False, exact=False))


def verdict(comparison: Apply | Test | Pair, columns: Columns) -> tuple[Mask, Any]:
    """Where a comparison holds, and where it has an answer: not if its arithmetic gave NaN."""
    if not isinstance(comparison, Apply):
        return comparison.verdict(*map(columns.values, comparison.columns))
    with np.errstate(all="ignore"):
        sides, known = [_side(each, columns) for each in comparison.arguments], True
        for side, argument in zip(sides, comparison.arguments, strict=True):
            if isinstance(argument, Apply):
                known = known & np.logical_not(side.undefined if isinstance(side, Whole) else np.isnan(side))
        return _compared(comparison.function, sides), known


def _value(expression: Expression, columns: Columns | None, *, compared: bool, exact: bool) -> Any:
    if isinstance(expression, int | float):
        return expression
    if isinstance(expression, Apply):
        return _applied(expression, columns, compared=compared, exact=exact)
    assert columns is not None
    if isinstance(expression, DatePart):
        return expression.of(columns.values(expression.column))
    if not isinstance(expression, str):
        return verdict(expression, columns)[0].astype(np.float64)
    if exact:
        stored = columns.stored(expression)
        if (whole := whole_column(stored)) is not None:
            return whole
        if compared and (own := numbers(stored)).dtype.kind == "f":
            return own
    return columns.numbers(expression)


def _applied(expression: Apply, columns: Columns | None, *, compared: bool, exact: bool) -> Any:
    function, arguments = expression.function, expression.arguments
    if function in COMPARISONS:
        result = _compared(function, [_side(each, columns) for each in arguments])
    else:
        exact = exact or function in DIVISIONS
        values = [_value(each, columns, compared=compared, exact=exact) for each in arguments]
        if exact and (whole := apply_exactly(function, values)) is not None:
            return whole if whole.values.ndim else np.nan if whole.undefined else int(whole.values)
        result = getattr(np, function)(*map(_floats, values))
    if np.ndim(result) == 0:
        return float(result)  # a plain float takes on the precision of the array that it meets
    return result if result.dtype.kind == "f" else result.astype(np.float64)


def _floats(value: Any) -> Any:
    if isinstance(value, Whole):
        return value.floats()
    return float(value) if isinstance(value, int | float) else value


def _side(expression: Expression, columns: Columns | None) -> Any:
    """One side of a comparison. A column on its own keeps every digit."""
    if isinstance(expression, str) and columns is not None:
        return columns.stored(expression)
    return _value(expression, columns, compared=True, exact=True)


def _compared(comparison: str, sides: Sequence[Any]) -> Mask:
    """Where a side is undefined, the answer is that for NaN."""
    left, *rights = (side.values if isinstance(side, Whole) else side for side in sides)
    if comparison == "in":
        holds = reduce(operator.or_, (compare("eq", left, right) for right in rights or [np.nan]))
    else:
        holds = compare(comparison, left, rights[0])
    for side in sides:
        if isinstance(side, Whole) and side.undefined is not False:
            holds = np.where(side.undefined, comparison == "ne", holds)
    return holds
