"""The one use of formulaic: its parser, with a check on size before each operator that multiplies terms."""

# formulaic ships no types.
# mypy: disable-error-code="import-untyped, misc"

import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import Factor, Operator, OrderedSet, Term, Token

from subfit.design.formula.names import reveal
from subfit.design.formula.terms import check_size
from subfit_io.errors import JobError

Terms: TypeAlias = OrderedSet[Term]

# formulaic rewrites a call's numbers as floats, so one that could lose digits goes through it as a name.
_LONG_NUMBER = re.compile(r"(?<![\w.])(?=[\d.]{17})(\d*)\.(\d*)(?![\w.])")
_LONG_NAME = re.compile(r"\b_long_(\d*)_(\d*)_\b")


def expand(code: str, dot: Sequence[str]) -> tuple[list[list[str]], list[str], list[str]]:
    """The code of each term's parts; then every name and every call met, in removed terms too.

    Bad syntax raises SyntaxError.
    """
    parser = DefaultFormulaParser(_Resolver(), feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    code = _LONG_NUMBER.sub(r"_long_\1_\2_", code)
    try:
        tokens = list(parser.get_tokens(code))
        # Wide sums are slow to expand, so count before expanding.
        check_size(sum(token.token == "+" for token in tokens))
        terms = parser.get_terms(code, context={"__formulaic_variables_available__": dot}).root
    except (FormulaicError, AttributeError, TypeError) as error:
        raise SyntaxError(str(error)) from error
    return (
        [_codes(term) for term in terms],
        [_restored(token.token) for token in tokens if token.kind is Token.Kind.NAME],
        [_restored(token.token) for token in tokens if token.kind is Token.Kind.PYTHON],
    )


def _restored(code: str) -> str:
    return _LONG_NAME.sub(r"\1.\2", code)


def _codes(term: Term) -> list[str]:
    for factor in term.factors:
        if factor.eval_method is Factor.EvalMethod.LITERAL and factor.expr != "1":
            raise JobError(f"The formula multiplies a term by {factor.expr}. Write I({factor.expr} * x).")
    return [_restored(factor.expr) for factor in term.factors if factor.expr != "1"]


def _interact(left: Terms, right: Terms) -> Terms:
    products: dict[Term, None] = {}
    for first in left:
        products.update(dict.fromkeys(first * second for second in right))
        check_size(len(products))
    check_size(0, max((term.degree for term in products), default=0))
    return OrderedSet(products)


def _power(base: Terms, exponent: Terms) -> Terms:
    """Multiplies one step at a time: formulaic would first list all len(base)**n products."""
    power = "+".join(map(str, exponent))
    if not power.isdecimal() or int(power) < 1:
        raise SyntaxError("a power must be a positive whole number")
    if len(base) == 1:
        term = reveal(str(next(iter(base))))
        raise JobError(f"In a formula, {term}**{power} means {term} alone. Write I({term}**{power}).")
    check_size(0, int(power))
    terms = base
    for _ in range(int(power) - 1):
        terms = _interact(terms, base)
    return terms


_BOUNDED: dict[str, Callable[[Any, Any], Any]] = {
    ":": _interact,
    "*": lambda left, right: OrderedSet([*left, *right, *_interact(left, right)]),
    "**": _power,
    "^": _power,
}


class _Resolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Operator]:
        return [
            Operator(
                operator.symbol,
                arity=2,
                precedence=operator.precedence,
                associativity=operator.associativity,
                to_terms=_BOUNDED[operator.symbol],
            )
            if operator.symbol in _BOUNDED
            else operator
            for operator in super().operators
        ]
