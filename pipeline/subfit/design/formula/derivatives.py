"""The derivative of a row-wise expression in one column, by the chain rule."""

from collections.abc import Callable
from typing import Any

import numpy as np

from subfit.arrays import Floats
from subfit_io.expressions.evaluate import Columns, evaluate
from subfit_io.expressions.tree import Apply, Expression, columns_in


def _above(a: Floats, b: Floats) -> Floats:
    """At a kink, the two sides' slopes are averaged."""
    return np.asarray((1 + np.sign(a - b)) / 2)


_PARTIALS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda a, b: (1, 1),
    "subtract": lambda a, b: (1, -1),
    "multiply": lambda a, b: (b, a),
    "divide": lambda a, b: (1 / b, -a / b / b),
    "power": lambda a, b: (b * a ** (b - (b != 0)), a**b * np.log(a)),
    "positive": lambda a: (1,),
    "negative": lambda a: (-1,),
    "log": lambda a: (1 / a,),
    "log2": lambda a: (1 / a / np.log(2),),
    "log10": lambda a: (1 / a / np.log(10),),
    "log1p": lambda a: (1 / (1 + a),),
    "exp": lambda a: (np.exp(a),),
    "expm1": lambda a: (np.exp(a),),
    "sqrt": lambda a: (0.5 / np.sqrt(a),),
    "cbrt": lambda a: (1 / (3 * np.cbrt(a) ** 2),),
    "square": lambda a: (2 * a,),
    "abs": lambda a: (np.sign(a),),
    "sin": lambda a: (np.cos(a),),
    "cos": lambda a: (-np.sin(a),),
    "tan": lambda a: (1 / np.cos(a) ** 2,),
    "arcsin": lambda a: (1 / np.sqrt(1 - a * a),),
    "arccos": lambda a: (-1 / np.sqrt(1 - a * a),),
    "arctan": lambda a: (1 / (1 + a * a),),
    "tanh": lambda a: (1 / np.cosh(a) ** 2,),
    "arcsinh": lambda a: (1 / np.hypot(1, a),),
    "minimum": lambda a, b: (_above(b, a), _above(a, b)),
    "maximum": lambda a, b: (_above(a, b), _above(b, a)),
    "hypot": lambda a, b: (a / np.hypot(a, b), b / np.hypot(a, b)),
    "clip": lambda a, low, high: (_above(a, low) * _above(high, a), _above(low, a), _above(a, high)),
    "where": lambda condition, a, b: (np.nan, 1.0 * (condition != 0), 1.0 * (condition == 0)),
}
"""Each function's derivative in each of its arguments. The functions that are not here have jumps."""


def derivative(expression: Expression, name: str, columns: Columns) -> Any:
    """Of an expression that uses the column `name`. It is not finite where there is none."""
    if isinstance(expression, str):
        return 1.0
    if not isinstance(expression, Apply) or expression.function not in _PARTIALS:
        return np.nan
    values = (np.asarray(evaluate(argument, columns)) for argument in expression.arguments)
    with np.errstate(all="ignore"):
        pairs = zip(_PARTIALS[expression.function](*values), expression.arguments, strict=True)
        return sum(
            np.where(outer == 0, 0, outer * derivative(argument, name, columns))
            for outer, argument in pairs
            if name in columns_in(argument)
        )
