"""Arithmetic on whole numbers that loses no digit and never overflows, as `id % 10` needs."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from subfit_io.columns import Array, Values, type_of, unpack

DIVISIONS = "mod", "floor_divide"
_LARGEST, _HIGHEST_POWER = 2**256, 256  # beyond these, floats take over


def _largest(*sizes: int) -> int:
    return max(sizes)


_SIZES: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.add,
    **dict.fromkeys(["positive", "negative", "abs", *DIVISIONS, "minimum", "maximum"], _largest),
    "multiply": operator.mul,
    "power": lambda base, power: base**power if power <= _HIGHEST_POWER else _LARGEST,
}
"""A bound on the size of each function's value, from bounds on its arguments'."""


class Whole(NamedTuple):
    values: Array
    undefined: Any = False
    """Where a division by zero went into them."""

    def floats(self) -> Array:
        values = self.values.astype(np.float64)
        return values if self.undefined is False else np.where(self.undefined, np.nan, values)


def whole_column(values: Values) -> Whole | None:
    type_ = type_of(values)
    if pa.types.is_decimal(type_) and type_.scale == 0:
        assert not isinstance(values, np.ndarray)
        try:
            values = values.cast(pa.int64())
        except pa.ArrowInvalid:
            return Whole(np.array([int(value or 0) for value in values.to_pylist()], object))
    elif not pa.types.is_integer(type_):
        return None
    data = unpack(values)[0]
    return Whole(data if data.dtype.kind != "f" else data.astype(np.int64))


def apply_exactly(function: str, operands: Sequence[Any]) -> Whole | None:
    """None unless the operands are whole, and so is the function's value."""
    wholes = [each for each in map(_as_whole, operands) if each is not None]
    if function not in _SIZES or len(wholes) < len(operands):
        return None
    lows = [int(each.values.min(initial=0)) for each in wholes]
    sizes = [max(-low, int(each.values.max(initial=0))) for low, each in zip(lows, wholes, strict=True)]
    size = max(_SIZES[function](*sizes), *sizes)
    if size >= _LARGEST or (function == "power" and lows[1] < 0):
        return None
    unsigned = function in DIVISIONS and size < 2**64 and min(lows) == 0
    dtype = np.int64 if size < 2**63 else np.uint64 if unsigned else object
    values = [each.values.astype(dtype, copy=False) for each in wholes]
    undefined = reduce(operator.or_, (each.undefined for each in wholes))
    if function in DIVISIONS and (zero := np.asarray(values[1] == 0)).any():
        values[1], undefined = np.where(zero, 1, values[1]), undefined | zero
    return Whole(np.asarray(getattr(np, function)(*values, dtype=dtype), dtype), undefined)


def _as_whole(operand: Any) -> Whole | None:
    if isinstance(operand, int) or (type(operand) is float and operand.is_integer() and abs(operand) < 2**53):
        return Whole(np.asarray(int(operand)))
    return operand if isinstance(operand, Whole) else None
