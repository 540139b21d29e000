"""One side of a formula, expanded into terms.

A sum of simple terms is read here, since importing formulaic takes longer than many fits. Anything with
brackets, `*`, `/` or `**` goes to formulaic's parser.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from subfit.design.formula.names import ALIAS, alias, column_of, disguise, reveal
from subfit.design.formula.terms import INTERCEPT, Part, Term, check_size, read_part
from subfit.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from subfit_io.errors import JobError
from subfit_io.source import Kind

_PART = re.compile(rf"{ALIAS.pattern}|[A-Za-z][\w.]*\([^()]*\)")
_SUMMAND = re.compile(
    rf"(?P<sign>[+-])\s*(?P<term>[01.]|(?:{_PART.pattern})(?:\s*:\s*(?:{_PART.pattern}))*)\s*"
)


@dataclass(frozen=True)
class Parser:
    schema: Mapping[str, Kind]
    factors: Collection[str]
    dot: Sequence[str] = ()
    """The columns that "." stands for."""

    def sides(self, text: str) -> list[str]:
        """The text before and after the first ~, still to be expanded."""
        return [reveal(side) for side in self._prepare(text).split("~", 1)]

    def terms(self, text: str) -> list[Term]:
        """The terms, those with fewer parts first. The intercept leads, unless the text removes it."""
        code = self._prepare(text)
        try:
            terms = self._read_sum(code)
            if terms is None:
                terms = self._read_algebra(code)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            cause = reveal(str(getattr(error, "msg", error))).partition("\n")[0].rstrip(".")
            raise JobError(
                f"Cannot read {text.strip()[:200]!r} in the formula: {cause}. Join terms with +, "
                "and put a column's name in backticks if it has spaces or punctuation."
            ) from error
        check_size(len(terms), max((len(term.parts) for term in terms), default=0))
        return sorted(terms, key=lambda term: len(term.parts))

    def _prepare(self, text: str) -> str:
        if len(text) > MAX_FORMULA_LENGTH:
            raise JobError(
                f"The formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}. "
                'Write "." for all the columns.'
            )
        code = " ".join(disguise(text, self.schema).split())
        steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", code))
        if max(accumulate(steps), default=0) > MAX_FORMULA_DEPTH:
            raise JobError(f"The formula nests brackets more than {MAX_FORMULA_DEPTH} deep. Simplify it.")
        return code

    def _read_sum(self, code: str) -> Collection[Term] | None:
        """None unless the code only adds and removes columns, calls and their interactions."""
        code = code if code.startswith(("+", "-")) else f"+{code}"
        terms, position = {INTERCEPT: None}, 0
        while position < len(code):
            if not (summand := _SUMMAND.match(code, position)):
                return None
            position, word = summand.end(), summand["term"]
            if word == ".":
                named = [self._term([alias(column)]) for column in self.dot]
            else:
                named = [self._term(part[0] for part in _PART.finditer(word))]
            for term in named:
                if (summand["sign"] == "+") != (word == "0"):
                    terms.setdefault(term)
                else:
                    terms.pop(term, None)
        return terms

    def _read_algebra(self, code: str) -> Collection[Term]:
        from subfit.design.formula.algebra import expand

        products, names, calls = expand(code, [alias(column) for column in self.dot])
        # Check the removed terms too, or a misspelling after "-" would go unnoticed.
        for name in names:
            column_of(name, self.schema)
        for call in calls:
            self._part(call)
        return dict.fromkeys(map(self._term, products))

    def _term(self, codes: Iterable[str]) -> Term:
        return Term(tuple(dict.fromkeys(map(self._part, codes))))

    def _part(self, code: str) -> Part:
        return read_part(code, self.schema, self.factors)
