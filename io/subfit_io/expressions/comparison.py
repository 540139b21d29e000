"""How numbers compare, in a filter and in a formula alike.

A float column meets a constant at its own precision, as in NumPy and pandas: a float32 0.2 is not above
0.2. Integers and decimals compare exactly, however many digits they have.
"""

import ast
import operator
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np

from subfit_io.columns import Values, is_wide_decimal, take, type_of, unpack
from subfit_io.types import Mask

Operand: TypeAlias = "Values | float"


class _Long(float):
    """A number that was written with more digits than a float holds."""

    def __init__(self, digits: str) -> None:
        self.digits = digits

    def __repr__(self) -> str:
        return self.digits

    def __neg__(self) -> float:
        return _Long(str(Decimal(self.digits).copy_negate()))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Long, (self.digits,)


def parse_expression(code: str) -> ast.expr:
    """Python's syntax tree for one line, in which numbers keep all their digits. Nothing is run."""
    tree, line = ast.parse(code, mode="eval").body, code.encode()
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, float) and np.isfinite(node.value):
            digits = line[node.col_offset : node.end_col_offset].decode()
            if Decimal(digits) != Decimal(repr(node.value)):
                node.value = _Long(digits)
    return tree


def compare(comparison: str, left: Operand, right: Operand) -> Mask:
    """Apply the function of this name in `operator`. Where a value is missing, the answer means nothing."""
    holds = getattr(operator, comparison)
    near_left, near_right = _near(left), _near(right)
    with np.errstate(over="ignore"):  # a constant beyond float32 still compares rightly, as infinity
        answer: Mask = np.asarray(holds(near_left, near_right))
        if _rounded(left, right) and len(ties := np.flatnonzero(near_left == near_right)):
            # Rounding keeps the order, so only the rows that look equal can be wrong.
            answer[ties] = holds(_exact(left, ties), _exact(right, ties))
    return answer


def _near(operand: Operand) -> Any:
    if isinstance(operand, int | float):
        return operand if isinstance(operand, int) else float(operand)
    data = unpack(operand)[0]
    return data.view(np.uint8) if data.dtype == np.bool_ else data


def _rounded(*operands: Operand) -> bool:
    """Whether both are exact numbers, and one of them lost digits on the way to a float."""
    # Python's own integers, in an array of objects, compare exactly as they are.
    arrays = [each for each in operands if not isinstance(each, int | float)]
    types = [type_of(each) for each in arrays if getattr(each, "dtype", None) != np.object_]
    if not types or any(str(type_) in ("halffloat", "float", "double", "null") for type_ in types):
        return False
    long = any(isinstance(each, _Long) or (type(each) is float and abs(each) >= 2**53) for each in operands)
    return long or any(map(is_wide_decimal, types))


def _exact(operand: Operand, rows: Any) -> Any:
    if isinstance(operand, int | float):
        return Decimal(repr(operand) if isinstance(operand, float) else operand)
    return np.array([value or 0 for value in take(operand, rows).tolist()], object)
