"""What an expression is made of."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from subfit_io.expressions.conditions import Pair, Test
from subfit_io.expressions.dates import DatePart

COMPARISONS = "lt", "le", "gt", "ge", "eq", "ne", "in"
"""As `operator` names them. "in" holds if its first argument equals any of the others."""
LOGIC = "logical_and", "logical_or", "logical_not"


@dataclass(frozen=True)
class Apply:
    """A NumPy function or a comparison of numbers, by name, and its arguments."""

    function: str
    arguments: tuple["Expression", ...]


Expression: TypeAlias = str | float | Apply | Test | Pair | DatePart
"""A numeric column's name, a constant, a function of expressions, or a number made from text or times."""


def leaves(expression: Expression) -> Iterator[Expression]:
    if isinstance(expression, Apply):
        for argument in expression.arguments:
            yield from leaves(argument)
    else:
        yield expression


def columns_in(expression: Expression) -> Iterator[str]:
    for leaf in leaves(expression):
        if isinstance(leaf, str):
            yield leaf
        elif isinstance(leaf, Test | Pair | DatePart):
            yield from leaf.columns


def is_condition(expression: Expression) -> bool:
    if isinstance(expression, Apply):
        return expression.function in COMPARISONS + LOGIC
    return isinstance(expression, Test | Pair)
