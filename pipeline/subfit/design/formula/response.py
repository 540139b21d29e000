"""The left side of a formula: the response and, for successes, the trials. As in R, it is arithmetic."""

import ast
import re
from functools import partial

from subfit.design.formula.syntax import Parser
from subfit.design.formula.terms import Part
from subfit_io.errors import JobError, about
from subfit_io.expressions.aliases import show
from subfit_io.expressions.translate import Translator
from subfit_io.expressions.tree import Apply

CBIND = re.compile(r"\s*cbind\s*\(")
"""How R's response of successes and failures begins."""


def read_response(text: str, parser: Parser, trials: str | None) -> tuple[Part, Part | None]:
    if CBIND.match(text):
        if trials:
            raise JobError("cbind() and model.trials both give the trials. Keep one.", ("model", "trials"))
        return parser.expression(text, partial(_successes_and_trials, translator=parser.translator))
    with about("model", "trials"):
        total = _row_wise(parser.part(trials)) if trials else None
        if total and total.factor:
            raise JobError(f"The trials, {total.name}, hold text or categories. Store them as numbers.")
    part = _row_wise(parser.part(text))
    match part.expression:  # to R, y + z is a sum; to patsy, it is two responses
        case Apply("add") if part.text.startswith("{") and "{" not in text:
            raise JobError(f"The formula must have one response. For a sum, write I({part.name}).")
    if part.order.base is not None or part.order.place is not None:
        raise JobError(f"In place of {part.name}, name the reference class in model.reference.")
    return part, total


def _successes_and_trials(node: ast.expr, translator: Translator) -> tuple[Part, Part]:
    """Names on the two counts mean nothing, as in R."""
    name = show(node)
    if (
        not isinstance(node, ast.Call)
        or len(node.args) + len(node.keywords) != 2
        or not all(k.arg for k in node.keywords)
    ):
        raise JobError(f"In {name}, give cbind exactly 2 counts: the successes and the failures.")
    counts = tuple(map(translator.expression, [*node.args, *(each.value for each in node.keywords)]))
    successes = Part(name, name, counts[0])
    if not successes.columns:
        raise JobError(f"In {name}, the successes use no column. Write cbind(successes, failures).")
    return successes, Part("the trials", name, Apply("add", counts))


def _row_wise(part: Part) -> Part:
    if part.basis:
        raise JobError(
            f"The response must be worked out row by row, and {part.name} is not. Write the numbers in, "
            "as in I((y - 50) / 10)."
        )
    if part.offset:
        raise JobError(f"{part.name} belongs after the ~, as in y ~ x + offset(log(exposure)).")
    return part
