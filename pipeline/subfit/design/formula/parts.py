"""One part of a term, from its text."""

import ast
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import TypeVar

from subfit.design.formula.arguments import Arguments
from subfit.design.formula.calls import BASES, FACTORS, read_factor
from subfit.design.formula.terms import Part
from subfit_io.errors import JobError
from subfit_io.expressions.aliases import quote, show, undotted
from subfit_io.expressions.comparison import parse_expression
from subfit_io.expressions.r_operators import PERCENT_OPERATORS, check_precedence
from subfit_io.expressions.translate import NoCondition, Translator
from subfit_io.expressions.tree import Expression

T = TypeVar("T")

_LONGEST_RANGE = 200
_RANGE = re.compile(r"(?<![\w.])([0-9]+) ?: ?([0-9]+)(?![\w.])")
_PERCENT = re.compile("|".join(PERCENT_OPERATORS))
_ONLY_IN_R = re.compile(rf"!(?!=)|&&|\|\||\b(TRUE|FALSE)\b|{_PERCENT.pattern}")
_OPERATOR = re.compile(rf"!(?!=)|&&?|\|\|?|{_PERCENT.pattern}")
_IN_PYTHON = {"!": "not", "&": "and", "&&": "and", "|": "or", "||": "or", **PERCENT_OPERATORS}


def read_code(code: str, read: Callable[[ast.expr], T]) -> T:
    """`read` the syntax tree of a name, a call or an expression whose columns are aliases.

    Python's & and | bind tighter than a comparison, and R's less tightly. R's reading is taken if the code
    has R's own words, or if Python's would join something that is no condition.
    """
    code = _RANGE.sub(_listed, undotted(code).replace("^", "**"))
    if not _ONLY_IN_R.search(code):
        with suppress(NoCondition):
            return read(parse_expression(code.strip()))
    tree = parse_expression(_OPERATOR.sub(lambda sign: f" {_IN_PYTHON[sign[0]]} ", code).strip())
    if _PERCENT.search(code):
        check_precedence(tree)
    return read(tree)


def _listed(found: re.Match[str]) -> str:
    """R's 1:3 or 3:1."""
    first, last = int(found[1]), int(found[2])
    if abs(last - first) >= _LONGEST_RANGE:
        raise JobError(f"The range {found[0]} has over {_LONGEST_RANGE} numbers. Compare with its ends.")
    step = 1 if first <= last else -1
    return str(list(range(first, last + step, step)))


def read_part(node: ast.expr, translator: Translator, factors: Collection[str]) -> Part:
    if isinstance(node, ast.Name):
        column = translator.column(node)
        return Part(column, quote(column), column, translator.kinds[column] == "text" or column in factors)
    name = show(node)
    if not isinstance(node, ast.Call):
        part = Part(name, f"{{{name}}}", translator.expression(node))
    elif (function := show(node.func)) in FACTORS:
        inner, order = read_factor(node, translator)
        expression: Expression = (
            translator.column(inner) if isinstance(inner, ast.Name) else translator.expression(inner)
        )
        part = Part(name, name, expression, factor=True, order=order, inner=show(inner))
    elif function == "offset":
        inner = Arguments.of(node, translator, "offset(log(exposure))", "x/object").given["x"]
        part = Part(name, name, translator.expression(inner), offset=True)
    elif function in BASES:
        inner, basis = BASES[function](node, translator)
        part = Part(name, name, translator.expression(inner), basis=basis)
    else:
        part = Part(name, name, translator.expression(node))
    if not part.columns:
        raise JobError(f"The term {name} uses no column. Remove it: the intercept is the model's constant.")
    return part
