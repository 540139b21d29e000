"""Row-wise arithmetic. Python syntax is translated through an allow-list, and never run as code."""

import ast
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np

from subfit.arrays import Floats
from subfit.design.formula.names import column_of, without_aliases
from subfit.limits import MAX_EXPRESSION_DEPTH
from subfit_io.columns import Values, numbers
from subfit_io.errors import JobError
from subfit_io.filter.comparison import compare
from subfit_io.source import Kind


@dataclass(frozen=True)
class Apply:
    """A NumPy function, by name, and its arguments."""

    function: str
    arguments: tuple["Expression", ...]


Expression: TypeAlias = str | float | Apply
"""A column's name, a constant, or a function of expressions. A long whole number stays an int."""


class Columns(Protocol):
    def numbers(self, name: str) -> Floats: ...

    def stored(self, name: str) -> Values: ...


FUNCTIONS = {
    **dict.fromkeys(["log", "log2", "log10", "log1p", "exp", "expm1", "sqrt", "cbrt", "square"], 1),
    **dict.fromkeys(["abs", "sign", "floor", "ceil", "round"], 1),
    **dict.fromkeys(["sin", "cos", "tan", "arcsin", "arccos", "arctan", "tanh", "arcsinh"], 1),
    **dict.fromkeys(["minimum", "maximum", "power", "hypot"], 2),
    **dict.fromkeys(["clip", "where"], 3),
}
"""The allowed NumPy functions, and how many arguments each takes."""

_SPELLINGS = {f"np.{name}": name for name in FUNCTIONS} | {
    name: name for name in ("log", "log2", "log10", "exp", "abs")
}
_CONSTANTS = {"np.pi": np.pi, "np.e": np.e}
_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "mod",
    ast.Pow: "power",
    ast.UAdd: "positive",
    ast.USub: "negative",
}
_COMPARISONS: dict[type[ast.AST], str] = {
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
}
_OPERATOR_NAMES = dict(zip(_COMPARISONS.values(), ("lt", "le", "gt", "ge", "eq", "ne"), strict=True))
_LOGIC: dict[type[ast.AST], str] = {
    ast.BitAnd: "logical_and",
    ast.And: "logical_and",
    ast.BitOr: "logical_or",
    ast.Or: "logical_or",
    ast.Invert: "logical_not",
    ast.Not: "logical_not",
}
_ROW_WISE_WAYS = {
    **dict.fromkeys(["scale", "standardize", "std", "var"], "Write the numbers in, as in I((x - 50) / 10)."),
    **dict.fromkeys(
        ["center", "mean", "median", "min", "max", "sum", "quantile", "percentile"],
        "Write the number in, as in I(x - 50) or np.maximum(x, 50).",
    ),
    "poly": "Write the powers out, as in x + I(x**2) + I(x**3).",
    **dict.fromkeys(["cr", "cc", "cs", "ns"], "Use bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)."),
    **dict.fromkeys(["lag", "shift", "diff", "cumsum", "rank"], "Store it as a column of the data."),
}


def translate(node: ast.expr, schema: Mapping[str, Kind], depth: int = 0) -> Expression:
    """The expression for a syntax tree whose columns are aliases; anything not allowed is refused."""
    if depth > MAX_EXPRESSION_DEPTH:
        raise JobError(
            f"A term chains more than {MAX_EXPRESSION_DEPTH} operations. Store it as a column of the data."
        )

    def inner(child: ast.expr) -> Expression:
        return translate(child, schema, depth + 1)

    def logic(operator: ast.AST, *children: ast.expr) -> Expression:
        conditions = tuple(_condition(inner(child), child, schema) for child in children)
        return Apply(_LOGIC[type(operator)], conditions)

    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number) if isinstance(number, int) and float(number) == number else number
        case ast.Name(id=word):
            return _numeric(column_of(word, schema), schema)
        case ast.Attribute() if ast.unparse(node) in _CONSTANTS:
            return _CONSTANTS[ast.unparse(node)]
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return Apply(_OPERATORS[type(op)], (inner(left), inner(right)))
        case ast.UnaryOp(ast.USub(), ast.Constant(value=int() | float() as number)):
            return inner(ast.Constant(-number))
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            return Apply(_OPERATORS[type(op)], (inner(operand),))
        case ast.BinOp(_, ast.BitXor(), _):
            raise JobError(f"In {show(node)}, write a power with ** in place of ^.")
        case ast.BinOp(left, op, right) if type(op) in _LOGIC:
            return logic(op, left, right)
        case ast.UnaryOp(op, operand):
            return logic(op, operand)
        case ast.BoolOp(op, [first, second, *rest]):
            return logic(op, first, ast.BoolOp(op, [second, *rest]) if rest else second)
        case ast.Compare(left, [op, *ops], [right, *rest]) if type(op) in _COMPARISONS:
            link = Apply(_COMPARISONS[type(op)], (inner(left), inner(right)))
            return Apply("logical_and", (link, inner(ast.Compare(right, ops, rest)))) if ops else link
        case ast.Call(ast.Name(id="I"), [argument], []):
            return inner(argument)
        case ast.Call():
            return Apply(_function(node), tuple(map(inner, node.args)))
    raise JobError(
        f"A formula cannot hold {show(node)}. Inside a term, use numeric columns, numbers, "
        "arithmetic, comparisons and row-wise functions such as np.log."
    )


def evaluate(expression: Expression, columns: Columns | None) -> Any:
    """Float64 values, one a row or a single constant. A condition gives 0 or 1.

    The sides of a comparison are worked out at their columns' own precision, so that it picks the rows
    that the filter and pandas pick.
    """
    # Callers find the infinities and NaNs afterwards, and name the row.
    with np.errstate(all="ignore"):
        return _value(expression, columns, compared=False)


def _value(expression: Expression, columns: Columns | None, *, compared: bool) -> Any:
    if isinstance(expression, str):
        assert columns is not None
        own = numbers(columns.stored(expression)) if compared else None
        return own if own is not None and own.dtype.kind == "f" else columns.numbers(expression)
    if not isinstance(expression, Apply):
        return float(expression)
    function, arguments = expression.function, expression.arguments
    if function in _OPERATOR_NAMES:
        result = compare(_OPERATOR_NAMES[function], *(_side(each, columns) for each in arguments))
    else:
        result = getattr(np, function)(*(_value(each, columns, compared=compared) for each in arguments))
    if np.ndim(result) == 0:
        return float(result)  # a plain float takes on the precision of the array that it meets
    return result if result.dtype.kind == "f" else result.astype(np.float64)


def _side(expression: Expression, columns: Columns | None) -> Any:
    """One side of a comparison. A column or a constant on its own keeps every digit."""
    if isinstance(expression, str) and columns is not None:
        return columns.stored(expression)
    return _value(expression, columns, compared=True) if isinstance(expression, Apply) else expression


def columns_in(expression: Expression) -> Iterator[str]:
    if isinstance(expression, str):
        yield expression
    elif isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from columns_in(argument)


def show(node: ast.AST) -> str:
    """The source of a syntax tree, with the standard spacing that coefficients are named by."""
    return without_aliases(ast.unparse(node))


def _function(call: ast.Call) -> str:
    spelling = show(call.func)
    name = spelling.rpartition(".")[2]
    if name in _ROW_WISE_WAYS:
        raise JobError(
            f"{show(call)} depends on other rows, and the data are read in batches. {_ROW_WISE_WAYS[name]}"
        )
    if spelling in ("C", "bs"):
        raise JobError(f"{show(call)} gives several columns, so it cannot go inside another function.")
    if spelling not in _SPELLINGS:
        raise JobError(
            f"A formula cannot call {show(call)}. It can call I(x), C(x), bs(x, ...) and "
            f"{', '.join(f'np.{allowed}' for allowed in FUNCTIONS)}."
        )
    if call.keywords or len(call.args) != FUNCTIONS[name]:
        raise JobError(f"In {show(call)}, give {spelling} exactly {FUNCTIONS[name]} unnamed argument(s).")
    return name


def _numeric(column: str, schema: Mapping[str, Kind]) -> str:
    if schema[column] == "text":
        raise JobError(
            f"Column {column!r} holds text, so it cannot go inside arithmetic or a function. "
            "Name it alone, as a factor, or store it as numbers."
        )
    return column


def _condition(expression: Expression, node: ast.expr, schema: Mapping[str, Kind]) -> Expression:
    """Refuse a number where a condition belongs: Python reads `a > 1 & b > 2` as `a > (1 & b) > 2`."""
    match expression:
        case str() if schema[expression] == "boolean":
            return expression
        case Apply(function) if function in (*_COMPARISONS.values(), *_LOGIC.values()):
            return expression
    raise JobError(
        f"&, | and ~ join conditions, and {show(node)} is not one. "
        "Put each comparison in brackets, as in I((a > 1) & (b > 2))."
    )
