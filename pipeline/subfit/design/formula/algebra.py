"""The algebra of terms, in Wilkinson and Rogers' notation. Every value is an ordered set of terms.

    sum     = [signs] product {signs product}              union and difference; + 0 means - 1
    product = cross {("*" | "/" | "%in%") cross}           A*B = A + B + A:B;  A/B = B %in% A = A + prod(A):B
    cross   = power {":" power}                            each term of A times each term of B
    power   = operand [("**" | "^") whole number]          A**3 = A:A:A
    operand = "1" | "." | "(" sum ")" | name | call | "{" expression "}" | "(" comparison ")"

A term keeps the place, and the order of parts, of its first appearance. Calls and braces hold Python
syntax, which passes through whole. Bad syntax raises SyntaxError.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import mul
from typing import TypeAlias

from subfit.design.formula.terms import INTERCEPT, Part, Term, check_size
from subfit_io.errors import JobError

Terms: TypeAlias = dict[Term, None]

_TOKEN = re.compile(r"(?P<call>[^\W\d][\w.]*(?=[(\[])|(?={))|[\w.]+|\*\*|%in%|\S")
_BRACKET = re.compile(r""""[^"]*"|'[^']*'|(?P<opens>[(\[{])|(?P<closes>[)\]}])""")
_OPERAND = re.compile(r"[\w.{]")
_NUMBER = re.compile(r"[0-9.]+")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_SIGNS = ("+", "-")
_END = ""
_RANDOM = (
    "A term such as (1 | g) is a random effect, which subfit does not fit. Write factor(g) for an intercept "
    "in each group, or name g in inference.clusters for standard errors that allow for the groups."
)
_ABSORBED = (
    "A formula cannot have a part after |, such as absorbed fixed effects or instruments. Write "
    "+ factor(g) for an intercept in each group, or name g in model.by for a fit in each."
)


def expand(code: str, read_part: Callable[[str], Part], dot: Sequence[str]) -> list[Term]:
    """The terms of one side of a formula, after the intercept unless the code removes it.

    `read_part` reads a name, a call or braces, in removed terms too. `dot` has the names that "." stands for.
    """
    reader = _Reader(_tokens(code), read_part, dot)
    return list(reader.sum({INTERCEPT: None}, until=_END))


def _tokens(code: str) -> list[str]:
    """Checked before any name is looked up, so that `unit price` is not taken for two unknown columns."""
    tokens = list(_split(code))
    if "|" in tokens:
        before = tokens[: tokens.index("|")]
        raise JobError(_RANDOM if before.count("(") > before.count(")") else _ABSORBED)
    for token in tokens:
        if token in ("<", ">", "=", "!", "&"):
            raise JobError('In a formula, a condition goes inside I(), as in I(x > 0) or I(g == "a").')
        if not _OPERAND.match(token) and token not in _SYMBOLS:
            raise SyntaxError(f"{token} has no meaning between terms")
    for left, right in pairwise(tokens):
        if _OPERAND.match(left) and _OPERAND.match(right):
            raise SyntaxError(f"there is no operator between {left} and {right}")
    return tokens


def _split(code: str) -> Iterator[str]:
    end = 0
    while token := _TOKEN.search(code, end):
        end = token.end() if token["call"] is None else _closed_at(code, token.end())
        if token[0] == "(" and _compares(code[end : (close := _closed_at(code, token.start())) - 1]):
            end = close
            yield "factor" + code[token.start() : end]  # as R and patsy take it
        else:
            yield code[token.start() : end]


def _compares(code: str) -> bool:
    """Whether it has a comparison outside all brackets."""
    depth = 0
    for sign in re.findall(r"[][(){}<>]|[=!]=", code):
        depth += (sign in "([{") - (sign in ")]}")
        if not depth and sign[0] in "<>=!":
            return True
    return False


def _closed_at(code: str, start: int) -> int:
    """The position after the bracket that closes the one at `start`."""
    depth = 0
    for found in _BRACKET.finditer(code, start):
        depth += bool(found["opens"]) - bool(found["closes"])
        if not depth and found[0] == _CLOSERS[code[start]]:
            return found.end()
    raise SyntaxError(f"a {code[start]} is never closed")


class _Reader:
    """Recursive descent, with one method for each rule of the grammar."""

    def __init__(self, tokens: Iterable[str], read_part: Callable[[str], Part], dot: Sequence[str]) -> None:
        self.tokens = deque([*tokens, _END])
        self.read_part = read_part
        self.dot = dot

    def sum(self, terms: Terms, *, until: str) -> Terms:
        """Adds to `terms` and removes from them, up to the closing token."""
        while True:
            adds = True
            while sign := self._take(*_SIGNS):
                adds ^= sign == "-"
            adds, summand = (not adds, {INTERCEPT: None}) if self._take("0") else (adds, self._product())
            if adds:
                terms.update(summand)
            else:
                for term in summand:
                    terms.pop(term, None)
            check_size(len(terms) - len(self.dot))  # "." may pass the limit until columns are removed
            if self.tokens[0] not in _SIGNS:
                self._expect(until)
                return terms

    def _product(self) -> Terms:
        terms = self._cross()
        while operator := self._take(*_PRODUCTS):
            terms = _PRODUCTS[operator](terms, self._cross())
        return terms

    def _cross(self) -> Terms:
        terms = self._power()
        while self._take(":"):
            terms = _interact(terms, self._power())
        return terms

    def _power(self) -> Terms:
        base = self._operand()
        if not self._take("**", "^"):
            return base
        power = self._exponent()
        if len(base) == 1:
            term = next(iter(base)).text
            raise JobError(f"In a formula, {term}**{power} means {term} alone. Write I({term}**{power}).")
        check_size(0, power)
        return reduce(_interact, [base] * power)

    def _exponent(self) -> int:
        token = self.tokens.popleft()
        if token == "(":
            power = self._exponent()
            self._expect(")")
            return power
        if not token.isdecimal() or int(token) < 1:
            raise SyntaxError("a power must be a positive whole number")
        return int(token)

    def _operand(self) -> Terms:
        token = self.tokens.popleft()
        if token in ("(", "["):
            return self.sum({}, until=_CLOSERS[token])
        if token == "1":
            return {INTERCEPT: None}
        if token != "." and _NUMBER.fullmatch(token):
            raise SyntaxError(f"the number {token} is not a term. To multiply, write I({token} * x)")
        if not _OPERAND.match(token):
            raise SyntaxError(f"a term is missing before {token or 'the end'}")
        return {Term((self.read_part(code),)): None for code in (self.dot if token == "." else [token])}

    def _take(self, *wanted: str) -> str | None:
        return self.tokens.popleft() if self.tokens[0] in wanted else None

    def _expect(self, closer: str) -> None:
        if (token := self.tokens.popleft()) != closer:
            raise SyntaxError(f"{token} is out of place" if token else f"a {closer} is missing")


def _interact(left: Iterable[Term], right: Terms) -> Terms:
    """Checks the size as it goes, so that a formula that explodes is refused at once."""
    products: Terms = {}
    for first in left:
        products.update(dict.fromkeys(first * second for second in right))
        check_size(len(products))
    check_size(0, max((len(term.parts) for term in products), default=0))
    return products


def _nest(outer: Terms, inner: Terms) -> Terms:
    return outer | _interact([reduce(mul, outer, INTERCEPT)], inner)


_PRODUCTS: dict[str, Callable[[Terms, Terms], Terms]] = {
    "*": lambda left, right: left | right | _interact(left, right),
    "/": _nest,
    "%in%": lambda inner, outer: _nest(outer, inner),
}
_SYMBOLS = {*_SIGNS, *_PRODUCTS, ":", "**", "^", *"()[]"}
