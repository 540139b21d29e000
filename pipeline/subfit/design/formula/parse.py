"""A model's formula, checked against the names and kinds of the data's columns. No row is read."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from subfit.arrays import Label
from subfit.design.formula.calls import FormulaTranslator
from subfit.design.formula.names import quote
from subfit.design.formula.response import read_response
from subfit.design.formula.syntax import Parser
from subfit.design.formula.terms import INTERCEPT, Order, Part, Term, check_size
from subfit_io.errors import DataError, JobError, about
from subfit_io.expressions.conditions import Test
from subfit_io.expressions.translate import time_advice
from subfit_io.expressions.tree import leaves
from subfit_io.names import nearest
from subfit_io.source import Kind


@dataclass(frozen=True)
class Formula:
    outcome: Part
    """The left side."""
    intercept: bool
    terms: tuple[Term, ...]
    """The right side, without the intercept."""
    shared: frozenset[Term]
    extra_terms: Mapping[Label, tuple[Term, ...]]
    """By category, its label still as typed."""
    bases: Mapping[str, Label | None]
    """Base levels, as typed in `model.factors`."""
    times: Mapping[str, str | None]
    """The data's columns of dates and times, each with its zone."""
    offsets: tuple[Term, ...] = ()
    trials: Part | None = None
    """If the response counts successes."""
    membership: tuple[Term, ...] = ()
    """What a mixture's proportions depend on, beside an intercept."""

    @property
    def predictors(self) -> tuple[Term, ...]:
        """All the terms that have coefficients."""
        groups = (self.terms, *self.extra_terms.values(), self.membership)
        return tuple(dict.fromkeys(term for group in groups for term in group))

    @property
    def observed(self) -> tuple[Part, ...]:
        """What a fit reads of a row, and a prediction does not need."""
        return (self.outcome, self.trials) if self.trials else (self.outcome,)

    @property
    def response(self) -> str:
        return self.outcome.name

    @property
    def response_column(self) -> str:
        """What the classes are counted under. For an expression it is no column of the data."""
        return self.outcome.key

    @property
    def text(self) -> str:
        """Written out in full. Parsing it gives the same terms."""
        right = ([] if self.intercept else ["0"]) + [term.text for term in self.terms + self.offsets]
        return f"{self.outcome.text} ~ {' + '.join(right) or 1}"

    @cached_property
    def parts(self) -> tuple[Part, ...]:
        """Of all predictors, extra terms and offsets included."""
        return tuple(dict.fromkeys(part for term in self.predictors + self.offsets for part in term.parts))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(column for part in self.parts for column in part.columns))

    @cached_property
    def factor_columns(self) -> tuple[str, ...]:
        """The columns that are factors as they stand."""
        return tuple(key for key, part in self.factors.items() if part.plain)

    @cached_property
    def factors(self) -> dict[str, Part]:
        """By `Part.key`. Of the parts with one key, the one that orders the levels, if any does."""
        found: dict[str, Part] = {}
        for part in self.parts:
            if part.factor and (part.key not in found or part.order != Order()):
                found[part.key] = part
        return found

    def compared_labels(self, column: str) -> tuple[str, ...]:
        """The text with which conditions compare a column."""
        found = (leaf for part in self.parts for leaf in leaves(part.expression))
        tests = (leaf for leaf in found if isinstance(leaf, Test) and leaf.column == column)
        return tuple(
            dict.fromkeys(each for test in tests for each in test.constants if isinstance(each, str))
        )

    @cached_property
    def learners(self) -> tuple[Part, ...]:
        """The parts that have constants to learn from the data."""
        return tuple(part for part in self.parts if part.basis and not part.basis.given)

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        """Read as numbers. In `x + C(x)`, a column is both this and a factor."""
        return tuple(dict.fromkeys(name for part in self.parts for name in part.numeric_columns))


@about("model", "formula")
def parse_formula(
    text: str,
    schema: Mapping[str, Kind],
    *,
    factors: Mapping[str, Label | None] | None = None,
    exclude: Sequence[str] = (),
    shared: str | Sequence[str] = "none",
    extra_terms: Mapping[Label, Sequence[str]] | None = None,
    unusable: Mapping[str, str] | None = None,
    times: Mapping[str, str | None] | None = None,
    trials: str | None = None,
    membership: str | None = None,
) -> Formula:
    """Read a formula, and the job keys that name its terms.

    `exclude` names the weight columns, and `unusable` says what is wrong with those of the kind "other".
    `times` has the columns of dates and times, each with its zone.
    """
    bases = dict(factors or {})
    parser = Parser(FormulaTranslator(schema, times or {}), bases)
    sides = parser.sides(text)
    if len(sides) != 2 or not all(side.strip() for side in sides):
        raise JobError(f"The formula {text[:200]!r} needs a response, ~ and predictors, as in y ~ x + g.")
    outcome, total = read_response(sides[0], parser, trials)
    taken = {*outcome.columns, *(total.columns if total else ()), *exclude}
    parser = replace(parser, dot=[name for name in schema if name not in taken])
    listed = parser.terms(sides[1])
    offsets = tuple(term for term in listed if _is_offset(term))
    terms = tuple(term for term in listed if term != INTERCEPT and term not in offsets)
    formula = Formula(
        outcome=outcome,
        intercept=INTERCEPT in listed,
        terms=terms,
        shared=_read_shared(shared, terms, parser),
        extra_terms={
            label: _read_extra(typed, listed, parser) for label, typed in (extra_terms or {}).items()
        },
        bases=bases,
        times=times or {},
        offsets=offsets,
        trials=total,
        membership=_read_membership(membership, parser) if membership else (),
    )
    if not (formula.intercept or terms or offsets or formula.extra_terms):
        raise JobError("The formula has no terms and no intercept. Add a predictor, or write y ~ 1.")
    _check_columns(formula, schema, unusable or {})
    _check_factors(formula)
    return formula


def _is_offset(term: Term) -> bool:
    if (found := any(part.offset for part in term.parts)) and len(term.parts) > 1:
        raise JobError(f"An offset has no coefficient, so it cannot interact, as it does in {term.text}.")
    return found


@about("model", "shared")
def _read_shared(shared: str | Sequence[str], terms: Sequence[Term], parser: Parser) -> frozenset[Term]:
    if shared in ("all", "none"):
        return frozenset(terms if shared == "all" else ())
    index = _index(terms)
    found: set[Term] = set()
    for typed in shared:
        named: Sequence[Term] = ()
        if typed.strip() in ("1", "Intercept") and typed.strip() not in parser.schema:
            raise JobError(
                "The intercept cannot be shared: each category has its own. Remove it from model.shared."
            )
        with suppress(JobError):
            named = _named(typed, parser)
        matches = [index.get(term) or index.get(_ignoring_coding(term)) for term in named]
        if not matches or None in matches:
            raise JobError(
                f"model.shared names {typed!r}, which is not a term of the formula. "
                + nearest(typed, (term.text for term in terms))
            )
        found.update(filter(None, matches))
    return frozenset(found)


@about("model", "extra_terms")
def _read_extra(typed: Sequence[str], listed: Sequence[Term], parser: Parser) -> tuple[Term, ...]:
    index = _index(listed)
    extra: dict[Term, None] = {}
    for text in typed:
        for term in _named(text, parser) or [INTERCEPT]:
            if term == INTERCEPT or _is_offset(term):
                raise JobError(f"model.extra_terms has {text!r}, which names no predictor. Remove it.")
            # A factor of a numeric column, C(x), adds something to a slope on x.
            same = index.get(term) or index.get(_ignoring_coding(term))
            if same and sum(p.factor for p in same.parts) == sum(p.factor for p in term.parts):
                raise JobError(
                    f"The extra term {term.text} is already in the formula, so every category has it. "
                    "Remove it from the formula or from model.extra_terms."
                )
            extra[term] = None
        check_size(len(extra))
    return tuple(sorted(extra, key=lambda term: len(term.parts)))


@about("model", "membership")
def _read_membership(text: str, parser: Parser) -> tuple[Term, ...]:
    """R's leading ~ is allowed."""
    *left, right = parser.sides(text)
    if "".join(left).strip():
        raise JobError(f"model.membership has only terms, as in age + region, but is {text[:200]!r}.")
    listed = parser.named(right) if right.strip() in parser.schema else parser.terms(right)
    if INTERCEPT not in listed:
        raise JobError("model.membership always has an intercept. Remove its 0 or -1.")
    if any(map(_is_offset, listed)):
        raise JobError("model.membership cannot have an offset. Move it to the formula, or remove it.")
    if listed == [INTERCEPT]:
        raise JobError("model.membership names no predictor. For constant proportions, remove it.")
    return tuple(term for term in listed if term != INTERCEPT)


def _named(text: str, parser: Parser) -> list[Term]:
    return [term for term in parser.named(text) if term != INTERCEPT]


def _ignoring_coding(term: Term) -> frozenset[object]:
    """A key under which g and C(g) are the same."""
    return frozenset((part.expression, part.basis) for part in term.parts)


def _index(terms: Sequence[Term]) -> dict[object, Term]:
    return {key: term for term in terms for key in (term, _ignoring_coding(term))}


def _check_columns(formula: Formula, schema: Mapping[str, Kind], unusable: Mapping[str, str]) -> None:
    for part in (*formula.observed, *formula.parts):
        for column in part.columns:
            if schema[column] == "other" and (part.plain or column not in formula.times):
                reason = unusable.get(column, f"Column {column!r} is neither numbers nor text.")
                reason = time_advice(column) if column in formula.times else reason
                raise DataError(
                    f'{reason} Or leave it out of the formula (after ".", with "- {quote(column)}").'
                )
    # A change, as in I(after - before) ~ before, may share a column with the predictors.
    if {*formula.outcome.columns} <= {*formula.columns}:
        column = formula.outcome.columns[0]
        raise JobError(f"Column {column!r} is both the response and a predictor. Remove the predictor.")


def _check_factors(formula: Formula) -> None:
    for key, base in formula.bases.items():
        if key not in formula.factors:
            raise JobError(
                f"model.factors names {key!r}, which is not a predictor that can be a factor. "
                + nearest(key, (part.key for part in formula.parts if part.plain or part.factor)),
                ("model", "factors"),
            )
        order = formula.factors[key].order
        if base is not None and (order.base, order.place) != (None, None) and str(order.base) != str(base):
            raise JobError(f"{formula.factors[key].name} and model.factors both set a base level. Keep one.")
    for part in (part for part in formula.parts if part.factor):
        if part.order.ranked:
            raise JobError(
                f"{part.name} asks for polynomial contrasts, and only treatment contrasts are supported. "
                f"They give the same fit: write factor({part.inner})."
            )
        other = formula.factors[part.key]
        if part.expression != other.expression or part.order not in (Order(), other.order):
            raise JobError(f"{part.name} and {other.name} give one factor different levels. Keep to one.")
