"""One part of a term, from its text."""

import ast
import re
from collections.abc import Collection

from subfit.design.formula.arguments import Arguments
from subfit.design.formula.calls import BASES, FACTORS, read_factor
from subfit.design.formula.terms import Part
from subfit_io.errors import JobError
from subfit_io.expressions.aliases import quote, show, undotted
from subfit_io.expressions.comparison import parse_expression
from subfit_io.expressions.translate import NoCondition, Translator
from subfit_io.expressions.tree import Expression

_ONLY_IN_R = re.compile(r"!(?!=)|%in%|&&|\|\|")
_LOGIC = re.compile(r"!(?!=)|%in%|&&?|\|\|?")
_WORDS = {"!": " not ", "%in%": " in ", "&": " and ", "&&": " and ", "|": " or ", "||": " or "}


def read_part(code: str, translator: Translator, factors: Collection[str]) -> Part:
    """The part for a name, a call or an expression whose columns are aliases.

    Python's & and | bind tighter than a comparison, and R's less tightly. R's reading is taken if the code
    has R's own operators, or if Python's would join something that is no condition.
    """
    if "%%" in code or "%/%" in code:
        raise JobError("In a formula, write R's %% as % and its %/% as //.")
    code = undotted(code).replace("^", "**")
    if not _ONLY_IN_R.search(code):
        try:
            return _part(parse_expression(code.strip()), translator, factors)
        except NoCondition:
            pass
    return _part(
        parse_expression(_LOGIC.sub(lambda sign: _WORDS[sign[0]], code).strip()), translator, factors
    )


def _part(node: ast.expr, translator: Translator, factors: Collection[str]) -> Part:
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
