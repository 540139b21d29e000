"""Linear equations in the coefficients, from text such as "2*x - z = 1, g[T.b] = g[T.c]". Nothing is run.

A coefficient's name may hold any character, so there is no syntax for one: it is whatever stretch of the
text, up to an operator, the model has a coefficient for.
"""

import math
import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from subfit.analysis.labels import Name
from subfit.limits import MAX_FORMULA_DEPTH, MAX_FORMULA_LENGTH, MAX_PARAMETERS
from subfit_io.errors import JobError
from subfit_io.names import nearest

Form = dict[int | str | None, float]
"""Weights: of a coefficient's number; of a term, for each of its owners in turn; and of None, which is 1."""

_OPERATOR = re.compile(r"==|[-+*/(),;=]")
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_STOP = re.compile(r"[-+*/),;=<>!]")
_END = re.compile(rf"(?<=\S)(?=\s*+(?:{_STOP.pattern}|\Z))")
_SPELLINGS: tuple[Callable[[str], str], ...] = (
    str,
    lambda text: text.replace("`", ""),
    lambda text: ":".join(sorted(re.sub(r"[\s`]", "", text).split(":"))),
)
"""From the exact to the loose, in which spaces and the order within an interaction do not matter."""


@dataclass(frozen=True)
class Equation:
    """The sum of weight times coefficient equals `value`."""

    weights: dict[int, float]
    value: float
    text: str


def read_equations(texts: str | Sequence[str], names: Sequence[Name]) -> list[Equation]:
    """One with no right side says "= 0". One with a bare term is stated for each category or component."""
    texts = [texts] if isinstance(texts, str) else texts
    if not (isinstance(texts, list | tuple) and texts and all(isinstance(text, str) for text in texts)):
        raise JobError('A hypothesis is text, such as "a + a:b = 0". Give one, or a list of them.')
    if sum(map(len, texts)) > MAX_FORMULA_LENGTH:
        raise JobError(f"The hypotheses have more than {MAX_FORMULA_LENGTH:,} characters, the limit.")
    lexicon, equations = _Lexicon(names), []
    for text in texts:
        for form in _Parser(text, lexicon).differences():
            if not (stated := [_equation(each, names) for each in lexicon.for_each_owner(form)]):
                raise _refusal(text, "no coefficient is left to test")
            if not all(math.isfinite(x) for each in stated for x in (each.value, *each.weights.values())):
                raise _refusal(text, "a number is too large")
            equations += stated
            if len(equations) > MAX_PARAMETERS:
                raise JobError(f"There are more than {MAX_PARAMETERS:,} hypotheses, the limit.")
    return equations


def _equation(form: Form, names: Sequence[Name]) -> Equation:
    weights = {key: weight for key, weight in form.items() if isinstance(key, int) and weight}
    value, terms = 0.0 - form.get(None, 0.0), []
    for number, weight in weights.items():
        factor = "" if abs(weight) == 1 else f"{abs(weight):.12g}*"
        terms.append(f"{'-' if weight < 0 else '+'} {factor}{names[number]}")
    return Equation(weights, value, f"{' '.join(terms).removeprefix('+ ')} = {value:.12g}")


def _refusal(text: str, cause: str, advice: str = 'Write it like "2*x - z = 1, w = 0".') -> JobError:
    return JobError(f"In the hypothesis {text[:200]!r}, {cause}. {advice}")


def _sum(left: Form, right: Form, factor: float) -> Form:
    """left + factor right, in place of left."""
    for key, weight in right.items():
        left[key] = left.get(key, 0.0) + factor * weight
    return left


class _Lexicon:
    """What the coefficients and their terms are called."""

    def __init__(self, names: Sequence[Name]) -> None:
        self.labels = [str(name) for name in names]
        self.most_stops = max(len(_STOP.findall(label)) for label in self.labels)
        self.owned: dict[str, dict[object, int]] = defaultdict(dict)
        for number, (term, owner) in enumerate(names):
            if owner is not None:
                self.owned[term][owner] = number
        known: list[tuple[str, int | str]] = [(term, term) for term in self.owned]
        for number, name in enumerate(names):
            turned = name._replace(term=":".join(reversed(name.term.split(":"))))
            known += [(str(name), number)] + [(f" {turned}", number)] * (turned != name)
        self.meanings: list[dict[str, set[int | str]]] = [defaultdict(set) for _ in _SPELLINGS]
        for spelt, meanings in zip(_SPELLINGS, self.meanings, strict=True):
            for text, meaning in known:
                meanings[spelt(text)].add(meaning)

    def find(self, text: str) -> set[int | str]:
        found = (meanings.get(spelt(text)) for spelt, meanings in zip(_SPELLINGS, self.meanings, strict=True))
        return next(filter(None, found), set())

    def advice(self, word: str) -> str:
        if any(label.startswith(f"{word.partition('[T.')[0]}[T.") for label in self.labels):
            return (
                f"{nearest(word, self.labels)} A factor's base level has none, since it is 0, and "
                'tidy("term_tests") tests whole factors.'
            )
        return nearest(word, [*self.labels, *self.owned])

    def for_each_owner(self, form: Form) -> Iterator[Form]:
        """The forms in coefficients alone that still have any."""
        terms = {key: weight for key, weight in form.items() if isinstance(key, str)}
        for owner in self.owned[next(iter(terms))] if terms else [None]:
            if all(owner in self.owned[term] for term in terms):
                each: Form = {}
                for key, weight in form.items():
                    _sum(each, {self.owned[key][owner] if isinstance(key, str) else key: weight}, 1)
                if any(weight for key, weight in each.items() if key is not None):
                    yield each


class _Parser:
    """By recursive descent. Each method reads one construct, and gives its value as a form."""

    def __init__(self, text: str, lexicon: _Lexicon) -> None:
        self.text, self.lexicon, self.at = text.strip(), lexicon, 0
        self.ends = [end.end() for end in _END.finditer(self.text)]

    def differences(self) -> Iterator[Form]:
        """Each equation's left side less its right."""
        while True:
            sides = [self._sum(0)]
            while self._take("=", "=="):
                sides.append(self._sum(0))
            separated, rest = self._take(",", ";"), self.text[self.at : self.at + 30]
            if rest.startswith(("<", ">", "!")):
                raise _refusal(self.text, "only equality can be tested")
            if rest and not separated:
                raise _refusal(self.text, f"{rest!r} is out of place")
            yield from (_sum(dict(a), b, -1) for a, b in pairwise(sides if sides[1:] else [*sides, {}]))
            if not rest:
                return

    def _sum(self, depth: int) -> Form:
        total = self._product(depth)
        while sign := self._take("+", "-"):
            _sum(total, self._product(depth), -1 if sign == "-" else 1)
        return total

    def _product(self, depth: int) -> Form:
        left = self._factor(depth)
        while operator := self._take("*", "/"):
            right = self._factor(depth)
            if operator == "*" and left.keys() == {None}:
                left, right = right, left
            if right.keys() != {None}:
                advice = "An interaction's coefficient is a:b, and for a ratio write a = 2*b."
                raise _refusal(self.text, "coefficients are not combined linearly", advice)
            if operator == "/" and not right[None]:
                raise _refusal(self.text, "there is a division by zero")
            left = _sum({}, left, right[None] if operator == "*" else 1 / right[None])
        return left

    def _factor(self, depth: int) -> Form:
        if depth > MAX_FORMULA_DEPTH:
            raise _refusal(self.text, f"brackets and signs go more than {MAX_FORMULA_DEPTH} deep, the limit")
        if (form := self._atom()) is not None:
            return form
        if sign := self._take("+", "-"):
            return _sum({}, self._factor(depth + 1), -1 if sign == "-" else 1)
        if self._take("("):
            form = self._sum(depth + 1)
            if not self._take(")"):
                raise _refusal(self.text, "a bracket is not closed")
            return form
        words = [self.text[self.at : end] for end in self._ends()] or [self.text[self.at :]]
        word = next((word for word in words if word.count("(") <= word.count(")")), words[0])
        if not word or _OPERATOR.match(word):
            raise _refusal(self.text, "a coefficient or a number is missing")
        raise _refusal(self.text, f"{word[:200]!r} is not a coefficient", self.lexicon.advice(word))

    def _atom(self) -> Form | None:
        """A name or a number. Where two readings are possible, none is guessed."""
        self._take()
        stretches = [self.text[self.at : end] for end in self._ends()]
        found = [(word, meaning) for word in stretches for meaning in self.lexicon.find(word)]
        number = _NUMBER.match(self.text, self.at)
        if number and all(len(word) <= len(number[0]) for word, _ in found):
            self.at = number.end()
            return {None: float(number[0])}
        if not found:
            return None
        word, meaning = found[0]
        if found[1:] and not (word.startswith("`") and word != found[1][0]):
            advice = "Spell each name as the result's params does, and put it in backticks."
            raise _refusal(self.text, f"{found[-1][0]!r} can be read in two ways", advice)
        self.at += len(word)
        return {meaning: 1.0}

    def _ends(self) -> Iterator[int]:
        """The places at which a name that starts here could end."""
        first = bisect(self.ends, self.at)
        for end in self.ends[first : first + self.lexicon.most_stops + 1]:
            if self.text.count("`", self.at, end) % 2 == 0:
                yield end

    def _take(self, *operators: str) -> str | None:
        """Pass over any space, and then one of these if it comes next."""
        while self.text[self.at : self.at + 1].isspace():
            self.at += 1
        if not (match := _OPERATOR.match(self.text, self.at)) or match[0] not in operators:
            return None
        self.at = match.end()
        return match[0]
