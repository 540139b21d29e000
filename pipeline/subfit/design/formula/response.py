"""The left side of a formula: the response and, for successes, the trials."""

import re

from subfit.design.formula.syntax import Parser
from subfit.design.formula.terms import Part, Term
from subfit_io.errors import JobError, about
from subfit_io.expressions.tree import Apply

CBIND = re.compile(r"\s*cbind\s*\(")
"""How R's response of successes and failures begins."""


def read_response(text: str, parser: Parser, trials: str | None) -> tuple[Part, Part | None]:
    if cbind := CBIND.match(text):
        if trials:
            raise JobError("cbind() and model.trials both give the trials. Keep one.", ("model", "trials"))
        return _successes_and_trials(text[cbind.end() :], parser)
    with about("model", "trials"):
        total = _one_part(trials, parser) if trials else None
        if total and total.factor:
            raise JobError(f"The trials, {total.name}, hold text or categories. Store them as numbers.")
    return _one_part(text, parser), total


def _successes_and_trials(arguments: str, parser: Parser) -> tuple[Part, Part]:
    """They are read as those of any other function of two numbers."""
    try:
        pair = _one_part(f"np.hypot({arguments}", parser)
    except JobError as error:
        raise JobError(str(error).replace("np.hypot", "cbind")) from None
    assert isinstance(pair.expression, Apply)
    name, counts = pair.name.replace("np.hypot", "cbind", 1), pair.expression.arguments
    return Part(name, name, counts[0]), Part("the trials", name, Apply("add", counts))


def _one_part(text: str, parser: Parser) -> Part:
    match parser.named(text):
        case [Term(parts=()), Term(parts=(part,))] if part.basis:
            raise JobError(
                f"The response must be worked out row by row, and {part.name} is not. Write the numbers in, "
                "as in I((y - 50) / 10)."
            )
        case [Term(parts=()), Term(parts=(part,))] if not part.offset:
            if part.order.base is not None or part.order.place is not None:
                raise JobError(f"In place of {part.name}, name the reference class in model.reference.")
            return part
    raise JobError(
        f"The formula must have one response, but has {text.strip()!r} before the ~. "
        "Put arithmetic inside I()."
    )
