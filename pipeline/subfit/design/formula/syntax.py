"""One side of a formula, from its text to its terms, within the limits on size."""

import ast
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate

from subfit.design.formula.algebra import expand
from subfit.design.formula.names import quote, sides, with_aliases
from subfit.design.formula.parts import T, read_code, read_part
from subfit.design.formula.terms import Part, Term, check_size
from subfit.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH
from subfit_io.errors import JobError
from subfit_io.expressions.aliases import alias, unaliased, without_aliases
from subfit_io.expressions.translate import Translator
from subfit_io.names import unknown_columns


@dataclass(frozen=True)
class Parser:
    translator: Translator
    factors: Collection[str]
    dot: Sequence[str] = ()
    """The columns that "." stands for."""

    @property
    def schema(self) -> Collection[str]:
        return self.translator.kinds

    def sides(self, text: str) -> list[str]:
        """The text before and after the ~, still to be expanded."""
        self._prepare(text)
        return sides(text)

    def terms(self, text: str) -> list[Term]:
        """The terms, those with fewer parts first. The intercept leads, unless the text removes it."""
        with self._reading(text) as part:
            terms = expand(self._prepare(text), cache(part), [alias(column) for column in self.dot])
        check_size(len(terms))
        return sorted(terms, key=lambda term: len(term.parts))

    def named(self, text: str) -> list[Term]:
        """`terms`, with backticks added where a name stands alone and so cannot be misread without them."""
        pieces = [text] if text.strip() in self.schema or {*text} & {*"`'\""} else text.split(":")
        return self.terms(":".join(quote(p.strip()) if p.strip() in self.schema else p for p in pieces))

    def part(self, text: str) -> Part:
        """A column's name, which needs no backticks; or else one expression, which needs no I()."""
        with self._reading(text) as part:
            return part(self._prepare(quote(text.strip()) if text.strip() in self.schema else text))

    def expression(self, text: str, read: Callable[[ast.expr], T]) -> T:
        with self._reading(text):
            return read_code(self._prepare(text), read)

    def _prepare(self, text: str) -> str:
        if len(text) > MAX_FORMULA_LENGTH:
            raise JobError(
                f"The formula has {len(text):,} characters; the limit is {MAX_FORMULA_LENGTH:,}. "
                'Write "." for all the columns.'
            )
        code = " ".join(with_aliases(text, self.schema).split())
        steps = (1 if bracket in "([{" else -1 for bracket in re.findall(r"[][(){}]", code))
        if max(accumulate(steps), default=0) > MAX_FORMULA_DEPTH:
            raise JobError(f"The formula nests brackets more than {MAX_FORMULA_DEPTH} deep. Simplify it.")
        return code

    def _part(self, absent: list[str], code: str) -> Part:
        """A name that is no column is added to `absent`, so that one message can list them all."""
        if braced := re.fullmatch(r"{([^{}]*)}", code):
            code = braced[1]
        elif re.fullmatch(r"[\w.]+", code):
            code = alias(name := unaliased(code))  # an unknown name need not be valid Python
            if name not in self.schema:
                absent.append(name)
                return Part(name, name, name)
        return read_code(code, partial(read_part, translator=self.translator, factors=self.factors))

    @contextmanager
    def _reading(self, text: str) -> Iterator[Callable[[str], Part]]:
        absent: list[str] = []
        try:
            yield partial(self._part, absent)
        except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError) as error:
            cause = without_aliases(str(getattr(error, "msg", error))).partition("\n")[0].rstrip(".")
            raise JobError(
                f"Cannot read {text.strip()[:200]!r} in the formula: {cause}. Join terms with +, "
                "and put a column's name in backticks if it has spaces or punctuation."
            ) from error
        if absent:
            raise JobError(unknown_columns(absent, self.schema))
