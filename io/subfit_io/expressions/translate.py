"""From Python's syntax tree to an expression, through an allow-list: what it does not match is refused."""

import ast
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

from subfit_io.errors import JobError, SubfitError
from subfit_io.expressions.aliases import quote, show, unaliased
from subfit_io.expressions.conditions import Constant, Pair, Test
from subfit_io.expressions.dates import PARTS, DatePart
from subfit_io.expressions.functions import function_of
from subfit_io.expressions.times import read_time
from subfit_io.expressions.tree import Apply, Expression, is_condition
from subfit_io.names import unknown_column
from subfit_io.types import Label

MAX_EXPRESSION_DEPTH = 200
"""Operations applied one to the result of another, as in a long sum."""

_CONSTANTS = {"np.pi": math.pi, "pi": math.pi, "np.e": math.e, "TRUE": True, "FALSE": False}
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
_LOGIC: dict[type[ast.AST], str] = {
    **dict.fromkeys([ast.BitAnd, ast.And], "logical_and"),
    **dict.fromkeys([ast.BitOr, ast.Or], "logical_or"),
    **dict.fromkeys([ast.Invert, ast.Not], "logical_not"),
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_WANTED = {
    "number": "numbers: compare it with a number",
    "boolean": "Booleans: compare it with true or false",
    "text": "text: compare it with text in quotes",
    "time": 'dates or times: compare it with an ISO date such as "2024-01-31"',
}


class NoCondition(JobError):
    """A number stands where a condition belongs: Python reads `a > 1 & b > 2` as `a > (1 & b) > 2`."""


@dataclass(frozen=True)
class Translator:
    """For syntax whose columns are aliases."""

    kinds: Mapping[str, str]
    """Each column's `Kind`; or "null" if it has no values, and so suits any use."""
    times: Mapping[str, str | None]
    """The columns of dates or times, each with its zone."""
    mismatch: ClassVar[type[SubfitError]] = JobError
    """The failure when a column does not suit its use."""

    def expression(self, node: ast.expr, depth: int = 0) -> Expression:
        if depth > MAX_EXPRESSION_DEPTH:
            raise JobError(
                f"An expression chains more than {MAX_EXPRESSION_DEPTH} operations, the limit. "
                "Store it as a column of the data."
            )

        def inner(*children: ast.expr) -> tuple[Expression, ...]:
            return tuple([self.expression(child, depth + 1) for child in children])

        def logic(operator: ast.AST, *children: ast.expr) -> Expression:
            return Apply(_LOGIC[type(operator)], tuple([self.condition(c, depth + 1) for c in children]))

        if isinstance(number := constant(node), int | float):
            return number
        match node:
            case ast.Name():
                return self._numeric(self.column(node))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                operands = inner(left, right)
                if isinstance(op, ast.Pow) and all(map(self._is_condition, operands)):
                    raise JobError(f"In {show(node)}, ^ is a power. For an exclusive or, write != instead.")
                return Apply(_OPERATORS[type(op)], operands)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return Apply(_OPERATORS[type(op)], inner(operand))
            case ast.BinOp(left, op, right) if type(op) in _LOGIC:
                return logic(op, left, right)
            case ast.UnaryOp(op, operand):
                return logic(op, operand)
            case ast.BoolOp(op, [first, second, *rest]):
                return logic(op, first, ast.BoolOp(op, [second, *rest]) if rest else second)
            case ast.Compare(left, [op, *ops], [right, *rest]) if ops:
                return logic(ast.And(), ast.Compare(left, [op], [right]), ast.Compare(right, ops, rest))
            case ast.Compare(left, [ast.NotIn()], rights):
                return logic(ast.Not(), ast.Compare(left, [ast.In()], rights))
            case ast.Compare(left, [ast.In()], [right]) if (items := listed(right)) is not None:
                return self._of_labels(left, "eq", items) or Apply("in", inner(left, *items))
            case ast.Compare(left, [op], [right]) if comparison := _COMPARISONS.get(type(op)):
                mirrored = _MIRRORED.get(comparison, comparison)
                return (
                    self._of_labels(left, comparison, [right])
                    or self._of_labels(right, mirrored, [left])
                    or Apply(comparison, inner(left, right))
                )
            case ast.Call(ast.Name(id="I"), [argument], []):
                return inner(argument)[0]
            case ast.Call(ast.Name(id=part)) if part in PARTS:
                return self._date_part(part, node)
            case ast.Call(ast.Name(id="log"), [x, base], []) | ast.Call(
                ast.Name(id="log"), [x], [ast.keyword("base", base)]
            ):
                return _logarithm(*inner(x, base))
            case ast.Call():
                return Apply(self.function(node), inner(*node.args))
        # A & or | in here may have bound too tightly, as in `g in ["a"] & x > 1`.
        joined = any(isinstance(child, ast.BitAnd | ast.BitOr) for child in ast.walk(node))
        raise (NoCondition if joined else JobError)(
            f"An expression cannot hold {show(node)}. Use columns, numbers, arithmetic, comparisons and "
            "row-wise functions such as log. Text in quotes can only be compared with a column."
        )

    def condition(self, node: ast.expr, depth: int = 0) -> Expression:
        if constant(node) is None and listed(node) is None:
            found = self.column(node) if isinstance(node, ast.Name) else self.expression(node, depth)
            if self._is_condition(found):
                return found
        raise NoCondition(f"{show(node)} is not a condition. Compare it with something, as in x > 0.")

    def function(self, call: ast.Call) -> str:
        return function_of(call)

    def column(self, node: ast.Name) -> str:
        if (name := unaliased(node.id)) not in self.kinds:
            raise self.mismatch(unknown_column(name, self.kinds))
        return name

    def holds(self, column: str) -> str:
        return "time" if column in self.times else self.kinds[column]

    def ranked(self, column: str) -> bool:
        """Whether `<` on this text goes by a declared order, and not by the alphabet."""
        raise self.mismatch(
            f"Column {column!r} holds text, which a formula cannot rank. List the labels, as in "
            f'I({quote(column)} in ["a", "b"]).'
        )

    def label(self, column: str, value: Label) -> Constant:
        """A constant as it is compared with this column."""
        holds = self.holds(column)
        if holds == "time" and isinstance(value, str) and (moment := read_time(value)):
            return moment
        if holds == "null" or (holds == "text" and isinstance(value, str)):
            return value
        wanted = _WANTED.get(holds, "neither numbers, text nor times")
        raise self.mismatch(f"Column {column!r} is compared with {value!r}, but it holds {wanted}.")

    def test(self, column: str, comparison: str, values: Sequence[Label]) -> Test:
        """A column of text or times against constants."""
        labels = tuple(self.label(column, value) for value in values)
        ranked = self.holds(column) == "text" and comparison in _MIRRORED and self.ranked(column)
        return Test(column, comparison, labels, ranked, self.times.get(column))

    def _is_condition(self, found: Expression) -> bool:
        return is_condition(found) or (isinstance(found, str) and self.kinds[found] == "boolean")

    def _of_labels(self, node: ast.expr, comparison: str, others: Sequence[ast.expr]) -> Test | Pair | None:
        """The comparison, if `node` is a column and it is one of text or times."""
        if not isinstance(node, ast.Name) or constant(node) is not None:
            return None
        column, values = self.column(node), [constant(other) for other in others]
        holds = self.holds(column)
        if holds not in ("text", "time") and not any(isinstance(value, str) for value in values):
            return None
        if None not in values:
            return self.test(column, comparison, [value for value in values if value is not None])
        if len(others) > 1 or not isinstance(others[0], ast.Name):
            return None
        other = self.column(others[0])
        if holds != self.holds(other):
            raise self.mismatch(f"Column {column!r} is compared with {other!r}, which is of another type.")
        if holds == "text" and comparison in _MIRRORED and (self.ranked(column) or self.ranked(other)):
            raise self.mismatch(
                f"subfit cannot rank {column!r} against {other!r}. Compare each with a label."
            )
        return Pair((column, other), comparison, times=holds == "time")

    def _date_part(self, part: str, call: ast.Call) -> DatePart:
        match call:
            case ast.Call(_, [ast.Name() as node], []):
                if self.holds(column := self.column(node)) in ("time", "text", "null"):
                    return DatePart(part, column, self.times.get(column))
        raise self.mismatch(f"In {show(call)}, give {part} one column of dates or timestamps.")

    def _numeric(self, column: str) -> str:
        if self.holds(column) == "text":
            raise self.mismatch(
                f"Column {column!r} holds text, so it cannot go inside arithmetic or a function. "
                f'Compare it with text, as in {quote(column)} == "a", or store it as numbers.'
            )
        if self.holds(column) == "time":
            raise self.mismatch(time_advice(column))
        return column


def _logarithm(x: Expression, base: Expression) -> Apply:
    """Bases 2 and 10 have functions of their own, which are exact at their powers."""
    if base in (2, 10):
        return Apply("log2" if base == 2 else "log10", (x,))
    return Apply("divide", (Apply("log", (x,)), Apply("log", (base,))))


def time_advice(column: str) -> str:
    parts = ", ".join(f"{part}({quote(column)})" for part in PARTS)
    return f"Column {column!r} holds dates or times, which are not numbers. Take a part of it: {parts}."


def constant(node: ast.expr) -> Label | None:
    """The text, number or truth that is written here, if that is all there is."""
    match node:
        case ast.Constant(int() as number) if abs(number) > sys.float_info.max:
            raise JobError("A number in an expression is too large to compute with.")
        case ast.Constant(str() | int() | float() as value):
            return value
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as operand):
            size = constant(operand)
            return -size if isinstance(size, int | float) else None
        case ast.Name(id=word):
            return _CONSTANTS.get(word)
        case ast.Attribute(ast.Name(id=module), word):
            return _CONSTANTS.get(f"{module}.{word}")
    return None


def listed(node: ast.expr) -> list[ast.expr] | None:
    """The items of a list, a tuple or R's c(...), with any inner ones flattened."""
    match node:
        case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name(id="c"), items, []):
            return [each for item in items for each in listed(item) or [item]]
    return None
